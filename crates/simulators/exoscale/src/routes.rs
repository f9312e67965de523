//! Paths, permissions and reads.

use std::time::Instant;

use serde_json::{Value, json};
use trimtab_simulator_kit::{Answer, Request, World};

use crate::account::{Account, id_of};
use crate::{ZONE, auth};

/// Serves only the list of zones, so a client has to follow that list.
pub(crate) const FIRST_ENDPOINT: &str = "/another-zone/v2";

pub(crate) type Refusal = (u16, String);

/// The IAM operation, and the IDs and field name in the path.
fn route(request: &Request) -> (&'static str, Vec<&str>) {
    let parts: Vec<&str> = request.path.split('/').skip(1).collect();
    match (request.method.as_str(), &parts[..]) {
        ("GET", ["another-zone", "v2", "zone"] | ["v2", "zone"]) => ("list-zones", vec![]),
        ("GET", ["v2", "operation", id]) => ("get-operation", vec![id]),
        ("GET", ["v2", "instance"]) => ("list-instances", vec![]),
        ("GET", ["v2", "instance", id]) => ("get-instance", vec![id]),
        ("GET", ["v2", "instance-pool"]) => ("list-instance-pools", vec![]),
        ("GET", ["v2", "instance-pool", id]) => ("get-instance-pool", vec![id]),
        ("GET", ["v2", "sks-cluster"]) => ("list-sks-clusters", vec![]),
        (method, ["v2", "load-balancer", rest @ ..]) => match (method, rest) {
            ("GET", []) => ("list-load-balancers", vec![]),
            ("POST", []) => ("create-load-balancer", vec![]),
            ("GET", [id]) => ("get-load-balancer", vec![id]),
            ("PUT", [id]) => ("update-load-balancer", vec![id]),
            ("DELETE", [id]) => ("delete-load-balancer", vec![id]),
            ("DELETE", [id, field @ ("description" | "labels")]) => {
                ("reset-load-balancer-field", vec![id, field])
            }
            ("POST", [id, "service"]) => ("add-service-to-load-balancer", vec![id]),
            ("PUT", [id, "service", service]) => {
                ("update-load-balancer-service", vec![id, service])
            }
            ("DELETE", [id, "service", service]) => {
                ("delete-load-balancer-service", vec![id, service])
            }
            ("DELETE", [id, "service", service, "description"]) => {
                ("reset-load-balancer-service-field", vec![id, service])
            }
            _ => ("unknown", vec![]),
        },
        _ => ("unknown", vec![]),
    }
}

impl World for Account {
    const NAME: &'static str = "exoscale";

    fn operation(request: &Request) -> (String, bool) {
        (route(request).0.to_owned(), request.method != "GET")
    }

    fn advance(&mut self) {
        self.finish_operations();
    }

    fn answer(&mut self, request: &Request, doom: Option<&str>) -> Answer {
        let (operation, ids) = route(request);
        let reply = self
            .admit(request, operation)
            .and_then(|()| match request.method.as_str() {
                "GET" => self
                    .read(operation, ids.first().copied().unwrap_or_default())
                    .ok_or_else(not_found),
                _ => self.write(
                    operation,
                    &ids,
                    serde_json::from_str(&request.body).unwrap_or_default(),
                    doom,
                ),
            });
        match reply {
            Ok(body) => Answer::Now(200, body),
            Err((status, message)) => Answer::Now(status, Self::refusal(status, &message)),
        }
    }

    fn refusal(status: u16, message: &str) -> Value {
        match status {
            400 => json!({"message": "Invalid request", "errors": [{"message": message}]}),
            429 => json!({"error": message, "retry_after": 1}),
            _ => json!({"message": message}),
        }
    }
}

pub(crate) fn not_found() -> Refusal {
    (404, "Not found".to_owned())
}

impl Account {
    fn admit(&self, request: &Request, operation: &str) -> Result<(), Refusal> {
        match operation {
            "unknown" => return Err(not_found()),
            "list-zones" if request.header("authorization").is_none() => return Ok(()),
            _ => {}
        }
        auth::verify(request, &self.keys, jiff::Timestamp::now().as_second())
            .map_err(|why| (403, why.to_owned()))?;
        if self
            .role
            .is_some_and(|allowed| !allowed.contains(&operation))
        {
            return Err((403, "Forbidden by role policy for compute".to_owned()));
        }
        Ok(())
    }

    fn read(&self, operation: &str, id: &str) -> Option<Value> {
        let find = |all: &[Value]| all.iter().find(|it| it["id"] == id).cloned();
        match operation {
            "list-zones" => Some(json!({"zones": [
                {"name": "ch-gva-2", "api-endpoint": format!("{}{FIRST_ENDPOINT}", self.url)},
                {"name": ZONE, "api-endpoint": format!("{}/v2", self.url)},
            ]})),
            "list-load-balancers" => {
                let now = Instant::now();
                let is_listed = |nlb: &&Value| {
                    self.unlisted_until
                        .get(&id_of(nlb))
                        .is_none_or(|at| *at <= now)
                };
                // Newest first, since the API promises no order.
                let listed = self
                    .nlbs
                    .iter()
                    .rev()
                    .filter(is_listed)
                    .map(|nlb| self.shown(nlb));
                Some(json!({"load-balancers": listed.collect::<Value>()}))
            }
            "get-load-balancer" => find(&self.nlbs).map(|nlb| self.shown(&nlb)),
            "get-operation" => self.operations.get(id).cloned(),
            "list-instances" => Some(json!({"instances": self.instances})),
            "get-instance" => find(&self.instances),
            "list-instance-pools" => Some(json!({"instance-pools": self.pools})),
            "get-instance-pool" => find(&self.pools),
            "list-sks-clusters" => Some(json!({"sks-clusters": self.clusters})),
            _ => None,
        }
    }
}
