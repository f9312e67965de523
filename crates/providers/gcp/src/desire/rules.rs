//! Forwarding rules.

use trimtab_core::request::{IpFamily, Scheme, TrafficPolicy};
use trimtab_core::{Link, Problem};

use super::Draft;
use crate::names::{Path, stem_of, variant};
use crate::resource::address::{Address, Purpose};
use crate::resource::ports::Ports;
use crate::resource::rule::{MOST_LISTED_PORTS, Rule, Transport};
use crate::resource::{Item, Spec, backend, firewall};

impl Draft<'_> {
    pub(super) fn rules(&mut self, on: &Item) {
        let Some(address) = on.spec.address() else {
            return;
        };
        let is_shared = self.input.request.traffic_policy == TrafficPolicy::Cluster;
        let subnet = address.subnet.clone().or_else(|| {
            (address.family == IpFamily::IPv6).then(|| self.resolved.subnet.path.clone())
        });
        for (transport, ports) in self.shapes(address) {
            let rule = Rule {
                ip: address.ip,
                family: address.family,
                scheme: address.scheme,
                transport,
                ports,
                backend: Path::default(),
                global_access: self.input.config.global_access
                    && address.scheme == Scheme::Internal,
                tier: address.tier,
                subnet: subnet.clone(),
            };
            self.check_for_rivals(on, address, &rule);
            let suffix = format!(
                "{}-{}",
                transport.word("L3").to_lowercase(),
                variant(on.path.name())
            );
            let path = self.path(
                self.resolved.site.regional("forwardingRules"),
                &suffix,
                false,
            );
            let held = [
                on.key.clone(),
                backend::key(),
                firewall::clients_key(&on.path),
            ]
            .map(Link::holds);
            self.want(Item {
                links: held
                    .into_iter()
                    .chain([Link::after(firewall::probes_key(address.family, is_shared))])
                    .collect(),
                labels: self.input.request.labels.clone(),
                ..Item::new(rule.key(), path, Spec::Rule(rule))
            });
        }
    }

    /// Past five ports a rule forwards more than was asked for, and the firewall rule narrows it.
    fn shapes(&self, address: &Address) -> Vec<(Transport, Ports)> {
        let (ports, is_internal) = (self.ports(), address.scheme == Scheme::Internal);
        let on_this_address = || {
            self.input
                .existing
                .iter()
                .filter_map(|found| found.resource.spec.rule())
                .filter(|rule| rule.ip.is_some() && rule.ip == address.ip)
        };
        let needs_one_rule = is_internal
            || address.family == IpFamily::IPv6
            || on_this_address().any(|it| it.transport == Transport::Any);
        if ports.len() > 1 && needs_one_rule {
            return vec![(Transport::Any, Ports::all())];
        }
        let shape = |(transport, ports): (Transport, Ports)| {
            let is_too_long = ports.each().count() > MOST_LISTED_PORTS;
            // GKE's controller makes ranges, and replacing one would only interrupt traffic.
            let is_gkes_range = || {
                let rules = self
                    .input
                    .existing
                    .iter()
                    .filter(|found| stem_of(found.resource.path.name()).is_none());
                rules
                    .filter_map(|found| found.resource.spec.rule())
                    .any(|it| {
                        (it.ip, it.transport, &it.ports) == (address.ip, transport, &ports.span())
                    })
            };
            match (is_internal, is_too_long) {
                (true, true) => (transport, Ports::all()),
                (false, _) if is_too_long || is_gkes_range() => (transport, ports.span()),
                _ => (transport, ports),
            }
        };
        ports.into_iter().map(shape).collect()
    }

    fn check_for_rivals(&mut self, on: &Item, address: &Address, rule: &Rule) {
        let (inventory, name) = (&self.resolved.inventory, on.path.name());
        if let Some(user) = address
            .users
            .iter()
            .find(|user| user.collection().name() != "forwardingRules")
        {
            self.faults.push(Problem::conflict(format!(
                "the address {name} is in use by {user}: name another"
            )));
        }
        for other in address
            .ip
            .iter()
            .flat_map(|ip| inventory.rules_on(*ip))
            .filter(|other| !self.is_ours(&other.path))
            .collect::<Vec<_>>()
        {
            let Some(theirs) = other.spec.rule() else {
                continue;
            };
            let holder = other.description();
            if theirs.transport.overlaps(rule.transport) && theirs.ports.overlaps(&rule.ports) {
                let (word, ours, theirs) = (rule.transport.word("L3"), &rule.ports, &theirs.ports);
                self.faults.push(Problem::conflict(format!(
                    "{word} {ours} on the address {name} overlaps the ports {theirs} of {holder}: use other ports or another address"
                )));
            } else if address.scheme == Scheme::Internal && address.purpose != Purpose::SharedVip {
                self.faults.push(Problem::conflict(format!(
                    "the address {name} is held by {holder}: to share an internal address, reserve it with the purpose SHARED_LOADBALANCER_VIP"
                )));
            }
        }
    }
}
