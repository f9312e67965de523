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
mod cloud;
mod config;
mod desire;
mod health;
pub mod iam;
mod inventory;
mod leads;
mod marks;
mod migration;
mod model;
mod observe;
mod pointers;
mod pools;
mod resolve;
mod resource;
mod setup;
mod write;

use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;
use trimtab_core::cloud::{CloudError, RateLimiter};
use trimtab_core::{
    Capabilities, CloudWriter, ClusterId, CompetingController, DesireInput, DesiredState, Health,
    IpMode, Mark, Migration, Observed, Owner, Problems, Profile, Provider, Reader, Request,
    Service, ServiceContext, SetupError, Vendor,
};

pub use crate::cloud::Exoscale;
use crate::config::Config;
use crate::resolve::Resolved;
use crate::resource::Item;
pub use crate::setup::Options;

#[async_trait]
impl CloudWriter for Exoscale {
    type Resource = Item;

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

    async fn owners(&self, cluster: &ClusterId) -> Result<Vec<Owner>, CloudError> {
        let inventory = self.api.inventory(Instant::now()).await?;
        Ok(inventory.owners(cluster))
    }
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
            named_load_balancers: true,
            named_pools: true,
            ..Capabilities::BASIC
        },
        // Members answer clients directly, so one that went through the NLB to itself would get no
        // usable reply.
        ip_mode: IpMode::Vip,
        vendor: Vendor {
            finalizers: &[trimtab_core::CLEANUP_FINALIZER],
            managers: &["cloud-controller"],
            objects: &[],
        },
        settling_time: Duration::from_secs(5),
        pod_gates: None,
    };

    const PUBLISHED_FLAGS: &'static [&'static str] = &[setup::ZONE_FLAG];

    type Options = Options;
    type Config = Config;
    type Resolved = Resolved;

    async fn locate(options: &mut Options) -> Result<(), CloudError> {
        options.locate().await
    }

    async fn connect(options: Options, limiter: RateLimiter) -> Result<Self, SetupError> {
        Self::open(&options, limiter).await
    }

    fn discovered_flags(&self) -> Vec<(&'static str, String)> {
        vec![(setup::ZONE_FLAG, self.api.zone().to_owned())]
    }

    fn parse(request: &mut Request, reader: &mut Reader<'_>) -> Config {
        Config::parse(request, reader)
    }

    async fn observe(
        &self,
        context: &ServiceContext<'_>,
    ) -> Result<Vec<Observed<Item>>, CloudError> {
        observe::observe(&self.api, context).await
    }

    async fn resolve(&self, input: &DesireInput<'_, Self>) -> Result<Resolved, Problems> {
        resolve::resolve(self, input).await
    }

    fn desire(
        input: &DesireInput<'_, Self>,
        resolved: Resolved,
    ) -> Result<DesiredState<Item>, Problems> {
        desire::desire(input, resolved)
    }

    async fn health(
        &self,
        _: &ServiceContext<'_>,
        resources: &[&Item],
    ) -> Result<Health, CloudError> {
        Ok(health::health(resources))
    }

    fn vendor_spares(service: &Service, _: &Observed<Item>) -> bool {
        pointers::is_external_for_vendor(service)
    }

    fn migration(&self) -> Option<&dyn Migration<Item>> {
        Some(self)
    }

    fn competitors(&self) -> Vec<CompetingController> {
        if self.is_vendor_disabled {
            return Vec::new();
        }
        vec![CompetingController {
            name: "Exoscale's cloud controller",
            lease: pointers::VENDOR_LEASE,
            classes: Some(&[]),
            fix: "give trimtab only its own class and move Services with `migrate`, or set \
                  loadBalancer.disabled in its configuration",
        }]
    }
}
