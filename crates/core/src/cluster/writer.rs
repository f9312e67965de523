//! Every call that a pass makes to Kubernetes.

use std::time::Duration;

use k8s_openapi::api::core::v1 as api;
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use kube::api::{
    ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams, PostParams,
};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::service::Service;
use super::{FIELD_MANAGER, patch};
use crate::fence::Fence;
use crate::identity::ObjectName;
use crate::problem::Reason;
use crate::provider::Profile;
use crate::text::{shortened, with_causes};

const DEADLINE: Duration = Duration::from_secs(15);
const CALLS_IN_FLIGHT: usize = 16;
/// The server refuses a longer one.
const LONGEST_NOTE: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum KubeError {
    #[error("the object has changed since it was read")]
    Stale,
    #[error("it does not exist")]
    Gone,
    #[error("Kubernetes: {0}")]
    Forbidden(String),
    #[error("Kubernetes: {0}")]
    Failed(String),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Part {
    Metadata,
    Status,
}

pub(crate) fn patch_params() -> PatchParams {
    PatchParams {
        field_manager: Some(FIELD_MANAGER.into()),
        ..Default::default()
    }
}

pub(crate) struct Writer {
    client: Client,
    profile: &'static Profile,
    fence: Fence,
    slots: Semaphore,
}

impl Writer {
    pub(crate) fn new(client: Client, profile: &'static Profile, fence: Fence) -> Self {
        Self {
            client,
            profile,
            fence,
            slots: Semaphore::new(CALLS_IN_FLIGHT),
        }
    }

    /// Reads past the cache.
    pub(crate) async fn get(&self, name: &ObjectName) -> Result<Service, KubeError> {
        let service = self.call(self.services(name).get(&name.name)).await?;
        Ok(Service::from_api(service, self.profile))
    }

    /// Succeeds only on the very version that `service` is a copy of.
    pub(crate) async fn patch(
        &self,
        service: &Service,
        part: Part,
        mut patch: Value,
    ) -> Result<Service, KubeError> {
        patch["metadata"]["resourceVersion"] = json!(service.version.0);
        let (services, name) = (self.services(&service.name), &service.name.name);
        let params = patch_params();
        let patch = Patch::Strategic(patch);
        let patched = self.write(async {
            match part {
                Part::Metadata => services.patch(name, &params, &patch).await,
                Part::Status => services.patch_status(name, &params, &patch).await,
            }
        });
        Ok(Service::from_api(patched.await?, self.profile))
    }

    /// A pod that has gone, or been replaced under its name, is passed over.
    pub(crate) async fn open_gate(
        &self,
        pod: &ObjectName,
        uid: &str,
        gate: &str,
    ) -> Result<(), KubeError> {
        let open = json!({"type": gate, "status": "True", "reason": "TargetHealthy", "lastTransitionTime": patch::now()});
        let patch =
            Patch::Strategic(json!({"metadata": {"uid": uid}, "status": {"conditions": [open]}}));
        let pods = Api::<api::Pod>::namespaced(self.client.clone(), &pod.namespace);
        match self
            .write(pods.patch_status(&pod.name, &patch_params(), &patch))
            .await
        {
            Ok(_) | Err(KubeError::Gone | KubeError::Stale) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Events are a courtesy: a failure is logged, and the pass goes on.
    pub(crate) async fn event(&self, regarding: api::ObjectReference, reason: Reason, note: &str) {
        let [namespace, name] =
            [&regarding.namespace, &regarding.name].map(|it| it.clone().unwrap_or_default());
        let controller = format!("trimtab.dev/{}", self.profile.name);
        let event = Event {
            metadata: ObjectMeta {
                generate_name: Some(format!("{name}-")),
                ..Default::default()
            },
            event_time: Some(MicroTime(jiff::Timestamp::now())),
            type_: Some(
                if reason.is_problem() {
                    "Warning"
                } else {
                    "Normal"
                }
                .to_owned(),
            ),
            action: Some("Reconcile".to_owned()),
            reason: Some(reason.as_str().to_owned()),
            note: Some(shortened(note, LONGEST_NOTE)),
            reporting_controller: Some(controller.clone()),
            reporting_instance: Some(controller),
            regarding: Some(regarding),
            ..Default::default()
        };
        let events = Api::<Event>::namespaced(self.client.clone(), &namespace);
        if let Err(error) = self
            .write(events.create(&PostParams::default(), &event))
            .await
        {
            tracing::warn!(namespace, name, "cannot record an event: {error}");
        }
    }

    /// Their finalizer would otherwise hold them, and their namespace, for ever.
    pub(crate) async fn remove_vendor_objects(&self, service: &Service) -> Result<(), KubeError> {
        for kind in self.profile.vendor_objects {
            let gvk = GroupVersionKind::gvk(kind.group, kind.version, kind.kind);
            let resource = ApiResource::from_gvk_with_plural(&gvk, kind.plural);
            let api = Api::<DynamicObject>::namespaced_with(
                self.client.clone(),
                &service.name.namespace,
                &resource,
            );
            let objects = match self
                .call(api.list(&ListParams::default().labels(kind.label_selector)))
                .await
            {
                Err(KubeError::Gone) => continue,
                Err(KubeError::Forbidden(why)) => {
                    tracing::warn!(service = %service.name, "leaving the vendor's objects behind: {why}");
                    continue;
                }
                objects => objects?,
            };
            let is_ours = |object: &DynamicObject| {
                object
                    .owner_references()
                    .iter()
                    .any(|it| it.uid == service.uid)
            };
            for object in objects.into_iter().filter(is_ours) {
                let others: Vec<_> = object
                    .finalizers()
                    .iter()
                    .filter(|name| *name != kind.finalizer)
                    .collect();
                let patch = json!({"metadata": {"resourceVersion": object.resource_version(), "finalizers": others}});
                // Without the finalizer, Kubernetes collects it when the Service goes.
                self.write(api.patch(
                    &object.name_any(),
                    &PatchParams::default(),
                    &Patch::Merge(patch),
                ))
                .await?;
            }
        }
        Ok(())
    }

    fn services(&self, name: &ObjectName) -> Api<api::Service> {
        Api::namespaced(self.client.clone(), &name.namespace)
    }

    pub(crate) async fn write<T>(
        &self,
        call: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, KubeError> {
        self.call(async {
            self.fence.pass().await;
            call.await
        })
        .await
    }

    pub(crate) async fn call<T>(
        &self,
        call: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, KubeError> {
        let _slot = self.slots.acquire().await;
        match timeout(DEADLINE, Box::pin(call)).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(kube::Error::Api(status))) if status.code == 404 => Err(KubeError::Gone),
            Ok(Err(kube::Error::Api(status))) if status.code == 409 => Err(KubeError::Stale),
            Ok(Err(kube::Error::Api(status))) if status.code == 403 => {
                Err(KubeError::Forbidden(status.message))
            }
            Ok(Err(kube::Error::Api(status))) => Err(KubeError::Failed(format!(
                "{} {}",
                status.code, status.message
            ))),
            Ok(Err(error)) => Err(KubeError::Failed(with_causes(&error))),
            Err(_) => Err(KubeError::Failed(format!("no answer within {DEADLINE:?}"))),
        }
    }
}
