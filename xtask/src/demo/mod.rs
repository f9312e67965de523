//! `cargo xtask demo`: takes a Service through its life on a real API server.

mod edits;
mod env;
mod manifest;
mod simulation;
mod traffic;
mod wait;

use std::io::{self, Write, stdout};
use std::path::PathBuf;

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::{Service, ServiceStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use trimtab_core::text::listed;
use trimtab_core::{READY, Reason};
use trimtab_testkit::RUNTIME;
use trimtab_testkit::echo::Backend;

use self::edits::Edit;
use self::env::DemoEnv;
use self::manifest::{Manifest, read_load_balancers};
use self::wait::wait_for;
use crate::cargo;
use crate::cloud::Cloud;

#[derive(clap::Args)]
pub struct Options {
    /// Clouds other than the mock run on their simulators
    #[arg(long, value_name = "NAME", default_value = "mock", ignore_case = true)]
    cloud: Cloud,
    /// Stay up for use with kubectl, until Ctrl-C
    #[arg(long)]
    keep: bool,
    /// Apply the Services of this manifest instead of the example
    #[arg(short, long, value_name = "FILE")]
    file: Option<PathBuf>,
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    let example = example(options.cloud);
    let manifests = read_load_balancers(options.file.as_ref().unwrap_or(&example))?;
    let env = DemoEnv::start(options.cloud, &manifests)?;
    let kube = &env.cluster.kube;

    let mut backends = Vec::new();
    for manifest in &manifests {
        writeln!(stdout(), "\n== Apply {}", manifest.name)?;
        manifest.apply(kube)?;
        backends.extend(show_outcome(&env, manifest, 0)?);
    }
    if options.keep {
        env.print_access()?;
        return Ok(RUNTIME.block_on(tokio::signal::ctrl_c())?);
    }
    // Each edit starts the backends that it needs, on the same ports.
    drop(backends);

    for manifest in &manifests {
        for edit in edits_for(options, manifest.get(kube)?) {
            writeln!(stdout(), "\n== Edit {}: {}", manifest.name, edit.title)?;
            let known_events = manifest.events(kube).len();
            kube.merge(&manifest.path(), &edit.patch);
            show_outcome(&env, manifest, known_events)?;
        }
        writeln!(stdout(), "\n== Delete {}", manifest.name)?;
        kube.delete(&manifest.path());
        wait_for(|| kube.get(&manifest.path()).is_none().then_some(()))
            .context("the Service was not cleaned up")?;
    }
    writeln!(stdout(), "In the cloud: {}", env.inventory()?)?;
    Ok(())
}

fn example(cloud: Cloud) -> PathBuf {
    let file = match cloud {
        Cloud::Aws => "aws-public.yaml",
        Cloud::Gcp => "gcp-internal.yaml",
        Cloud::Mock | Cloud::Exoscale => "echo.yaml",
    };
    cargo::root().join("deploy/examples").join(file)
}

fn edits_for(options: &Options, service: Service) -> Vec<Edit> {
    if options.cloud == Cloud::Gcp && options.file.is_none() {
        return edits::for_gcp_example();
    }
    let ports = service.spec.and_then(|spec| spec.ports);
    vec![edits::add_port(ports.unwrap_or_default())]
}

/// Waits for the controller's next event, shows the Service, and sends traffic through it.
///
/// Returns the backends that have answered, which serve until they are dropped.
fn show_outcome(
    env: &DemoEnv,
    manifest: &Manifest,
    known_events: usize,
) -> anyhow::Result<Vec<Backend>> {
    let kube = &env.cluster.kube;
    let spec = manifest.get(kube)?.spec.unwrap_or_default();
    let carries_traffic = env.cloud == Cloud::Mock;
    let backends = if carries_traffic {
        traffic::start_backends(&env.cluster, &spec)?
    } else {
        Vec::new()
    };

    let outcome = wait_for(|| {
        let event = manifest.events(kube).into_iter().nth(known_events)?;
        let status = manifest.get(kube).ok()?.status?;
        let ready = ready_condition(&status)?.clone();
        let has_ended = ready.reason != Reason::Updating.as_str();
        has_ended.then_some((event, status, ready))
    });
    let (event, status, ready) = outcome
        .with_context(|| format!("the controller has not finished. Its log:\n{}", env.log()))?;

    let addresses = addresses(&status);
    writeln!(stdout(), "Event: {event}")?;
    writeln!(stdout(), "Address: {}", listed(&addresses))?;
    print_conditions(status.conditions.as_deref().unwrap_or_default())?;
    ensure!(
        ready.status == "True",
        "{} is not ready: {}",
        manifest.name,
        ready.message
    );
    writeln!(stdout(), "In the cloud: {}", env.inventory()?)?;
    if carries_traffic {
        let address = addresses.first().context("the Service has no address")?;
        traffic::greet(address.parse()?, &spec)?;
    }
    Ok(backends)
}

fn ready_condition(status: &ServiceStatus) -> Option<&Condition> {
    let mut conditions = status.conditions.iter().flatten();
    conditions.find(|condition| condition.type_ == READY)
}

fn addresses(status: &ServiceStatus) -> Vec<String> {
    let load_balancer = status.load_balancer.clone().unwrap_or_default();
    let ingress = load_balancer.ingress.into_iter().flatten();
    ingress
        .filter_map(|entry| entry.ip.or(entry.hostname))
        .collect()
}

fn print_conditions(conditions: &[Condition]) -> io::Result<()> {
    // A record is the controller's own memory, and not written for people.
    let shown = conditions
        .iter()
        .filter(|condition| !condition.type_.ends_with("Record"));
    let widths = shown.clone().map(|condition| condition.type_.len());
    let width = widths.max().unwrap_or_default();
    for condition in shown {
        writeln!(
            stdout(),
            "  {:<width$} {:<7} {}: {}",
            condition.type_,
            condition.status,
            condition.reason,
            condition.message
        )?;
    }
    Ok(())
}
