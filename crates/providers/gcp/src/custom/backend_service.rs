//! `BackendService` objects. Only the fields of the spec are sent, so attached groups survive.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use trimtab_core::cloud::CloudError;
use trimtab_core::companion::{
    Charter, Companion, Conclusion, Draft, FINALIZER, Object, Operations, Related, Visit,
};
use trimtab_core::text::quoted;
use trimtab_core::{Mark, ObjectName, Observed, Problem, Problems};

use super::policy::{self, PolicyName};
use super::remote::{self, Remote};
use super::specs::{
    BACKEND_SERVICE, BackendServiceSpec, BackendServiceStatus, POLICY, PolicyReference, PolicySpec,
};
use crate::Gcp;
use crate::api::Call;
use crate::api::json::{items, text};
use crate::marks::{self, Labels, Marking};
use crate::names::{Path, is_name};
use crate::negs::backend_service_operation as operation;

const POLICY_FIELD: &str = "securitySettings.clientTlsPolicy";

pub(crate) struct BackendServices {
    gcp: Arc<Gcp>,
    /// Project IDs by number, which never change.
    projects: Mutex<BTreeMap<String, String>>,
}

impl BackendServices {
    pub(crate) fn new(gcp: Arc<Gcp>) -> Self {
        Self {
            gcp,
            projects: Mutex::default(),
        }
    }

    /// The policy's name in the form that the API takes, from the policy's own location.
    async fn policy(
        &self,
        visit: &Visit<'_>,
        reference: &PolicyReference,
    ) -> Result<String, Problems> {
        let Some(name) = referenced(visit.object, reference) else {
            return Ok(reference.external.clone().unwrap_or_default());
        };
        let waiting = |why| Problem::missing(format!("the ClientTLSPolicy {name} {why}"));
        let policy = visit
            .cluster
            .get(POLICY, &name)
            .await?
            .ok_or_else(|| waiting("does not exist: create it"))?;
        // One that is being deleted waits for this object to let go of it.
        let is_ready = policy
            .condition("Ready")
            .is_some_and(|ready| ready["status"] == "True")
            || (policy.is_deleting() && policy.content()["status"]["createTime"].is_string());
        if !is_ready {
            return Err(waiting("is not ready: see its Ready condition").into());
        }
        let spec: PolicySpec = remote::spec(&policy)?;
        Ok(format!(
            "//networksecurity.googleapis.com/{}",
            policy::path(&spec.place, &policy, &self.gcp.project)
        ))
    }

    /// The API reads a policy back with the project's number in place of its ID.
    async fn normalised(&self, policy: &str) -> Result<String, CloudError> {
        let Some(mut name) = PolicyName::parse(policy) else {
            return Ok(policy.to_owned());
        };
        if name.project.bytes().all(|byte| byte.is_ascii_digit()) {
            let mut projects = self.projects.lock().await;
            if !projects.contains_key(&name.project) {
                let project = self
                    .gcp
                    .api
                    .read(Call::get(
                        "projects.get",
                        &Path::of(&format!("projects/{}", name.project)),
                    ))
                    .await?;
                projects.insert(name.project.clone(), text(&project["name"]).to_owned());
            }
            name.project = projects.get(&name.project).cloned().unwrap_or(name.project);
        }
        Ok(name.to_string())
    }

    /// `json` as a resource, with the fields that `managed` sets.
    async fn view(
        &self,
        path: &Path,
        json: Value,
        managed: &[&'static str],
    ) -> Result<Remote, CloudError> {
        let mut fields = Vec::new();
        for name in managed {
            let value = json
                .pointer(&format!("/{}", name.replace('.', "/")))
                .unwrap_or(&Value::Null);
            let value = match *name {
                "description" => marks::parse_description(text(value))["note"]
                    .as_str()
                    .unwrap_or_default()
                    .into(),
                "healthChecks" => items(value)
                    .map(|check| Path::of(text(check)).to_string())
                    .collect(),
                "securitySettings.subjectAltNames" => items(value).cloned().collect(),
                POLICY_FIELD => self.normalised(text(value)).await?.into(),
                // The API leaves zeros out.
                _ if value.is_null() && name.ends_with("Sec") => json!(0),
                _ => value.clone(),
            };
            fields.push((*name, value));
        }
        Ok(Remote {
            path: path.clone(),
            fields,
            json,
        })
    }

    async fn reread(&self, desired: &Remote) -> Result<Remote, CloudError> {
        Ok(Remote {
            json: self
                .gcp
                .api
                .read(Call::get(operation(&desired.path, false), &desired.path))
                .await?,
            ..desired.clone()
        })
    }
}

/// The ClientTLSPolicy object that a BackendService names, if it names one.
pub(super) fn policy_of(object: &Object) -> Option<ObjectName> {
    let spec: BackendServiceSpec = remote::spec(object).ok()?;
    referenced(object, &spec.security_settings?.client_tls_policy_ref?)
}

fn referenced(object: &Object, reference: &PolicyReference) -> Option<ObjectName> {
    Some(ObjectName {
        namespace: reference
            .namespace
            .clone()
            .unwrap_or(object.name().namespace),
        name: reference.name.clone()?,
    })
}

/// The fields that the spec sets, by their paths in the API.
fn settings(spec: &BackendServiceSpec, policy: Option<String>) -> Vec<(&'static str, Value)> {
    let checks = spec.health_checks.as_ref().map(|all| {
        Vec::from_iter(
            all.iter()
                .map(|it| Path::of(&it.health_check_ref.external).url()),
        )
    });
    let security = spec.security_settings.as_ref();
    let all = [
        (
            "description",
            json!(
                spec.description
                    .as_ref()
                    .map(|note| json!({"note": note}).to_string())
            ),
        ),
        ("loadBalancingScheme", json!(spec.load_balancing_scheme)),
        ("protocol", json!(spec.protocol)),
        ("portName", json!(spec.port_name)),
        ("timeoutSec", json!(spec.timeout_sec)),
        ("sessionAffinity", json!(spec.session_affinity)),
        ("affinityCookieTtlSec", json!(spec.affinity_cookie_ttl_sec)),
        (
            "connectionDraining.drainingTimeoutSec",
            json!(spec.connection_draining_timeout_sec),
        ),
        ("localityLbPolicy", json!(spec.locality_lb_policy)),
        ("healthChecks", json!(checks)),
        (
            "securitySettings.subjectAltNames",
            json!(security.map(|it| it.subject_alt_names.clone().unwrap_or_default())),
        ),
    ];
    // `securitySettings` without a reference clears the policy.
    all.into_iter()
        .filter(|(_, value)| !value.is_null())
        .chain(security.map(|_| (POLICY_FIELD, json!(policy))))
        .collect()
}

#[async_trait]
impl Companion for BackendServices {
    const CHARTER: &'static Charter = &Charter {
        kind: BACKEND_SERVICE,
        owner_prefix: "backendservice.",
        condition: "Ready",
        settled: "the backend service matches the spec",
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
            kind: POLICY,
            concerns: |_| None,
        }]
    }

    async fn survey(&self, visit: &Visit<'_>) -> Result<Draft<Remote, ()>, Problems> {
        let spec: BackendServiceSpec = remote::spec(visit.object)?;
        let (place, id) = (&spec.place, spec.place.id(visit.object));
        let scope = if place.location == "global" {
            "global".to_owned()
        } else {
            format!("regions/{}", place.location)
        };
        let path = Path::of(&format!(
            "projects/{}/{scope}/backendServices/{id}",
            place.project(&self.gcp.project)
        ));

        let mut problems = Problems::default();
        let reference = spec
            .security_settings
            .as_ref()
            .and_then(|it| it.client_tls_policy_ref.as_ref())
            .filter(|_| !visit.is_leaving);
        let policy = match reference {
            Some(reference) => self
                .policy(visit, reference)
                .await
                .map_err(|all| problems.extend(all))
                .ok(),
            None => None,
        };
        let (mut body, mut managed) = (json!({}), Vec::new());
        for (name, value) in settings(&spec, policy)
            .into_iter()
            .filter(|_| !visit.is_leaving)
        {
            *name
                .split('.')
                .fold(&mut body, |parent, field| &mut parent[field]) = value;
            managed.push(name);
        }
        let live = if is_name(&id) {
            self.gcp.api.get(operation(&path, false), &path).await?
        } else {
            None
        };
        if !is_name(&id) && !visit.is_leaving {
            problems.push(Problem::invalid(format!("{} cannot name a backend service: set resourceID to lower-case letters, digits and inner hyphens", quoted(&id))));
        }
        let live = match live {
            Some(json) => {
                let marking = Marking::read(
                    &marks::parse_description(text(&json["description"])),
                    &Labels::new(),
                );
                Some((self.view(&path, json, &managed).await?, marking))
            }
            None => None,
        };
        Ok(remote::draft(
            Self::CHARTER,
            visit,
            self.view(&path, body, &managed).await?,
            live,
            problems,
        ))
    }

    async fn conclude(
        &self,
        _: &Visit<'_>,
        (): (),
        existing: &[Observed<Remote>],
        _: bool,
    ) -> Conclusion {
        remote::conclusion(existing, |json| {
            let [fingerprint, self_link, creation_timestamp] =
                ["fingerprint", "selfLink", "creationTimestamp"]
                    .map(|it| json[it].as_str().map(str::to_owned));
            let generated_id = text(&json["id"])
                .parse::<i64>()
                .map_or_else(|_| json["id"].clone(), Value::from);
            BackendServiceStatus {
                fingerprint,
                generated_id,
                self_link,
                creation_timestamp,
            }
        })
    }
}

#[async_trait]
impl Operations for BackendServices {
    type Resource = Remote;

    async fn create(&self, desired: &Remote, mark: &Mark) -> Result<Remote, CloudError> {
        let mut body = desired.json.clone();
        body["description"] =
            marks::description(text(&body["description"]), Some(mark), false, &[]).into();
        body["name"] = desired.path.name().into();
        if let Some(security) = body
            .get_mut("securitySettings")
            .and_then(Value::as_object_mut)
        {
            security.retain(|_, value| !value.is_null());
        }
        let name = if desired.path.part("regions").is_some() {
            "regionBackendServices.insert"
        } else {
            "backendServices.insert"
        };
        self.gcp
            .api
            .write(Call::post(name, &desired.path.collection(), &body))
            .await?;
        self.reread(desired).await
    }

    async fn update(
        &self,
        existing: &Remote,
        desired: &Remote,
        mark: Option<&Mark>,
    ) -> Result<Remote, CloudError> {
        // One that only gets a new mark was read from the cloud, and has nothing else to send.
        let mut body = if desired.json.get("selfLink").is_some() {
            json!({})
        } else {
            desired.json.clone()
        };
        let mut description = marks::parse_description(text(&existing.json["description"]));
        if let Some(desired) = body.get("description") {
            description["note"] = marks::parse_description(text(desired))["note"].take();
        }
        body["description"] = marks::description(&description.to_string(), mark, false, &[]).into();
        let (api, path) = (&self.gcp.api, &desired.path);
        let patch = |live: Value| {
            let mut body = body.clone();
            body["fingerprint"] = live["fingerprint"].clone();
            async move {
                api.write(Call::patch(operation(path, true), path, &body))
                    .await
            }
        };
        api.with_fingerprint(operation(path, false), path, patch)
            .await?;
        self.reread(desired).await
    }

    async fn delete(&self, existing: &Remote) -> Result<(), CloudError> {
        let name = if existing.path.part("regions").is_some() {
            "regionBackendServices.delete"
        } else {
            "backendServices.delete"
        };
        Ok(self.gcp.api.delete(name, &existing.path).await?)
    }
}
