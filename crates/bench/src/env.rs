//! A cluster, and what a controller needs to run on it.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use serde_json::Value;
use tempfile::TempDir;
use trimtab_simulator_kit::{Simulator, Weather};
use trimtab_testkit::{Cluster, Controller, Process, Service};

use crate::clouds::{Cloud, Environment, LATENCY};
use crate::objects;

pub const NODES: u16 = 50;
pub const SERVICES: &str = "/api/v1/namespaces/default/services";
pub const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";
/// AWS's buckets need a quarter of an hour for 200 NLBs.
const TIMEOUT: Duration = Duration::from_secs(1800);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A controller that has called nothing for this long has finished its work.
const QUIET_TIME: Duration = Duration::from_secs(3);
const CREATES_AT_ONCE: usize = 8;
/// The mock probes its Nodes, so it gets only a few, on loopback addresses.
const MOCK_NODES: u8 = 3;

pub struct BenchEnv {
    pub cluster: Cluster,
    cloud_name: &'static str,
    environment: Environment,
    directory: TempDir,
}

/// Returns the path of a cloud's controller, which is built beside the benchmark.
pub fn binary(cloud_name: &str) -> anyhow::Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name(format!("trimtab-{cloud_name}")))
}

pub fn wait_until(mut holds: impl FnMut() -> bool) -> anyhow::Result<()> {
    let began = Instant::now();
    while !holds() {
        ensure!(began.elapsed() < TIMEOUT, "gave up after {TIMEOUT:?}");
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}

/// Waits until a controller has stopped reconciling and calling the cloud.
pub fn wait_for_rest(controller: &Controller) -> anyhow::Result<()> {
    let activity = || reconciles(controller) + cloud_calls(controller);
    wait_until(|| {
        let before = activity();
        std::thread::sleep(QUIET_TIME);
        activity() == before
    })
}

pub fn reconciles(controller: &Controller) -> usize {
    controller.metric("trimtab_passes_total") as usize
}

pub fn cloud_calls(controller: &Controller) -> usize {
    controller.metric("trimtab_cloud_calls_total") as usize
}

/// Stops a controller so that it gives up its Lease, and the next one leads at once.
pub fn stop(controller: &mut Controller) {
    controller.process.terminate();
    controller.await_exit();
}

impl BenchEnv {
    /// Starts a simulated cloud, and a cluster with Nodes in it.
    pub fn with_cloud<C: Cloud>(node_count: u16) -> anyhow::Result<(Self, Simulator<C>)> {
        let (env, cloud) = Self::with_cloud_logging_bodies(node_count)?;
        cloud.forget_bodies();
        Ok((env, cloud))
    }

    /// The same, for a benchmark that is short enough to keep the bodies of its calls.
    pub fn with_cloud_logging_bodies<C: Cloud>(
        node_count: u16,
    ) -> anyhow::Result<(Self, Simulator<C>)> {
        let directory = TempDir::new()?;
        let (cloud, environment) = C::start(node_count, directory.path())?;
        cloud.set_weather(Weather {
            latency: LATENCY,
            ..Weather::default()
        });
        let env = Self {
            cluster: Cluster::start()?,
            cloud_name: C::NAME,
            environment,
            directory,
        };
        let nodes = (1..=node_count).map(|number| objects::node(number, &C::provider_id(number)));
        env.create("/api/v1/nodes", nodes);
        Ok((env, cloud))
    }

    /// Starts a cluster for the mock, whose cloud is in the controller's memory.
    pub fn with_mock() -> anyhow::Result<Self> {
        let cluster = Cluster::start()?;
        for number in 1..=MOCK_NODES {
            cluster.add_node(number, &format!("mock://{number}"));
        }
        let pool = format!("{}/24", cluster.address(10, 0));
        Ok(Self {
            cluster,
            cloud_name: "mock",
            environment: vec![("TRIMTAB_ADDRESS_POOL".into(), pool)],
            directory: TempDir::new()?,
        })
    }

    /// Has the mock keep its cloud in a file, which commands can read too.
    pub fn use_state_file(&mut self, state: &Value) -> anyhow::Result<()> {
        let path = self.directory.path().join("state.json");
        std::fs::write(&path, state.to_string())?;
        let variable = ("TRIMTAB_STATE_FILE".into(), path.display().to_string());
        self.environment.push(variable);
        Ok(())
    }

    /// Creates objects, several at a time.
    pub fn create(&self, collection: &str, objects: impl IntoIterator<Item = Value>) {
        let objects: Vec<Value> = objects.into_iter().collect();
        let batch_size = objects.len().div_ceil(CREATES_AT_ONCE).max(1);
        let kube = &self.cluster.kube;
        std::thread::scope(|scope| {
            for batch in objects.chunks(batch_size) {
                scope.spawn(move || {
                    for object in batch {
                        kube.create(collection, object);
                    }
                });
            }
        });
    }

    pub fn create_load_balancers(&self, count: usize) {
        let services = (0..count).map(|number| objects::load_balancer(number, self.cloud_name));
        self.create(SERVICES, services);
    }

    /// Returns the controller's binary, pointed at the cluster and the cloud.
    pub fn command(&self) -> anyhow::Result<Command> {
        let mut command = Command::new(binary(self.cloud_name)?);
        command
            .env_clear()
            .env("KUBECONFIG", self.cluster.kubeconfig())
            .envs(self.environment.clone());
        Ok(command)
    }

    /// Starts a controller, and returns once it leads.
    pub fn start(&self, flags: &[&str]) -> anyhow::Result<Controller> {
        let mut command = self.command()?;
        command
            .args(["run", "--http-address=127.0.0.1:0", "--log-format=json"])
            .args(flags);
        let process = Process::spawn(&mut command, &self.directory.path().join("log"))?;
        let controller = Controller::await_start(process);
        wait_until(|| controller.metric("trimtab_leader") > 0.0)?;
        Ok(controller)
    }

    /// Creates load balancers, and returns the time until the last of them is ready.
    pub fn provision(&self, controller: &Controller, count: usize) -> anyhow::Result<Duration> {
        let began = Instant::now();
        self.create_load_balancers(count);
        Ok(self.await_ready(controller, count)? - began)
    }

    /// Waits until this many load balancers are ready, and returns when that was seen.
    pub fn await_ready(&self, controller: &Controller, count: usize) -> anyhow::Result<Instant> {
        let with_reason = |reason: &str| {
            controller.metric(&format!(r#"trimtab_services{{reason="{reason}"}}"#)) as usize
        };
        wait_until(|| with_reason("UpToDate") == count || with_reason("InvalidConfiguration") > 0)?;
        let seen = Instant::now();

        // The metrics are cheap to poll, but users go by the Services.
        let mut ready = 0;
        for service in self.cluster.kube.list(SERVICES).into_iter().map(Service) {
            match service.condition("Ready", "reason") {
                "UpToDate" if !service.ips().is_empty() => ready += 1,
                "InvalidConfiguration" => bail!("a Service is invalid: {}", service.message()),
                _ => {}
            }
        }
        ensure!(
            ready == count,
            "only {ready} of {count} Services say that they are ready"
        );
        Ok(seen)
    }

    /// Returns the versions of the Services and events. Each write by the controller makes one.
    pub fn resource_versions(&self) -> Vec<String> {
        let selector = format!("reportingComponent=trimtab.dev/{}", self.cloud_name);
        let events = format!("/api/v1/events?fieldSelector={selector}");
        [SERVICES, &events]
            .into_iter()
            .flat_map(|collection| self.cluster.kube.list(collection))
            .map(|object| object["metadata"]["resourceVersion"].to_string())
            .collect()
    }
}
