//! The life of an operation: it starts, takes effect, and ends.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::account::{Account, Change, Effect, Pending, new_id};

impl Account {
    /// Returns the operation as the API shows it.
    pub(crate) fn start_operation(
        &mut self,
        nlb: String,
        change: Change,
        failure: Option<&str>,
    ) -> Value {
        let id = new_id();
        let operation = json!({
            "id": id,
            "state": "pending",
            "reference": {
                "id": nlb,
                "link": format!("/v2/load-balancer/{nlb}"),
                "command": "get-load-balancer",
            },
        });
        self.operations.insert(id.clone(), operation.clone());
        let head_start = match failure {
            Some(_) => Duration::ZERO,
            None => self.early_effect,
        };
        let now = Instant::now();
        self.pending.push(Pending {
            id,
            nlb,
            change: Some(change),
            shows_at: now + self.operation_time.saturating_sub(head_start),
            ends_at: now + self.operation_time,
            failure: failure.map(str::to_owned),
        });
        operation
    }

    pub(crate) fn advance_operations(&mut self) {
        let now = Instant::now();
        for mut pending in std::mem::take(&mut self.pending) {
            if let Some(change) = pending.change.take_if(|_| pending.shows_at <= now) {
                self.carry_out(&pending.nlb, change, pending.failure.is_some());
            }
            if now < pending.ends_at {
                self.pending.push(pending);
            } else if let Some(operation) = self.operations.get_mut(&pending.id) {
                operation["state"] = json!("success");
                if let Some(reason) = pending.failure {
                    operation["state"] = json!("failure");
                    operation["reason"] = json!(reason);
                }
            }
        }
    }

    /// Returns `None` if a test has removed the resource meanwhile.
    fn carry_out(&mut self, nlb: &str, change: Change, fails: bool) -> Option<()> {
        let is_new_nlb = matches!(change.effect, Effect::Create) && change.service.is_none();
        if is_new_nlb && !fails {
            let address = self.next_address();
            self.nlb_mut(nlb)?["ip"] = json!(address);
        }
        let siblings = match change.service {
            Some(_) => self.services_mut(nlb)?,
            None => &mut self.nlbs,
        };
        let id = change.service.as_deref().unwrap_or(nlb);
        let position = siblings.iter().position(|sibling| sibling["id"] == id)?;
        let resource = &mut siblings[position];
        resource["state"] = json!("running");
        match change.effect {
            // A create that fails leaves its resource behind.
            Effect::Create if fails => resource["state"] = json!("error"),
            _ if fails => {}
            Effect::Create => {}
            Effect::Update(fields) => resource
                .as_object_mut()?
                .extend(fields.as_object()?.clone()),
            Effect::Reset(field) => {
                resource.as_object_mut()?.remove(&field);
            }
            Effect::Delete => {
                siblings.remove(position);
            }
        }
        Some(())
    }
}
