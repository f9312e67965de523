//! Where a Service's pods are, from its EndpointSlices.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::discovery::v1::{Endpoint, EndpointSlice};

use crate::identity::ServiceName;

const SERVICE_LABEL: &str = "kubernetes.io/service-name";

/// Unready and terminating pods count too: health checks judge them, and connections can drain.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Endpoints {
    /// The names of the Nodes that have a pod.
    pub nodes: BTreeSet<String>,
    pub pods: usize,
}

#[derive(Debug)]
struct Slice {
    is_ipv6: bool,
    nodes: Vec<String>,
    pods: usize,
}

/// All slices, by Service and by their own name.
#[derive(Debug, Default)]
pub(crate) struct Slices(BTreeMap<ServiceName, BTreeMap<String, Slice>>);

impl Slices {
    pub(crate) fn of(&self, service: &ServiceName) -> Endpoints {
        let slices = || self.0.get(service).into_iter().flat_map(BTreeMap::values);
        // A dual-stack pod is listed once for each family.
        let pods_of =
            |is_ipv6| slices().filter(|it| it.is_ipv6 == is_ipv6).map(|it| it.pods).sum::<usize>();
        Endpoints {
            nodes: slices().flat_map(|slice| slice.nodes.iter().cloned()).collect(),
            pods: pods_of(false).max(pods_of(true)),
        }
    }

    /// Stores or removes a slice. Returns its Service if that now has pods on other Nodes.
    pub(crate) fn put(&mut self, slice: EndpointSlice, exists: bool) -> Option<ServiceName> {
        let name = slice.metadata.labels?.remove(SERVICE_LABEL)?;
        let service = ServiceName { namespace: slice.metadata.namespace?, name };
        let before = self.of(&service).nodes;
        let slices = self.0.entry(service.clone()).or_default();
        let name = slice.metadata.name.unwrap_or_default();
        slices.remove(&name);
        if exists && slice.address_type != "FQDN" {
            let endpoints: Vec<_> = Option::from(slice.endpoints).unwrap_or_default();
            let pods = endpoints.len();
            let nodes: BTreeSet<_> =
                endpoints.into_iter().filter_map(|it: Endpoint| it.node_name).collect();
            slices.insert(
                name,
                Slice { is_ipv6: slice.address_type == "IPv6", nodes: Vec::from_iter(nodes), pods },
            );
        } else if slices.is_empty() {
            self.0.remove(&service);
        }
        (self.of(&service).nodes != before).then_some(service)
    }
}
