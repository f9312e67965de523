//! Where a Service's pods are, from its EndpointSlices.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::discovery::v1 as api;

use super::cache::{Cache, Trimmed};
use super::interner::Interner;
use super::pod::GatedPod;
use crate::model::identity::ObjectName;
use crate::model::network::IpFamily;

/// The label that says which Service a slice belongs to.
pub const SERVICE_LABEL: &str = "kubernetes.io/service-name";

/// All endpoints of one Service, whether they are ready or not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Endpoints {
    /// The names of the Nodes that have a pod.
    pub nodes: BTreeSet<String>,
    /// The number of pods. One with two addresses counts once.
    pub pods: usize,
    /// Each address of each pod.
    pub targets: Vec<PodTarget>,
    /// The families that have a slice, be it an empty one.
    pub families: BTreeSet<IpFamily>,
}

/// One address of one pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodTarget {
    /// The address.
    pub ip: IpAddr,
    /// The pod, if the endpoint names one.
    pub pod: Option<ObjectName>,
    /// The name of the pod's Node, if the endpoint gives it.
    pub node: Option<Arc<str>>,
    /// Whether Kubernetes sends it new connections.
    pub is_ready: bool,
    /// Whether the pod passes its probes, which it can still do while it is being deleted.
    pub is_serving: bool,
    /// Whether the pod is being deleted.
    pub is_terminating: bool,
    /// The readiness gates that are closed although the pod's containers are ready.
    pub awaited_gates: Vec<String>,
    ports: Arc<Vec<SlicePort>>,
}

impl PodTarget {
    /// The pod's port for the Service's port of this name, which may be empty.
    pub fn port(&self, name: &str) -> Option<u16> {
        let port = self.ports.iter().find(|port| *port.name == *name)?;
        Some(port.number)
    }
}

impl Endpoints {
    pub(crate) fn new(slices: &[Arc<EndpointSlice>], gated_pods: &Cache<GatedPod>) -> Self {
        let mut targets = Vec::new();
        for slice in slices {
            for (endpoint, pod) in slice.endpoints_with_pods() {
                targets.push(endpoint.target(pod, slice, gated_pods));
            }
        }
        let nodes = targets.iter().filter_map(|target| target.node.as_deref());
        let ipv4_count = targets.iter().filter(|target| target.ip.is_ipv4()).count();
        Self {
            nodes: nodes.map(str::to_owned).collect(),
            pods: ipv4_count.max(targets.len() - ipv4_count),
            targets,
            families: slices.iter().filter_map(|slice| slice.family).collect(),
        }
    }
}

/// A slice of a Service's endpoints. There can be tens of thousands, so it is kept small.
#[derive(Debug, PartialEq, Eq)]
pub struct EndpointSlice {
    /// The name of its Service, which is in the same namespace.
    pub service: Box<str>,
    /// The family of its addresses, or `None` if they are DNS names.
    pub family: Option<IpFamily>,
    namespace: Arc<String>,
    ports: Arc<Vec<SlicePort>>,
    endpoints: Box<[Endpoint]>,
    /// The names of the endpoints' pods, one after another.
    pod_names: Box<str>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct SlicePort {
    name: String,
    number: u16,
}

#[derive(Debug, PartialEq, Eq)]
struct Endpoint {
    ip: IpAddr,
    place: Arc<Place>,
    /// The length of its part of the slice's `pod_names`, which is 0 if it names no pod.
    pod_name_length: u16,
    is_ready: bool,
    is_serving: bool,
    is_terminating: bool,
}

/// Where a pod is, which it has in common with its neighbours.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Place {
    node: Option<Arc<str>>,
    zone: Option<String>,
    /// The pod's namespace, if that is not its slice's.
    other_namespace: Option<String>,
}

/// The namespace and name of a pod.
type PodName<'a> = (&'a str, &'a str);

impl Trimmed for EndpointSlice {
    type Api = api::EndpointSlice;
}

impl EndpointSlice {
    /// The pods' port for the Service's port of this name, which may be empty.
    pub fn port(&self, name: &str) -> Option<u16> {
        let port = self.ports.iter().find(|port| *port.name == *name)?;
        Some(port.number)
    }

    /// Its endpoints, for a copy of the slice. Topology hints are left out.
    pub fn api_endpoints(&self) -> Vec<api::Endpoint> {
        let endpoints = self.endpoints_with_pods();
        endpoints
            .map(|(endpoint, pod)| endpoint.to_api(pod))
            .collect()
    }

    fn endpoints_with_pods(&self) -> impl Iterator<Item = (&Endpoint, Option<PodName<'_>>)> {
        let mut names = &*self.pod_names;
        self.endpoints.iter().map(move |endpoint| {
            let name;
            (name, names) = names.split_at(endpoint.pod_name_length.into());
            let other_namespace = endpoint.place.other_namespace.as_deref();
            let namespace = other_namespace.unwrap_or(&self.namespace);
            (endpoint, (!name.is_empty()).then_some((namespace, name)))
        })
    }

    /// The namespace and name of each pod among its endpoints.
    pub(crate) fn pods(&self) -> impl Iterator<Item = PodName<'_>> {
        self.endpoints_with_pods().filter_map(|(_, pod)| pod)
    }

    /// Whether one of its endpoints is this pod.
    pub(crate) fn has_pod(&self, pod: &ObjectName) -> bool {
        self.pods()
            .any(|(namespace, name)| name == pod.name && namespace == pod.namespace)
    }

    pub(super) fn from_api(slice: api::EndpointSlice, repeats: &Repeats) -> Option<Self> {
        let namespace = slice.metadata.namespace?;
        let service = slice.metadata.labels?.remove(SERVICE_LABEL)?;
        let port = |port: api::EndpointPort| {
            Some(SlicePort {
                name: port.name.unwrap_or_default(),
                number: port.port?.try_into().ok()?,
            })
        };
        let ports = slice.ports.into_iter().flatten().filter_map(port);
        let listed: Vec<api::Endpoint> = Option::from(slice.endpoints).unwrap_or_default();
        let mut endpoints = Vec::with_capacity(listed.len());
        let mut pod_names = Vec::new();
        for listed in &listed {
            if let Some((endpoint, pod_name)) = Endpoint::from_api(listed, &namespace, repeats) {
                endpoints.push(endpoint);
                pod_names.push(pod_name);
            }
        }
        Some(Self {
            service: service.into(),
            family: match slice.address_type.as_str() {
                "IPv4" => Some(IpFamily::IPv4),
                "IPv6" => Some(IpFamily::IPv6),
                _ => None,
            },
            namespace: repeats.namespaces.shared(namespace),
            ports: repeats.ports.shared(ports.collect()),
            endpoints: endpoints.into(),
            pod_names: pod_names.concat().into(),
        })
    }
}

impl Endpoint {
    /// Also returns the name of its pod, or `None` for an endpoint that is a DNS name.
    fn from_api<'a>(
        listed: &'a api::Endpoint,
        namespace: &str,
        repeats: &Repeats,
    ) -> Option<(Self, &'a str)> {
        let conditions = listed.conditions.clone().unwrap_or_default();
        let pod = listed.target_ref.as_ref();
        let pod_name = pod.and_then(|pod| pod.name.as_deref()).unwrap_or_default();
        // Nothing checks a reference, but no pod has a name of such a length.
        let (pod_name, pod_name_length) = match u16::try_from(pod_name.len()) {
            Ok(length) => (pod_name, length),
            Err(_) => ("", 0),
        };
        let pod_namespace = pod.and_then(|pod| pod.namespace.clone());
        let place = Place {
            node: listed.node_name.as_deref().map(Arc::from),
            zone: listed.zone.clone(),
            other_namespace: pod_namespace.filter(|other| other != namespace),
        };
        let endpoint = Self {
            ip: listed.addresses.first()?.parse().ok()?,
            place: repeats.places.shared(place),
            pod_name_length,
            is_ready: conditions.ready.unwrap_or(true),
            is_serving: conditions.serving.or(conditions.ready).unwrap_or(true),
            is_terminating: conditions.terminating.unwrap_or(false),
        };
        Some((endpoint, pod_name))
    }

    fn to_api(&self, pod: Option<PodName>) -> api::Endpoint {
        let pod = pod.map(|(namespace, name)| ObjectReference {
            kind: Some("Pod".to_owned()),
            namespace: Some(namespace.to_owned()),
            name: Some(name.to_owned()),
            ..ObjectReference::default()
        });
        api::Endpoint {
            addresses: vec![self.ip.to_string()],
            conditions: Some(api::EndpointConditions {
                ready: Some(self.is_ready),
                serving: Some(self.is_serving),
                terminating: Some(self.is_terminating),
            }),
            node_name: self.place.node.as_deref().map(str::to_owned),
            zone: self.place.zone.clone(),
            target_ref: pod,
            ..api::Endpoint::default()
        }
    }

    fn target(
        &self,
        pod: Option<PodName>,
        slice: &EndpointSlice,
        gated_pods: &Cache<GatedPod>,
    ) -> PodTarget {
        let pod = pod.map(|(namespace, name)| ObjectName::new(namespace, name));
        let gated = pod.as_ref().and_then(|pod| gated_pods.get(pod));
        let gated = gated.filter(|pod| pod.are_containers_ready);
        let gates = gated.iter().flat_map(|pod| &pod.closed_gates);
        PodTarget {
            ip: self.ip,
            node: self.place.node.clone(),
            is_ready: self.is_ready,
            is_serving: self.is_serving,
            is_terminating: self.is_terminating,
            awaited_gates: gates.map(|gate| gate.name.clone()).collect(),
            ports: Arc::clone(&slice.ports),
            pod,
        }
    }
}

/// What many slices have in common.
#[derive(Default)]
pub(super) struct Repeats {
    namespaces: Interner<String>,
    ports: Interner<Vec<SlicePort>>,
    places: Interner<Place>,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_endpoint_keeps_its_own_pod() {
        let endpoint = |address: &str, pod| json!({"addresses": [address], "targetRef": pod});
        let slice = json!({
            "metadata": {"namespace": "shop", "labels": {SERVICE_LABEL: "web"}},
            "addressType": "IPv4",
            "endpoints": [
                endpoint("10.0.0.1", json!({"name": "first"})),
                endpoint("example.com", json!({"name": "dropped"})),
                endpoint("10.0.0.2", json!(null)),
                endpoint("10.0.0.3", json!({"name": "x".repeat(70_000)})),
                endpoint("10.0.0.4", json!({"name": "last", "namespace": "other"})),
            ],
        });
        let slice = serde_json::from_value(slice).unwrap();
        let slice = EndpointSlice::from_api(slice, &Repeats::default()).unwrap();
        let pods = Vec::from_iter(slice.endpoints_with_pods().map(|(_, pod)| pod));
        assert_eq!(
            pods,
            [Some(("shop", "first")), None, None, Some(("other", "last"))]
        );
    }
}
