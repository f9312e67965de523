//! `BackendService` objects. Only the fields of the spec are sent, so attached groups survive.

use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use trimtab_core::cloud::{CloudError, optional};
use trimtab_core::text::quoted;
use trimtab_core::{
    Cache, ClusterId, Custom, Mark, OwnerKind, Problem, Problems, Registration, Triggers,
};

use super::adoptions::Adoptions;
use super::binding::{Binding, Fields, ObjectContext, Remote, registration};
use super::described::{self, Body, Described};
use super::health_checks::HealthChecks;
use super::policies::Policies;
use super::projects::Projects;
use super::references::Resolver;
use super::specs::backend_service::{BackendService, BackendServiceSpec, Behaviour};
use super::specs::common::Placed;
use super::stores::Stores;
use crate::cloud::Gcp;
use crate::names::Path;

const POLICY_PREFIX: &str = "//networksecurity.googleapis.com/";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Config {
    #[serde(flatten)]
    behaviour: Behaviour,
    #[serde(skip_serializing_if = "Option::is_none")]
    connection_draining: Option<Draining>,
    #[serde(skip_serializing_if = "Option::is_none")]
    health_checks: Option<Vec<Path>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    security_settings: Option<Security>,
    /// It is set by a call of its own. An empty path stands for none.
    #[serde(skip_serializing)]
    security_policy: Option<Path>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Draining {
    draining_timeout_sec: i32,
}

/// Both fields are always sent, so that a patch clears what the spec leaves out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Security {
    client_tls_policy: Option<String>,
    subject_alt_names: Vec<String>,
}

impl Config {
    fn client_tls_policy(&self) -> Option<Path> {
        let policy = self.security_settings.as_ref()?.client_tls_policy.as_ref();
        policy.map(|policy| Path::of(policy))
    }
}

impl Body for Config {
    const NOUN: &'static str = "backend service";

    fn add_fields(&self, fields: &mut Fields) {
        add_behaviour(&self.behaviour, fields);
        let draining = self.connection_draining.as_ref();
        let timeout = draining.map(|draining| draining.draining_timeout_sec);
        fields.add("connectionDraining.drainingTimeoutSec", &timeout);
        fields.add_set("healthChecks", self.health_checks.as_deref());
        fields.add("securityPolicy", &self.security_policy);

        let security = self.security_settings.as_ref();
        let policy = security.map(|_| self.client_tls_policy().unwrap_or_default());
        fields.add("securitySettings.clientTlsPolicy", &policy);
        let names = security.map(|security| security.subject_alt_names.as_slice());
        fields.add_set("securitySettings.subjectAltNames", names);
    }
}

fn add_behaviour(behaviour: &Behaviour, fields: &mut Fields) {
    fields.add("loadBalancingScheme", &behaviour.load_balancing_scheme);
    fields.add("protocol", &behaviour.protocol);
    fields.add("portName", &behaviour.port_name);
    fields.add("timeoutSec", &behaviour.timeout_sec);
    fields.add("sessionAffinity", &behaviour.session_affinity);
    fields.add("affinityCookieTtlSec", &behaviour.affinity_cookie_ttl_sec);
    fields.add("localityLbPolicy", &behaviour.locality_lb_policy);

    let log = behaviour.log_config.clone().unwrap_or_default();
    fields.add("logConfig.enable", &log.enable);
    // The API keeps 32 bits of it.
    fields.add(
        "logConfig.sampleRate",
        &log.sample_rate.map(|rate| rate as f32),
    );

    let limits = behaviour.circuit_breakers.clone().unwrap_or_default();
    fields.add("circuitBreakers.maxConnections", &limits.max_connections);
    fields.add(
        "circuitBreakers.maxPendingRequests",
        &limits.max_pending_requests,
    );
    fields.add("circuitBreakers.maxRequests", &limits.max_requests);
    fields.add(
        "circuitBreakers.maxRequestsPerConnection",
        &limits.max_requests_per_connection,
    );
    fields.add("circuitBreakers.maxRetries", &limits.max_retries);

    let outliers = behaviour.outlier_detection.clone().unwrap_or_default();
    fields.add(
        "outlierDetection.baseEjectionTime",
        &outliers.base_ejection_time,
    );
    fields.add("outlierDetection.interval", &outliers.interval);
    fields.add(
        "outlierDetection.consecutiveErrors",
        &outliers.consecutive_errors,
    );
    fields.add(
        "outlierDetection.consecutiveGatewayFailure",
        &outliers.consecutive_gateway_failure,
    );
    fields.add(
        "outlierDetection.enforcingConsecutiveErrors",
        &outliers.enforcing_consecutive_errors,
    );
    fields.add(
        "outlierDetection.enforcingConsecutiveGatewayFailure",
        &outliers.enforcing_consecutive_gateway_failure,
    );
    fields.add(
        "outlierDetection.enforcingSuccessRate",
        &outliers.enforcing_success_rate,
    );
    fields.add(
        "outlierDetection.maxEjectionPercent",
        &outliers.max_ejection_percent,
    );
    fields.add(
        "outlierDetection.successRateMinimumHosts",
        &outliers.success_rate_minimum_hosts,
    );
    fields.add(
        "outlierDetection.successRateRequestVolume",
        &outliers.success_rate_request_volume,
    );
    fields.add(
        "outlierDetection.successRateStdevFactor",
        &outliers.success_rate_stdev_factor,
    );
}

/// Checks the spec against what the backend service has, or against the API's defaults.
fn check_behaviour(desired: &Behaviour, existing: Option<&Behaviour>) -> Result<(), Problems> {
    let old_scheme = existing.and_then(|existing| existing.load_balancing_scheme.as_deref());
    let new_scheme = desired.load_balancing_scheme.as_deref();
    let scheme = new_scheme.or(old_scheme).unwrap_or("EXTERNAL");
    let mut problems = Problems::default();

    let proxy_fields = [
        ("circuitBreakers", desired.circuit_breakers.is_some()),
        ("outlierDetection", desired.outlier_detection.is_some()),
    ];
    for (field, is_given) in proxy_fields {
        if is_given && !scheme.ends_with("MANAGED") {
            problems.push(Problem::invalid(format!(
                "{field} does not apply to the loadBalancingScheme {}: remove it, or use a \
                 scheme that ends in MANAGED",
                quoted(scheme)
            )));
        }
    }

    let log = desired.log_config.clone().unwrap_or_default();
    let was_enabled = existing.and_then(|existing| existing.log_config.as_ref()?.enable);
    if log.sample_rate.is_some() && log.enable.or(was_enabled) != Some(true) {
        let message = "logConfig.sampleRate needs logging: set logConfig.enable to true";
        problems.push(Problem::invalid(message));
    }
    problems.or(())
}

pub(super) struct BackendServices {
    pub(super) gcp: Arc<Gcp>,
    pub(super) projects: Arc<Projects>,
    pub(super) stores: Stores,
}

type Resource = Remote<Described<Config>>;

impl BackendServices {
    async fn health_checks(
        &self,
        resolver: &Resolver<'_>,
        current: &Config,
    ) -> Result<Option<Vec<Path>>, Problems> {
        let spec = &resolver.context.object.spec;
        let Some(reference) = spec.health_check() else {
            return Ok(spec.health_checks.as_ref().map(|_| Vec::new()));
        };
        let targets = HealthChecks {
            gcp: Arc::clone(&self.gcp),
            stores: self.stores.clone(),
        };
        let current = current.health_checks.as_ref().and_then(|all| all.first());
        let check = resolver.resolve(&targets, "healthCheckRef", reference, current);
        Ok(Some(vec![check.await?]))
    }

    async fn security_settings(
        &self,
        resolver: &Resolver<'_>,
        current: &Config,
    ) -> Result<Option<Security>, Problems> {
        let spec = &resolver.context.object.spec;
        let Some(settings) = &spec.security_settings else {
            return Ok(None);
        };
        let mut client_tls_policy = None;
        if let Some(reference) = spec.client_tls_policy() {
            let targets = Policies {
                gcp: Arc::clone(&self.gcp),
                stores: self.stores.clone(),
            };
            let current = current.client_tls_policy();
            let path =
                resolver.resolve(&targets, "clientTLSPolicyRef", reference, current.as_ref());
            client_tls_policy = Some(format!("{POLICY_PREFIX}{}", path.await?));
        }
        Ok(Some(Security {
            client_tls_policy,
            subject_alt_names: settings.subject_alt_names.clone().unwrap_or_default(),
        }))
    }

    async fn security_policy(resolver: &Resolver<'_>) -> Result<Option<Path>, Problems> {
        let reference = resolver.context.object.spec.security_policy_ref.as_ref();
        match reference.map(|reference| reference.external.as_str()) {
            None => Ok(None),
            Some("") => Ok(Some(Path::default())),
            Some(given) => {
                let path = resolver.external("securityPolicyRef", given, "securityPolicies");
                path.await.map(Some)
            }
        }
    }

    async fn set_security_policy(
        &self,
        path: &Path,
        existing: Option<&Path>,
        desired: &Config,
    ) -> Result<(), CloudError> {
        let Some(desired) = &desired.security_policy else {
            return Ok(());
        };
        let desired = Some(desired).filter(|policy| **policy != Path::default());
        if desired == existing {
            return Ok(());
        }
        self.gcp.api.set_security_policy(path, desired).await
    }
}

#[async_trait]
impl Binding for BackendServices {
    const REGISTRATION: &'static Registration = &registration(
        "BackendService",
        OwnerKind::new("backendservice"),
        "the backend service matches the spec",
    );

    type Kind = BackendService;
    type Settings = Described<Config>;

    fn cache(&self) -> &Arc<Cache<Custom<BackendService>>> {
        &self.stores.backend_services
    }

    fn subscribe(&self, triggers: &Triggers) {
        let stores = &self.stores;
        stores.wake_referrers(
            &stores.policies,
            BackendServiceSpec::client_tls_policy,
            triggers,
        );
        stores.wake_referrers(
            &stores.health_checks,
            BackendServiceSpec::health_check,
            triggers,
        );
    }

    async fn read(&self, _: &ClusterId, path: &Path) -> Result<Option<Resource>, CloudError> {
        optional(described::read(&self.gcp.api, path).await)
    }

    async fn list(&self, _: &ClusterId, project: &str) -> Result<Vec<Resource>, CloudError> {
        described::list(&self.gcp, project, BackendService::COLLECTION).await
    }

    /// The API reads a policy back with its project's number. Looking that up needs a permission,
    /// so it is done only for a spec that manages the policy.
    async fn normalise(
        &self,
        object: &Custom<BackendService>,
        settings: &mut Described<Config>,
    ) -> Result<(), CloudError> {
        if object.spec.security_settings.is_some()
            && let Some(policy) = settings.body.client_tls_policy()
            && let Some(security) = &mut settings.body.security_settings
        {
            let policy = self.projects.normalised(&policy).await?;
            security.client_tls_policy = Some(format!("{POLICY_PREFIX}{policy}"));
        }
        Ok(())
    }

    async fn desire(
        &self,
        context: &ObjectContext<'_, Self>,
        existing: Option<&Resource>,
    ) -> Result<Described<Config>, Problems> {
        let spec = &context.object.spec;
        let existing = existing.map(|existing| &existing.settings.body);
        check_behaviour(&spec.behaviour, existing.map(|config| &config.behaviour))?;

        let resolver = Resolver {
            context,
            projects: &self.projects,
        };
        let current = existing.cloned().unwrap_or_default();
        let (health_checks, security_settings) = Problems::both(
            self.health_checks(&resolver, &current).await,
            self.security_settings(&resolver, &current).await,
        )?;
        let draining = |draining_timeout_sec| Draining {
            draining_timeout_sec,
        };
        Ok(Described {
            note: spec.description.clone(),
            body: Config {
                behaviour: spec.behaviour.clone(),
                connection_draining: spec.connection_draining_timeout_sec.map(draining),
                health_checks,
                security_settings,
                security_policy: Self::security_policy(&resolver).await?,
            },
        })
    }

    /// Whoever adopts a backend service can change or delete it under those who are attached.
    async fn check_adoption(
        &self,
        context: &ObjectContext<'_, Self>,
        adoptions: &Adoptions,
        existing: &Resource,
    ) -> Result<(), Problems> {
        adoptions.check_backends(context, &existing.path).await
    }

    async fn create(&self, desired: &Resource, mark: &Mark) -> Result<Resource, CloudError> {
        let api = &self.gcp.api;
        let Described { note, body } = &desired.settings;
        described::insert(api, &desired.path, note.as_deref(), body, mark).await?;
        self.set_security_policy(&desired.path, None, body).await?;
        described::read(api, &desired.path).await
    }

    async fn update(
        &self,
        existing: &Resource,
        desired: &Described<Config>,
        mark: Option<&Mark>,
    ) -> Result<Resource, CloudError> {
        let api = &self.gcp.api;
        let path = &existing.path;
        let old = &existing.settings.body;
        let changed = Some(&desired.body).filter(|new| *new != old);
        described::patch(api, path, desired.note.as_deref(), changed, mark).await?;
        let old_policy = old.security_policy.as_ref();
        self.set_security_policy(path, old_policy, &desired.body)
            .await?;
        described::read(api, path).await
    }

    async fn delete(&self, path: &Path) -> Result<(), CloudError> {
        self.gcp.api.delete(path).await
    }
}
