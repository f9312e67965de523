//! Reads of Elastic Load Balancing.

use aws_sdk_elasticloadbalancingv2::types::{Listener, LoadBalancer, TargetHealthDescription};
use trimtab_core::cloud::{CloudError, optional};

use super::{Api, send};
use crate::attributes::Attributes;

pub(super) const PAGE_SIZE: i32 = 400;

/// All items, where `page` gives those at a marker and the next marker.
pub(super) async fn pages<T, F>(page: impl Fn(Option<String>) -> F) -> Result<Vec<T>, CloudError>
where
    F: Future<Output = Result<(Option<Vec<T>>, Option<String>), CloudError>>,
{
    let (mut all, mut marker) = (Vec::new(), None);
    loop {
        let (items, next) = page(marker).await?;
        all.extend(items.into_iter().flatten());
        marker = next.filter(|next| !next.is_empty());
        if marker.is_none() {
            return Ok(all);
        }
    }
}

/// The three kinds of attribute are three types of one shape.
macro_rules! attributes {
    ($reply:expr) => {{
        let all = optional($reply)?
            .and_then(|reply| reply.attributes)
            .into_iter()
            .flatten();
        Ok(all
            .filter_map(|it| Some((it.key?, it.value.unwrap_or_default())))
            .collect())
    }};
}

impl Api {
    pub(super) async fn list_balancers(&self) -> Result<Vec<LoadBalancer>, CloudError> {
        let mut all = pages(|marker| async {
            let request = self
                .elb
                .describe_load_balancers()
                .page_size(PAGE_SIZE)
                .set_marker(marker);
            send!(self, "DescribeLoadBalancers", request)
                .await
                .map(|it| (it.load_balancers, it.next_marker))
        })
        .await?;
        all.sort_by_key(|balancer| balancer.created_time);
        Ok(all)
    }

    /// Empty if the load balancer has gone.
    pub(super) async fn list_listeners(&self, balancer: &str) -> Result<Vec<Listener>, CloudError> {
        let all = pages(|marker| async {
            let request = self
                .elb
                .describe_listeners()
                .load_balancer_arn(balancer)
                .page_size(PAGE_SIZE);
            send!(self, "DescribeListeners", request.set_marker(marker))
                .await
                .map(|it| (it.listeners, it.next_marker))
        });
        Ok(optional(all.await)?.unwrap_or_default())
    }

    /// Those for SNI.
    pub(crate) async fn extra_certificates(
        &self,
        listener: &str,
    ) -> Result<Vec<String>, CloudError> {
        let all = pages(|marker| async {
            let request = self
                .elb
                .describe_listener_certificates()
                .listener_arn(listener)
                .set_marker(marker);
            send!(self, "DescribeListenerCertificates", request)
                .await
                .map(|it| (it.certificates, it.next_marker))
        });
        let all = optional(all.await)?.into_iter().flatten();
        Ok(all
            .filter(|it| it.is_default != Some(true))
            .filter_map(|it| it.certificate_arn)
            .collect())
    }

    pub(crate) async fn targets(
        &self,
        group: &str,
    ) -> Result<Vec<TargetHealthDescription>, CloudError> {
        let reply = send!(
            self,
            "DescribeTargetHealth",
            self.elb.describe_target_health().target_group_arn(group)
        );
        Ok(optional(reply.await)?
            .and_then(|it| it.target_health_descriptions)
            .unwrap_or_default())
    }

    pub(crate) async fn balancer_attributes(&self, arn: &str) -> Result<Attributes, CloudError> {
        let request = self
            .elb
            .describe_load_balancer_attributes()
            .load_balancer_arn(arn);
        attributes!(send!(self, "DescribeLoadBalancerAttributes", request).await)
    }

    pub(crate) async fn group_attributes(&self, arn: &str) -> Result<Attributes, CloudError> {
        let request = self
            .elb
            .describe_target_group_attributes()
            .target_group_arn(arn);
        attributes!(send!(self, "DescribeTargetGroupAttributes", request).await)
    }

    pub(crate) async fn listener_attributes(&self, arn: &str) -> Result<Attributes, CloudError> {
        let request = self.elb.describe_listener_attributes().listener_arn(arn);
        attributes!(send!(self, "DescribeListenerAttributes", request).await)
    }
}
