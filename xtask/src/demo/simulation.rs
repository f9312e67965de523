//! The cloud that the demo's controller talks to.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::anyhow;
use serde::Deserialize;
use serde_json::Value;
use trimtab_simulator_aws as aws;
use trimtab_simulator_exoscale as exoscale;
use trimtab_simulator_gcp as gcp;
use trimtab_testkit::{Cluster, Moto};

use crate::cloud::Cloud;
use crate::install;

pub const NODES: [u8; 3] = [1, 2, 3];
const OPERATION_TIME: Duration = Duration::from_millis(500);

/// Environment variables, each with its value.
pub type Variables = Vec<(String, String)>;

pub enum Simulation {
    Aws {
        simulator: aws::Simulator,
        _moto: Moto,
    },
    Exoscale(exoscale::Simulator),
    Gcp(gcp::Simulator),
    /// The mock runs inside its controller.
    Mock {
        state_file: PathBuf,
    },
}

pub fn provider_id(cloud: Cloud, node: u8) -> String {
    match cloud {
        Cloud::Aws => aws::provider_id(node),
        Cloud::Exoscale => format!("exoscale://{}", exoscale::instance_id(node.into())),
        Cloud::Gcp => gcp::provider_id(node.into()),
        Cloud::Mock => format!("mock://{node}"),
    }
}

impl Simulation {
    pub fn start(cloud: Cloud, directory: &Path) -> anyhow::Result<Self> {
        Ok(match cloud {
            Cloud::Aws => {
                install::moto()?;
                let moto = Moto::start()?;
                let simulator = aws::start(&moto.url)?;
                simulator.with(|account| account.operation_time = OPERATION_TIME);
                Self::Aws {
                    simulator,
                    _moto: moto,
                }
            }
            Cloud::Exoscale => {
                let simulator = exoscale::start()?;
                simulator.with(|account| {
                    account.operation_time = OPERATION_TIME;
                    let pool = account.add_pool("workers", NODES.map(u16::from));
                    account.add_nodepool("demo", "workers", &pool);
                });
                Self::Exoscale(simulator)
            }
            Cloud::Gcp => {
                let simulator = gcp::start()?;
                simulator.with(|project| project.operation_time = OPERATION_TIME);
                Self::Gcp(simulator)
            }
            Cloud::Mock => Self::Mock {
                state_file: directory.join("state.json"),
            },
        })
    }

    /// Returns the variables that point the controller at this cloud.
    pub fn variables(&self, cluster: &Cluster, directory: &Path) -> anyhow::Result<Variables> {
        Ok(match self {
            Self::Aws { simulator, .. } => {
                let mut variables = aws::environment(simulator);
                variables.push(("TRIMTAB_DEFAULT_SCHEME".into(), "external".into()));
                variables
            }
            Self::Exoscale(simulator) => exoscale::environment(simulator),
            Self::Gcp(simulator) => gcp::environment(simulator, directory)?,
            Self::Mock { state_file } => {
                let file = state_file.display().to_string();
                let pool = format!("{}/24", cluster.address(10, 0));
                vec![
                    ("TRIMTAB_STATE_FILE".into(), file),
                    ("TRIMTAB_ADDRESS_POOL".into(), pool),
                ]
            }
        })
    }

    /// Describes what exists, as the cloud itself tells it.
    pub fn resources(&self) -> anyhow::Result<Vec<String>> {
        match self {
            Self::Aws { simulator, .. } => simulator
                .with(aws_resources)
                .map_err(|refusal| anyhow!("the simulator says: {}", refusal.message)),
            Self::Exoscale(simulator) => Ok(simulator.with(exoscale_resources)),
            Self::Gcp(simulator) => Ok(simulator.with(gcp_resources)),
            Self::Mock { state_file } => mock_resources(state_file),
        }
    }
}

fn text<'a>(resource: &'a Value, field: &str) -> &'a str {
    resource[field].as_str().unwrap_or_default()
}

fn aws_resources(account: &mut aws::Account) -> Result<Vec<String>, aws::Refusal> {
    let mut resources = Vec::new();
    for nlb in account.balancers()? {
        let name = text(&nlb, "LoadBalancerName");
        resources.push(format!("NLB {} {name}", text(&nlb, "Scheme")));
    }
    for listener in account.listeners()? {
        let port = text(&listener, "Port");
        resources.push(format!("listener {} {port}", text(&listener, "Protocol")));
    }
    for group in account.groups()? {
        let name = text(&group, "TargetGroupName");
        let target_type = text(&group, "TargetType");
        resources.push(format!("target group {target_type} {name}"));
    }
    Ok(resources)
}

fn exoscale_resources(account: &mut exoscale::Account) -> Vec<String> {
    let describe = |nlb: &Value| {
        let name = text(nlb, "name");
        let ip = text(nlb, "ip");
        let listeners = nlb["services"].as_array().map_or(0, Vec::len);
        format!("NLB {name} on {ip} (listeners: {listeners})")
    };
    account.nlbs.iter().map(describe).collect()
}

fn gcp_resources(project: &mut gcp::Project) -> Vec<String> {
    let mut counts = Vec::new();
    for kind in gcp::KINDS {
        let count = project.all(kind).len();
        if count > 0 {
            counts.push(format!("{kind}: {count}"));
        }
    }
    counts
}

#[derive(Deserialize)]
struct MockState {
    resources: Vec<MockResource>,
}

#[derive(Deserialize)]
struct MockResource {
    id: String,
}

fn mock_resources(state_file: &Path) -> anyhow::Result<Vec<String>> {
    let state: MockState = serde_json::from_slice(&fs::read(state_file)?)?;
    let resources = state.resources.into_iter();
    Ok(resources.map(|resource| resource.id).collect())
}
