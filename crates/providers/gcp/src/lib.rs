//! Internal and external passthrough Network Load Balancers on Google Cloud.
//!
//! ```text
//! address ◀── forwarding rule ──▶ backend service ──▶ endpoint group ◀── its endpoints
//!    ▲              │                    ├──────────▶ health check
//!    └── firewall rule for clients ◀─┘   └──────────▶ firewall rule for the check
//! ```
//!
//! The address is reserved for the Service's whole life, since almost any change to a forwarding
//! rule replaces it. Under `externalTrafficPolicy: Cluster` the check and its rule are shared.

mod annotations;
mod api;
mod config;
mod custom;
mod desire;
mod health;
mod inventory;
mod marks;
mod names;
mod negs;
mod neighbours;
mod observe;
mod resolve;
mod resource;
mod setup;
mod subset;
mod write;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;
use trimtab_core::annotation::Reader;
use trimtab_core::cloud::{CloudError, RateLimiter, SharedRead};
use trimtab_core::companion::Runner;
use trimtab_core::request::{IpFamily, Request, Scheme};
use trimtab_core::{
    Backend, Capabilities, ClusterId, CompetingController, DesireInput, DesiredState, Health,
    IpMode, Mark, Node, Observed, Owner, Permission, Problems, Profile, Protocol, Provider,
    ServiceContext, SetupError, VendorObjects,
};

use crate::api::Api;
use crate::config::Config;
pub use crate::custom::custom_resource_definitions;
use crate::custom::{BackendServices, Policies};
use crate::inventory::Inventory;
use crate::negs::Negs;
use crate::resolve::{Lookups, Resolved};
use crate::resource::Item;
pub use crate::setup::Options;
use crate::setup::Site;
use crate::write::ErrorCache;

pub struct Gcp {
    api: Api,
    security: Api,
    project: String,
    negs: negs::Options,
    site: Arc<Site>,
    inventory: SharedRead<Inventory>,
    lookups: Lookups,
    error_cache: ErrorCache,
}

#[async_trait]
impl Provider for Gcp {
    const PROFILE: &'static Profile = &Profile {
        name: "gcp",
        annotations: annotations::ALL,
        prefixes: &["networking.gke.io/", "cloud.google.com/"],
        roles: resource::ROLES,
        role_reason: "GCEResourceAllocated",
        capabilities: Capabilities {
            protocols: &[Protocol::Tcp, Protocol::Udp],
            families: &[IpFamily::IPv4, IpFamily::IPv6],
            schemes: &[Scheme::External, Scheme::Internal],
            needs_node_ports: false,
            needs_endpoints: true,
            source_ranges: true,
            session_affinity: true,
            static_addresses: true,
            named_load_balancers: false,
            named_pools: false,
            node_selector: true,
        },
        ip_mode: IpMode::Vip,
        vendor_finalizers: &[
            "gke.networking.io/l4-ilb-v2",
            "gke.networking.io/l4-netlb-v3",
        ],
        vendor_managers: &["glbc"],
        vendor_objects: &[VendorObjects {
            group: "networking.gke.io",
            version: "v1beta1",
            kind: "ServiceNetworkEndpointGroup",
            plural: "servicenetworkendpointgroups",
            label_selector: "networking.gke.io/service-port=0",
            finalizer: "networking.gke.io/neg-finalizer",
        }],
        settling_time: Duration::from_secs(3),
        pod_targets: None,
    };

    type Options = Options;
    type Config = Config;
    type Resolved = Resolved;
    type Resource = Item;

    async fn connect(options: Options, limiter: RateLimiter) -> Result<Self, SetupError> {
        let api = Api::new(options.compute_endpoint.clone(), limiter)?;
        let security = api.beside(options.network_security_endpoint.clone(), "/v1");
        let site = Arc::new(Site::discover(&options, &api).await?);
        Ok(Self {
            api,
            security,
            project: site.project.clone(),
            negs: options.negs,
            site,
            inventory: SharedRead::default(),
            lookups: Lookups::default(),
            error_cache: ErrorCache::default(),
        })
    }

    async fn run_companions(self: Arc<Self>, runner: Runner) {
        let negs = async {
            if self.negs.enable_autoneg || self.negs.manage_negs {
                runner.clone().run(Negs::new(Arc::clone(&self))).await;
            }
        };
        tokio::join!(
            negs,
            runner.clone().run(BackendServices::new(Arc::clone(&self))),
            runner.clone().run(Policies(Arc::clone(&self)))
        );
    }

    fn parse(request: &mut Request, reader: &mut Reader<'_>) -> Config {
        Config::parse(request, reader)
    }

    async fn observe(
        &self,
        context: &ServiceContext<'_>,
    ) -> Result<Vec<Observed<Item>>, CloudError> {
        self.existing(context).await
    }

    async fn resolve(&self, input: &DesireInput<'_, Self>) -> Result<Resolved, Problems> {
        self.look_up(input).await
    }

    fn desire(
        input: &DesireInput<'_, Self>,
        resolved: Resolved,
    ) -> Result<DesiredState<Item>, Problems> {
        desire::desire(input, &resolved)
    }

    fn follow_nodes(
        &self,
        context: &ServiceContext<'_>,
        existing: &[Observed<Item>],
        nodes: &[Arc<Node>],
    ) -> Vec<Item> {
        desire::backends::follow(
            &self.site,
            context,
            existing,
            &self.usable(nodes, existing).0,
        )
    }

    async fn create(&self, desired: &Item, mark: &Mark) -> Result<Item, CloudError> {
        self.insert(desired, mark)
            .await
            .map_err(|error| self.explain(error, None, Some((desired, Some(mark)))))
    }

    async fn update(
        &self,
        existing: &Item,
        desired: &Item,
        mark: Option<&Mark>,
    ) -> Result<Item, CloudError> {
        self.change(existing, desired, mark)
            .await
            .map_err(|error| self.explain(error, Some(existing), Some((desired, mark))))
    }

    async fn delete(&self, existing: &Item) -> Result<(), CloudError> {
        self.remove(existing)
            .await
            .map_err(|error| self.explain(error, Some(existing), None))
    }

    async fn health(&self, resources: &[&Item]) -> Result<Health, CloudError> {
        health::health(&self.api, resources).await
    }

    async fn backends(&self, item: &Item, all: &[&Item]) -> Result<Vec<Backend>, CloudError> {
        health::backends(&self.api, item, all).await
    }

    async fn owners(&self, _: &ClusterId) -> Result<Vec<Owner>, CloudError> {
        Ok(self
            .inventory(Instant::now())
            .await?
            .owners()
            .cloned()
            .collect())
    }

    fn permissions(&self) -> Vec<Permission> {
        neighbours::permissions(&self.negs)
    }

    fn rivals(&self) -> Vec<CompetingController> {
        neighbours::rivals(&self.negs)
    }
}
