//! The caches that Gateways need beside the core's, and whom a change to each concerns.

use std::collections::{BTreeMap, BTreeSet};
use std::marker::PhantomData;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Namespace, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use trimtab_core::{
    ApiObject, Cache, Cluster, Labels, ObjectName, Presence, Protocol, SERVICE_LABEL, Trimmed,
};

use crate::api::{
    Gateway, GatewayClass, GrpcRoute, HttpRoute, ListenerSet, ReferenceGrant, Route, RouteKind,
    TcpRoute, TlsRoute, UdpRoute, name_of,
};
use crate::ownership::{MANAGER_LABEL, SERVICE_SUFFIX, SLICE_MANAGER, label, owning_gateway};
use crate::parameters::GatewayParameters;
use crate::queue::{Key, Queue, Topic};
use crate::settings::CONTROLLER_PREFIX;

impl Trimmed for GatewayClass {
    type Api = Self;
}

impl Trimmed for Gateway {
    type Api = Self;
}

impl Trimmed for ListenerSet {
    type Api = Self;
}

impl Trimmed for ReferenceGrant {
    type Api = Self;
}

impl Trimmed for GatewayParameters {
    type Api = Self;
}

/// A route of the kind `K`.
#[derive(PartialEq)]
pub(crate) struct CachedRoute<K>(Arc<Route>, PhantomData<K>);

impl<K: ApiObject + PartialEq + Sync> Trimmed for CachedRoute<K> {
    type Api = K;
}

#[derive(PartialEq)]
pub(crate) struct NamespaceLabels(pub(crate) BTreeMap<String, String>);

impl Trimmed for NamespaceLabels {
    type Api = Namespace;
}

/// Any Service may become a backend, so each is kept, and kept small.
#[derive(PartialEq)]
pub(crate) struct CachedService {
    pub(crate) ports: Box<[CachedPort]>,
    pub(crate) is_external_name: bool,
    pub(crate) selector: Labels,
    /// Only for a Service whose name could be that of a Gateway's. It has no status.
    pub(crate) whole: Option<Arc<Service>>,
}

#[derive(PartialEq)]
pub(crate) struct CachedPort {
    pub(crate) name: Box<str>,
    pub(crate) protocol: Protocol,
    pub(crate) number: i32,
}

impl Trimmed for CachedService {
    type Api = Service;
}

impl CachedService {
    fn from_api(mut service: Service) -> Option<Self> {
        let spec = service.spec.as_ref()?;
        let ports = spec.ports.iter().flatten().map(|port| CachedPort {
            name: port.name.as_deref().unwrap_or_default().into(),
            protocol: Protocol::of(port),
            number: port.port,
        });
        let mut cached = Self {
            ports: ports.collect(),
            is_external_name: spec.type_.as_deref() == Some("ExternalName"),
            selector: Labels::from(spec.selector.clone().unwrap_or_default()),
            whole: None,
        };
        if service.metadata.name.as_ref()?.ends_with(SERVICE_SUFFIX) {
            service.status = None;
            cached.whole = Some(Arc::new(service));
        }
        Some(cached)
    }
}

/// An EndpointSlice that says it is a copy for a Gateway.
#[derive(PartialEq)]
pub(crate) struct Mirror(pub(crate) EndpointSlice);

impl Trimmed for Mirror {
    type Api = EndpointSlice;
}

impl Mirror {
    fn from_api(slice: EndpointSlice) -> Option<Self> {
        let is_mirror = label(&slice.metadata, MANAGER_LABEL) == Some(SLICE_MANAGER);
        is_mirror.then_some(Self(slice))
    }

    pub(crate) fn service_name(&self) -> &str {
        label(&self.0.metadata, SERVICE_LABEL).unwrap_or_default()
    }
}

/// All of these are optional, so that Services are served while the Gateway API is missing.
pub(crate) struct Caches {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) classes: Arc<Cache<GatewayClass>>,
    pub(crate) gateways: Arc<Cache<Gateway>>,
    pub(crate) listener_sets: Arc<Cache<ListenerSet>>,
    pub(crate) tcp_routes: Arc<Cache<CachedRoute<TcpRoute>>>,
    pub(crate) udp_routes: Arc<Cache<CachedRoute<UdpRoute>>>,
    pub(crate) tls_routes: Arc<Cache<CachedRoute<TlsRoute>>>,
    pub(crate) http_routes: Arc<Cache<CachedRoute<HttpRoute>>>,
    pub(crate) grpc_routes: Arc<Cache<CachedRoute<GrpcRoute>>>,
    pub(crate) grants: Arc<Cache<ReferenceGrant>>,
    pub(crate) parameters: Arc<Cache<GatewayParameters>>,
    pub(crate) namespaces: Arc<Cache<NamespaceLabels>>,
    pub(crate) services: Arc<Cache<CachedService>>,
    pub(crate) mirrors: Arc<Cache<Mirror>>,
}

impl Caches {
    /// Services and EndpointSlices come from the core's watches.
    pub(crate) fn new(cluster: &Arc<Cluster>, reads_annotation: fn(&str) -> bool) -> Self {
        cluster.watch(&cluster.caches.slices);
        Self {
            cluster: Arc::clone(cluster),
            classes: watched(cluster, without_bulk),
            gateways: watched(cluster, move |gateway| {
                cached_gateway(gateway, reads_annotation)
            }),
            listener_sets: watched(cluster, without_bulk),
            tcp_routes: watched(cluster, cached_route),
            udp_routes: watched(cluster, cached_route),
            tls_routes: watched(cluster, cached_route),
            http_routes: watched(cluster, cached_route),
            grpc_routes: watched(cluster, cached_route),
            grants: watched(cluster, without_bulk),
            parameters: watched(cluster, without_bulk),
            namespaces: watched(cluster, namespace_labels),
            services: watched(cluster, CachedService::from_api),
            mirrors: watched(cluster, Mirror::from_api),
        }
    }

    /// The kinds that traffic depends on, and that have not been listed.
    pub(crate) fn unlisted_kinds(&self) -> Vec<&'static str> {
        let kinds = [
            ("gatewayclasses", self.classes.is_filled()),
            ("gateways", self.gateways.is_filled()),
            ("tcproutes", self.tcp_routes.is_filled()),
            ("udproutes", self.udp_routes.is_filled()),
            ("referencegrants", self.grants.is_filled()),
            ("gatewayparameters", self.parameters.is_filled()),
            ("namespaces", self.namespaces.is_filled()),
            ("services", self.services.is_filled()),
            ("endpointslices", self.mirrors.is_filled()),
        ];
        let unlisted = kinds.into_iter().filter(|(_, is_filled)| !is_filled);
        unlisted.map(|(plural, _)| plural).collect()
    }

    pub(crate) fn route(&self, kind: RouteKind, name: &ObjectName) -> Option<Arc<Route>> {
        Some(match kind {
            RouteKind::Tcp => Arc::clone(&self.tcp_routes.get(name)?.0),
            RouteKind::Udp => Arc::clone(&self.udp_routes.get(name)?.0),
            RouteKind::Tls => Arc::clone(&self.tls_routes.get(name)?.0),
            RouteKind::Http => Arc::clone(&self.http_routes.get(name)?.0),
            RouteKind::Grpc => Arc::clone(&self.grpc_routes.get(name)?.0),
        })
    }

    /// The TCPRoutes and UDPRoutes that pass a test.
    pub(crate) fn carried_routes(&self, test: impl Fn(&Route) -> bool) -> Vec<Arc<Route>> {
        let mut routes = select_routes(&self.tcp_routes, &test);
        routes.extend(select_routes(&self.udp_routes, &test));
        routes
    }

    /// The routes of all kinds that pass a test.
    pub(crate) fn routes(&self, test: impl Fn(&Route) -> bool) -> Vec<Arc<Route>> {
        let mut routes = self.carried_routes(&test);
        routes.extend(select_routes(&self.tls_routes, &test));
        routes.extend(select_routes(&self.http_routes, &test));
        routes.extend(select_routes(&self.grpc_routes, &test));
        routes
    }

    /// The name of every Gateway, also of one that is gone and has left something behind.
    pub(crate) fn gateway_names(&self) -> BTreeSet<ObjectName> {
        let mut names = BTreeSet::new();
        for gateway in self.gateways.all() {
            names.insert(name_of(&gateway.metadata));
        }
        for service in self.services.all() {
            let whole = service.whole.as_ref();
            names.extend(whole.and_then(|service| owner_name(&service.metadata)));
        }
        for mirror in self.mirrors.all() {
            names.extend(owner_name(&mirror.0.metadata));
        }
        names
    }

    /// Every object that is reconciled.
    pub(crate) fn keys(&self) -> Vec<Key> {
        let mut keys: Vec<Key> = self.gateway_names().into_iter().map(Key::Gateway).collect();
        for class in self.classes.all() {
            keys.push(Key::Class(name_of(&class.metadata).name));
        }
        for route in self.routes(|_| true) {
            keys.push(Key::Route(route.kind, route.name.clone()));
        }
        for set in self.listener_sets.all() {
            keys.push(Key::ListenerSet(name_of(&set.metadata)));
        }
        keys
    }

    /// Tells the queue of every change from now on.
    pub(crate) fn feed(&self, queue: &Arc<Queue>) {
        on_change(&self.classes, queue, |queue, name, _| {
            queue.push(Key::Class(name.name.clone()));
            queue.announce(&Topic::Class(name.name.clone()));
        });
        on_change(&self.gateways, queue, |queue, name, gateway| {
            let class = gateway.spec.gateway_class_name.clone();
            queue.push(Key::Gateway(name.clone()));
            queue.announce(&Topic::Gateway(name.clone()));
            queue.announce(&Topic::GatewaysOfClass(class));
        });
        on_change(&self.listener_sets, queue, |queue, name, _| {
            queue.push(Key::ListenerSet(name.clone()));
            queue.announce(&Topic::ListenerSet(name.clone()));
        });
        on_change(&self.tcp_routes, queue, route_changed);
        on_change(&self.udp_routes, queue, route_changed);
        on_change(&self.tls_routes, queue, route_changed);
        on_change(&self.http_routes, queue, route_changed);
        on_change(&self.grpc_routes, queue, route_changed);
        on_change(&self.grants, queue, |queue, name, _| {
            queue.announce(&Topic::GrantsInNamespace(name.namespace.clone()));
        });
        on_change(&self.parameters, queue, |queue, name, _| {
            queue.announce(&Topic::Parameters(name.clone()));
        });
        on_change(&self.namespaces, queue, |queue, name, _| {
            queue.announce(&Topic::Namespace(name.name.clone()));
        });
        on_change(&self.services, queue, |queue, name, service| {
            queue.announce(&Topic::Service(name.clone()));
            if let Some(service) = &service.whole {
                wake_owner(queue, &service.metadata);
            }
        });
        on_change(&self.mirrors, queue, |queue, name, mirror| {
            let service = ObjectName::new(&name.namespace, mirror.service_name());
            queue.announce(&Topic::SlicesOfService(service));
            wake_owner(queue, &mirror.0.metadata);
        });
        on_change(&self.cluster.caches.slices, queue, |queue, name, slice| {
            let service = ObjectName::new(&name.namespace, &*slice.service);
            queue.announce(&Topic::SlicesOfService(service));
        });
    }
}

fn watched<T: Trimmed>(
    cluster: &Cluster,
    trim: impl Fn(T::Api) -> Option<T> + Send + Sync + 'static,
) -> Arc<Cache<T>> {
    let cache = Cache::new(Presence::Optional, trim);
    cluster.watch(&cache);
    cache
}

fn without_bulk<K: ApiObject>(mut object: K) -> Option<K> {
    object.meta_mut().managed_fields = None;
    object.meta_mut().annotations = None;
    Some(object)
}

/// Keeps the annotations that are meant for a load balancer, so that they can be refused.
fn cached_gateway(mut gateway: Gateway, reads_annotation: fn(&str) -> bool) -> Option<Gateway> {
    gateway.metadata.managed_fields = None;
    if let Some(annotations) = &mut gateway.metadata.annotations {
        annotations.retain(|key, _| reads_annotation(key));
    }
    Some(gateway)
}

/// Keeps a route that could get a status from us, or that has one to lose.
fn cached_route<K: ApiObject + Into<Route>>(route: K) -> Option<CachedRoute<K>> {
    let mut route: Route = without_bulk(route)?.into();
    route.metadata.labels = None;
    route.metadata.owner_references = None;
    let mut parents = route.spec.parent_refs.iter();
    let has_parent =
        parents.any(|parent| parent.is_to::<Gateway>() || parent.is_to::<ListenerSet>());
    let mut entries = route.status.parents.iter();
    let has_status = entries.any(|entry| entry.controller_name.starts_with(CONTROLLER_PREFIX));
    (has_parent || has_status).then(|| CachedRoute(Arc::new(route), PhantomData))
}

fn namespace_labels(namespace: Namespace) -> Option<NamespaceLabels> {
    Some(NamespaceLabels(
        namespace.metadata.labels.unwrap_or_default(),
    ))
}

fn select_routes<K: ApiObject + PartialEq + Sync>(
    cache: &Cache<CachedRoute<K>>,
    test: impl Fn(&Route) -> bool,
) -> Vec<Arc<Route>> {
    let selected = cache.select(|route| test(&route.0));
    let routes = selected.iter().map(|(_, route)| Arc::clone(&route.0));
    routes.collect()
}

/// Calls `react` with the object as it was, and again with the object as it is.
fn on_change<T: Trimmed>(cache: &Cache<T>, queue: &Arc<Queue>, react: fn(&Queue, &ObjectName, &T)) {
    let queue = Arc::clone(queue);
    cache.subscribe(move |update| {
        for object in update.both() {
            react(&queue, update.name, object);
        }
    });
}

fn route_changed<K>(queue: &Queue, name: &ObjectName, CachedRoute(route, _): &CachedRoute<K>) {
    queue.push(Key::Route(route.kind, name.clone()));
    if route.kind.is_carried() {
        for (_, gateway) in route.gateways() {
            queue.announce(&Topic::RoutesOfGateway(gateway));
        }
    }
}

fn owner_name(metadata: &ObjectMeta) -> Option<ObjectName> {
    let owner = owning_gateway(metadata)?;
    Some(ObjectName::new(metadata.namespace.as_ref()?, &owner.name))
}

/// A Gateway that is gone has read nothing, so what it has left behind must wake it by name.
fn wake_owner(queue: &Queue, metadata: &ObjectMeta) {
    if let Some(gateway) = owner_name(metadata) {
        queue.push(Key::Gateway(gateway));
    }
}
