//! Which NLB a Service's listeners go on.

use aws_sdk_elasticloadbalancingv2::types::{LoadBalancer, LoadBalancerStateEnum};
use trimtab_core::annotation::common::LOAD_BALANCER;
use trimtab_core::text::{listed, quoted};
use trimtab_core::{
    Candidate, DesireInput, Lendable, Marking, Observed, Ownership, Problem, Problems, Provider,
    Reference, Scheme, still_borrowed,
};

use super::notes::Notes;
use crate::annotations::{NAME, SCHEME, TYPE};
use crate::api::elb::load_balancers::{LoadBalancers, Lookup, TagAge};
use crate::aws::Aws;
use crate::names;
use crate::observe::claim::{self, arn};
use crate::resource::{AwsResource, Forward, Listener, Nlb, NlbKey, Spec, link_to_security};
use crate::tags::{Claimant, Tags};

pub(super) struct Placement {
    pub(super) key: NlbKey,
    pub(super) name: String,
    /// `None` for an NLB that is yet to be made.
    pub(super) resource: Option<AwsResource>,
    /// The NLB follows the Service's annotations, since it is neither named nor borrowed.
    is_managed: bool,
}

impl Placement {
    fn on(resource: &AwsResource, nlb: &Nlb) -> Self {
        Self {
            key: nlb.key.clone(),
            name: resource.name.clone(),
            resource: Some(resource.clone()),
            is_managed: false,
        }
    }

    /// The NLB, if it is used as it is.
    pub(super) fn unchanged(&self) -> Option<&AwsResource> {
        self.resource.as_ref().filter(|_| !self.is_managed)
    }
}

/// An NLB that a Service could name.
struct Nameable<'a> {
    read: &'a LoadBalancer,
    tags: &'a Tags,
}

impl Candidate for Nameable<'_> {
    fn id(&self) -> &str {
        arn(self.read)
    }

    fn name(&self) -> &str {
        claim::name(self.read)
    }
}

impl Lendable for Nameable<'_> {
    fn marking(&self) -> Marking {
        self.tags.marking()
    }
}

/// The NLBs that the Service has a part in.
pub(super) fn nlbs<'a>(
    input: &DesireInput<'a, Aws>,
) -> impl Iterator<Item = (&'a Observed<AwsResource>, &'a Nlb)> + use<'a> {
    input
        .existing
        .iter()
        .filter_map(|found| Some((found, found.resource.nlb()?)))
}

pub(super) fn has_listeners(input: &DesireInput<Aws>, nlb: &Nlb) -> bool {
    let mut listeners = input
        .existing
        .iter()
        .filter_map(|found| found.resource.listener());
    listeners.any(|listener| listener.port.nlb == nlb.key.to_string())
}

pub(super) async fn choose(
    aws: &Aws,
    input: &DesireInput<'_, Aws>,
    notes: &mut Notes<'_>,
) -> Result<Placement, Problems> {
    let all = aws.api.elb.load_balancers(input.context.as_of).await?;
    check_cluster(aws, input, &all).await?;
    let placement = if let Some(reference) = &input.request.load_balancer {
        named(aws, input, reference, &all).await?
    } else if let Some(placement) = still_on_borrowed(input, notes) {
        placement
    } else {
        own(aws, input, &all, notes).await?
    };

    let id = placement.resource.as_ref().map(AwsResource::id);
    if let Some(read) = id.and_then(|id| all.get(id)) {
        if read.state().and_then(|state| state.code()) == Some(&LoadBalancerStateEnum::Failed) {
            let message = format!("the NLB {} has failed: delete it in AWS", placement.name);
            return Err(Problem::cloud(message).into());
        }
        check_ports(aws, input, read).await?;
    }
    Ok(placement)
}

async fn marking_of(
    aws: &Aws,
    input: &DesireInput<'_, Aws>,
    arn: &str,
) -> Result<Option<Marking>, Problem> {
    let tags = aws.api.elb.tags_of(arn, input.context.as_of).await?;
    Ok(tags.as_ref().map(Tags::marking))
}

/// The NLB in the status may be marked for this Service under another cluster ID.
async fn check_cluster(
    aws: &Aws,
    input: &DesireInput<'_, Aws>,
    all: &LoadBalancers,
) -> Result<(), Problem> {
    let shown = input.context.service().addresses().map(Lookup::address);
    for read in all.find(shown) {
        if let Some(marking) = marking_of(aws, input, arn(read)).await?
            && let Some(owner) = marking.owner()
        {
            input
                .context
                .check_cluster(&format!("the NLB {}", claim::name(read)), owner)?;
        }
    }
    Ok(())
}

async fn named(
    aws: &Aws,
    input: &DesireInput<'_, Aws>,
    reference: &Reference,
    all: &LoadBalancers,
) -> Result<Placement, Problem> {
    let context = input.context;
    let tagged = all.with_tags(&aws.api.elb).await?;
    let mut candidates = Vec::from_iter(tagged.iter().map(|(read, tags)| Nameable { read, tags }));
    // The vendor's names hold the namespace and the Service, so no hint may show another's.
    candidates.retain(|candidate| {
        let names = [candidate.name(), candidate.id()];
        !candidate
            .tags
            .is_vendors_outside(&context.owner.object.namespace)
            || names
                .iter()
                .any(|name| name.eq_ignore_ascii_case(&reference.target))
    });
    let found = context.borrow(reference, "NLB", &candidates)?;
    let mut nlb = Nlb::from_sdk(found.read, NlbKey::Borrowed(found.name().to_owned()));
    if let Some(scheme) = input.request.scheme.filter(|scheme| *scheme != nlb.scheme) {
        return Err(Problem::invalid(format!(
            "{reference} is {}, which contradicts the scheme {scheme}: remove one of them",
            nlb.scheme
        )));
    }
    if let Some((known, nlb)) = nlbs(input).find(|(known, _)| known.resource.id() == found.id()) {
        return Ok(Placement::on(&known.resource, nlb));
    }

    // The core judges the loan again, and must do so on tags that are fresher than the index.
    let fresh = aws.api.elb.tags_of(found.id(), context.as_of).await?;
    let tags = fresh.as_ref().unwrap_or(found.tags);
    link_to_security(&mut nlb, input.existing);
    let mut resource =
        AwsResource::existing(found.id(), found.name(), tags, Spec::Nlb(nlb.clone()));
    resource.vpc = found.read.vpc_id.clone().unwrap_or_default();
    Ok(Placement::on(&resource, &nlb))
}

/// Only another scheme takes a Service off an NLB whose annotation has gone.
fn still_on_borrowed(input: &DesireInput<Aws>, notes: &mut Notes) -> Option<Placement> {
    let (found, borrowed) =
        nlbs(input).find(|(found, _)| found.ownership == Ownership::Borrowed)?;
    let has_moved = nlbs(input).any(|(found, nlb)| {
        found.ownership.is_own() && !nlb.is_retired && has_listeners(input, nlb)
    });
    if has_moved || borrowed.scheme != input.scheme {
        return None;
    }
    let description = format!("the NLB {}", found.resource.name);
    notes.warn(still_borrowed(&description, LOAD_BALANCER.key));
    Some(Placement::on(&found.resource, borrowed))
}

async fn own(
    aws: &Aws,
    input: &DesireInput<'_, Aws>,
    all: &LoadBalancers,
    notes: &mut Notes<'_>,
) -> Result<Placement, Problem> {
    let key = NlbKey::Own(input.scheme);
    let is_scheme_guessed = input.request.scheme.is_none() && aws.options.default_scheme.is_none();
    if is_scheme_guessed && input.scheme == Scheme::Internal {
        notes.warn(format!(
            "the NLB is internal, since nothing names a scheme: set {} to internal or \
             internet-facing, or pass --default-scheme",
            SCHEME.key
        ));
    }
    let asked_name = input.config.name.as_ref();
    if let Some((found, nlb)) = nlbs(input).find(|(_, nlb)| nlb.key == key) {
        let name = &found.resource.name;
        if asked_name.is_some_and(|asked| asked != name) {
            let why = format!("the NLB keeps the name {name}, as a new name needs a new NLB");
            notes.reader.not_honoured(NAME.key, &why);
        }
        return Ok(Placement {
            is_managed: true,
            ..Placement::on(&found.resource, nlb)
        });
    }

    check_nothing_serves(input)?;
    check_not_restored(aws, input, all).await?;
    if is_scheme_guessed && input.config.has_legacy_type {
        return Err(Problem::invalid(format!(
            "{}: \"nlb\" is internet-facing under one of AWS's controllers and internal under the \
             other: set {} to internet-facing or internal, or pass --default-scheme",
            TYPE.key, SCHEME.key
        )));
    }
    let derived_name = || names::nlb(&input.context.owner, input.scheme);
    let name = asked_name.cloned().unwrap_or_else(derived_name);
    check_name_is_free(aws, input, all, &name).await?;
    Ok(Placement {
        key,
        name,
        resource: None,
        is_managed: true,
    })
}

/// A new NLB would take the place of an address that another controller has given the Service.
fn check_nothing_serves(input: &DesireInput<Aws>) -> Result<(), Problem> {
    let addresses = listed(input.context.service().addresses());
    if addresses.is_empty() || input.context.record.was_served() || nlbs(input).next().is_some() {
        return Ok(());
    }
    Err(Problem::conflict(format!(
        "the Service is served at {addresses} by a load balancer that trimtab cannot take over: \
         if it is an NLB, name it in {}; to get a new address, create the Service anew",
        LOAD_BALANCER.key
    )))
}

/// A Service that is restored from a backup has the vendor's finalizer, but neither its old UID nor
/// its status, so nothing proves which NLB was its own.
async fn check_not_restored(
    aws: &Aws,
    input: &DesireInput<'_, Aws>,
    all: &LoadBalancers,
) -> Result<(), Problem> {
    let context = input.context;
    let mut finalizers = Aws::PROFILE.vendor.finalizers.iter();
    let was_vendors = finalizers.any(|name| context.service().metadata.has_finalizer(name));
    if !was_vendors || context.record.was_served() || nlbs(input).next().is_some() {
        return Ok(());
    }
    let claimants = Claimant::all_for(context);
    let claimed = all
        .claimed_by(&aws.api.elb, claimants, TagAge::Indexed)
        .await?;
    let mut all_tags = claimed.iter().map(|(_, tags)| tags);
    match all_tags.find_map(|tags| tags.vendor_cluster(&context.owner.object)) {
        None => Ok(()),
        Some(cluster) => Err(Problem::conflict(format!(
            "AWS's controller has made an NLB for this Service in the cluster {}: if this cluster \
             replaces that one, pass that name as --cluster-name; to get a new address, create \
             the Service anew without finalizers",
            quoted(cluster)
        ))),
    }
}

async fn check_name_is_free(
    aws: &Aws,
    input: &DesireInput<'_, Aws>,
    all: &LoadBalancers,
    name: &str,
) -> Result<(), Problem> {
    let Some(holder) = all.find([Lookup::name(name)]).pop() else {
        return Ok(());
    };
    // The list may still show one that has gone.
    let Some(marking) = marking_of(aws, input, arn(holder)).await? else {
        return Ok(());
    };
    let name = quoted(name);
    if nlbs(input).any(|(found, _)| found.ownership.is_own() && found.resource.id() == arn(holder))
    {
        return Err(Problem::invalid(format!(
            "{}: {name} is the name of the NLB that the new scheme replaces, and both must exist \
             for a while: use another name, or restore the scheme",
            NAME.key
        )));
    }
    if let Some(owner) = marking.owner() {
        input
            .context
            .check_cluster(&format!("the NLB {name}"), owner)?;
    }
    let context = input.context;
    let holder = context.describe("a load balancer", "a load balancer", &marking);
    let mut message = format!(
        "the name {name} is held by {holder}: set {} to another name",
        NAME.key
    );
    if !context.is_foreign(&marking) {
        message += &format!(", or share that one with {}", LOAD_BALANCER.key);
    }
    Err(Problem::conflict(message))
}

async fn check_ports(
    aws: &Aws,
    input: &DesireInput<'_, Aws>,
    nlb: &LoadBalancer,
) -> Result<(), Problems> {
    let as_of = input.context.as_of;
    let listeners = aws.api.elb.known_listeners(arn(nlb), as_of).await?;
    let mut conflicts = Problems::default();
    for listener in listeners.iter() {
        let id = listener.listener_arn().unwrap_or_default();
        let is_own = input.existing.iter().any(|found| found.resource.id() == id);
        let mut ports = input.request.ports.iter();
        let port = ports.find(|port| port.number == Listener::port_of(listener));
        let Some(port) = port.filter(|_| !is_own) else {
            continue;
        };
        let tags = aws.api.elb.tags_of(id, input.context.as_of).await?;
        let namespace = &input.context.owner.object.namespace;
        let is_foreign = tags
            .as_ref()
            .is_some_and(|tags| tags.is_vendors_outside(namespace));
        let holder = match tags.as_ref().map(Tags::marking) {
            _ if is_foreign => "a listener of another namespace".to_owned(),
            Some(Marking::Unmarked) | None => {
                let forward = Forward::from_sdk(listener);
                let groups = forward.arns().filter_map(names::group_in_arn);
                format!("a listener for the target group {}", listed(groups))
            }
            Some(marking) => input.context.describe("a listener", "a listener", &marking),
        };
        conflicts.push(Problem::conflict(format!(
            "{port} is held by {holder} on the NLB {}: use another port or NLB",
            claim::name(nlb)
        )));
    }
    conflicts.or(())
}
