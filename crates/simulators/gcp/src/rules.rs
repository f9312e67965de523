//! The rules of forwarding rules.

use std::ops::RangeInclusive;

use serde_json::{Value, json};

use crate::project::{Project, list, text};
use crate::refusal::{Checked, invalid, ip_in_use, require};
use crate::validate::defaults;

impl Project {
    pub(crate) fn complete_rule(&self, rule: &mut Value, old: Option<&Value>) -> Checked {
        if let Some(fields) = rule.as_object_mut() {
            fields.retain(|_, value| *value != false);
        }
        require(
            is_internal(rule) || rule.get("allowGlobalAccess").is_none(),
            "Global access is for INTERNAL only",
        )?;
        if let Some(old) = old {
            return check_patch(old, rule);
        }
        defaults(rule, json!({"networkTier": "PREMIUM", "IPProtocol": "TCP"}));
        check_ports(rule)?;
        self.check_backend_service(rule)?;
        self.check_address(rule)
    }

    fn check_backend_service(&self, rule: &mut Value) -> Checked {
        let service = self.resolve(&mut rule["backendService"], "backendServices")?;
        require(
            service["loadBalancingScheme"] == rule["loadBalancingScheme"],
            "The schemes of rule and backend service differ",
        )?;
        let theirs = text(&service["protocol"]);
        let ours = text(&rule["IPProtocol"]);
        let message = format!(
            "invalid backend service protocol {theirs} for forwarding rule with protocol {ours}"
        );
        require(theirs == ours || theirs == "UNSPECIFIED", &message)
    }

    /// Only reserved addresses are simulated: an IP that was let go is gone for good.
    fn check_address(&self, rule: &mut Value) -> Checked {
        let given = text(&rule["IPAddress"]).to_owned();
        let ip = given.trim_end_matches("/96");
        if ip.contains(':') {
            require(
                rule["ipVersion"] == "IPV6" && (is_internal(rule) || given != ip),
                "An IPv6 rule needs ipVersion and a /96",
            )?;
            rule["IPAddress"] = json!(format!("{ip}/96"));
        }
        let address = self.address_with(ip, rule);
        let address =
            address.ok_or_else(|| invalid("Invalid value for field 'resource.IPAddress'"))?;
        self.resolve(&mut address["selfLink"].clone(), "addresses")?;
        require(
            address["addressType"] == rule["loadBalancingScheme"]
                && address["networkTier"] == rule["networkTier"],
            "The address is of another kind",
        )?;
        self.check_origin(rule, address)?;

        for other in self.rules_on(ip, rule) {
            if is_internal(rule) && address["purpose"] != "SHARED_LOADBALANCER_VIP" {
                return Err(ip_in_use(ip));
            }
            require(
                !overlap(rule, other),
                "Forwarding rule's port range is conflicting with forwarding rule",
            )?;
        }
        Ok(())
    }

    /// An internal or IPv6 rule names the subnet that its address is from, or else the prefix.
    fn check_origin(&self, rule: &mut Value, address: &Value) -> Checked {
        if address.get("ipCollection").is_some() {
            return require(
                rule.get("subnetwork").is_none() && rule["ipCollection"] == address["ipCollection"],
                "An address from a public delegated prefix takes that prefix and no subnetwork",
            );
        }
        if is_internal(rule) || rule["ipVersion"] == "IPV6" {
            self.resolve(&mut rule["subnetwork"], "subnetworks")?;
        }
        require(
            !is_internal(rule) || rule["subnetwork"] == address["subnetwork"],
            "Requested internal IP address is outside the network/subnetwork range",
        )
    }
}

fn is_internal(rule: &Value) -> bool {
    rule["loadBalancingScheme"] == "INTERNAL"
}

fn check_patch(old: &Value, new: &Value) -> Checked {
    let mut expected = old.clone();
    let access = json!({"allowGlobalAccess": new["allowGlobalAccess"]});
    json_patch::merge(&mut expected, &access);
    require(
        *new == expected && new["ipVersion"] != "IPV6",
        "Only allowGlobalAccess of an IPv4 rule can be patched",
    )
}

fn check_ports(rule: &Value) -> Checked {
    let has = |field: &&str| rule.get(field).is_some();
    let forms = ["ports", "portRange", "allPorts"].into_iter().filter(has);
    require(
        forms.count() == 1 && !(is_internal(rule) && has(&"portRange")),
        "Give exactly one of ports, portRange and allPorts",
    )?;
    require(
        list(&rule["ports"]).len() <= 5,
        "Too many ports specified. Maximum is 5.",
    )?;
    let is_valid = |range: &RangeInclusive<u16>| *range.start() >= 1 && !range.is_empty();
    require(forwarded_ports(rule).iter().all(is_valid), "Invalid ports")?;
    require(
        rule["IPProtocol"] != "L3_DEFAULT" || rule["allPorts"] == true,
        "L3_DEFAULT needs allPorts",
    )
}

fn overlap(rule: &Value, other: &Value) -> bool {
    let protocols = [text(&rule["IPProtocol"]), text(&other["IPProtocol"])];
    let theirs = forwarded_ports(other);
    let is_taken = |port| theirs.iter().any(|range| range.contains(&port));
    (protocols[0] == protocols[1] || protocols.contains(&"L3_DEFAULT"))
        && forwarded_ports(rule).into_iter().flatten().any(is_taken)
}

/// Reads `80` or `80-82`. What is not a port reads as 0.
pub(crate) fn port_range(ports: &Value) -> RangeInclusive<u16> {
    let ports = text(ports);
    let (first, last) = ports.split_once('-').unwrap_or((ports, ports));
    first.parse().unwrap_or(0)..=last.parse().unwrap_or(0)
}

pub(crate) fn forwarded_ports(rule: &Value) -> Vec<RangeInclusive<u16>> {
    if rule["allPorts"] == true {
        return vec![1..=u16::MAX];
    }
    let given = list(&rule["ports"]).iter().chain(rule.get("portRange"));
    given.map(port_range).collect()
}
