//! Every write to Kubernetes. Each succeeds only on the object that it was made for.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::{ApiResource, DeleteParams, DynamicObject, Patch, PatchParams, Preconditions};
use kube::{Api, ResourceExt};
use serde::Serialize;
use serde_json::json;
use tokio::time::Instant;
use trimtab_core::{ApiObject, Digest, GATEWAY_MANAGER, KubeClient, KubeError, ObjectName};

use crate::api::name_of;
use crate::fields;

/// After this, an apply that Kubernetes has refused is sent again. A quota may have been raised.
const REFUSAL_MEMORY: Duration = Duration::from_secs(30);
/// For this long, a cache that does not show an apply yet is taken to be behind.
const WATCH_LAG: Duration = Duration::from_secs(2);
/// No object has this version, so an apply with it can only create.
const NO_VERSION: &str = "1";

/// What an apply needs.
#[derive(Debug)]
pub(crate) enum Need {
    /// The cached object is as desired.
    Nothing,
    /// The apply has been sent, and the cache has yet to show it.
    Wait,
    Write,
    /// Kubernetes has just refused this very apply.
    Refused(KubeError),
}

/// An apply that need not be sent again while neither side changes.
struct Attempt {
    desired: Digest,
    version_before: Option<String>,
    /// The version after it, or the refusal.
    outcome: Result<Option<String>, KubeError>,
    at: Instant,
}

type Attempts = BTreeMap<(String, ObjectName), Attempt>;

pub(crate) struct Writer<'a> {
    client: &'a KubeClient,
    attempts: Mutex<Attempts>,
}

impl<'a> Writer<'a> {
    pub(crate) fn new(client: &'a KubeClient) -> Self {
        Self {
            client,
            attempts: Mutex::default(),
        }
    }

    fn attempts(&self) -> MutexGuard<'_, Attempts> {
        self.attempts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn need<K: ApiObject + Serialize>(&self, desired: &K, live: Option<&K>) -> Need {
        if live.is_some_and(|live| fields::is_applied(desired, live)) {
            return Need::Nothing;
        }
        let version = live.and_then(ResourceExt::resource_version);
        let attempts = self.attempts();
        let last = attempts.get(&attempt_key(desired));
        let Some(last) = last.filter(|last| last.desired == digest(desired)) else {
            return Need::Write;
        };
        let is_unchanged = last.version_before == version;
        match &last.outcome {
            // The server has stored some value in another form than it was given in.
            Ok(version_after) if *version_after == version => Need::Nothing,
            Ok(_) if is_unchanged && last.at.elapsed() < WATCH_LAG => Need::Wait,
            Err(refusal) if is_unchanged && last.at.elapsed() < REFUSAL_MEMORY => {
                Need::Refused(refusal.clone())
            }
            _ => Need::Write,
        }
    }

    /// Whether an apply has changed the object within this time, which must be short.
    pub(crate) fn has_applied_within<K: ApiObject>(&self, object: &K, time: Duration) -> bool {
        let attempts = self.attempts();
        let last = attempts.get(&attempt_key(object));
        last.is_some_and(|last| last.outcome.is_ok() && last.at.elapsed() < time)
    }

    /// Changes the very object that `live` is a copy of. Without one, it creates the object.
    pub(crate) async fn apply<K: ApiObject + Serialize + Clone>(
        &self,
        desired: &K,
        live: Option<&K>,
    ) -> Result<(), KubeError> {
        let mut body = desired.clone();
        match live {
            Some(live) => body.meta_mut().uid = live.uid(),
            None => body.meta_mut().resource_version = Some(NO_VERSION.to_owned()),
        }
        let name = name_of(desired.meta());
        let api = self.api(&ApiResource::erase::<K>(&()), &name);
        let params = PatchParams::apply(GATEWAY_MANAGER).force();
        let patch = Patch::Apply(json!(body));
        let outcome = match self
            .client
            .write(api.patch(&name.name, &params, &patch))
            .await
        {
            Ok(applied) => {
                tracing::info!("applied the {} {name}", K::kind(&()));
                Ok(applied.resource_version())
            }
            Err(refusal @ (KubeError::Invalid(_) | KubeError::Forbidden(_))) => {
                tracing::warn!("cannot apply the {} {name}: {refusal}", K::kind(&()));
                Err(refusal)
            }
            Err(error) => return Err(error),
        };
        let attempt = Attempt {
            desired: digest(desired),
            version_before: live.and_then(ResourceExt::resource_version),
            outcome: outcome.clone(),
            at: Instant::now(),
        };
        let mut attempts = self.attempts();
        attempts.retain(|_, attempt| attempt.at.elapsed() < REFUSAL_MEMORY);
        attempts.insert(attempt_key(desired), attempt);
        outcome.map(drop)
    }

    /// Sets the fields that `changes` has, on the version of the object that was read.
    pub(crate) async fn patch_metadata<K: ApiObject>(
        &self,
        object: &K,
        mut changes: ObjectMeta,
    ) -> Result<(), KubeError> {
        changes.resource_version = object.resource_version();
        let name = name_of(object.meta());
        let api = self.api(&ApiResource::erase::<K>(&()), &name);
        let patch = Patch::Merge(json!({"metadata": changes}));
        let params = merge_params();
        self.client
            .write(api.patch(&name.name, &params, &patch))
            .await?;
        Ok(())
    }

    /// Sets the fields that `status` has, on the version of the object that was read.
    pub(crate) async fn patch_status(
        &self,
        kind: &ApiResource,
        metadata: &ObjectMeta,
        status: &impl Serialize,
    ) -> Result<(), KubeError> {
        let name = name_of(metadata);
        let api = self.api(kind, &name);
        let patch = Patch::Merge(json!({
            "metadata": {"resourceVersion": metadata.resource_version},
            "status": status,
        }));
        let params = merge_params();
        self.client
            .write(api.patch_status(&name.name, &params, &patch))
            .await?;
        Ok(())
    }

    /// Deletes the version of the object that was read.
    pub(crate) async fn delete<K: ApiObject>(&self, object: &K) -> Result<(), KubeError> {
        if object.meta().deletion_timestamp.is_some() {
            return Ok(());
        }
        let name = name_of(object.meta());
        let api = self.api(&ApiResource::erase::<K>(&()), &name);
        let params = DeleteParams::default().preconditions(Preconditions {
            uid: object.uid(),
            resource_version: object.resource_version(),
        });
        match self.client.write(api.delete(&name.name, &params)).await {
            Ok(_) => tracing::info!("deleted the {} {name}", K::kind(&())),
            Err(KubeError::Gone) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Replies are read as untyped objects, so that an odd status cannot fail a write.
    fn api(&self, kind: &ApiResource, name: &ObjectName) -> Api<DynamicObject> {
        match name.namespace.as_str() {
            "" => Api::all_with(self.client.inner(), kind),
            namespace => Api::namespaced_with(self.client.inner(), namespace, kind),
        }
    }
}

fn attempt_key<K: ApiObject>(object: &K) -> (String, ObjectName) {
    (K::kind(&()).into_owned(), name_of(object.meta()))
}

fn digest(object: &impl Serialize) -> Digest {
    Digest::of(&json!(object).to_string())
}

fn merge_params() -> PatchParams {
    PatchParams {
        field_manager: Some(GATEWAY_MANAGER.to_owned()),
        ..PatchParams::default()
    }
}
