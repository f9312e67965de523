//! The rules and defaults of backend services, health checks, firewalls and groups.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Value, json};

use crate::project::{Project, kind_of, list, text};
use crate::routes::{Refusal, invalid, not_found};

pub(crate) type Checked = Result<(), Refusal>;

pub(crate) fn require(holds: bool, message: &str) -> Checked {
    if holds { Ok(()) } else { Err(invalid(message)) }
}

/// Fills in what is absent.
pub(crate) fn defaults(resource: &mut Value, values: Value) {
    let given = std::mem::replace(resource, values);
    json_patch::merge(resource, &given);
}

impl Project {
    /// Checks a resource that is new or patched, and fills in what the server would.
    pub(crate) fn complete(&mut self, path: &str, new: &mut Value, old: Option<&Value>) -> Checked {
        let immutable: &[&str] = match kind_of(path) {
            "addresses" => return self.complete_address(new),
            "forwardingRules" => return self.complete_rule(new, old),
            "networkEndpointGroups" => return self.complete_group(path, new),
            "backendServices" if text(&new["loadBalancingScheme"]).ends_with("MANAGED") => self
                .complete_managed_service(path, new)
                .map(|()| &["name", "loadBalancingScheme"])?,
            "backendServices" => self
                .complete_backend_service(path, new, old)
                .map(|()| &["name", "loadBalancingScheme"])?,
            "healthChecks" => complete_health_check(new).map(|()| &["name"])?,
            "firewalls" => self
                .complete_firewall(new)
                .map(|()| &["name", "network", "direction"])?,
            _ => return Err(not_found(path)),
        };
        require(
            old.is_none_or(|old| immutable.iter().all(|field| old[field] == new[field])),
            "An immutable field was changed",
        )
    }

    fn complete_group(&self, path: &str, group: &mut Value) -> Checked {
        require(
            path.contains("/zones/")
                && text(&group["networkEndpointType"]).starts_with("GCE_VM_IP"),
            "Only zonal groups of instances are simulated",
        )?;
        require(
            group.get("defaultPort").is_none(),
            "A GCE_VM_IP group takes no port",
        )?;
        self.resolve(&mut group["network"], "networks")?;
        let network = self.resolve(&mut group["subnetwork"], "subnetworks")?["network"].clone();
        require(
            network == group["network"],
            "The subnetwork is not in the network",
        )
    }

    fn complete_backend_service(
        &self,
        path: &str,
        service: &mut Value,
        old: Option<&Value>,
    ) -> Checked {
        defaults(
            service,
            json!({"timeoutSec": 30, "port": 80, "sessionAffinity": "NONE", "connectionDraining": {"drainingTimeoutSec": 0}}),
        );
        let is_internal = service["loadBalancingScheme"] == "INTERNAL";
        require(
            is_internal || service["loadBalancingScheme"] == "EXTERNAL",
            "Invalid loadBalancingScheme",
        )?;
        require(
            ["TCP", "UDP", "UNSPECIFIED"].contains(&text(&service["protocol"])),
            "Invalid protocol",
        )?;
        let keeps_protocol = old.is_none_or(|old| old["protocol"] == service["protocol"]);
        require(
            keeps_protocol || self.users(path).is_empty(),
            "The protocol cannot change while a forwarding rule uses the service",
        )?;
        let weighted = if is_internal {
            "WEIGHTED_GCP_RENDEZVOUS"
        } else {
            "WEIGHTED_MAGLEV"
        };
        require(
            ["", "MAGLEV", weighted].contains(&text(&service["localityLbPolicy"])),
            "Invalid localityLbPolicy",
        )?;
        let spillover =
            text(&service["networkPassThroughLbTrafficPolicy"]["zonalAffinity"]["spillover"]);
        require(
            is_internal || ["", "ZONAL_AFFINITY_DISABLED"].contains(&spillover),
            "Zonal affinity is for INTERNAL only",
        )?;

        require(
            list(&service["healthChecks"]).len() == 1,
            "Exactly one health check is required",
        )?;
        self.resolve(&mut service["healthChecks"][0], "healthChecks")?;
        require(
            is_internal || text(&service["healthChecks"][0]).contains("/regions/"),
            "An EXTERNAL service needs a regional health check",
        )?;
        require(list(&service["backends"]).len() <= 50, "Too many backends")?;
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
            require(
                backend["balancingMode"] == "CONNECTION",
                "Balancing mode must be CONNECTION",
            )?;
            self.resolve(&mut backend["group"], "networkEndpointGroups")?;
            defaults(backend, json!({"failover": false}));
        }
        service
            .get_mut("backends")
            .and_then(Value::as_array_mut)
            .into_iter()
            .for_each(|all| all.reverse());
        Ok(())
    }

    fn complete_firewall(&self, firewall: &mut Value) -> Checked {
        if let Some(fields) = firewall.as_object_mut() {
            fields.retain(|_, value| value.as_array().is_none_or(|items| !items.is_empty()));
        }
        let usual = json!({"direction": "INGRESS", "priority": 1000, "disabled": false, "logConfig": {"enable": false}, "sourceRanges": ["0.0.0.0/0"]});
        defaults(firewall, usual);
        self.resolve(&mut firewall["network"], "networks")?;
        require(
            firewall.get("allowed").is_some() != firewall.get("denied").is_some(),
            "Exactly one of allowed and denied is required",
        )?;
        let is_ipv6 = |range: &Value| {
            let address = text(range)
                .parse::<IpNet>()
                .map(|net| net.addr())
                .or_else(|_| text(range).parse::<IpAddr>());
            address
                .map(|ip| ip.is_ipv6())
                .map_err(|_| invalid(format!("Invalid range {range}")))
        };
        let ranges = list(&firewall["sourceRanges"])
            .iter()
            .chain(list(&firewall["destinationRanges"]));
        let families = ranges.map(is_ipv6).collect::<Result<Vec<_>, _>>()?;
        require(
            families.windows(2).all(|pair| pair[0] == pair[1]),
            "A rule holds one IP family",
        )?;
        firewall["sourceRanges"]
            .as_array_mut()
            .into_iter()
            .for_each(|all| all.reverse());
        Ok(())
    }
}

fn complete_health_check(check: &mut Value) -> Checked {
    require(
        check["type"] == "HTTP" && check.get("tcpHealthCheck").is_none(),
        "The type and the settings must agree",
    )?;
    let usual = json!({"checkIntervalSec": 5, "timeoutSec": 5, "healthyThreshold": 2, "unhealthyThreshold": 2, "httpHealthCheck": {"proxyHeader": "NONE"}});
    defaults(check, usual);
    require(
        check["timeoutSec"].as_u64() <= check["checkIntervalSec"].as_u64(),
        "timeoutSec is above checkIntervalSec",
    )
}
