//! Where a Service's traffic should go.

use std::sync::Arc;

use super::selector::NodeSelector;
use crate::k8s::cluster::Caches;
use crate::k8s::endpoints::Endpoints;
use crate::k8s::node::Node;
use crate::k8s::service::Service;
use crate::model::annotation::common::NODE_SELECTOR;

/// The Nodes and pods behind a Service.
#[derive(Clone, Debug, Default)]
pub struct Backends {
    /// The eligible Nodes that the Service selects.
    ///
    /// If there are none, the Nodes that are backends now must stay: they have no successor.
    pub nodes: Vec<Arc<Node>>,
    /// Every Node of the cluster, whatever its eligibility.
    pub all_nodes: Vec<Arc<Node>>,
    /// Where the Service's pods are. It is empty unless the profile needs endpoints.
    pub endpoints: Endpoints,
}

/// Which of the eligible Nodes a Service wants.
#[derive(Clone, Debug)]
pub(super) enum NodeChoice {
    All,
    Selected(NodeSelector),
    /// The selector cannot be read.
    Unknown,
}

impl NodeChoice {
    pub(super) fn of(service: &Service, is_offered: bool) -> Self {
        match service.metadata.value(NODE_SELECTOR.key) {
            Some(text) if is_offered => {
                NodeSelector::parse(text).map_or(Self::Unknown, Self::Selected)
            }
            _ => Self::All,
        }
    }

    pub(super) fn reads_label(&self, key: &str) -> bool {
        matches!(self, Self::Selected(selector) if selector.reads(key))
    }

    pub(super) fn backends(&self, service: &Service, caches: &Caches) -> Backends {
        let all_nodes = caches.nodes.all();
        let mut nodes = all_nodes.clone();
        nodes.retain(|node| node.is_eligible() && self.takes(node));
        Backends {
            nodes,
            all_nodes,
            endpoints: caches.endpoints(service.name()),
        }
    }

    fn takes(&self, node: &Node) -> bool {
        match self {
            Self::All => true,
            Self::Selected(selector) => selector.matches(&node.labels),
            Self::Unknown => false,
        }
    }
}
