//! Sends a change of pods to the cloud at once, from what the last reconcile has seen there.
//!
//! Under throttling, the reads of a reconcile take seconds. A whole reconcile always follows, and
//! makes good whatever the cloud has done since.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::publish::Outcome;
use super::{Worker, evaluator};
use crate::cloud::Priority;
use crate::engine::context::{Context, Goal};
use crate::engine::controls::Controls;
use crate::engine::reconciler::{Reconciler, goal};
use crate::engine::triggers::Trigger;
use crate::k8s::client::KubeError;
use crate::k8s::object::Object;
use crate::model::health::BackendGroup;
use crate::model::identity::Digest;
use crate::model::state::{Desired, Observed};
use crate::plan::Plan;

/// For this long, a backend that was healthy counts as serving. The cloud's checks lag as much.
const HEALTH_LIFE: Duration = Duration::from_secs(10);
/// Pods that keep changing put off the reads of a reconcile for no longer than this.
const LONGEST_DEFERRAL: Duration = Duration::from_secs(2);

/// The resources of an object whose last reconcile has found nothing wrong.
pub(super) struct LastSeen<T> {
    request: Digest,
    /// They were read at this time or later.
    as_of: Instant,
    existing: Vec<Observed<T>>,
    /// When an evaluation was first dropped for a change of pods.
    deferred_since: Option<Instant>,
}

impl<R: Reconciler> Worker<R> {
    pub(super) fn keep_in_mind(
        &mut self,
        outcome: &Outcome<'_, R>,
        existing: &[Observed<R::Resource>],
    ) {
        let context = outcome.context;
        if self.reconciler.may_follow_from_memory(context.object) {
            self.last_seen = Some(LastSeen {
                request: outcome.request,
                as_of: context.as_of,
                existing: existing.to_vec(),
                deferred_since: None,
            });
        }
    }

    /// Runs an evaluation, but drops it for a change that need not wait for its reads.
    ///
    /// A change of backends can be sent from memory, and any change reads faster than a resync.
    pub(super) async fn unless_overtaken<T>(
        &mut self,
        priority: Priority,
        evaluation: impl Future<Output = T>,
    ) -> Option<T> {
        let request = self.object.request_digest();
        let last_seen = self.last_seen.take().filter(|seen| seen.request == request);
        let deferred_since = last_seen.as_ref().and_then(|seen| seen.deferred_since);
        let may_defer = last_seen.is_some()
            && deferred_since.is_none_or(|since| since.elapsed() < LONGEST_DEFERRAL);
        let is_resync = priority.is_resync();
        tokio::select! {
            biased;
            () = self.signals.dependency.notified(), if may_defer || is_resync => {
                self.signals.raise(Trigger::Dependency);
            }
            () = self.object_changes(), if is_resync => {}
            evaluation = evaluation => return Some(evaluation),
        }
        self.last_seen = last_seen.map(|seen| LastSeen {
            deferred_since: deferred_since.or(Some(Instant::now())),
            ..seen
        });
        None
    }

    /// Changes the members of groups, unless that takes a read to be safe.
    pub(super) async fn follow_from_memory(&mut self) -> Result<(), KubeError> {
        let shared = Arc::clone(&self.shared);
        let reconciler = Arc::clone(&self.reconciler);
        let object = Arc::clone(&self.object);
        let Some(mut seen) = self.last_seen.take() else {
            return Ok(());
        };
        if seen.request != object.request_digest()
            || goal(&*reconciler, &object) != Some(Goal::Serve)
            || self.memory.interference.fight().is_some()
        {
            return Ok(());
        }

        let evaluator = evaluator(&shared, &*reconciler);
        let context = evaluator.context(&object, Goal::Serve, seen.as_of);
        let plan = evaluator.plan_backends_of(&context, seen.existing.clone(), &BTreeSet::new());
        if let Some(plan) = plan.filter(|plan| !plan.is_empty())
            && self.keeps_serving(&context, &plan).await
        {
            let controls = Controls::of(object.metadata(), &shared.settings);
            let findings = evaluator.parse(&context, &controls);
            let mut outcome = Outcome::new(&context, Instant::now(), findings);
            if !outcome.is_unhindered() || !self.prepare_live(&mut outcome, &plan).await? {
                return Ok(());
            }
            let applied = self.apply(&outcome, &plan).await;
            self.last_write = Some(Instant::now());
            self.memory.early_changes.extend(applied.changes(&plan));
            if !applied.failures.is_empty() {
                tracing::warn!("{}", applied.problems(&plan));
                self.note_lost_reply(outcome.request, &applied);
                return Ok(());
            }
            seen.existing = applied.existing;
        }
        self.last_seen = Some(seen);
        Ok(())
    }

    /// Whether each group that loses a member keeps one that was healthy a moment ago.
    async fn keeps_serving(
        &self,
        context: &Context<'_, R::Object>,
        plan: &Plan<R::Resource>,
    ) -> bool {
        let losing: BTreeSet<_> = plan.losing_members().collect();
        if losing.is_empty() {
            return true;
        }
        if context.as_of.elapsed() > HEALTH_LIFE {
            return false;
        }
        let written = plan.steps.iter().filter_map(|step| step.desired());
        let written = Vec::from_iter(written.map(Desired::resource));
        let Ok(health) = self.reconciler.health(context, &written).await else {
            return false;
        };
        let serving = health.groups.into_iter().filter(has_healthy_backend);
        losing.is_subset(&serving.map(|group| group.resource).collect())
    }
}

fn has_healthy_backend(group: &BackendGroup) -> bool {
    let mut backends = group.backends.iter();
    backends.any(|backend| backend.healthy == Some(true))
}
