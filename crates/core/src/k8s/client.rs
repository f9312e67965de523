//! Every call to Kubernetes, with a deadline, a bound on calls in flight, and the fence.

use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use kube::api::{GetParams, Patch, PatchParams, PostParams};
use kube::core::Request;
use kube::{Api, Client};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::timeout;

use super::FIELD_MANAGER;
use super::decode::decode;
use crate::cloud::{Fence, Priority};
use crate::model::identity::ObjectName;
use crate::model::problem::{Problem, Problems, Reason};
use crate::text::{shortened, with_causes};

const DEADLINE: Duration = Duration::from_secs(15);
const CALLS_IN_FLIGHT: usize = 16;
/// The server refuses an event with a longer note.
const LONGEST_NOTE: usize = 1024;

/// A kind of object as the API server sends it.
pub trait ApiObject: kube::Resource<DynamicType = ()> + DeserializeOwned + Send + 'static {}

impl<K: kube::Resource<DynamicType = ()> + DeserializeOwned + Send + 'static> ApiObject for K {}

/// A failed call to Kubernetes.
#[derive(Clone, Debug, thiserror::Error)]
pub enum KubeError {
    /// The precondition of a write has failed.
    #[error("the object has changed since it was read")]
    Stale,
    /// The object, or its whole kind, does not exist.
    #[error("it does not exist")]
    Gone,
    /// RBAC, a quota or an admission policy does not allow the call.
    #[error("Kubernetes: {0}")]
    Forbidden(String),
    /// The server will not take the object as it is.
    #[error("Kubernetes: {0}")]
    Invalid(String),
    /// Anything else, which may pass.
    #[error("Kubernetes: {0}")]
    Failed(String),
}

impl From<kube::Error> for KubeError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => match status.code {
                400 | 413 | 422 => Self::Invalid(status.message),
                403 => Self::Forbidden(status.message),
                404 => Self::Gone,
                409 => Self::Stale,
                code => Self::Failed(format!("{code} {}", status.message)),
            },
            other => Self::Failed(with_causes(&other)),
        }
    }
}

impl From<kube::core::request::Error> for KubeError {
    fn from(error: kube::core::request::Error) -> Self {
        Self::Failed(with_causes(&error))
    }
}

impl From<serde_json::Error> for KubeError {
    fn from(error: serde_json::Error) -> Self {
        Self::Failed(format!("cannot read the object: {error}"))
    }
}

impl From<KubeError> for Problems {
    fn from(error: KubeError) -> Self {
        Problem::cloud(error.to_string()).into()
    }
}

/// The part of an object that a patch is sent to.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Subresource {
    Main,
    Status,
}

/// The one client through which a process talks to Kubernetes.
pub struct KubeClient {
    pub(super) client: Client,
    /// The name under which events are reported.
    controller: String,
    fence: Fence,
    slots: Semaphore,
    /// All calls but those for backends queue here first, so at most one is ahead of such a call.
    others_queue: Mutex<()>,
}

impl KubeClient {
    /// `cloud` is the provider's name.
    pub fn new(client: Client, cloud: &str, fence: Fence) -> Self {
        Self {
            client,
            controller: format!("trimtab.dev/{cloud}"),
            fence,
            slots: Semaphore::new(CALLS_IN_FLIGHT),
            others_queue: Mutex::default(),
        }
    }

    /// The underlying client, for requests to pass to [`call`](Self::call) or
    /// [`write`](Self::write).
    pub fn inner(&self) -> Client {
        self.client.clone()
    }

    /// Reads an object past the caches.
    pub async fn get<K: ApiObject>(&self, name: &ObjectName) -> Result<K, KubeError> {
        let request = requests_for::<K>(name).get(&name.name, &GetParams::default())?;
        let json = self.call(self.client.request_text(request)).await?;
        Ok(decode(&json)?)
    }

    pub(crate) async fn patch<K: ApiObject>(
        &self,
        name: &ObjectName,
        subresource: Subresource,
        patch: &Patch<Value>,
    ) -> Result<K, KubeError> {
        let requests = requests_for::<K>(name);
        let params = PatchParams {
            field_manager: Some(FIELD_MANAGER.to_owned()),
            ..PatchParams::default()
        };
        let request = match subresource {
            Subresource::Main => requests.patch(&name.name, &params, patch)?,
            Subresource::Status => {
                requests.patch_subresource("status", &name.name, &params, patch)?
            }
        };
        let json = self.write(self.client.request_text(request)).await?;
        Ok(decode(&json)?)
    }

    /// Records an event. Events are a courtesy, so a failure is only logged.
    pub async fn record_event(&self, regarding: ObjectReference, reason: Reason, note: &str) {
        let namespace = regarding.namespace.clone().unwrap_or_default();
        let severity = if reason.is_problem() {
            "Warning"
        } else {
            "Normal"
        };
        let event = Event {
            metadata: ObjectMeta {
                generate_name: regarding.name.as_ref().map(|name| format!("{name}-")),
                ..ObjectMeta::default()
            },
            event_time: Some(MicroTime(jiff::Timestamp::now())),
            type_: Some(severity.to_owned()),
            action: Some("Reconcile".to_owned()),
            reason: Some(reason.as_str().to_owned()),
            note: Some(shortened(note, LONGEST_NOTE)),
            reporting_controller: Some(self.controller.clone()),
            reporting_instance: Some(self.controller.clone()),
            regarding: Some(regarding),
            ..Event::default()
        };
        let events = Api::<Event>::namespaced(self.inner(), &namespace);
        if let Err(error) = self
            .write(events.create(&PostParams::default(), &event))
            .await
        {
            tracing::warn!("cannot record an event: {error}");
        }
    }

    /// Sends a write, but only while this process holds the Lease.
    pub fn write<T>(
        &self,
        call: impl Future<Output = kube::Result<T>>,
    ) -> impl Future<Output = Result<T, KubeError>> {
        let call = Box::pin(call);
        self.send(async {
            self.fence.pass().await;
            call.await
        })
    }

    /// Sends a request that writes nothing.
    pub fn call<T>(
        &self,
        call: impl Future<Output = kube::Result<T>>,
    ) -> impl Future<Output = Result<T, KubeError>> {
        // Unboxed, it would take its room several times over in the future of every caller.
        self.send(Box::pin(call))
    }

    async fn send<T>(&self, call: impl Future<Output = kube::Result<T>>) -> Result<T, KubeError> {
        let first_of_the_others = Priority::wait_behind_others(&self.others_queue).await;
        let _slot = self.slots.acquire().await;
        drop(first_of_the_others);
        match timeout(DEADLINE, call).await {
            Ok(answer) => Ok(answer?),
            Err(_) => Err(KubeError::Failed(format!("no answer within {DEADLINE:?}"))),
        }
    }
}

fn requests_for<K: ApiObject>(name: &ObjectName) -> Request {
    Request::new(K::url_path(&(), Some(&name.namespace)))
}
