//! Which calls go first when the cloud cannot take all of them at once.

/// Why a reconcile runs. Calls made for a resync leave room for those made for a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Priority {
    Change,
    Routine,
}

tokio::task_local! {
    static PRIORITY: Priority;
}

impl Priority {
    /// The priority of the running reconcile. A command has none, and someone is waiting for it.
    pub(super) fn current() -> Self {
        PRIORITY.try_get().unwrap_or(Self::Change)
    }

    /// Runs `work`, whose cloud calls all get this priority.
    pub(crate) async fn scope<T>(self, work: impl Future<Output = T>) -> T {
        PRIORITY.scope(self, work).await
    }
}
