//! Runs the tests and the benchmarks, after installing the programs that they need.

use std::process::Command;

use crate::cloud::Cloud;
use crate::{cargo, install};

/// The tests of which a plain run takes only a slice.
const SOAKED_TESTS: [&str; 4] = [
    "sweep",
    "traffic::edits",
    "traffic::live",
    "migration::scenarios::killed",
];

pub fn test(arguments: &[String]) -> anyhow::Result<()> {
    install::all()?;
    let mut cargo = cargo::command();
    cargo.args(["test", "--workspace", "--locked", "--no-fail-fast"]);
    cargo::run(cargo.args(arguments))
}

pub fn soak(only: Option<Cloud>) -> anyhow::Result<()> {
    install::all()?;
    for cloud in Cloud::ALL {
        if only.is_none_or(|only| only == cloud) {
            let suite = cargo::build_suite(&cloud.package())?;
            for filter in SOAKED_TESTS {
                cargo::run(Command::new(&suite).arg(filter).env("SWEEP", "all"))?;
            }
        }
    }
    Ok(())
}

#[derive(clap::Args)]
pub struct BenchOptions {
    /// Run only the benchmarks whose name contains this
    filter: Option<String>,
    /// Try them out on debug binaries, at a tenth of their size; the limits then mean little
    #[arg(long)]
    quick: bool,
}

pub fn bench(options: BenchOptions) -> anyhow::Result<()> {
    install::kubernetes()?;
    let profile = if options.quick { "dev" } else { "release" };
    // The benchmark finds the controllers beside its own binary.
    let controllers = Cloud::ALL.map(|cloud| format!("--bin={}", cloud.package()));
    let mut flags = vec!["--profile", profile];
    if !options.quick {
        flags.push(cargo::WITHOUT_TEST_FEATURES);
    }
    flags.extend(controllers.iter().map(String::as_str));
    let mut benchmark = Command::new(cargo::build_binary("trimtab-bench", &flags)?);
    if options.quick {
        benchmark.arg("--quick");
    }
    cargo::run(benchmark.args(options.filter))
}
