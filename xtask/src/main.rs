//! The project's own commands. Run them as `cargo xtask <command>`.

mod cargo;
mod checksum;
mod demo;
mod generate;
mod image;
mod install;
mod spec;

use std::io::{Write, stderr};
use std::path::PathBuf;
use std::process::{Command, ExitCode};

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
    /// Rewrite the annotation tables in docs/, the CRDs and the plain manifests
    Generate,
    /// Run the whole crash sweep, and many random histories
    Soak {
        /// By default all
        #[arg(ignore_case = true)]
        cloud: Option<Cloud>,
    },
    /// Measure release binaries, and print each figure beside its limit
    Bench {
        /// Run only the benchmarks whose name holds this
        filter: Option<String>,
    },
    /// Build an OCI archive in target/images, with no container engine and no download
    Image {
        #[arg(ignore_case = true)]
        cloud: Cloud,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Cloud {
    Mock,
    Aws,
    Exoscale,
    Gcp,
}

#[derive(Clone, Copy, ValueEnum)]
enum Simulated {
    Aws,
    Exoscale,
    Gcp,
}

/// The name of a value on the command line.
fn name_of(value: impl ValueEnum) -> String {
    value
        .to_possible_value()
        .map(|value| value.get_name().to_owned())
        .unwrap_or_default()
}

fn soak(only: Option<Cloud>) -> anyhow::Result<()> {
    install::all()?;
    for cloud in Cloud::value_variants()
        .iter()
        .filter(|it| only.is_none_or(|only| only == **it))
    {
        let suite = cargo::executable(
            &["--test", "e2e"],
            &format!("trimtab-{}", name_of(*cloud)),
            "e2e",
        )?;
        cargo::run(Command::new(suite).arg("sweep::").env("SWEEP", "all"))?;
    }
    Ok(())
}

fn bench(filter: Option<String>) -> anyhow::Result<()> {
    install::kubernetes()?;
    // It finds the controllers beside itself.
    let selection = [
        "--release",
        "--bin=trimtab-bench",
        "--bin=trimtab-exoscale",
        "--bin=trimtab-gcp",
    ];
    cargo::run(
        Command::new(cargo::executable(
            &selection,
            "trimtab-bench",
            "trimtab-bench",
        )?)
        .args(filter),
    )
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
        Task::CheckSpec {
            cloud,
            file,
            traffic,
        } => spec::check(cloud, &file, traffic),
        Task::Generate => generate::write(),
        Task::Soak { cloud } => soak(cloud),
        Task::Bench { filter } => bench(filter),
        Task::Image { cloud } => image::build(cloud),
    };
    if let Err(error) = &result {
        // With stderr closed, the exit code is all that is left to say.
        writeln!(stderr(), "error: {error:#}").ok();
    }
    ExitCode::from(u8::from(result.is_err()))
}
