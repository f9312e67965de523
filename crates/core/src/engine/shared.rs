//! What the workers of all reconcilers share.

use std::sync::Arc;

use tokio::sync::{Semaphore, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::gates::Gates;
use super::settings::Settings;
use super::shared_use::SharedUse;
use crate::k8s::cluster::Cluster;
use crate::keyed_locks::KeyedLocks;
use crate::metrics::Metrics;

/// The other objects wait for their turn, where they take no memory and an edit still wakes them.
const RESYNCS_AT_ONCE: usize = 16;
/// Reports of progress can wait, so they leave most calls to Kubernetes to the work itself.
const PROGRESS_REPORTS_AT_ONCE: usize = 2;

pub(super) struct Shared {
    pub(super) settings: Settings,
    pub(super) cluster: Arc<Cluster>,
    pub(super) metrics: Metrics,
    pub(super) locks: KeyedLocks,
    pub(super) shared_use: SharedUse,
    pub(super) gates: Gates,
    /// When the latest resync began. All of its reconciles share one read of the cloud.
    pub(super) resyncs: watch::Sender<Instant>,
    pub(super) resync_turns: Arc<Semaphore>,
    pub(super) progress_turns: Semaphore,
    pub(super) stop: CancellationToken,
}

impl Shared {
    pub(super) fn new(
        settings: Settings,
        cluster: Arc<Cluster>,
        metrics: Metrics,
        stop: CancellationToken,
    ) -> Self {
        Self {
            settings,
            cluster,
            metrics,
            locks: KeyedLocks::default(),
            shared_use: SharedUse::default(),
            gates: Gates::default(),
            resyncs: watch::Sender::new(Instant::now()),
            resync_turns: Arc::new(Semaphore::new(RESYNCS_AT_ONCE)),
            progress_turns: Semaphore::new(PROGRESS_REPORTS_AT_ONCE),
            stop,
        }
    }
}
