//! `cargo xtask bench`: release binaries on a real API server and the simulators.

mod clouds;
mod env;
mod objects;
mod works;

use std::process::ExitCode;

use trimtab_simulator_exoscale::Account;
use trimtab_simulator_gcp::Project;

use crate::works::Work;

const WORKS: [(&str, Work); 11] = [
    ("exoscale size", works::size::<Account>),
    ("exoscale one", works::one::<Account>),
    ("gcp one", works::one::<Project>),
    ("exoscale burst", works::burst_and_calls),
    ("gcp burst", works::burst_and_node_loss),
    ("exoscale throttled", works::throttled::<Account>),
    ("gcp throttled", works::throttled::<Project>),
    ("exoscale thousand", works::thousand::<Account>),
    ("gcp thousand", works::thousand::<Project>),
    ("exoscale memory", works::memory::<Account>),
    ("gcp memory", works::memory::<Project>),
];

/// Prints each figure beside its limit as soon as it is known.
#[derive(Default)]
pub struct Sheet {
    work: &'static str,
    misses: usize,
}

impl Sheet {
    pub fn note(&mut self, what: &str, figure: f64, limit: f64, unit: &str) {
        let verdict = if figure <= limit { "met" } else { "MISSED" };
        self.misses += usize::from(figure > limit);
        println!(
            "{:<19} {what:<62} {figure:>7.2} of at most {limit:>6.2} {unit:<3} {verdict}",
            self.work
        );
    }
}

fn main() -> anyhow::Result<ExitCode> {
    let (filter, mut sheet) = (
        std::env::args().nth(1).unwrap_or_default(),
        Sheet::default(),
    );
    let chosen: Vec<_> = WORKS
        .iter()
        .filter(|(name, _)| name.contains(&filter))
        .collect();
    anyhow::ensure!(
        !chosen.is_empty(),
        "{filter:?} is in none of {}",
        WORKS.map(|(name, _)| name).join(", ")
    );
    for (name, work) in chosen {
        sheet.work = name;
        if let Err(error) = work(&mut sheet) {
            sheet.misses += 1;
            println!("{name:<19} FAILED: {error:#}");
        }
    }
    Ok(ExitCode::from(u8::from(sheet.misses > 0)))
}
