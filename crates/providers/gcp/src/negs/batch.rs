//! Edits of a backend service's list of backends. Those that wait together cost one write.

use std::collections::BTreeSet;
use std::slice;

use serde::Serialize;
use tokio::sync::{Mutex, oneshot, watch};
use trimtab_core::cloud::{CloudError, ErrorKind, InUse};
use trimtab_core::{Mark, Marking};

use super::part::Attachment;
use crate::api::Api;
use crate::api::compute::Patch;
use crate::backend_services::{Attachable, Backend, is_neighbours};
use crate::names::Path;

/// Takes one Service's backends from what was observed to what is desired.
pub(super) struct Edit {
    /// The groups whose backends were observed to be the Service's.
    held: BTreeSet<Path>,
    desired: Attachment,
    mark: Option<Mark>,
}

impl Edit {
    pub(super) fn new(old: Option<&Attachment>, new: &Attachment, mark: Option<&Mark>) -> Self {
        let held = old.into_iter().flat_map(|old| old.backends.keys());
        Self {
            held: held.cloned().collect(),
            desired: new.clone(),
            mark: mark.cloned(),
        }
    }

    pub(super) fn removal(old: &Attachment) -> Self {
        let empty = Attachment::new(old.backend_service.clone(), old.owner.clone());
        Self::new(Some(old), &empty, None)
    }

    fn owns(&self, backend: &Backend) -> bool {
        match backend.marking() {
            Marking::Unmarked => self.held.contains(&backend.group),
            marking => marking.digest() == Some(self.desired.owner.digest()),
        }
    }

    fn wants(&self, backend: &Backend) -> bool {
        self.desired.backends.contains_key(&backend.group)
    }

    /// The plan was made from an earlier read, and someone else may have attached since.
    fn is_outdated(&self, backends: &[Backend]) -> bool {
        backends.iter().any(|backend| {
            let is_taken = self.wants(backend) && !self.owns(backend);
            is_taken || (self.desired.must_be_first && is_neighbours(backend, &self.desired.owner))
        })
    }

    fn apply(&self, backends: &mut Vec<Backend>) {
        backends.retain(|backend| self.wants(backend) || !self.owns(backend));
        for (group, capacity) in &self.desired.backends {
            let position = backends.iter().position(|backend| backend.group == *group);
            let backend = match position {
                Some(position) => &mut backends[position],
                None => backends.push_mut(Backend::new(group.clone(), capacity.clone())),
            };
            let scaler = backend.capacity.capacity_scaler;
            backend.capacity = capacity.clone();
            if !self.desired.syncs_scaler {
                backend.capacity.capacity_scaler = scaler;
            }
            backend.set_mark(self.mark.as_ref());
        }
    }
}

type Outcome = Result<(), CloudError>;

#[derive(Default)]
struct Queue {
    waiting: Mutex<Vec<(Edit, oneshot::Sender<Outcome>)>>,
    writing: Mutex<()>,
}

/// One queue for each backend service that is being edited.
#[derive(Default)]
pub(super) struct Batches(InUse<Path, Queue>);

impl Batches {
    /// Whoever gets the next turn writes the edits of all who wait.
    pub(super) async fn apply(&self, api: &Api, edit: Edit) -> Outcome {
        let path = edit.desired.backend_service.clone();
        let queue = self.0.join(path.clone()).await;
        let (sender, mut receiver) = oneshot::channel();
        queue.waiting.lock().await.push((edit, sender));

        let _turn = queue.writing.lock().await;
        if let Ok(outcome) = receiver.try_recv() {
            return outcome;
        }
        let waiting = std::mem::take(&mut *queue.waiting.lock().await);
        let (edits, senders): (Vec<_>, Vec<_>) = waiting.into_iter().unzip();
        let outcomes = write_all(api, &path, &edits).await;
        for (sender, outcome) in senders.into_iter().zip(outcomes) {
            // A waiter that is gone has no use for its outcome.
            let _ = sender.send(outcome);
        }
        let cut_off = || CloudError::new(ErrorKind::Uncertain, "the write was cut off");
        receiver.await.unwrap_or_else(|_| Err(cut_off()))
    }
}

/// If the API refuses the edits together, each is sent alone, so that one cannot fail the others.
async fn write_all(api: &Api, path: &Path, edits: &[Edit]) -> Vec<Outcome> {
    let error = match write(api, path, edits).await {
        Ok(outcomes) => return outcomes,
        Err(error) => error,
    };
    let is_refusal = matches!(error.kind(), ErrorKind::Rejected | ErrorKind::NotFound);
    if !is_refusal || edits.len() == 1 {
        return vec![Err(error); edits.len()];
    }
    let mut outcomes = Vec::new();
    for edit in edits {
        match write(api, path, slice::from_ref(edit)).await {
            Ok(outcome) => outcomes.extend(outcome),
            Err(error) => outcomes.push(Err(error)),
        }
    }
    outcomes
}

#[derive(Serialize)]
struct BackendList {
    /// An empty list is sent as such. If it were left out, the patch would remove nothing.
    backends: Vec<Backend>,
}

/// Returns the outcome of each edit, unless the write as a whole has failed.
async fn write(api: &Api, path: &Path, edits: &[Edit]) -> Result<Vec<Outcome>, CloudError> {
    let latest = watch::Sender::new(None);
    let patch = |live: Attachable| {
        let mut backends = live.spec.backends;
        let outcomes = apply_all(edits, &mut backends);
        let has_work = outcomes.iter().any(Result::is_ok);
        latest.send_replace(Some(outcomes));
        has_work.then_some(Patch {
            fingerprint: live.metadata.fingerprint,
            description: None,
            spec: BackendList { backends },
        })
    };
    let written = api.patch(path, patch).await;

    let only_removes = edits.iter().all(|edit| edit.desired.backends.is_empty());
    match (written, latest.send_replace(None)) {
        (Ok(()), outcomes) => Ok(outcomes.unwrap_or_default()),
        // A backend service that is gone holds no backends.
        (Err(error), None) if error.kind() == ErrorKind::NotFound && only_removes => {
            Ok(vec![Ok(()); edits.len()])
        }
        (Err(error), _) => Err(error),
    }
}

fn apply_all(edits: &[Edit], backends: &mut Vec<Backend>) -> Vec<Outcome> {
    let mut outcomes = Vec::new();
    for edit in edits {
        if edit.is_outdated(backends) {
            let why = "someone else has attached meanwhile";
            outcomes.push(Err(CloudError::new(ErrorKind::Unavailable, why)));
        } else {
            edit.apply(backends);
            outcomes.push(Ok(()));
        }
    }
    outcomes
}

#[cfg(test)]
mod tests {
    use trimtab_core::{ObjectName, Owner, Retention};

    use super::*;
    use crate::backend_services::Capacity;

    fn first_attach(cluster: &str, namespace: &str) -> Edit {
        let name = ObjectName::new(namespace, "negs.web");
        let owner = Owner::from_stored(cluster.parse().unwrap(), name);
        let mut attachment = Attachment::new(Path::of("shared"), owner.clone());
        let group = Path::of(&format!("{cluster}-{namespace}"));
        attachment.backends.insert(group, Capacity::default());
        attachment.must_be_first = true;
        let retention = Retention::None;
        Edit::new(None, &attachment, Some(&Mark { owner, retention }))
    }

    #[test]
    fn of_two_namespaces_that_attach_at_once_only_the_first_gets_in() {
        let edits = [
            first_attach("prod", "shop"),
            first_attach("prod", "blog"),
            first_attach("standby", "blog"),
        ];
        let mut backends = Vec::new();
        let outcomes = apply_all(&edits, &mut backends);
        let succeeded: Vec<bool> = outcomes.iter().map(Result::is_ok).collect();
        assert_eq!(succeeded, [true, false, true]);

        Edit::removal(&edits[0].desired).apply(&mut backends);
        let groups: Vec<&str> = backends.iter().map(|left| left.group.name()).collect();
        assert_eq!(groups, ["standby-blog"]);
    }
}
