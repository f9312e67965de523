//! Services, trimmed to what a reconcile reads or writes.

use k8s_openapi::api::core::v1 as api;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde::Serialize;

use super::GATEWAY_MANAGER;
use super::cache::Trimmed;
use super::endpoints::Endpoints;
use super::labels::Labels;
use super::metadata::{Annotated, Metadata, MetadataFilter, Version};
use super::object::{Object, Patching};
use crate::model::annotation::Annotation;
use crate::model::identity::ObjectName;
use crate::model::network::{Address, IpFamily, Port, Protocol};

/// The timeout of `sessionAffinity: ClientIP` that the server fills in.
const DEFAULT_AFFINITY_SECONDS: i32 = 10_800;

/// A Service. A change to any part that is left out here starts no reconcile.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Service {
    /// Its metadata.
    pub metadata: Metadata,
    pub(crate) spec: Spec,
    pub(crate) ingress: Vec<api::LoadBalancerIngress>,
    /// Only trimtab's own.
    pub(crate) conditions: Vec<Condition>,
    /// A Gateway has made it, by its field managers. Users can choose those, so this is no proof.
    pub(crate) is_for_gateway: bool,
}

/// A stored digest is made from its serialisation, so a change here ends the holds of rolled-back
/// changes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Spec {
    pub(crate) is_load_balancer: bool,
    pub(crate) class: Option<String>,
    pub(crate) ports: Vec<Port>,
    /// In the order of `ports`.
    pub(crate) port_names: Vec<String>,
    pub(crate) families: Vec<IpFamily>,
    pub(crate) requires_dual_stack: bool,
    pub(crate) local_traffic: bool,
    pub(crate) health_check_node_port: Option<u16>,
    pub(crate) source_ranges: Vec<String>,
    pub(crate) client_affinity: bool,
    /// The affinity's timeout in seconds, unless that is the default.
    pub(crate) affinity_timeout: Option<u32>,
    pub(crate) prefers_same_zone: bool,
    pub(crate) load_balancer_ip: Option<String>,
    /// Which pods are behind the Service says nothing about its load balancer's configuration.
    #[serde(skip)]
    pub(crate) selector: Labels,
}

impl Service {
    pub(crate) fn from_api(service: api::Service, filter: &MetadataFilter) -> Self {
        let status = service.status.unwrap_or_default();
        let mut conditions = status.conditions.unwrap_or_default();
        conditions.retain(|condition| (filter.keeps_condition)(&condition.type_));
        let mut managers = service.metadata.managed_fields.iter().flatten();
        let is_for_gateway =
            managers.any(|entry| entry.manager.as_deref() == Some(GATEWAY_MANAGER));
        Self {
            metadata: Metadata::from_api(service.metadata, filter),
            spec: Spec::from_api(service.spec.unwrap_or_default()),
            ingress: status
                .load_balancer
                .and_then(|status| status.ingress)
                .unwrap_or_default(),
            conditions,
            is_for_gateway,
        }
    }

    /// Most Services of a cluster are none of trimtab's business, and are not kept.
    pub(super) fn is_of_interest(&self) -> bool {
        self.spec.is_load_balancer
            || !self.metadata.annotations.is_empty()
            || !self.metadata.finalizers.is_empty()
            || !self.conditions.is_empty()
    }

    /// Its namespace and name.
    pub fn name(&self) -> &ObjectName {
        &self.metadata.name
    }

    /// Its UID, from which vendors derive names.
    pub fn uid(&self) -> &str {
        &self.metadata.uid
    }

    /// Its ports, in the order of the spec.
    pub fn ports(&self) -> &[Port] {
        &self.spec.ports
    }

    /// The name of one of its ports. A Service's only port may have an empty name.
    pub fn port_name(&self, port: &Port) -> &str {
        let mut named = self.spec.ports.iter().zip(&self.spec.port_names);
        named
            .find(|(other, _)| *other == port)
            .map_or("", |(_, name)| name)
    }

    /// Whether its type is `LoadBalancer`.
    pub fn is_load_balancer(&self) -> bool {
        self.spec.is_load_balancer
    }

    /// Its `spec.loadBalancerClass`.
    pub fn class(&self) -> Option<&str> {
        self.spec.class.as_deref()
    }

    /// Its `spec.loadBalancerIP`.
    pub fn load_balancer_ip(&self) -> Option<&str> {
        self.spec.load_balancer_ip.as_deref()
    }

    /// Whether its `externalTrafficPolicy` is `Local`.
    pub fn has_local_traffic(&self) -> bool {
        self.spec.local_traffic
    }

    /// Whether it has this family and no slice of it, so that `endpoints` say nothing of its pods.
    ///
    /// Kubernetes keeps a slice even for a Service without pods. A Gateway does not: it deletes its
    /// slices when a route or a grant goes, and the pods must then get no more traffic.
    pub fn awaits_slice(&self, endpoints: &Endpoints, family: IpFamily) -> bool {
        self.spec.families.contains(&family)
            && !endpoints.families.contains(&family)
            && !self.is_for_gateway
    }

    /// Its `spec.healthCheckNodePort`, which only a load balancer under `Local` has.
    pub fn health_check_node_port(&self) -> Option<u16> {
        self.spec.health_check_node_port
    }

    /// Its `spec.ipFamilies`.
    pub fn families(&self) -> &[IpFamily] {
        &self.spec.families
    }

    /// The value that its `spec.selector` has for a label.
    pub fn selected_label(&self, key: &str) -> Option<&str> {
        self.spec.selector.get(key)
    }

    /// An annotation, whoever has written it. An empty one counts as absent.
    pub fn annotation(&self, annotation: &Annotation) -> Option<&Annotated> {
        self.metadata.annotation(annotation.key)
    }

    /// Whether `status.loadBalancer` holds this address.
    pub fn shows(&self, address: &Address) -> bool {
        self.addresses().any(|shown| shown == *address)
    }

    /// The addresses in `status.loadBalancer`.
    pub fn addresses(&self) -> impl Iterator<Item = Address> {
        self.ingress.iter().filter_map(|entry| match &entry.ip {
            Some(ip) => ip.parse().ok().map(Address::Ip),
            None => entry.hostname.clone().map(Address::Hostname),
        })
    }
}

impl Trimmed for Service {
    type Api = api::Service;

    fn version(&self) -> Option<&Version> {
        Some(&self.metadata.version)
    }
}

/// The part of a Service's status that holds its addresses.
#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ServiceStatus {
    load_balancer: api::LoadBalancerStatus,
}

impl ServiceStatus {
    pub(crate) fn new(ingress: Vec<api::LoadBalancerIngress>) -> Self {
        let ingress = Some(ingress);
        Self {
            load_balancer: api::LoadBalancerStatus { ingress },
        }
    }
}

impl Object for Service {
    const PATCHING: Patching = Patching::Strategic;

    type Status = ServiceStatus;

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn spec(&self) -> impl Serialize {
        &self.spec
    }

    fn status(&self) -> ServiceStatus {
        ServiceStatus::new(self.ingress.clone())
    }

    fn conditions(&self) -> &[Condition] {
        &self.conditions
    }

    fn shown_addresses(&self) -> Vec<Address> {
        self.addresses().collect()
    }
}

impl Spec {
    pub(super) fn from_api(spec: api::ServiceSpec) -> Self {
        let (ports, port_names) = spec
            .ports
            .into_iter()
            .flatten()
            .filter_map(named_port)
            .unzip();
        let families = match spec.ip_families {
            Some(names) => names.iter().map(|name| family(name)).collect(),
            None => vec![IpFamily::IPv4],
        };
        let affinity_seconds = spec
            .session_affinity_config
            .and_then(|config| config.client_ip?.timeout_seconds)
            .unwrap_or(DEFAULT_AFFINITY_SECONDS);
        let distribution = spec.traffic_distribution.as_deref();
        let load_balancer_ip = spec.load_balancer_ip.map(|ip| ip.trim().to_owned());
        Self {
            is_load_balancer: spec.type_.as_deref() == Some("LoadBalancer"),
            class: spec.load_balancer_class,
            ports,
            port_names,
            families,
            requires_dual_stack: spec.ip_family_policy.as_deref() == Some("RequireDualStack"),
            local_traffic: spec.external_traffic_policy.as_deref() == Some("Local"),
            health_check_node_port: spec.health_check_node_port.and_then(port_number),
            source_ranges: spec.load_balancer_source_ranges.unwrap_or_default(),
            client_affinity: spec.session_affinity.as_deref() == Some("ClientIP"),
            affinity_timeout: (affinity_seconds != DEFAULT_AFFINITY_SECONDS)
                .then_some(affinity_seconds.unsigned_abs()),
            prefers_same_zone: matches!(distribution, Some("PreferSameZone" | "PreferClose")),
            load_balancer_ip: load_balancer_ip.filter(|ip| !ip.is_empty()),
            selector: Labels::from(spec.selector.unwrap_or_default()),
        }
    }
}

fn family(name: &str) -> IpFamily {
    if name == "IPv6" {
        IpFamily::IPv6
    } else {
        IpFamily::IPv4
    }
}

fn port_number(number: i32) -> Option<u16> {
    u16::try_from(number).ok().filter(|number| *number != 0)
}

fn named_port(port: api::ServicePort) -> Option<(Port, String)> {
    let trimmed = Port {
        protocol: Protocol::of(&port),
        number: port_number(port.port)?,
        node_port: port.node_port.and_then(port_number),
    };
    Some((trimmed, port.name.unwrap_or_default()))
}
