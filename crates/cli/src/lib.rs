//! The process around a [`Provider`]: verbs, flags, logs, probes, metrics and leader election.

mod check;
mod describe;
mod dry_run;
mod election;
mod flags;
mod http;
#[doc(hidden)]
pub mod manifest;
mod orphans;
mod plan;
mod release;
mod run;
mod screen;
mod session;

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use anyhow::Context;
use tracing_subscriber::EnvFilter;
use trimtab_core::Provider;
use trimtab_core::text::with_causes;

use crate::flags::{Common, Format, Verb};

/// The whole `main` of a controller.
pub fn main<P>() -> ExitCode
where
    P: Provider<Options: clap::Args>,
{
    match execute::<P>() {
        Ok(code) => code,
        Err(error) => {
            // There is nowhere left to report a closed standard error.
            let _ = writeln!(std::io::stderr(), "error: {}", with_causes(error.as_ref()));
            ExitCode::FAILURE
        }
    }
}

fn execute<P>() -> anyhow::Result<ExitCode>
where
    P: Provider<Options: clap::Args>,
{
    let Some(verb) = flags::parse::<P>()? else {
        return Ok(ExitCode::SUCCESS);
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let runtime = runtime.context("cannot start the runtime")?;
    let result = runtime.block_on(async {
        match verb {
            Verb::Run { common, run } => run::run::<P>(logged(common, "info"), run).await,
            Verb::Plan {
                file,
                output,
                common,
            } => plan::plan::<P>(logged(common, "error"), file, output).await,
            Verb::Describe {
                service,
                output,
                common,
            } => describe::describe::<P>(logged(common, "error"), service, output).await,
            Verb::Orphans {
                orphans,
                output,
                common,
            } => orphans::orphans::<P>(logged(common, "error"), orphans, output).await,
            Verb::Check { common } => Ok(check::check::<P>(logged(common, "error")).await),
            Verb::Release { common, release } => {
                release::release::<P>(logged(common, "warn"), release).await
            }
            Verb::Completions { shell } => {
                let (mut command, mut script) = (flags::command::<P>(), Vec::new());
                let name = command.get_name().to_owned();
                clap_complete::generate(shell, &mut command, name, &mut script);
                screen::print(&String::from_utf8_lossy(&script)).map(|()| ExitCode::SUCCESS)
            }
        }
    });
    runtime.shutdown_background();
    result
}

/// Starts logging as the flags ask.
fn logged<O: clap::Args>(common: Common<O>, level: &str) -> Common<O> {
    // The client logs each failed call, which the caller then reports in better words.
    let filter = EnvFilter::try_from_default_env()
        .unwrap_or_else(|_| EnvFilter::new(format!("{level},kube_client=off,kube_runtime=off")));
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr);
    let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    match common.flags.log_format {
        Format::Text => logs.with_target(false).with_ansi(colour).init(),
        Format::Json => logs.json().flatten_event(true).init(),
    }
    common
}
