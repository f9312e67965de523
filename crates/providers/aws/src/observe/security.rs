//! The security groups and rules that exist for a Service.

use std::collections::BTreeSet;

use aws_sdk_elasticloadbalancingv2::types::LoadBalancer;
use trimtab_core::{Marking, Observed, Ownership, Proof, Retention, ServiceContext};

use super::claim::{PartJudge, arn};
use crate::api::ec2::SecurityGroup;
use crate::api::ec2::security_groups::{Lookup, SecurityGroups};
use crate::api::elb::load_balancers::LoadBalancers;
use crate::names;
use crate::resource::{AwsResource, GuestRules, NodeRule, Spec, TargetRules};
use crate::rule::{Rules, Source};
use crate::tags::Claimant;

/// `own_nlbs` are the ARNs of the Service's own among `load_balancers`.
pub(super) fn observe(
    groups: &SecurityGroups,
    load_balancers: &LoadBalancers,
    own_nlbs: &[&str],
    parts: &PartJudge,
) -> Vec<Observed<AwsResource>> {
    let context = parts.context;
    let our_name = names::security_group(&context.owner);
    let is_own = |user: &LoadBalancer| own_nlbs.contains(&arn(user));
    let mut observed = Vec::new();
    let mut lookups = vec![Lookup::Common, Lookup::Name(our_name.clone())];
    lookups.extend(Claimant::all_for(context).map(Lookup::Claimant));
    for group in groups.find(lookups) {
        let users = || load_balancers.users_of(&group.group_id);
        let found = |resource, ownership| Observed {
            used_by_others: !users().all(is_own),
            ..Observed::new(resource, ownership)
        };
        let judged = context.judge(&group.tags.marking(), Proof::None);
        let is_released = group.group_name == our_name && users().any(is_own);
        if judged.is_shared() {
            observed.push(found(resource(group, Spec::BackendGroup), judged));
            for rule in node_rules(groups, group, context) {
                observed.push(found(rule, judged));
            }
        } else if let Some(ownership) = parts.own(&group.tags, is_released) {
            let spec = Spec::SecurityGroup(without_guests(group, context));
            observed.push(found(resource(group, spec), ownership));
        } else if group.tags.marking() != Marking::Unmarked {
            observed.extend(guest_rules(group, context));
        } else {
            observed.extend(target_rules(group, context));
        }
    }
    observed
}

fn resource(group: &SecurityGroup, spec: Spec) -> AwsResource {
    AwsResource::existing(&group.group_id, &group.group_name, &group.tags, spec)
}

fn node_rules(
    all: &SecurityGroups,
    backend_group: &SecurityGroup,
    context: &ServiceContext,
) -> Vec<AwsResource> {
    let mut found = Vec::new();
    for group in all.find([Lookup::Common]) {
        let source = &backend_group.group_id;
        let cluster = &context.owner.cluster;
        let rule = NodeRule::among(group.rules(), &group.group_id, source, cluster);
        if !rule.parts.is_empty() {
            found.push(AwsResource::unnamed(Spec::NodeRule(rule)));
        }
    }
    found
}

fn without_guests(group: &SecurityGroup, context: &ServiceContext) -> Rules {
    let mut rules = group.rules();
    rules.retain(|(_, marking)| marking.owner().is_none_or(|owner| *owner == context.owner));
    rules.into_iter().map(|(rule, _)| rule).collect()
}

fn guest_rules(group: &SecurityGroup, context: &ServiceContext) -> Option<Observed<AwsResource>> {
    let mut rules = Rules::new();
    let mut ownership = Ownership::Borrowed;
    for (rule, marking) in group.rules() {
        if marking.owner() == Some(&context.owner) {
            ownership = context.judge(&marking, Proof::None);
            rules.insert(rule);
        }
    }
    let spec = Spec::GuestRules(GuestRules {
        group: group.group_id.clone(),
        rules,
    });
    ownership
        .is_own()
        .then(|| Observed::new(AwsResource::unnamed(spec), ownership))
}

/// The rules that the Service's record lists, and those with its mark that no other record does.
fn target_rules(group: &SecurityGroup, context: &ServiceContext) -> Option<Observed<AwsResource>> {
    let mut own = TargetRules::new(&group.group_id);
    for (rule, marking) in group.rules() {
        let Some(owner) = marking.owner() else {
            continue;
        };
        // One that admits a group is a move's, which removes it itself.
        if owner.cluster != context.owner.cluster || matches!(rule.source, Source::Group(_)) {
            continue;
        }
        if *owner == context.owner || context.record.leads.contains(&own.lead(&rule)) {
            own.rules.insert(rule);
        }
    }
    if own.rules.is_empty() {
        return None;
    }

    let others = others_leads(context);
    for rule in own.rules.clone() {
        let lead = own.lead(&rule);
        if !others.contains(&lead) {
            continue;
        }
        if context.record.leads.contains(&lead) {
            own.used_by_others.insert(rule);
        } else {
            own.rules.remove(&rule);
        }
    }
    if own.rules.is_empty() {
        return None;
    }
    // The record is in the status, which users cannot write, so it stands for a mark.
    let ownership = context.judge(&context.mark(Retention::None).into(), Proof::None);
    let resource = AwsResource::unnamed(Spec::TargetRules(own));
    Some(Observed::new(resource, ownership))
}

/// Services that are being deleted do not count, or two of them would leave a rule to each other.
fn others_leads(context: &ServiceContext) -> BTreeSet<String> {
    let mut others = context.caches.services.all();
    others.retain(|other| *other.name() != context.owner.object && !other.metadata.is_deleting);
    others.iter().flat_map(|other| other.leads()).collect()
}
