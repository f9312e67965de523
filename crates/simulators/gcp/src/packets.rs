//! Where a client's packet would go, and what health checks find.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;
use trimtab_simulator_kit::{CheckTiming, HealthChecks, Hop, Host, Network, Packet, Probe, Route};

use crate::project::{Project, list, path_of, text};
use crate::rules::{forwarded_ports, port_range};

/// An address that health checks come from, for each family.
const PROBERS: [&str; 2] = ["35.191.0.1", "2600:1901:8001::1"];

impl Project {
    /// Has health checks probe these machines. Until then, `instances_pass` decides.
    pub fn connect(&mut self, network: Network) {
        self.checks.replace(Some(HealthChecks::new(network)));
    }

    /// What a passthrough load balancer does with a packet. With no healthy backend, it uses all.
    pub fn route(&self, address: IpAddr, packet: &Packet) -> Route {
        let mut rules = self.of_kind("forwardingRules");
        let Some(rule) = rules.find(|rule| forwards(rule, address, packet)) else {
            return Route::Dropped("no forwarding rule takes it".to_owned());
        };
        let service = self.get(path_of(&rule["backendService"]));
        let mut backends = Vec::new();
        for backend in list(&service["backends"]) {
            let group = path_of(&backend["group"]);
            backends.extend(self.members(group).into_iter().map(|name| (group, name)));
        }
        for instance in list(&self.get(path_of(&rule["target"]))["instances"]) {
            let path = path_of(instance);
            backends.push((path, text(&self.get(path)["name"]).to_owned()));
        }
        let mut healthy = backends.clone();
        healthy.retain(|(group, name)| self.verdict(service, group, name) == Some(true));
        if !healthy.is_empty() {
            backends = healthy;
        }

        let mut hops = Vec::new();
        for (group, name) in backends {
            let instance = self.instance(group, &name);
            // A packet for an instance that is gone is lost there, and not at a firewall.
            if !instance.is_null() && !self.lets_in(instance, Some(address), packet) {
                return Route::Dropped(format!("no firewall rule admits it to {name}"));
            }
            let host = Host::Instance(name);
            hops.push(Hop { host, port: None });
        }
        Route::Forwarded(hops)
    }

    /// Whether an endpoint passes a backend service's check, or `None` before the first verdict.
    ///
    /// `key` is an instance's name, with an IP and a port after it for a pod.
    pub fn verdict(&self, service: &Value, group: &str, key: &str) -> Option<bool> {
        let check = self.get(path_of(&service["healthChecks"][0]));
        let probe = probe(check, key);
        let is_reachable = match &probe.host {
            Host::Instance(name) => self.lets_probes_in(self.instance(group, name), probe.port),
            Host::Ip(_) => true,
        };
        let verdict = match self.checks.borrow_mut().as_mut() {
            None => self.instances_pass,
            Some(checks) => {
                let member = format!("{group} {key} {}", text(&service["id"]));
                checks.health(&member, &probe, timing(check))?
            }
        };
        Some(verdict && is_reachable)
    }

    /// An endpoint that is attached again starts without a verdict.
    pub(crate) fn forget_verdicts(&mut self, group: &str, key: &str) {
        let prefix = format!("{group} {key} ");
        if let Some(checks) = self.checks.get_mut() {
            checks.retain(|member| !member.starts_with(&prefix));
        }
    }

    fn lets_probes_in(&self, instance: &Value, port: u16) -> bool {
        PROBERS.iter().flat_map(|text| text.parse()).any(|source| {
            let protocol = "TCP";
            self.lets_in(
                instance,
                None,
                &Packet {
                    source,
                    protocol,
                    port,
                },
            )
        })
    }

    /// Without a destination, only the rules for any destination count.
    fn lets_in(&self, instance: &Value, destination: Option<IpAddr>, packet: &Packet) -> bool {
        let tags = list(&instance["tags"]["items"]);
        let has_destination = |range: &Value| destination.is_some_and(|ip| covers(range, ip));
        self.of_kind("firewalls").any(|rule| {
            rule["disabled"] != true
                && is_empty_or_any(&rule["targetTags"], |tag| tags.contains(tag))
                && is_empty_or_any(&rule["sourceRanges"], |range| covers(range, packet.source))
                && is_empty_or_any(&rule["destinationRanges"], has_destination)
                && list(&rule["allowed"])
                    .iter()
                    .any(|entry| allows(entry, packet))
        })
    }
}

fn number<T: TryFrom<u64>>(value: &Value) -> Option<T> {
    value.as_u64()?.try_into().ok()
}

fn probe(check: &Value, key: &str) -> Probe {
    let fixed_port = number(&check["httpHealthCheck"]["port"]);
    let pod = match key.split(' ').collect::<Vec<_>>()[..] {
        [_, ip, port] => ip.parse().ok().zip(port.parse().ok()),
        _ => None,
    };
    let (host, port) = match pod {
        Some((ip, port)) => (Host::Ip(ip), port),
        None => (Host::Instance(key.to_owned()), 80),
    };
    Probe {
        host,
        port: fixed_port.unwrap_or(port),
        is_http: check["type"] == "HTTP",
    }
}

fn timing(check: &Value) -> CheckTiming {
    let interval = number(&check["checkIntervalSec"]).unwrap_or(5);
    CheckTiming {
        delay: interval,
        interval,
        healthy_after: number(&check["healthyThreshold"]).unwrap_or(2),
        unhealthy_after: number(&check["unhealthyThreshold"]).unwrap_or(2),
    }
}

fn covers(range: &Value, ip: IpAddr) -> bool {
    match text(range).parse::<IpNet>() {
        Ok(range) => range.contains(&ip),
        Err(_) => text(range).parse() == Ok(ip),
    }
}

fn forwards(rule: &Value, address: IpAddr, packet: &Packet) -> bool {
    let mut ports = forwarded_ports(rule).into_iter();
    covers(&rule["IPAddress"], address)
        && [packet.protocol, "L3_DEFAULT"].contains(&text(&rule["IPProtocol"]))
        && ports.any(|range| range.contains(&packet.port))
}

fn allows(entry: &Value, packet: &Packet) -> bool {
    let protocol = text(&entry["IPProtocol"]);
    let has_port = |ports: &Value| port_range(ports).contains(&packet.port);
    (protocol == "all" || protocol.eq_ignore_ascii_case(packet.protocol))
        && is_empty_or_any(&entry["ports"], has_port)
}

/// A firewall rule takes an empty list for "any".
fn is_empty_or_any(values: &Value, matches: impl Fn(&Value) -> bool) -> bool {
    list(values).is_empty() || list(values).iter().any(matches)
}
