//! The resources that a Service should have.

use std::collections::BTreeMap;

use ipnet::IpNet;
use trimtab_core::request::{Scheme, Sources};
use trimtab_core::{DesireInput, Desired, DesiredState, Key, Ownership, Resource};

use crate::resolve::{Placement, Resolved, Security, Subnets};
use crate::resource::{Balancer, Item, Listener, NodeRule, Place, Rule, Rules, Site, Spec};
use crate::{Aws, names};

/// The wanted resources, each key once.
struct Graph<'a> {
    input: &'a DesireInput<'a, Aws>,
    vpc: String,
    /// An internet-facing NLB is on its way out, and shares the security group with its successor.
    has_public_predecessor: bool,
    resources: BTreeMap<Key, Desired<Item>>,
    warnings: Vec<String>,
}

pub(crate) fn desire(input: &DesireInput<Aws>, resolved: Resolved) -> DesiredState<Item> {
    let Resolved {
        vpc,
        placement,
        own,
        groups,
        retiring,
        notes,
    } = resolved;
    let has_public_predecessor = retiring
        .iter()
        .filter_map(|it| it.spec.balancer())
        .any(|it| it.scheme == Scheme::External);
    let mut graph = Graph {
        input,
        vpc,
        has_public_predecessor,
        resources: BTreeMap::new(),
        warnings: notes.warnings,
    };
    let balancer = placement.site.to_string();
    match (own, &placement.item) {
        (Some((placement_subnets, security)), _) => {
            graph.add_balancer(&placement, placement_subnets, security)
        }
        (None, Some(item)) if matches!(placement.site, Site::Own(_)) => {
            graph.keep(item.clone(), false)
        }
        (None, item) => item
            .iter()
            .for_each(|item| drop(graph.add(Desired::borrowed, item.clone()))),
    }

    let mut listeners = Vec::new();
    for (port, group) in input.config.ports.iter().zip(groups.into_values()) {
        let fixed = format!(
            "{balancer}/{}/{}/{}",
            group.target_type, group.transport, group.family
        );
        let group = graph.tagged(
            names::group(input.context.owner, port.number, &fixed),
            Spec::Group(group),
        );
        graph.add(
            Desired::owned,
            Item {
                attributes: port.group_attributes.clone(),
                ..group
            },
        );
        let listener = Listener {
            place: Place {
                port: port.number,
                balancer: balancer.clone(),
            },
            transport: port.transport,
            tls: port.tls.clone(),
            balancer: None,
            hostname: None,
            group: None,
        };
        let listener = graph.tagged(String::new(), Spec::Listener(listener));
        listeners.push(graph.add(
            Desired::owned,
            Item {
                attributes: port.listener_attributes.clone(),
                ..listener
            },
        ));
    }
    for mut item in retiring {
        if let Spec::Balancer(old) = &mut item.spec {
            old.follows.extend(listeners.iter().cloned());
        }
        graph.keep(item, true);
    }
    let resources = graph.resources.into_values().collect();
    DesiredState {
        resources,
        warnings: graph.warnings,
        look_again: notes.look_again,
        ..DesiredState::default()
    }
}

impl Graph<'_> {
    fn add(&mut self, want: fn(Item) -> Desired<Item>, item: Item) -> Key {
        let key = item.key();
        self.resources.entry(key.clone()).or_insert(want(item));
        key
    }

    fn tagged(&self, name: String, spec: Spec) -> Item {
        Item {
            vpc: self.vpc.clone(),
            user_tags: self.input.config.tags.clone(),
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
            for found in self
                .input
                .existing
                .iter()
                .filter(|found| needs(found.resource.key()))
            {
                let want = match found.ownership {
                    Ownership::Shared => Desired::shared,
                    Ownership::Borrowed => Desired::borrowed,
                    Ownership::Owned(_) | Ownership::Adoptable => Desired::owned,
                };
                self.add(want, found.resource.clone());
            }
        }
        self.add(Desired::owned, item);
    }

    /// Sources that are meant for an internal NLB must not reach the public one before it.
    fn no_wider(&mut self, desired: Rules) -> Rules {
        let existing = self
            .input
            .existing
            .iter()
            .find_map(|found| match &found.resource.spec {
                Spec::SecurityGroup(rules) if self.has_public_predecessor => Some(rules),
                _ => None,
            });
        let range = |rule: &Rule| rule.source.parse::<IpNet>().ok();
        let Some(existing) = existing else {
            return desired;
        };
        let is_admitted = |new: IpNet| {
            existing
                .iter()
                .filter_map(range)
                .any(|old| old.contains(&new))
        };
        if desired.iter().filter_map(range).all(is_admitted) {
            return desired;
        }
        self.warnings.push("the old source ranges hold until the internet-facing NLB has gone, since both NLBs share them".to_owned());
        let for_old_sources = |new: &Rule| {
            Vec::from_iter(existing.iter().map(|old| Rule {
                source: old.source.clone(),
                ..new.clone()
            }))
        };
        desired.iter().flat_map(for_old_sources).collect()
    }

    fn add_balancer(
        &mut self,
        placement: &Placement,
        placement_subnets: Subnets,
        security: Security,
    ) {
        let (input, owner) = (self.input, self.input.context.owner);
        let (mut groups, mut follows) = (Vec::new(), Vec::new());
        if security.has_own_group {
            let rules = self.no_wider(rules(input, placement_subnets.is_dual_stack));
            let group = self.tagged(names::security_group(owner), Spec::SecurityGroup(rules));
            groups.push(self.add(Desired::owned, group));
        }
        if let Some(node_groups) = security.node_groups {
            let backend = Item {
                vpc: self.vpc.clone(),
                ..Item::new(names::backend_group(&owner.cluster), Spec::BackendGroup)
            };
            groups.push(self.add(Desired::shared, backend));
            for group in node_groups {
                follows.push(self.add(
                    Desired::shared,
                    Item::new(
                        "",
                        Spec::NodeRule(NodeRule {
                            group,
                            source: None,
                        }),
                    ),
                ));
            }
        }
        follows.extend(
            placement_subnets
                .elastic_ips
                .into_iter()
                .map(|address| self.add(Desired::borrowed, address)),
        );
        let has_udp = input
            .config
            .ports
            .iter()
            .any(|port| port.transport.has_udp());
        let had_source_nat = placement
            .balancer()
            .is_some_and(|balancer| balancer.has_source_nat);
        let balancer = Balancer {
            site: placement.site.clone(),
            scheme: input.scheme,
            hostname: None,
            subnets: placement_subnets.subnets,
            is_dual_stack: placement_subnets.is_dual_stack,
            has_source_nat: placement_subnets.is_dual_stack && (has_udp || had_source_nat),
            managed_groups: groups.into_iter().map(|key| (key, None)).collect(),
            other_groups: security.other_groups,
            follows,
            is_retired: false,
        };
        let balancer = self.tagged(placement.name.clone(), Spec::Balancer(balancer));
        self.add(
            Desired::owned,
            Item {
                attributes: input.config.attributes.clone(),
                ..balancer
            },
        );
    }
}

/// One for each port and range. A family with no range stays closed.
fn rules(input: &DesireInput<Aws>, is_dual_stack: bool) -> Rules {
    let mut ranges = match &input.request.sources {
        Sources::Only(ranges) => ranges.clone(),
        Sources::Everyone => vec![IpNet::V4(Default::default()), IpNet::V6(Default::default())],
    };
    ranges.retain(|range| is_dual_stack || range.addr().is_ipv4());
    let pairs = input
        .request
        .ports
        .iter()
        .flat_map(|port| ranges.iter().map(move |range| (port, range)));
    let rule = |(port, range): (&trimtab_core::Port, &IpNet)| Rule {
        protocol: port.protocol.to_string().to_lowercase(),
        ports: Some((port.number.into(), port.number.into())),
        source: range.to_string(),
    };
    pairs.map(rule).collect()
}
