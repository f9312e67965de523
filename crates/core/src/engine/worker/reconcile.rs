//! One reconcile, from its evaluation to its last write to the cloud.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::meanwhile::Meanwhile;
use super::progress::closed;
use super::publish::Outcome;
use super::{FORWARD_PATIENCE, LostReply, Turn, Worker, evaluator};
use crate::apply::{Applied, Applier, Inventory};
use crate::cloud::{ErrorKind, Priority};
use crate::engine::context::{Context, Goal};
use crate::engine::controls::Pause;
use crate::engine::reconciler::{Reconciler, goal};
use crate::engine::scheduler::Requeue;
use crate::engine::teardown::Teardown;
use crate::k8s::client::KubeError;
use crate::k8s::object::Object;
use crate::model::identity::Digest;
use crate::model::problem::Reason;
use crate::model::resource::Resource;
use crate::plan::Plan;

/// Objects that are deleted together get their deletion marks within about this time.
const GUEST_GRACE: Duration = Duration::from_secs(3);
/// How often a teardown that waits for guests looks whether they have left.
const GUEST_POLL: Duration = Duration::from_secs(1);

impl<R: Reconciler> Worker<R> {
    /// The brief stages are boxed, so that they take no memory while the cloud works on a plan.
    pub(super) async fn reconcile(&mut self, turn: &Turn) -> Result<Requeue, KubeError> {
        let began = Instant::now();
        if turn.priority == Priority::Backends {
            Box::pin(self.follow_from_memory()).await?;
        }
        let shared = Arc::clone(&self.shared);
        let reconciler = Arc::clone(&self.reconciler);
        let object = Arc::clone(&self.object);
        let Some(goal) = goal(&*reconciler, &object) else {
            return Ok(Requeue::AtResync);
        };

        let as_of = self
            .last_write
            .map_or(turn.as_of, |write| write.max(turn.as_of));
        let evaluator = evaluator(&shared, &*reconciler);
        let context = evaluator.context(&object, goal, as_of);
        let teardown = self.teardown_stage(goal);
        let evaluation = Box::pin(evaluator.evaluate(&context, teardown, &shared.shared_use));
        let Some(evaluation) = self.unless_overtaken(turn.priority, evaluation).await else {
            return Ok(Requeue::Resume(Duration::ZERO));
        };
        let mut outcome = Outcome::new(&context, began, evaluation.findings);
        let Some(plan) = evaluation.plan else {
            outcome.requeue = Some(Requeue::Retry);
            return self.conclude(outcome, None).await;
        };

        self.check_leads(&context, &plan);
        if outcome.findings.pause == Pause::Everything {
            outcome.findings.waiting = (!plan.is_empty()).then(|| plan.headlines());
        } else if let Some(conflict) = self
            .memory
            .interference
            .fight()
            .filter(|_| goal == Goal::Serve)
        {
            outcome.findings.problems.push(conflict.clone());
        } else if let Some(busy) = plan.existing.iter().find(|found| found.busy) {
            self.prepare(&mut outcome, &plan).await?;
            let waiting = format!("the cloud is still working on {}", busy.resource.key());
            outcome.findings.waiting = Some(waiting);
            outcome.may_lack_group = plan.new_pod_groups().next().is_some();
            outcome.requeue = Some(Requeue::Retry);
        } else if !plan.is_empty() {
            // A shared snapshot is good enough to find work, but not to act on.
            if turn.priority.is_routine() {
                return Ok(Requeue::Resume(Duration::ZERO));
            }
            return self.change(outcome, plan).await;
        } else if goal == Goal::Serve {
            self.prepare(&mut outcome, &plan).await?;
        } else if outcome.findings.waiting.is_some() {
            outcome.requeue = Some(Requeue::After(GUEST_POLL));
        } else if outcome.is_unhindered() {
            return self.let_go(&context).await;
        }
        self.conclude(outcome, Some(&plan.existing)).await
    }

    /// A lead that leads to nothing may be for a write that an earlier process had just sent.
    fn check_leads(&mut self, context: &Context<'_, R::Object>, plan: &Plan<R::Resource>) {
        if std::mem::replace(&mut self.memory.has_checked_leads, true) {
            return;
        }
        let existing = plan.existing.iter();
        let found = existing.flat_map(|found| found.resource.leads()).collect();
        if !context.record.leads.is_subset(&found) {
            self.lost_reply.get_or_insert(LostReply {
                at: Instant::now(),
                request: context.record.request,
            });
        }
    }

    fn teardown_stage(&mut self, goal: Goal) -> Teardown {
        if goal == Goal::Serve {
            self.memory.tearing_down_since = None;
            return Teardown::Fresh;
        }
        let since = self
            .memory
            .tearing_down_since
            .get_or_insert_with(Instant::now);
        if since.elapsed() < GUEST_GRACE {
            Teardown::Fresh
        } else {
            Teardown::UnderWay
        }
    }

    async fn change(
        &mut self,
        mut outcome: Outcome<'_, R>,
        plan: Plan<R::Resource>,
    ) -> Result<Requeue, KubeError> {
        // A create whose reply was lost may still show up, and must not be doubled.
        if let Some(remaining) = self.time_to_settle(R::REGISTRATION.settling_time)
            && plan.creates()
        {
            return Ok(Requeue::Resume(remaining));
        }

        let context = outcome.context;
        if !self.prepare_live(&mut outcome, &plan).await? {
            return Ok(Requeue::Replan);
        }

        let shared = Arc::clone(&self.shared);
        let Some(declaration) = shared.shared_use.declare(plan.shared_keys(), context.as_of) else {
            return Ok(Requeue::Replan);
        };
        let applied = self.apply(&outcome, &plan).await;
        drop(declaration);
        self.last_write = Some(Instant::now());

        outcome.changes = applied.changes(&plan);
        outcome.may_lack_group = plan
            .new_pod_groups()
            .any(|step| !applied.done.contains(&step));
        if !applied.failures.is_empty() {
            self.handle_failure(&mut outcome, &plan, &applied).await;
        } else if context.is_tearing_down() {
            // Only a fresh read may let the finalizer go.
            outcome.requeue = Some(Requeue::Replan);
        }
        if outcome.request != self.object.request_digest() {
            outcome.findings.waiting = Some("it was edited meanwhile".to_owned());
            outcome.may_lack_group = true;
            outcome.requeue = Some(Requeue::Replan);
        }
        Box::pin(self.conclude(outcome, Some(&applied.existing))).await
    }

    /// Prepares the object for a plan, and returns whether the plan is still for that object.
    ///
    /// The cache may lag, so the cloud is written only for an object that was just seen live.
    pub(super) async fn prepare_live(
        &mut self,
        outcome: &mut Outcome<'_, R>,
        plan: &Plan<R::Resource>,
    ) -> Result<bool, KubeError> {
        if self.prepare(outcome, plan).await? {
            return Ok(true);
        }
        self.refresh().await?;
        let finalizers = &outcome.context.object.metadata().finalizers;
        Ok(*finalizers == self.object.metadata().finalizers
            && outcome.request == self.object.request_digest())
    }

    /// Notes a write that may have taken effect although it has failed.
    pub(super) fn note_lost_reply(&mut self, request: Digest, applied: &Applied<R::Resource>) {
        let mut errors = applied.failures.iter().map(|(_, error)| error);
        if errors.any(|error| error.kind() == ErrorKind::Uncertain) {
            self.lost_reply = Some(LostReply {
                at: Instant::now(),
                request: Some(request),
            });
        }
    }

    /// How long it is until `patience` has passed since a reply was lost.
    pub(super) fn time_to_settle(&self, patience: Duration) -> Option<Duration> {
        let remaining = patience.checked_sub(self.lost_reply?.at.elapsed())?;
        (!remaining.is_zero()).then_some(remaining)
    }

    /// Decides whether to try again, to roll back, or to give up a rollback.
    async fn handle_failure(
        &mut self,
        outcome: &mut Outcome<'_, R>,
        plan: &Plan<R::Resource>,
        applied: &Applied<R::Resource>,
    ) {
        let kinds = || applied.failures.iter().map(|(_, error)| error.kind());
        self.note_lost_reply(outcome.request, applied);
        let failures = applied.problems(plan);
        self.memory.may_have_cut |= applied.has_begun_a_cut(plan);
        outcome.has_failed = true;
        outcome.findings.problems.extend(failures.clone());
        outcome.requeue = Some(if kinds().all(ErrorKind::is_refusal) {
            Requeue::RetryRefused
        } else {
            Requeue::Retry
        });

        // If the cloud will not have the old listener back, only going forward can restore traffic.
        if outcome.findings.is_held {
            let is_hopeless =
                kinds().any(|kind| matches!(kind, ErrorKind::NotFound | ErrorKind::Rejected));
            if is_hopeless && plan.creates_listener() {
                outcome.record.hold = None;
                outcome.requeue = Some(Requeue::Retry);
            }
            return;
        }

        let is_refused = kinds().any(|kind| kind.is_refusal() || kind == ErrorKind::NotFound);
        let failing_since = *self.memory.failing_since.get_or_insert_with(Instant::now);
        let has_run_out = is_refused || failing_since.elapsed() >= FORWARD_PATIENCE;
        if has_run_out
            && plan.creates_listener()
            && self.can_restore_traffic(outcome.context, applied).await
        {
            outcome
                .record
                .start_hold(outcome.request, failures.to_string(), is_refused);
            // The rollback is new work, and must not inherit the delays of the change.
            self.memory.scheduler.reset();
            outcome.requeue = Some(Requeue::Replan);
        }
    }

    /// Whether an earlier request has a listener that is missing now, and that could serve.
    async fn can_restore_traffic(
        &self,
        context: &Context<'_, R::Object>,
        applied: &Applied<R::Resource>,
    ) -> bool {
        if context.is_tearing_down() || self.is_drift(context) {
            return false;
        }
        let context = Context {
            as_of: Instant::now(),
            ..context.with_object(context.object)
        };
        let plan = self
            .evaluator()
            .plan_fallback(&context, &applied.existing)
            .await;
        plan.is_some_and(|(plan, _)| plan.creates_listener())
    }

    /// Whether a listener that the plan creates may be one that has served, and is missing now.
    fn may_restore_listener(&self, outcome: &Outcome<'_, R>, plan: &Plan<R::Resource>) -> bool {
        plan.creates_listener() && (self.memory.may_have_cut || self.is_drift(outcome.context))
    }

    /// Whether the cloud has matched the object's present request before.
    fn is_drift(&self, context: &Context<'_, R::Object>) -> bool {
        let mut record = context.record.clone();
        self.reconciler
            .amend_record(context.object, Reason::UpToDate, &mut record);
        record.applied == context.record.applied
    }

    /// Applies the plan.
    /// Meanwhile it shows on the object how far that has got, and follows backends.
    pub(super) async fn apply(
        &mut self,
        outcome: &Outcome<'_, R>,
        plan: &Plan<R::Resource>,
    ) -> Applied<R::Resource> {
        let shared = Arc::clone(&self.shared);
        let reconciler = Arc::clone(&self.reconciler);
        // A rollback ends an interruption, so it is finished even while the process is stopping.
        let never = CancellationToken::new();
        let applier = Applier {
            writer: &*reconciler,
            owner: &outcome.context.owner,
            locks: &shared.locks,
            stop: if outcome.findings.is_held {
                &never
            } else {
                &shared.stop
            },
        };
        if plan.is_routine() {
            return applier.apply(plan).await;
        }
        self.memory.working_since.get_or_insert(outcome.began);

        let signals = Arc::clone(&self.signals);
        let meanwhile = Meanwhile {
            evaluator: evaluator(&shared, &*reconciler),
            applier: &applier,
            context: outcome.context,
            signals: &signals,
            taken: plan.written_keys(),
        };
        let (inventory, view) = watch::channel(Inventory::new(plan));
        let follow_backends = async {
            if !outcome.context.is_tearing_down() {
                meanwhile.until(closed(view.clone())).await;
            }
        };
        let priority = if self.may_restore_listener(outcome, plan) {
            Priority::Backends
        } else {
            Priority::current()
        };
        let (applied, (), ()) = tokio::join!(
            priority.scope(applier.apply_in_view(plan, inventory)),
            self.show_progress(outcome, plan, view.clone()),
            follow_backends,
        );
        applied
    }
}
