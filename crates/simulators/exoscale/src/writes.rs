//! Writes: each starts an operation, which takes effect when its time has come.

use std::time::Instant;

use serde_json::{Value, json};

use crate::account::{Account, blank_nlb, id_of, new_id};
use crate::routes::{Refusal, not_found};
use crate::validate;

pub(crate) struct Pending {
    operation: String,
    nlb: String,
    service: Option<String>,
    effect: Effect,
    due: Instant,
    doom: Option<String>,
}

enum Effect {
    Create,
    Update(Value),
    Reset(String),
    Delete,
}

fn invalid(fault: String) -> Refusal {
    (400, fault)
}

impl Account {
    pub(crate) fn write(
        &mut self,
        operation: &str,
        ids: &[&str],
        body: Value,
        doom: Option<&str>,
    ) -> Result<Value, Refusal> {
        let (nlb, service, effect) = match ids {
            [] => (self.begin_nlb(body)?, None, Effect::Create),
            [nlb, rest @ ..] => {
                self.nlb_mut(nlb).ok_or_else(not_found)?;
                if self.pending.iter().any(|pending| pending.nlb == *nlb) {
                    return Err((
                        409,
                        "Another operation is in progress on this load balancer".to_owned(),
                    ));
                }
                let (service, effect) =
                    self.begin_change(operation, nlb, rest.first().copied(), body)?;
                (nlb.to_string(), service, effect)
            }
        };
        let id = new_id();
        let reference = json!({"id": nlb, "link": format!("/v2/load-balancer/{nlb}"), "command": "get-load-balancer"});
        let reply = json!({"id": id, "state": "pending", "reference": reference});
        self.operations.insert(id.clone(), reply.clone());
        let due = Instant::now() + self.operation_time;
        self.pending.push(Pending {
            operation: id,
            nlb,
            service,
            effect,
            due,
            doom: doom.map(str::to_owned),
        });
        Ok(reply)
    }

    fn begin_nlb(&mut self, body: Value) -> Result<String, Refusal> {
        validate::nlb(&body, &["name"]).map_err(invalid)?;
        if self.nlbs.len() >= self.nlb_quota {
            return Err((
                403,
                "Quota exceeded for resource network-load-balancer".to_owned(),
            ));
        }
        let nlb = blank_nlb(body);
        let id = id_of(&nlb);
        self.unlist(&id, self.listing_delay);
        self.nlbs.push(nlb);
        Ok(id)
    }

    /// `part` is a service's ID or a field's name.
    fn begin_change(
        &mut self,
        operation: &str,
        nlb: &str,
        part: Option<&str>,
        mut body: Value,
    ) -> Result<(Option<String>, Effect), Refusal> {
        let part = part.unwrap_or_default().to_owned();
        let (room, has_pool) = (
            self.services_per_nlb,
            self.pools
                .iter()
                .any(|it| it["id"] == body["instance-pool"]["id"]),
        );
        let services = self.services_mut(nlb).ok_or_else(not_found)?;
        let (effect, state) = match operation {
            "update-load-balancer" => {
                validate::nlb(&body, &[]).map_err(invalid)?;
                return Ok((None, Effect::Update(body)));
            }
            "reset-load-balancer-field" => return Ok((None, Effect::Reset(part))),
            "delete-load-balancer" if !services.is_empty() => {
                return Err(invalid("the load balancer still has services".to_owned()));
            }
            "delete-load-balancer" => {
                self.nlb_mut(nlb).ok_or_else(not_found)?["state"] = json!("deleting");
                return Ok((None, Effect::Delete));
            }
            "add-service-to-load-balancer" => {
                validate::service(&body, true).map_err(invalid)?;
                has_pool.then_some(()).ok_or_else(not_found)?;
                refuse_twins(services, "", &body)?;
                if services.len() >= room {
                    return Err(invalid(
                        "Quota exceeded for services of a load balancer".to_owned(),
                    ));
                }
                let id = new_id();
                (body["id"], body["state"]) = (json!(id), json!("creating"));
                services.push(with_defaults(body));
                return Ok((Some(id), Effect::Create));
            }
            "update-load-balancer-service" => {
                validate::service(&body, false).map_err(invalid)?;
                refuse_twins(services, &part, &body)?;
                (Effect::Update(with_defaults(body)), "updating")
            }
            "reset-load-balancer-service-field" => {
                (Effect::Reset("description".to_owned()), "updating")
            }
            _ => (Effect::Delete, "deleting"),
        };
        services
            .iter_mut()
            .find(|service| service["id"] == part)
            .ok_or_else(not_found)?["state"] = json!(state);
        Ok((Some(part), effect))
    }

    pub(crate) fn finish_operations(&mut self) {
        let now = Instant::now();
        let due: Vec<_> = self
            .pending
            .extract_if(.., |pending| pending.due <= now)
            .collect();
        for pending in due {
            if let Some(operation) = self.operations.get_mut(&pending.operation) {
                operation["state"] = json!(if pending.doom.is_some() {
                    "failure"
                } else {
                    "success"
                });
                if let Some(reason) = &pending.doom {
                    operation["reason"] = json!(reason);
                }
            }
            self.finish(pending);
        }
    }

    fn finish(
        &mut self,
        Pending {
            nlb,
            service,
            effect,
            doom,
            ..
        }: Pending,
    ) -> Option<()> {
        let address = (matches!(effect, Effect::Create) && service.is_none() && doom.is_none())
            .then(|| self.next_address());
        let (siblings, id) = match service {
            Some(service) => (self.services_mut(&nlb)?, service),
            None => (&mut self.nlbs, nlb),
        };
        let position = siblings.iter().position(|it| it["id"] == id)?;
        let target = siblings[position].as_object_mut()?;
        target.insert("state".to_owned(), json!("running"));
        target.extend(address.map(|address| ("ip".to_owned(), address)));
        match (effect, doom) {
            // A failed create leaves a wreck behind.
            (Effect::Create, Some(_)) => drop(target.insert("state".to_owned(), json!("error"))),
            (Effect::Create, None) | (_, Some(_)) => {}
            (Effect::Update(fields), None) => target.extend(fields.as_object()?.clone()),
            (Effect::Reset(field), None) => drop(target.remove(&field)),
            (Effect::Delete, None) => drop(siblings.remove(position)),
        }
        Some(())
    }
}

fn refuse_twins(services: &[Value], own_id: &str, new: &Value) -> Result<(), Refusal> {
    let is_twin = |other: &Value| {
        other["name"] == new["name"]
            || (other["port"] == new["port"] && other["protocol"] == new["protocol"])
    };
    if services
        .iter()
        .any(|other| other["id"] != own_id && is_twin(other))
    {
        return Err(invalid(
            "a service with this name or port exists".to_owned(),
        ));
    }
    Ok(())
}

fn with_defaults(mut service: Value) -> Value {
    if let Some(check) = service
        .get_mut("healthcheck")
        .and_then(Value::as_object_mut)
    {
        for (name, value) in [
            ("mode", json!("tcp")),
            ("interval", json!(10)),
            ("timeout", json!(2)),
            ("retries", json!(1)),
        ] {
            check.entry(name).or_insert(value);
        }
    }
    service
}
