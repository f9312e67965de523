//! Looks up all that a Service refers to, before anything is written.

mod access_log;
mod addresses;
mod backends;
mod forward;
mod guest;
mod health_check;
mod kept;
mod listeners;
mod named_groups;
mod node_groups;
mod node_rules;
mod notes;
mod placement;
mod ports;
mod quic;
mod retirement;
mod security;
mod shares;
mod shift;
mod subnets;
mod target_rules;

use std::collections::BTreeSet;
use std::time::Duration;

use trimtab_core::text::{listed, quoted};
use trimtab_core::{DesireInput, Problem, Problems};

pub(crate) use self::addresses::Addresses;
pub(crate) use self::backends::follow_backends;
pub(crate) use self::forward::Delay;
pub(crate) use self::guest::ClientRules;
use self::kept::Keeper;
pub(crate) use self::listeners::ResolvedPort;
use self::notes::Notes;
use self::placement::Placement;
pub(crate) use self::security::{OwnGroup, Security};
use self::target_rules::BareNlb;
use crate::annotations::TAGS;
use crate::api::ec2::Instances;
use crate::aws::Aws;
use crate::port_ranges::PortRanges;
use crate::resource::{AwsResource, NlbKey, NodeRule, TargetRules};
use crate::tags::{self, Pairs};
use crate::targets;

/// All that `desire` needs to know of the cloud and the flags.
pub struct Resolved {
    pub(crate) vpc: String,
    pub(crate) nlb: ResolvedNlb,
    pub(crate) access: TargetAccess,
    pub(crate) ports: Vec<ResolvedPort>,
    /// The NLBs that have a successor and still serve, with their listeners and target groups.
    pub(crate) retiring: Vec<AwsResource>,
    pub(crate) default_tags: Pairs,
    pub(crate) warnings: Vec<String>,
    pub(crate) look_again: Option<Duration>,
}

/// The rules in the security groups of Nodes and pods.
#[derive(Default)]
pub(crate) struct TargetAccess {
    /// Those that admit the backend group, or `None` if the NLB is not to have that.
    pub(crate) node_rules: Option<Vec<NodeRule>>,
    pub(crate) target_rules: Vec<TargetRules>,
}

pub(crate) enum ResolvedNlb {
    /// The Service's own, which follows its annotations.
    Managed {
        name: String,
        addresses: Addresses,
        security: Security,
        kept: BTreeSet<String>,
    },
    /// One that is named or borrowed, and so is not changed.
    Unchanged {
        resource: Box<AwsResource>,
        rules: ClientRules,
    },
}

impl ResolvedNlb {
    fn is_dual_stack(&self) -> bool {
        match self {
            Self::Managed { addresses, .. } => addresses.is_dual_stack,
            Self::Unchanged { resource, .. } => resource.nlb().is_some_and(|nlb| nlb.is_dual_stack),
        }
    }

    /// Returns `None` unless the NLB is the Service's own, and has no security groups.
    fn subnets_without_groups(&self) -> Option<Vec<&String>> {
        let subnets = match self {
            Self::Managed {
                addresses,
                security,
                ..
            } => security.is_absent.then_some(&addresses.subnets),
            Self::Unchanged { resource, .. } => resource
                .nlb()
                .filter(|nlb| nlb.lacks_groups() && matches!(nlb.key, NlbKey::Own(_)))
                .map(|nlb| &nlb.subnets),
        };
        Some(subnets?.keys().collect())
    }

    fn needs_node_rules(&self) -> bool {
        match self {
            Self::Managed { security, .. } => security.has_backend_group,
            Self::Unchanged { resource, .. } => {
                resource.nlb().is_some_and(|nlb| nlb.has_backend_group())
            }
        }
    }
}

pub(crate) async fn resolve(aws: &Aws, input: &DesireInput<'_, Aws>) -> Result<Resolved, Problems> {
    let mut notes = Notes::new(input.context.service());
    let default_tags = default_tags(aws, input, &mut notes);
    let placement = placement::choose(aws, input, &mut notes).await?;
    let ids = targets::instance_ids(&input.backends.all_nodes);
    let instances = aws.api.ec2.instances(&ids, input.context.as_of).await?;
    let vpc = vpc(aws, &placement, &instances)?;

    let backends = backends::resolve(aws, input, &placement.key, &instances, &mut notes)?;
    let nlb = nlb(aws, input, &placement, &vpc, &backends.zones, &mut notes).await;
    let (nlb, ()) = Problems::both(nlb, ports::check_tls(aws, input).await)?;
    let existing = placement.resource.as_ref();
    let quic = quic::check(
        aws,
        input,
        existing,
        nlb.is_dual_stack(),
        backends.target_type,
    )
    .await;
    let named = named_groups::resolve(aws, input, &vpc, existing.map(AwsResource::id)).await;
    let (named, ()) = Problems::both(named, quic)?;
    let ports = listeners::resolve(
        aws,
        input,
        &placement.key,
        nlb.is_dual_stack(),
        &backends,
        &named,
        &mut notes,
    )?;
    let retiring = retirement::retiring(aws, input, &placement.key, &backends, &mut notes).await?;
    let groups = ports.iter().flat_map(|port| &port.groups);
    let desired: Vec<&AwsResource> = groups.chain(&retiring).collect();
    let access = target_access(aws, input, &nlb, &vpc, &instances, &desired, &mut notes).await?;

    let (problems, mut warnings) = notes.reader.finish();
    warnings.extend(notes.warnings);
    problems.or(Resolved {
        vpc,
        nlb,
        access,
        ports,
        retiring,
        default_tags,
        warnings,
        look_again: notes.look_again,
    })
}

/// `desired` has the Service's target groups, and all that is being replaced.
async fn target_access(
    aws: &Aws,
    input: &DesireInput<'_, Aws>,
    nlb: &ResolvedNlb,
    vpc: &str,
    instances: &Instances,
    desired: &[&AwsResource],
    notes: &mut Notes<'_>,
) -> Result<TargetAccess, Problems> {
    let mut access = TargetAccess {
        node_rules: None,
        target_rules: target_rules::of_predecessor(input, desired),
    };
    if !nlb.needs_node_rules() {
        let service = &input.context.owner.object;
        aws.ports.want_only(service, &PortRanges::default(), None);
    }
    let subnets = nlb
        .subnets_without_groups()
        .filter(|_| input.config.security.manages_node_rules);
    if subnets.is_none() && !nlb.needs_node_rules() {
        return Ok(access);
    }

    let node_groups = node_groups::resolve(aws, input, vpc, instances, desired, notes).await?;
    node_rules::await_drain(input, desired, notes);
    if let Some(subnets) = subnets {
        let bare = BareNlb {
            vpc,
            subnets,
            is_dual_stack: nlb.is_dual_stack(),
            node_groups: &node_groups.ids,
        };
        access.target_rules = target_rules::resolve(aws, input, &bare, desired, notes).await?;
    } else {
        let rules = node_rules::resolve(aws, input, &node_groups, desired, notes).await?;
        access.node_rules = Some(rules);
    }
    Ok(access)
}

/// `zones` are those in which the Service has targets.
async fn nlb(
    aws: &Aws,
    input: &DesireInput<'_, Aws>,
    placement: &Placement,
    vpc: &str,
    zones: &BTreeSet<String>,
    notes: &mut Notes<'_>,
) -> Result<ResolvedNlb, Problems> {
    if let Some(resource) = placement.unchanged() {
        return Ok(ResolvedNlb::Unchanged {
            rules: guest::resolve(aws, input, resource, notes).await?,
            resource: Box::new(resource.clone()),
        });
    }
    let existing = placement::nlbs(input).find(|(_, nlb)| nlb.key == NlbKey::Own(input.scheme));
    let mut keeper = Keeper::of(existing.map(|(found, _)| found));
    access_log::check(
        aws,
        input,
        existing.map(|(found, _)| &found.resource),
        notes,
    )
    .await?;
    let existing = existing.map(|(_, nlb)| nlb);

    let addresses = addresses::resolve(aws, input, existing, vpc, zones, &mut keeper, notes).await;
    let is_dual_stack = addresses.as_ref().is_ok_and(|found| found.is_dual_stack);
    let security = security::resolve(aws, input, existing, vpc, is_dual_stack, &mut keeper, notes);
    let security = security.await;
    let (addresses, security) = Problems::both(addresses, security)?;
    Ok(ResolvedNlb::Managed {
        name: placement.name.clone(),
        addresses,
        security,
        kept: keeper.kept,
    })
}

fn default_tags(aws: &Aws, input: &DesireInput<Aws>, notes: &mut Notes) -> Pairs {
    let defaults = aws.options.default_tags.clone().unwrap_or_default();
    let mut all = input.config.tags.clone();
    for (key, value) in &defaults {
        if all
            .insert(key.clone(), value.clone())
            .is_some_and(|given| given != *value)
        {
            let why = format!(
                "trimtab's --default-tags gives {} another value",
                quoted(key)
            );
            notes.reader.not_honoured(TAGS.key, &why);
        }
    }
    for fault in tags::faults(&all) {
        notes.reader.reject(format!(
            "{} with trimtab's --default-tags: {fault}",
            TAGS.key
        ));
    }
    defaults
}

fn vpc(aws: &Aws, placement: &Placement, instances: &Instances) -> Result<String, Problem> {
    let mut of_cluster: Vec<&String> = match &aws.options.vpc_id {
        Some(given) => vec![given],
        None => instances
            .values()
            .flatten()
            .map(|instance| &instance.vpc_id)
            .collect(),
    };
    of_cluster.retain(|id| !id.is_empty());
    of_cluster.sort();
    of_cluster.dedup();
    match (&placement.resource, &of_cluster[..]) {
        (Some(nlb), vpcs) if vpcs.is_empty() || vpcs.contains(&&nlb.vpc) => Ok(nlb.vpc.clone()),
        (Some(nlb), vpcs) => Err(Problem::invalid(format!(
            "the NLB {} is in {}, and the cluster in {}: use an NLB in the cluster's VPC",
            nlb.name,
            nlb.vpc,
            listed(vpcs)
        ))),
        (None, [only]) => Ok((*only).clone()),
        (None, []) => Err(Problem::missing(
            "no Node is an EC2 instance in this region, so the VPC is not known: pass --vpc-id",
        )),
        (None, several) => Err(Problem::missing(format!(
            "the Nodes are in {}: pass --vpc-id",
            listed(several)
        ))),
    }
}
