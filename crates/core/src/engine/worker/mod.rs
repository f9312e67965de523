//! The task of one object. Its reconciles never overlap, and a slow one delays no other object.

mod evidence;
mod last_seen;
mod meanwhile;
mod progress;
mod publish;
mod reconcile;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use kube::Resource;
use tokio::sync::{Notify, OwnedSemaphorePermit, watch};
use tokio::time::{Instant, sleep_until};
use tracing::Instrument;

use self::last_seen::LastSeen;
use super::evaluation::Evaluator;
use super::interference::Interference;
use super::reconciler::{Reconciler, goal};
use super::record::Record;
use super::scheduler::{Requeue, Scheduler};
use super::shared::Shared;
use super::status::Summary;
use super::triggers::Trigger;
use crate::cloud::Priority;
use crate::k8s::cache::Trimmed;
use crate::k8s::client::KubeError;
use crate::k8s::object::Object;
use crate::metrics::ObjectState;
use crate::model::identity::{Digest, OwnerKind};
use crate::model::problem::Reason;

/// How long passing errors may keep a listener down before the change is rolled back.
const FORWARD_PATIENCE: Duration = Duration::from_mins(1);

/// How a worker is woken. A trigger that comes during a reconcile is kept for afterwards.
#[derive(Default)]
pub(super) struct Signals {
    object: Notify,
    dependency: Notify,
    poll: Notify,
}

impl Signals {
    pub(super) fn raise(&self, trigger: Trigger) {
        match trigger {
            Trigger::Object => self.object.notify_one(),
            Trigger::Dependency => self.dependency.notify_one(),
            Trigger::Poll => self.poll.notify_one(),
        }
    }
}

pub(super) struct Worker<R: Reconciler> {
    shared: Arc<Shared>,
    reconciler: Arc<R>,
    signals: Arc<Signals>,
    resyncs: watch::Receiver<Instant>,
    /// The newest copy that is known, from the watch or from a call.
    object: Arc<R::Object>,
    /// Someone else has changed the object since the current reconcile began.
    is_changed: bool,
    /// Reads that began before this time may lack our own writes.
    last_write: Option<Instant>,
    lost_reply: Option<LostReply>,
    last_seen: Option<LastSeen<R::Resource>>,
    memory: Memory,
    counted_as: Option<ObjectState>,
}

/// What a worker remembers about one object. It only paces work, so losing it loses nothing.
#[derive(Default)]
struct Memory {
    /// How the last reconcile ended.
    summary: Option<Summary>,
    scheduler: Scheduler,
    interference: Interference,
    /// When the work that is under way was first seen.
    working_since: Option<Instant>,
    /// When a write for the current request first failed.
    failing_since: Option<Instant>,
    tearing_down_since: Option<Instant>,
    /// Whether this process has compared the stored leads with the cloud.
    has_checked_leads: bool,
    /// Whether a step of the last reconcile has failed.
    has_failed_write: bool,
    /// Whether an unfinished plan may have deleted a listener, and not yet made its successor.
    may_have_cut: bool,
    /// Whether the last reconcile may have left a group of pods unmade.
    may_lack_group: bool,
    /// The steps that were carried out ahead of a reconcile, whose event is to name them.
    early_changes: Vec<String>,
}

/// A write may have taken effect without showing in reads yet.
#[derive(Clone, Copy)]
struct LostReply {
    at: Instant,
    /// The request that it was for, if that is known.
    request: Option<Digest>,
}

/// The terms of one reconcile.
struct Turn {
    priority: Priority,
    /// A read of the cloud that began at this time or later is fresh enough.
    as_of: Instant,
    /// The reconcile of a resync holds this until it ends.
    _permit: Option<OwnedSemaphorePermit>,
}

impl Turn {
    fn for_change(as_of: Instant) -> Self {
        Self {
            priority: Priority::Change,
            as_of,
            _permit: None,
        }
    }

    /// A retry or a poll accepts any read that was made during the second half of its wait.
    fn after_waiting_since(began: Instant) -> Self {
        Self {
            priority: Priority::Routine,
            as_of: began + began.elapsed() / 2,
            _permit: None,
        }
    }
}

impl Memory {
    /// Starts from what the object says, so that a restart repeats no event.
    fn of<R: Reconciler>(object: &R::Object) -> Self {
        Self {
            summary: Summary::of(object, R::REGISTRATION),
            ..Self::default()
        }
    }

    fn reason(&self) -> Option<Reason> {
        self.summary.as_ref().map(|summary| summary.reason)
    }
}

impl<R: Reconciler> Worker<R> {
    pub(super) fn new(
        shared: Arc<Shared>,
        reconciler: Arc<R>,
        signals: Arc<Signals>,
        object: Arc<R::Object>,
    ) -> Self {
        let mut memory = Memory::of::<R>(&object);
        // An earlier process may have died with a create under way.
        let was_writing = match memory.reason() {
            None | Some(Reason::Updating | Reason::CloudError) => true,
            Some(Reason::UpToDate | Reason::Deleting) => false,
            // A create can begin before `Updating` is shown, and without a record nothing tells of
            // it.
            Some(_) => R::REGISTRATION.record_condition.is_none(),
        };
        let may_have_crashed =
            was_writing && object.metadata().has_finalizer(R::REGISTRATION.finalizer);
        let record = Record::of(&*object, R::REGISTRATION);
        let has_served = record.applied.is_some() || !object.shown_addresses().is_empty();
        memory.may_have_cut = may_have_crashed && has_served;
        let lost_reply = may_have_crashed.then(|| LostReply {
            at: Instant::now(),
            request: record.request,
        });
        Self {
            resyncs: shared.resyncs.subscribe(),
            shared,
            reconciler,
            signals,
            object,
            is_changed: false,
            last_write: None,
            lost_reply,
            last_seen: None,
            memory,
            counted_as: None,
        }
    }

    /// Ends when the object is no longer the reconciler's business, or the controller stops.
    pub(super) async fn run(self, started: Instant) {
        let span = tracing::error_span!(
            "reconcile",
            kind = %<R::Object as Trimmed>::Api::kind(&()),
            object = %self.object.metadata().name,
        );
        self.serve(started).instrument(span).await;
    }

    async fn serve(mut self, started: Instant) {
        let mut next = self.first_turn(started).await;
        while let Some(turn) = next {
            self.is_changed = false;
            // The future is boxed so that an idle worker holds no room for a reconcile.
            let outcome = turn.priority.scope(Box::pin(self.reconcile(&turn))).await;
            drop(turn);
            let requeue = match outcome {
                Ok(requeue) => requeue,
                Err(error) => Box::pin(self.recover(error)).await,
            };
            self.count_as(self.memory.reason());
            next = self.wait(requeue).await;
        }
    }

    /// An object that is at rest waits for its turn as in a resync, so that others can go first.
    async fn first_turn(&mut self, started: Instant) -> Option<Turn> {
        let recorded = Record::of(&*self.object, R::REGISTRATION).request;
        let is_at_rest = self.memory.reason() == Some(Reason::UpToDate)
            && !self.object.metadata().is_deleting
            && recorded.is_none_or(|request| request == self.object.request_digest());
        if !is_at_rest {
            return Some(Turn::for_change(started));
        }
        self.resyncs.mark_changed();
        let mut turn = self.wait(Requeue::AtResync).await?;
        turn.as_of = turn.as_of.max(started);
        Some(turn)
    }

    fn evaluator(&self) -> Evaluator<'_, R> {
        evaluator(&self.shared, &self.reconciler)
    }

    async fn recover(&mut self, error: KubeError) -> Requeue {
        let outcome = match error {
            KubeError::Stale => self.refresh().await,
            other => Err(other),
        };
        match outcome {
            Ok(()) => Requeue::Replan,
            Err(KubeError::Gone) => Requeue::AtResync,
            Err(error) => {
                tracing::warn!("{error}");
                Requeue::Retry
            }
        }
    }

    /// Returns `None` when the worker's task is over.
    async fn wait(&mut self, requeue: Requeue) -> Option<Turn> {
        let began = Instant::now();
        let due = self.due(requeue);
        let is_backing_off = self.memory.has_failed_write
            && matches!(requeue, Requeue::Retry | Requeue::RetryRefused);
        let mut last_read = began;
        let stop = self.shared.stop.clone();
        let signals = Arc::clone(&self.signals);
        let mut resyncs = self.resyncs.clone();
        let turns = Arc::clone(&self.shared.resync_turns);
        // This future lives across the loop, so that the object keeps its place in the queue.
        let mut resync_permit = pin!(async move {
            resyncs.changed().await.ok()?;
            turns.acquire_owned().await.ok()
        });

        while !stop.is_cancelled() {
            self.absorb(self.reconciler.cache().get(&self.object.metadata().name)?);
            goal(&*self.reconciler, &self.object)?;
            if self.is_changed {
                return Some(Turn::for_change(Instant::now()));
            }
            tokio::select! {
                biased;
                () = stop.cancelled() => {}
                () = signals.object.notified() => {}
                () = signals.dependency.notified() => {
                    self.memory.scheduler.reset();
                    return Some(self.turn_for_dependency());
                }
                () = sleep_until(due.unwrap_or(began)), if due.is_some() => {
                    return Some(match requeue {
                        Requeue::Replan | Requeue::Resume(_) => Turn::for_change(Instant::now()),
                        _ => Turn::after_waiting_since(began),
                    });
                }
                permit = &mut resync_permit => {
                    self.memory.interference.note_resync();
                    let began = *self.resyncs.borrow_and_update();
                    return Some(Turn {
                        priority: Priority::Resync { began },
                        as_of: began,
                        _permit: permit,
                    });
                }
                () = signals.poll.notified() => {
                    let turn = Turn::after_waiting_since(last_read);
                    if !is_backing_off {
                        return Some(turn);
                    }
                    turn.priority.scope(Box::pin(self.read_for_gates(turn.as_of))).await;
                    last_read = Instant::now();
                }
            }
        }
        None
    }

    /// Waits until the cache has something else than the copy that the worker knows.
    async fn object_changes(&self) {
        let cached = || self.reconciler.cache().get(&self.object.metadata().name);
        while cached().is_some_and(|cached| cached == self.object) {
            self.signals.object.notified().await;
        }
    }

    /// What an object that serves depends on is its backends, and their changes overtake all else.
    fn turn_for_dependency(&self) -> Turn {
        let mut turn = Turn::for_change(Instant::now());
        if self.memory.reason() == Some(Reason::UpToDate) {
            turn.priority = Priority::Backends;
        }
        turn
    }

    fn due(&mut self, requeue: Requeue) -> Option<Instant> {
        let mut delay = self.memory.scheduler.next_delay(requeue)?;
        if !matches!(requeue, Requeue::Resume(_) | Requeue::After(_)) {
            // Objects that have failed together must not all come back together.
            delay = delay.mul_f64(0.75 + fastrand::f64() / 2.0);
        }
        let now = Instant::now();
        let due = now.checked_add(delay)?;
        // An attempt is made just when a rollback becomes due, however long the delays have grown.
        let rollback_due = self
            .memory
            .failing_since
            .map(|since| since + FORWARD_PATIENCE);
        match rollback_due {
            Some(rollback_due) if requeue == Requeue::Retry && now < rollback_due => {
                Some(due.min(rollback_due))
            }
            _ => Some(due),
        }
    }

    /// Reads the object past the cache.
    async fn refresh(&mut self) -> Result<(), KubeError> {
        let live = self
            .shared
            .cluster
            .client
            .get(&self.object.metadata().name)
            .await?;
        let live = self.remember(live)?;
        self.absorb(live);
        Ok(())
    }

    /// Puts the reply to a call into the cache. An object that is not worth caching counts as gone.
    fn remember(&self, reply: <R::Object as Trimmed>::Api) -> Result<Arc<R::Object>, KubeError> {
        let cache = self.reconciler.cache();
        let object = Arc::new(cache.trim(reply).ok_or(KubeError::Gone)?);
        cache.put_reply(&object.metadata().name, &object);
        Ok(object)
    }

    /// Takes in what others have done to the object.
    fn absorb(&mut self, new: Arc<R::Object>) {
        let old = std::mem::replace(&mut self.object, Arc::clone(&new));
        if old == new {
            return;
        }
        self.is_changed = true;
        if old.metadata().uid != new.metadata().uid {
            self.memory = Memory::of::<R>(&new);
            return;
        }
        if old.request_digest() != new.request_digest() {
            self.memory.scheduler.reset();
            self.memory.failing_since = None;
        }
        if let Some(conflict) = self.reconciler.rival_write(&old, &new) {
            self.memory.interference.note_rewrite(conflict);
        }
        self.memory
            .interference
            .note_annotations(old.metadata(), new.metadata());
    }

    fn count_as(&mut self, reason: Option<Reason>) {
        let registration = R::REGISTRATION;
        let health = registration
            .health_condition
            .and_then(|kind| self.object.condition(kind));
        let state = reason.map(|reason| ObjectState {
            kind: registration.name,
            is_load_balancer: registration.owner_kind == OwnerKind::LOAD_BALANCER,
            reason,
            is_unhealthy: health.is_some_and(|health| health.status == "False"),
        });
        let before = std::mem::replace(&mut self.counted_as, state);
        self.shared
            .metrics
            .object_changed(&self.object.metadata().name, before, state);
    }
}

impl<R: Reconciler> Drop for Worker<R> {
    fn drop(&mut self) {
        self.count_as(None);
    }
}

fn evaluator<'a, R>(shared: &'a Shared, reconciler: &'a R) -> Evaluator<'a, R> {
    Evaluator {
        reconciler,
        settings: &shared.settings,
        caches: &shared.cluster.caches,
    }
}
