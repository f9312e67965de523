//! The security groups of the network interfaces that hold targets.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use trimtab_core::cloud::{CloudError, ErrorKind};
use trimtab_core::text::listed;
use trimtab_core::{DesireInput, Problem};

use super::notes::Notes;
use crate::annotations::MANAGE_NODE_RULES;
use crate::api::ec2::{Instances, Interface, SecurityGroup};
use crate::aws::Aws;
use crate::resource::AwsResource;

/// The security groups that a Service's targets are in.
pub(super) struct NodeGroups {
    pub(super) ids: BTreeSet<String>,
    /// It is not if a target has outlived its Node, or its group could not be read or chosen.
    pub(super) is_complete: bool,
}

/// For each interface its only group, or else the first one with a cluster's tag.
pub(super) async fn resolve(
    aws: &Aws,
    input: &DesireInput<'_, Aws>,
    vpc: &str,
    instances: &Instances,
    desired: &[&AwsResource],
    notes: &mut Notes<'_>,
) -> Result<NodeGroups, Problem> {
    let of_instances = instances
        .values()
        .flatten()
        .flat_map(|instance| &instance.interfaces);
    let mut interfaces: Vec<&Interface> = of_instances.collect();
    let of_pods = pod_interfaces(aws, &interfaces, desired, notes).await?;
    let mut is_complete = of_pods.is_some();
    interfaces.extend(of_pods.iter().flatten());

    let all = aws.api.ec2.security_groups(input.context.as_of).await?;
    let id_sets: BTreeSet<_> = interfaces
        .iter()
        .map(|interface| interface.group_ids())
        .collect();
    let mut chosen = BTreeSet::new();
    for ids in id_sets {
        let mut groups: Vec<&SecurityGroup> = ids.iter().filter_map(|id| all.get(id)).collect();
        groups.retain(|group| group.vpc_id == vpc);
        if groups.is_empty() {
            continue;
        }
        groups.retain(|group| ids.len() == 1 || group.tags.cluster_names().next().is_some());
        let Some(id) = groups.iter().map(|group| &group.group_id).min() else {
            is_complete = false;
            notes.warn(format!(
                "no rule lets the NLB reach the targets with the security groups {}: tag one of \
                 them kubernetes.io/cluster/<name>, or set {} to false and add your own",
                listed(ids),
                MANAGE_NODE_RULES.key
            ));
            continue;
        };
        chosen.insert(id.clone());
    }
    let groups = desired.iter().filter_map(|found| found.target_group());
    let mut targets = groups.flat_map(|group| group.members.keys());
    let are_all_known = targets.all(|target| {
        target.ip().is_some() || instances.get(&target.id).is_some_and(Option::is_some)
    });
    Ok(NodeGroups {
        ids: chosen,
        is_complete: is_complete && are_all_known,
    })
}

/// A pod on Fargate, or with security groups of its own, has an interface that no instance lists.
///
/// Returns `None` if those may not be read.
async fn pod_interfaces(
    aws: &Aws,
    of_instances: &[&Interface],
    desired: &[&AwsResource],
    notes: &mut Notes<'_>,
) -> Result<Option<Vec<Interface>>, CloudError> {
    let groups = desired.iter().filter_map(|found| found.target_group());
    let targets = groups.flat_map(|group| group.members.keys());
    let mut ips: BTreeSet<IpAddr> = targets.filter_map(|target| target.ip()).collect();
    if ips.is_empty() {
        return Ok(Some(Vec::new()));
    }
    let known: Vec<IpNet> = of_instances
        .iter()
        .flat_map(|interface| interface.ranges())
        .collect();
    ips.retain(|ip| !known.iter().any(|range| range.contains(ip)));

    match aws.api.ec2.interfaces(&Vec::from_iter(ips)).await {
        // The targets themselves need no such right, so they must not wait for it.
        Err(error) if error.kind() == ErrorKind::Denied => {
            notes.warn(format!(
                "the security groups of some pods may not admit the NLB: {error}"
            ));
            Ok(None)
        }
        interfaces => interfaces.map(Some),
    }
}
