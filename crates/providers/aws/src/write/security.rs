//! Writes security groups and their rules.

use tokio::time::Instant;
use trimtab_core::Mark;
use trimtab_core::cloud::{CloudError, ErrorKind, optional};

use crate::api::ec2::Ec2;
use crate::api::ec2::security_groups::Lookup;
use crate::api::elb::index_time;
use crate::api::patience::{not_visible, once_visible};
use crate::resource::{AwsResource, TargetRules};
use crate::rule::Rules;
use crate::tags::{self, Tags};

/// Returns the ID of the group that has the name of `desired` and the mark in `tags`.
async fn find_group(
    ec2: &Ec2,
    desired: &AwsResource,
    tags: &Tags,
    as_of: Instant,
) -> Result<String, CloudError> {
    let all = ec2.security_groups(as_of).await?;
    let named = all.find([Lookup::Name(desired.name.clone())]);
    let found = named
        .into_iter()
        .find(|group| group.vpc_id == desired.vpc && group.tags.marking() == tags.marking());
    let found = found.ok_or_else(|| not_visible(&desired.name))?;
    Ok(found.group_id.clone())
}

/// Returns the ID of the new group.
pub(super) async fn create_group(
    ec2: &Ec2,
    desired: &AwsResource,
    tags: &Tags,
) -> Result<String, CloudError> {
    ec2.create_security_group(&desired.vpc, &desired.name, &tags.0)
        .await?;
    once_visible(|| find_group(ec2, desired, tags, Instant::now())).await
}

/// Another reconcile may have made a shared group while this one waited for its turn.
pub(super) async fn create_shared_group(
    ec2: &Ec2,
    desired: &AwsResource,
    tags: &Tags,
) -> Result<String, CloudError> {
    // The plan's list lacked the group, so a list that has it is newer, and saves a call.
    let now = Instant::now();
    for as_of in [index_time(now), now] {
        if let Some(id) = optional(find_group(ec2, desired, tags, as_of).await)? {
            return Ok(id);
        }
    }
    create_group(ec2, desired, tags).await
}

/// New rules come first, so that a client that both sets admit is never shut out.
pub(super) async fn update_rules(
    ec2: &Ec2,
    group: &str,
    old: &Rules,
    new: &Rules,
    description: Option<&str>,
) -> Result<(), CloudError> {
    let added = Vec::from_iter(new.difference(old));
    let removed = Vec::from_iter(old.difference(new));
    match ec2.authorize(group, &added, description).await {
        Ok(()) => ec2.revoke(group, &removed).await,
        // Both sets do not fit into the group, and the old clients must not stay admitted.
        Err(error) if error.kind() == ErrorKind::Quota && !removed.is_empty() => {
            ec2.revoke(group, &removed).await?;
            ec2.authorize(group, &added, description).await
        }
        Err(error) => Err(error),
    }
}

/// Adds and removes rules, apart from those that other Services go on needing.
pub(super) async fn update_target_rules(
    ec2: &Ec2,
    old: &TargetRules,
    new: &Rules,
    mark: Option<&Mark>,
) -> Result<(), CloudError> {
    let description = mark.map(|mark| tags::guest_rule_description(&mark.owner));
    let staying = new | &old.used_by_others;
    update_rules(
        ec2,
        &old.group,
        &old.rules,
        &staying,
        description.as_deref(),
    )
    .await
}
