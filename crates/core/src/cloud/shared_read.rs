//! One read for many reconciles.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::{Mutex, MutexGuard, watch};
use tokio::time::Instant;

use super::error::CloudError;
use super::priority::Priority;

/// Keys come from users, so their number is bounded.
const KEYS_KEPT: usize = 256;

type Outcome<T> = Result<Arc<T>, CloudError>;

/// Lets reads take turns, in one queue for each priority, so that none waits for a less urgent one.
#[derive(Debug, Default)]
pub struct ReadQueues {
    backends: Mutex<()>,
    change: Mutex<()>,
    routine: Mutex<()>,
    resync: Mutex<()>,
}

impl ReadQueues {
    /// Waits for the turn of the reconcile that is running.
    pub async fn enter(&self) -> MutexGuard<'_, ()> {
        match Priority::current() {
            Priority::Backends => self.backends.lock().await,
            Priority::Change => self.change.lock().await,
            Priority::Routine => self.routine.lock().await,
            Priority::Resync { .. } => self.resync.lock().await,
        }
    }
}

#[derive(Debug)]
struct Read<T> {
    began: Instant,
    ended: Instant,
    outcome: Outcome<T>,
}

/// The latest result of a read, such as a list, and when it began.
///
/// One read serves every caller that was waiting when it began, so calls do not grow with Services.
#[derive(Debug)]
pub struct SharedRead<T> {
    latest: watch::Sender<Option<Read<T>>>,
    queues: ReadQueues,
}

impl<T> Default for SharedRead<T> {
    fn default() -> Self {
        Self {
            latest: watch::Sender::new(None),
            queues: ReadQueues::default(),
        }
    }
}

impl<T> SharedRead<T> {
    /// The result of a read that began at `as_of` or later. `read` runs only if there is none.
    pub fn get(
        &self,
        as_of: Instant,
        read: impl Future<Output = Result<T, CloudError>>,
    ) -> impl Future<Output = Outcome<T>> {
        // Unboxed, it would take its room several times over in the future of every caller.
        self.get_or_read(as_of, Box::pin(read))
    }

    async fn get_or_read(
        &self,
        as_of: Instant,
        read: impl Future<Output = Result<T, CloudError>>,
    ) -> Outcome<T> {
        let asked = Instant::now();
        if let Some(outcome) = self.fresh(as_of, asked) {
            return outcome;
        }
        let _turn = self.queues.enter().await;
        if Priority::current().is_routine() && self.fresh(as_of, asked).is_none() {
            // A change's read that is under way may serve this caller too.
            drop(self.queues.change.lock().await);
        }
        if let Some(outcome) = self.fresh(as_of, asked) {
            return outcome;
        }
        let began = Instant::now();
        let outcome = read.await.map(Arc::new);
        self.latest.send_modify(|latest| {
            let is_outdated = latest
                .as_ref()
                .is_some_and(|latest| latest.outcome.is_ok() && latest.began > began);
            if !is_outdated {
                *latest = Some(Read {
                    began,
                    ended: Instant::now(),
                    outcome: outcome.clone(),
                });
            }
        });
        outcome
    }

    /// The latest result and when its read began, if that read has succeeded.
    pub fn latest(&self) -> Option<(Instant, Arc<T>)> {
        let latest = self.latest.borrow();
        let read = latest.as_ref()?;
        Some((read.began, read.outcome.clone().ok()?))
    }

    /// A failure is shared with those who were waiting for it. A resync also accepts it for as long
    /// again as it took, or its reconciles would wait for a hanging cloud a few at a time.
    fn fresh(&self, as_of: Instant, asked: Instant) -> Option<Outcome<T>> {
        let latest = self.latest.borrow();
        let Read {
            began,
            ended,
            outcome,
        } = latest.as_ref()?;
        let is_fresh = match (outcome, Priority::current()) {
            (Ok(_), _) => *began >= as_of,
            (Err(_), Priority::Routine | Priority::Resync { .. }) => {
                *began >= as_of && asked <= *ended + (*ended - *began)
            }
            (Err(_), Priority::Backends | Priority::Change) => *began >= asked,
        };
        is_fresh.then(|| outcome.clone())
    }
}

/// A [`SharedRead`] for each key, such as an ID.
#[derive(Debug)]
pub struct SharedReads<K, T>(Mutex<BTreeMap<K, Arc<SharedRead<T>>>>);

impl<K, T> Default for SharedReads<K, T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Ord, T> SharedReads<K, T> {
    /// Returns the result of a read for this key that began at `as_of` or later.
    pub fn get(
        &self,
        key: K,
        as_of: Instant,
        read: impl Future<Output = Result<T, CloudError>>,
    ) -> impl Future<Output = Outcome<T>> {
        let read = Box::pin(read);
        async move { self.of(key).await.get_or_read(as_of, read).await }
    }

    async fn of(&self, key: K) -> Arc<SharedRead<T>> {
        let mut all = self.0.lock().await;
        if all.len() >= KEYS_KEPT {
            all.retain(|_, shared| Arc::strong_count(shared) > 1);
        }
        Arc::clone(all.entry(key).or_default())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
    use std::time::Duration;

    use futures::future::join_all;
    use tokio::time::sleep;

    use super::*;
    use crate::cloud::ErrorKind;

    #[tokio::test(start_paused = true)]
    async fn latecomers_share_the_next_read_and_never_get_an_older_one() {
        let shared = &SharedRead::default();
        let reads = &AtomicU32::new(0);
        let seen = join_all((0..10).map(|caller| async move {
            sleep(Duration::from_millis(caller)).await;
            let read = async {
                sleep(Duration::from_secs(1)).await;
                Ok(reads.fetch_add(1, SeqCst))
            };
            *shared.get(Instant::now(), read).await.unwrap()
        }));
        assert_eq!(seen.await, [0, 1, 1, 1, 1, 1, 1, 1, 1, 1]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_change_overtakes_a_resync_whose_older_result_is_then_dropped() {
        let shared = SharedRead::default();
        let began = Instant::now();
        let read = |seconds| async move {
            sleep(Duration::from_secs(seconds)).await;
            Ok(seconds)
        };
        let change = async {
            sleep(Duration::from_secs(1)).await;
            shared.get(Instant::now(), read(1)).await.unwrap();
            began.elapsed()
        };
        let (_, took) = tokio::join!(
            Priority::Resync { began }.scope(shared.get(began, read(10))),
            change
        );
        assert_eq!(took, Duration::from_secs(2));
        assert_eq!(*shared.get(began, read(5)).await.unwrap(), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn a_resync_waits_for_a_hanging_cloud_once_and_a_change_asks_again() {
        let shared = SharedRead::default();
        let began = Instant::now();
        let hang = || async {
            sleep(Duration::from_secs(90)).await;
            Err(CloudError::new(ErrorKind::Unavailable, "no answer"))
        };
        for _ in 0..100 {
            Priority::Resync { began }
                .scope(shared.get(began, hang()))
                .await
                .unwrap_err();
        }
        assert_eq!(began.elapsed(), Duration::from_secs(90));
        assert_eq!(
            *shared.get(Instant::now(), async { Ok(1) }).await.unwrap(),
            1
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_quick_failure_does_not_fail_the_rest_of_a_resync() {
        let shared = SharedRead::default();
        let began = Instant::now();
        let refuse = async { Err(CloudError::new(ErrorKind::Unavailable, "refused")) };
        Priority::Resync { began }
            .scope(shared.get(began, refuse))
            .await
            .unwrap_err();
        sleep(Duration::from_millis(1)).await;
        assert_eq!(
            *Priority::Resync { began }
                .scope(shared.get(began, async { Ok(1) }))
                .await
                .unwrap(),
            1
        );
    }
}
