//! The evidence of which resources are a Service's, for the core to judge.

use aws_sdk_elasticloadbalancingv2::types::{LoadBalancer, LoadBalancerTypeEnum};
use trimtab_core::annotation::common;
use trimtab_core::{Address, Ownership, Proof, Service, ServiceContext};

use crate::annotations::NAME;
use crate::names;
use crate::resource::Nlb;
use crate::tags::Tags;

pub(crate) fn arn(read: &LoadBalancer) -> &str {
    read.load_balancer_arn().unwrap_or_default()
}

pub(crate) fn name(read: &LoadBalancer) -> &str {
    read.load_balancer_name().unwrap_or_default()
}

pub(crate) fn only_nlbs<'a>(
    all: impl IntoIterator<Item = &'a LoadBalancer>,
) -> impl Iterator<Item = &'a LoadBalancer> {
    all.into_iter()
        .filter(|read| read.r#type == Some(LoadBalancerTypeEnum::Network))
}

fn address(read: &LoadBalancer) -> Address {
    Address::Hostname(read.dns_name().unwrap_or_default().to_lowercase())
}

pub(crate) fn is_shown(read: &LoadBalancer, service: &Service) -> bool {
    service.shows(&address(read))
}

/// Whether the Service names the NLB in `trimtab.dev/load-balancer`.
pub(super) fn is_named_by(read: &LoadBalancer, service: &Service) -> bool {
    let given = service.metadata.value(common::LOAD_BALANCER.key);
    given.is_some_and(|given| {
        given.eq_ignore_ascii_case(name(read)) || given.eq_ignore_ascii_case(arn(read))
    })
}

fn has_derived_name(read: &LoadBalancer, context: &ServiceContext) -> bool {
    name(read) == names::nlb(&context.owner, Nlb::scheme_of(read))
}

/// `cluster_name` is the value of `--cluster-name`.
pub(super) fn of_nlb(
    read: &LoadBalancer,
    tags: &Tags,
    context: &ServiceContext,
    cluster_name: Option<&str>,
) -> Ownership {
    let service = context.service();
    let vendor_cluster = tags.vendor_cluster(service.name());
    // The vendor's tags hold no UID, and another cluster may have a Service of this name.
    let is_derived = vendor_cluster.is_some_and(|cluster| {
        let derived =
            names::vendor_nlb(cluster, service.name(), service.uid(), Nlb::scheme_of(read));
        cluster_name == Some(cluster) || name(read) == derived
    });
    // Once trimtab serves the Service, its status also shows borrowed NLBs. From then on, it is
    // proof only for an NLB that was judged to be the Service's own before.
    let record = &context.record;
    let was_own = record.leads.contains(&Nlb::lead_to_own(arn(read)));
    let is_status_proof = was_own || record.cluster.is_none();
    // `release` leaves such an NLB.
    let has_given_name = !tags.is_vendors()
        && (was_own || !record.was_served())
        && !is_named_by(read, service)
        && service.metadata.value(NAME.key) == Some(name(read));

    let is_pointed_at =
        vendor_cluster.is_some() || has_given_name || has_derived_name(read, context);

    let address = address(read);
    let proof = if is_derived {
        Proof::Derived
    } else if is_pointed_at && is_status_proof {
        Proof::Address(&address)
    } else {
        Proof::None
    };
    context.judge(&tags.marking(), proof)
}

/// Judges the listeners and groups that hang on a Service's NLBs.
pub(super) struct PartJudge<'a> {
    pub(super) context: &'a ServiceContext<'a>,
    /// The cluster in the vendor's tags on the Service's own NLB.
    pub(super) vendor_cluster: Option<&'a str>,
}

impl PartJudge<'_> {
    /// Returns `None` for a part that is not the Service's own.
    ///
    /// `is_released` says that it has trimtab's name, and hangs on an NLB that the Service uses.
    pub(super) fn own(&self, tags: &Tags, is_released: bool) -> Option<Ownership> {
        let is_vendors = self.vendor_cluster.is_some()
            && tags.vendor_cluster(&self.context.owner.object) == self.vendor_cluster;
        let proof = if is_vendors || is_released {
            Proof::Derived
        } else {
            Proof::None
        };
        let ownership = self.context.judge(&tags.marking(), proof);
        ownership.is_own().then_some(ownership)
    }
}
