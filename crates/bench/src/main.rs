//! `cargo xtask bench`: measures release binaries on a real API server and the simulators.

mod aws;
mod benchmarks;
mod clouds;
mod env;
mod gateway_api;
mod objects;
mod report;
mod scale;
mod usage;

use std::process::ExitCode;

use anyhow::ensure;

use crate::benchmarks::BENCHMARKS;
use crate::report::Report;
use crate::scale::Scale;

fn main() -> anyhow::Result<ExitCode> {
    let mut scale = Scale::Full;
    let mut filter = String::new();
    for argument in std::env::args().skip(1) {
        match argument.as_str() {
            "--quick" => scale = Scale::Quick,
            _ => filter = argument,
        }
    }
    let mut chosen = BENCHMARKS.to_vec();
    chosen.retain(|(name, _)| name.contains(&filter));
    let names: Vec<&str> = BENCHMARKS.iter().map(|(name, _)| *name).collect();
    let names = names.join(", ");
    ensure!(!chosen.is_empty(), "{filter:?} is in none of {names}");

    let mut exit_code = ExitCode::SUCCESS;
    for (name, benchmark) in chosen {
        let mut report = Report::new(name);
        if let Err(error) = benchmark(&mut report, scale) {
            report.fail(&error);
        }
        if !report.has_met_all() {
            exit_code = ExitCode::FAILURE;
        }
    }
    Ok(exit_code)
}
