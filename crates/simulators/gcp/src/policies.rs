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
    let path = request.path.strip_prefix("/v1/projects/")?;
    let parts: Vec<&str> = path.split('/').collect();
    match (request.method.as_str(), &parts[..]) {
        ("GET", [_, "locations", _, "operations", _]) => Some("operation"),
        ("GET", [_, "locations", _, "clientTlsPolicies"]) => Some("list"),
        ("POST", [_, "locations", _, "clientTlsPolicies"]) => Some("create"),
        ("GET", [_, "locations", _, "clientTlsPolicies", _]) => Some("get"),
        ("PATCH", [_, "locations", _, "clientTlsPolicies", _]) => Some("patch"),
        ("DELETE", [_, "locations", _, "clientTlsPolicies", _]) => Some("delete"),
        _ => None,
    }
}

/// This API's errors have a status word, and no list of reasons.
fn refusal(code: u16, status: &str, message: &str) -> Answer {
    let error = json!({"code": code, "status": status, "message": message});
    Answer::Now(code, json!({"error": error}))
}

fn parameter<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    let (_, value) = request.query.iter().find(|(key, _)| key == name)?;
    Some(value)
}

fn fault(body: &Value) -> Option<&'static str> {
    let authorities = list(&body["serverValidationCa"]).iter();
    let mut sources = authorities.chain(body.get("clientCertificate"));
    if sources.any(|source| source.as_object().is_none_or(|kinds| kinds.len() != 1)) {
        return Some("A certificate source is of exactly one kind");
    }
    let is_allowed = |letter| matches!(letter, 'a'..='z' | '0'..='9' | '_' | '-');
    let is_plain = |text: &str| text.len() <= 63 && text.chars().all(is_allowed);
    let mut labels = body["labels"].as_object().into_iter().flatten();
    if labels.any(|(key, value)| !is_plain(key) || !is_plain(text(value))) {
        return Some("A label is not valid");
    }
    None
}

impl Project {
    /// A write takes effect at once, but only a poll of its operation says so.
    pub(crate) fn answer_for_policies(&mut self, request: &Request) -> Answer {
        let path = request.path.trim_start_matches("/v1/");
        let name = match parameter(request, "clientTlsPolicyId") {
            Some(id) => format!("{path}/{id}"),
            None => path.to_owned(),
        };
        match (method(request), self.policies.get(&name).cloned()) {
            (Some("operation"), _) => Answer::Now(200, json!({"name": path, "done": true})),
            (Some("list"), _) => self.list_policies(path, parameter(request, "pageToken")),
            (Some("create"), Some(_)) => {
                let message = format!("Resource '{name}' already exists");
                refusal(409, "ALREADY_EXISTS", &message)
            }
            (Some("create"), None) => {
                let policy = json!({"name": name, "createTime": self.timestamp()});
                self.write_policy(policy, request)
            }
            (_, None) => {
                let message = format!("Resource '{name}' was not found");
                refusal(404, "NOT_FOUND", &message)
            }
            (Some("patch"), Some(policy)) => self.write_policy(policy, request),
            (Some("delete"), Some(_)) => {
                self.policies.remove(&name);
                self.policy_operation(&name)
            }
            (_, Some(policy)) => Answer::Now(200, policy),
        }
    }

    /// A page holds one policy, and an empty one is an empty object.
    fn list_policies(&self, collection: &str, token: Option<&str>) -> Answer {
        let rest = self
            .policies
            .range(token.unwrap_or(collection).to_owned()..);
        let mut rest = rest.take_while(|(name, _)| name.starts_with(collection));
        let mut page = json!({});
        if let Some((_, policy)) = rest.next() {
            page["clientTlsPolicies"] = json!([policy]);
        }
        if let Some((name, _)) = rest.next() {
            page["nextPageToken"] = json!(name);
        }
        Answer::Now(200, page)
    }

    /// Every field of the mask is replaced whole, and one that the body lacks is cleared.
    fn write_policy(&mut self, mut policy: Value, request: &Request) -> Answer {
        let body: Value = serde_json::from_str(&request.body).unwrap_or_default();
        if let Some(fault) = fault(&body) {
            return refusal(400, "INVALID_ARGUMENT", fault);
        }
        let mask = parameter(request, "updateMask");
        for field in FIELDS {
            if mask.is_none_or(|mask| mask.split(',').any(|masked| masked == field)) {
                json_patch::merge(&mut policy, &json!({field: null}));
                json_patch::merge(&mut policy, &json!({field: body[field]}));
            }
        }
        policy["updateTime"] = self.timestamp();
        let name = text(&policy["name"]).to_owned();
        self.policies.insert(name.clone(), policy);
        self.policy_operation(&name)
    }

    fn timestamp(&mut self) -> Value {
        json!(format!("2026-01-01T00:00:00.{:09}Z", self.next()))
    }

    fn policy_operation(&mut self, policy: &str) -> Answer {
        let (location, _) = policy.split_once("/clientTlsPolicies").unwrap_or_default();
        let name = format!("{location}/operations/operation-{}", self.next());
        Answer::Now(200, json!({"name": name, "done": false}))
    }
}
