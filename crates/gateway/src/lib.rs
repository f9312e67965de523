//! Turns Gateways with TCP and UDP listeners into Services, which the reconciler then serves.
//!
//! ```text
//! Gateway ──▶ Service without a selector ──▶ load balancer
//!    ▲            ▲
//! route ──▶ EndpointSlices, mirrored from the route's backend
//! ```
//!
//! This crate is driven by `trimtab-cli`, and its API carries no compatibility promise.

mod api;
mod binding;
mod cache;
mod fields;
mod kind;
mod parameters;
mod round;
mod service;
mod slices;
mod status;
mod writer;

use std::time::Duration;

use kube::Client;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use trimtab_core::Permission;
use trimtab_core::cloud::Fence;

use crate::api::GROUP;
use crate::cache::Cache;
pub use crate::cache::{KindError, find_kinds};
pub use crate::parameters::custom_resource_definition;
use crate::round::Round;
use crate::writer::Writer;

const KIND_POLL: Duration = Duration::from_secs(3);
/// Changes that come together share a round.
const DEBOUNCE: Duration = Duration::from_millis(50);
const FIRST_RETRY: Duration = Duration::from_millis(250);
/// After this, a write that Kubernetes has refused is tried again.
const LONGEST_REST: Duration = Duration::from_secs(60);

/// What serving Gateways needs, beyond what the reconciler does.
pub fn permissions() -> Vec<Permission> {
    vec![
        Permission::new(GROUP, "gatewayclasses", &["list", "watch"]),
        Permission::new(GROUP, "gateways", &["list", "watch"]),
        Permission::new(GROUP, "tcproutes", &["list", "watch"]),
        Permission::new(GROUP, "udproutes", &["list", "watch"]),
        Permission::new(GROUP, "referencegrants", &["list", "watch"]),
        Permission::new(GROUP, "gatewayclasses/status", &["patch"]),
        Permission::new(GROUP, "gateways/status", &["patch"]),
        Permission::new(GROUP, "tcproutes/status", &["patch"]),
        Permission::new(GROUP, "udproutes/status", &["patch"]),
        Permission::new("trimtab.dev", "gatewayparameters", &["list", "watch"]),
        Permission::new("", "services", &["create", "delete"]),
        Permission::new("", "namespaces", &["list", "watch"]),
        Permission::new(
            "discovery.k8s.io",
            "endpointslices",
            &["list", "watch", "create", "patch", "delete"],
        ),
    ]
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// As in the controller name `trimtab.dev/<cloud>`.
    pub cloud: &'static str,
    /// For the Services that it makes.
    pub load_balancer_class: String,
}

impl Settings {
    fn controller_name(&self) -> String {
        format!("trimtab.dev/{}", self.cloud)
    }
}

/// Runs until it is dropped, which is safe at any point: each write stands alone.
pub async fn run(settings: Settings, client: Client, fence: Fence) {
    let mut has_said = false;
    while let Err(error) = find_kinds(&client).await {
        if !std::mem::replace(&mut has_said, true) {
            tracing::error!("Gateways are not served yet: {error}");
        }
        sleep(KIND_POLL).await;
    }
    let (changes, writer) = (Notify::new(), Writer::new(client.clone(), fence));
    let (cache, watches) = Cache::watch(&client, &changes);
    let rounds = async {
        let mut rest = LONGEST_REST;
        loop {
            let _ = timeout(rest, changes.notified()).await;
            sleep(DEBOUNCE).await;
            let Some(snapshot) = cache.snapshot() else {
                continue;
            };
            rest = match (Round {
                settings: &settings,
                snapshot: &snapshot,
                writer: &writer,
            })
            .run()
            .await
            {
                Ok(()) => LONGEST_REST,
                Err(_) if rest == LONGEST_REST => FIRST_RETRY,
                Err(_) => (rest * 2).min(LONGEST_REST / 2),
            };
        }
    };
    tokio::join!(watches, rounds);
}
