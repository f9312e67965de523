//! Whether groups that a Service's annotations name are really that Service's.
//!
//! A group's description says so. autoneg's role may not read groups, and under it GKE's
//! ServiceNetworkEndpointGroup objects say so instead. Only their status counts, since GKE makes
//! such an object for any name that a user asks for.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use serde::Deserialize;
use trimtab_core::{
    KubeClient, KubeError, ObjectName, Permission, Problem, Problems, ServiceContext,
};

use crate::api::Api;
use crate::backend_services::GroupHolder;
use crate::names::Path;

const API_GROUP: &str = "networking.gke.io";
const PLURAL: &str = "servicenetworkendpointgroups";

/// How a group stands to the Service that names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Provenance {
    Own,
    /// It is another Service's, in this cluster or in another.
    Foreign,
    /// It was made by hand or by another tool.
    Nobodys,
    /// It does not exist, or GKE does not report it yet.
    Awaited,
}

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

pub(super) fn permission() -> Permission {
    Permission::new(API_GROUP, PLURAL, &["list"])
}

pub(super) async fn provenances(
    context: &ServiceContext<'_>,
    api: &Api,
    client: &KubeClient,
    groups: Vec<&Path>,
) -> Result<BTreeMap<Path, Provenance>, Problems> {
    let service = context.service().name();
    let mut reads = Vec::new();
    for group in &groups {
        reads.push(GroupHolder::read(api, context.settings, group));
    }
    let holders = try_join_all(reads).await?;

    let mut reported = None;
    if holders.contains(&GroupHolder::Unknown) || holders.contains(&GroupHolder::Nobody) {
        reported = reported_by_gke(client, service).await?;
    }
    let mut provenances = BTreeMap::new();
    for (group, holder) in groups.into_iter().zip(holders) {
        let is_reported = reported.as_ref().map(|all| all.contains(group));
        let provenance = match (holder, is_reported) {
            (GroupHolder::Service(name), _) if name == *service => Provenance::Own,
            (GroupHolder::Service(_) | GroupHolder::OtherCluster, _) => Provenance::Foreign,
            (GroupHolder::Missing, _) => Provenance::Awaited,
            (GroupHolder::Nobody | GroupHolder::Unknown, Some(true)) => Provenance::Own,
            (GroupHolder::Nobody, _) => Provenance::Nobodys,
            (GroupHolder::Unknown, Some(false)) => Provenance::Awaited,
            (GroupHolder::Unknown, None) => return Err(cannot_tell().into()),
        };
        provenances.insert(group.clone(), provenance);
    }
    Ok(provenances)
}

fn cannot_tell() -> Problem {
    Problem::cloud(format!(
        "cannot tell whose the endpoint groups are: let trimtab list {PLURAL}, or grant it \
         compute.networkEndpointGroups.get and let it read the namespace kube-system"
    ))
}

/// Returns `None` if the cluster has no such objects, or does not let trimtab list them.
async fn reported_by_gke(
    client: &KubeClient,
    service: &ObjectName,
) -> Result<Option<BTreeSet<Path>>, KubeError> {
    let kind = GroupVersionKind::gvk(API_GROUP, "v1beta1", "ServiceNetworkEndpointGroup");
    let resource = ApiResource::from_gvk_with_plural(&kind, PLURAL);
    let api: kube::Api<DynamicObject> =
        kube::Api::namespaced_with(client.inner(), &service.namespace, &resource);
    let of_service = format!("{API_GROUP}/service-name={}", service.name);
    let selection = ListParams::default().labels(&of_service);
    let objects = match client.call(api.list(&selection)).await {
        Err(KubeError::Gone | KubeError::Forbidden(_)) => return Ok(None),
        objects => objects?,
    };

    let mut groups = BTreeSet::new();
    for object in objects {
        let status = GkeStatus::deserialize(&object.data["status"]).unwrap_or_default();
        let reported = status.network_endpoint_groups.into_iter();
        groups.extend(reported.map(|group| group.self_link));
    }
    Ok(Some(groups))
}
