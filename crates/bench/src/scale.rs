//! How large the benchmarks' workloads are.

#[derive(Clone, Copy)]
pub enum Scale {
    /// The sizes that the limits are set for.
    Full,
    /// A tenth of them, to try a benchmark out.
    Quick,
}

impl Scale {
    pub fn of(self, full_size: usize) -> usize {
        match self {
            Self::Full => full_size,
            Self::Quick => full_size.div_ceil(10),
        }
    }
}
