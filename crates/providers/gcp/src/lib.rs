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
use trimtab_core::cloud::{CloudError, Gate, SharedRead};
use trimtab_core::companion::Runner;
use trimtab_core::request::{IpFamily, Request, Scheme};
use trimtab_core::{
    Backend, Capabilities, ClusterId, Desired, Found, Health, IpMode, Mark, Node, Owner,
    Permission, Problems, Profile, Protocol, Provider, Rival, SetupError, Subject, VendorObjects,
    Wish,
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
use crate::write::Lessons;

pub struct Gcp {
    api: Api,
    security: Api,
    project: String,
    negs: negs::Options,
    site: Arc<Site>,
    inventory: SharedRead<Inventory>,
    lookups: Lookups,
    lessons: Lessons,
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
        vendor_finalizers: &["gke.networking.io/l4-ilb-v2", "gke.networking.io/l4-netlb-v3"],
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

    async fn connect(options: Options, gate: Gate) -> Result<Self, SetupError> {
        let api = Api::new(options.compute_endpoint.clone(), gate)?;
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
            lessons: Lessons::default(),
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

    async fn observe(&self, subject: &Subject<'_>) -> Result<Vec<Found<Item>>, CloudError> {
        self.existing(subject).await
    }

    async fn resolve(&self, wish: &Wish<'_, Self>) -> Result<Resolved, Problems> {
        self.look_up(wish).await
    }

    fn desire(wish: &Wish<'_, Self>, resolved: Resolved) -> Result<Desired<Item>, Problems> {
        desire::desire(wish, &resolved)
    }

    fn follow_nodes(
        &self,
        subject: &Subject<'_>,
        existing: &[Found<Item>],
        nodes: &[Arc<Node>],
    ) -> Vec<Item> {
        desire::backends::follow(&self.site, subject, existing, &self.usable(nodes, existing).0)
    }

    async fn create(&self, wanted: &Item, mark: &Mark) -> Result<Item, CloudError> {
        self.insert(wanted, mark)
            .await
            .map_err(|error| self.explain(error, None, Some((wanted, Some(mark)))))
    }

    async fn update(
        &self,
        existing: &Item,
        wanted: &Item,
        mark: Option<&Mark>,
    ) -> Result<Item, CloudError> {
        self.change(existing, wanted, mark)
            .await
            .map_err(|error| self.explain(error, Some(existing), Some((wanted, mark))))
    }

    async fn delete(&self, existing: &Item) -> Result<(), CloudError> {
        self.remove(existing).await.map_err(|error| self.explain(error, Some(existing), None))
    }

    async fn health(&self, resources: &[&Item]) -> Result<Health, CloudError> {
        health::health(&self.api, resources).await
    }

    async fn backends(&self, item: &Item, all: &[&Item]) -> Result<Vec<Backend>, CloudError> {
        health::backends(&self.api, item, all).await
    }

    async fn owners(&self, _: &ClusterId) -> Result<Vec<Owner>, CloudError> {
        Ok(self.inventory(Instant::now()).await?.owners().cloned().collect())
    }

    fn permissions(&self) -> Vec<Permission> {
        neighbours::permissions(&self.negs)
    }

    fn rivals(&self) -> Vec<Rival> {
        neighbours::rivals(&self.negs)
    }
}
