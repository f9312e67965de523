//! A Service as the server has it, and the patches that a move makes of it. Nothing here does I/O.

use k8s_openapi::api::core::v1 as api;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::model::annotation::common::SOURCE_RANGES;
use crate::model::identity::ObjectName;
use crate::service::migration::journal::{Journal, Withheld};
use crate::service::migration::{Edits, Party};

const LOAD_BALANCER: &str = "LoadBalancer";

#[derive(Clone)]
pub(super) struct Live(pub(super) api::Service);

impl Live {
    pub(super) fn name(&self) -> ObjectName {
        ObjectName::new(self.0.namespace().unwrap_or_default(), self.0.name_any())
    }

    fn spec(&self) -> api::ServiceSpec {
        self.0.spec.clone().unwrap_or_default()
    }

    pub(super) fn is_load_balancer(&self) -> bool {
        self.spec().type_.as_deref() == Some(LOAD_BALANCER)
    }

    pub(super) fn class(&self) -> Option<String> {
        self.spec().load_balancer_class
    }

    /// Whether the Service is a `LoadBalancer` of the class that the move leads to.
    pub(super) fn is_handed_over(&self, journal: &Journal) -> bool {
        self.is_load_balancer() && self.class() == journal.route.class
    }

    /// The edits that would bring back today's values of the keys that `edits` touches.
    pub(super) fn values_of(&self, edits: &Edits) -> Edits {
        let annotations = self.0.annotations();
        let keys = edits.0.keys();
        let values = keys.map(|key| (key.clone(), annotations.get(key).cloned()));
        Edits(values.collect())
    }

    pub(super) fn has(&self, edits: &Edits) -> bool {
        self.values_of(edits) == *edits
    }

    pub(super) fn edited(&self, edits: &Edits) -> Self {
        let mut service = self.0.clone();
        for (key, value) in edits.0.clone() {
            match value {
                Some(value) => service.annotations_mut().insert(key, value),
                None => service.annotations_mut().remove(&key),
            };
        }
        Self(service)
    }

    pub(super) fn with_class(mut self, class: Option<String>) -> Self {
        self.0.spec.get_or_insert_default().load_balancer_class = class;
        self
    }

    pub(super) fn withheld(&self) -> Withheld {
        let spec = self.spec();
        let mut ports = spec.ports.unwrap_or_default();
        ports.retain(|port| port.node_port.is_none());
        Withheld {
            source_ranges: spec.load_balancer_source_ranges,
            source_ranges_annotation: self.0.annotations().get(SOURCE_RANGES.key).cloned(),
            health_check_node_port: spec.health_check_node_port,
            allocates_node_ports: spec.allocate_load_balancer_node_ports,
            ports_without_node_port: ports.iter().map(port_name).collect(),
        }
    }

    /// The edits that undo the move's temporary ones.
    pub(super) fn restorations(&self, journal: &Journal) -> Edits {
        let mut saved = journal.saved.clone();
        if self.is_handed_over(journal) {
            saved.0.retain(|key, _| !journal.route.after.touches(key));
        }
        saved
    }

    /// The Service as its user means it: a `LoadBalancer` on its address, with no temporary edit.
    pub(super) fn at_rest(&self, journal: &Journal) -> Self {
        let mut service = self.edited(&self.restorations(journal));
        if !self.is_load_balancer() {
            let withheld = &journal.withheld;
            service = service.edited(&source_ranges(withheld));
            let spec = service.0.spec.get_or_insert_default();
            spec.type_ = Some(LOAD_BALANCER.to_owned());
            spec.load_balancer_class.clone_from(&journal.former_class);
            spec.load_balancer_source_ranges
                .clone_from(&withheld.source_ranges);
            spec.health_check_node_port = withheld.health_check_node_port;
        }
        let ingress = Some(journal.ingress.clone());
        let status = service.0.status.get_or_insert_default();
        status.load_balancer = Some(api::LoadBalancerStatus { ingress });
        service
    }

    /// Makes the Service a `NodePort`, which keeps its cluster IPs and node ports.
    ///
    /// The guards are part of the patch, so no controller can see the new type without them.
    pub(super) fn release(&self, journal: &Journal, finalizers: &[&str]) -> Value {
        let mut patch = self.annotate(&edits_of_release(journal), finalizers);
        patch["spec"] = json!({
            "type": "NodePort",
            "loadBalancerClass": null,
            "loadBalancerSourceRanges": null,
            "healthCheckNodePort": null,
            "allocateLoadBalancerNodePorts": null,
        });
        patch
    }

    /// Makes it a `LoadBalancer` again. Its source ranges come back in the same patch.
    pub(super) fn hand_over(&self, journal: &Journal, finalizers: &[&str]) -> Value {
        let withheld = &journal.withheld;
        let edits = edits_of_handover(journal).then(&source_ranges(withheld));
        let mut patch = self.annotate(&edits, finalizers);
        patch["spec"] = json!({
            "type": LOAD_BALANCER,
            "loadBalancerClass": journal.route.class,
            "loadBalancerSourceRanges": withheld.source_ranges,
            "healthCheckNodePort": withheld.health_check_node_port,
            "allocateLoadBalancerNodePorts": withheld.allocates_node_ports,
        });
        if let Some(ip) = journal.route.load_balancer_ip {
            patch["spec"]["loadBalancerIP"] = json!(ip);
        }
        if !withheld.ports_without_node_port.is_empty() {
            let mut ports = self.spec().ports.unwrap_or_default();
            for port in &mut ports {
                if withheld.ports_without_node_port.contains(&port_name(port)) {
                    port.node_port = None;
                }
            }
            patch["spec"]["ports"] = json!(ports);
        }
        patch
    }

    /// Edits annotations, and takes these finalizers off.
    pub(super) fn annotate(&self, edits: &Edits, finalizers: &[&str]) -> Value {
        let mut patch = json!({"metadata": {"annotations": edits}});
        let mut kept = self.0.finalizers().to_vec();
        kept.retain(|name| !finalizers.contains(&name.as_str()));
        if kept != self.0.finalizers() {
            patch["metadata"]["finalizers"] = json!(kept);
        }
        patch
    }
}

pub(super) fn edits_of_release(journal: &Journal) -> Edits {
    let route = &journal.route;
    let mut edits = route.before.then(&route.guards).then(&route.between);
    edits.remove(SOURCE_RANGES.key);
    edits
}

/// The vendor's controller may still be at work when trimtab begins, so the guards stay for now.
pub(super) fn edits_of_handover(journal: &Journal) -> Edits {
    let route = &journal.route;
    let mut edits = journal.saved.then(&route.before);
    if journal.destination == Party::Trimtab {
        edits = edits.then(&route.guards);
    }
    edits.then(&route.after)
}

fn source_ranges(withheld: &Withheld) -> Edits {
    let value = withheld.source_ranges_annotation.clone();
    Edits([(SOURCE_RANGES.key.to_owned(), value)].into())
}

fn port_name(port: &api::ServicePort) -> String {
    port.name.clone().unwrap_or_default()
}
