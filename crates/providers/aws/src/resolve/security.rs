//! The security groups of a Service's own NLB, and those of the Nodes.

use std::collections::BTreeSet;

use trimtab_core::annotation::common;
use trimtab_core::text::listed;
use trimtab_core::{DesireInput, Problem, Problems};

use super::subnets::has_cluster_tag;
use super::{Notes, Placement};
use crate::Aws;
use crate::annotations::{MANAGE_NODE_RULES, SECURITY_GROUPS};
use crate::api::ec2::{Instances, SecurityGroup};
use crate::config::SOURCE_RANGES;
use crate::resource::Rule;

#[derive(Default)]
pub(crate) struct Security {
    /// The group that enforces source ranges.
    pub(crate) has_own_group: bool,
    /// The user's, and the one that the vendor's controller shares between its NLBs.
    pub(crate) other_groups: BTreeSet<String>,
    /// The Nodes' groups that must admit the NLB, if trimtab is to see to that.
    pub(crate) node_groups: Option<BTreeSet<String>>,
}

impl Aws {
    /// The groups of an NLB that is used as it is are not changed, so only the user can open a port.
    pub(super) async fn warn_of_closed_ports(
        &self,
        input: &DesireInput<'_, Self>,
        placement: &Placement,
        notes: &mut Notes,
    ) -> Result<(), Problems> {
        let Some(worn) = placement
            .balancer()
            .and_then(|it| it.groups())
            .filter(|it| !it.is_empty())
        else {
            return Ok(());
        };
        let all = self.api.security_groups(input.context.as_of).await?;
        let rules = || {
            all.iter()
                .filter(|it| worn.contains(&it.group_id))
                .flat_map(Rule::all_of)
        };
        let closed = listed(
            input
                .request
                .ports
                .iter()
                .filter(|port| !rules().any(|(rule, _)| rule.covers(port))),
        );
        if !closed.is_empty() {
            notes.warnings.push(format!(
                "no security group of the NLB {} admits {closed}: add one that does",
                placement.name
            ));
        }
        Ok(())
    }

    pub(super) async fn security(
        &self,
        input: &DesireInput<'_, Self>,
        placement: &Placement,
        (vpc, instances): (&str, &Instances),
        notes: &mut Notes,
    ) -> Result<Security, Problems> {
        let (config, worn) = (
            input.config,
            placement.balancer().and_then(|balancer| balancer.groups()),
        );
        if worn.as_ref().is_some_and(BTreeSet::is_empty) {
            let why = format!(
                "the NLB {} was made without security groups, and can never get one",
                placement.name
            );
            if config.needs_source_filter || !config.security_groups.is_empty() {
                let what = if config.needs_source_filter {
                    SOURCE_RANGES
                } else {
                    SECURITY_GROUPS.key
                };
                let fix = format!(
                    "remove it, add loadBalancerSourceRanges to {}, or create the Service anew",
                    common::IGNORE.key
                );
                return Err(
                    Problem::invalid(format!("{what} cannot be honoured: {why}: {fix}")).into(),
                );
            }
            notes
                .warnings
                .push(format!("{why}, so the Nodes' rules for it are left to you"));
            return Ok(Security::default());
        }
        let all = self.api.security_groups(input.context.as_of).await?;
        let all: Vec<_> = all.iter().filter(|group| group.vpc_id == vpc).collect();
        let inherited = all.iter().filter(|it| {
            it.tag_set.is_vendors_backend_group()
                && worn.iter().flatten().any(|id| *id == it.group_id)
        });
        let (mut other_groups, mut problems) = (
            BTreeSet::from_iter(inherited.map(|it| it.group_id.clone())),
            Problems::default(),
        );
        for reference in &config.security_groups {
            let by_name = all
                .iter()
                .find(|group| group.group_name == reference.target)
                .copied();
            match reference
                .resolve("security group of the VPC", all.iter().copied())
                .or_else(|problem| by_name.ok_or(problem))
            {
                Ok(group) => drop(other_groups.insert(group.group_id.clone())),
                Err(problem) => problems.push(problem),
            }
        }
        let node_groups = config
            .manages_node_rules
            .then(|| node_groups(instances, &all, notes));
        problems.or(Security {
            has_own_group: config.security_groups.is_empty(),
            other_groups,
            node_groups,
        })
    }
}

/// For each network interface its only group, or else the first with a cluster's tag.
fn node_groups(
    instances: &Instances,
    all: &[&SecurityGroup],
    notes: &mut Notes,
) -> BTreeSet<String> {
    let interfaces = instances
        .values()
        .flatten()
        .flat_map(|instance| &instance.network_interface_set);
    let sets: BTreeSet<BTreeSet<&String>> = interfaces
        .map(|it| it.group_set.iter().map(|group| &group.id).collect())
        .collect();
    let mut chosen = BTreeSet::new();
    for set in sets {
        let known: Vec<_> = all
            .iter()
            .filter(|group| set.contains(&group.group_id))
            .collect();
        let suitable = known
            .iter()
            .filter(|group| set.len() == 1 || has_cluster_tag(&group.tag_set));
        match suitable.map(|group| &group.group_id).min() {
            Some(id) => drop(chosen.insert(id.clone())),
            None if known.is_empty() => {}
            None => notes.warnings.push(format!(
                "no rule lets the NLB reach the Nodes with the security groups {}: tag one of them \
                 kubernetes.io/cluster/<name>, or set {} to false and add your own",
                listed(set),
                MANAGE_NODE_RULES.key
            )),
        }
    }
    chosen
}
