//! One read for many passes.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::{Mutex, watch};
use tokio::time::Instant;

use super::error::CloudError;
use super::gate::Urgency;

/// Keys come from users, so their number is bounded.
const KEYS_KEPT: usize = 256;

type Outcome<T> = Result<Arc<T>, CloudError>;

/// The latest result of a read, such as a list, and when it began.
///
/// One read serves every caller that was waiting when it began, so calls do not grow with Services.
#[derive(Debug)]
pub struct SharedRead<T> {
    latest: watch::Sender<Option<(Instant, Outcome<T>)>>,
    reading: Mutex<()>,
    /// A resync's read has a lane of its own, so that a change never waits for it.
    reading_routinely: Mutex<()>,
}

impl<T> Default for SharedRead<T> {
    fn default() -> Self {
        Self {
            latest: watch::Sender::new(None),
            reading: Mutex::default(),
            reading_routinely: Mutex::default(),
        }
    }
}

impl<T> SharedRead<T> {
    /// The result of a read that began at `as_of` or later. `read` runs only if there is none.
    pub async fn get(
        &self,
        as_of: Instant,
        read: impl Future<Output = Result<T, CloudError>>,
    ) -> Outcome<T> {
        let asked = Instant::now();
        if let Some(outcome) = self.fresh(as_of, asked) {
            return outcome;
        }
        let _reading = match Urgency::current() {
            Urgency::Change => self.reading.lock().await,
            Urgency::Routine => {
                let lane = self.reading_routinely.lock().await;
                if let Some(outcome) = self.fresh(as_of, asked) {
                    return outcome;
                }
                // A change's read that is under way may serve this caller too.
                drop(self.reading.lock().await);
                lane
            }
        };
        if let Some(outcome) = self.fresh(as_of, asked) {
            return outcome;
        }
        let began = Instant::now();
        let outcome = read.await.map(Arc::new);
        self.latest.send_modify(|latest| {
            let is_outdated = matches!(latest, Some((newer, Ok(_))) if *newer > began);
            if !is_outdated {
                *latest = Some((began, outcome.clone()));
            }
        });
        outcome
    }

    /// A failure is shared only with those who were waiting for it, never kept for later callers.
    fn fresh(&self, as_of: Instant, asked: Instant) -> Option<Outcome<T>> {
        let latest = self.latest.borrow();
        let (began, outcome) = latest.as_ref()?;
        (*began >= if outcome.is_ok() { as_of } else { asked }).then(|| outcome.clone())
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
    pub async fn get(
        &self,
        key: K,
        as_of: Instant,
        read: impl Future<Output = Result<T, CloudError>>,
    ) -> Outcome<T> {
        let mut all = self.0.lock().await;
        if all.len() >= KEYS_KEPT {
            all.retain(|_, shared| Arc::strong_count(shared) > 1);
        }
        let shared = Arc::clone(all.entry(key).or_default());
        drop(all);
        shared.get(as_of, read).await
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
    use std::time::Duration;

    use futures::future::join_all;
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn latecomers_share_the_next_read_and_never_get_an_older_one() {
        let (shared, reads) = (SharedRead::default(), AtomicU32::new(0));
        let (shared, reads) = (&shared, &reads);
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
        let (shared, began) = (SharedRead::default(), Instant::now());
        let read = |seconds| async move {
            sleep(Duration::from_secs(seconds)).await;
            Ok(seconds)
        };
        let change = async {
            sleep(Duration::from_secs(1)).await;
            shared.get(Instant::now(), read(1)).await.unwrap();
            began.elapsed()
        };
        let (_, took) = tokio::join!(Urgency::Routine.scope(shared.get(began, read(10))), change);
        assert_eq!(took, Duration::from_secs(2));
        assert_eq!(*shared.get(began, read(5)).await.unwrap(), 1);
    }
}
