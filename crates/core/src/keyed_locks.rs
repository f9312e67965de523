//! Lets the writes take turns that a cloud cannot take at once.

use std::sync::Arc;

use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::cloud::{InUse, Priority};

/// One lock for each [`lock_key`](crate::Resource::lock_key) in use.
#[derive(Debug, Default)]
pub(crate) struct KeyedLocks(InUse<String, Lock>);

#[derive(Debug, Default)]
struct Lock {
    turn: Arc<Mutex<()>>,
    /// All writes but urgent ones queue here first, so at most one is ahead of an urgent write.
    others_queue: Mutex<()>,
}

/// The next write with the same key begins once this is dropped.
pub(crate) struct Turn {
    _guard: OwnedMutexGuard<()>,
    _lock: Arc<Lock>,
}

impl KeyedLocks {
    /// A write without a key needs no turn.
    pub(crate) async fn enter(&self, key: Option<String>) -> Option<Turn> {
        let lock = self.0.join(key?).await;
        let first_of_the_others = Priority::wait_behind_others(&lock.others_queue).await;
        let guard = Arc::clone(&lock.turn).lock_owned().await;
        drop(first_of_the_others);
        Some(Turn {
            _guard: guard,
            _lock: lock,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::future::join_all;
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_urgent_write_waits_for_the_running_write_and_one_more() {
        let locks = KeyedLocks::default();
        let began = Instant::now();
        let write = || async {
            let _turn = locks.enter(Some("nlb".to_owned())).await;
            sleep(Duration::from_secs(1)).await;
            began.elapsed().as_secs()
        };
        let (others, urgent) = tokio::join!(
            biased;
            join_all((0..5).map(|_| write())),
            Priority::Backends.scope(write()),
        );
        assert_eq!(urgent, 3);
        assert_eq!(others, [1, 2, 4, 5, 6]);
    }
}
