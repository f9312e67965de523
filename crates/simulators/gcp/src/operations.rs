//! Every write is an operation, which takes effect when its time has come.

use std::collections::BTreeMap;
use std::time::Instant;

use serde_json::{Value, json};

use crate::PROJECT;
use crate::project::{Project, link};
use crate::routes::{Refusal, Target, invalid};

pub(crate) enum Effect {
    /// The resource is visible from the start, and vanishes if this fails.
    Insert,
    Replace(Value),
    Delete,
    Attach(Vec<String>),
    Detach(Vec<String>),
}

pub(crate) struct Pending {
    operation: String,
    due: Instant,
    /// The path and the effect, unless it was refused.
    work: Option<(String, Effect)>,
    failure: Option<Refusal>,
}

impl Project {
    pub(crate) fn write(
        &mut self,
        target: &Target,
        body: Value,
        query: &BTreeMap<&str, &str>,
        doom: Option<&str>,
    ) -> Result<Value, Refusal> {
        let request_id = query.get("requestId").copied();
        if request_id.is_some_and(|id| id.len() != 36) {
            return Err(invalid("Invalid value for field 'requestId'"));
        }
        if let Some(first) = request_id.and_then(|id| self.operations.get(self.requests.get(id)?)) {
            return Ok(first.clone());
        }
        if self.host_is_read_only && target.project != PROJECT {
            return Err(Refusal(
                403,
                "forbidden",
                format!(
                    "Required 'compute.{}.{}' permission",
                    target.kind, target.method
                ),
            ));
        }
        let (work, failure) = match self.begin(target, body) {
            Ok(work) => (
                Some(work),
                doom.map(|message| Refusal(503, "internalError", message.to_owned())),
            ),
            Err(refusal) if self.refuses_late => (None, Some(refusal)),
            Err(refusal) => return Err(refusal),
        };
        let name = format!("operation-{}", self.next());
        let path = format!("{}/operations/{name}", target.parent);
        let mut operation = json!({"name": name, "selfLink": link(&path), "status": "RUNNING", "operationType": target.method});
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
        self.pending
            .iter()
            .find(|pending| pending.operation == operation)
            .map(|pending| pending.due)
    }

    /// A change of a group's endpoints does not stand in the way of referring to the group.
    pub(crate) fn require_ready(&self, path: &str, as_reference: bool) -> Result<(), Refusal> {
        let mut work = self
            .pending
            .iter()
            .filter_map(|pending| pending.work.as_ref());
        let is_harmless = |effect: &Effect| {
            as_reference && matches!(effect, Effect::Attach(_) | Effect::Detach(_))
        };
        if work.any(|(busy, effect)| busy == path && !is_harmless(effect)) {
            return Err(Refusal(
                400,
                "resourceNotReady",
                format!("The resource '{path}' is not ready"),
            ));
        }
        Ok(())
    }

    pub(crate) fn finish_operations(&mut self) {
        let now = Instant::now();
        for Pending {
            operation,
            work,
            failure,
            ..
        } in Vec::from_iter(self.pending.extract_if(.., |it| it.due <= now))
        {
            match (work, &failure) {
                (Some((path, Effect::Insert)), Some(_)) => drop(self.resources.remove(&path)),
                (Some((path, effect)), None) => self.take_effect(&path, effect),
                _ => {}
            }
            let Some(operation) = self.operations.get_mut(&operation) else {
                continue;
            };
            operation["status"] = json!("DONE");
            if let Some(Refusal(status, reason, message)) = failure {
                let code: String = reason
                    .chars()
                    .flat_map(|c| {
                        c.is_uppercase()
                            .then_some('_')
                            .into_iter()
                            .chain(c.to_uppercase())
                    })
                    .collect();
                operation["httpErrorStatusCode"] = json!(status);
                operation["error"] = json!({"errors": [{"code": code, "message": message}]});
            }
        }
    }

    fn take_effect(&mut self, path: &str, effect: Effect) {
        let drained = Instant::now() + self.draining_time;
        match effect {
            Effect::Insert => {}
            Effect::Replace(resource) => {
                self.resources
                    .entry(path.to_owned())
                    .and_modify(|old| *old = resource);
                self.touch(path);
            }
            Effect::Delete => {
                self.resources.remove(path);
                self.endpoints.remove(path);
            }
            Effect::Attach(names) => self
                .endpoints
                .entry(path.to_owned())
                .or_default()
                .extend(names.into_iter().map(|it| (it, None))),
            Effect::Detach(names) => {
                self.endpoints
                    .entry(path.to_owned())
                    .or_default()
                    .extend(names.into_iter().map(|it| (it, Some(drained))));
            }
        }
    }
}
