//! What each write needs, whatever the kind of resource.

use serde_json::{Value, json};

use crate::project::{Effect, Project, kind_of, link, path_of, text};
use crate::refusal::{Checked, Refusal, invalid, not_found, require};
use crate::target::Target;

fn is_name(name: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    name.len() <= 63
        && name.starts_with(|c: char| c.is_ascii_lowercase())
        && !name.ends_with('-')
        && name.bytes().all(allowed)
}

fn require_fingerprint(old: &Value, body: &Value, field: &str) -> Checked {
    if old[field] == body[field] {
        Ok(())
    } else {
        Err(Refusal::new(412, "conditionNotMet", "Invalid fingerprint."))
    }
}

impl Project {
    /// Checks a write, and returns its path and what it will do.
    pub(crate) fn begin(
        &mut self,
        target: &Target,
        body: Value,
    ) -> Result<(String, Effect), Refusal> {
        let Some(name) = target.name else {
            return self.insert(target, body);
        };
        let path = target.path(name);
        let old = self
            .resources
            .get(&path)
            .cloned()
            .ok_or_else(|| not_found(&path))?;
        self.require_ready(&path, false)?;
        let effect = match (target.method, target.kind) {
            ("delete", _) => match self.users(&path).first() {
                Some(user) => {
                    let message = format!(
                        "The resource '{path}' is already being used by '{}'",
                        path_of(&user["selfLink"])
                    );
                    return Err(Refusal::new(400, "resourceInUseByAnotherResource", message));
                }
                None => Effect::Delete,
            },
            ("setLabels", "addresses" | "forwardingRules") => {
                Effect::Replace(with_labels(old, &body)?)
            }
            ("patch", "forwardingRules" | "backendServices" | "healthChecks" | "firewalls") => {
                Effect::Replace(self.patched(&path, old, &body)?)
            }
            ("setSecurityPolicy", "backendServices") => {
                Effect::Replace(self.with_security_policy(old, &body)?)
            }
            ("attachNetworkEndpoints", "networkEndpointGroups") => {
                Effect::Attach(self.attachable(&path, &body)?)
            }
            ("detachNetworkEndpoints", "networkEndpointGroups") => {
                Effect::Detach(self.detachable(&path, &body)?)
            }
            _ => return Err(not_found(&path)),
        };
        Ok((path, effect))
    }

    fn insert(&mut self, target: &Target, mut body: Value) -> Result<(String, Effect), Refusal> {
        let path = target.path(text(&body["name"]));
        if !is_name(text(&body["name"])) || text(&body["description"]).len() > 2048 {
            return Err(invalid(
                "Invalid value for field 'resource.name' or 'resource.description'",
            ));
        }
        if self.resources.contains_key(&path) {
            return Err(Refusal::new(
                409,
                "alreadyExists",
                format!("The resource '{path}' already exists"),
            ));
        }
        if let Some(limit) = self
            .quotas
            .get(target.kind)
            .filter(|limit| self.all(target.kind).len() >= **limit)
        {
            return Err(Refusal::new(
                403,
                "quotaExceeded",
                format!("Quota '{}' exceeded. Limit: {limit}.0", target.kind),
            ));
        }
        json_patch::merge(&mut body, &json!({"labels": null}));
        self.complete(&path, &mut body, None)?;
        self.put(&path, body);
        Ok((path, Effect::Insert))
    }

    fn patched(&mut self, path: &str, old: Value, body: &Value) -> Result<Value, Refusal> {
        require_fingerprint(&old, body, "fingerprint")?;
        let mut new = old.clone();
        json_patch::merge(&mut new, body);
        self.complete(path, &mut new, Some(&old))?;
        Ok(new)
    }

    /// The resource that a link refers to, which is then rewritten in the API's own form.
    pub(crate) fn resolve(&self, url: &mut Value, kind: &str) -> Result<&Value, Refusal> {
        let path = path_of(url).to_owned();
        let found = self
            .resources
            .get(&path)
            .filter(|_| kind_of(&path) == kind)
            .ok_or_else(|| not_found(&path))?;
        self.require_ready(&path, true)?;
        *url = json!(link(&path));
        Ok(found)
    }
}

fn with_labels(mut resource: Value, body: &Value) -> Result<Value, Refusal> {
    require_fingerprint(&resource, body, "labelFingerprint")?;
    let is_allowed = |letter| matches!(letter, 'a'..='z' | '0'..='9' | '_' | '-');
    let is_plain = |text: &str| text.len() <= 63 && text.chars().all(is_allowed);
    for (key, value) in body["labels"].as_object().into_iter().flatten() {
        let starts_with_a_letter = key.starts_with(|c: char| c.is_ascii_lowercase());
        require(
            starts_with_a_letter && is_plain(key) && is_plain(text(value)),
            &format!("Invalid label {key}"),
        )?;
    }
    resource["labels"] = body["labels"].clone();
    Ok(resource)
}
