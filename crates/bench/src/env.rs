//! A cluster, a cloud and a controller with default flags.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use serde_json::Value;
use tempfile::TempDir;
use trimtab_simulator_kit::{Simulator, Weather};
use trimtab_testkit::{Cluster, Controller, Process, Service};

use crate::clouds::{Cloud, Environment};
use crate::objects;

pub const LATENCY: Duration = Duration::from_millis(20);
pub const SERVICES: &str = "/api/v1/namespaces/default/services";
const PATIENCE: Duration = Duration::from_secs(600);
const CREATES_AT_ONCE: usize = 8;

pub struct BenchEnv<C> {
    pub cloud: Simulator<C>,
    pub cluster: Cluster,
    environment: Environment,
    directory: TempDir,
}

pub fn binary<C: Cloud>() -> anyhow::Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name(format!("trimtab-{}", C::NAME)))
}

pub fn wait(mut is_over: impl FnMut() -> bool) -> anyhow::Result<()> {
    let began = Instant::now();
    while !is_over() {
        ensure!(began.elapsed() < PATIENCE, "gave up after {PATIENCE:?}");
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}

fn ready(controller: &Controller) -> usize {
    controller.metric(r#"trimtab_services{reason="UpToDate"}"#) as usize
}

pub fn passes(controller: &Controller) -> usize {
    controller.metric("trimtab_passes_total") as usize
}

/// In seconds, over all threads.
pub fn cpu_time(controller: &Controller) -> anyhow::Result<f64> {
    let mut nanoseconds = 0.0;
    for thread in fs::read_dir(format!("/proc/{}/task", controller.process.id()))? {
        let statistics = fs::read_to_string(thread?.path().join("schedstat"))?;
        nanoseconds += statistics
            .split(' ')
            .next()
            .unwrap_or_default()
            .parse::<f64>()?;
    }
    Ok(nanoseconds / 1e9)
}

/// In MiB.
pub fn peak_memory(controller: &Controller) -> anyhow::Result<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", controller.process.id()))?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))
        .context("the kernel gives no peak")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}

impl<C: Cloud> BenchEnv<C> {
    pub fn new(nodes: u16) -> anyhow::Result<Self> {
        let (cluster, directory) = (Cluster::start()?, TempDir::new()?);
        let (cloud, environment) = C::start(nodes, directory.path())?;
        cloud.set_weather(Weather {
            latency: LATENCY,
            ..Weather::default()
        });
        cloud.forget_bodies();
        let env = Self {
            cloud,
            cluster,
            environment,
            directory,
        };
        env.create(
            "/api/v1/nodes",
            (1..=nodes).map(|number| objects::node(number, &C::provider_id(number))),
        );
        Ok(env)
    }

    pub fn create(&self, collection: &str, objects: impl Iterator<Item = Value>) {
        let (objects, kube) = (Vec::from_iter(objects), &self.cluster.kube);
        std::thread::scope(|scope| {
            for share in objects.chunks(objects.len().div_ceil(CREATES_AT_ONCE).max(1)) {
                scope.spawn(move || {
                    share
                        .iter()
                        .for_each(|object| drop(kube.create(collection, object)))
                });
            }
        });
    }

    /// Returns once the controller leads.
    pub fn start(&self, flags: &[&str]) -> anyhow::Result<Controller> {
        let mut command = Command::new(binary::<C>()?);
        command
            .args(["run", "--http-address=127.0.0.1:0", "--log-format=json"])
            .args(flags);
        command
            .env_clear()
            .env("KUBECONFIG", self.cluster.kubeconfig())
            .envs(self.environment.clone());
        let controller = Controller::await_start(Process::spawn(
            &mut command,
            &self.directory.path().join("log"),
        )?);
        wait(|| controller.metric("trimtab_leader") > 0.0)?;
        Ok(controller)
    }

    /// From the first create until the last Service is ready.
    pub fn time_burst(&self, controller: &Controller, count: usize) -> anyhow::Result<Duration> {
        let began = Instant::now();
        self.create(
            SERVICES,
            (0..count).map(|number| objects::load_balancer(number, C::NAME)),
        );
        wait(|| ready(controller) == count)?;
        let took = began.elapsed();
        let is_served = |service: &&Value| {
            let service = Service((*service).clone());
            service.condition("Ready", "status") == "True" && !service.ips().is_empty()
        };
        let served = self
            .cluster
            .kube
            .list(SERVICES)
            .iter()
            .filter(is_served)
            .count();
        ensure!(
            served == count,
            "only {served} of {count} Services say that they are ready"
        );
        Ok(took)
    }

    /// The versions of the Services and events, which change with every write of the controller's.
    pub fn versions(&self) -> Vec<Value> {
        let events = format!(
            "/api/v1/events?fieldSelector=reportingComponent=trimtab.dev/{}",
            C::NAME
        );
        let all = [SERVICES, &events]
            .into_iter()
            .flat_map(|path| self.cluster.kube.list(path));
        all.map(|mut object| object["metadata"]["resourceVersion"].take())
            .collect()
    }
}
