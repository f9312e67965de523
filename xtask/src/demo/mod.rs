//! `cargo xtask demo`: a Service's life on a real API server.

mod manifest;
mod stage;

use std::collections::BTreeSet;
use std::io::{Write, stdout};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use serde_json::{Value, json};
use trimtab_cli::manifest::read;
use trimtab_core::text::listed;
use trimtab_testkit::echo::{Backend, ask_tcp, ask_udp};
use trimtab_testkit::{RUNTIME, Service};

use self::manifest::Manifest;
use self::stage::{NODES, Stage};
use crate::{Cloud, cargo};

const PATIENCE: Duration = Duration::from_secs(60);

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
    let file = options
        .file
        .clone()
        .unwrap_or_else(|| example(options.cloud));
    let manifests = manifest::load_balancers(read(&file)?)?;
    let stage = Stage::set(options.cloud, &manifests)?;
    let mut backends = Vec::new();
    for manifest in &manifests {
        writeln!(stdout(), "\n== Apply {manifest}")?;
        manifest.apply(&stage.cluster.kube)?;
        backends.extend(show(&stage, manifest, None)?);
    }
    if options.keep {
        stage.print_access()?;
        return Ok(RUNTIME.block_on(tokio::signal::ctrl_c())?);
    }
    drop(backends);
    for manifest in &manifests {
        for (what, patch) in edits(options, &get(&stage, manifest)?) {
            writeln!(stdout(), "\n== Edit {manifest}: {what}")?;
            let before = stage.events(manifest).len();
            stage.cluster.kube.merge(&manifest.path(), &patch);
            show(&stage, manifest, Some(before))?;
        }
        writeln!(stdout(), "\n== Delete {manifest}")?;
        stage.cluster.kube.delete(&manifest.path());
        wait(|| get(&stage, manifest).err()).context("the Service was not cleaned up")?;
    }
    writeln!(stdout(), "In the cloud: {}", stage.inventory()?)?;
    Ok(())
}

fn example(cloud: Cloud) -> PathBuf {
    cargo::root().join("deploy/examples").join(match cloud {
        Cloud::Aws => "aws-public.yaml",
        Cloud::Gcp => "gcp-internal.yaml",
        Cloud::Mock | Cloud::Exoscale => "echo.yaml",
    })
}

fn edits(options: &Options, service: &Service) -> Vec<(String, Value)> {
    if options.cloud == Cloud::Gcp && options.file.is_none() {
        let udp = json!({"spec": {"ports": [{"port": 7007, "protocol": "UDP"}]}});
        let external = json!({"metadata": {"annotations": {"networking.gke.io/load-balancer-type": "External"}}});
        return vec![
            ("TCP → UDP".to_owned(), udp),
            ("internal → external".to_owned(), external),
        ];
    }
    let mut ports = service.0["spec"]["ports"]
        .as_array()
        .cloned()
        .unwrap_or_default();
    let number = (8443..).find(|number| ports.iter().all(|port| port["port"] != *number));
    ports.push(json!({"port": number}));
    for (index, port) in ports
        .iter_mut()
        .enumerate()
        .filter(|(_, port)| port["name"].is_null())
    {
        port["name"] = json!(format!("port-{index}"));
    }
    vec![(
        format!("add TCP/{}", number.unwrap_or_default()),
        json!({"spec": {"ports": ports}}),
    )]
}

fn get(stage: &Stage, manifest: &Manifest) -> anyhow::Result<Service> {
    stage
        .cluster
        .kube
        .get(&manifest.path())
        .map(Service)
        .context("the Service is gone")
}

fn wait<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let began = Instant::now();
    while began.elapsed() < PATIENCE {
        if let Some(value) = attempt() {
            return Some(value);
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    None
}

/// Waits for the controller's next word, shows it, and sends traffic. Returns the backends.
fn show(
    stage: &Stage,
    manifest: &Manifest,
    events_before: Option<usize>,
) -> anyhow::Result<Vec<Backend>> {
    let backends = if stage.cloud == Cloud::Mock {
        backends(stage, &get(stage, manifest)?)?
    } else {
        Vec::new()
    };
    let event = wait(|| {
        stage
            .events(manifest)
            .get(events_before.unwrap_or(0))
            .cloned()
    });
    let event =
        event.with_context(|| format!("the controller said nothing. Its log:\n{}", stage.log()))?;
    let service = get(stage, manifest)?;
    writeln!(stdout(), "Event: {event}")?;
    writeln!(stdout(), "Address: {}", listed(service.addresses()))?;
    let width = service
        .conditions()
        .filter_map(|it| it["type"].as_str())
        .map(str::len)
        .max()
        .unwrap_or(0);
    for condition in service.conditions() {
        let [kind, status, reason, message] = ["type", "status", "reason", "message"]
            .map(|it| condition[it].as_str().unwrap_or_default());
        writeln!(stdout(), "  {kind:<width$} {status:<7} {reason}: {message}")?;
    }
    if service.condition("Ready", "status") != "True" {
        bail!("{manifest} is not ready: {}", service.message());
    }
    writeln!(stdout(), "In the cloud: {}", stage.inventory()?)?;
    if stage.cloud == Cloud::Mock {
        send_traffic(&service)?;
    }
    Ok(backends)
}

fn ports(service: &Service) -> impl Iterator<Item = &Value> {
    service.0["spec"]["ports"].as_array().into_iter().flatten()
}

fn number(value: &Value) -> Option<u16> {
    value.as_u64()?.try_into().ok()
}

/// An echo server on every node port of every Node.
fn backends(stage: &Stage, service: &Service) -> anyhow::Result<Vec<Backend>> {
    let node_ports: BTreeSet<_> = ports(service)
        .filter_map(|port| number(&port["nodePort"]))
        .collect();
    let mut backends = Vec::new();
    for node in NODES {
        let at = |port| SocketAddr::from((stage.cluster.node_address(node), port));
        for port in &node_ports {
            backends.push(Backend::echo(&format!("node-{node}"), at(*port))?);
        }
        if let Some(port) = number(&service.0["spec"]["healthCheckNodePort"]) {
            backends.push(Backend::health(at(port), true)?);
        }
    }
    Ok(backends)
}

fn send_traffic(service: &Service) -> anyhow::Result<()> {
    for port in ports(service) {
        let address = SocketAddr::new(service.ip(), number(&port["port"]).unwrap_or_default());
        let protocol = port["protocol"].as_str().unwrap_or_default();
        let ask = if protocol == "UDP" { ask_udp } else { ask_tcp };
        let reply = wait(|| ask(address, "hello").ok())
            .with_context(|| format!("{protocol} {address} does not answer"))?;
        writeln!(stdout(), "{protocol} {address} answers {reply:?}")?;
    }
    Ok(())
}
