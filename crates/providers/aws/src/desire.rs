//! The resources that a Service should have.

use std::collections::BTreeMap;

use ipnet::IpNet;
use trimtab_core::request::{Scheme, Sources};
use trimtab_core::{Desired, Key, Ownership, Resource, Wanted, Wish};

use crate::resolve::{Footing, Placement, Resolved, Security};
use crate::resource::{Balancer, Item, Listener, NodeRule, Place, Rule, Rules, Site, Spec};
use crate::{Aws, names};

/// The wanted resources, each key once.
struct Graph<'a> {
    wish: &'a Wish<'a, Aws>,
    vpc: String,
    /// An internet-facing NLB is on its way out, and shares the security group with its successor.
    has_public_predecessor: bool,
    resources: BTreeMap<Key, Wanted<Item>>,
    warnings: Vec<String>,
}

pub(crate) fn desire(wish: &Wish<Aws>, resolved: Resolved) -> Desired<Item> {
    let Resolved { vpc, placement, own, groups, retiring, notes } = resolved;
    let has_public_predecessor =
        retiring.iter().filter_map(|it| it.spec.balancer()).any(|it| it.scheme == Scheme::External);
    let mut graph = Graph {
        wish,
        vpc,
        has_public_predecessor,
        resources: BTreeMap::new(),
        warnings: notes.warnings,
    };
    let balancer = placement.site.to_string();
    match (own, &placement.item) {
        (Some((footing, security)), _) => graph.add_balancer(&placement, footing, security),
        (None, Some(item)) if matches!(placement.site, Site::Own(_)) => {
            graph.keep(item.clone(), false)
        }
        (None, item) => {
            item.iter().for_each(|item| drop(graph.add(Wanted::borrowed, item.clone())))
        }
    }

    let mut listeners = Vec::new();
    for (port, group) in wish.config.ports.iter().zip(groups.into_values()) {
        let fixed =
            format!("{balancer}/{}/{}/{}", group.target_type, group.transport, group.family);
        let group =
            graph.tagged(names::group(wish.subject.owner, port.number, &fixed), Spec::Group(group));
        graph.add(Wanted::owned, Item { attributes: port.group_attributes.clone(), ..group });
        let listener = Listener {
            place: Place { port: port.number, balancer: balancer.clone() },
            transport: port.transport,
            tls: port.tls.clone(),
            balancer: None,
            hostname: None,
            group: None,
        };
        let listener = graph.tagged(String::new(), Spec::Listener(listener));
        listeners.push(
            graph.add(
                Wanted::owned,
                Item { attributes: port.listener_attributes.clone(), ..listener },
            ),
        );
    }
    for mut item in retiring {
        if let Spec::Balancer(old) = &mut item.spec {
            old.follows.extend(listeners.iter().cloned());
        }
        graph.keep(item, true);
    }
    let resources = graph.resources.into_values().collect();
    Desired {
        resources,
        warnings: graph.warnings,
        look_again: notes.look_again,
        ..Desired::default()
    }
}

impl Graph<'_> {
    fn add(&mut self, want: fn(Item) -> Wanted<Item>, item: Item) -> Key {
        let key = item.key();
        self.resources.entry(key.clone()).or_insert(want(item));
        key
    }

    fn tagged(&self, name: String, spec: Spec) -> Item {
        Item {
            vpc: self.vpc.clone(),
            user_tags: self.wish.config.tags.clone(),
            ..Item::new(name, spec)
        }
    }

    /// Wants an own resource as it is, and with an NLB the security groups and rules that it has.
    fn keep(&mut self, mut item: Item, is_retired: bool) {
        if let Spec::Balancer(balancer) = &mut item.spec {
            balancer.is_retired = is_retired;
            let needs = |key: Key| {
                balancer.managed_groups.contains_key(&key) || balancer.follows.contains(&key)
            };
            for found in self.wish.existing.iter().filter(|found| needs(found.resource.key())) {
                let want = match found.ownership {
                    Ownership::Shared => Wanted::shared,
                    Ownership::Borrowed => Wanted::borrowed,
                    Ownership::Owned(_) | Ownership::Adoptable => Wanted::owned,
                };
                self.add(want, found.resource.clone());
            }
        }
        self.add(Wanted::owned, item);
    }

    /// Sources that are meant for an internal NLB must not reach the public one before it.
    fn no_wider(&mut self, wanted: Rules) -> Rules {
        let existing = self.wish.existing.iter().find_map(|found| match &found.resource.spec {
            Spec::SecurityGroup(rules) if self.has_public_predecessor => Some(rules),
            _ => None,
        });
        let range = |rule: &Rule| rule.source.parse::<IpNet>().ok();
        let Some(existing) = existing else { return wanted };
        let is_admitted =
            |new: IpNet| existing.iter().filter_map(range).any(|old| old.contains(&new));
        if wanted.iter().filter_map(range).all(is_admitted) {
            return wanted;
        }
        self.warnings.push("the old source ranges hold until the internet-facing NLB has gone, since both NLBs share them".to_owned());
        let for_old_sources = |new: &Rule| {
            Vec::from_iter(
                existing.iter().map(|old| Rule { source: old.source.clone(), ..new.clone() }),
            )
        };
        wanted.iter().flat_map(for_old_sources).collect()
    }

    fn add_balancer(&mut self, placement: &Placement, footing: Footing, security: Security) {
        let (wish, owner) = (self.wish, self.wish.subject.owner);
        let (mut groups, mut follows) = (Vec::new(), Vec::new());
        if security.has_own_group {
            let rules = self.no_wider(rules(wish, footing.is_dual_stack));
            let group = self.tagged(names::security_group(owner), Spec::SecurityGroup(rules));
            groups.push(self.add(Wanted::owned, group));
        }
        if let Some(node_groups) = security.node_groups {
            let backend = Item {
                vpc: self.vpc.clone(),
                ..Item::new(names::backend_group(&owner.cluster), Spec::BackendGroup)
            };
            groups.push(self.add(Wanted::shared, backend));
            for group in node_groups {
                follows.push(self.add(
                    Wanted::shared,
                    Item::new("", Spec::NodeRule(NodeRule { group, source: None })),
                ));
            }
        }
        follows.extend(
            footing.elastic_ips.into_iter().map(|address| self.add(Wanted::borrowed, address)),
        );
        let has_udp = wish.config.ports.iter().any(|port| port.transport.has_udp());
        let had_source_nat = placement.balancer().is_some_and(|balancer| balancer.has_source_nat);
        let balancer = Balancer {
            site: placement.site.clone(),
            scheme: wish.scheme,
            hostname: None,
            subnets: footing.subnets,
            is_dual_stack: footing.is_dual_stack,
            has_source_nat: footing.is_dual_stack && (has_udp || had_source_nat),
            managed_groups: groups.into_iter().map(|key| (key, None)).collect(),
            other_groups: security.other_groups,
            follows,
            is_retired: false,
        };
        let balancer = self.tagged(placement.name.clone(), Spec::Balancer(balancer));
        self.add(Wanted::owned, Item { attributes: wish.config.attributes.clone(), ..balancer });
    }
}

/// One for each port and range. A family with no range stays closed.
fn rules(wish: &Wish<Aws>, is_dual_stack: bool) -> Rules {
    let mut ranges = match &wish.request.sources {
        Sources::Only(ranges) => ranges.clone(),
        Sources::Everyone => vec![IpNet::V4(Default::default()), IpNet::V6(Default::default())],
    };
    ranges.retain(|range| is_dual_stack || range.addr().is_ipv4());
    let pairs =
        wish.request.ports.iter().flat_map(|port| ranges.iter().map(move |range| (port, range)));
    let rule = |(port, range): (&trimtab_core::Port, &IpNet)| Rule {
        protocol: port.protocol.to_string().to_lowercase(),
        ports: Some((port.number.into(), port.number.into())),
        source: range.to_string(),
    };
    pairs.map(rule).collect()
}
