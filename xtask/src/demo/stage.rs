//! The demo's cluster, cloud and controller.

use std::io::{self, Write, stdout};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;
use trimtab_simulator_aws as aws;
use trimtab_simulator_exoscale as exoscale;
use trimtab_simulator_gcp as gcp;
use trimtab_testkit::{Cluster, Moto, Process, tools};

use super::Cloud;
use super::manifest::Manifest;
use crate::{cargo, install, name_of};

pub const NODES: [u8; 3] = [1, 2, 3];
const OPERATION_TIME: Duration = Duration::from_millis(500);

pub struct Stage {
    pub cloud: Cloud,
    controller: Process,
    environment: Vec<(String, String)>,
    binary: PathBuf,
    world: World,
    pub cluster: Cluster,
    directory: TempDir,
}

enum World {
    Mock {
        state_file: PathBuf,
    },
    Aws {
        simulator: aws::Simulator,
        _moto: Moto,
    },
    Exoscale(exoscale::Simulator),
    Gcp(gcp::Simulator),
}

impl World {
    /// Adds the Nodes, and returns the variables that point the controller at the cloud.
    fn start(
        cloud: Cloud,
        cluster: &Cluster,
        directory: &TempDir,
    ) -> anyhow::Result<(Self, Vec<(String, String)>)> {
        let add_nodes = |id: &dyn Fn(u8) -> String| {
            NODES
                .into_iter()
                .for_each(|it| cluster.add_node(it, &id(it)))
        };
        Ok(match cloud {
            Cloud::Mock => {
                add_nodes(&|node| format!("mock://{node}"));
                let state_file = directory.path().join("state.json");
                let environment = vec![
                    (
                        "TRIMTAB_STATE_FILE".to_owned(),
                        state_file.display().to_string(),
                    ),
                    (
                        "TRIMTAB_ADDRESS_POOL".to_owned(),
                        format!("{}/24", cluster.address(10, 0)),
                    ),
                ];
                (Self::Mock { state_file }, environment)
            }
            Cloud::Aws => {
                add_nodes(&aws::provider_id);
                install::moto()?;
                let moto = Moto::start()?;
                let simulator = aws::start(&moto.url)?;
                simulator.with(|account| account.operation_time = OPERATION_TIME);
                let mut environment = aws::environment(&simulator);
                environment.push(("TRIMTAB_DEFAULT_SCHEME".to_owned(), "external".to_owned()));
                (
                    Self::Aws {
                        simulator,
                        _moto: moto,
                    },
                    environment,
                )
            }
            Cloud::Exoscale => {
                add_nodes(&|node| format!("exoscale://{}", exoscale::instance_id(node.into())));
                let simulator = exoscale::start()?;
                simulator.with(|account| {
                    account.operation_time = OPERATION_TIME;
                    let pool = account.add_pool("workers", NODES.map(u16::from));
                    account.add_nodepool("demo", "workers", &pool);
                });
                let environment = exoscale::environment(&simulator);
                (Self::Exoscale(simulator), environment)
            }
            Cloud::Gcp => {
                add_nodes(&|node| gcp::provider_id(node.into()));
                let simulator = gcp::start()?;
                simulator.with(|project| project.operation_time = OPERATION_TIME);
                let environment = gcp::environment(&simulator, directory.path())?;
                (Self::Gcp(simulator), environment)
            }
        })
    }
}

impl Stage {
    pub fn set(cloud: Cloud, manifests: &[Manifest]) -> anyhow::Result<Self> {
        install::kubernetes()?;
        let package = format!("trimtab-{}", name_of(cloud));
        let binary = cargo::executable(&["--bin", &package], &package, &package)?;
        writeln!(stdout(), "== Start etcd, kube-apiserver and {package}")?;
        let (cluster, directory) = (Cluster::start()?, TempDir::new()?);
        let (world, mut environment) = World::start(cloud, &cluster, &directory)?;

        let mut classes = vec![format!("trimtab.dev/{}", name_of(cloud))];
        classes.extend(
            manifests
                .iter()
                .filter_map(|it| Some(it.object["spec"]["loadBalancerClass"].as_str()?.to_owned())),
        );
        let common = [
            ("KUBECONFIG", cluster.kubeconfig().display().to_string()),
            ("TRIMTAB_DEFAULT_CLASS", "true".to_owned()),
            ("TRIMTAB_LOAD_BALANCER_CLASS", classes.join(",")),
        ];
        environment.extend(common.map(|(name, value)| (name.to_owned(), value)));
        let mut command = Command::new(&binary);
        command
            .args(["run", "--http-address=127.0.0.1:0", "--resync=10s"])
            .env_clear()
            .envs(environment.clone());
        let controller = Process::spawn(&mut command, &directory.path().join("controller.log"))?;
        Ok(Self {
            cloud,
            controller,
            environment,
            binary,
            world,
            cluster,
            directory,
        })
    }

    pub fn log(&self) -> String {
        self.controller.log()
    }

    pub fn events(&self, manifest: &Manifest) -> Vec<String> {
        self.cluster
            .kube
            .events(&manifest.namespace, &manifest.name)
    }

    /// What exists, as the cloud itself tells it.
    pub fn inventory(&self) -> anyhow::Result<String> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let resources: Vec<String> = match &self.world {
            World::Mock { state_file } => {
                let state: Value = serde_json::from_slice(&std::fs::read(state_file)?)?;
                state["resources"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .map(|entry| text(&entry["id"]))
                    .collect()
            }
            World::Aws { simulator, .. } => {
                let (balancers, listeners, groups) =
                    simulator.with(|it| (it.balancers(), it.listeners(), it.groups()));
                let lines =
                    |all: Result<Vec<Value>, _>, kind: &'static str, fields: [&'static str; 2]| {
                        let line = move |it: Value| {
                            format!("{kind} {} {}", text(&it[fields[0]]), text(&it[fields[1]]))
                        };
                        all.into_iter().flatten().map(line)
                    };
                lines(balancers, "NLB", ["Scheme", "LoadBalancerName"])
                    .chain(lines(listeners, "listener", ["Protocol", "Port"]))
                    .chain(lines(
                        groups,
                        "target group",
                        ["TargetType", "TargetGroupName"],
                    ))
                    .collect()
            }
            World::Gcp(simulator) => {
                let counts = gcp::KINDS
                    .map(|kind| (kind, simulator.with(|project| project.all(kind).len())));
                counts
                    .iter()
                    .filter(|(_, count)| *count > 0)
                    .map(|(kind, count)| format!("{kind}: {count}"))
                    .collect()
            }
            World::Exoscale(simulator) => {
                let describe = |nlb: &Value| {
                    let listeners = nlb["services"].as_array().map_or(0, Vec::len);
                    format!(
                        "NLB {} on {} (listeners: {listeners})",
                        text(&nlb["name"]),
                        text(&nlb["ip"])
                    )
                };
                simulator.with(|account| account.nlbs.iter().map(describe).collect())
            }
        };
        Ok(if resources.is_empty() {
            "nothing".to_owned()
        } else {
            resources.join(", ")
        })
    }

    pub fn print_access(&self) -> io::Result<()> {
        writeln!(stdout(), "\n== Running until Ctrl-C. In another shell:")?;
        for (name, value) in &self.environment {
            writeln!(stdout(), "export {name}='{}'", value.replace('\'', r"'\''"))?;
        }
        let kubectl = tools::find("kubectl").unwrap_or_else(|| "kubectl".into());
        writeln!(
            stdout(),
            "{} describe services --all-namespaces",
            kubectl.display()
        )?;
        writeln!(
            stdout(),
            "# The controller is {}, process {}.",
            self.binary.display(),
            self.controller.id()
        )?;
        writeln!(
            stdout(),
            "# Its log is {}.",
            self.directory.path().join("controller.log").display()
        )
    }
}
