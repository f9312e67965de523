//! Keeps target groups that someone else has made filled with a Service's pods or Nodes.
//!
//! A target carries no mark, so the Service's record lists those that it has registered, and its
//! own pods and node ports. No other target is ever removed, and the group is never changed.

mod attachment;
mod fit;
mod neighbours;
mod request;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_elasticloadbalancingv2::types::{self as sdk, TargetTypeEnum};
use futures::future::try_join_all;
use trimtab_core::annotation::common::NODE_SELECTOR;
use trimtab_core::cloud::{CloudError, optional};
use trimtab_core::text::listed;
use trimtab_core::{
    Cache, CloudWriter, Cluster, ClusterId, Context, Desired, DesiredState, Followed, Health, Mark,
    Marking, NodeChange, NodeSelector, ObjectName, Observed, Owner, OwnerKind, Parsed, Port,
    Problem, Problems, Proof, Reconciler, Record, Registration, Report, Resource, Retention, Scope,
    Service, ServiceContext, ServiceStatus, Status, Triggers,
};

use self::attachment::Attachment;
use self::neighbours::RECORD;
pub(crate) use self::neighbours::{Claims, is_taken};
use self::request::Entry;
use crate::annotations::{NODE_LABELS, TARGET_GROUPS};
use crate::attributes::CROSS_ZONE;
use crate::aws::Aws;
use crate::resource::{Members, Target, TargetGroup, TargetState};
use crate::targets::{self, Candidates, NextMembers, TargetSource};
use crate::write::target_group::{GroupRef, update_members};
use crate::{cross_zone, gates, health, tags};

/// Says whether the groups in `trimtab.dev/target-groups` hold the Service's targets.
const CONDITION: &str = "trimtab.dev/TargetsAttached";

/// A target that is deregistered by whoever had registered it sends no event.
const SHARED_POLL: Duration = Duration::from_secs(10);

pub(crate) struct Attachments {
    pub(crate) aws: Arc<Aws>,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) claims: Claims,
}

#[async_trait]
impl CloudWriter for Attachments {
    type Resource = Attachment;

    async fn create(&self, desired: &Attachment, _: &Mark) -> Result<Attachment, CloudError> {
        self.set_members(desired, &Members::new(), &desired.group.members)
            .await?;
        Ok(desired.clone())
    }

    async fn update(
        &self,
        existing: &Attachment,
        desired: &Attachment,
        _: Option<&Mark>,
    ) -> Result<Attachment, CloudError> {
        self.set_members(existing, &existing.group.members, &desired.group.members)
            .await?;
        Ok(desired.clone())
    }

    async fn delete(&self, existing: &Attachment) -> Result<(), CloudError> {
        optional(
            self.set_members(existing, &existing.group.members, &Members::new())
                .await,
        )?;
        self.aws.membership.forget(&existing.clock());
        Ok(())
    }

    /// Nothing in the cloud is marked.
    async fn owners(&self, _: &ClusterId) -> Result<Vec<Owner>, CloudError> {
        Ok(Vec::new())
    }
}

#[async_trait]
impl Reconciler for Attachments {
    const REGISTRATION: &'static Registration = &Registration {
        name: "TargetGroups",
        owner_kind: OwnerKind::new("targets"),
        finalizer: "trimtab.dev/targets-cleanup",
        inherited_finalizers: &[],
        condition: CONDITION,
        up_to_date: "the target groups hold the Service's targets",
        warnings_condition: None,
        health_condition: None,
        record_condition: Some(RECORD),
        roles: &[],
        role_reason: "",
        settling_time: Duration::from_secs(2),
        gates: Some(&gates::RULES),
    };

    type Object = Service;
    type Request = Vec<Entry>;

    fn cache(&self) -> &Arc<Cache<Service>> {
        &self.cluster.caches.services
    }

    fn scope(&self, service: &Service, _: &Record) -> Scope {
        match service.annotation(&TARGET_GROUPS) {
            Some(_) => Scope::Asks,
            None => Scope::AsksNothing,
        }
    }

    fn subscribe(&self, triggers: &Triggers) {
        let services = Arc::clone(self.cache());
        triggers.on_endpoints(&self.cluster, move |name| {
            services
                .get(name)
                .is_some_and(|service| service.annotation(&TARGET_GROUPS).is_some())
        });
    }

    fn is_concerned_by(&self, service: &Service, change: &NodeChange) -> bool {
        let selector = service.metadata.value(NODE_SELECTOR.key);
        let selector = selector.and_then(NodeSelector::parse);
        change.concerns(|label| {
            node_labels(service).is_some_and(|all| all.contains_key(label))
                || selector
                    .as_ref()
                    .is_some_and(|selector| selector.reads(label))
        })
    }

    fn parse(&self, service: &Service) -> Parsed<Vec<Entry>> {
        request::parse(service).into()
    }

    async fn observe(
        &self,
        context: &ServiceContext<'_>,
    ) -> Result<Vec<Observed<Attachment>>, Problems> {
        let leads = &context.record.leads;
        let reads = Attachment::groups_in(leads)
            .into_iter()
            .map(|(name, port)| async move {
                match self.aws.api.elb.target_group(name).await? {
                    Some(read) => self.read(context, &read, port).await.map(Some),
                    None => Ok(None),
                }
            });
        // The record is in the status, which users cannot write, so it stands for a mark.
        let mark = Mark {
            owner: context.owner.clone(),
            retention: Retention::None,
        };
        let ownership = context.judge(&mark.into(), Proof::None);
        let attachments = try_join_all(reads).await?.into_iter().flatten();
        Ok(attachments
            .map(|attachment| Observed::new(attachment, ownership))
            .collect())
    }

    async fn observe_orphan(
        &self,
        _: &Context<'_, ()>,
    ) -> Result<Vec<Observed<Attachment>>, Problems> {
        Ok(Vec::new())
    }

    async fn desire(
        &self,
        context: &ServiceContext<'_>,
        entries: &Vec<Entry>,
        observed: &[Observed<Attachment>],
    ) -> Result<DesiredState<Attachment>, Problems> {
        let mut state = DesiredState::default();
        let mut joining = Vec::new();
        let mut delays = Vec::new();
        for entry in entries {
            let known = observed.iter().find(|found| entry.names(&found.resource));
            let mut attachment = match known {
                Some(known) => known.resource.clone(),
                None => self.resolve(context, entry).await?,
            };
            if known.is_none() {
                joining.push((entry, attachment.clone()));
            }
            attachment.port = entry.port.number;
            fit::check(context.service(), entry, &attachment, |port| {
                self.candidates_for(context, port, &attachment)
            })?;
            let candidates = self.candidates(context, &attachment).ok_or_else(|| {
                Problem::invalid(format!(
                    "{} takes instances, and {} has no node port: use a group for IP addresses, \
                     or make the Service a NodePort",
                    entry.group, entry.port
                ))
            })?;
            let next = self.next_members(context, &attachment, &candidates);
            state
                .warnings
                .extend(warn_of_strays(context, &attachment, &candidates));
            if !left_to_others(context, &attachment, &candidates).is_empty() {
                delays.push(SHARED_POLL);
            }
            if candidates.lacks_server_ids {
                let warning = targets::missing_server_ids(attachment.port);
                state.warnings.push(warning);
                delays.push(targets::SERVER_ID_POLL);
            }
            state.warnings.extend(next.warning(&attachment.group));
            delays.extend(next.look_again());
            attachment.group.members = Arc::new(next.members);
            state.resources.push(Desired::owned(attachment));
        }
        state.look_again = delays.into_iter().min();
        self.claims
            .take(context, &joining)
            .map_err(|entry| refusal(context, entry))?;
        Ok(state)
    }

    fn follow_backends(
        &self,
        context: &ServiceContext<'_>,
        observed: &[Observed<Attachment>],
    ) -> Followed<Attachment> {
        let mut followed = Followed::default();
        for mut attachment in observed.iter().map(|found| found.resource.clone()) {
            if let Some(candidates) = self.candidates(context, &attachment) {
                let next = self.next_members(context, &attachment, &candidates);
                followed.look_again_within(next.look_again());
                attachment.group.members = Arc::new(next.members);
                followed.resources.push(attachment);
            }
        }
        followed
    }

    async fn health(
        &self,
        context: &ServiceContext<'_>,
        attachments: &[&Attachment],
    ) -> Result<Health, CloudError> {
        let mut all = Health::default();
        for attachment in attachments {
            // A pod's gate asks whether it is healthy, whoever has registered it.
            let candidates = self.candidates(context, attachment).unwrap_or_default();
            let group = TargetGroup {
                members: Arc::new(present(attachment, &candidates)),
                ..attachment.group.clone()
            };
            health::add_group(&mut all, attachment.key(), &group, Some(attachment.port));
            if let Some(pods) = all.groups.last_mut().and_then(|group| group.pods.as_mut()) {
                pods.is_checked = attachment.is_in_use;
            }
        }
        Ok(all)
    }

    async fn rollout_risks(
        &self,
        context: &ServiceContext<'_>,
        attachments: &[&Attachment],
    ) -> Result<Vec<String>, CloudError> {
        let groups = attachments
            .iter()
            .map(|attachment| (attachment.name.as_str(), &attachment.group));
        let remedy = format!("set the target group's attribute {CROSS_ZONE} to true");
        cross_zone::rollout_risks(&self.aws.api.elb, context, groups.collect(), &remedy).await
    }

    fn targets_pods(&self, _: &Service) -> bool {
        true
    }

    /// Only a read shows whether someone else has registered a target, which must then stay theirs.
    fn may_follow_from_memory(&self, _: &Service) -> bool {
        false
    }

    fn has_gate(&self, service: &ObjectName, gate: &str) -> bool {
        self.aws.vendor_gates.waits_for(service, gate)
    }

    fn status(&self, _: &ServiceContext<'_>, _: &Report<'_, Self>) -> Status<ServiceStatus> {
        Status::default()
    }
}

impl Attachments {
    async fn set_members(
        &self,
        attachment: &Attachment,
        old: &Members,
        new: &Members,
    ) -> Result<(), CloudError> {
        let group = GroupRef {
            arn: &attachment.arn,
            vpc: &attachment.vpc,
            clock: &attachment.clock(),
        };
        update_members(&self.aws, group, old, new).await
    }

    /// Reads a group's targets, and tells those in the Service's record from the others.
    async fn read(
        &self,
        context: &ServiceContext<'_>,
        read: &sdk::TargetGroup,
        port: u16,
    ) -> Result<Attachment, CloudError> {
        let arn = read.target_group_arn().unwrap_or_default();
        let name = read.target_group_name().unwrap_or_default();
        let is_recorded = |target: &Target| context.record.leads.contains(&target.lead(name));
        let mut group = TargetGroup::from_sdk(read, self.aws.api.elb.targets(arn).await?);
        let mut unrecorded = Members::clone(&group.members);
        unrecorded.retain(|target, _| !is_recorded(target));
        group.share(|target, _| is_recorded(target));
        Ok(Attachment {
            service: context.owner.object.clone(),
            port,
            name: name.to_owned(),
            arn: arn.to_owned(),
            vpc: read.vpc_id.clone().unwrap_or_default(),
            is_in_use: !read.load_balancer_arns().is_empty(),
            group,
            unrecorded,
        })
    }

    /// Looks up a group that the Service is not attached to yet. No message hints at other names.
    async fn resolve(
        &self,
        context: &ServiceContext<'_>,
        entry: &Entry,
    ) -> Result<Attachment, Problems> {
        let reference = &entry.group;
        let missing = || {
            Problem::missing(format!(
                "{reference} matches no target group: create it, or correct the value"
            ))
        };
        let read = self
            .aws
            .api
            .elb
            .target_group(&entry.name)
            .await?
            .ok_or_else(missing)?;
        let attachment = self.read(context, &read, entry.port.number).await?;
        if !entry.names(&attachment) {
            return Err(missing().into());
        }
        self.check_loan(context, entry, &attachment).await?;
        if !matches!(
            read.target_type,
            Some(TargetTypeEnum::Instance | TargetTypeEnum::Ip)
        ) {
            return Err(Problem::invalid(format!(
                "{reference} takes neither instances nor IP addresses: name a group that does"
            ))
            .into());
        }
        Ok(attachment)
    }

    async fn check_loan(
        &self,
        context: &ServiceContext<'_>,
        entry: &Entry,
        attachment: &Attachment,
    ) -> Result<(), Problems> {
        let tags = self
            .aws
            .api
            .elb
            .tags_of(&attachment.arn, context.as_of)
            .await?;
        let tags = tags.unwrap_or_default();
        if tags.marking() != Marking::Unmarked {
            return Err(Problem::conflict(format!(
                "{} is filled by trimtab for a load balancer of its own making: name another",
                entry.group
            ))
            .into());
        }
        // Joining takes a share of the traffic of whoever is behind the group already.
        let client = &self.cluster.client;
        let members = &attachment.unrecorded;
        let is_taken = is_taken(context, client, &attachment.name, &tags, members).await?;
        if attachment.is_lent(context, is_taken) {
            return Ok(());
        }
        Err(refusal(context, entry).into())
    }

    fn next_members(
        &self,
        context: &ServiceContext,
        attachment: &Attachment,
        candidates: &Candidates,
    ) -> NextMembers {
        let present = present(attachment, candidates);
        let membership = &self.aws.membership;
        let mut next = membership.next(&attachment.clock(), &present, candidates);
        for target in left_to_others(context, attachment, candidates) {
            next.members.remove(&target);
        }
        next
    }

    /// Returns `None` if the Service lacks the port, or the node port that the group needs.
    fn candidates(&self, context: &ServiceContext, attachment: &Attachment) -> Option<Candidates> {
        let ports = fit::ports(context.service(), attachment);
        self.candidates_for(context, ports.first()?, attachment)
    }

    fn candidates_for(
        &self,
        context: &ServiceContext,
        port: &Port,
        attachment: &Attachment,
    ) -> Option<Candidates> {
        let service = context.service();
        let endpoints = context.caches.endpoints(service.name());
        let mut nodes = context.caches.nodes.all();
        let leaving = targets::leaving_with_pods(service, &endpoints, &nodes);
        nodes.retain(|node| node.is_eligible());
        // Labels or a selector that cannot be read select no Node, so the current targets stay.
        if let Some(text) = service.metadata.value(NODE_SELECTOR.key) {
            let selector = NodeSelector::parse(text);
            nodes.retain(|node| {
                selector
                    .as_ref()
                    .is_some_and(|all| all.matches(&node.labels))
            });
        }
        let nodes = node_labels(service).map(|labels| targets::labelled(&nodes, &labels));
        let source = TargetSource {
            owner: service.name(),
            service,
            endpoints: &endpoints,
            gates: &self.aws.vendor_gates,
            quic_pods: &self.aws.quic_pods,
            instances: targets::instance_ids(&nodes.unwrap_or_default()),
            not_running: BTreeSet::new(),
            leaving,
        };
        source.candidates(port, &attachment.group)
    }
}

fn node_labels(service: &Service) -> Option<tags::Pairs> {
    tags::parse_pairs(service.metadata.value(NODE_LABELS.key).unwrap_or_default())
}

fn refusal(context: &ServiceContext, entry: &Entry) -> Problem {
    let refusal = context.refusal(&entry.group.target).message;
    Problem::invalid(format!("{}: {refusal}", entry.group.source))
}

/// The recorded targets, and those that the Service wants and that are in the group anyway.
fn present(attachment: &Attachment, candidates: &Candidates) -> Members {
    let wanted = candidates.wanted();
    let mut present = attachment.unrecorded.clone();
    present.retain(|target, _| wanted.contains(target));
    present.extend(Members::clone(&attachment.group.members));
    present
}

/// The wanted targets that someone else has registered, and that are not the Service's to remove.
fn left_to_others(
    context: &ServiceContext,
    attachment: &Attachment,
    candidates: &Candidates,
) -> BTreeSet<Target> {
    let mut found = candidates.wanted();
    found.retain(|target| attachment.unrecorded.contains_key(target));
    if found.is_empty() {
        return found;
    }
    let service = &context.owner.object;
    let mut own_pods = BTreeSet::new();
    for target in context.caches.endpoints(service).targets {
        if target
            .pod
            .is_some_and(|pod| pod.namespace == service.namespace)
        {
            own_pods.insert(target.ip);
        }
    }
    // An instance is wanted only at the Service's node port, which is nobody else's.
    let is_own = |target: &Target| target.ip().is_none_or(|ip| own_pods.contains(&ip));
    let others_leads = neighbours::leads_of(context, |other| other != service);
    found.retain(|target| !is_own(target) || others_leads.contains(&target.lead(&attachment.name)));
    found
}

/// A restore without status loses the record, and then nothing removes the targets that it listed.
fn warn_of_strays(
    context: &ServiceContext,
    attachment: &Attachment,
    candidates: &Candidates,
) -> Option<String> {
    let name = &attachment.name;
    let wanted = candidates.wanted();
    let mut strays = attachment.unrecorded.clone();
    strays.retain(|target, state| *state == TargetState::Unhealthy && !wanted.contains(target));
    if strays.is_empty() {
        return None;
    }
    let leads = neighbours::leads_of(context, |_| true);
    strays.retain(|target, _| !leads.contains(&target.lead(name)));
    if strays.is_empty() {
        return None;
    }
    Some(format!(
        "{name} has failing targets that are in no Service's record, so trimtab will not remove \
         them: {}; deregister those that are left over, as after a restore",
        listed(strays.keys())
    ))
}
