//! Finds what exists for a Service.

pub(crate) mod claim;
mod nlb;
mod security;
mod target_groups;

use std::collections::BTreeSet;
use std::sync::Arc;

use aws_sdk_elasticloadbalancingv2::types::{self as sdk, LoadBalancer};
use futures::future::try_join_all;
use futures::try_join;
use tokio::time::Instant;
use trimtab_core::cloud::CloudError;
use trimtab_core::{Observed, Owner, Ownership, Scheme, ServiceContext};

use self::claim::{PartJudge, arn, only_nlbs};
use self::nlb::FoundNlb;
pub(crate) use self::target_groups::KEPT_TARGETS;
use crate::api::elb::index_time;
use crate::api::elb::load_balancers::{LoadBalancers, Lookup, TagAge};
use crate::aws::Aws;
use crate::names;
use crate::resource::AwsResource;
use crate::tags::{Claimant, Tags};

pub(crate) async fn observe(
    aws: &Aws,
    context: &ServiceContext<'_>,
) -> Result<Vec<Observed<AwsResource>>, CloudError> {
    let elb = &aws.api.elb;
    let as_of = context.as_of;
    // A teardown ends with this read, so it trusts no older index.
    let (indexed, tag_age) = if context.is_tearing_down() {
        (as_of, TagAge::Fresh)
    } else {
        (index_time(as_of), TagAge::Indexed)
    };
    let prefixes = [
        names::group_prefix(&context.owner),
        names::vendor_prefix(&context.owner.object),
    ];
    let (load_balancers, security_groups, mut groups) = try_join!(
        elb.load_balancers(as_of),
        aws.api.ec2.security_groups(as_of),
        elb.target_groups(&prefixes, indexed, as_of),
    )?;

    let related = related_nlbs(aws, context, &load_balancers, &groups, tag_age).await?;
    let listeners = related.iter().map(|read| listeners(aws, context, read));
    let listeners = try_join_all(listeners).await?;
    let all_listeners = listeners.iter().flat_map(|of_nlb| of_nlb.iter());
    for name in target_groups::vendors_other_names(context, all_listeners, &groups) {
        elb.group_index.add(&name).await;
        groups.extend(elb.target_group(&name).await?);
    }
    let mut arns: Vec<&str> = related.iter().map(|read| arn(read)).collect();

    arns.extend(groups.iter().filter_map(sdk::TargetGroup::target_group_arn));
    for of_nlb in &listeners {
        arns.extend(of_nlb.iter().filter_map(sdk::Listener::listener_arn));
    }
    let tags = elb.tags(&arns, as_of).await?;

    let mut nlbs = Vec::new();
    for (read, listeners) in related.into_iter().zip(&listeners) {
        if let Some(tags) = tags.get(arn(read)) {
            nlbs.push(FoundNlb {
                read,
                tags,
                ownership: judge(aws, context, read, tags),
                listeners,
            });
        }
    }
    drop_second_nlbs(&mut nlbs, context);
    let own = || nlbs.iter().filter(|nlb| nlb.ownership.is_own());
    let parts = PartJudge {
        context,
        vendor_cluster: own().find_map(|nlb| nlb.tags.vendor_cluster(&context.owner.object)),
    };

    let own_arns: Vec<&str> = own().map(|nlb| arn(nlb.read)).collect();
    let mut observed = security::observe(&security_groups, &load_balancers, &own_arns, &parts);
    for nlb in &nlbs {
        let more = nlb.observe(elb, &tags, &parts, &observed).await?;
        observed.extend(more);
    }
    let groups = target_groups::observe(elb, &groups, &tags, &parts, &observed).await?;
    let group_names = groups.iter().map(|group| group.resource.name.clone());
    aws.vendor_gates
        .set_groups(&context.owner.object, group_names.collect());
    target_groups::link_listeners(&mut observed, &groups);
    observed.extend(groups);
    note_ports(aws, context, &nlbs, &observed);
    Ok(observed)
}

/// Tells the ledger which ports the Service's listeners reach through the backend group.
fn note_ports(
    aws: &Aws,
    context: &ServiceContext,
    nlbs: &[FoundNlb],
    observed: &[Observed<AwsResource>],
) {
    let mut resources = Vec::from_iter(observed.iter().map(|found| &found.resource));
    let mut in_use = resources.iter().filter_map(|resource| resource.nlb());
    if !in_use.any(|nlb| nlb.has_backend_group()) {
        resources.clear();
    }
    let ports = resources.iter().map(|group| group.ports_in_use.all.clone());
    // The ports of a group that is not the Service's own are unknown.
    let listeners = resources.iter().filter(|found| {
        let groups = found.listener().map(|listener| &listener.forward.groups);
        groups.is_some_and(|groups| groups.iter().all(|group| group.key.is_some()))
    });
    let listeners = listeners.map(|listener| listener.id().to_owned());
    aws.ports
        .note_observed(context, ports.collect(), listeners.collect());
    for nlb in nlbs {
        aws.ports
            .note_nlb(arn(nlb.read), listener_arns(nlb.listeners));
    }
}

pub(crate) fn listener_arns(listeners: &[sdk::Listener]) -> BTreeSet<String> {
    let arns = listeners.iter().filter_map(sdk::Listener::listener_arn);
    arns.map(str::to_owned).collect()
}

/// A teardown must see every listener, since an NLB's delete takes them along.
async fn listeners(
    aws: &Aws,
    context: &ServiceContext<'_>,
    nlb: &LoadBalancer,
) -> Result<Arc<Vec<sdk::Listener>>, CloudError> {
    if context.is_tearing_down() {
        aws.api.elb.listeners(arn(nlb), context.as_of).await
    } else {
        aws.api.elb.known_listeners(arn(nlb), context.as_of).await
    }
}

/// The vendor's controller builds a second NLB if it does not recognise the first. That one is not
/// adopted, since the two would have one key.
fn drop_second_nlbs(nlbs: &mut Vec<FoundNlb>, context: &ServiceContext) {
    let is_shown = |nlb: &FoundNlb| claim::is_shown(nlb.read, context.service());
    let shown = nlbs
        .iter()
        .find(|nlb| nlb.ownership.is_own() && is_shown(nlb));
    if let Some(first) = shown.map(|nlb| nlb.read) {
        nlbs.retain(|nlb| {
            is_shown(nlb) || !nlb.ownership.is_adoptable() || nlb.read.scheme() != first.scheme()
        });
    }
}

fn judge(aws: &Aws, context: &ServiceContext, read: &LoadBalancer, tags: &Tags) -> Ownership {
    claim::of_nlb(read, tags, context, aws.options.cluster_name.as_deref())
}

/// The NLBs that the Service may have a part in. Only their tags and listeners are read afresh.
async fn related_nlbs<'a>(
    aws: &Aws,
    context: &ServiceContext<'_>,
    all: &'a LoadBalancers,
    groups: &[sdk::TargetGroup],
    age: TagAge,
) -> Result<Vec<&'a LoadBalancer>, CloudError> {
    let claimants = Claimant::all_for(context);
    let mut lookups = Vec::new();
    for (read, tags) in all.claimed_by(&aws.api.elb, claimants, age).await? {
        if judge(aws, context, read, &tags).is_own() {
            lookups.push(Lookup::Arn(arn(read).to_owned()));
        }
    }
    for scheme in [Scheme::Internal, Scheme::External] {
        lookups.push(Lookup::name(&names::nlb(&context.owner, scheme)));
    }
    lookups.extend(context.service().addresses().map(Lookup::address));
    let with_our_groups = groups.iter().flat_map(sdk::TargetGroup::load_balancer_arns);
    lookups.extend(with_our_groups.cloned().map(Lookup::Arn));
    Ok(only_nlbs(all.find(lookups)).collect())
}

/// The owners in all marks. A listener's target group is marked too, so listeners need no read.
pub(crate) async fn owners(aws: &Aws) -> Result<Vec<Owner>, CloudError> {
    let elb = &aws.api.elb;
    let now = Instant::now();
    let prefixes = names::GROUP_PREFIXES.map(str::to_owned);
    let (load_balancers, security_groups, groups) = try_join!(
        elb.load_balancers(now),
        aws.api.ec2.security_groups(now),
        elb.target_groups(&prefixes, now, now),
    )?;
    let mut arns: Vec<&str> = only_nlbs(load_balancers.all()).map(arn).collect();
    arns.extend(groups.iter().filter_map(sdk::TargetGroup::target_group_arn));

    let mut markings: Vec<_> = elb
        .tags(&arns, now)
        .await?
        .values()
        .map(Tags::marking)
        .collect();
    for group in security_groups.all() {
        markings.push(group.tags.marking());
        markings.extend(group.rules().into_iter().map(|(_, marking)| marking));
    }
    Ok(markings
        .iter()
        .filter_map(|marking| marking.owner().cloned())
        .collect())
}
