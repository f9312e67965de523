//! Every write is an operation, which takes effect when its time has come.

use std::time::Instant;

use serde_json::{Value, json};

use crate::project::{Effect, PROJECT, Pending, Project, link};
use crate::refusal::{Checked, Refusal, forbidden, require};
use crate::target::Target;

impl Project {
    pub(crate) fn write(
        &mut self,
        target: &Target,
        body: Value,
        failure: Option<&str>,
    ) -> Result<Value, Refusal> {
        let request_id = target.parameter("requestId");
        let is_uuid = request_id.is_none_or(|id| id.len() == 36);
        require(is_uuid, "Invalid value for field 'requestId'")?;
        if let Some(first) = request_id.and_then(|id| self.operations.get(self.requests.get(id)?)) {
            return Ok(first.clone());
        }
        if self.host_is_read_only && target.project != PROJECT {
            let permission = format!("compute.{}.{}", target.kind, target.method);
            return Err(forbidden(&permission));
        }
        let failure = failure.map(|message| Refusal::new(503, "internalError", message));
        let (work, failure) = match self.begin(target, body) {
            Ok(work) => (Some(work), failure),
            Err(refusal) if self.refuses_late => (None, Some(refusal)),
            Err(refusal) => return Err(refusal),
        };

        let name = format!("operation-{}", self.next());
        let path = format!("{}/operations/{name}", target.parent);
        let mut operation = json!({
            "name": name,
            "selfLink": link(&path),
            "status": "RUNNING",
            "operationType": target.method,
        });
        if let Some(id) = request_id {
            operation["clientOperationId"] = json!(id);
            self.requests.insert(id.to_owned(), path.clone());
        }
        self.operations.insert(path.clone(), operation.clone());
        self.pending.push(Pending {
            operation: path,
            due: Instant::now() + self.operation_time,
            work,
            failure,
        });
        Ok(operation)
    }

    pub(crate) fn due(&self, operation: &str) -> Option<Instant> {
        let mut all = self.pending.iter();
        Some(all.find(|pending| pending.operation == operation)?.due)
    }

    /// A change of a group's endpoints does not stand in the way of referring to the group.
    pub(crate) fn require_ready(&self, path: &str, as_reference: bool) -> Checked {
        for (busy, effect) in self.pending.iter().flat_map(|pending| &pending.work) {
            let moves_endpoints = matches!(effect, Effect::Attach(_) | Effect::Detach(_));
            if busy == path && !(as_reference && moves_endpoints) {
                let message = format!("The resource '{path}' is not ready");
                return Err(Refusal::new(400, "resourceNotReady", message));
            }
        }
        Ok(())
    }

    pub(crate) fn finish_operations(&mut self) {
        let now = Instant::now();
        let due = self.pending.extract_if(.., |pending| pending.due <= now);
        for pending in Vec::from_iter(due) {
            self.finish(pending, now);
        }
    }

    fn finish(&mut self, mut pending: Pending, now: Instant) {
        match (pending.work.take(), &pending.failure) {
            (Some((path, Effect::Insert)), Some(_)) => {
                self.resources.remove(&path);
            }
            // The operation of a detach lasts until the connections have drained.
            (Some((group, Effect::Detach(names))), None) if !self.users(&group).is_empty() => {
                pending.due = now + self.draining_time;
                self.set_endpoints(&group, names, Some(pending.due));
                return self.pending.push(pending);
            }
            (Some((path, effect)), None) => self.take_effect(&path, effect, now),
            _ => {}
        }
        if let Some(operation) = self.operations.get_mut(&pending.operation) {
            operation["status"] = json!("DONE");
            if let Some(failure) = pending.failure {
                failure.fail(operation);
            }
        }
    }

    fn take_effect(&mut self, path: &str, effect: Effect, now: Instant) {
        match effect {
            Effect::Insert => {}
            Effect::Replace(resource) => {
                if let Some(old) = self.resources.get_mut(path) {
                    *old = resource;
                }
                self.touch(path);
            }
            Effect::Delete => {
                self.resources.remove(path);
                self.endpoints.remove(path);
            }
            Effect::Attach(names) => self.set_endpoints(path, names, None),
            Effect::Detach(names) => self.set_endpoints(path, names, Some(now)),
        }
    }

    fn set_endpoints(&mut self, group: &str, names: Vec<String>, gone_at: Option<Instant>) {
        for name in &names {
            self.forget_verdicts(group, name);
        }
        let endpoints = self.endpoints.entry(group.to_owned()).or_default();
        endpoints.extend(names.into_iter().map(|name| (name, gone_at)));
    }
}
