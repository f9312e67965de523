//! The rules of forwarding rules.

use std::ops::RangeInclusive;

use serde_json::{Value, json};

use crate::project::{Project, list, text};
use crate::routes::{Refusal, invalid};
use crate::validate::{Checked, defaults, require};

fn ranges(rule: &Value) -> Vec<RangeInclusive<u32>> {
    let number = |text: &str| text.parse().unwrap_or(0);
    let range = |text: &str| {
        text.split_once('-')
            .map_or(number(text)..=number(text), |(a, b)| number(a)..=number(b))
    };
    let given = list(&rule["ports"])
        .iter()
        .chain(rule.get("portRange"))
        .map(|it| range(text(it)));
    given
        .chain((rule["allPorts"] == true).then_some(1..=65535))
        .collect()
}

impl Project {
    pub(crate) fn complete_rule(&self, rule: &mut Value, old: Option<&Value>) -> Checked {
        if let Some(fields) = rule.as_object_mut() {
            fields.retain(|_, value| *value != false);
        }
        let is_internal = rule["loadBalancingScheme"] == "INTERNAL";
        require(
            is_internal || rule.get("allowGlobalAccess").is_none(),
            "Global access is for INTERNAL only",
        )?;
        if let Some(old) = old {
            let fields = old
                .as_object()
                .into_iter()
                .chain(rule.as_object())
                .flat_map(|fields| fields.keys());
            let is_same = fields
                .filter(|field| *field != "allowGlobalAccess")
                .all(|field| old[field] == rule[field]);
            return require(
                is_same && rule["ipVersion"] != "IPV6",
                "Only allowGlobalAccess of an IPv4 rule can be patched",
            );
        }
        defaults(rule, json!({"networkTier": "PREMIUM", "IPProtocol": "TCP"}));
        let forms = ["ports", "portRange", "allPorts"]
            .iter()
            .filter(|form| rule.get(form).is_some())
            .count();
        require(
            forms == 1 && !(is_internal && rule.get("portRange").is_some()),
            "Give exactly one of ports, portRange and allPorts",
        )?;
        require(
            list(&rule["ports"]).len() <= 5,
            "Too many ports specified. Maximum is 5.",
        )?;
        require(
            ranges(rule)
                .iter()
                .all(|range| *range.start() >= 1 && range.start() <= range.end()),
            "Invalid ports",
        )?;
        require(
            rule["IPProtocol"] != "L3_DEFAULT" || rule["allPorts"] == true,
            "L3_DEFAULT needs allPorts",
        )?;

        let service = self.resolve(&mut rule["backendService"], "backendServices")?;
        require(
            service["loadBalancingScheme"] == rule["loadBalancingScheme"],
            "The schemes of rule and backend service differ",
        )?;
        let (theirs, ours) = (text(&service["protocol"]), text(&rule["IPProtocol"]));
        require(
            theirs == ours || theirs == "UNSPECIFIED",
            &format!(
                "invalid backend service protocol {theirs} for forwarding rule with protocol {ours}"
            ),
        )?;
        self.check_address(rule, is_internal)
    }

    /// Only reserved addresses are simulated: an IP that was let go is gone for good.
    fn check_address(&self, rule: &mut Value, is_internal: bool) -> Checked {
        let given = text(&rule["IPAddress"]).to_owned();
        let (ip, is_ipv6) = (given.trim_end_matches("/96"), given.contains(':'));
        require(
            !is_ipv6 || (rule["ipVersion"] == "IPV6" && (is_internal || given != ip)),
            "An IPv6 rule needs ipVersion and a /96",
        )?;
        let mut address = self
            .of_kind("addresses")
            .find(|it| it["address"] == ip)
            .cloned()
            .ok_or_else(|| invalid("Invalid value for field 'resource.IPAddress'"))?;
        self.resolve(&mut address["selfLink"], "addresses")?;
        require(
            address["addressType"] == rule["loadBalancingScheme"]
                && address["networkTier"] == rule["networkTier"],
            "The address is of another kind",
        )?;
        if is_internal || is_ipv6 {
            self.resolve(&mut rule["subnetwork"], "subnetworks")?;
            require(
                !is_internal || rule["subnetwork"] == address["subnetwork"],
                "Requested internal IP address is outside the network/subnetwork range",
            )?;
        }
        rule["IPAddress"] = json!(if is_ipv6 {
            format!("{ip}/96")
        } else {
            ip.to_owned()
        });

        for other in self
            .of_kind("forwardingRules")
            .filter(|other| other["IPAddress"] == rule["IPAddress"])
        {
            if is_internal && address["purpose"] != "SHARED_LOADBALANCER_VIP" {
                return Err(Refusal(
                    409,
                    "ipInUseByAnotherResource",
                    format!("IP '{ip}' is already being used by another resource"),
                ));
            }
            let meets = other["IPProtocol"] == rule["IPProtocol"]
                || [other, rule]
                    .iter()
                    .any(|it| it["IPProtocol"] == "L3_DEFAULT");
            let overlaps = ranges(other).iter().any(|a| {
                ranges(rule)
                    .iter()
                    .any(|b| a.start() <= b.end() && b.start() <= a.end())
            });
            require(
                !(meets && overlaps),
                "Forwarding rule's port range is conflicting with forwarding rule",
            )?;
        }
        Ok(())
    }
}
