//! Bounds the open waits for operations, since each holds a connection and its buffers.

use tokio::sync::{Semaphore, SemaphorePermit};
use trimtab_core::cloud::Priority;

/// Operations end in about the order in which they began, so a later one loses little by queuing.
const AT_ONCE: usize = 32;

pub(super) struct Slots {
    /// While connections may be failing, a wait queues only behind its like.
    urgent: Semaphore,
    ordinary: Semaphore,
}

impl Default for Slots {
    fn default() -> Self {
        Self {
            urgent: Semaphore::new(AT_ONCE),
            ordinary: Semaphore::new(AT_ONCE),
        }
    }
}

impl Slots {
    pub(super) async fn take(&self) -> Option<SemaphorePermit<'_>> {
        let slots = match Priority::current() {
            Priority::Backends => &self.urgent,
            Priority::Change | Priority::Routine | Priority::Resync { .. } => &self.ordinary,
        };
        slots.acquire().await.ok()
    }
}
