//! Reads of Elastic Load Balancing.

mod batch_reader;
mod client;
mod group_index;
mod listeners;
pub(crate) mod load_balancers;
mod rota;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::Arc;

use aws_config::SdkConfig;
use aws_sdk_elasticloadbalancingv2::Client;
use aws_sdk_elasticloadbalancingv2::types::{Listener, TargetGroup, TargetHealthDescription};
use tokio::time::Instant;
use trimtab_core::cloud::{CloudError, RateLimiter, SharedRead, optional};

use self::batch_reader::{Batch, BatchReader};
pub(crate) use self::client::send;
use self::client::{ElbClient, PAGE_SIZE};
use self::group_index::GroupIndex;
pub(crate) use self::group_index::index_time;
use self::listeners::Listeners;
use self::load_balancers::LoadBalancers;
use super::credentials::CredentialsCache;
use super::paging::{Page, all_pages};
use crate::attributes::Attributes;
use crate::tags::Tags;

/// Reads the attributes in a reply. Their three kinds are three types of one shape.
macro_rules! attributes_in {
    ($reply:expr) => {{
        let listed = optional($reply)?.and_then(|reply| reply.attributes);
        let mut attributes = Attributes::new();
        for attribute in listed.unwrap_or_default() {
            let key = attribute.key.unwrap_or_default();
            attributes.insert(key, attribute.value.unwrap_or_default());
        }
        Ok(attributes)
    }};
}

pub(crate) struct Elb {
    pub(crate) client: ElbClient,
    pub(crate) group_index: GroupIndex,
    load_balancers: SharedRead<LoadBalancers>,
    listeners: Listeners,
    tags: BatchReader<Tags>,
}

impl Elb {
    pub(super) fn new(
        config: &SdkConfig,
        credentials: Arc<CredentialsCache>,
        limiter: &RateLimiter,
        listener_lists: NonZeroUsize,
    ) -> Self {
        Self {
            client: ElbClient::new(config, credentials, limiter),
            group_index: GroupIndex::default(),
            load_balancers: SharedRead::default(),
            listeners: Listeners::new(listener_lists),
            tags: BatchReader::default(),
        }
    }

    /// Builds requests, which [`send`] then sends.
    pub(crate) fn sdk(&self) -> &Client {
        &self.client.sdk
    }

    pub(crate) async fn load_balancers(
        &self,
        as_of: Instant,
    ) -> Result<Arc<LoadBalancers>, CloudError> {
        self.load_balancers
            .get(as_of, self.list_load_balancers())
            .await
    }

    async fn list_load_balancers(&self) -> Result<LoadBalancers, CloudError> {
        let began = Instant::now();
        let request = self.sdk().describe_load_balancers().page_size(PAGE_SIZE);
        let all = all_pages(|marker| async {
            let request = request.clone().set_marker(marker);
            let reply = send!(self.client, "DescribeLoadBalancers", request).await?;
            Page::new(reply.load_balancers, reply.next_marker)
        })
        .await?;
        let all = LoadBalancers::new(all, began);
        self.listeners.forget_all_but(&all);
        Ok(all)
    }

    /// The list is empty if the NLB has gone.
    pub(crate) async fn listeners(
        &self,
        nlb: &str,
        as_of: Instant,
    ) -> Result<Arc<Vec<Listener>>, CloudError> {
        self.listeners.all(&self.client, nlb, as_of).await
    }

    /// Like [`listeners`](Self::listeners), but in a resync many NLBs take turns. The others'
    /// known listeners are read in batches, which shows their changes but no new one beside them.
    pub(crate) async fn known_listeners(
        &self,
        nlb: &str,
        as_of: Instant,
    ) -> Result<Arc<Vec<Listener>>, CloudError> {
        self.listeners.known(&self.client, nlb, as_of).await
    }

    /// The target groups whose names start with one of `prefixes`.
    ///
    /// Their names come from an index that was made at `indexed` or later.
    pub(crate) async fn target_groups(
        &self,
        prefixes: &[String],
        indexed: Instant,
        as_of: Instant,
    ) -> Result<Vec<TargetGroup>, CloudError> {
        let index = &self.group_index;
        index.find(&self.client, prefixes, indexed, as_of).await
    }

    /// Returns `None` if there is no such group.
    pub(crate) async fn target_group(&self, name: &str) -> Result<Option<TargetGroup>, CloudError> {
        let found = group_index::read_groups(&self.client, vec![name.to_owned()]).await?;
        Ok(found.into_iter().flatten().next().map(|(_, group)| group))
    }

    /// The tags of resources, by ARN. What does not exist is left out.
    pub(crate) async fn tags(
        &self,
        arns: &[&str],
        as_of: Instant,
    ) -> Result<BTreeMap<String, Tags>, CloudError> {
        let mut all = BTreeMap::new();
        for (arn, tags) in arns.iter().zip(self.tags_in_order(arns, as_of).await?) {
            if let Some(tags) = tags {
                all.insert((*arn).to_owned(), Tags::clone(&tags));
            }
        }
        Ok(all)
    }

    /// The tags of each resource, or `None` if it does not exist. It copies nothing.
    async fn tags_in_order(
        &self,
        arns: &[&str],
        as_of: Instant,
    ) -> Result<Vec<Option<Arc<Tags>>>, CloudError> {
        let describe = |batch| self.describe_tags(batch);
        self.tags.read(arns, as_of, describe).await
    }

    async fn describe_tags(&self, arns: Vec<String>) -> Result<Batch<Tags>, CloudError> {
        let request = self.sdk().describe_tags().set_resource_arns(Some(arns));
        let Some(reply) = optional(send!(self.client, "DescribeTags", request).await)? else {
            return Ok(None);
        };
        let mut all = Vec::new();
        for description in Page::new(reply.tag_descriptions, None)?.items {
            let mut tags = Tags::default();
            for tag in description.tags.unwrap_or_default() {
                tags.0
                    .insert(tag.key.unwrap_or_default(), tag.value.unwrap_or_default());
            }
            all.push((description.resource_arn.unwrap_or_default(), tags));
        }
        Ok(Some(all))
    }

    /// Drops what is known of a resource that has been deleted.
    pub(crate) fn forget(&self, arn: &str) {
        self.tags.forget(arn);
    }

    /// Returns `None` if the resource does not exist.
    pub(crate) async fn tags_of(
        &self,
        arn: &str,
        as_of: Instant,
    ) -> Result<Option<Tags>, CloudError> {
        Ok(self.tags(&[arn], as_of).await?.remove(arn))
    }

    /// The ARNs of the certificates that a listener has for SNI.
    pub(crate) async fn sni_certificates(&self, listener: &str) -> Result<Vec<String>, CloudError> {
        let request = self
            .sdk()
            .describe_listener_certificates()
            .listener_arn(listener);
        let all = all_pages(|marker| async {
            let request = request.clone().set_marker(marker);
            let reply = send!(self.client, "DescribeListenerCertificates", request).await?;
            Page::new(reply.certificates, reply.next_marker)
        });
        let mut all = optional(all.await)?.unwrap_or_default();
        all.retain(|certificate| certificate.is_default != Some(true));
        Ok(all
            .into_iter()
            .filter_map(|certificate| certificate.certificate_arn)
            .collect())
    }

    pub(crate) async fn has_tls_policy(&self, name: &str) -> Result<bool, CloudError> {
        let request = self.sdk().describe_ssl_policies().names(name);
        let reply = optional(send!(self.client, "DescribeSSLPolicies", request).await)?;
        Ok(reply.is_some_and(|reply| !reply.ssl_policies().is_empty()))
    }

    /// The list is empty if the group has gone.
    pub(crate) async fn targets(
        &self,
        group: &str,
    ) -> Result<Vec<TargetHealthDescription>, CloudError> {
        let request = self.sdk().describe_target_health().target_group_arn(group);
        match optional(send!(self.client, "DescribeTargetHealth", request).await)? {
            Some(reply) => Ok(Page::new(reply.target_health_descriptions, None)?.items),
            None => Ok(Vec::new()),
        }
    }

    /// The capacity units that are reserved for an NLB.
    pub(crate) async fn capacity(&self, nlb: &str) -> Result<i32, CloudError> {
        let request = self
            .sdk()
            .describe_capacity_reservation()
            .load_balancer_arn(nlb);
        let reply = send!(self.client, "DescribeCapacityReservation", request).await?;
        let minimum = reply.minimum_load_balancer_capacity;
        Ok(minimum
            .and_then(|minimum| minimum.capacity_units)
            .unwrap_or(0))
    }

    pub(crate) async fn nlb_attributes(&self, arn: &str) -> Result<Attributes, CloudError> {
        let request = self
            .sdk()
            .describe_load_balancer_attributes()
            .load_balancer_arn(arn);
        attributes_in!(send!(self.client, "DescribeLoadBalancerAttributes", request).await)
    }

    pub(crate) async fn group_attributes(&self, arn: &str) -> Result<Attributes, CloudError> {
        let request = self
            .sdk()
            .describe_target_group_attributes()
            .target_group_arn(arn);
        attributes_in!(send!(self.client, "DescribeTargetGroupAttributes", request).await)
    }

    pub(crate) async fn listener_attributes(&self, arn: &str) -> Result<Attributes, CloudError> {
        let request = self.sdk().describe_listener_attributes().listener_arn(arn);
        attributes_in!(send!(self.client, "DescribeListenerAttributes", request).await)
    }
}
