//! The rules of backend services behind proxies and service meshes.

use serde_json::{Value, json};

use crate::project::{Project, list, text};
use crate::refusal::{Checked, require};
use crate::validate::defaults;
use crate::{PROJECT, PROJECT_NUMBER};

impl Project {
    pub(crate) fn complete_managed_service(&self, path: &str, service: &mut Value) -> Checked {
        defaults(
            service,
            json!({"protocol": "HTTP", "port": 80, "portName": "http", "sessionAffinity": "NONE", "timeoutSec": 30}),
        );
        if let Some(fields) = service.as_object_mut() {
            fields.retain(|_, value| {
                *value != json!([]) && *value != json!({"drainingTimeoutSec": 0})
            });
        }
        self.check_policy(path, service)?;
        let (backends, is_http) = (list(&service["backends"]), service["protocol"] != "TCP");
        require(backends.len() <= 50, "Too many backends")?;
        require(
            backends.is_empty() || list(&service["healthChecks"]).len() == 1,
            "Zonal groups need one health check",
        )?;
        require(
            backends.is_empty() || backends.iter().any(|it| it["capacityScaler"] != 0.0),
            "None of the backends have a valid capacity",
        )?;
        for check in service
            .get_mut("healthChecks")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
        {
            self.resolve(check, "healthChecks")?;
        }
        for backend in service
            .get_mut("backends")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
        {
            require(
                text(&backend["group"]).starts_with("https://www.googleapis.com/"),
                "A group must be a full URL",
            )?;
            self.resolve(&mut backend["group"], "networkEndpointGroups")?;
            defaults(backend, json!({"capacityScaler": 1.0}));
            let scaler = backend["capacityScaler"].as_f64().unwrap_or(-1.0);
            require(
                scaler == 0.0 || (0.099..=1.0).contains(&scaler),
                "capacityScaler must be 0, or from 0.1 to 1",
            )?;
            let [rate, connections, metrics] = [
                "maxRatePerEndpoint",
                "maxConnectionsPerEndpoint",
                "customMetrics",
            ]
            .map(|it| backend.get(it).is_some());
            match text(&backend["balancingMode"]) {
                "RATE" => require(
                    rate && !connections,
                    "Either maxRate or maxRatePerEndpoint should be set with RATE mode",
                )?,
                "CONNECTION" => require(
                    !is_http && !rate,
                    "CONNECTION balancing mode is not supported for this protocol",
                )?,
                mode => require(
                    mode == "CUSTOM_METRICS" && metrics,
                    "This balancing mode is not supported for network endpoint groups",
                )?,
            }
        }
        Ok(())
    }

    /// The policy reads back with the project's number.
    fn check_policy(&self, path: &str, service: &mut Value) -> Checked {
        let given =
            text(&service["securitySettings"]["clientTlsPolicy"]).replace(PROJECT_NUMBER, PROJECT);
        if given.is_empty() {
            return Ok(());
        }
        let name = given.trim_start_matches("//networksecurity.googleapis.com/");
        require(
            path.contains("/global/") && service["loadBalancingScheme"] == "INTERNAL_SELF_MANAGED",
            "A policy needs a global INTERNAL_SELF_MANAGED service",
        )?;
        require(
            name.contains("/locations/global/") && self.policies.contains_key(name),
            &format!(
                "Invalid value for field 'resource.securitySettings.clientTlsPolicy': '{given}'"
            ),
        )?;
        service["securitySettings"]["clientTlsPolicy"] =
            json!(given.replace(PROJECT, PROJECT_NUMBER));
        Ok(())
    }
}
