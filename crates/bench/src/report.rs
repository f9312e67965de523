//! Prints each figure beside its limit as soon as it is known.

/// The most that a figure may be, in the figure's unit.
#[derive(Clone, Copy)]
pub enum Limit {
    Count(f64),
    Ratio(f64),
    Percent(f64),
    Seconds(f64),
    Milliseconds(f64),
    Megabytes(f64),
    Mebibytes(f64),
}

impl Limit {
    fn value_and_unit(self) -> (f64, &'static str) {
        match self {
            Self::Count(value) => (value, ""),
            Self::Ratio(value) => (value, "×"),
            Self::Percent(value) => (value, "%"),
            Self::Seconds(value) => (value, "s"),
            Self::Milliseconds(value) => (value, "ms"),
            Self::Megabytes(value) => (value, "MB"),
            Self::Mebibytes(value) => (value, "MiB"),
        }
    }
}

/// The results of one benchmark.
pub struct Report {
    benchmark: &'static str,
    has_met_all: bool,
}

impl Report {
    pub fn new(benchmark: &'static str) -> Self {
        Self {
            benchmark,
            has_met_all: true,
        }
    }

    pub fn add(&mut self, what: &str, figure: f64, limit: Limit) {
        let (limit, unit) = limit.value_and_unit();
        let is_met = figure <= limit;
        self.has_met_all &= is_met;
        let verdict = if is_met { "met" } else { "MISSED" };
        let name = self.benchmark;
        println!("{name:<19} {what:<62} {figure:>7.2} of at most {limit:>6.2} {unit:<3} {verdict}");
    }

    pub fn fail(&mut self, error: &anyhow::Error) {
        self.has_met_all = false;
        println!("{:<19} FAILED: {error:#}", self.benchmark);
    }

    pub fn has_met_all(&self) -> bool {
        self.has_met_all
    }
}
