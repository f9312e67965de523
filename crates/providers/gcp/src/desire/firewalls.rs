//! Firewall rules, and the commands for those that only the host project's admins may write.

use ipnet::IpNet;
use trimtab_core::request::{IpFamily, Sources};
use trimtab_core::{Desired, Key, Link, Mark, Problem, Resource, Retention};

use super::Draft;
use crate::marks;
use crate::names::{Path, variant};
use crate::resource::firewall::{self, Firewall};
use crate::resource::{Item, Spec};

impl Draft<'_> {
    pub(super) fn probe_firewalls(&mut self, check: &Item, addresses: &[Item]) -> Vec<Key> {
        let (port, is_shared) = (
            check.spec.check().map_or(0, |check| check.port),
            check.is_shared,
        );
        let for_family = |family| {
            let key = firewall::probes_key(family, is_shared);
            let path = self.path(
                self.resolved.site.firewalls(),
                if family == IpFamily::IPv4 {
                    "hc-fw"
                } else {
                    "hc-fw6"
                },
                is_shared,
            );
            let spec = Spec::Firewall(Firewall::for_probes(family, port, &self.resolved.tags));
            self.want_firewall(Item {
                is_shared,
                ..Item::new(key.clone(), path, spec)
            });
            key
        };
        addresses
            .iter()
            .filter_map(|item| Some(item.spec.address()?.family))
            .map(for_family)
            .collect()
    }

    /// A family that has no range among those given gets no rule, and so stays closed.
    fn sources(&self, family: IpFamily) -> Vec<IpNet> {
        let everyone = [IpNet::V4(Default::default()), IpNet::V6(Default::default())];
        let ranges = match &self.input.request.sources {
            Sources::Everyone => &everyone[..],
            Sources::Only(ranges) => ranges,
        };
        ranges
            .iter()
            .copied()
            .filter(|range| IpFamily::of(range.addr()) == family)
            .collect()
    }

    pub(super) fn client_firewall(&mut self, on: &Item) {
        let Some(address) = on
            .spec
            .address()
            .filter(|address| !self.sources(address.family).is_empty())
        else {
            return;
        };
        let mut rule = Firewall::for_clients(
            self.sources(address.family),
            self.ports(),
            &self.resolved.tags,
        );
        rule.aim_at(address);
        let path = self.path(
            self.resolved.site.firewalls(),
            &format!("fw-{}", variant(on.path.name())),
            false,
        );
        let item = Item::new(firewall::clients_key(&on.path), path, Spec::Firewall(rule));
        self.want_firewall(Item {
            links: vec![Link::after(on.key.clone())],
            ..item
        });
    }

    fn want_firewall(&mut self, item: Item) {
        if !self.resolved.firewalls_are_out_of_reach {
            return self.want(item);
        }
        let old = self.existing(&item.key);
        self.desired
            .resources
            .extend(old.cloned().map(Desired::borrowed));
        if old.is_none_or(|old| old.fields() != item.fields()) {
            self.hand_over(old, Some(&item));
        }
    }

    /// Rules that should go, but that we may not delete.
    pub(super) fn report_unwanted_firewalls(&mut self, addresses: &[Item]) {
        let is_open = |on: &&Item| {
            on.spec
                .address()
                .is_some_and(|address| !self.sources(address.family).is_empty())
        };
        let desired: Vec<_> = addresses
            .iter()
            .filter(is_open)
            .map(|on| firewall::clients_key(&on.path))
            .collect();
        for old in self
            .input
            .existing
            .iter()
            .map(|found| &found.resource)
            .filter(|_| self.resolved.firewalls_are_out_of_reach)
        {
            if old
                .spec
                .firewall()
                .is_some_and(|rule| !rule.is_for_probes())
                && !desired.contains(&old.key)
            {
                self.hand_over(Some(old), None);
            }
        }
    }

    fn hand_over(&mut self, old: Option<&Item>, new: Option<&Item>) {
        let mark = Mark {
            owner: self.input.context.owner.clone(),
            retention: Retention::None,
        };
        let Some(command) = command(
            &self.resolved.site.network,
            old,
            new.map(|new| (new, Some(&mark))),
        ) else {
            return;
        };
        let old_rule = old.and_then(|old| old.spec.firewall());
        if old_rule.is_some_and(|old| old.is_wider_than(new.and_then(|new| new.spec.firewall()))) {
            let message = format!(
                "a firewall rule lets in more than the Service asks for, and only the host project may change it: {command}"
            );
            self.desired.problems.push(Problem::missing(message));
        } else {
            self.desired.warnings.push(format!(
                "only the host project may write firewall rules: {command}"
            ));
        }
    }
}

/// What an admin runs to turn `old` into `new`. `None` while the address is not known yet.
///
/// All of its parts are names, ranges and JSON made of those, none of which can hold a quote.
pub(crate) fn command(
    network: &Path,
    old: Option<&Item>,
    new: Option<(&Item, Option<&Mark>)>,
) -> Option<String> {
    let (name, project) = (
        old.or(new.map(|(new, _)| new))?.path.name(),
        network.part("projects")?,
    );
    let run =
        |verb: &str| format!("run gcloud compute firewall-rules {verb} {name} --project={project}");
    let Some((new, mark)) = new else {
        return Some(run("delete"));
    };
    let rule = new
        .spec
        .firewall()
        .filter(|rule| rule.destination != firewall::Destination::Pending)?;
    let joined = |ranges: &[IpNet]| {
        ranges
            .iter()
            .map(IpNet::to_string)
            .collect::<Vec<_>>()
            .join(",")
    };
    let mut flags = vec![
        if old.is_some() {
            format!("{} --no-disabled", run("update"))
        } else {
            format!("{} --network={}", run("create"), network.name())
        },
        format!(
            "--allow={} --source-ranges={} --target-tags={}",
            rule.rules().join(","),
            joined(&rule.sources),
            rule.tags.join(",")
        ),
    ];
    flags.extend(
        (!rule.is_for_probes())
            .then(|| format!("--destination-ranges={}", joined(rule.destinations()))),
    );
    flags.push(format!(
        "--description='{}'",
        marks::description("", mark, new.is_shared, &rule.tags)
    ));
    Some(flags.join(" "))
}
