//! Where a client's packet would go.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;

use crate::project::{Project, list, path_of, text};
use crate::rules::{forwarded_ports, port_range};

/// The first packet of a connection.
#[derive(Clone, Copy, Debug)]
pub struct Packet {
    pub source: IpAddr,
    pub destination: IpAddr,
    /// `TCP` or `UDP`.
    pub protocol: &'static str,
    pub port: u16,
}

impl Project {
    /// The instances that may get a packet: those behind its forwarding rule whose firewall admits it.
    pub fn receivers(&self, packet: Packet) -> BTreeSet<String> {
        let admitting = self
            .of_kind("firewalls")
            .filter(|rule| admits(rule, packet));
        let admitting: Vec<&Value> = admitting.collect();
        let mut receivers = BTreeSet::new();
        for rule in self.of_kind("forwardingRules") {
            if !forwards(rule, packet) {
                continue;
            }
            let service = self.get(path_of(&rule["backendService"]));
            for backend in list(&service["backends"]) {
                let group = path_of(&backend["group"]);
                for name in self.members(group) {
                    let instance = self.instance(group, &name);
                    if admitting.iter().any(|rule| applies_to(rule, instance)) {
                        receivers.insert(name);
                    }
                }
            }
        }
        receivers
    }
}

fn covers(range: &Value, ip: IpAddr) -> bool {
    match text(range).parse::<IpNet>() {
        Ok(range) => range.contains(&ip),
        Err(_) => text(range).parse() == Ok(ip),
    }
}

fn forwards(rule: &Value, packet: Packet) -> bool {
    let mut ports = forwarded_ports(rule).into_iter();
    covers(&rule["IPAddress"], packet.destination)
        && [packet.protocol, "L3_DEFAULT"].contains(&text(&rule["IPProtocol"]))
        && ports.any(|range| range.contains(&packet.port))
}

/// A firewall rule takes an empty list for "any".
fn is_empty_or_any(values: &Value, matches: impl Fn(&Value) -> bool) -> bool {
    list(values).is_empty() || list(values).iter().any(matches)
}

fn admits(rule: &Value, packet: Packet) -> bool {
    let has_port = |ports: &Value| port_range(ports).contains(&packet.port);
    let allows = |allowed: &Value| {
        let protocol = text(&allowed["IPProtocol"]);
        (protocol == "all" || protocol.eq_ignore_ascii_case(packet.protocol))
            && is_empty_or_any(&allowed["ports"], has_port)
    };
    let has_source = |range: &Value| covers(range, packet.source);
    let has_destination = |range: &Value| covers(range, packet.destination);
    rule["disabled"] != true
        && is_empty_or_any(&rule["sourceRanges"], has_source)
        && is_empty_or_any(&rule["destinationRanges"], has_destination)
        && list(&rule["allowed"]).iter().any(allows)
}

fn applies_to(rule: &Value, instance: &Value) -> bool {
    let tags = list(&instance["tags"]["items"]);
    is_empty_or_any(&rule["targetTags"], |tag| tags.contains(tag))
}
