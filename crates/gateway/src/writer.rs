//! Every call to Kubernetes but the watches.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::kind::Kind;
use kube::api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};
use trimtab_core::GATEWAY_MANAGER;
use trimtab_core::ObjectName;
use trimtab_core::cloud::Fence;
use trimtab_core::text::{one_line, with_causes};

use crate::LONGEST_REST;
use crate::api::{GATEWAY, Object, name_of, resource};
use crate::fields::is_applied;

const DEADLINE: Duration = Duration::from_secs(15);
/// How long the reconciler is given to notice a change. A Service has no generation to tell it by.
const NOTICE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub(crate) enum Failure {
    /// Kubernetes will not take the object as it is.
    Refused(String),
    /// For a quota, a policy or a lack of rights.
    Forbidden(String),
    /// The cache is behind, or the server did not answer. It has been logged if need be.
    Passing,
}

/// An apply that need not be sent again while neither side changes.
struct Attempt {
    desired: Value,
    version: Option<String>,
    refusal: Option<Failure>,
    /// When this was first wanted.
    at: Instant,
}

pub(crate) struct Writer {
    client: Client,
    fence: Fence,
    attempts: Mutex<BTreeMap<(&'static str, ObjectName), Attempt>>,
}

impl Writer {
    pub(crate) fn new(client: Client, fence: Fence) -> Self {
        Self {
            client,
            fence,
            attempts: Mutex::default(),
        }
    }

    /// Succeeds only on the very object that `live` is a copy of, or, without one, by creating it.
    pub(crate) async fn apply(
        &self,
        kind: Kind,
        name: &ObjectName,
        desired: Value,
        live: Option<&DynamicObject>,
    ) -> Result<(), Failure> {
        if live.is_some_and(|live| is_applied(&desired, live)) {
            return Ok(());
        }
        let (key, mut version) = (
            (kind.kind, name.clone()),
            live.and_then(ResourceExt::resource_version),
        );
        let mut attempts = self.attempts.lock().await;
        attempts.retain(|_, it| it.at.elapsed() < LONGEST_REST);
        if let Some(last) = attempts
            .get(&key)
            .filter(|it| it.desired == desired && it.version == version)
        {
            return last.refusal.clone().map_or(Ok(()), Err);
        }
        let at = attempts
            .get(&key)
            .filter(|it| it.desired == desired)
            .map_or_else(Instant::now, |it| it.at);
        drop(attempts);

        let mut body = desired.clone();
        match live {
            Some(live) => body["metadata"]["uid"] = json!(live.uid()),
            // No object has this version, so one that the cache has not seen yet is left alone.
            None => body["metadata"]["resourceVersion"] = json!("1"),
        }
        let params = PatchParams::apply(GATEWAY_MANAGER).force();
        let refusal = match self
            .write(
                name,
                self.api(kind, name)
                    .patch(&name.name, &params, &Patch::Apply(body)),
            )
            .await
        {
            Ok(applied) => {
                tracing::info!(object = %name, "applied a Gateway's {}", kind.kind);
                version = applied.resource_version();
                None
            }
            Err(Failure::Passing) => return Err(Failure::Passing),
            Err(refusal) => Some(refusal),
        };
        self.attempts.lock().await.insert(
            key,
            Attempt {
                desired,
                version,
                refusal: refusal.clone(),
                at,
            },
        );
        refusal.map_or(Ok(()), Err)
    }

    pub(crate) async fn has_just_changed(&self, kind: Kind, name: &ObjectName) -> bool {
        self.attempts
            .lock()
            .await
            .get(&(kind.kind, name.clone()))
            .is_some_and(|it| it.refusal.is_none() && it.at.elapsed() < NOTICE)
    }

    /// Only the very version that was read.
    pub(crate) async fn delete(&self, kind: Kind, object: &DynamicObject) -> Result<(), Failure> {
        if object.metadata.deletion_timestamp.is_some() {
            return Ok(());
        }
        let preconditions = Some(Preconditions {
            uid: object.uid(),
            resource_version: object.resource_version(),
        });
        let (name, params) = (
            name_of(&object.metadata),
            DeleteParams {
                preconditions,
                ..Default::default()
            },
        );
        self.write(&name, self.api(kind, &name).delete(&name.name, &params))
            .await?;
        tracing::info!(object = %name, "deleted a Gateway's {}", kind.kind);
        Ok(())
    }

    /// Sets these fields of the status, unless it has them already.
    pub(crate) async fn set_status<S>(
        &self,
        object: &Object<S>,
        status: Value,
    ) -> Result<(), Failure> {
        let is_there = |(field, value): (&String, &Value)| {
            object.status[field] == *value
                || (*value == json!([]) && object.status[field].is_null())
        };
        if status.as_object().into_iter().flatten().all(is_there) {
            return Ok(());
        }
        let patch = Patch::Merge(
            json!({"metadata": {"resourceVersion": object.metadata.resource_version}, "status": status}),
        );
        let params = PatchParams {
            field_manager: Some(GATEWAY_MANAGER.to_owned()),
            ..Default::default()
        };
        self.write(
            &object.name,
            self.api(object.kind, &object.name)
                .patch_status(&object.name.name, &params, &patch),
        )
        .await
        .map(drop)
    }

    /// Reads past the cache.
    pub(crate) async fn has_gateway(&self, name: &ObjectName, uid: &str) -> Result<bool, Failure> {
        let all = call(
            name,
            self.api(GATEWAY, name)
                .list_metadata(&ListParams::default()),
        )
        .await?;
        Ok(all.iter().any(|it| it.metadata.uid.as_deref() == Some(uid)))
    }

    fn api(&self, kind: Kind, name: &ObjectName) -> Api<DynamicObject> {
        match name.namespace.as_str() {
            "" => Api::all_with(self.client.clone(), &resource(kind)),
            namespace => Api::namespaced_with(self.client.clone(), namespace, &resource(kind)),
        }
    }

    async fn write<T>(
        &self,
        name: &ObjectName,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, Failure> {
        self.fence.pass().await;
        call(name, request).await
    }
}

async fn call<T>(
    name: &ObjectName,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, Failure> {
    let (code, why) = match timeout(DEADLINE, Box::pin(request)).await {
        Ok(Ok(answer)) => return Ok(answer),
        Ok(Err(kube::Error::Api(status))) if matches!(status.code, 404 | 409) => {
            return Err(Failure::Passing);
        }
        Ok(Err(kube::Error::Api(status))) => (Some(status.code), one_line(&status.message, 1000)),
        Ok(Err(error)) => (None, with_causes(&error)),
        Err(elapsed) => (None, elapsed.to_string()),
    };
    tracing::warn!(object = %name, "Kubernetes: {why}");
    Err(match code {
        Some(403) => Failure::Forbidden(why),
        Some(400 | 413 | 422) => Failure::Refused(why),
        // An apply that does not fit the schema.
        Some(500) if why.contains("typed patch") => Failure::Refused(why),
        _ => Failure::Passing,
    })
}
