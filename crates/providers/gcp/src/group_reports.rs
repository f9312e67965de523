//! What GKE's ServiceNetworkEndpointGroup objects say about whose the endpoint groups are.
//!
//! They stand in for the groups' descriptions, which autoneg's role may not read. Only their status
//! counts, since GKE makes such an object for any name that a user asks for. Whoever may create one
//! can write its status too, so the objects of all namespaces are read.

use std::collections::BTreeMap;

use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use serde::Deserialize;
use trimtab_core::{KubeClient, KubeError, ObjectName, Permission, Problem};

use crate::names::Path;

const API_GROUP: &str = "networking.gke.io";
const PLURAL: &str = "servicenetworkendpointgroups";
const SERVICE_LABEL: &str = "networking.gke.io/service-name";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GkeStatus {
    network_endpoint_groups: Vec<GkeGroup>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GkeGroup {
    self_link: Path,
}

/// The Services that each group is reported for. GKE reports every group of its own cluster.
#[derive(Default)]
pub(crate) struct GroupReports(BTreeMap<Path, Vec<ObjectName>>);

impl GroupReports {
    /// Returns `None` if the cluster has no such objects, or does not let trimtab list them.
    pub(crate) async fn read(client: &KubeClient) -> Result<Option<Self>, KubeError> {
        let kind = GroupVersionKind::gvk(API_GROUP, "v1beta1", "ServiceNetworkEndpointGroup");
        let resource = ApiResource::from_gvk_with_plural(&kind, PLURAL);
        let api: kube::Api<DynamicObject> = kube::Api::all_with(client.inner(), &resource);
        let objects = match client.call(api.list(&ListParams::default())).await {
            Err(KubeError::Gone | KubeError::Forbidden(_)) => return Ok(None),
            objects => objects?,
        };

        let mut reports = Self::default();
        for object in objects {
            let namespace = object.namespace().unwrap_or_default();
            let name = object.labels().get(SERVICE_LABEL).cloned();
            let service = ObjectName::new(namespace, name.unwrap_or_default());
            let status = GkeStatus::deserialize(&object.data["status"]).unwrap_or_default();
            for group in status.network_endpoint_groups {
                let services = reports.0.entry(group.self_link).or_default();
                services.push(service.clone());
            }
        }
        Ok(Some(reports))
    }

    pub(crate) fn is_for(&self, group: &Path, service: &ObjectName) -> bool {
        self.services(group).contains(service)
    }

    /// Whether an object in any other namespace than this one reports the group.
    pub(crate) fn is_outside(&self, group: &Path, namespace: &str) -> bool {
        let mut services = self.services(group).iter();
        services.any(|service| service.namespace != namespace)
    }

    fn services(&self, group: &Path) -> &[ObjectName] {
        self.0.get(group).map_or(&[], Vec::as_slice)
    }
}

pub(crate) fn permission() -> Permission {
    Permission::new(API_GROUP, PLURAL, &["list"])
}

/// The problem when neither a group's description nor the objects can be read.
pub(crate) fn cannot_tell() -> Problem {
    Problem::cloud(format!(
        "cannot tell whose the endpoint groups are: let trimtab list {PLURAL} in all namespaces, \
         or grant it compute.networkEndpointGroups.get and let it read the namespace kube-system"
    ))
}
