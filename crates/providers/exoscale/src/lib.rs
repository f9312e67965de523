//! Exoscale Network Load Balancers (NLBs).
//!
//! ```text
//! NLB (holds the IP) ◀── listener (an "NLB service", one for each port) ──▶ instance pool
//! ```
//!
//! No call chooses, moves or reserves an NLB's address, so deleting an NLB loses it for good. A
//! listener's pool cannot be changed, so a new pool means a replacement.

mod annotations;
mod api;
mod config;
mod desire;
mod health;
mod inventory;
mod marks;
mod observe;
mod resolve;
mod resource;
mod setup;
mod write;

use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;
use trimtab_core::annotation::Reader;
use trimtab_core::cloud::{CloudError, ErrorKind, RateLimiter};
use trimtab_core::request::{IpFamily, Request, Scheme};
use trimtab_core::{
    Backend, Capabilities, ClusterId, CompetingController, DesireInput, DesiredState, Health,
    IpMode, Mark, Observed, Owner, Problems, Profile, Protocol, Provider, ServiceContext,
    SetupError,
};

use crate::api::Api;
use crate::config::Config;
use crate::resolve::{Pools, Resolved};
use crate::resource::Item;
pub use crate::setup::Options;
use crate::setup::Setup;

pub struct Exoscale {
    api: Api,
    pools: Pools,
}

#[async_trait]
impl Provider for Exoscale {
    const PROFILE: &'static Profile = &Profile {
        name: "exoscale",
        annotations: annotations::ALL,
        prefixes: &["service.beta.kubernetes.io/exoscale-"],
        roles: resource::ROLES,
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
            named_load_balancers: true,
            named_pools: true,
            node_selector: false,
        },
        // As under the vendor's controller. Members answer clients directly, so a member that went
        // through the NLB to itself would get no usable reply.
        ip_mode: IpMode::Vip,
        vendor_finalizers: &["service.kubernetes.io/load-balancer-cleanup"],
        vendor_managers: &["cloud-controller"],
        vendor_objects: &[],
        settling_time: Duration::from_secs(5),
        pod_targets: None,
    };

    type Options = Options;
    type Config = Config;
    type Resolved = Resolved;
    type Resource = Item;

    async fn connect(options: Options, limiter: RateLimiter) -> Result<Self, SetupError> {
        let api = Api::new(Setup::load(&options).await?, limiter);
        match api.inventory(Instant::now()).await {
            Err(error) if is_misconfiguration(&error) => return Err(SetupError(error.to_string())),
            // An outage must not keep the controller from saying so on the Services.
            Err(error) => tracing::warn!("Exoscale does not answer yet: {error}"),
            Ok(_) => {}
        }
        Ok(Self {
            api,
            pools: Pools::default(),
        })
    }

    fn parse(request: &mut Request, reader: &mut Reader<'_>) -> Config {
        Config::parse(request, reader)
    }

    async fn observe(
        &self,
        context: &ServiceContext<'_>,
    ) -> Result<Vec<Observed<Item>>, CloudError> {
        observe::existing(&self.api, context).await
    }

    async fn resolve(&self, input: &DesireInput<'_, Self>) -> Result<Resolved, Problems> {
        resolve::resolve(&self.api, &self.pools, input).await
    }

    fn desire(
        input: &DesireInput<'_, Self>,
        resolved: Resolved,
    ) -> Result<DesiredState<Item>, Problems> {
        desire::desire(input, resolved)
    }

    async fn create(&self, desired: &Item, mark: &Mark) -> Result<Item, CloudError> {
        write::create(&self.api, desired, mark).await
    }

    async fn update(
        &self,
        existing: &Item,
        desired: &Item,
        mark: Option<&Mark>,
    ) -> Result<Item, CloudError> {
        write::update(&self.api, existing, desired, mark).await
    }

    async fn delete(&self, existing: &Item) -> Result<(), CloudError> {
        write::delete(&self.api, existing).await
    }

    async fn health(&self, resources: &[&Item]) -> Result<Health, CloudError> {
        Ok(health::health(resources))
    }

    async fn backends(&self, item: &Item, _: &[&Item]) -> Result<Vec<Backend>, CloudError> {
        Ok(health::backends(item))
    }

    async fn owners(&self, cluster: &ClusterId) -> Result<Vec<Owner>, CloudError> {
        Ok(self
            .api
            .inventory(Instant::now())
            .await?
            .owners(cluster)
            .collect())
    }

    fn rivals(&self) -> Vec<CompetingController> {
        vec![CompetingController {
            name: "Exoscale's cloud controller",
            lease: "cloud-controller-manager",
            classes: Some(&[]),
            fix: "set loadBalancer.disabled in its configuration",
        }]
    }
}

fn is_misconfiguration(error: &CloudError) -> bool {
    matches!(
        error.kind(),
        ErrorKind::Denied | ErrorKind::Rejected | ErrorKind::NotFound
    )
}
