//! The endpoints of groups, and their health.

use std::time::Instant;

use serde_json::{Value, json};

use crate::project::{Project, list, path_of, text};
use crate::refusal::{Checked, Refusal, invalid, require};

impl Project {
    /// The endpoints of a group that are not draining.
    pub fn members(&self, group: &str) -> Vec<String> {
        let all = self.endpoints.get(group).into_iter().flatten();
        all.filter(|(_, gone_at)| gone_at.is_none())
            .map(|(name, _)| name.clone())
            .collect()
    }

    fn has_ports(&self, group: &str) -> bool {
        self.get(group)["networkEndpointType"] == "GCE_VM_IP_PORT"
    }

    /// The endpoints of an attach. One bad one refuses them all.
    pub(crate) fn attachable(&self, group: &str, body: &Value) -> Result<Vec<String>, Refusal> {
        let members = self.members(group);
        let keys = self.batch(group, body)?;
        for key in &keys {
            require(
                !members.contains(key),
                &format!("{key} is attached already"),
            )?;
            let (instance, socket) = key.split_at(key.find(' ').unwrap_or(key.len()));
            require(
                socket.is_empty() || !members.iter().any(|member| member.ends_with(socket)),
                "The IP and port are in the group already",
            )?;
            let ip = socket.split(' ').nth(1).unwrap_or_default();
            require(
                !self.stray_ips.contains(&ip),
                &format!("Specified IP address {ip} doesn't belong to the instance {instance}"),
            )?;
            self.check_instance(group, instance)?;
        }
        Ok(keys)
    }

    /// The endpoints of a detach. One bad one refuses them all.
    pub(crate) fn detachable(&self, group: &str, body: &Value) -> Result<Vec<String>, Refusal> {
        let members = self.members(group);
        let keys = self.batch(group, body)?;
        for key in &keys {
            require(members.contains(key), &format!("{key} is not attached"))?;
        }
        Ok(keys)
    }

    fn batch(&self, group: &str, body: &Value) -> Result<Vec<String>, Refusal> {
        let endpoints = list(&body["networkEndpoints"]);
        let fits_a_call = (1..=500).contains(&endpoints.len());
        require(fits_a_call, "Give 1 to 500 endpoints")?;
        let mut keys = Vec::new();
        for endpoint in endpoints {
            require(
                endpoint.get("port").is_some() == self.has_ports(group),
                "An endpoint has a port exactly in a GCE_VM_IP_PORT group",
            )?;
            let instance = text(&endpoint["instance"]);
            keys.push(match endpoint.get("port") {
                Some(port) => format!("{instance} {} {port}", text(&endpoint["ipAddress"])),
                None => instance.to_owned(),
            });
        }
        Ok(keys)
    }

    pub(crate) fn instance(&self, group: &str, name: &str) -> &Value {
        let (zone, _) = group
            .split_once("/networkEndpointGroups/")
            .unwrap_or_default();
        self.get(&format!("{zone}/instances/{name}"))
    }

    fn check_instance(&self, group: &str, name: &str) -> Checked {
        let instance = self.instance(group, name);
        if instance.is_null() {
            let message = format!("Specified instance {name} not found in the zone");
            return Err(invalid(message));
        }
        require(
            instance["networkInterfaces"][0]["subnetwork"] == self.get(group)["subnetwork"],
            "The instance is in another subnetwork",
        )
    }

    pub(crate) fn listed_endpoints(&self, group: &str, with_health: bool) -> Vec<(String, Value)> {
        let users = self.users(group);
        let checker = users.first().filter(|_| self.has_ports(group));
        let mut listed = Vec::new();
        for (key, gone_at) in self.endpoints.get(group).into_iter().flatten() {
            let state = match gone_at {
                Some(time) if *time <= Instant::now() => continue,
                Some(_) => Some(self.draining_state),
                None => checker.map(|service| health_state(self.verdict(service, group, key))),
            };
            let mut entry = json!({"networkEndpoint": endpoint(key)});
            if let Some(state) = state.filter(|_| with_health) {
                entry["healths"] = json!([{"healthState": state}]);
            }
            listed.push((key.clone(), entry));
        }
        listed
    }

    pub(crate) fn health(&self, service: &str, group: &str) -> Result<Value, Refusal> {
        let service = self.get(service);
        let mut backends = list(&service["backends"]).iter();
        let is_backend = backends.any(|backend| path_of(&backend["group"]) == group);
        require(is_backend, "The group is not a backend")?;

        let mut results = Vec::new();
        for name in self.members(group) {
            let state = health_state(self.verdict(service, group, &name));
            results.push(json!({"instance": name, "healthState": state}));
        }
        Ok(json!({"healthStatus": results}))
    }
}

fn health_state(verdict: Option<bool>) -> &'static str {
    match verdict {
        Some(true) => "HEALTHY",
        Some(false) | None => "UNHEALTHY",
    }
}

fn endpoint(key: &str) -> Value {
    match key.split(' ').collect::<Vec<_>>()[..] {
        [instance, ip, port] => {
            json!({"instance": instance, "ipAddress": ip, "port": port.parse::<u16>().ok()})
        }
        _ => json!({"instance": key}),
    }
}
