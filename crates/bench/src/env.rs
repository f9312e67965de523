//! A cluster, a cloud and a controller with default flags.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::ensure;
use serde_json::Value;
use tempfile::TempDir;
use trimtab_simulator_kit::{Simulator, Weather};
use trimtab_testkit::{Cluster, Controller, Process, Service};

use crate::clouds::{Cloud, Environment};
use crate::objects;

pub const LATENCY: Duration = Duration::from_millis(20);
pub const SERVICES: &str = "/api/v1/namespaces/default/services";
const TIMEOUT: Duration = Duration::from_secs(600);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const CREATES_AT_ONCE: usize = 8;

pub struct BenchEnv<C> {
    pub cloud: Simulator<C>,
    pub cluster: Cluster,
    environment: Environment,
    directory: TempDir,
}

/// Returns the path of a cloud's controller, which is built beside the benchmark.
pub fn binary<C: Cloud>() -> anyhow::Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name(format!("trimtab-{}", C::NAME)))
}

pub fn wait_until(mut holds: impl FnMut() -> bool) -> anyhow::Result<()> {
    let began = Instant::now();
    while !holds() {
        ensure!(began.elapsed() < TIMEOUT, "gave up after {TIMEOUT:?}");
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}

/// Returns how many reconciles a controller has finished.
pub fn reconciles(controller: &Controller) -> usize {
    controller.metric("trimtab_passes_total") as usize
}

fn ready_services(controller: &Controller) -> usize {
    controller.metric(r#"trimtab_services{reason="UpToDate"}"#) as usize
}

impl<C: Cloud> BenchEnv<C> {
    pub fn new(node_count: u16) -> anyhow::Result<Self> {
        let directory = TempDir::new()?;
        let (cloud, environment) = C::start(node_count, directory.path())?;
        cloud.set_weather(Weather {
            latency: LATENCY,
            ..Weather::default()
        });
        cloud.forget_bodies();
        let env = Self {
            cloud,
            cluster: Cluster::start()?,
            environment,
            directory,
        };
        let nodes = (1..=node_count).map(|number| objects::node(number, &C::provider_id(number)));
        env.create("/api/v1/nodes", nodes);
        Ok(env)
    }

    /// Creates objects, several at a time.
    pub fn create(&self, collection: &str, objects: impl Iterator<Item = Value>) {
        let objects: Vec<Value> = objects.collect();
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

    /// Starts a controller, and returns once it leads.
    pub fn start(&self, flags: &[&str]) -> anyhow::Result<Controller> {
        let mut command = Command::new(binary::<C>()?);
        command
            .args(["run", "--http-address=127.0.0.1:0", "--log-format=json"])
            .args(flags)
            .env_clear()
            .env("KUBECONFIG", self.cluster.kubeconfig())
            .envs(self.environment.clone());
        let process = Process::spawn(&mut command, &self.directory.path().join("log"))?;
        let controller = Controller::await_start(process);
        wait_until(|| controller.metric("trimtab_leader") > 0.0)?;
        Ok(controller)
    }

    /// Creates load balancers, and returns the time until the last of them is ready.
    pub fn provision(&self, controller: &Controller, count: usize) -> anyhow::Result<Duration> {
        let services = (0..count).map(|number| objects::load_balancer(number, C::NAME));
        let began = Instant::now();
        self.create(SERVICES, services);
        wait_until(|| ready_services(controller) == count)?;
        let took = began.elapsed();

        // The metric is cheap to poll, but users go by the Services.
        let services = self.cluster.kube.list(SERVICES).into_iter().map(Service);
        let served = services
            .filter(|service| service.condition("Ready", "status") == "True")
            .filter(|service| !service.ips().is_empty())
            .count();
        ensure!(
            served == count,
            "only {served} of {count} Services say that they are ready"
        );
        Ok(took)
    }

    /// Returns the versions of the Services and events. Each write by the controller makes one.
    pub fn resource_versions(&self) -> Vec<String> {
        let selector = format!("reportingComponent=trimtab.dev/{}", C::NAME);
        let events = format!("/api/v1/events?fieldSelector={selector}");
        [SERVICES, &events]
            .into_iter()
            .flat_map(|collection| self.cluster.kube.list(collection))
            .map(|object| object["metadata"]["resourceVersion"].to_string())
            .collect()
    }
}
