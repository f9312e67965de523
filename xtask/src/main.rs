//! The project's own commands. Run them as `cargo xtask <command>`.

mod cargo;
mod demo;
mod generate;
mod install;
mod spec;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Start a cluster and a controller, and take a Service through its life
    Demo(demo::Options),
    /// Run every test, after installing the programs that they need
    Test {
        /// Passed on to `cargo test`
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Check the traffic of a cloud's whole suite against the vendor's description of the API
    CheckSpec {
        cloud: Simulated,
        /// The vendor's description, as JSON
        file: PathBuf,
        /// Check this recording instead of running the suite
        #[arg(long, value_name = "FILE")]
        traffic: Option<PathBuf>,
    },
    /// Rewrite the annotation tables in docs/, and the CRDs
    Generate,
}

#[derive(Clone, Copy, ValueEnum)]
enum Simulated {
    Aws,
    Exoscale,
    Gcp,
}

/// The name of a value on the command line.
fn name_of(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Demo(options) => demo::run(&options),
        Task::Test { arguments } => install::all().and_then(|()| {
            cargo::run(
                cargo::command()
                    .args(["test", "--workspace", "--locked", "--no-fail-fast"])
                    .args(arguments),
            )
        }),
        Task::CheckSpec { cloud, file, traffic } => spec::check(cloud, &file, traffic),
        Task::Generate => generate::write(),
    };
    if let Err(error) = &result {
        eprintln!("error: {error:#}");
    }
    ExitCode::from(u8::from(result.is_err()))
}
