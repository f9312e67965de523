//! Nodes, and whether each may be a backend.

use std::net::IpAddr;

use k8s_openapi::api::core::v1 as api;

use super::cache::Trimmed;
use super::labels::Labels;

/// The label by which a Node opts out of load balancers.
pub const EXCLUSION_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// The taints by which the cluster autoscaler and Karpenter announce that they will remove a Node.
const REMOVAL_TAINTS: [&str; 2] = ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"];
/// Where kube-proxy answers `GET /healthz` on every Node.
pub const KUBE_PROXY_PORT: u16 = 10256;

/// A Node of the cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    /// Its name in Kubernetes.
    pub name: String,
    /// The cloud's name for its instance.
    pub provider_id: Option<String>,
    /// The UUID of its machine, which some clouds use as the instance's ID.
    pub system_uuid: Option<String>,
    /// Its addresses, the internal ones first.
    pub addresses: Vec<IpAddr>,
    /// Its labels.
    pub labels: Labels,
    /// Whether it may be a backend.
    pub eligibility: Eligibility,
}

/// Whether a Node may be a backend.
/// Readiness and cordoning play no part: health checks judge those.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Eligibility {
    /// It may.
    #[default]
    Eligible,
    /// It is being deleted, or an autoscaler is about to remove it.
    Leaving,
    /// It has the [`EXCLUSION_LABEL`]. Its pods can still be backends.
    Excluded,
}

impl Trimmed for Node {
    type Api = api::Node;

    /// A Node, with its list of images, is the size of many Services.
    const PAGE_SIZE: u32 = 10;
}

impl Node {
    /// Whether it may be a backend.
    pub fn is_eligible(&self) -> bool {
        self.eligibility == Eligibility::Eligible
    }

    /// Whether it is being deleted, or an autoscaler is about to remove it.
    pub fn is_leaving(&self) -> bool {
        self.eligibility == Eligibility::Leaving
    }

    pub(crate) fn from_api(node: api::Node) -> Option<Self> {
        let eligibility = Eligibility::of(&node);
        let spec = node.spec.unwrap_or_default();
        let status = node.status.unwrap_or_default();
        let system_uuid = status.node_info.map(|info| info.system_uuid);
        let mut addresses = status.addresses.unwrap_or_default();
        addresses.sort_by_key(|address| address.type_ != "InternalIP");
        Some(Self {
            name: node.metadata.name?,
            provider_id: spec.provider_id.filter(|id| !id.is_empty()),
            system_uuid: system_uuid.filter(|id| !id.is_empty()),
            addresses: addresses
                .iter()
                .filter_map(|entry| entry.address.parse().ok())
                .collect(),
            labels: Labels::from(node.metadata.labels.unwrap_or_default()),
            eligibility,
        })
    }
}

impl Eligibility {
    fn of(node: &api::Node) -> Self {
        // Kubernetes reads the label as a Go boolean, and excludes the Node if it cannot.
        const GO_FALSE: [&str; 6] = ["0", "f", "F", "false", "False", "FALSE"];
        let labels = node.metadata.labels.as_ref();
        let exclusion = labels.and_then(|labels| labels.get(EXCLUSION_LABEL));
        let mut taints = node
            .spec
            .iter()
            .flat_map(|spec| spec.taints.iter().flatten());

        if exclusion.is_some_and(|value| !GO_FALSE.contains(&value.as_str())) {
            Self::Excluded
        } else if node.metadata.deletion_timestamp.is_some()
            || taints.any(|taint| REMOVAL_TAINTS.contains(&taint.key.as_str()))
        {
            Self::Leaving
        } else {
            Self::Eligible
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn eligibility(metadata: Value) -> Eligibility {
        let node = json!({
            "metadata": metadata,
            "spec": {"unschedulable": true},
            "status": {"conditions": [{"type": "Ready", "status": "False"}]},
        });
        Eligibility::of(&serde_json::from_value(node).unwrap())
    }

    #[test]
    fn a_cordoned_or_unready_node_is_eligible_until_it_is_deleted() {
        assert_eq!(eligibility(json!({})), Eligibility::Eligible);
        let deleted = json!({"deletionTimestamp": "2026-01-01T00:00:00Z"});
        assert_eq!(eligibility(deleted), Eligibility::Leaving);
    }

    #[test]
    fn the_label_excludes_a_node_unless_it_is_false() {
        for (value, expected) in [
            ("false", Eligibility::Eligible),
            ("0", Eligibility::Eligible),
            ("", Eligibility::Excluded),
            ("no", Eligibility::Excluded),
        ] {
            let metadata = json!({"labels": {EXCLUSION_LABEL: value}});
            assert_eq!(eligibility(metadata), expected, "{value:?}");
        }
    }
}
