//! The ports on which the shared rules admit the backend group to Nodes and pods.

use std::collections::BTreeSet;
use std::time::Duration;

use trimtab_core::cloud::{CloudError, Priority};
use trimtab_core::{DesireInput, Observed, Resource, ServiceContext};

use super::node_groups::NodeGroups;
use super::notes::Notes;
use crate::aws::Aws;
use crate::observe::claim::arn;
use crate::observe::listener_arns;
use crate::port_ranges::PortRanges;
use crate::resource::{AwsResource, NodeRule, Spec, TargetGroup, TargetState, target_ports};

/// A target that has drained sends no event.
const DRAIN_POLL: Duration = Duration::from_secs(10);

/// One for each of `node_groups`, and for each other group that has one already.
///
/// `desired` has the target groups that the Service should have.
pub(super) async fn resolve(
    aws: &Aws,
    input: &DesireInput<'_, Aws>,
    node_groups: &NodeGroups,
    desired: &[&AwsResource],
    notes: &mut Notes<'_>,
) -> Result<Vec<NodeRule>, CloudError> {
    let service = &input.context.owner.object;
    let needed = target_ports(desired.iter().copied());
    let mut groups = desired.iter().filter_map(|found| found.target_group());
    if groups.any(|group| group.members.is_empty()) {
        // Pods that are about to return should find their ports open.
        aws.ports.want_too(service, &needed);
    } else {
        // A target that is leaving may be in a group that no other is in.
        let is_certain = node_groups.is_complete && !has_leaving_target(input, desired);
        let groups = is_certain.then_some(&node_groups.ids);
        aws.ports.want_only(service, &needed, groups);
    }

    let mut rules: Vec<NodeRule> = existing_rules(input.existing).cloned().collect();
    for group in &node_groups.ids {
        if !needed.is_empty() && rules.iter().all(|rule| rule.group != *group) {
            rules.push(NodeRule::new(group));
        }
    }
    if Priority::current() != Priority::Backends {
        narrow(aws, input.context, &mut rules).await?;
    } else if aws.ports.has_let_go(service) {
        // Narrowing can wait for a later reconcile, and the next change of backends cannot.
        notes.look_again_within(DRAIN_POLL);
    }
    for rule in &mut rules {
        if node_groups.ids.contains(&rule.group) {
            widen(aws, rule, &needed);
        }
    }
    Ok(rules)
}

/// While the rest is frozen, the rules still widen for the targets in `followed`, and come first.
pub(super) fn follow(
    aws: &Aws,
    context: &ServiceContext,
    observed: &[Observed<AwsResource>],
    followed: &mut Vec<AwsResource>,
) {
    let mut nlbs = observed.iter().filter_map(|found| found.resource.nlb());
    let has_new_port = followed.iter().any(|group| group.gains_port(observed));
    // A new node pool may have a group of its own, whose rule another Service has made.
    let mut groups = followed.iter().filter_map(AwsResource::target_group);
    let may_be_shut_out = groups.any(|group| group.has(TargetState::Unhealthy));
    if !(has_new_port || may_be_shut_out) || !nlbs.any(|nlb| nlb.has_backend_group()) {
        return;
    }
    let needed = target_ports(followed.iter());
    aws.ports.want_too(&context.owner.object, &needed);
    let mut rules = Vec::new();
    for mut rule in existing_rules(observed).cloned() {
        widen(aws, &mut rule, &needed);
        rules.push(AwsResource::unnamed(Spec::NodeRule(rule)));
    }
    for group in followed.iter_mut() {
        if group.gains_port(observed) {
            group.follows = rules.iter().map(Resource::key).collect();
        }
    }
    followed.extend(rules);
}

/// Looks again while a port is in use only by what is on its way out.
pub(super) fn await_drain(input: &DesireInput<Aws>, desired: &[&AwsResource], notes: &mut Notes) {
    if !target_ports(desired.iter().copied()).covers(&present_ports(input)) {
        notes.look_again_within(DRAIN_POLL);
    }
}

/// The ports of the Service's own targets as they are, draining ones included.
pub(super) fn present_ports(input: &DesireInput<Aws>) -> PortRanges {
    let existing = || input.existing.iter().map(|found| &found.resource);
    let mut ports = target_ports(existing());
    for resource in existing() {
        ports.add(&resource.ports_in_use.draining);
    }
    ports
}

fn existing_rules(observed: &[Observed<AwsResource>]) -> impl Iterator<Item = &NodeRule> {
    observed
        .iter()
        .filter_map(|found| match &found.resource.spec {
            Spec::NodeRule(rule) => Some(rule),
            _ => None,
        })
}

/// Takes the ports that no Service uses out of the rules.
async fn narrow(
    aws: &Aws,
    context: &ServiceContext<'_>,
    rules: &mut [NodeRule],
) -> Result<(), CloudError> {
    // A new Service has left no port, and finding out takes a look at every other Service.
    if context.record.was_served() {
        for rule in rules.iter_mut() {
            if let Some(narrowed) = aws.ports.narrowed(context, rule)
                && narrowed != rule.ports
                && knows_all_listeners(aws, context, rule).await?
            {
                rule.ports = narrowed;
                rule.narrows = true;
            }
        }
    }
    // A plan that narrows may yet be dropped.
    if !rules.iter().any(|rule| rule.narrows) {
        aws.ports.note_settled(&context.owner.object);
    }
    Ok(())
}

fn widen(aws: &Aws, rule: &mut NodeRule, needed: &PortRanges) {
    rule.is_in_doubt = rule.ports.covers(needed) && aws.ports.may_have_closed(&rule.group, needed);
    rule.ports = rule.ports.widened(needed, rule.most_ranges);
    rule.needed = needed.clone();
}

fn has_leaving_target(input: &DesireInput<Aws>, desired: &[&AwsResource]) -> bool {
    let groups = desired.iter().filter_map(|found| found.target_group());
    let staying: BTreeSet<_> = groups.flat_map(|group| group.members.keys()).collect();
    let loses_one = |group: &TargetGroup| group.members.keys().any(|old| !staying.contains(old));
    input.existing.iter().any(|found| {
        !found.resource.ports_in_use.draining.is_empty()
            || found.resource.target_group().is_some_and(loses_one)
    })
}

/// Whether the ledger has the ports behind every listener of the NLBs that the rule admits.
async fn knows_all_listeners(
    aws: &Aws,
    context: &ServiceContext<'_>,
    rule: &NodeRule,
) -> Result<bool, CloudError> {
    let Some(backend_group) = &rule.source else {
        return Ok(false);
    };
    let all = aws.api.elb.load_balancers(context.as_of).await?;
    let admitted = all.users_of(backend_group);
    let Some(unread) = aws.ports.unread(&Vec::from_iter(admitted.map(arn))) else {
        return Ok(false);
    };
    for nlb in unread {
        let listeners = aws.api.elb.listeners(nlb, context.as_of).await?;
        if !listeners.is_empty() {
            aws.ports.note_nlb(nlb, listener_arns(&listeners));
            return Ok(false);
        }
    }
    Ok(true)
}
