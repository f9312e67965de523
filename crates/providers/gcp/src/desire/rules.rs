//! Forwarding rules.

use trimtab_core::{IpFamily, Link, Problem, Scheme, TrafficPolicy};

use super::draft::Draft;
use crate::names::{Path, stem_of, variant};
use crate::resource::address::{Address, Purpose};
use crate::resource::ports::Ports;
use crate::resource::rule::{MOST_LISTED_PORTS, Rule};
use crate::resource::{Item, Spec, Transport, backend, firewall};

impl Draft<'_> {
    pub(super) fn rules(&mut self, on: &Item) {
        let Some(address) = on.spec.address() else {
            return;
        };
        let is_shared = self.input.request.traffic_policy == TrafficPolicy::Cluster;
        let links = vec![
            Link::holds(on.key.clone()),
            Link::holds(backend::key()),
            Link::holds(firewall::clients_key(&on.path)),
            Link::after(firewall::probes_key(address.family, is_shared)),
        ];
        for (transport, ports) in self.shapes(address) {
            let rule = self.rule(address, transport, ports);
            self.refuse_to_clash(&on.path, address, &rule);
            let protocol = transport.word("L3").to_lowercase();
            let name = self.own_name(&format!("{protocol}-{}", variant(on.path.name())));
            let path = self.resolved.site.regional("forwardingRules").join(&name);
            self.want(Item {
                links: links.clone(),
                labels: self.input.request.labels.clone(),
                ..Item::new(rule.key(), path, Spec::Rule(rule))
            });
        }
    }

    /// An IPv6 rule names where its address comes from: the user's own prefix, or else a subnet.
    fn rule(&self, address: &Address, transport: Transport, ports: Ports) -> Rule {
        let is_ipv6 = address.family == IpFamily::IPv6;
        let prefix = address.prefix.clone().filter(|_| is_ipv6);
        let mut subnet = address.subnet.clone();
        if is_ipv6 && prefix.is_none() {
            subnet.get_or_insert_with(|| self.resolved.subnet.path.clone());
        }
        Rule {
            ip: address.ip,
            family: address.family,
            scheme: address.scheme,
            transport,
            ports,
            backend: Path::default(),
            global_access: self.input.config.global_access && address.scheme == Scheme::Internal,
            tier: address.tier,
            subnet,
            prefix,
        }
    }

    /// Past five ports a rule forwards more than was asked for, and the firewall rule narrows it.
    fn shapes(&self, address: &Address) -> Vec<(Transport, Ports)> {
        let all = self.ports();
        let is_internal = address.scheme == Scheme::Internal;
        let has_l3_rule = self
            .rules_on(address)
            .any(|(_, rule)| rule.transport == Transport::Any);
        if all.len() > 1 && (is_internal || address.family == IpFamily::IPv6 || has_l3_rule) {
            return vec![(Transport::Any, Ports::all())];
        }
        let mut shapes = Vec::new();
        for (transport, ports) in all {
            let are_too_many = ports.each().count() > MOST_LISTED_PORTS;
            // GKE's controller makes ranges, and replacing one would only interrupt traffic.
            let has_gkes_range = self.rules_on(address).any(|(path, rule)| {
                stem_of(path.name()).is_none()
                    && rule.transport == transport
                    && rule.ports == ports.span()
            });
            let ports = match address.scheme {
                Scheme::Internal if are_too_many => Ports::all(),
                Scheme::External if are_too_many || has_gkes_range => ports.span(),
                _ => ports,
            };
            shapes.push((transport, ports));
        }
        shapes
    }

    /// The Service's rules that exist on an address.
    fn rules_on(&self, address: &Address) -> impl Iterator<Item = (&Path, &Rule)> {
        self.items()
            .filter_map(|item| Some((&item.path, item.spec.rule()?)))
            .filter(|(_, rule)| rule.ip.is_some() && rule.ip == address.ip)
    }

    fn refuse_to_clash(&mut self, path: &Path, address: &Address, rule: &Rule) {
        let name = path.name();
        let mut users = address.users.iter();
        if let Some(user) = users.find(|user| !user.is_in("forwardingRules")) {
            self.faults.push(Problem::conflict(format!(
                "the address {name} is in use by {user}: name another"
            )));
        }
        let Some(ip) = address.ip else {
            return;
        };
        for other in self.resolved.inventory.rules_on(ip) {
            let Some(theirs) = other.spec.rule().filter(|_| !self.is_ours(&other.path)) else {
                continue;
            };
            let context = self.input.context;
            if context.is_forecast && other.is_gkes_for(context.service().name()) {
                continue;
            }
            let holder = other.describe_rule(context);
            if theirs.transport.overlaps(rule.transport) && theirs.ports.overlaps(&rule.ports) {
                self.faults.push(Problem::conflict(format!(
                    "{} {} on the address {name} overlaps the ports {} of {holder}: \
                     use other ports or another address",
                    rule.transport.word("L3"),
                    rule.ports,
                    theirs.ports
                )));
            } else if address.scheme == Scheme::Internal && address.purpose != Purpose::SharedVip {
                self.faults.push(Problem::conflict(format!(
                    "the address {name} is held by {holder}: to share an internal address, \
                     reserve it with the purpose SHARED_LOADBALANCER_VIP"
                )));
            }
        }
    }
}
