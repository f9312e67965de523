//! The client and the caches that everything in a process shares. Each kind is watched once.

use std::sync::{Arc, Mutex, PoisonError};

use futures::future::join_all;

use super::backend_service::BackendService;
use super::cache::{Cache, Presence, Trimmed};
use super::client::{KubeClient, KubeError};
use super::endpoints::{EndpointSlice, Endpoints, Repeats};
use super::gateway_backends::GatewayBackends;
use super::interner::Interner;
use super::metadata::MetadataFilter;
use super::node::Node;
use super::permission::Permission;
use super::pod::GatedPod;
use super::service::Service;
use super::watch::Watched;
use crate::model::identity::ObjectName;

/// The caches of the built-in kinds.
pub struct Caches {
    /// The load balancers, and the Services that carry anything that trimtab reads.
    pub services: Arc<Cache<Service>>,
    /// Every Service, but only for a provider that lets one name another as a backend.
    pub(crate) backend_services: Arc<Cache<BackendService>>,
    /// Every Node.
    pub nodes: Arc<Cache<Node>>,
    /// Every EndpointSlice. It stays empty unless something asks to [watch](Cluster::watch) it.
    pub slices: Arc<Cache<EndpointSlice>>,
    /// The pods with a closed readiness gate.
    /// Only reconcilers whose backends can be pods wait for it.
    pub pods: Arc<Cache<GatedPod>>,
    /// The Services that routes put behind each Gateway.
    pub gateway_backends: GatewayBackends,
}

impl Caches {
    pub(crate) fn new(filter: MetadataFilter) -> Self {
        let ports = Interner::default();
        let repeats = Repeats::default();
        Self {
            services: Cache::new(Presence::Required, move |service| {
                Some(Service::from_api(service, &filter)).filter(Service::is_of_interest)
            }),
            backend_services: Cache::new(Presence::Required, move |service| {
                BackendService::from_api(service, &ports)
            }),
            nodes: Cache::new(Presence::Required, Node::from_api),
            slices: Cache::new(Presence::Required, move |slice| {
                EndpointSlice::from_api(slice, &repeats)
            }),
            pods: Cache::new(Presence::Optional, GatedPod::from_api),
            gateway_backends: GatewayBackends::default(),
        }
    }

    /// The ports, families and selector of any Service, for a provider that has
    /// [backend Services](crate::Provider::BACKEND_SERVICES).
    pub fn backend_service(&self, name: &ObjectName) -> Option<Service> {
        Some(self.backend_services.get(name)?.to_service(name))
    }

    /// Where a Service's pods are, from all of its slices.
    pub fn endpoints(&self, service: &ObjectName) -> Endpoints {
        let is_its = |slice: &EndpointSlice| *slice.service == service.name;
        let slices = self.slices.in_namespace(&service.namespace, is_its);
        Endpoints::new(&slices, &self.pods)
    }
}

/// A process's view of Kubernetes. It runs on every replica, so a standby has warm caches.
pub struct Cluster {
    /// The client for reads past the caches, and for writes.
    pub client: KubeClient,
    /// The caches of the built-in kinds.
    pub caches: Caches,
    watched: Mutex<Vec<Arc<dyn Watched>>>,
}

/// A kind that could not be listed.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot watch {plural}: {cause}")]
pub struct ListError {
    /// The kind's plural name.
    pub plural: String,
    /// Whether the controller can work without the kind.
    pub presence: Presence,
    /// What the server said.
    pub cause: KubeError,
}

impl Cluster {
    /// Services and Nodes are always watched.
    pub fn new(client: KubeClient, filter: MetadataFilter) -> Self {
        let cluster = Self {
            client,
            caches: Caches::new(filter),
            watched: Mutex::default(),
        };
        cluster.watch(&cluster.caches.services);
        cluster.watch(&cluster.caches.nodes);
        cluster
    }

    /// Has a cache filled and kept up to date, unless that has been asked for already.
    ///
    /// Call it before [`run`](Self::run) or [`fill`](Self::fill). Caches of one kind share the
    /// watch, and the [`Presence`], of the first.
    pub fn watch<T: Trimmed>(&self, cache: &Arc<Cache<T>>) {
        let new: Arc<dyn Watched> = cache.clone();
        let mut watched = self.watched.lock().unwrap_or_else(PoisonError::into_inner);
        let is_same_kind = |known: &&Arc<dyn Watched>| known.permission() == new.permission();
        match watched.iter().find(is_same_kind) {
            None => watched.push(new),
            Some(first) if Arc::ptr_eq(first, &new) => {}
            Some(first) => first.share_with(cache.clone()),
        }
    }

    fn watched(&self) -> Vec<Arc<dyn Watched>> {
        self.watched
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    fn required(&self) -> Vec<Arc<dyn Watched>> {
        let mut caches = self.watched();
        caches.retain(|cache| cache.presence() == Presence::Required);
        caches
    }

    /// Keeps the caches up to date until the future is dropped.
    pub async fn run(&self) {
        let caches = self.watched();
        join_all(caches.iter().map(|cache| cache.run(&self.client))).await;
    }

    /// Lists every kind once, for a command. Returns the kinds that could not be listed.
    pub async fn fill(&self) -> Vec<ListError> {
        let caches = self.watched();
        let outcomes = join_all(caches.iter().map(|cache| cache.fill(&self.client))).await;
        let mut errors = Vec::new();
        for (cache, outcome) in caches.iter().zip(outcomes) {
            if let Err(cause) = outcome {
                errors.push(ListError {
                    plural: cache.permission().resource,
                    presence: cache.presence(),
                    cause,
                });
            }
        }
        errors
    }

    /// Whether every required kind has been listed.
    pub fn is_filled(&self) -> bool {
        self.required().iter().all(|cache| cache.is_filled())
    }

    /// Waits until every required kind has been listed.
    pub async fn filled(&self) {
        for cache in self.required() {
            cache.filled().await;
        }
    }

    /// The rights that the watches need.
    pub fn permissions(&self) -> Vec<Permission> {
        self.watched()
            .iter()
            .map(|cache| cache.permission())
            .collect()
    }
}
