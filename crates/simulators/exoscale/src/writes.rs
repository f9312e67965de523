//! Writes. Each is checked, and then starts an operation.

use serde_json::{Value, json};

use crate::account::{Account, Change, Effect, blank_nlb, id_of, new_id};
use crate::refusal::Refusal;
use crate::validate;

const SERVICES_PER_NLB: usize = 10;

impl Account {
    /// `parts` are the IDs and the field's name in the path.
    pub(crate) fn write(
        &mut self,
        operation: &str,
        parts: &[&str],
        body: Value,
        failure: Option<&str>,
    ) -> Result<Value, Refusal> {
        let [nlb, rest @ ..] = parts else {
            let nlb = self.create_nlb(body)?;
            return Ok(self.start_operation(nlb, to_nlb(Effect::Create), failure));
        };
        self.nlb_mut(nlb).ok_or_else(Refusal::not_found)?;
        if self.pending.iter().any(|pending| pending.nlb == *nlb) {
            let message = "Another operation is in progress on this load balancer";
            return Err(Refusal::conflict(message));
        }
        let part = rest.first().copied().unwrap_or_default();
        let change = match operation {
            "update-load-balancer" => self.update_nlb(nlb, body)?,
            "reset-load-balancer-field" => to_nlb(Effect::Reset(part.to_owned())),
            "delete-load-balancer" => self.delete_nlb(nlb)?,
            "add-service-to-load-balancer" => self.create_service(nlb, body)?,
            "update-load-balancer-service" => self.update_service(nlb, part, body)?,
            "reset-load-balancer-service-field" => {
                self.change_service(nlb, part, Effect::Reset("description".to_owned()))?
            }
            "delete-load-balancer-service" => self.change_service(nlb, part, Effect::Delete)?,
            _ => return Err(Refusal::not_found()),
        };
        Ok(self.start_operation(nlb.to_string(), change, failure))
    }

    fn create_nlb(&mut self, body: Value) -> Result<String, Refusal> {
        validate::nlb(&body, &["name"]).map_err(Refusal::invalid)?;
        self.check_name_is_free(&body["name"])?;
        if self.nlbs.len() >= self.nlb_quota {
            let message = "Quota exceeded for resource network-load-balancer";
            return Err(Refusal::forbidden(message));
        }
        let nlb = blank_nlb(body);
        let id = id_of(&nlb).to_owned();
        self.unlist(&id, self.listing_delay);
        self.nlbs.push(nlb);
        Ok(id)
    }

    fn update_nlb(&mut self, id: &str, body: Value) -> Result<Change, Refusal> {
        validate::nlb(&body, &[]).map_err(Refusal::invalid)?;
        let nlb = self.nlb_mut(id).ok_or_else(Refusal::not_found)?;
        if nlb["name"] != body["name"] {
            self.check_name_is_free(&body["name"])?;
        }
        Ok(to_nlb(Effect::Update(body)))
    }

    fn check_name_is_free(&self, name: &Value) -> Result<(), Refusal> {
        if self.nlbs.iter().any(|nlb| nlb["name"] == *name) {
            return Err(Refusal::conflict("A load balancer with this name exists"));
        }
        Ok(())
    }

    fn delete_nlb(&mut self, id: &str) -> Result<Change, Refusal> {
        let nlb = self.nlb_mut(id).ok_or_else(Refusal::not_found)?;
        if nlb["services"] != json!([]) {
            return Err(Refusal::invalid("the load balancer still has services"));
        }
        nlb["state"] = json!("deleting");
        Ok(to_nlb(Effect::Delete))
    }

    fn create_service(&mut self, nlb: &str, mut body: Value) -> Result<Change, Refusal> {
        validate::new_service(&body).map_err(Refusal::invalid)?;
        let pool_id = &body["instance-pool"]["id"];
        let pool = self.pools.iter().find(|pool| pool["id"] == *pool_id);
        // Members answer clients directly, which they cannot do without a public address.
        if pool.ok_or_else(Refusal::not_found)?["public-ip-assignment"] == "none" {
            return Err(Refusal::invalid("pool has no public IP"));
        }
        let id = new_id();
        let services = self.services_mut(nlb).ok_or_else(Refusal::not_found)?;
        check_is_unique(services, &id, &body)?;
        if services.len() >= SERVICES_PER_NLB {
            return Err(Refusal::invalid("the load balancer has too many services"));
        }
        body["id"] = json!(id);
        body["state"] = json!("creating");
        services.push(with_defaults(body));
        Ok(Change {
            service: Some(id),
            effect: Effect::Create,
        })
    }

    fn update_service(&mut self, nlb: &str, id: &str, body: Value) -> Result<Change, Refusal> {
        validate::service(&body).map_err(Refusal::invalid)?;
        let services = self.services_mut(nlb).ok_or_else(Refusal::not_found)?;
        check_is_unique(services, id, &body)?;
        self.change_service(nlb, id, Effect::Update(with_defaults(body)))
    }

    fn change_service(&mut self, nlb: &str, id: &str, effect: Effect) -> Result<Change, Refusal> {
        let mut services = self.services_mut(nlb).into_iter().flatten();
        let service = services.find(|service| service["id"] == id);
        service.ok_or_else(Refusal::not_found)?["state"] = match effect {
            Effect::Delete => json!("deleting"),
            _ => json!("updating"),
        };
        Ok(Change {
            service: Some(id.to_owned()),
            effect,
        })
    }
}

fn to_nlb(effect: Effect) -> Change {
    Change {
        service: None,
        effect,
    }
}

fn check_is_unique(services: &[Value], id: &str, service: &Value) -> Result<(), Refusal> {
    for other in services.iter().filter(|other| other["id"] != id) {
        let shares = |field: &str| other[field] == service[field];
        if shares("name") || (shares("port") && shares("protocol")) {
            return Err(Refusal::invalid("a service with this name or port exists"));
        }
    }
    Ok(())
}

fn with_defaults(mut service: Value) -> Value {
    if let Some(Value::Object(check)) = service.get_mut("healthcheck") {
        check.entry("mode").or_insert(json!("tcp"));
        check.entry("interval").or_insert(json!(10));
        check.entry("timeout").or_insert(json!(2));
        check.entry("retries").or_insert(json!(1));
    }
    service
}
