//! Keeps target groups that someone else has made filled with a Service's pods or Nodes.
//!
//! A target carries no mark, so the Service's record lists those that this cluster has registered.
//! No other target is ever removed, and the group itself is never changed.

mod attachment;
mod request;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_elasticloadbalancingv2::types::{self as sdk, TargetTypeEnum};
use futures::future::try_join_all;
use trimtab_core::cloud::{CloudError, optional};
use trimtab_core::text::listed;
use trimtab_core::{
    Cache, CloudWriter, Cluster, ClusterId, Context, Desired, DesiredState, Health, Loan, Mark,
    Marking, NodeChange, Object, ObjectName, Observed, Owner, OwnerKind, Parsed, Problem, Problems,
    Proof, Reconciler, Record, Registration, Report, Resource, Retention, Scope, Service,
    ServiceContext, ServiceStatus, Status, Triggers,
};

use self::attachment::Attachment;
use self::request::Entry;
use crate::annotations::{NODE_LABELS, TARGET_GROUPS};
use crate::aws::Aws;
use crate::resource::{Members, TargetGroup};
use crate::targets::{self, NextMembers, REFUSAL_PAUSE, TargetSource};
use crate::write::target_group::update_members;
use crate::{gates, health, tags};

const RECORD: &str = "trimtab.dev/TargetsRecord";
/// A target that turns healthy sends no event.
const HANDOVER_POLL: Duration = Duration::from_secs(3);

pub(crate) struct Attachments {
    pub(crate) aws: Arc<Aws>,
    pub(crate) cluster: Arc<Cluster>,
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
        condition: "trimtab.dev/TargetsAttached",
        up_to_date: "the target groups hold the Service's targets",
        warnings_condition: None,
        health_condition: None,
        record_condition: Some(RECORD),
        roles: &[],
        role_reason: "",
        settling_time: Duration::ZERO,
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
        change.concerns(|label| node_labels(service).is_some_and(|all| all.contains_key(label)))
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
        let mut observed = Vec::new();
        for mut attachment in try_join_all(reads).await?.into_iter().flatten() {
            let name = &attachment.name;
            attachment
                .group
                .share(|target, _| leads.contains(&target.lead(name)));
            observed.push(Observed::new(attachment, ownership));
        }
        Ok(observed)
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
        let mut attachments = Vec::new();
        for entry in entries {
            let known = observed.iter().find(|found| entry.names(&found.resource));
            let attachment = match known {
                Some(known) => known.resource.clone(),
                None => self.resolve(context, entry).await?,
            };
            attachments.push(Attachment {
                port: entry.port.number,
                ..attachment
            });
        }
        for (entry, mut attachment) in entries.iter().zip(attachments) {
            let next = self.next_members(context, &attachment).ok_or_else(|| {
                Problem::invalid(format!(
                    "{} takes instances, and {} has no node port: use a group for IP addresses, \
                     or make the Service a NodePort",
                    entry.group, entry.port
                ))
            })?;
            if !next.refusals.is_empty() {
                let refusals = listed(&next.refusals);
                state
                    .warnings
                    .push(format!("AWS refuses some targets: {refusals}"));
                state.look_again.get_or_insert(REFUSAL_PAUSE);
            }
            if next.is_provisional {
                state.look_again = Some(HANDOVER_POLL);
            }
            attachment.group.members = next.members;
            state.resources.push(Desired::owned(attachment));
        }
        Ok(state)
    }

    fn follow_backends(
        &self,
        context: &ServiceContext<'_>,
        observed: &[Observed<Attachment>],
    ) -> Vec<Attachment> {
        let mut followed = Vec::new();
        for mut attachment in observed.iter().map(|found| found.resource.clone()) {
            if let Some(next) = self.next_members(context, &attachment) {
                attachment.group.members = next.members;
                followed.push(attachment);
            }
        }
        followed
    }

    async fn health(
        &self,
        _: &ServiceContext<'_>,
        attachments: &[&Attachment],
    ) -> Result<Health, CloudError> {
        let mut all = Health::default();
        for attachment in attachments {
            health::add_group(
                &mut all,
                attachment.key(),
                &attachment.group,
                Some(attachment.port),
            );
            if let Some(pods) = all.groups.last_mut().and_then(|group| group.pods.as_mut()) {
                pods.is_checked = attachment.is_in_use;
            }
        }
        Ok(all)
    }

    fn targets_pods(&self, _: &Service) -> bool {
        true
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
        update_members(&self.aws, &attachment.arn, &attachment.vpc, old, new).await
    }

    /// The group with all of its targets, whoever has registered them.
    async fn read(
        &self,
        context: &ServiceContext<'_>,
        read: &sdk::TargetGroup,
        port: u16,
    ) -> Result<Attachment, CloudError> {
        let arn = read.target_group_arn().unwrap_or_default();
        Ok(Attachment {
            service: context.owner.object.clone(),
            port,
            name: read.target_group_name.clone().unwrap_or_default(),
            arn: arn.to_owned(),
            vpc: read.vpc_id.clone().unwrap_or_default(),
            is_in_use: !read.load_balancer_arns().is_empty(),
            group: TargetGroup::from_sdk(read, self.aws.api.elb.targets(arn).await?),
        })
    }

    /// Looks up a group that the Service is not attached to yet. No message hints at other names.
    async fn resolve(
        &self,
        context: &ServiceContext<'_>,
        entry: &Entry,
    ) -> Result<Attachment, Problem> {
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
        let mut attachment = self.read(context, &read, entry.port.number).await?;
        if !entry.names(&attachment) {
            return Err(missing());
        }
        self.check_loan(context, entry, &attachment).await?;
        if !matches!(
            read.target_type,
            Some(TargetTypeEnum::Instance | TargetTypeEnum::Ip)
        ) {
            return Err(Problem::invalid(format!(
                "{reference} takes neither instances nor IP addresses: name a group that does"
            )));
        }
        attachment.group.share(|_, _| false);
        Ok(attachment)
    }

    async fn check_loan(
        &self,
        context: &ServiceContext<'_>,
        entry: &Entry,
        attachment: &Attachment,
    ) -> Result<(), Problem> {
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
            )));
        }
        // Joining takes a share of the traffic of whoever is behind the group already.
        let is_taken = tags.is_vendors() || is_attached_elsewhere(context, &attachment.name);
        let loan = Loan {
            names: vec![attachment.name.clone(), attachment.arn.clone()],
            marking: if is_taken {
                Marking::Unreadable
            } else {
                Marking::Unmarked
            },
        };
        if context.may_borrow(&loan) {
            return Ok(());
        }
        let refusal = context.refusal(&entry.group.target).message;
        Err(Problem::invalid(format!(
            "{}: {refusal}",
            entry.group.source
        )))
    }

    /// Returns `None` if the Service lacks the port, or the node port that the group needs.
    fn next_members(
        &self,
        context: &ServiceContext,
        attachment: &Attachment,
    ) -> Option<NextMembers> {
        let service = context.service();
        let port = service
            .ports()
            .iter()
            .find(|port| port.number == attachment.port)?;
        let mut nodes = context.caches.nodes.all();
        nodes.retain(|node| node.is_eligible());
        // Labels that cannot be read select no Node, so the current targets stay.
        let nodes = node_labels(service).map(|labels| targets::labelled(&nodes, &labels));
        let source = TargetSource {
            service,
            endpoints: &context.caches.endpoints(service.name()),
            gates: &self.aws.vendor_gates,
            instances: targets::instance_ids(&nodes.unwrap_or_default()),
            not_running: BTreeSet::new(),
        };
        let group = &attachment.group;
        let candidates = source.candidates(port, group)?;
        Some(
            self.aws
                .membership
                .next(&attachment.clock(), &group.members, &candidates),
        )
    }
}

fn node_labels(service: &Service) -> Option<tags::Pairs> {
    tags::parse_pairs(service.metadata.value(NODE_LABELS.key).unwrap_or_default())
}

/// Whether a Service of another namespace has the group in its record.
fn is_attached_elsewhere(context: &ServiceContext, group: &str) -> bool {
    let has_group = |service: &Service| {
        let condition = service.condition(RECORD)?;
        let record: Record = serde_json::from_str(&condition.message).ok()?;
        Some(Attachment::groups_in(&record.leads).contains_key(group))
    };
    context.caches.services.all().iter().any(|other| {
        other.name().namespace != context.owner.object.namespace && has_group(other) == Some(true)
    })
}
