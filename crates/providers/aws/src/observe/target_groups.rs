//! The target groups that exist for a Service.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_elasticloadbalancingv2::types as sdk;
use futures::future::try_join_all;
use trimtab_core::cloud::CloudError;
use trimtab_core::{Observed, Ownership, ServiceContext};

use super::claim::PartJudge;
use crate::api::elb::Elb;
use crate::resource::{AwsResource, Listener, NlbPort, Spec, TargetGroup, TargetState};
use crate::tags::Tags;
use crate::{config, names, targets};

/// Among a group's kept settings, it says that others' targets were found in it at its take-over.
pub(crate) const KEPT_TARGETS: &str = "targets";

/// Those that a listener among `observed` uses come first.
pub(super) async fn observe(
    elb: &Elb,
    groups: &[sdk::TargetGroup],
    tags: &BTreeMap<String, Tags>,
    parts: &PartJudge<'_>,
    observed: &[Observed<AwsResource>],
) -> Result<Vec<Observed<AwsResource>>, CloudError> {
    let our_prefix = names::group_prefix(&parts.context.owner);
    let mut own = Vec::new();
    for read in groups {
        let arn = read.target_group_arn().unwrap_or_default();
        let name = read.target_group_name().unwrap_or_default();
        let listener = observed
            .iter()
            .filter_map(|found| found.resource.listener())
            .find(|listener| listener.group_arn.as_deref() == Some(arn));
        let is_released = listener.is_some() && name.starts_with(&our_prefix);
        if let Some(tags) = tags.get(arn)
            && let Some(ownership) = parts.own(tags, is_released)
        {
            own.push(FoundGroup {
                read,
                tags,
                ownership,
                listener,
            });
        }
    }
    own.sort_by_key(|group| group.listener.is_none());
    try_join_all(own.iter().map(|group| group.observe(elb, parts.context))).await
}

struct FoundGroup<'a> {
    read: &'a sdk::TargetGroup,
    tags: &'a Tags,
    ownership: Ownership,
    listener: Option<&'a Listener>,
}

impl FoundGroup<'_> {
    async fn observe(
        &self,
        elb: &Elb,
        context: &ServiceContext<'_>,
    ) -> Result<Observed<AwsResource>, CloudError> {
        let arn = self.read.target_group_arn().unwrap_or_default();
        let name = self.read.target_group_name().unwrap_or_default();
        let mut group = TargetGroup::from_sdk(self.read, elb.targets(arn).await?);
        group.port = match self.tags.listener() {
            Some((number, nlb)) => Some(NlbPort::new(number, nlb)),
            None => self.listener.map(|listener| listener.port.clone()),
        };
        self.leave_out_foreign_targets(&mut group, name, context);

        let mut resource = AwsResource::existing(arn, name, self.tags, Spec::TargetGroup(group));
        resource.vpc = self.read.vpc_id.clone().unwrap_or_default();
        if self.tags.lists_attributes() {
            resource.attributes = self
                .tags
                .managed_attributes(elb.group_attributes(arn).await?);
        }
        Ok(Observed::new(resource, self.ownership))
    }

    fn leave_out_foreign_targets(
        &self,
        group: &mut TargetGroup,
        name: &str,
        context: &ServiceContext,
    ) {
        let stated = config::states_multi_cluster(context.service());
        let is_taken_over = self.ownership.is_adoptable() && self.tags.is_vendors();
        if !stated.unwrap_or(is_taken_over || self.tags.kept().contains(KEPT_TARGETS)) {
            return;
        }
        let mut in_cluster: BTreeSet<String> = targets::instance_ids(&context.caches.nodes.all());
        let pods = context.caches.endpoints(&context.owner.object).targets;
        in_cluster.extend(pods.iter().map(|pod| pod.ip.to_string()));
        group.share(|target, state| {
            // Unless the Service speaks of other clusters, one that does not serve is a leftover.
            let is_leftover =
                stated.is_none() && matches!(state, TargetState::Unhealthy | TargetState::Unused);
            is_leftover
                || in_cluster.contains(&target.id)
                || context.record.leads.contains(&target.lead(name))
        });
    }
}
