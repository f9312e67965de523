//! Stops the writes of a leader whose Lease may have run out.

use std::sync::Arc;

use tokio::sync::watch;
use tokio::time::Instant;

/// Checked just before every write, so that even a process that was frozen cannot write late.
#[derive(Clone, Debug)]
pub struct Fence(Arc<watch::Sender<Option<Instant>>>);

impl Fence {
    /// A fence that stays open until it is given a deadline.
    pub fn open() -> Self {
        Self(Arc::new(watch::Sender::new(None)))
    }

    /// Allows writes until this time, and none afterwards.
    pub fn open_until(&self, deadline: Instant) {
        self.0.send_replace(Some(deadline));
    }

    /// Returns at once while writing is allowed, and otherwise not before it is again.
    pub async fn pass(&self) {
        let is_open = |deadline: &Option<Instant>| deadline.is_none_or(|end| Instant::now() < end);
        // The sender lives in `self`, so the wait cannot fail.
        let _ = self.0.subscribe().wait_for(is_open).await;
    }
}
