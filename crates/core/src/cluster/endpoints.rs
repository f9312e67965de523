//! Where a Service's pods are, from its EndpointSlices.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use k8s_openapi::api::discovery::v1::{Endpoint, EndpointPort, EndpointSlice};

use super::gates::Gates;
use crate::identity::ObjectName;

const SERVICE_LABEL: &str = "kubernetes.io/service-name";

/// Unready and terminating pods count too: health checks judge them, and connections can drain.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Endpoints {
    /// The names of the Nodes that have a pod.
    pub nodes: BTreeSet<String>,
    pub pods: usize,
    /// Empty unless the profile has [`PodTargets`](crate::PodTargets).
    pub targets: Vec<PodTarget>,
}

/// One address of one pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodTarget {
    pub ip: IpAddr,
    /// By the name of the Service's port, which may be empty.
    pub ports: BTreeMap<String, u16>,
    pub is_ready: bool,
    pub is_terminating: bool,
    /// The cloud's readiness gates that are closed, once the pod's containers are ready.
    pub awaited_gates: Vec<String>,
    pub(crate) pod: Option<String>,
}

#[derive(Debug, PartialEq, Eq)]
struct Slice {
    name: String,
    is_ipv6: bool,
    nodes: Vec<String>,
    pods: usize,
    targets: Vec<PodTarget>,
}

impl Slice {
    fn new(name: String, slice: EndpointSlice, keeps_targets: bool) -> Self {
        let endpoints: Vec<Endpoint> = Option::from(slice.endpoints).unwrap_or_default();
        let port = |port: EndpointPort| Some((port.name?, port.port?.try_into().ok()?));
        let ports: BTreeMap<_, _> = slice.ports.into_iter().flatten().filter_map(port).collect();
        let target = |endpoint: &Endpoint| {
            let conditions = endpoint.conditions.clone().unwrap_or_default();
            Some(PodTarget {
                ip: endpoint.addresses.first()?.parse().ok()?,
                ports: ports.clone(),
                is_ready: conditions.ready.unwrap_or(true),
                is_terminating: conditions.terminating.unwrap_or(false),
                awaited_gates: Vec::new(),
                pod: endpoint
                    .target_ref
                    .as_ref()
                    .and_then(|pod| pod.name.clone()),
            })
        };
        let nodes: BTreeSet<_> = endpoints
            .iter()
            .filter_map(|it| it.node_name.clone())
            .collect();
        Self {
            name,
            is_ipv6: slice.address_type == "IPv6",
            nodes: Vec::from_iter(nodes),
            pods: endpoints.len(),
            targets: endpoints
                .iter()
                .filter(|_| keeps_targets)
                .filter_map(target)
                .collect(),
        }
    }
}

/// The slices of every Service in the cluster. Most have one, and a map for each would take a kilobyte.
#[derive(Debug)]
pub(crate) struct Slices {
    all: BTreeMap<ObjectName, Vec<Slice>>,
    keeps_targets: bool,
}

impl Slices {
    pub(crate) fn new(keeps_targets: bool) -> Self {
        Self {
            all: BTreeMap::new(),
            keeps_targets,
        }
    }

    pub(crate) fn of(&self, service: &ObjectName, gates: &Gates) -> Endpoints {
        let slices = || self.all.get(service).into_iter().flatten();
        // A dual-stack pod is listed once for each family.
        let pods_of = |is_ipv6| {
            slices()
                .filter(|it| it.is_ipv6 == is_ipv6)
                .map(|it| it.pods)
                .sum::<usize>()
        };
        let with_gates = |target: &PodTarget| {
            let pod = target.pod.clone().map(|name| ObjectName {
                name,
                ..service.clone()
            });
            let waiting = pod.and_then(|pod| gates.get(&pod));
            let awaited_gates = waiting.map(|pod| pod.gates.clone()).unwrap_or_default();
            PodTarget {
                awaited_gates,
                ..target.clone()
            }
        };
        Endpoints {
            nodes: slices()
                .flat_map(|slice| slice.nodes.iter().cloned())
                .collect(),
            pods: pods_of(false).max(pods_of(true)),
            targets: slices()
                .flat_map(|slice| &slice.targets)
                .map(with_gates)
                .collect(),
        }
    }

    /// Stores or removes a slice. Returns its Service if that now has other Nodes or targets.
    pub(crate) fn put(&mut self, mut slice: EndpointSlice, exists: bool) -> Option<ObjectName> {
        let meta = std::mem::take(&mut slice.metadata);
        let name = meta.labels?.remove(SERVICE_LABEL)?;
        let service = ObjectName {
            namespace: meta.namespace?,
            name,
        };
        let places = |all: &Self| {
            let Endpoints { nodes, targets, .. } = all.of(&service, &Gates::new());
            (nodes, targets)
        };
        let before = places(self);
        let slices = self.all.entry(service.clone()).or_default();
        let name = meta.name.unwrap_or_default();
        slices.retain(|known| known.name != name);
        if exists && slice.address_type != "FQDN" {
            let place = slices.partition_point(|known| known.name < name);
            slices.reserve_exact(1);
            slices.insert(place, Slice::new(name, slice, self.keeps_targets));
        } else if slices.is_empty() {
            self.all.remove(&service);
        }
        (places(self) != before).then_some(service)
    }
}
