//! Which resources are a Service's, and on what proof.

use aws_sdk_elasticloadbalancingv2::types::LoadBalancer;
use trimtab_core::annotation::common;
use trimtab_core::{Address, Ownership, Proof, Service, ServiceContext};

use crate::annotations::NAME;
use crate::marks::Tags;
use crate::names;
use crate::resource::Balancer;

pub(crate) fn is_shown(balancer: &LoadBalancer, service: &Service) -> bool {
    balancer
        .dns_name()
        .is_some_and(|name| service.shows(&Address::Hostname(name.to_lowercase())))
}

pub(super) fn names(service: &Service, balancer: &LoadBalancer) -> bool {
    service
        .annotation(&common::LOAD_BALANCER)
        .is_some_and(|reference| {
            let known_as = [balancer.load_balancer_name(), balancer.load_balancer_arn()];
            known_as
                .into_iter()
                .flatten()
                .any(|it| it.eq_ignore_ascii_case(&reference.value))
        })
}

/// `None` for an NLB that is not the Service's own.
pub(super) fn of_balancer(
    balancer: &LoadBalancer,
    tags: &Tags,
    context: &ServiceContext,
    cluster_name: Option<&str>,
) -> Option<Ownership> {
    let ServiceContext { service, owner, .. } = context;
    if !tags.is_unmarked() {
        return tags.retention_for(owner).map(Ownership::Owned);
    }
    let (name, scheme) = (
        balancer.load_balancer_name()?,
        Balancer::scheme_of(balancer),
    );
    let vendors = tags.vendor_cluster(&owner.object);
    // The vendor's tags hold no UID, and another cluster may have a Service of this name.
    let derived_name = vendors.is_some_and(|cluster| {
        cluster_name == Some(cluster)
            || name == names::vendor_balancer(cluster, &owner.object, service.uid(), scheme)
    });
    // One that `release` has unmarked. While trimtab serves the Service, an unmarked one is borrowed.
    let is_named = !tags.is_vendors()
        && !service.has_our_finalizer()
        && !names(service, balancer)
        && service.annotation(&NAME).is_some_and(|it| it.value == name);
    let is_pointed_at = vendors.is_some() || is_named || name == names::balancer(owner, scheme);
    let address = balancer
        .dns_name()
        .filter(|_| is_pointed_at)
        .map(|name| Address::Hostname(name.to_lowercase()));
    let is_proven = context.is_proven_by(Proof {
        derived_name,
        annotated_address: address.as_ref(),
    });
    (is_proven && context.may_adopt).then_some(Ownership::Adoptable)
}

/// Judges the parts that hang on a Service's NLBs.
pub(super) struct Parts<'a> {
    pub(super) context: &'a ServiceContext<'a>,
    /// The cluster in the vendor's tags on the Service's own NLB.
    pub(super) vendor_cluster: Option<&'a str>,
}

impl Parts<'_> {
    /// `is_released`: it has the name that trimtab gives, and hangs on an NLB that the Service uses.
    pub(super) fn ownership(&self, tags: &Tags, is_released: bool) -> Option<Ownership> {
        let owner = self.context.owner;
        if !tags.is_unmarked() {
            return tags.retention_for(owner).map(Ownership::Owned);
        }
        let is_vendors = self.vendor_cluster.is_some()
            && tags.vendor_cluster(&owner.object) == self.vendor_cluster;
        (self.context.may_adopt && (is_vendors || is_released)).then_some(Ownership::Adoptable)
    }
}
