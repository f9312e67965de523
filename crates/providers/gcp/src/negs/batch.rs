//! Edits of a backend service's list of backends. Those that wait together cost one write.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use serde_json::{Value, json};
use tokio::sync::{Mutex, oneshot};
use trimtab_core::cloud::{CloudError, ErrorKind};

use super::attachment::Attachment;
use crate::api::json::{items, path};
use crate::api::{Api, Call};
use crate::names::Path;

pub(crate) fn operation(service: &Path, is_patch: bool) -> &'static str {
    match (service.part("regions").is_some(), is_patch) {
        (true, true) => "regionBackendServices.patch",
        (true, false) => "regionBackendServices.get",
        (false, true) => "backendServices.patch",
        (false, false) => "backendServices.get",
    }
}

pub(super) struct Edit {
    /// Unless `set` has them.
    pub(super) remove: BTreeSet<Path>,
    pub(super) set: Option<Attachment>,
}

impl Edit {
    /// Others' backends stay as raw JSON: dropping a field of theirs could undrain them.
    fn apply(&self, backends: &mut Vec<Value>) {
        let is_wanted = |group: &Path| {
            self.set
                .as_ref()
                .is_some_and(|set| set.backends.contains_key(group))
        };
        backends.retain(|backend| {
            is_wanted(&path(&backend["group"])) || !self.remove.contains(&path(&backend["group"]))
        });
        let Some(set) = &self.set else { return };
        for (group, settings) in &set.backends {
            match backends
                .iter_mut()
                .find(|backend| path(&backend["group"]) == *group)
            {
                Some(backend) => settings.write(backend, set.syncs_scaler),
                None => settings.write(backends.push_mut(json!({"group": group.url()})), true),
            }
        }
    }
}

type Waiter = (Edit, oneshot::Sender<Result<(), CloudError>>);

#[derive(Default)]
struct Queue {
    waiting: Mutex<Vec<Waiter>>,
    writing: Mutex<()>,
}

#[derive(Default)]
pub(super) struct Batches(Mutex<BTreeMap<Path, Weak<Queue>>>);

impl Batches {
    pub(super) async fn apply(
        &self,
        api: &Api,
        service: &Path,
        edit: Edit,
    ) -> Result<(), CloudError> {
        let mut queues = self.0.lock().await;
        queues.retain(|_, queue| queue.strong_count() > 0);
        let queue = queues
            .get(service)
            .and_then(Weak::upgrade)
            .unwrap_or_default();
        queues.insert(service.clone(), Arc::downgrade(&queue));
        drop(queues);

        let (sender, mut outcome) = oneshot::channel();
        queue.waiting.lock().await.push((edit, sender));
        let _writing = queue.writing.lock().await;
        if let Ok(done_by_another) = outcome.try_recv() {
            return done_by_another;
        }
        let (edits, senders): (Vec<_>, Vec<_>) = std::mem::take(&mut *queue.waiting.lock().await)
            .into_iter()
            .unzip();
        let together = write(api, service, &edits).await;
        // One Service's bad edit must not fail the others.
        let is_someones_fault = edits.len() > 1
            && together
                .as_ref()
                .is_err_and(|it| matches!(it.kind(), ErrorKind::Rejected | ErrorKind::NotFound));
        for (edit, sender) in edits.iter().zip(senders) {
            let result = if is_someones_fault {
                write(api, service, std::slice::from_ref(edit)).await
            } else {
                together.clone()
            };
            // A waiter that is gone has no use for it.
            let _ = sender.send(result);
        }
        outcome.await.unwrap_or_else(|_| {
            Err(CloudError::new(
                ErrorKind::Uncertain,
                "the write was cut off",
            ))
        })
    }
}

async fn write(api: &Api, service: &Path, edits: &[Edit]) -> Result<(), CloudError> {
    let is_there = AtomicBool::new(false);
    let found = &is_there;
    let patch = |live: Value| async move {
        found.store(true, Ordering::Relaxed);
        let mut backends: Vec<_> = items(&live["backends"]).cloned().collect();
        edits.iter().for_each(|edit| edit.apply(&mut backends));
        // An empty list is sent as such: left out, it would remove nothing.
        let body = json!({"backends": backends, "fingerprint": live["fingerprint"]});
        api.write(Call::patch(operation(service, true), service, &body))
            .await
    };
    let only_removes = edits.iter().all(|edit| edit.set.is_none());
    match api
        .with_fingerprint(operation(service, false), service, patch)
        .await
    {
        // A backend service that is gone holds no backends.
        Err(error)
            if error.kind() == ErrorKind::NotFound && only_removes && !is_there.into_inner() =>
        {
            Ok(())
        }
        outcome => outcome,
    }
}
