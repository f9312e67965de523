//! Client TLS policies, in the Network Security API.

use serde_json::{Value, json};
use trimtab_simulator_kit::{Answer, Request};

use crate::project::{Project, list, text};

const FIELDS: [&str; 5] = [
    "description",
    "labels",
    "sni",
    "clientCertificate",
    "serverValidationCa",
];

pub(crate) fn method(request: &Request) -> Option<&'static str> {
    let parts: Vec<_> = request
        .path
        .strip_prefix("/v1/projects/")?
        .split('/')
        .collect();
    match (request.method.as_str(), &parts[..]) {
        ("GET", [_, "locations", _, "operations", _]) => Some("operation"),
        ("POST", [_, "locations", _, "clientTlsPolicies"]) => Some("create"),
        ("GET", [_, "locations", _, "clientTlsPolicies", _]) => Some("get"),
        ("PATCH", [_, "locations", _, "clientTlsPolicies", _]) => Some("patch"),
        ("DELETE", [_, "locations", _, "clientTlsPolicies", _]) => Some("delete"),
        _ => None,
    }
}

fn refused(code: u16, status: &str, message: &str) -> Answer {
    Answer::Now(
        code,
        json!({"error": {"code": code, "status": status, "message": message}}),
    )
}

impl Project {
    /// A write takes effect at once, but only a poll of its operation says so.
    pub(crate) fn answer_for_policies(&mut self, request: &Request) -> Answer {
        let (path, method) = (
            request.path.trim_start_matches("/v1/"),
            method(request).unwrap_or_default(),
        );
        let query = |name: &str| {
            request
                .query
                .iter()
                .find(|(key, _)| key == name)
                .map(|(_, value)| value.as_str())
        };
        let body: Value = serde_json::from_str(&request.body).unwrap_or_default();
        let name = query("clientTlsPolicyId").map_or(path.to_owned(), |id| format!("{path}/{id}"));
        let mut sources = list(&body["serverValidationCa"])
            .iter()
            .chain(body.get("clientCertificate"));
        if sources.any(|source| source.as_object().is_none_or(|kinds| kinds.len() != 1)) {
            return refused(
                400,
                "INVALID_ARGUMENT",
                "A certificate source is of exactly one kind",
            );
        }
        let now = json!(format!("2026-01-01T00:00:00.{:09}Z", self.next()));
        let mut policy = match (method, self.policies.get(&name)) {
            ("operation", _) => return Answer::Now(200, json!({"name": path, "done": true})),
            ("create", Some(_)) => {
                return refused(
                    409,
                    "ALREADY_EXISTS",
                    &format!("Resource '{name}' already exists"),
                );
            }
            ("create", None) => json!({"name": name, "createTime": now}),
            (_, None) => {
                return refused(
                    404,
                    "NOT_FOUND",
                    &format!("Resource '{name}' was not found"),
                );
            }
            ("get", Some(policy)) => return Answer::Now(200, policy.clone()),
            (_, Some(policy)) => policy.clone(),
        };
        let is_masked = |field: &&str| {
            query("updateMask").is_none_or(|mask| mask.split(',').any(|it| it == *field))
        };
        let patch: serde_json::Map<_, _> = FIELDS
            .into_iter()
            .filter(is_masked)
            .map(|field| (field.to_owned(), Value::Null))
            .collect();
        json_patch::merge(&mut policy, &patch.clone().into());
        patch
            .keys()
            .filter(|field| !body[field].is_null())
            .for_each(|field| policy[field] = body[field].clone());
        policy["updateTime"] = now;
        let location = text(&policy["name"])
            .split("/clientTlsPolicies")
            .next()
            .unwrap_or_default()
            .to_owned();
        self.policies.remove(&name);
        self.policies
            .extend((method != "delete").then_some((name, policy)));
        Answer::Now(
            200,
            json!({"name": format!("{location}/operations/operation-{}", self.next()), "done": false}),
        )
    }
}
