//! Paths, authentication and reads.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use trimtab_simulator_kit::{Answer, Request, World};

use crate::project::{Project, kind_of, path_of, text};
use crate::{PROJECT, PROJECT_NUMBER, REFRESH_TOKEN, instance_name, policies, zone};

const ACCESS_TOKEN: &str = "made-up-access-token";

/// A status, a reason in lowerCamel, and a message.
#[derive(Debug)]
pub(crate) struct Refusal(pub(crate) u16, pub(crate) &'static str, pub(crate) String);

pub(crate) fn invalid(message: impl Into<String>) -> Refusal {
    Refusal(400, "invalid", message.into())
}

pub(crate) fn not_found(path: &str) -> Refusal {
    Refusal(
        404,
        "notFound",
        format!("The resource '{path}' was not found"),
    )
}

impl Refusal {
    fn body(&self) -> Value {
        let Self(status, reason, message) = self;
        json!({"error": {"code": status, "message": message, "errors": [{"domain": "global", "reason": reason, "message": message}]}})
    }
}

/// A request to the API: `projects/<project>/<scope>/<kind>[/<name>[/<verb>]]`.
pub(crate) struct Target<'a> {
    pub(crate) project: &'a str,
    /// Up to and including the scope.
    pub(crate) parent: String,
    pub(crate) kind: &'a str,
    pub(crate) name: Option<&'a str>,
    pub(crate) method: &'a str,
}

impl<'a> Target<'a> {
    fn of(request: &'a Request) -> Option<Self> {
        let parts: Vec<_> = request
            .path
            .strip_prefix("/compute/v1/")?
            .split('/')
            .collect();
        let depth = if matches!(*parts.get(2)?, "regions" | "zones") {
            4
        } else {
            3
        };
        let (kind, name, verb) = (
            *parts.get(depth)?,
            parts.get(depth + 1).copied(),
            parts.get(depth + 2).copied(),
        );
        let method = match (request.method.as_str(), name, verb) {
            ("GET", None, _) if parts[2] == "aggregated" => "aggregatedList",
            ("GET", None, _) => "list",
            ("POST", None, _) => "insert",
            ("GET", _, None) => "get",
            ("PATCH", Some(_), None) => "patch",
            ("DELETE", Some(_), None) => "delete",
            ("POST", _, Some(verb)) => verb,
            _ => return None,
        };
        Some(Self {
            project: parts[1],
            parent: parts[..depth].join("/"),
            kind,
            name,
            method,
        })
    }

    pub(crate) fn path(&self, name: &str) -> String {
        format!("{}/{}/{name}", self.parent, self.kind)
    }

    fn writes(&self) -> bool {
        !matches!(
            self.method,
            "get" | "list" | "aggregatedList" | "wait" | "getHealth" | "listNetworkEndpoints"
        )
    }
}

impl World for Project {
    const NAME: &'static str = "gcp";

    fn operation(request: &Request) -> (String, bool) {
        let other = || match policies::method(request) {
            Some(method) => (format!("networksecurity.{method}"), request.method != "GET"),
            None => (
                if is_project(request) {
                    "projects.get"
                } else {
                    "unknown"
                }
                .to_owned(),
                false,
            ),
        };
        Target::of(request).map_or_else(other, |it| {
            (format!("{}.{}", it.kind, it.method), it.writes())
        })
    }

    fn advance(&mut self) {
        self.finish_operations();
    }

    fn answer(&mut self, request: &Request, doom: Option<&str>) -> Answer {
        let (operation, _) = Self::operation(request);
        let reply = match Target::of(request) {
            _ if operation == "unknown" => outside_the_api(request),
            _ if request.header("authorization") != Some(&format!("Bearer {ACCESS_TOKEN}")) => {
                Err(Refusal(401, "authError", "Invalid Credentials".to_owned()))
            }
            _ if self
                .role
                .is_some_and(|allowed| !allowed.contains(&operation.as_str())) =>
            {
                Err(Refusal(
                    403,
                    "forbidden",
                    format!("Required '{operation}' permission"),
                ))
            }
            None if is_project(request) => Ok(json!({"name": PROJECT, "id": "42"})),
            None => return self.answer_for_policies(request),
            Some(target) => {
                let due = target
                    .name
                    .filter(|_| target.method == "wait")
                    .and_then(|name| self.due(&target.path(name)));
                if let Some(due) = due {
                    return Answer::At(due);
                }
                let query = request
                    .query
                    .iter()
                    .map(|(name, value)| (name.as_str(), value.as_str()))
                    .collect();
                let body = serde_json::from_str(&request.body).unwrap_or_default();
                if target.writes() {
                    self.write(&target, body, &query, doom)
                } else {
                    self.read(&target, &body, &query)
                }
            }
        };
        reply.map_or_else(
            |refusal| Answer::Now(refusal.0, refusal.body()),
            |body| Answer::Now(200, body),
        )
    }

    fn refusal(status: u16, message: &str) -> Value {
        let reason = match status {
            403 | 429 if message.starts_with("Rate") => "rateLimitExceeded",
            400 if message.contains("not ready") => "resourceNotReady",
            403 => "forbidden",
            412 => "conditionNotMet",
            500.. => "backendError",
            _ => "invalid",
        };
        Refusal(status, reason, message.to_owned()).body()
    }
}

fn is_project(request: &Request) -> bool {
    request.path == format!("/compute/v1/projects/{PROJECT_NUMBER}")
}

/// The token endpoint, and the metadata server of the first instance.
fn outside_the_api(request: &Request) -> Result<Value, Refusal> {
    let token = json!({"access_token": ACCESS_TOKEN, "token_type": "Bearer", "expires_in": 3600});
    match request.path.trim_start_matches("/computeMetadata/v1") {
        "/token" if request.body.contains(REFRESH_TOKEN) => Ok(token),
        "/token" => Err(Refusal(
            400,
            "invalid_grant",
            "Bad refresh token".to_owned(),
        )),
        "/instance/service-accounts/default/token" => Ok(token),
        "/project/project-id" => Ok(json!(PROJECT)),
        "/instance/zone" => Ok(json!(format!("projects/123/zones/{}", zone(1)))),
        "/instance/name" => Ok(json!(instance_name(1))),
        other => Err(not_found(other)),
    }
}

impl Project {
    fn read(
        &self,
        target: &Target,
        body: &Value,
        query: &BTreeMap<&str, &str>,
    ) -> Result<Value, Refusal> {
        let path = target.path(target.name.unwrap_or_default());
        let in_project = format!("projects/{}/", target.project);
        let token = query.get("pageToken").copied().unwrap_or_default();
        let of_kind = || {
            self.paths(target.kind)
                .filter(|it| it.starts_with(&in_project) && it.as_str() >= token)
        };
        let rules = if target.kind == "addresses" {
            self.rules_by_ip()
        } else {
            BTreeMap::new()
        };
        match target.method {
            _ if target.kind == "operations" => self
                .operations
                .get(&path)
                .cloned()
                .ok_or_else(|| not_found(&path)),
            "list" => Ok(self.page(
                of_kind()
                    .filter(|it| it.starts_with(&path))
                    .map(|it| (it.clone(), self.shown(it, &rules))),
                query,
            )),
            "aggregatedList" => {
                let mut page = self.page(
                    of_kind().map(|it| (it.clone(), self.shown(it, &rules))),
                    query,
                );
                let mut scopes =
                    json!({"zones/elsewhere-a": {"warning": {"code": "NO_RESULTS_ON_PAGE"}}});
                let mut by_scope = BTreeMap::<_, Vec<_>>::new();
                for resource in page["items"]
                    .as_array_mut()
                    .map(std::mem::take)
                    .unwrap_or_default()
                {
                    let scope: Vec<_> = path_of(&resource["selfLink"])
                        .split('/')
                        .skip(2)
                        .take(2)
                        .collect();
                    by_scope
                        .entry(if scope[0] == "global" {
                            "global".to_owned()
                        } else {
                            scope.join("/")
                        })
                        .or_default()
                        .push(resource);
                }
                by_scope
                    .into_iter()
                    .for_each(|(scope, all)| scopes[scope][target.kind] = all.into());
                page["items"] = scopes;
                Ok(page)
            }
            _ if !self.resources.contains_key(&path) => Err(not_found(&path)),
            "listNetworkEndpoints" => Ok(self.page(
                self.listed_endpoints(&path, body["healthStatus"] == "SHOW"),
                query,
            )),
            "getHealth" => self.health(&path, path_of(&body["group"])),
            _ => Ok(self.shown(&path, &rules)),
        }
    }

    /// The links of the forwarding rules on each IP.
    fn rules_by_ip(&self) -> BTreeMap<&str, Vec<&Value>> {
        let mut rules = BTreeMap::<_, Vec<_>>::new();
        for rule in self.of_kind("forwardingRules") {
            rules
                .entry(text(&rule["IPAddress"]).trim_end_matches("/96"))
                .or_default()
                .push(&rule["selfLink"]);
        }
        rules
    }

    fn shown(&self, path: &str, rules: &BTreeMap<&str, Vec<&Value>>) -> Value {
        let mut resource = self.resources.get(path).cloned().unwrap_or_default();
        if kind_of(path) == "addresses" && resource.get("users").is_none() {
            let users = rules
                .get(text(&resource["address"]))
                .cloned()
                .unwrap_or_default();
            resource["status"] = json!(if users.is_empty() {
                "RESERVED"
            } else {
                "IN_USE"
            });
            if !users.is_empty() {
                resource["users"] = json!(users);
            }
        }
        resource
    }

    /// `all` is sorted by its keys, and a token is the key to go on from. An empty page has no `items`.
    fn page(
        &self,
        all: impl Iterator<Item = (String, Value)>,
        query: &BTreeMap<&str, &str>,
    ) -> Value {
        let mut rest = all.skip_while(|(key, _)| {
            query
                .get("pageToken")
                .is_some_and(|token| key.as_str() < *token)
        });
        let (items, mut page): (Vec<_>, _) = (
            rest.by_ref()
                .take(self.page_size)
                .map(|(_, item)| item)
                .collect(),
            json!({"kind": "compute#list"}),
        );
        if !items.is_empty() {
            page["items"] = items.into();
        }
        if let Some((key, _)) = rest.next() {
            page["nextPageToken"] = json!(key);
        }
        page
    }
}
