//! Shares the process's file descriptors, so that one listener's clients cannot starve another's.

use std::sync::Arc;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// More than a machine has ports for, and the most that is used where there is no limit.
const MOST_DESCRIPTORS: u64 = 1 << 20;

/// The descriptors that traffic may use.
pub(super) struct Budget(Arc<Semaphore>);

impl Budget {
    /// Raises the soft limit to the hard one, and takes three quarters of that.
    ///
    /// The rest is for listening sockets, health checks, the state file and the API server.
    pub(super) fn of_this_process() -> Self {
        let limits = getrlimit(Resource::Nofile);
        let raised = Rlimit {
            current: limits.maximum,
            ..limits
        };
        let limit = match setrlimit(Resource::Nofile, raised) {
            Ok(()) => raised.current,
            Err(_) => limits.current,
        };
        let limit = limit.unwrap_or(u64::MAX).min(MOST_DESCRIPTORS);
        Self::new(limit as usize / 4 * 3)
    }

    fn new(descriptors: usize) -> Self {
        Self(Arc::new(Semaphore::new(descriptors)))
    }

    pub(super) fn share(&self) -> Share {
        Share {
            free: Arc::clone(&self.0),
            holders: Arc::new(()),
        }
    }
}

/// One listener's part of the budget.
pub(super) struct Share {
    free: Arc<Semaphore>,
    /// Each permit holds a clone, so the reference count tells how many there are.
    holders: Arc<()>,
}

/// The right to one descriptor, until it is dropped.
pub(super) struct Permit {
    _taken: OwnedSemaphorePermit,
    _holder: Arc<()>,
}

impl Share {
    /// A listener gets a descriptor only while it holds fewer than are free.
    ///
    /// So a flooded listener stops at half of what the others leave, and room remains for them.
    pub(super) fn take(&self) -> Option<Permit> {
        let held = Arc::strong_count(&self.holders) - 1;
        if held >= self.free.available_permits() {
            return None;
        }
        Some(Permit {
            _taken: Arc::clone(&self.free).try_acquire_owned().ok()?,
            _holder: Arc::clone(&self.holders),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_flooded_listener_leaves_half_of_the_rest() {
        let budget = Budget::new(800);
        let flood = |share: Share| Vec::from_iter(std::iter::from_fn(|| share.take()));
        let first = flood(budget.share());
        let second = flood(budget.share());
        assert_eq!(first.len(), 400);
        assert_eq!(second.len(), 200);
        drop(first);
        assert_eq!(flood(budget.share()).len(), 300);
    }
}
