//! A rule that lets an NLB reach its targets while it is between the two controllers' rules.
//!
//! The vendor's controller swaps trimtab's backend group for its own, and only later admits that
//! to the targets. The NLB's own security group stays on it throughout, so that one is admitted.

use trimtab_core::cloud::CloudError;
use trimtab_core::{Move, Resource};

use crate::aws::Aws;
use crate::resource::{AwsResource, Nlb, Spec};
use crate::rule::{Rule, Source};
use crate::tags;

pub(super) struct Bridge<'a> {
    aws: &'a Aws,
    on: &'a Move<'a, AwsResource>,
}

impl<'a> Bridge<'a> {
    pub(super) fn of(aws: &'a Aws, on: &'a Move<'a, AwsResource>) -> Self {
        Self { aws, on }
    }

    fn resources(&self) -> impl Iterator<Item = &'a AwsResource> + use<'a> {
        self.on.existing.iter().map(|found| &found.resource)
    }

    pub(super) async fn build(&self, nlb: &Nlb) -> Result<(), CloudError> {
        let own = self.resources().find(|resource| {
            resource.client_rules().is_some() && nlb.managed_groups.contains_key(&resource.key())
        });
        let source = own
            .and_then(|own| own.id.as_ref())
            .or(nlb.other_groups.first());
        let Some(source) = source.filter(|_| nlb.has_backend_group()) else {
            return Ok(());
        };
        let rule = Rule::for_all_traffic(Source::Group(source.clone()));
        let description = tags::guest_rule_description(&self.on.context.owner);
        let built = self.rules().await?;
        for resource in self.resources() {
            if let Spec::NodeRule(node_rule) = &resource.spec
                && built.iter().all(|(group, _)| *group != node_rule.group)
            {
                let ec2 = &self.aws.api.ec2;
                ec2.authorize(&node_rule.group, &[&rule], Some(&description))
                    .await?;
            }
        }
        Ok(())
    }

    pub(super) async fn remove(&self) -> Result<(), CloudError> {
        for (group, rule) in self.rules().await? {
            self.aws.api.ec2.revoke(&group, &[&rule]).await?;
        }
        Ok(())
    }

    /// Each rule with the ID of its group.
    /// No other rule that is marked for a Service admits a group.
    async fn rules(&self) -> Result<Vec<(String, Rule)>, CloudError> {
        let context = self.on.context;
        let mut found = Vec::new();
        for group in self.aws.api.ec2.security_groups(context.as_of).await?.all() {
            for (rule, marking) in group.rules() {
                if marking.owner() == Some(&context.owner)
                    && matches!(rule.source, Source::Group(_))
                {
                    found.push((group.group_id.clone(), rule));
                }
            }
        }
        Ok(found)
    }
}
