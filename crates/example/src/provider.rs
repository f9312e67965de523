//! What exists, what should exist, and single writes. The core does the rest.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use trimtab_core::annotation::Reader;
use trimtab_core::cloud::{CloudError, RateLimiter};
use trimtab_core::request::{IpFamily, Request, Scheme, TrafficPolicy};
use trimtab_core::*;

use crate::api::{Api, Forwarding, Record};
use crate::resource::{ADDRESS, FORWARDERS};

#[derive(clap::Args)]
pub struct Options {
    /// The directory that is this cloud
    #[arg(long, value_name = "DIRECTORY")]
    directory: PathBuf,
}

pub struct Example(Api);

fn backends(nodes: &[Arc<Node>]) -> Vec<std::net::IpAddr> {
    nodes
        .iter()
        .filter_map(|node| node.addresses.first().copied())
        .collect()
}

#[async_trait]
impl Provider for Example {
    const PROFILE: &'static Profile = &Profile {
        name: "example",
        annotations: &[],
        prefixes: &[],
        roles: &[ADDRESS, FORWARDERS],
        role_reason: "Exists",
        capabilities: Capabilities {
            protocols: &[Protocol::Tcp, Protocol::Udp],
            families: &[IpFamily::IPv4],
            schemes: &[Scheme::External],
            needs_node_ports: true,
            needs_endpoints: false,
            source_ranges: false,
            session_affinity: false,
            static_addresses: false,
            named_load_balancers: false,
            named_pools: false,
            node_selector: true,
        },
        ip_mode: IpMode::Vip,
        vendor_finalizers: &[],
        vendor_managers: &[],
        vendor_objects: &[],
        settling_time: Duration::ZERO,
        pod_targets: None,
    };

    type Options = Options;
    type Config = ();
    type Resolved = ();
    type Resource = Record;

    async fn connect(
        Options { directory }: Options,
        limiter: RateLimiter,
    ) -> Result<Self, SetupError> {
        Ok(Self(Api { directory, limiter }))
    }

    fn parse(_: &mut Request, _: &mut Reader<'_>) {}

    async fn observe(
        &self,
        context: &ServiceContext<'_>,
    ) -> Result<Vec<Observed<Record>>, CloudError> {
        let ours = |record: Record| {
            let mark = record
                .mark
                .clone()
                .filter(|mark| mark.owner == *context.owner)?;
            Some(Observed::new(record, Ownership::Owned(mark.retention)))
        };
        Ok(self.0.list().await?.into_iter().filter_map(ours).collect())
    }

    /// An address in the status that is marked under another cluster ID must not be given up for a new one.
    async fn resolve(&self, input: &DesireInput<'_, Self>) -> Result<(), Problems> {
        let is_shown = |record: &&Record| {
            record
                .ip
                .is_some_and(|ip| input.context.service.shows(&Address::Ip(ip)))
        };
        for mark in self
            .0
            .list()
            .await?
            .iter()
            .filter(is_shown)
            .filter_map(|it| it.mark.as_ref())
        {
            input.context.check_cluster("the address", &mark.owner)?;
        }
        Ok(())
    }

    fn desire(input: &DesireInput<'_, Self>, (): ()) -> Result<DesiredState<Record>, Problems> {
        let forwarder = |port: &Port| {
            let node_port = port.node_port.unwrap_or_default();
            let check_port = match input.request.traffic_policy {
                TrafficPolicy::Cluster => node_port,
                TrafficPolicy::Local {
                    health_check_node_port,
                } => health_check_node_port,
            };
            let forwarding = Forwarding {
                protocol: port.protocol,
                port: port.number,
                node_port,
                check_port,
                backends: backends(input.nodes),
            };
            Record {
                forwarding: Some(forwarding),
                ..Record::default()
            }
        };
        let address = Record {
            labels: input.request.labels.clone(),
            ..Record::default()
        };
        let all = input.request.ports.iter().map(forwarder).chain([address]);
        Ok(DesiredState {
            resources: all.map(Desired::owned).collect(),
            ..DesiredState::default()
        })
    }

    fn follow_nodes(
        &self,
        _: &ServiceContext<'_>,
        existing: &[Observed<Record>],
        nodes: &[Arc<Node>],
    ) -> Vec<Record> {
        let follow = |found: &Observed<Record>| {
            let mut record = found.resource.clone();
            record.forwarding.as_mut()?.backends = backends(nodes);
            Some(record)
        };
        existing.iter().filter_map(follow).collect()
    }

    async fn create(&self, desired: &Record, mark: &Mark) -> Result<Record, CloudError> {
        self.0
            .put(Record {
                mark: Some(mark.clone()),
                ..desired.clone()
            })
            .await
    }

    async fn update(
        &self,
        existing: &Record,
        desired: &Record,
        mark: Option<&Mark>,
    ) -> Result<Record, CloudError> {
        let Record {
            labels, forwarding, ..
        } = desired.clone();
        self.0
            .put(Record {
                mark: mark.cloned(),
                labels,
                forwarding,
                ..existing.clone()
            })
            .await
    }

    async fn delete(&self, existing: &Record) -> Result<(), CloudError> {
        self.0.delete(existing).await
    }

    /// This cloud runs no checks, so it only knows a port that has no backend at all.
    async fn health(&self, resources: &[&Record]) -> Result<Health, CloudError> {
        let is_empty = resources
            .iter()
            .filter_map(|it| it.forwarding.as_ref())
            .any(|it| it.backends.is_empty());
        Ok(if is_empty {
            Health::Failing("no Node is a backend".to_owned())
        } else {
            Health::Unknown
        })
    }

    async fn owners(&self, _: &ClusterId) -> Result<Vec<Owner>, CloudError> {
        Ok(self
            .0
            .list()
            .await?
            .into_iter()
            .filter_map(|record| Some(record.mark?.owner))
            .collect())
    }
}
