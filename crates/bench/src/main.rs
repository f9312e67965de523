//! `cargo xtask bench`: measures release binaries on a real API server and the simulators.

mod benchmarks;
mod clouds;
mod env;
mod objects;
mod report;
mod usage;

use std::process::ExitCode;

use anyhow::ensure;
use trimtab_simulator_exoscale::Account as Exoscale;
use trimtab_simulator_gcp::Project as Gcp;

use crate::report::Report;

type Benchmark = fn(&mut Report) -> anyhow::Result<()>;

const BENCHMARKS: [(&str, Benchmark); 11] = [
    ("exoscale size", benchmarks::size::<Exoscale>),
    ("exoscale one", benchmarks::one::<Exoscale>),
    ("gcp one", benchmarks::one::<Gcp>),
    ("exoscale burst", benchmarks::burst_and_calls),
    ("gcp burst", benchmarks::burst_and_node_loss),
    ("exoscale throttled", benchmarks::throttled::<Exoscale>),
    ("gcp throttled", benchmarks::throttled::<Gcp>),
    ("exoscale thousand", benchmarks::thousand::<Exoscale>),
    ("gcp thousand", benchmarks::thousand::<Gcp>),
    ("exoscale memory", benchmarks::memory::<Exoscale>),
    ("gcp memory", benchmarks::memory::<Gcp>),
];

fn main() -> anyhow::Result<ExitCode> {
    let filter = std::env::args().nth(1).unwrap_or_default();
    let mut chosen = BENCHMARKS.to_vec();
    chosen.retain(|(name, _)| name.contains(&filter));
    let names = BENCHMARKS.map(|(name, _)| name).join(", ");
    ensure!(!chosen.is_empty(), "{filter:?} is in none of {names}");

    let mut exit_code = ExitCode::SUCCESS;
    for (name, benchmark) in chosen {
        let mut report = Report::new(name);
        if let Err(error) = benchmark(&mut report) {
            report.fail(&error);
        }
        if !report.has_met_all() {
            exit_code = ExitCode::FAILURE;
        }
    }
    Ok(exit_code)
}
