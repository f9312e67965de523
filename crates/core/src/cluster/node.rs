use std::collections::BTreeMap;
use std::net::IpAddr;

use k8s_openapi::api::core::v1 as api;

const EXCLUSION_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const AUTOSCALER_TAINT: &str = "ToBeDeletedByClusterAutoscaler";

/// Where kube-proxy answers `GET /healthz` on every Node.
pub const KUBE_PROXY_PORT: u16 = 10256;

/// A Node that may be a backend. Readiness and cordoning play no part: health checks judge those.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub name: String,
    pub provider_id: Option<String>,
    pub system_uuid: Option<String>,
    /// Internal addresses first.
    pub addresses: Vec<IpAddr>,
    pub labels: NodeLabels,
    /// The autoscaler is about to remove it. That starts no pass, so that connections can drain.
    pub(crate) leaving: bool,
}

/// Lines of `key=value`, in a quarter of a map's memory. Kubernetes allows neither separator in a label.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeLabels(Box<str>);

impl NodeLabels {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0
            .lines()
            .find_map(|line| line.strip_prefix(key)?.strip_prefix('='))
    }
}

impl From<BTreeMap<String, String>> for NodeLabels {
    fn from(labels: BTreeMap<String, String>) -> Self {
        let parts = labels
            .iter()
            .flat_map(|(key, value)| [key, "=", value, "\n"]);
        Self(Vec::from_iter(parts).concat().into())
    }
}

impl Node {
    /// `None` for a Node that is being deleted or has opted out.
    pub(crate) fn from_api(node: api::Node) -> Option<Self> {
        let labels = node.metadata.labels.unwrap_or_default();
        let is_go_false = |value: &str| ["0", "f", "F", "false", "False", "FALSE"].contains(&value);
        let opted_out = labels
            .get(EXCLUSION_LABEL)
            .is_some_and(|value| !is_go_false(value));
        if opted_out || node.metadata.deletion_timestamp.is_some() {
            return None;
        }
        let (spec, status) = (
            node.spec.unwrap_or_default(),
            node.status.unwrap_or_default(),
        );
        let mut addresses = status.addresses.unwrap_or_default();
        addresses.sort_by_key(|address| address.type_ != "InternalIP");
        Some(Self {
            name: node.metadata.name?,
            provider_id: spec.provider_id.filter(|id| !id.is_empty()),
            system_uuid: status
                .node_info
                .map(|info| info.system_uuid)
                .filter(|id| !id.is_empty()),
            addresses: addresses
                .iter()
                .filter_map(|entry| entry.address.parse().ok())
                .collect(),
            labels: NodeLabels::from(labels),
            leaving: spec
                .taints
                .iter()
                .flatten()
                .any(|taint| taint.key == AUTOSCALER_TAINT),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn node(metadata: Value) -> Option<Node> {
        let node = json!({
            "metadata": metadata,
            "spec": {"unschedulable": true},
            "status": {"conditions": [{"type": "Ready", "status": "False"}]},
        });
        Node::from_api(serde_json::from_value(node).unwrap())
    }

    #[test]
    fn a_label_is_found_by_its_whole_key() {
        let labels =
            node(json!({"name": "a", "labels": {"tier-x": "edge", "tier2": "", "tiers": "b"}}))
                .unwrap()
                .labels;
        assert_eq!(
            ["tier", "tier-x", "tier2"].map(|key| labels.get(key)),
            [None, Some("edge"), Some("")]
        );
    }

    #[test]
    fn only_deletion_and_the_label_exclude_a_node() {
        assert!(node(json!({"name": "a"})).is_some());
        assert!(node(json!({"name": "a", "deletionTimestamp": "2026-01-01T00:00:00Z"})).is_none());
        for (value, stays) in [("false", true), ("0", true), ("", false), ("no", false)] {
            let labelled = node(json!({"name": "a", "labels": {EXCLUSION_LABEL: value}}));
            assert_eq!(labelled.is_some(), stays, "{value:?}");
        }
    }
}
