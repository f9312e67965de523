//! The inbound rules of security groups. The layer keeps them, since moto applies half a batch.

use std::fmt;

use serde_json::{Value, json};

use crate::account::{Account, SecurityRule};
use crate::wire::{Outcome, items, require, text};

/// The default quota, which holds for each IP family.
const RULES_PER_GROUP: usize = 60;
/// Each kind of source: its list and its field in a request.
const SOURCE_FIELDS: [(&str, &str); 4] = [
    ("IpRanges", "CidrIp"),
    ("Ipv6Ranges", "CidrIpv6"),
    ("Groups", "GroupId"),
    ("PrefixListIds", "PrefixListId"),
];

impl SecurityRule {
    /// EC2 tells rules apart by everything but their description.
    fn is_same_as(&self, other: &Self) -> bool {
        self.group == other.group && self.to_string() == other.to_string()
    }

    pub(crate) fn covers(&self, protocol: &str, port: u16) -> bool {
        let has_port = self
            .ports
            .is_none_or(|(first, last)| (first..=last).contains(&port.into()));
        self.protocol == "-1" || (self.protocol.eq_ignore_ascii_case(protocol) && has_port)
    }
}

/// Writes `tcp/80 from 0.0.0.0/0`.
impl fmt::Display for SecurityRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ports = match self.ports {
            Some((first, last)) if first == last => first.to_string(),
            Some((first, last)) => format!("{first}-{last}"),
            None => String::new(),
        };
        write!(f, "{}/{ports} from {}", self.protocol, self.source)
    }
}

impl Account {
    fn rules_in(&mut self, input: &Value) -> Outcome<Vec<SecurityRule>> {
        let groups = self.security_groups()?;
        let exists = groups
            .iter()
            .any(|group| group["groupId"] == input["GroupId"]);
        require(
            exists,
            "InvalidGroup.NotFound",
            "The security group does not exist",
        )?;

        let mut rules = Vec::new();
        for permission in items(&input["IpPermissions"]) {
            let port = |name: &str| text(&permission[name]).parse().ok();
            for (list, field) in SOURCE_FIELDS {
                for source in items(&permission[list]) {
                    rules.push(SecurityRule {
                        group: text(&input["GroupId"]).to_owned(),
                        protocol: text(&permission["IpProtocol"]).to_owned(),
                        ports: port("FromPort").zip(port("ToPort")),
                        source: text(&source[field]).to_owned(),
                        description: text(&source["Description"]).to_owned(),
                    });
                }
            }
        }
        Ok(rules)
    }

    fn has_rule(&self, rule: &SecurityRule) -> bool {
        self.rules.iter().any(|other| other.is_same_as(rule))
    }

    pub(crate) fn add_rules(&mut self, input: &Value) -> Outcome {
        let added = self.rules_in(input)?;
        let is_new = !added.iter().any(|rule| self.has_rule(rule));
        require(
            is_new,
            "InvalidPermission.Duplicate",
            "The specified rule already exists",
        )?;

        let all = self.rules.iter().chain(&added);
        let in_group = all.filter(|rule| input["GroupId"] == rule.group);
        let (ipv6, others): (Vec<_>, Vec<_>) = in_group.partition(|rule| rule.source.contains(':'));
        require(
            ipv6.len().max(others.len()) <= RULES_PER_GROUP,
            "RulesPerSecurityGroupLimitExceeded",
            "The maximum number of rules per security group has been reached",
        )?;
        self.rules.extend(added);
        Ok(json!({"return": true}))
    }

    pub(crate) fn remove_rules(&mut self, input: &Value) -> Outcome {
        let removed = self.rules_in(input)?;
        let exist = removed.iter().all(|rule| self.has_rule(rule));
        require(
            exist,
            "InvalidPermission.NotFound",
            "The specified rule does not exist",
        )?;
        self.rules
            .retain(|rule| !removed.iter().any(|other| other.is_same_as(rule)));
        Ok(json!({"return": true}))
    }

    /// A group's rules as `DescribeSecurityGroups` shows them.
    pub(crate) fn permissions(&self, group: &str) -> Value {
        let rules = self.rules.iter().filter(|rule| rule.group == group);
        rules.map(permission).collect()
    }
}

fn permission(rule: &SecurityRule) -> Value {
    let (list, field) = match &rule.source {
        source if source.starts_with("sg-") => ("groups", "groupId"),
        source if source.starts_with("pl-") => ("prefixListIds", "prefixListId"),
        source if source.contains(':') => ("ipv6Ranges", "cidrIpv6"),
        _ => ("ipRanges", "cidrIp"),
    };
    let description = Some(&rule.description).filter(|text| !text.is_empty());
    json!({
        "ipProtocol": rule.protocol,
        "fromPort": rule.ports.map(|(first, _)| first),
        "toPort": rule.ports.map(|(_, last)| last),
        list: [{field: rule.source, "description": description}],
    })
}
