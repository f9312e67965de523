//! Writes target groups and their members.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use aws_sdk_elasticloadbalancingv2::types::{Matcher, TargetDescription};
use tokio::time::Instant;
use trimtab_core::cloud::{CloudError, ErrorKind};

use super::settings::tag_list;
use crate::api::elb::{Elb, index_time, send};
use crate::api::patience::{not_visible, once_visible};
use crate::aws::Aws;
use crate::resource::{AwsResource, HealthCheck, Members, Spec, Target, TargetGroup};
use crate::tags::Tags;

const TARGETS_PER_CALL: usize = 200;

/// The two calls that take a health check have the same setters, but share no type.
macro_rules! with_check {
    ($request:expr, $check:expr) => {{
        let check: &HealthCheck = $check;
        let http = check.http.as_ref();
        let matcher = http.map(|http| Matcher::builder().http_code(&http.success_codes).build());
        $request
            .health_check_protocol(check.protocol.as_str().into())
            .health_check_port(&check.port)
            .set_health_check_path(http.map(|http| http.path.clone()))
            .set_matcher(matcher)
            .health_check_interval_seconds(check.interval)
            .health_check_timeout_seconds(check.timeout)
            .healthy_threshold_count(check.healthy_threshold)
            .unhealthy_threshold_count(check.unhealthy_threshold)
    }};
}

/// Returns the ARN, and the group as it is after this call.
pub(super) async fn create(
    elb: &Elb,
    resource: &AwsResource,
    desired: &TargetGroup,
    tags: &Tags,
) -> Result<(String, Spec), CloudError> {
    let name = &resource.name;
    // A group must have a port, although every target here has one of its own.
    let port = desired.port.as_ref().map_or(1, |port| port.number);
    let request = elb
        .sdk()
        .create_target_group()
        .name(name)
        .vpc_id(&resource.vpc)
        .target_type(desired.target_type.to_string().as_str().into())
        .protocol(desired.transport.to_sdk())
        .port(port.into())
        .ip_address_type(desired.family.to_string().to_lowercase().as_str().into())
        .set_tags(tag_list(&tags.0));
    let request = with_check!(request, &desired.check);
    elb.group_index.add(name).await;
    send!(elb.client, "CreateTargetGroup", request).await?;

    let read = || async {
        elb.target_group(name)
            .await?
            .ok_or_else(|| not_visible(name))
    };
    let arn = once_visible(read)
        .await?
        .target_group_arn
        .unwrap_or_default();
    // Another reconcile may have dropped the name from the index while the group did not show.
    elb.group_index.add(name).await;
    let bare = TargetGroup {
        members: Arc::default(),
        ..desired.clone()
    };
    Ok((arn, Spec::TargetGroup(bare)))
}

pub(super) async fn update_check(
    elb: &Elb,
    arn: &str,
    old: &HealthCheck,
    new: &HealthCheck,
) -> Result<(), CloudError> {
    if old != new {
        let request = with_check!(elb.sdk().modify_target_group().target_group_arn(arn), new);
        send!(elb.client, "ModifyTargetGroup", request).await?;
    }
    Ok(())
}

/// The group whose members are written.
#[derive(Clone, Copy)]
pub(crate) struct GroupRef<'a> {
    pub(crate) arn: &'a str,
    pub(crate) vpc: &'a str,
    /// The name under which `Membership` knows it.
    pub(crate) clock: &'a str,
}

/// Registers before it deregisters, unless the group is full. A refused target holds up no other.
pub(crate) async fn update_members(
    aws: &Aws,
    group: GroupRef<'_>,
    old: &Members,
    new: &Members,
) -> Result<(), CloudError> {
    let added: Vec<&Target> = new
        .keys()
        .filter(|target| !old.contains_key(target))
        .collect();
    let removed: Vec<&Target> = old
        .keys()
        .filter(|target| !new.contains_key(target))
        .collect();
    let ips = added
        .iter()
        .chain(&removed)
        .filter_map(|target| target.ip());
    let writer = MemberWriter {
        aws,
        group,
        outside_vpc: outside_vpc(aws, group.vpc, ips.collect()).await?,
    };
    // A pod that has come to another's address cannot be registered beside its server ID.
    let (in_the_way, removed): (Vec<&Target>, Vec<&Target>) = removed
        .into_iter()
        .partition(|old| old.server_id.is_some() && added.iter().any(|new| new.is_at(old)));
    writer.deregister(&in_the_way).await?;
    let refusal = match writer.register(&added).await {
        Ok(refusal) => {
            writer.deregister(&removed).await?;
            refusal
        }
        // Both sets do not fit. The old targets that must stand in for new ones are in `new`.
        Err(error) if error.kind() == ErrorKind::Quota && !removed.is_empty() => {
            writer.deregister(&removed).await?;
            writer.register(&added).await?
        }
        Err(error) => return Err(error),
    };
    refusal.map_or(Ok(()), Err)
}

/// The addresses that are in no subnet of the VPC. Only those call for a fresh list of subnets.
async fn outside_vpc(
    aws: &Aws,
    vpc: &str,
    mut ips: BTreeSet<IpAddr>,
) -> Result<BTreeSet<IpAddr>, CloudError> {
    let now = Instant::now();
    for as_of in [index_time(now), now] {
        if ips.is_empty() {
            break;
        }
        let subnets = aws.api.ec2.subnets(as_of).await?;
        for subnet in subnets.iter().filter(|subnet| subnet.vpc_id == vpc) {
            ips.retain(|ip| !subnet.contains(*ip));
        }
    }
    Ok(ips)
}

struct MemberWriter<'a> {
    aws: &'a Aws,
    group: GroupRef<'a>,
    outside_vpc: BTreeSet<IpAddr>,
}

impl MemberWriter<'_> {
    /// AWS cannot tell the zone of an address outside the VPC, and wants `all` for it.
    fn describe(&self, target: &Target) -> TargetDescription {
        let is_outside = target.ip().is_some_and(|ip| self.outside_vpc.contains(&ip));
        TargetDescription::builder()
            .id(&target.id)
            .port(target.port.into())
            .set_quic_server_id(target.server_id.map(|id| id.to_string()))
            .set_availability_zone(is_outside.then(|| "all".to_owned()))
            .build()
    }

    fn describe_all(&self, targets: &[&Target]) -> Option<Vec<TargetDescription>> {
        Some(targets.iter().map(|target| self.describe(target)).collect())
    }

    /// One refused target fails its whole call, so the others are sent again without it.
    /// Likewise, a group that is nearly full takes as many as fit.
    ///
    /// Returns the error of a refusal that is news.
    async fn register(&self, targets: &[&Target]) -> Result<Option<CloudError>, CloudError> {
        let elb = &self.aws.api.elb;
        let mut batches = Vec::from_iter(targets.chunks(TARGETS_PER_CALL));
        let mut news = None;
        while let Some(batch) = batches.pop() {
            let request = elb
                .sdk()
                .register_targets()
                .target_group_arn(self.group.arn);
            let request = request.set_targets(self.describe_all(batch));
            let Err(error) = send!(elb.client, "RegisterTargets", request).await else {
                continue;
            };
            match (batch, error.kind()) {
                ([refused], ErrorKind::Rejected) => {
                    let why = format!("{} ({error})", refused.id);
                    if self.aws.membership.refuse(self.group.clock, refused, why) {
                        news = Some(error.with_kind(ErrorKind::Unavailable));
                    }
                }
                ([_, _, ..], ErrorKind::Rejected | ErrorKind::Quota) => {
                    batches.extend(batch.chunks(batch.len().div_ceil(2)));
                }
                _ => return Err(error),
            }
        }
        Ok(news)
    }

    async fn deregister(&self, targets: &[&Target]) -> Result<(), CloudError> {
        let elb = &self.aws.api.elb;
        for batch in targets.chunks(TARGETS_PER_CALL) {
            let request = elb
                .sdk()
                .deregister_targets()
                .target_group_arn(self.group.arn);
            let request = request.set_targets(self.describe_all(batch));
            send!(elb.client, "DeregisterTargets", request).await?;
        }
        Ok(())
    }
}

pub(super) async fn delete(elb: &Elb, arn: &str) -> Result<(), CloudError> {
    let request = elb.sdk().delete_target_group().target_group_arn(arn);
    send!(elb.client, "DeleteTargetGroup", request).await?;
    Ok(())
}
