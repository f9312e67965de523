//! Everything that a reconcile writes to Kubernetes.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use super::Worker;
use crate::cloud::CloudError;
use crate::engine::context::{Context, Goal};
use crate::engine::controls::Pause;
use crate::engine::evaluation::Findings;

use crate::engine::reconciler::{Reconciler, Report};
use crate::engine::record::Record;
use crate::engine::scheduler::Requeue;
use crate::engine::status::{Conditions, Summary};
use crate::k8s::client::KubeError;
use crate::k8s::object::Object;
use crate::k8s::patch::ObjectPatch;
use crate::model::health::{Health, HealthSummary};
use crate::model::identity::Digest;
use crate::model::problem::Reason;
use crate::model::resource::Resource;
use crate::model::state::{Observed, in_use};
use crate::plan::Plan;

const STATUS_ATTEMPTS: usize = 5;
/// After a lost reply, what was made may take this long to show.
/// Forgetting it sooner could leak it.
const LONGEST_LAG: Duration = Duration::from_secs(20);

/// What a reconcile has to tell.
pub(super) struct Outcome<'a, R: Reconciler> {
    pub(super) context: &'a Context<'a, R::Object>,
    /// The request that the reconcile is for.
    pub(super) request: Digest,
    pub(super) began: Instant,
    pub(super) findings: Findings<R>,
    /// The record to store.
    pub(super) record: Record,
    /// The steps that it has carried out.
    pub(super) changes: Vec<String>,
    /// Whether one of its steps has failed.
    pub(super) has_failed: bool,
    /// A group of pods is desired and has not been made, or an edit may ask for one.
    pub(super) may_lack_group: bool,
    /// Takes the place of the usual delay.
    pub(super) requeue: Option<Requeue>,
}

impl<'a, R: Reconciler> Outcome<'a, R> {
    pub(super) fn new(
        context: &'a Context<'a, R::Object>,
        began: Instant,
        findings: Findings<R>,
    ) -> Self {
        let request = context.object.request_digest();
        let mut record = context.record.clone();
        record.hold.take_if(|hold| hold.request != request);
        Self {
            context,
            request,
            began,
            findings,
            record,
            changes: Vec::new(),
            has_failed: false,
            may_lack_group: false,
            requeue: None,
        }
    }

    pub(super) fn is_unhindered(&self) -> bool {
        self.findings.problems.is_empty() && self.findings.pause == Pause::No
    }
}

impl<R: Reconciler> Worker<R> {
    /// Writes what must be on the object before the cloud is written. Returns whether it wrote.
    pub(super) async fn prepare(
        &mut self,
        outcome: &mut Outcome<'_, R>,
        plan: &Plan<R::Resource>,
    ) -> Result<bool, KubeError> {
        let registration = R::REGISTRATION;
        let context = outcome.context;
        let mut patch = ObjectPatch {
            annotations: outcome.findings.annotations.clone(),
            ..ObjectPatch::default()
        };
        let has_something_to_clean_up = !plan.is_empty()
            || plan.existing.iter().any(|found| found.ownership.is_own())
            || patch.annotations.values().any(Option::is_some);
        if !has_something_to_clean_up {
            return self.write(&patch).await;
        }

        outcome
            .record
            .leads
            .extend(plan.resources().flat_map(Resource::leads));
        if context.goal == Goal::Serve {
            patch.add_finalizer = Some(registration.finalizer);
            outcome.record.cluster = Some(context.owner.cluster.clone());
            outcome.record.is_inferred = false;
            self.reconciler
                .amend_record(context.object, Reason::Updating, &mut outcome.record);
        }
        if let Some(kind) = registration.record_condition {
            patch.set_conditions.push(outcome.record.to_condition(kind));
        }
        self.write(&patch).await
    }

    /// Ends a reconcile. `observed` is `None` if the cloud could not be read.
    pub(super) async fn conclude(
        &mut self,
        mut outcome: Outcome<'_, R>,
        observed: Option<&[Observed<R::Resource>]>,
    ) -> Result<Requeue, KubeError> {
        let summary = Summary::conclude(
            outcome.context.goal,
            &outcome.findings,
            &self.shared.settings,
        );
        if summary.reason == Reason::UpToDate {
            outcome.record.hold = None;
            self.memory.failing_since = None;
            self.memory.may_have_cut = false;
            // Whatever the lost write was to make exists now.
            self.lost_reply
                .take_if(|lost| lost.request == Some(outcome.request));
        }
        if let Some(observed) = observed {
            self.drop_spent_leads(&mut outcome, observed);
        }

        self.memory.has_failed_write = outcome.has_failed;
        self.memory.may_lack_group = outcome.may_lack_group;

        let health = self.health(outcome.context, observed).await;
        // A read that has failed is no evidence, least of all that no group needs a pod.
        let has_evidence = observed.is_some() && health.is_ok();
        let health = health.unwrap_or_else(|error| {
            tracing::warn!("cannot read health: {error}");
            None
        });
        let health_summary = health.as_ref().map(|health| &health.summary);
        if let Some(observed) = observed.filter(|_| summary.reason == Reason::UpToDate) {
            self.keep_in_mind(&outcome, observed);
        }
        let published = self
            .publish(&outcome, &summary, observed, health_summary)
            .await;
        outcome
            .changes
            .splice(..0, std::mem::take(&mut self.memory.early_changes));
        self.announce(&outcome, &summary).await;

        let has_health_condition = R::REGISTRATION.health_condition.is_some();
        let is_unhealthy = has_health_condition
            && health_summary.is_some_and(|health| *health != HealthSummary::Passing);
        if has_evidence {
            self.report_to_gates(outcome.context, health);
        }
        published?;
        Ok(requeue(&outcome, is_unhealthy))
    }

    /// A lead is kept for as long as a write to what it leads to may still take effect.
    fn drop_spent_leads(&self, outcome: &mut Outcome<'_, R>, observed: &[Observed<R::Resource>]) {
        let leads: BTreeSet<String> = observed
            .iter()
            .flat_map(|found| found.resource.leads())
            .collect();
        match self.time_to_settle(LONGEST_LAG) {
            Some(remaining) if leads != outcome.record.leads => {
                outcome.findings.look_again_within(Some(remaining));
            }
            _ if outcome.has_failed => {}
            _ => outcome.record.leads = leads,
        }
    }

    /// Returns `None` where there is nothing to ask the cloud about.
    pub(super) async fn health(
        &self,
        context: &Context<'_, R::Object>,
        observed: Option<&[Observed<R::Resource>]>,
    ) -> Result<Option<Health>, CloudError> {
        let Some(resources) = observed.map(in_use) else {
            return Ok(None);
        };
        let listens = resources
            .iter()
            .any(|resource| resource.traffic().listens());
        if R::REGISTRATION.health_condition.is_some() && !listens {
            return Ok(None);
        }
        let health = self.reconciler.health(context, &resources).await;
        health.map(Some)
    }

    /// Writes the conditions, the record, the status and the annotations.
    pub(super) async fn publish(
        &mut self,
        outcome: &Outcome<'_, R>,
        summary: &Summary,
        observed: Option<&[Observed<R::Resource>]>,
        health: Option<&HealthSummary>,
    ) -> Result<(), KubeError> {
        let patch = self.patch(outcome, summary, observed, health);
        // What exists is worth telling even if the object has changed since, so this tries again.
        let request = self.object.request_digest();
        for _ in 0..STATUS_ATTEMPTS {
            match self.write(&patch).await {
                Err(KubeError::Stale) => self.refresh().await?,
                written => return written.map(drop),
            }
            if self.object.request_digest() != request {
                break;
            }
        }
        Err(KubeError::Stale)
    }

    fn patch(
        &mut self,
        outcome: &Outcome<'_, R>,
        summary: &Summary,
        observed: Option<&[Observed<R::Resource>]>,
        health: Option<&HealthSummary>,
    ) -> ObjectPatch<R::Object> {
        let registration = R::REGISTRATION;
        let context = outcome.context;
        let resources = observed.map(in_use);
        let conditions = Conditions {
            registration,
            summary,
            warnings: &outcome.findings.warnings,
            resources: resources.as_deref(),
            health,
            show_resources: self.shared.settings.show_resources,
        };
        let report = Report {
            reason: summary.reason,
            request: outcome.findings.request.as_ref(),
            observed,
            is_resolved: outcome.findings.is_resolved,
            is_final: false,
        };
        let mut status = self
            .reconciler
            .status(&context.with_object(&*self.object), &report);

        let mut set_conditions = conditions.for_object(&*self.object);
        if let Some(kind) = registration.record_condition {
            let mut record = outcome.record.clone();
            record.request = Some(outcome.request);
            if context.goal == Goal::Serve {
                self.reconciler
                    .amend_record(context.object, summary.reason, &mut record);
            }

            set_conditions.push(record.to_condition(kind));
        }
        let is_stale = |kind: &&str| {
            set_conditions
                .iter()
                .all(|condition| condition.type_ != *kind)
        };

        self.memory
            .interference
            .limit_restores(&mut status.annotations);
        ObjectPatch {
            annotations: status.annotations,
            remove_conditions: registration.conditions().filter(is_stale).collect(),
            set_conditions,
            status: status
                .fields
                .filter(|_| self.memory.interference.fight().is_none()),
            ..ObjectPatch::default()
        }
    }

    /// Records one event for a reconcile that has changed the cloud or the reason, and none for a
    /// repeat.
    async fn announce(&mut self, outcome: &Outcome<'_, R>, summary: &Summary) {
        let metrics = &self.shared.metrics;
        metrics.reconcile_ended(summary.reason, outcome.began.elapsed());
        if summary.reason == Reason::UpToDate
            && let Some(since) = self.memory.working_since.take()
        {
            metrics.became_ready(since.elapsed());
        }

        let last = self.memory.summary.replace(summary.clone());
        if summary.reason.is_problem() && last.as_ref() != Some(summary) {
            tracing::warn!(reason = summary.reason.as_str(), "{}", summary.message);
        }
        let is_repeat = last.is_some_and(|last| last.reason == summary.reason);
        if !is_repeat || !outcome.changes.is_empty() {
            let note = summary.event_note(&outcome.changes);
            let client = &self.shared.cluster.client;
            client
                .record_event(self.object.reference(), summary.reason, &note)
                .await;
        }
    }

    /// Takes everything of trimtab's off an object that has nothing left in the cloud.
    pub(super) async fn let_go(
        &mut self,
        context: &Context<'_, R::Object>,
    ) -> Result<Requeue, KubeError> {
        let registration = R::REGISTRATION;
        if !registration.settling_time.is_zero()
            && let Some(remaining) = self.time_to_settle(LONGEST_LAG)
        {
            return Ok(Requeue::Resume(remaining));
        }

        let mut remove_finalizers = vec![registration.finalizer];
        if self
            .evaluator()
            .may_adopt(context.object, context.goal, &context.record)
        {
            self.reconciler.finish_teardown(context).await?;
            remove_finalizers.extend(registration.inherited_finalizers);
        }
        let report = Report {
            reason: Reason::Deleting,
            request: None,
            observed: Some(&[]),
            is_resolved: true,
            is_final: true,
        };
        let status = self.reconciler.status(context, &report);
        let patch = ObjectPatch {
            annotations: status.annotations,
            remove_finalizers,
            remove_conditions: registration.conditions().collect(),
            status: status.fields,
            ..ObjectPatch::default()
        };
        match self.write(&patch).await {
            Ok(_) | Err(KubeError::Gone) => {}
            Err(error) => return Err(error),
        }
        tracing::info!("cleaned up");
        self.memory.summary = None;
        Ok(Requeue::AtResync)
    }

    /// Returns whether there was anything to change.
    async fn write(&mut self, patch: &ObjectPatch<R::Object>) -> Result<bool, KubeError> {
        let Some(reply) = patch
            .send(&self.object, &self.shared.cluster.client)
            .await?
        else {
            return Ok(false);
        };
        self.object = self.remember(reply)?;
        Ok(true)
    }
}

fn requeue<R: Reconciler>(outcome: &Outcome<'_, R>, is_unhealthy: bool) -> Requeue {
    let findings = &outcome.findings;
    if let Some(requeue) = outcome.requeue {
        return requeue;
    }
    match (findings.problems.reason(), findings.look_again) {
        (Some(Reason::CloudError), _) if !findings.is_held => Requeue::Retry,
        (_, Some(delay)) => Requeue::After(delay),
        (Some(Reason::DependencyNotReady | Reason::Conflict), None) => Requeue::Poll,
        _ if is_unhealthy => Requeue::Poll,
        _ => Requeue::AtResync,
    }
}
