//! Writes the rules that all Services share in a security group of the Nodes or pods.

use tokio::time::Instant;
use trimtab_core::ClusterId;
use trimtab_core::cloud::{CloudError, ErrorKind, Priority};

use crate::api::ec2::Ec2;
use crate::api::patience::{not_visible, once_visible};
use crate::aws::Aws;
use crate::port_ranges::PortRanges;
use crate::resource::NodeRule;
use crate::rule::{Rules, Source};
use crate::tags;

/// Other Services change the rule too, so this starts from a read of its own, and not from the
/// plan.
///
/// Returns the ports that are admitted now.
pub(super) async fn put(
    aws: &Aws,
    desired: &NodeRule,
    cluster: &ClusterId,
) -> Result<PortRanges, CloudError> {
    let group = &desired.group;
    let arrived = Instant::now();
    aws.ports.request(desired);
    let _turn = aws.ports.turn.lock().await;
    if let Some(admitted) = aws.ports.written_since(group, arrived)
        && admitted.covers(&desired.needed)
    {
        return Ok(admitted);
    }

    // Others wait for the turn, perhaps with new pods, so it must not queue behind a throttle.
    Priority::Backends.scope(write(aws, desired, cluster)).await
}

async fn write(
    aws: &Aws,
    desired: &NodeRule,
    cluster: &ClusterId,
) -> Result<PortRanges, CloudError> {
    let ec2 = &aws.api.ec2;
    let group = &desired.group;
    let present = read(ec2, desired, cluster).await?;
    let next = aws.ports.begin_write(desired, &present);
    if next != present.ports {
        match replace(ec2, desired, cluster, &present.parts, &next).await {
            Err(error)
                if error.kind() == ErrorKind::Quota && present.ports.covers(&desired.needed) =>
            {
                tracing::warn!("the rule in {group} stays wider than it need be: {error}");
                aws.ports.note_full(group);
                return Ok(present.ports);
            }
            outcome => outcome?,
        }
    }
    aws.ports.end_write(group);
    Ok(next)
}

pub(super) async fn delete(ec2: &Ec2, rule: &NodeRule) -> Result<(), CloudError> {
    ec2.revoke(&rule.group, &Vec::from_iter(&rule.parts)).await
}

/// The old rules never go first, even to make room: all NLBs of the cluster depend on them.
async fn replace(
    ec2: &Ec2,
    rule: &NodeRule,
    cluster: &ClusterId,
    old: &Rules,
    ports: &PortRanges,
) -> Result<(), CloudError> {
    let new = ports.rules(&Source::Group(rule.source.clone().unwrap_or_default()));
    let added = Vec::from_iter(new.difference(old));
    let removed = Vec::from_iter(old.difference(&new));
    let description = tags::node_rule_description(cluster);
    ec2.authorize(&rule.group, &added, Some(&description))
        .await?;
    ec2.revoke(&rule.group, &removed).await?;
    // The next writer starts from a read, which must not be older than this write.
    once_visible(|| async {
        let found = read(ec2, rule, cluster).await?.parts;
        if found.is_superset(&new) && removed.iter().all(|gone| !found.contains(gone)) {
            return Ok(());
        }
        Err(not_visible("the rule"))
    })
    .await
}

async fn read(ec2: &Ec2, rule: &NodeRule, cluster: &ClusterId) -> Result<NodeRule, CloudError> {
    let all = ec2.security_groups(Instant::now()).await?;
    let group = all.get(&rule.group);
    let group = group.ok_or_else(|| not_visible(&rule.group))?;
    let source = rule.source.as_deref().unwrap_or_default();
    Ok(NodeRule::among(group.rules(), &rule.group, source, cluster))
}
