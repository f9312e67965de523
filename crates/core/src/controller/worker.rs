//! One Service's task: when its passes run.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::time::{Instant, sleep_until};

use super::Controller;
use super::memory::Memory;
use crate::cloud::Priority;
use crate::cluster::node::Node;
use crate::cluster::service::{Author, Service};
use crate::cluster::watch::Subscription;
use crate::cluster::writer::KubeError;
use crate::identity::Owner;
use crate::metrics::Standing;
use crate::pass::report::BACKENDS_HEALTHY;
use crate::problem::Reason;
use crate::provider::Provider;

pub(super) struct Worker<P: Provider> {
    pub(super) controller: Arc<Controller<P>>,
    pub(super) owner: Owner,
    /// The newest copy known, from the watch or from a call.
    pub(super) service: Arc<Service>,
    pub(super) memory: Memory<P::Resource>,
    pub(super) nodes: watch::Receiver<Vec<Arc<Node>>>,
    /// Reads that began before this may lack our own writes.
    pub(super) last_write: Option<Instant>,
    /// Until then, a create whose reply was lost may still show up.
    pub(super) unsettled_until: Instant,
    /// `service` came from a call, and the watch may yet deliver older copies.
    pub(super) is_ahead_of_watch: bool,
    /// Someone else changed the Service after the current pass began.
    changed: bool,
    updates: Subscription,
    resyncs: watch::Receiver<Instant>,
    counted_as: Option<Standing>,
}

/// When a pass wants the next one, if nothing else calls for it sooner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Next {
    Resync,
    /// At once, though ever less promptly if that goes on.
    Again,
    /// After a delay that starts at this and doubles.
    Backoff(Duration),
    At(Instant),
    /// After this, however often it is asked for.
    Poll(Duration),
}

#[derive(Debug)]
pub(super) struct Occasion {
    pub(super) priority: Priority,
    pub(super) as_of: Instant,
    /// A resync's pass holds this until it ends.
    _turn: Option<OwnedSemaphorePermit>,
}

impl Occasion {
    fn change() -> Self {
        Self {
            priority: Priority::Change,
            as_of: Instant::now(),
            _turn: None,
        }
    }
}

impl<P: Provider> Worker<P> {
    pub(super) fn new(controller: Arc<Controller<P>>, mut updates: Subscription) -> Option<Self> {
        let service = updates.service.borrow_and_update().clone()?;
        let memory = Memory::new(&service);
        // An earlier process may have died with a create under way.
        let may_have_crashed = service.has_our_finalizer()
            && matches!(
                memory.reason(),
                None | Some(Reason::Updating | Reason::CloudError)
            );
        let settling = if may_have_crashed {
            P::PROFILE.settling_time
        } else {
            Duration::ZERO
        };
        Some(Self {
            owner: Owner {
                cluster: controller.settings.cluster.clone(),
                object: service.name.clone(),
            },
            nodes: controller.watches.nodes.subscribe(),
            resyncs: controller.resyncs.subscribe(),
            last_write: None,
            unsettled_until: Instant::now() + settling,
            is_ahead_of_watch: false,
            changed: false,
            counted_as: None,
            controller,
            service,
            memory,
            updates,
        })
    }

    pub(super) async fn run(mut self, started: Instant) {
        let at_rest = self.memory.reason() == Some(Reason::UpToDate) && !self.service.deleting;
        let mut next_occasion = if at_rest {
            // The first pass counts as a resync, but accepts no read from before this task.
            self.resyncs.mark_changed();
            self.wait(Next::Resync).await.map(|it| Occasion {
                as_of: it.as_of.max(started),
                ..it
            })
        } else {
            Some(Occasion {
                as_of: started,
                ..Occasion::change()
            })
        };
        while let Some(occasion) = next_occasion {
            self.changed = false;
            // Boxed, so that an idle task holds no room for a pass.
            let next = match occasion.priority.scope(Box::pin(self.pass(occasion))).await {
                Ok(next) => next,
                Err(error) => self.recover(error).await,
            };
            self.count_as(self.memory.reason());
            next_occasion = self.wait(next).await;
        }
    }

    async fn recover(&mut self, error: KubeError) -> Next {
        let outcome = match error {
            KubeError::Stale => self.refresh().await,
            other => Err(other),
        };
        match outcome {
            Ok(()) => Next::Again,
            Err(KubeError::Gone) => Next::Resync,
            Err(error) => {
                tracing::warn!(service = %self.owner.object, "{error}");
                Next::Backoff(Duration::from_millis(500))
            }
        }
    }

    /// `None`: the task is over.
    async fn wait(&mut self, next: Next) -> Option<Occasion> {
        let due = self.due(next);
        let must_roll_back = next == Next::Again && !self.memory.displaced.is_empty();
        let stop = self.controller.stop.clone();
        if stop.is_cancelled() {
            return must_roll_back.then(Occasion::change);
        }
        let rested_at = Instant::now();
        let (mut resyncs, turns) = (
            self.resyncs.clone(),
            Arc::clone(&self.controller.resync_turns),
        );
        // Kept across the loop, so that the Service keeps its place in the queue.
        let mut resync_turn = pin!(async move {
            resyncs.changed().await.ok()?;
            turns.acquire_owned().await.ok()
        });
        loop {
            let latest = self.updates.service.borrow_and_update().clone()?;
            if !self.is_ahead_of_watch || !latest.version.is_older_than(&self.service.version) {
                self.is_ahead_of_watch = false;
                self.absorb(latest);
            }
            if self.changed {
                return Some(Occasion::change());
            }
            tokio::select! {
                () = stop.cancelled() => return None,
                update = self.updates.service.changed() => update.ok()?,
                Ok(()) = self.updates.pods_moved.changed() => return Some(Occasion::change()),
                _ = self.nodes.changed() => return Some(Occasion::change()),
                turn = &mut resync_turn => {
                    let as_of = *self.resyncs.borrow_and_update();
                    return Some(Occasion { priority: Priority::Routine, as_of, _turn: turn });
                }
                () = sleep_until(due.unwrap_or(rested_at)), if due.is_some() => {
                    // A retry accepts any read made during the second half of its wait.
                    return Some(match next {
                        Next::Backoff(_) | Next::Poll(_) => Occasion {
                            priority: Priority::Routine,
                            as_of: rested_at + rested_at.elapsed() / 2,
                            _turn: None,
                        },
                        _ => Occasion::change(),
                    });
                }
            }
        }
    }

    fn due(&mut self, next: Next) -> Option<Instant> {
        let retries = self.memory.retries;
        self.memory.retries = if matches!(next, Next::Resync | Next::Poll(_)) {
            0
        } else {
            retries.saturating_add(1)
        };
        let delay = match next {
            Next::Resync => return None,
            Next::At(due) => return Some(due),
            Next::Poll(delay) => return Instant::now().checked_add(delay),
            Next::Again if !self.memory.displaced.is_empty() => Duration::ZERO,
            Next::Again => Duration::from_millis(20) * (2u32.pow(retries.min(7)) - 1),
            Next::Backoff(first) => first * 2u32.pow(retries.min(12)),
        };
        let delay = delay.mul_f64(0.75 + fastrand::f64() / 2.0);
        (delay < self.controller.settings.resync).then(|| Instant::now() + delay)
    }

    /// Reads the Service past the cache.
    pub(super) async fn refresh(&mut self) -> Result<(), KubeError> {
        let live = self.controller.writer.get(&self.owner.object).await?;
        self.absorb(Arc::new(live));
        self.is_ahead_of_watch = true;
        Ok(())
    }

    /// Takes in what others did to the Service.
    fn absorb(&mut self, new: Arc<Service>) {
        let old = std::mem::replace(&mut self.service, Arc::clone(&new));
        self.changed |= old != new;
        if old.uid != new.uid {
            self.memory = Memory::new(&new);
            return;
        }
        if !old.asks_the_same_as(&new) {
            self.memory.edited();
        }
        if old.ingress != new.ingress && old.spec.is_load_balancer && new.spec.is_load_balancer {
            self.memory.status_was_rewritten();
        }
        self.memory.annotations.undone |= old.annotations.iter().any(|(key, written)| {
            written.author == Author::Controller && new.annotations.get(key) != Some(written)
        });
    }

    fn count_as(&mut self, reason: Option<Reason>) {
        let is_unhealthy = self
            .service
            .condition(BACKENDS_HEALTHY)
            .is_some_and(|it| it.status == "False");
        let standing = reason.map(|reason| Standing {
            reason,
            is_unhealthy,
        });
        let before = std::mem::replace(&mut self.counted_as, standing);
        self.controller.metrics.service_moved(before, standing);
    }
}

impl<P: Provider> Drop for Worker<P> {
    fn drop(&mut self) {
        self.count_as(None);
    }
}
