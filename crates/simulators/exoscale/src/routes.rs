//! Finds the operation that a request is for, and checks the right to call it.

use serde_json::{Value, json};
use trimtab_simulator_kit::{Answer, Request, World};

use crate::account::Account;
use crate::auth;
use crate::refusal::Refusal;

struct Route<'a> {
    /// The name by which IAM knows it.
    operation: &'static str,
    /// The IDs and the field's name in the path.
    parts: Vec<&'a str>,
}

impl<'a> Route<'a> {
    fn of(request: &'a Request) -> Option<Self> {
        let segments: Vec<&str> = request.path.split('/').skip(1).collect();
        let (operation, parts) = match (request.method.as_str(), &segments[..]) {
            ("GET", ["another-zone", "v2", "zone"] | ["v2", "zone"]) => ("list-zones", vec![]),
            ("GET", ["v2", "operation", id]) => ("get-operation", vec![*id]),
            ("GET", ["v2", "instance"]) => ("list-instances", vec![]),
            ("GET", ["v2", "instance", id]) => ("get-instance", vec![*id]),
            ("GET", ["v2", "instance-pool"]) => ("list-instance-pools", vec![]),
            ("GET", ["v2", "instance-pool", id]) => ("get-instance-pool", vec![*id]),
            ("GET", ["v2", "sks-cluster"]) => ("list-sks-clusters", vec![]),
            ("GET", ["v2", "quota", entity]) => ("get-quota", vec![*entity]),
            (method, ["v2", "load-balancer", rest @ ..]) => {
                let parts = rest.iter().copied().filter(|part| *part != "service");
                (nlb_operation(method, rest)?, parts.collect())
            }
            _ => return None,
        };
        Some(Self { operation, parts })
    }
}

fn nlb_operation(method: &str, path: &[&str]) -> Option<&'static str> {
    Some(match (method, path) {
        ("GET", []) => "list-load-balancers",
        ("POST", []) => "create-load-balancer",
        ("GET", [_]) => "get-load-balancer",
        ("PUT", [_]) => "update-load-balancer",
        ("DELETE", [_]) => "delete-load-balancer",
        ("DELETE", [_, "description" | "labels"]) => "reset-load-balancer-field",
        ("POST", [_, "service"]) => "add-service-to-load-balancer",
        ("PUT", [_, "service", _]) => "update-load-balancer-service",
        ("DELETE", [_, "service", _]) => "delete-load-balancer-service",
        ("DELETE", [_, "service", _, "description"]) => "reset-load-balancer-service-field",
        _ => return None,
    })
}

impl World for Account {
    const NAME: &'static str = "exoscale";

    fn operation(request: &Request) -> (String, bool) {
        let operation = Route::of(request).map_or("unknown", |route| route.operation);
        (operation.to_owned(), request.method != "GET")
    }

    fn advance(&mut self) {
        self.advance_operations();
        self.advance_checks();
    }

    fn answer(&mut self, request: &Request, failure: Option<&str>) -> Answer {
        match self.serve(request, failure) {
            Ok(body) => Answer::Now(200, body),
            Err(Refusal { status, message }) => {
                Answer::Now(status, Self::refusal(status, &message))
            }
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

impl Account {
    fn serve(&mut self, request: &Request, failure: Option<&str>) -> Result<Value, Refusal> {
        let Route { operation, parts } = Route::of(request).ok_or_else(Refusal::not_found)?;
        self.admit(request, operation)?;
        if request.method == "GET" {
            let id = parts.first().copied().unwrap_or_default();
            return self.read(operation, id).ok_or_else(Refusal::not_found);
        }
        let body = serde_json::from_str(&request.body).unwrap_or_default();
        self.write(operation, &parts, body, failure)
    }

    fn admit(&self, request: &Request, operation: &str) -> Result<(), Refusal> {
        // The list of zones is public, but a signed request for it is checked like any other.
        if operation == "list-zones" && request.header("authorization").is_none() {
            return Ok(());
        }
        let now = jiff::Timestamp::now().as_second();
        auth::verify(request, &self.keys, now).map_err(Refusal::forbidden)?;
        match &self.role {
            Some(role) if !role.allows(operation) => {
                Err(Refusal::forbidden("Forbidden by role policy for compute"))
            }
            _ => Ok(()),
        }
    }
}
