//! The rules that let traffic through to the targets of an NLB that has no security group.
//!
//! No rule can name such an NLB, so they admit the addresses that packets arrive from: the clients'
//! where those are preserved, and otherwise those of the NLB's subnets.

use std::collections::BTreeSet;

use trimtab_core::{DesireInput, IpFamily, Marking, Problem, Problems, Scheme};

use super::node_rules::present_ports;
use super::notes::Notes;
use super::security::check_prefix_lists;
use crate::api::ec2::{SecurityGroup, Vpc};
use crate::attributes::PRESERVE_CLIENT_IP;
use crate::aws::Aws;
use crate::port_ranges::PortRanges;
use crate::resource::{AwsResource, Nlb, Spec, TargetGroup, TargetRules, target_ports};
use crate::rule::{Rule, Rules, Source};

/// An NLB without security groups, as it should be.
pub(super) struct BareNlb<'a> {
    pub(super) vpc: &'a str,
    pub(super) subnets: Vec<&'a String>,
    pub(super) is_dual_stack: bool,
    /// The security groups of its targets.
    pub(super) node_groups: &'a BTreeSet<String>,
}

/// Where packets come from.
struct Origins {
    subnets: Vec<Source>,
    clients: BTreeSet<Source>,
}

/// `desired` has the target groups that the Service should have.
pub(super) async fn resolve(
    aws: &Aws,
    input: &DesireInput<'_, Aws>,
    nlb: &BareNlb<'_>,
    desired: &[&AwsResource],
    notes: &mut Notes<'_>,
) -> Result<Vec<TargetRules>, Problems> {
    let config = &input.config.security;
    check_prefix_lists(aws, input).await?.or(())?;
    config.check_sources(nlb.is_dual_stack, &mut notes.reader);
    let origins = origins(aws, input, nlb, desired).await?;
    let all = aws.api.ec2.security_groups(input.context.as_of).await?;
    let node_groups = || nlb.node_groups.iter().filter_map(|id| all.get(id));

    let mut needed = Rules::new();
    for resource in desired {
        let Some(group) = resource.target_group() else {
            continue;
        };
        let sees_clients = preserves_clients(resource);
        // An NLB that translates between IPv4 and IPv6 puts its own address in the client's place.
        let sees_nlb = !sees_clients || nlb.is_dual_stack;
        if sees_nlb {
            let why = "the NLB has no security groups, and the targets do not see every client's \
                       address";
            config.refuse_limits(why, &mut notes.reader);
        }
        if node_groups().any(|held| admits_more(input, held, group, &origins)) {
            let why = "the NLB has no security groups, and another rule covers its targets' port";
            config.refuse_limits(why, &mut notes.reader);
        }
        needed.extend(origins.rules(group, sees_clients, sees_nlb));
    }
    let needed = without_redundant(&needed);

    let mut resolved = Vec::from_iter(existing(input).cloned());
    for group in node_groups() {
        if resolved.iter().all(|found| found.group != group.group_id) {
            resolved.push(TargetRules::new(&group.group_id));
        }
    }
    let wanted = target_ports(desired.iter().copied());
    let present = present_ports(input);
    let has_predecessor = predecessors(desired).next().is_some();
    for found in &mut resolved {
        let Some(group) = node_groups().find(|group| group.group_id == found.group) else {
            // Targets may still drain there, or be about to return.
            continue;
        };
        found.rules.retain(|rule| {
            let ports = PortRanges::of_rules([rule]);
            has_predecessor || (present.covers(&ports) && !wanted.covers(&ports))
        });
        // A group cannot hold the same rule twice, whoever has written it.
        found.rules.extend(&needed - &foreign_rules(input, group));
    }
    resolved.retain(|found| !found.rules.is_empty());
    Ok(resolved)
}

/// The rules as they are, for as long as an NLB that needs them is being replaced.
pub(super) fn of_predecessor(
    input: &DesireInput<Aws>,
    desired: &[&AwsResource],
) -> Vec<TargetRules> {
    if predecessors(desired).next().is_none() {
        return Vec::new();
    }
    existing(input).cloned().collect()
}

fn existing<'a>(input: &DesireInput<'a, Aws>) -> impl Iterator<Item = &'a TargetRules> {
    let observed = input.existing.iter();
    observed.filter_map(|found| match &found.resource.spec {
        Spec::TargetRules(rules) => Some(rules),
        _ => None,
    })
}

fn predecessors<'a>(desired: &[&'a AwsResource]) -> impl Iterator<Item = &'a Nlb> {
    let nlbs = desired.iter().filter_map(|resource| resource.nlb());
    nlbs.filter(|nlb| nlb.is_retired && nlb.lacks_groups())
}

fn preserves_clients(group: &AwsResource) -> bool {
    let stated = group.attributes.get(PRESERVE_CLIENT_IP).map(String::as_str);
    stated.or(group.default_of(PRESERVE_CLIENT_IP)) == Some("true")
}

async fn origins(
    aws: &Aws,
    input: &DesireInput<'_, Aws>,
    nlb: &BareNlb<'_>,
    desired: &[&AwsResource],
) -> Result<Origins, Problem> {
    let ec2 = &aws.api.ec2;
    let as_of = input.context.as_of;
    let config = &input.config.security;
    let mut subnets = Vec::new();
    for subnet in ec2.subnets(as_of).await?.iter() {
        if nlb.subnets.contains(&&subnet.subnet_id) {
            subnets.extend(subnet.ranges().map(Source::Range));
        }
    }
    // Ranges that are meant for an internal NLB must not reach the public one before it.
    let has_public_predecessor = predecessors(desired).any(|old| old.scheme == Scheme::External);
    let mut clients = config.sources(nlb.is_dual_stack);
    if has_public_predecessor || (input.scheme == Scheme::Internal && !config.states_clients()) {
        let vpcs = ec2.vpcs(as_of).await?;
        let vpc = vpcs.iter().filter(|vpc| vpc.vpc_id == nlb.vpc);
        let local: BTreeSet<Source> = vpc.flat_map(Vpc::ranges).map(Source::Range).collect();
        if config.states_clients() {
            clients.retain(|client| local.iter().any(|range| range.contains(client)));
        } else {
            clients = local;
        }
    }
    Ok(Origins { subnets, clients })
}

impl Origins {
    fn rules(&self, group: &TargetGroup, sees_clients: bool, sees_nlb: bool) -> Rules {
        let of_family = |source: &&Source| has_family(source, group.family);
        let traffic = group.traffic_ports(group.member_ports());
        let mut from_nlb = group.check_ports(group.member_ports());
        if sees_nlb {
            from_nlb.add(&traffic);
        }
        let subnets = self.subnets.iter().filter(of_family);
        let mut rules: Rules = subnets.flat_map(|subnet| from_nlb.rules(subnet)).collect();
        if sees_clients {
            let clients = self.clients.iter().filter(of_family);
            rules.extend(clients.flat_map(|client| traffic.rules(client)));
        }
        rules
    }
}

fn has_family(source: &Source, family: IpFamily) -> bool {
    match source {
        Source::Range(range) => IpFamily::of(range.addr()) == family,
        Source::PrefixList(_) => true,
        Source::Group(_) => false,
    }
}

fn without_redundant(rules: &Rules) -> Rules {
    let is_redundant = |rule: &Rule| {
        rules.iter().any(|other| {
            other != rule
                && other.protocol == rule.protocol
                && other.ports == rule.ports
                && other.source.contains(&rule.source)
        })
    };
    let needed = rules.iter().filter(|rule| !is_redundant(rule));
    needed.cloned().collect()
}

/// The rules that no Service of this cluster has written.
fn foreign_rules(input: &DesireInput<Aws>, group: &SecurityGroup) -> Rules {
    let cluster = &input.context.owner.cluster;
    let is_ours = |marking: &Marking| marking.owner().is_some_and(|of| of.cluster == *cluster);
    let mut rules = group.rules();
    rules.retain(|(_, marking)| !is_ours(marking));
    rules.into_iter().map(|(rule, _)| rule).collect()
}

/// Whether a rule that the Service cannot remove lets other clients through to its targets.
fn admits_more(
    input: &DesireInput<Aws>,
    held: &SecurityGroup,
    group: &TargetGroup,
    origins: &Origins,
) -> bool {
    let traffic = group.traffic_ports(group.member_ports());
    let own = existing(input).find(|own| own.group == held.group_id);
    let is_removable = |rule: &Rule| {
        own.is_some_and(|own| own.rules.contains(rule) && !own.used_by_others.contains(rule))
    };
    held.rules().iter().any(|(rule, _)| {
        let mut meant = origins.clients.iter().chain(&origins.subnets);
        let covered = traffic.clone().within(&PortRanges::of_rules([rule]));
        has_family(&rule.source, group.family)
            && !covered.is_empty()
            && !is_removable(rule)
            && !meant.any(|source| source.contains(&rule.source))
    })
}
