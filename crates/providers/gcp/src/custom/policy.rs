//! `ClientTLSPolicy` objects, on the Network Security API.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use reqwest::Method;
use serde_json::{Value, json};
use trimtab_core::cloud::{CloudError, optional};
use trimtab_core::companion::{
    Charter, Companion, Conclusion, Draft, FINALIZER, Object, Operations, Related, Visit,
};
use trimtab_core::request::DeletionPolicy;
use trimtab_core::text::{listed, quoted};
use trimtab_core::{Mark, Observed, Ownership, Problem, Problems, Retention};

use super::backend_service::policy_of;
use super::remote::{self, Remote};
use super::specs::{BACKEND_SERVICE, POLICY, Place, PolicySpec, PolicyStatus};
use crate::Gcp;
use crate::api::Call;
use crate::api::json::text;
use crate::inventory::labels_of;
use crate::marks::{self, Labels, Marking};
use crate::names::Path;

const FIELDS: [&str; 4] = [
    "description",
    "sni",
    "clientCertificate",
    "serverValidationCa",
];

/// A policy's name, from any form that has `projects/` in it.
pub(super) struct PolicyName {
    pub(super) project: String,
    rest: String,
}

impl PolicyName {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (project, rest) = text.split_once("projects/")?.1.split_once('/')?;
        (!project.is_empty()).then(|| Self {
            project: project.to_owned(),
            rest: rest.to_owned(),
        })
    }
}

impl fmt::Display for PolicyName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "projects/{}/{}", self.project, self.rest)
    }
}

pub(super) fn path(place: &Place, object: &Object, default_project: &str) -> Path {
    Path::of(&format!(
        "projects/{}/locations/{}/clientTlsPolicies/{}",
        place.project(default_project),
        place.location,
        place.id(object)
    ))
}

/// Empty values and absent ones are the same to the API.
fn view(path: &Path, json: Value) -> Remote {
    let is_empty = |value: &Value| *value == json!("") || *value == json!([]);
    let field = |name| {
        (
            name,
            Some(json[name].clone())
                .filter(|value| !is_empty(value))
                .unwrap_or_default(),
        )
    };
    Remote {
        path: path.clone(),
        fields: FIELDS.map(field).into(),
        json,
    }
}

pub(crate) struct Policies(pub(crate) Arc<Gcp>);

impl Policies {
    /// The backend services that would be left without their policy. The API itself allows that.
    async fn users(&self, visit: &Visit<'_>, policy: &Path) -> Result<Vec<String>, Problems> {
        let refers = |object: &Object| policy_of(object) == Some(visit.object.name());
        let objects = visit.cluster.list(BACKEND_SERVICE, None, "").await?;
        let mut users: Vec<_> = objects
            .iter()
            .filter(|it| refers(it))
            .map(|it| format!("the BackendService {}", it.name()))
            .collect();
        // Within one project the ID is enough, and spares telling the project's number from its name.
        let own = PolicyName::parse(&policy.to_string()).map(|name| name.rest);
        let uses = |json: &Value| {
            PolicyName::parse(text(&json["securitySettings"]["clientTlsPolicy"]))
                .map(|name| name.rest)
                == own
        };
        let all = Path::of(&format!(
            "projects/{}/global/backendServices",
            policy.part("projects").unwrap_or_default()
        ));
        if users.is_empty() {
            users = self
                .0
                .api
                .list(Call::get("backendServices.list", &all), |it| {
                    uses(it).then(|| format!("the backend service {}", it["name"]))
                })
                .await?;
        }
        Ok(users)
    }

    async fn put(
        &self,
        call: Call<'_>,
        query: (&str, &str),
        desired: &Remote,
    ) -> Result<Remote, CloudError> {
        self.0.security.write_and_poll(call, Some(query)).await?;
        Ok(view(
            &desired.path,
            self.0
                .security
                .read(Call::get("clientTlsPolicies.get", &desired.path))
                .await?,
        ))
    }
}

fn body(desired: &Remote, old_labels: &Labels, mark: Option<&Mark>) -> Value {
    let mut body = json!({"labels": marks::labels(old_labels, &Labels::new(), &Value::Null, mark)});
    for (name, value) in desired.fields.iter().filter(|(_, value)| !value.is_null()) {
        body[name] = value.clone();
    }
    body
}

#[async_trait]
impl Companion for Policies {
    const CHARTER: &'static Charter = &Charter {
        kind: POLICY,
        owner_prefix: "clienttlspolicy.",
        condition: "Ready",
        settled: "the policy matches the spec",
        finalizer: FINALIZER,
        inherited_finalizers: &[],
        follows_nodes: false,
    };

    type Notes = ();

    fn is_asked_by(&self, _: &Object) -> bool {
        true
    }

    fn related(&self) -> Vec<Related> {
        vec![Related {
            kind: BACKEND_SERVICE,
            concerns: policy_of,
        }]
    }

    async fn survey(&self, visit: &Visit<'_>) -> Result<Draft<Remote, ()>, Problems> {
        let spec: PolicySpec = remote::spec(visit.object)?;
        let (id, path) = (
            spec.place.id(visit.object),
            path(&spec.place, visit.object, &self.0.project),
        );
        let is_valid = id.len() <= 63
            && !id.contains('.')
            && id.starts_with(|c: char| c.is_ascii_alphabetic());
        let mut problems = Problems::default();
        if !is_valid && !visit.is_leaving {
            problems.push(Problem::invalid(format!(
                "{} cannot name a policy: set resourceID to at most 63 letters, digits, - and _",
                quoted(&id)
            )));
        }
        let live = if is_valid {
            self.0.security.get("clientTlsPolicies.get", &path).await?
        } else {
            None
        };
        let live = live.map(|json| {
            (
                view(&path, json.clone()),
                Marking::read(&Value::Null, &labels_of(&json)),
            )
        });
        let desired = json!({"description": spec.description, "sni": spec.sni, "clientCertificate": spec.client_certificate, "serverValidationCa": spec.server_validation_ca});
        let mut draft = remote::draft(Self::CHARTER, visit, view(&path, desired), live, problems);

        let is_retained = |found: &Observed<Remote>| match visit.deletion_policy {
            Some(policy) => policy == DeletionPolicy::Retain,
            None => found.ownership != Ownership::Owned(Retention::None),
        };
        if visit.is_leaving && draft.existing.iter().any(|found| !is_retained(found)) {
            let users = self.users(visit, &path).await?;
            draft.problems.extend((!users.is_empty()).then(|| {
                Problem::missing(format!(
                    "the policy is deleted once {} no longer uses it",
                    listed(users)
                ))
            }));
        }
        Ok(draft)
    }

    async fn conclude(
        &self,
        _: &Visit<'_>,
        (): (),
        existing: &[Observed<Remote>],
        _: bool,
    ) -> Conclusion {
        remote::conclusion(existing, |json| {
            let [create_time, update_time] =
                ["createTime", "updateTime"].map(|field| json[field].as_str().map(str::to_owned));
            PolicyStatus {
                create_time,
                update_time,
            }
        })
    }
}

#[async_trait]
impl Operations for Policies {
    type Resource = Remote;

    async fn create(&self, desired: &Remote, mark: &Mark) -> Result<Remote, CloudError> {
        let (collection, body) = (
            desired.path.collection(),
            body(desired, &Labels::new(), Some(mark)),
        );
        self.put(
            Call::post("clientTlsPolicies.create", &collection, &body),
            ("clientTlsPolicyId", desired.path.name()),
            desired,
        )
        .await
    }

    async fn update(
        &self,
        existing: &Remote,
        desired: &Remote,
        mark: Option<&Mark>,
    ) -> Result<Remote, CloudError> {
        let body = body(desired, &labels_of(&existing.json), mark);
        let call = Call::patch("clientTlsPolicies.patch", &desired.path, &body);
        self.put(
            call,
            ("updateMask", &format!("labels,{}", FIELDS.join(","))),
            desired,
        )
        .await
    }

    async fn delete(&self, existing: &Remote) -> Result<(), CloudError> {
        let call = Call {
            operation: "clientTlsPolicies.delete",
            method: &Method::DELETE,
            path: &existing.path,
            body: None,
        };
        optional(self.0.security.write_and_poll(call, None).await).map(drop)
    }
}
