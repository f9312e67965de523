//! Watches for a companion, and gives each object that concerns it a task.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::select_all;
use futures::{Stream, StreamExt, stream};
use kube::api::{DynamicObject, ListParams, Patch};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::task::{self, Cue};
use super::{Companion, Kind, Object, Rehearsal};
use crate::apply::KeyedLocks;
use crate::cluster::watch::{PAGE_SIZE, Watches};
use crate::cluster::writer::{KubeError, Writer, patch_params};
use crate::controller::Settings;
use crate::identity::ObjectName;
use crate::problem::{Problem, Problems};
use crate::text::with_causes;

/// How often a kind that is not served, such as one without its CRD, is asked for again.
const KIND_POLL: Duration = Duration::from_secs(5);

/// Live reads of Kubernetes, and patches of a status.
#[derive(Clone)]
pub struct Cluster {
    pub(super) client: Client,
    pub(super) writer: Arc<Writer>,
}

impl From<KubeError> for Problems {
    fn from(error: KubeError) -> Self {
        Problem::cloud(error.to_string()).into()
    }
}

impl Cluster {
    pub(crate) fn new(client: Client, writer: Arc<Writer>) -> Self {
        Self { client, writer }
    }

    pub(super) fn api(&self, kind: Kind, namespace: Option<&str>) -> Api<DynamicObject> {
        match namespace {
            Some(namespace) => {
                Api::namespaced_with(self.client.clone(), namespace, &kind.resource())
            }
            None => Api::all_with(self.client.clone(), &kind.resource()),
        }
    }

    /// `None` if the object, or its kind, does not exist.
    pub async fn get(&self, kind: Kind, name: &ObjectName) -> Result<Option<Object>, KubeError> {
        match self
            .writer
            .call(self.api(kind, Some(&name.namespace)).get(&name.name))
            .await
        {
            Err(KubeError::Gone) => Ok(None),
            found => found.map(|object| Some(Object(object))),
        }
    }

    /// Empty if the kind does not exist.
    pub async fn list(
        &self,
        kind: Kind,
        namespace: Option<&str>,
        labels: &str,
    ) -> Result<Vec<Object>, KubeError> {
        match self
            .writer
            .call(
                self.api(kind, namespace)
                    .list(&ListParams::default().labels(labels)),
            )
            .await
        {
            Err(KubeError::Gone) => Ok(Vec::new()),
            found => Ok(found?.into_iter().map(Object).collect()),
        }
    }

    /// Sets one condition and leaves the others.
    pub async fn set_condition(
        &self,
        kind: Kind,
        object: &Object,
        condition: Value,
    ) -> Result<(), KubeError> {
        let others = object
            .conditions()
            .iter()
            .filter(|other| other["type"] != condition["type"])
            .cloned();
        let conditions: Vec<_> = others.chain([condition.clone()]).collect();
        self.patch(kind, object, json!({"status": {"conditions": conditions}}))
            .await
            .map(drop)
    }

    /// A merge patch of the metadata or the status, on the very version that was read.
    pub(super) async fn patch(
        &self,
        kind: Kind,
        object: &Object,
        mut patch: Value,
    ) -> Result<Object, KubeError> {
        patch["metadata"]["resourceVersion"] = object.0.metadata.resource_version.clone().into();
        let ObjectName { namespace, name } = object.name();
        let (api, is_status) = (
            self.api(kind, Some(&namespace)),
            patch.get("status").is_some(),
        );
        let (params, patch) = (patch_params(), Patch::Merge(patch));
        let write = async {
            if is_status {
                api.patch_status(&name, &params, &patch).await
            } else {
                api.patch(&name, &params, &patch).await
            }
        };
        self.writer.write(write).await.map(Object)
    }

    /// Every object of a kind as it appears, changes or goes, from whenever the kind is served.
    fn changes(&self, kind: Kind) -> impl Stream<Item = Object> + use<> {
        let (cluster, api) = (self.clone(), self.api(kind, None));
        let served = async move {
            let mut has_said = false;
            while let Err(error) = cluster
                .writer
                .call(api.list_metadata(&ListParams::default().limit(1)))
                .await
            {
                if !std::mem::replace(&mut has_said, true) {
                    tracing::info!(
                        "{} are not served until they can be listed: {error}",
                        kind.plural
                    );
                }
                sleep(KIND_POLL).await;
            }
            watcher(api, watcher::Config::default().page_size(PAGE_SIZE)).default_backoff()
        };
        stream::once(served).flatten().filter_map(move |event| {
            std::future::ready(match event {
                Ok(Event::InitApply(object) | Event::Apply(object) | Event::Delete(object)) => {
                    Some(Object(object))
                }
                Ok(Event::Init | Event::InitDone) => None,
                Err(error) => {
                    tracing::warn!("cannot watch {}: {}", kind.plural, with_causes(&error));
                    None
                }
            })
        })
    }
}

/// Handed to a provider once its process leads.
#[derive(Clone)]
pub struct Runner {
    pub(crate) cluster: Cluster,
    pub(crate) settings: Settings,
    pub(crate) watches: Arc<Watches>,
    pub(crate) lanes: Arc<KeyedLocks>,
    pub(crate) resyncs: watch::Receiver<Instant>,
    /// Given for the verb `plan`.
    pub(crate) rehearsal: Option<Arc<Rehearsal>>,
    pub(crate) stop: CancellationToken,
}

impl Runner {
    /// Returns once the controller is stopping and the steps under way have ended.
    pub async fn run<C: Companion>(mut self, companion: C) {
        if let Some(rehearsal) = &self.rehearsal {
            return rehearsal.run(&companion, &self).await;
        }
        let (companion, charter) = (Arc::new(companion), C::CHARTER);
        let mut own = pin!(self.cluster.changes(charter.kind));
        let related = companion.related().into_iter();
        let related = related.map(|it| {
            self.cluster
                .changes(it.kind)
                .map(move |object| (it.concerns)(&object))
                .boxed()
        });
        let mut related = select_all(related.chain([stream::pending().boxed()]));
        let mut nodes = self.watches.nodes.subscribe();
        let (mut cues, mut tasks) = (
            BTreeMap::<ObjectName, mpsc::UnboundedSender<Cue>>::new(),
            JoinSet::new(),
        );
        loop {
            let (whom, cue) = tokio::select! {
                () = self.stop.cancelled() => break,
                Some(object) = own.next() => {
                    let name = object.name();
                    if task::concerns(&*companion, &object) && !cues.contains_key(&name) {
                        let (sender, receiver) = mpsc::unbounded_channel();
                        cues.insert(name.clone(), sender);
                        tasks.spawn(task::run(Arc::clone(&companion), self.clone(), name, receiver));
                        continue;
                    }
                    (Some(name), Cue::Seen(object.fingerprint()))
                }
                Some(whom) = related.next() => (whom, Cue::Change),
                _ = nodes.changed(), if charter.follows_nodes => (None, Cue::Change),
                _ = self.resyncs.changed() => (None, Cue::Resync(*self.resyncs.borrow())),
                Some(ended) = tasks.join_next() => {
                    match ended {
                        // A cue that came as the task was ending may be for a new object of that name.
                        Ok((name, receiver)) if !receiver.is_empty() => {
                            tasks.spawn(task::run(Arc::clone(&companion), self.clone(), name, receiver));
                        }
                        Ok((name, _)) => drop(cues.remove(&name)),
                        Err(error) => {
                            tracing::error!("a pass failed unexpectedly, and starts over with the next change: {error}");
                            cues.retain(|_, sender| !sender.is_closed());
                        }
                    }
                    continue;
                }
            };
            let senders: Vec<_> = whom.map_or_else(
                || cues.values().collect(),
                |name| Vec::from_iter(cues.get(&name)),
            );
            for sender in senders {
                // A task that has ended is dealt with above.
                let _ = sender.send(cue);
            }
        }
        while tasks.join_next().await.is_some() {}
    }
}
