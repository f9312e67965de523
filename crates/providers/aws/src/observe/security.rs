//! The security groups and node rules that exist for a Service.

use aws_sdk_elasticloadbalancingv2::types::LoadBalancer;
use trimtab_core::{Observed, Ownership};

use super::claim::Parts;
use crate::api::ec2::SecurityGroup;
use crate::resource::{Item, NodeRule, Rule, Spec};
use crate::{marks, names};

/// `own` are the Service's own NLBs among `all`.
pub(super) fn existing(
    groups: &[SecurityGroup],
    all: &[LoadBalancer],
    own: &[&LoadBalancer],
    parts: &Parts,
) -> Vec<Observed<Item>> {
    let owner = parts.context.owner;
    let (name, description) = (
        names::security_group(owner),
        marks::node_rule(&owner.cluster),
    );
    let mut found = Vec::new();
    for group in groups {
        let (id, tags) = (&group.group_id, &group.tag_set);
        let wearers = || {
            all.iter()
                .filter(|balancer| balancer.security_groups().contains(id))
        };
        let used_by_others = || wearers().any(|balancer| !own.contains(&balancer));
        let item = |spec| Item::existing(id, &group.group_name, tags, spec);
        if tags.is_shared_by(&owner.cluster) {
            let used_by_others = used_by_others();
            let shared = |item| Observed {
                used_by_others,
                ..Observed::new(item, Ownership::Shared)
            };
            found.push(shared(item(Spec::BackendGroup)));
            let admits = |nodes: &&SecurityGroup| {
                Rule::all_of(nodes).any(|(rule, text)| rule.source == *id && text == description)
            };
            for nodes in groups.iter().filter(admits) {
                found.push(shared(Item::new(
                    "",
                    Spec::NodeRule(NodeRule {
                        group: nodes.group_id.clone(),
                        source: Some(id.clone()),
                    }),
                )));
            }
        } else if let Some(ownership) = parts.ownership(
            tags,
            group.group_name == name && wearers().any(|it| own.contains(&it)),
        ) {
            let rules = Rule::all_of(group).map(|(rule, _)| rule).collect();
            found.push(Observed {
                used_by_others: used_by_others(),
                ..Observed::new(item(Spec::SecurityGroup(rules)), ownership)
            });
        }
    }
    found
}
