//! The caches of the custom resources, which refer to each other.

use std::collections::BTreeSet;
use std::sync::Arc;

use trimtab_core::{Cache, Custom, CustomKind, ObjectName, Triggers};

use super::specs::backend_service::{BackendService, BackendServiceSpec};
use super::specs::common::{Placed, Reference};
use super::specs::health_check::HealthCheck;
use super::specs::policy::ClientTLSPolicy;
use crate::names::Path;

/// Picks one of the references of a BackendService.
pub(super) type ReferenceOf = fn(&BackendServiceSpec) -> Option<&Reference>;

#[derive(Clone)]
pub(crate) struct Stores {
    pub(super) backend_services: Arc<Cache<Custom<BackendService>>>,
    pub(super) health_checks: Arc<Cache<Custom<HealthCheck>>>,
    pub(super) policies: Arc<Cache<Custom<ClientTLSPolicy>>>,
}

fn target(referrer: &Custom<BackendService>, reference_of: ReferenceOf) -> Option<ObjectName> {
    reference_of(&referrer.spec)?.object(&referrer.metadata.name)
}

impl Stores {
    pub(crate) fn new() -> Self {
        Self {
            backend_services: Custom::cache(),
            health_checks: Custom::cache(),
            policies: Custom::cache(),
        }
    }

    /// The backend services that the objects of a namespace stand for.
    pub(crate) fn backend_service_paths(&self, namespace: &str, project: &str) -> BTreeSet<Path> {
        let objects = self.backend_services.in_namespace(namespace, |_| true);
        let paths = objects.iter();
        paths
            .map(|object| BackendService::path(object, project))
            .collect()
    }

    /// Calls `subscriber` whenever an object has got its backend service.
    pub(crate) fn on_new_backend_service(&self, subscriber: impl Fn() + Send + Sync + 'static) {
        self.backend_services.subscribe(move |update| {
            let exists =
                |object: &Arc<Custom<BackendService>>| object.status.fields.self_link.is_some();
            if update.new.is_some_and(exists) && !update.old.is_some_and(exists) {
                subscriber();
            }
        });
    }

    /// The BackendServices that name an object of their own namespace.
    ///
    /// One of another namespace may have been refused, so it counts only once the cloud shows it.
    pub(super) fn referrers(&self, name: &ObjectName, reference_of: ReferenceOf) -> Vec<String> {
        let refers = |object: &Custom<_>| target(object, reference_of).as_ref() == Some(name);
        let objects = self.backend_services.in_namespace(&name.namespace, refers);
        let names = objects.iter().map(|object| &object.metadata.name);
        names
            .map(|name| format!("the BackendService {name}"))
            .collect()
    }

    /// Wakes the BackendServices that name an object of `targets` when that changes.
    pub(super) fn wake_referrers<K: CustomKind>(
        &self,
        targets: &Cache<Custom<K>>,
        reference_of: ReferenceOf,
        triggers: &Triggers,
    ) {
        let backend_services = Arc::clone(&self.backend_services);
        let triggers = triggers.clone();
        targets.subscribe(move |update| {
            let refers =
                |object: &Custom<_>| target(object, reference_of).as_ref() == Some(update.name);
            for (name, _) in backend_services.select(refers) {
                triggers.wake(name);
            }
        });
    }

    /// Wakes the object that a BackendService names or has named, whose deletion may wait for it.
    pub(super) fn wake_targets(&self, reference_of: ReferenceOf, triggers: &Triggers) {
        let triggers = triggers.clone();
        self.backend_services.subscribe(move |update| {
            let old = update.old.and_then(|old| target(old, reference_of));
            let new = update.new.and_then(|new| target(new, reference_of));
            if let Some(released) = old.filter(|old| new.as_ref() != Some(old)) {
                triggers.wake(released);
            }
        });
    }
}
