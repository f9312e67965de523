//! Which calls go first when the cloud cannot take all of them at once.

use tokio::sync::{Mutex, MutexGuard};
use tokio::time::Instant;

/// Why a reconcile runs. The calls of each kind leave room for those of the kinds above it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// Connections may be failing: an object's backends have changed, or a step is to end a cut.
    Backends,
    /// An object is new, or has been edited.
    Change,
    /// A retry or a poll.
    Routine,
    /// Every object is compared with the cloud, and nobody waits for that.
    Resync {
        /// It is the same for all reconciles of one resync.
        began: Instant,
    },
}

tokio::task_local! {
    static PRIORITY: Priority;
}

impl Priority {
    /// The priority of the running reconcile. A command has none, and someone is waiting for it.
    pub fn current() -> Self {
        PRIORITY.try_get().unwrap_or(Self::Change)
    }

    /// Whether nothing is known to have changed.
    pub fn is_routine(self) -> bool {
        matches!(self, Self::Routine | Self::Resync { .. })
    }

    pub(crate) fn is_resync(self) -> bool {
        matches!(self, Self::Resync { .. })
    }

    /// Waits for the front of a queue, unless the running reconcile is for backends.
    pub(crate) async fn wait_behind_others(queue: &Mutex<()>) -> Option<MutexGuard<'_, ()>> {
        match Self::current() {
            Self::Backends => None,
            Self::Change | Self::Routine | Self::Resync { .. } => Some(queue.lock().await),
        }
    }

    /// Runs `work`, whose cloud calls all get this priority.
    pub fn scope<T>(self, work: impl Future<Output = T>) -> impl Future<Output = T> {
        PRIORITY.scope(self, work)
    }
}
