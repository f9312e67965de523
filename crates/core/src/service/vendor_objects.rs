//! Lets go of the objects that the vendor's controller kept beside a Service.

use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;

use super::profile::VendorObjects;
use crate::k8s::client::{KubeClient, KubeError};
use crate::k8s::service::Service;

/// Removes the vendor's finalizer from them, so that Kubernetes collects them with the Service.
pub(super) async fn let_go(
    client: &KubeClient,
    service: &Service,
    kind: &VendorObjects,
) -> Result<(), KubeError> {
    let gvk = GroupVersionKind::gvk(kind.group, kind.version, kind.kind);
    let resource = ApiResource::from_gvk_with_plural(&gvk, kind.plural);
    let api =
        Api::<DynamicObject>::namespaced_with(client.inner(), &service.name().namespace, &resource);
    let selection = ListParams::default().labels(kind.label_selector);
    let objects = match client.call(api.list(&selection)).await {
        Err(KubeError::Gone) => return Ok(()),
        Err(KubeError::Forbidden(why)) => {
            tracing::warn!("leaving the vendor's objects behind: {why}");
            return Ok(());
        }
        objects => objects?,
    };
    for object in objects {
        if object
            .owner_references()
            .iter()
            .all(|owner| owner.uid != service.uid())
        {
            continue;
        }
        let mut finalizers = object.finalizers().to_vec();
        finalizers.retain(|name| name != kind.finalizer);
        let patch = Patch::Merge(json!({
            "metadata": {"resourceVersion": object.resource_version(), "finalizers": finalizers},
        }));
        client
            .write(api.patch(&object.name_any(), &PatchParams::default(), &patch))
            .await?;
    }
    Ok(())
}
