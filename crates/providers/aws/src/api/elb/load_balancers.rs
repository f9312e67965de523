//! One list of the region's load balancers, indexed so that a reconcile need not look at them all.

use std::sync::Arc;

use aws_sdk_elasticloadbalancingv2::types::LoadBalancer;
use tokio::time::Instant;
use trimtab_core::Address;
use trimtab_core::cloud::{CloudError, Indexed, SharedRead};

use super::{Elb, index_time};
use crate::observe::claim::{arn, name, only_nlbs};
use crate::tags::{Claimant, Tags};

/// A way to find load balancers. AWS ignores the case of names, so the index has them in lower case.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) enum Lookup {
    Arn(String),
    Name(String),
    Hostname(String),
    SecurityGroup(String),
}

impl Lookup {
    pub(crate) fn name(name: &str) -> Self {
        Self::Name(name.to_ascii_lowercase())
    }

    pub(crate) fn address(address: Address) -> Self {
        Self::Hostname(address.to_string().to_ascii_lowercase())
    }

    fn all_for(read: &LoadBalancer) -> Vec<Self> {
        let hostname = read.dns_name().unwrap_or_default();
        let mut lookups = vec![
            Self::Arn(arn(read).to_owned()),
            Self::name(name(read)),
            Self::Hostname(hostname.to_ascii_lowercase()),
        ];
        let groups = read.security_groups().iter().cloned();
        lookups.extend(groups.map(Self::SecurityGroup));
        lookups
    }
}

/// How old the tags may be by which NLBs are found.
#[derive(Clone, Copy)]
pub(crate) enum TagAge {
    /// As old as an index, which saves a read of every NLB's tags.
    Indexed,
    /// No older than the list.
    Fresh,
}

pub(crate) type Tagged<'a> = (&'a LoadBalancer, Arc<Tags>);
/// The ARN of an NLB, and its tags.
type Claim = (String, Arc<Tags>);
type Claims = Indexed<Claim, Claimant>;

/// Load balancers of every type, the oldest first.
pub(crate) struct LoadBalancers {
    began: Instant,
    list: Indexed<LoadBalancer, Lookup>,
    indexed_claims: SharedRead<Claims>,
    fresh_claims: SharedRead<Claims>,
}

impl LoadBalancers {
    pub(super) fn new(mut all: Vec<LoadBalancer>, began: Instant) -> Self {
        all.sort_by_key(|load_balancer| load_balancer.created_time);
        Self {
            began,
            list: Indexed::new(all, Lookup::all_for),
            indexed_claims: SharedRead::default(),
            fresh_claims: SharedRead::default(),
        }
    }

    pub(crate) fn all(&self) -> &[LoadBalancer] {
        self.list.all()
    }

    pub(crate) fn get(&self, arn: &str) -> Option<&LoadBalancer> {
        self.list.with(&Lookup::Arn(arn.to_owned())).next()
    }

    pub(crate) fn find(&self, lookups: impl IntoIterator<Item = Lookup>) -> Vec<&LoadBalancer> {
        self.list.with_any(lookups)
    }

    pub(crate) fn users_of(&self, group: &str) -> impl Iterator<Item = &LoadBalancer> + use<'_> {
        self.list.with(&Lookup::SecurityGroup(group.to_owned()))
    }

    /// Every NLB with its tags, which may be as old as an index.
    pub(crate) async fn with_tags(&self, elb: &Elb) -> Result<Vec<Tagged<'_>>, CloudError> {
        let claims = self.claims(elb, TagAge::Indexed).await?;
        Ok(self.tagged(claims.all()))
    }

    /// The NLBs whose tags name one of `claimants`.
    pub(crate) async fn claimed_by(
        &self,
        elb: &Elb,
        claimants: impl IntoIterator<Item = Claimant>,
        age: TagAge,
    ) -> Result<Vec<Tagged<'_>>, CloudError> {
        let claims = self.claims(elb, age).await?;
        Ok(self.tagged(claims.with_any(claimants)))
    }

    fn tagged<'c>(&self, claims: impl IntoIterator<Item = &'c Claim>) -> Vec<Tagged<'_>> {
        let with_nlb = |(arn, tags): &Claim| Some((self.get(arn)?, Arc::clone(tags)));
        claims.into_iter().filter_map(with_nlb).collect()
    }

    async fn claims(&self, elb: &Elb, age: TagAge) -> Result<Arc<Claims>, CloudError> {
        let (shared, as_of) = match age {
            TagAge::Indexed => (&self.indexed_claims, index_time(self.began)),
            TagAge::Fresh => (&self.fresh_claims, self.began),
        };
        shared.get(self.began, self.read_claims(elb, as_of)).await
    }

    async fn read_claims(&self, elb: &Elb, as_of: Instant) -> Result<Claims, CloudError> {
        let arns: Vec<&str> = only_nlbs(self.all()).map(arn).collect();
        let tags = elb.tags_in_order(&arns, as_of).await?;
        let pairs = arns.into_iter().zip(tags);
        let tagged = pairs.filter_map(|(arn, tags)| Some((arn.to_owned(), tags?)));
        Ok(Claims::new(tagged.collect(), |(_, tags)| tags.claimants()))
    }
}
