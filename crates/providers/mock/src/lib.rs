//! A cloud that runs on one machine: a state file, and listeners that forward real traffic.
//!
//! ```text
//! address ◀── load balancer ◀── listener ──▶ pool
//!                                   └──────▶ health check (shared, or one per Service under Local)
//! ```
//!
//! A listener's pool cannot be changed, so a new pool means a replacement.

mod cloud;
mod desire;
mod faults;
mod forward;
mod observe;
mod resource;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ipnet::IpNet;
use trimtab_core::annotation::Reader;
use trimtab_core::cloud::{CloudError, RateLimiter};
use trimtab_core::request::{IpFamily, Request, Scheme};
use trimtab_core::{
    Backend, Capabilities, ClusterId, DesireInput, DesiredState, Health, IpMode, Mark, Node,
    Observed, Owner, Problems, Profile, Protocol, Provider, ServiceContext, SetupError,
};

use crate::cloud::Cloud;
pub use crate::faults::{Call, Fault, Faults};
use crate::resource::Item;

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The file that is this cloud; without one, addresses do not survive a restart
    #[arg(long, value_name = "FILE")]
    pub state_file: Option<PathBuf>,
    /// Addresses of this machine to hand out; repeat it to add IPv6
    #[arg(long, value_name = "CIDR", default_value = "127.0.10.0/24", value_delimiter = ',', value_parser = cidr)]
    pub address_pool: Vec<IpNet>,
    /// A test's server, which is asked before each write whether that is to fail
    #[arg(long, hide = true)]
    pub fault_hook: Option<SocketAddr>,
    /// Latency and faults, for tests that use the mock as a library.
    #[arg(skip)]
    pub faults: Faults,
}

fn cidr(text: &str) -> Result<IpNet, &'static str> {
    text.trim()
        .parse()
        .map(|net: IpNet| net.trunc())
        .map_err(|_| "use a CIDR such as 127.0.10.0/24")
}

pub struct Mock {
    cloud: Cloud,
}

#[async_trait]
impl Provider for Mock {
    const PROFILE: &'static Profile = &Profile {
        name: "mock",
        annotations: &[],
        prefixes: &[],
        roles: resource::ROLES,
        role_reason: "Exists",
        capabilities: Capabilities {
            protocols: &[Protocol::Tcp, Protocol::Udp],
            families: &[IpFamily::IPv4, IpFamily::IPv6],
            schemes: &[Scheme::External, Scheme::Internal],
            needs_node_ports: true,
            needs_endpoints: false,
            source_ranges: true,
            session_affinity: true,
            static_addresses: true,
            named_load_balancers: true,
            named_pools: true,
            node_selector: true,
        },
        ip_mode: IpMode::Proxy,
        vendor_finalizers: &[],
        vendor_managers: &[],
        vendor_objects: &[],
        settling_time: Duration::ZERO,
        pod_targets: None,
    };

    type Options = Options;
    type Config = ();
    type Resolved = desire::Resolved;
    type Resource = Item;

    async fn connect(options: Options, limiter: RateLimiter) -> Result<Self, SetupError> {
        Ok(Self {
            cloud: Cloud::open(options, limiter)?,
        })
    }

    async fn start(&self) -> Result<(), SetupError> {
        self.cloud.start().await
    }

    fn parse(_: &mut Request, _: &mut Reader<'_>) {}

    async fn observe(
        &self,
        context: &ServiceContext<'_>,
    ) -> Result<Vec<Observed<Item>>, CloudError> {
        let state = self.cloud.read().await?;
        Ok(observe::existing(
            &state,
            context,
            &self.cloud.unbound().await,
        ))
    }

    async fn resolve(&self, _: &DesireInput<'_, Self>) -> Result<Self::Resolved, Problems> {
        Ok(desire::Resolved {
            state: self.cloud.read().await?,
            families: self.cloud.families(),
        })
    }

    fn desire(
        input: &DesireInput<'_, Self>,
        resolved: Self::Resolved,
    ) -> Result<DesiredState<Item>, Problems> {
        desire::desire(input, &resolved)
    }

    fn follow_nodes(
        &self,
        context: &ServiceContext<'_>,
        existing: &[Observed<Item>],
        nodes: &[Arc<Node>],
    ) -> Vec<Item> {
        let has_own_pool = existing.iter().any(|found| found.resource.is_own_pool());
        Vec::from_iter(has_own_pool.then(|| desire::node_pool(context, nodes)))
    }

    async fn create(&self, desired: &Item, mark: &Mark) -> Result<Item, CloudError> {
        let entry = self.cloud.create(desired.marked(Some(mark))).await?;
        Ok(desired.stored_as(entry))
    }

    async fn update(
        &self,
        existing: &Item,
        desired: &Item,
        mark: Option<&Mark>,
    ) -> Result<Item, CloudError> {
        let entry = self
            .cloud
            .update(existing.id(), desired.marked(mark))
            .await?;
        Ok(desired.stored_as(entry))
    }

    async fn delete(&self, existing: &Item) -> Result<(), CloudError> {
        self.cloud.delete(existing.id()).await
    }

    async fn health(&self, resources: &[&Item]) -> Result<Health, CloudError> {
        let state = self.cloud.read().await?;
        let routes = resources
            .iter()
            .filter_map(|item| state.route(state.get(item.id())?));
        Ok(forward::health(routes.collect()).await)
    }

    async fn backends(&self, item: &Item, _: &[&Item]) -> Result<Vec<Backend>, CloudError> {
        let state = self.cloud.read().await?;
        let Some(route) = state.get(item.id()).and_then(|entry| state.route(entry)) else {
            return Ok(Vec::new());
        };
        Ok(forward::backends(route).await)
    }

    async fn owners(&self, _: &ClusterId) -> Result<Vec<Owner>, CloudError> {
        Ok(self
            .cloud
            .read()
            .await?
            .resources
            .iter()
            .filter_map(|entry| entry.owner().cloned())
            .collect())
    }
}
