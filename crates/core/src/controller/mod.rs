//! The running controller: one task for each Service, and what those tasks share.

mod memory;
mod pass;
mod publish;
mod shared_use;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep};
use tokio_util::sync::CancellationToken;

use self::shared_use::SharedUse;
use self::worker::Worker;
use crate::apply::KeyedLocks;
use crate::borrowing::Borrowing;
use crate::cluster::watch::Watches;
use crate::cluster::writer::Writer;
use crate::companion::{Cluster, Runner};
use crate::fence::Fence;
use crate::identity::ClusterId;
use crate::metrics::Metrics;
use crate::provider::Provider;
use crate::request::DeletionPolicy;

/// Keeps a pass that panics every time from spinning.
const PAUSE_AFTER_PANIC: Duration = Duration::from_secs(1);

/// The other Services wait for their turn, where they take no memory and an edit still wakes them.
const RESYNCS_AT_ONCE: usize = 16;

#[derive(Clone, Debug)]
pub struct Settings {
    pub cluster: ClusterId,
    /// The UID of `kube-system`, if it may be read.
    pub system_uid: Option<String>,
    pub default_policy: DeletionPolicy,
    /// Show a condition for each role that a cloud resource has.
    pub show_resources: bool,
    pub borrowing: Borrowing,
    pub paused: bool,
    pub resync: Duration,
}

pub struct Controller<P> {
    provider: Arc<P>,
    settings: Settings,
    watches: Arc<Watches>,
    client: Client,
    writer: Arc<Writer>,
    metrics: Metrics,
    lanes: Arc<KeyedLocks>,
    shared_use: SharedUse,
    /// The start of the latest resync. Its passes all share one read of the cloud.
    resyncs: watch::Sender<Instant>,
    resync_turns: Arc<Semaphore>,
    stop: CancellationToken,
}

impl<P: Provider> Controller<P> {
    pub fn new(
        provider: P,
        settings: Settings,
        client: Client,
        watches: Arc<Watches>,
        fence: Fence,
        metrics: Metrics,
        stop: CancellationToken,
    ) -> Self {
        Self {
            provider: Arc::new(provider),
            settings,
            watches,
            writer: Arc::new(Writer::new(client.clone(), P::PROFILE, fence)),
            client,
            metrics,
            lanes: Arc::default(),
            shared_use: SharedUse::default(),
            resyncs: watch::Sender::new(Instant::now()),
            resync_turns: Arc::new(Semaphore::new(RESYNCS_AT_ONCE)),
            stop,
        }
    }

    fn runner(&self) -> Runner {
        Runner {
            cluster: Cluster::new(self.client.clone(), Arc::clone(&self.writer)),
            settings: self.settings.clone(),
            watches: Arc::clone(&self.watches),
            lanes: Arc::clone(&self.lanes),
            resyncs: self.resyncs.subscribe(),
            rehearsal: None,
            stop: self.stop.clone(),
        }
    }

    /// Returns once `stop` is cancelled and the steps under way have ended. Dropping it ends them.
    pub async fn run(self) {
        let controller = Arc::new(self);
        let Self {
            watches,
            stop,
            settings,
            ..
        } = &*controller;
        if stop.run_until_cancelled(watches.filled()).await.is_none() {
            return;
        }
        controller.metrics.leading();
        let mut resync = interval_at(Instant::now() + settings.resync, settings.resync);
        resync.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut workers = JoinSet::new();
        workers.spawn(Arc::clone(&controller.provider).run_companions(controller.runner()));
        loop {
            let now = Instant::now();
            for slot in watches.claim() {
                if let Some(worker) = Worker::new(Arc::clone(&controller), slot) {
                    workers.spawn(worker.run(now));
                }
            }
            tokio::select! {
                () = stop.cancelled() => break,
                () = watches.arrivals.notified() => {}
                _ = resync.tick() => drop(controller.resyncs.send_replace(Instant::now())),
                Some(ended) = workers.join_next() => {
                    if let Err(error) = ended {
                        tracing::error!("a pass failed unexpectedly and starts over: {error}");
                        sleep(PAUSE_AFTER_PANIC).await;
                    }
                }
            }
        }
        while workers.join_next().await.is_some() {}
    }
}
