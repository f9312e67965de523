//! The process around a [`Provider`]: verbs, flags, logs, probes, metrics and leader election.

mod election;
mod flags;
mod http;
mod release;
mod run;
mod session;

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use anyhow::Context;
use tracing_subscriber::EnvFilter;
use trimtab_core::Provider;
use trimtab_core::text::with_causes;

use crate::flags::{LogFormat, Verb};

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
    let Some(verb) = flags::parse::<P>()? else { return Ok(ExitCode::SUCCESS) };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.context("cannot start the runtime")?;
    let result = runtime.block_on(async {
        match verb {
            Verb::Run { common, run } => {
                start_logging(common.flags.log_format, "info");
                run::run::<P>(common, run).await
            }
            Verb::Release { common, release } => {
                start_logging(common.flags.log_format, "warn");
                release::release::<P>(common, release).await
            }
        }
    });
    runtime.shutdown_background();
    result
}

fn start_logging(format: LogFormat, level: &str) {
    // The client logs each failed call, which the caller then reports in better words.
    let filter = EnvFilter::try_from_default_env()
        .unwrap_or_else(|_| EnvFilter::new(format!("{level},kube_client=off,kube_runtime=off")));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    match format {
        LogFormat::Text => logs.with_target(false).with_ansi(colour).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
}
