//! The security groups and rules that exist for a Service.

use aws_sdk_elasticloadbalancingv2::types::LoadBalancer;
use trimtab_core::{Marking, Observed, Ownership, Proof, ServiceContext};

use super::claim::{PartJudge, arn};
use crate::api::ec2::SecurityGroup;
use crate::names;
use crate::resource::{AwsResource, GuestRules, NodeRule, Spec};
use crate::rule::Rules;

/// `own_nlbs` are the ARNs of the Service's own among `load_balancers`.
pub(super) fn observe(
    groups: &[SecurityGroup],
    load_balancers: &[LoadBalancer],
    own_nlbs: &[&str],
    parts: &PartJudge,
) -> Vec<Observed<AwsResource>> {
    let context = parts.context;
    let our_name = names::security_group(&context.owner);
    let is_own = |user: &LoadBalancer| own_nlbs.contains(&arn(user));
    let mut observed = Vec::new();
    for group in groups {
        let users = || {
            let all = load_balancers.iter();
            all.filter(|user| user.security_groups().contains(&group.group_id))
        };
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
        }
    }
    observed
}

fn resource(group: &SecurityGroup, spec: Spec) -> AwsResource {
    AwsResource::existing(&group.group_id, &group.group_name, &group.tags, spec)
}

fn node_rules(
    all: &[SecurityGroup],
    backend_group: &SecurityGroup,
    context: &ServiceContext,
) -> Vec<AwsResource> {
    let mut found = Vec::new();
    for group in all {
        let node_rule = NodeRule {
            group: group.group_id.clone(),
            source: Some(backend_group.group_id.clone()),
        };
        let marked = (
            node_rule.rule(),
            Marking::Shared(context.owner.cluster.clone()),
        );
        if group.rules().contains(&marked) {
            found.push(AwsResource::unnamed(Spec::NodeRule(node_rule)));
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
