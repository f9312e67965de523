//! The endpoints of groups, and their health.

use std::time::Instant;

use serde_json::{Value, json};

use crate::project::{Project, list, path_of, text};
use crate::routes::{Refusal, invalid};
use crate::validate::require;

impl Project {
    /// The instances of a group that are not draining.
    pub fn members(&self, group: &str) -> Vec<String> {
        let all = self.endpoints.get(group).into_iter().flatten();
        all.filter(|(_, drained)| drained.is_none())
            .map(|(name, _)| name.clone())
            .collect()
    }

    /// The instances of an attach or a detach. One bad one refuses them all.
    pub(crate) fn batch(
        &self,
        group: &str,
        body: &Value,
        attaches: bool,
    ) -> Result<Vec<String>, Refusal> {
        let (endpoints, members) = (list(&body["networkEndpoints"]), self.members(group));
        require(
            (1..=500).contains(&endpoints.len()),
            "Give 1 to 500 endpoints",
        )?;
        let zone = group
            .split("/networkEndpointGroups/")
            .next()
            .unwrap_or_default();
        let check = |endpoint: &Value| {
            let name = text(&endpoint["instance"]).to_owned();
            let has_ports = self
                .resources
                .get(group)
                .is_some_and(|it| it["networkEndpointType"] == "GCE_VM_IP_PORT");
            require(
                endpoint.get("port").is_some() == has_ports,
                "An endpoint has a port exactly in a GCE_VM_IP_PORT group",
            )?;
            let socket = if has_ports {
                format!(" {} {}", text(&endpoint["ipAddress"]), endpoint["port"])
            } else {
                String::new()
            };
            require(
                !(attaches && has_ports && members.iter().any(|it| it.ends_with(&socket))),
                "The IP and port are in the group already",
            )?;
            let key = format!("{name}{socket}");
            require(
                members.contains(&key) != attaches,
                &format!("The endpoint {name} is in that state already"),
            )?;
            if attaches {
                let instance = self.resources.get(&format!("{zone}/instances/{name}"));
                let instance = instance.ok_or_else(|| {
                    invalid(format!("Specified instance {name} not found in the zone"))
                })?;
                let subnet = self.resources.get(group).map(|group| &group["subnetwork"]);
                require(
                    Some(&instance["networkInterfaces"][0]["subnetwork"]) == subnet,
                    "The instance is in another subnetwork",
                )?;
            }
            Ok(key)
        };
        endpoints.iter().map(check).collect()
    }

    pub(crate) fn listed_endpoints(
        &self,
        group: &str,
        with_health: bool,
    ) -> impl Iterator<Item = (String, Value)> {
        let has_ports = self
            .resources
            .get(group)
            .is_some_and(|it| it["networkEndpointType"] == "GCE_VM_IP_PORT");
        let (is_checked, now) = (has_ports && !self.users(group).is_empty(), Instant::now());
        let listed = self
            .endpoints
            .get(group)
            .into_iter()
            .flatten()
            .filter(move |(_, drained)| drained.is_none_or(|at| at > now));
        listed.map(move |(name, drained)| {
            let (mut endpoint, state) = match name.split(' ').collect::<Vec<_>>()[..] {
                [instance, ip, port] => (
                    json!({"networkEndpoint": {"instance": instance, "ipAddress": ip, "port": port.parse::<u16>().ok()}}),
                    is_checked.then_some(if self.instances_pass { "HEALTHY" } else { "UNHEALTHY" }),
                ),
                _ => (json!({"networkEndpoint": {"instance": name}}), None),
            };
            if let Some(state) = drained.map(|_| "DRAINING").or(state).filter(|_| with_health) {
                endpoint["healths"] = json!([{"healthState": state}]);
            }
            (name.clone(), endpoint)
        })
    }

    /// An instance passes only if some firewall rule lets Google's probes reach the check's port.
    pub(crate) fn health(&self, service: &str, group: &str) -> Result<Value, Refusal> {
        let service = self.resources.get(service).unwrap_or(&Value::Null);
        require(
            list(&service["backends"])
                .iter()
                .any(|it| path_of(&it["group"]) == group),
            "The group is not a backend",
        )?;
        let check = self
            .resources
            .get(path_of(&service["healthChecks"][0]))
            .unwrap_or(&Value::Null);
        let port = json!(check["httpHealthCheck"]["port"].to_string());
        let admits_probes = |firewall: &Value| {
            let sources = list(&firewall["sourceRanges"]);
            (sources.contains(&json!("35.191.0.0/16"))
                || sources.contains(&json!("2600:1901:8001::/48")))
                && list(&firewall["targetTags"]).contains(&json!(crate::NODE_TAG))
                && list(&firewall["allowed"][0]["ports"]).contains(&port)
        };
        let state = if self.instances_pass && self.of_kind("firewalls").any(admits_probes) {
            "HEALTHY"
        } else {
            "UNHEALTHY"
        };
        let results: Value = self
            .members(group)
            .iter()
            .map(|name| json!({"instance": name, "healthState": state}))
            .collect();
        Ok(json!({"healthStatus": results}))
    }
}
