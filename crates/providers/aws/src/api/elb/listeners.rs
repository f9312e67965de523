//! Reads listeners, which the API lists for only one load balancer at a time.

use std::collections::{HashMap, HashSet};
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use aws_sdk_elasticloadbalancingv2::types::{Listener, LoadBalancer};
use tokio::time::Instant;
use trimtab_core::cloud::{CloudError, ErrorKind, Priority, SharedReads, optional};

use super::batch_reader::{Batch, BatchReader};
use super::client::{ElbClient, PAGE_SIZE, send};
use crate::api::paging::{Page, all_pages};

pub(super) struct Listeners {
    lists: SharedReads<String, Vec<Listener>>,
    /// The latest list of each NLB.
    listed: Mutex<HashMap<String, Listing>>,
    lists_per_resync: NonZeroUsize,
    by_arn: BatchReader<Listener>,
    /// AWS does not say whether one call may name the listeners of several load balancers.
    refuses_batches: AtomicBool,
}

struct Listing {
    began: Instant,
    arns: Vec<String>,
}

impl Listeners {
    pub(super) fn new(lists_per_resync: NonZeroUsize) -> Self {
        Self {
            lists: SharedReads::default(),
            listed: Mutex::default(),
            lists_per_resync,
            by_arn: BatchReader::default(),
            refuses_batches: AtomicBool::default(),
        }
    }

    fn listed(&self) -> MutexGuard<'_, HashMap<String, Listing>> {
        self.listed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) async fn all(
        &self,
        client: &ElbClient,
        nlb: &str,
        as_of: Instant,
    ) -> Result<Arc<Vec<Listener>>, CloudError> {
        let list = self.list(client, nlb);
        self.lists.get(nlb.to_owned(), as_of, list).await
    }

    pub(super) async fn known(
        &self,
        client: &ElbClient,
        nlb: &str,
        as_of: Instant,
    ) -> Result<Arc<Vec<Listener>>, CloudError> {
        if let Some(arns) = self.arns_to_read(nlb, as_of) {
            let arns = Vec::from_iter(arns.iter().map(String::as_str));
            let describe = |batch| describe(client, batch);
            match self.by_arn.read(&arns, as_of, describe).await {
                Ok(found) if found.iter().all(Option::is_some) => {
                    let found = found.into_iter().flatten().map(Arc::unwrap_or_clone);
                    return Ok(Arc::new(found.collect()));
                }
                // One that has gone may have a successor.
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::Rejected => {
                    self.refuses_batches.store(true, Ordering::Relaxed);
                }
                Err(error) => return Err(error),
            }
        }
        self.all(client, nlb, as_of).await
    }

    /// An NLB that has gone would otherwise keep its turn for ever.
    pub(super) fn forget_all_but(&self, existing: &[LoadBalancer]) {
        let arns: HashSet<_> = existing
            .iter()
            .filter_map(LoadBalancer::load_balancer_arn)
            .collect();
        let mut listed = self.listed();
        for (_, gone) in listed.extract_if(|nlb, _| !arns.contains(nlb.as_str())) {
            gone.arns.iter().for_each(|arn| self.by_arn.forget(arn));
        }
    }

    /// Returns `None` where a list is needed, or it is this NLB's turn for one.
    fn arns_to_read(&self, nlb: &str, as_of: Instant) -> Option<Vec<String>> {
        if !Priority::current().is_routine() || self.refuses_batches.load(Ordering::Relaxed) {
            return None;
        }
        let listed = self.listed();
        let own = listed.get(nlb)?;
        // The oldest lists go first, and those that this resync has renewed have had their turn.
        let is_ahead = |other: &&Listing| other.began < own.began || other.began >= as_of;
        let ahead = listed.values().filter(is_ahead).count();
        (ahead >= self.lists_per_resync.get()).then(|| own.arns.clone())
    }

    async fn list(&self, client: &ElbClient, nlb: &str) -> Result<Vec<Listener>, CloudError> {
        let began = Instant::now();
        let request = client.sdk.describe_listeners();
        let request = request.load_balancer_arn(nlb).page_size(PAGE_SIZE);
        let all = all_pages(|marker| async {
            let request = request.clone().set_marker(marker);
            let reply = send!(client, "DescribeListeners", request).await?;
            Page::new(reply.listeners, reply.next_marker)
        });
        let all = optional(all.await)?.unwrap_or_default();
        self.note_list(nlb, &all, began);
        Ok(all)
    }

    fn note_list(&self, nlb: &str, listeners: &[Listener], began: Instant) {
        let listeners = with_arns(listeners.to_vec());
        let arns = Vec::from_iter(listeners.iter().map(|(arn, _)| arn.clone()));
        self.by_arn.offer(listeners, began);
        self.by_arn.expect(&arns);

        let mut listed = self.listed();
        for gone in listed.remove(nlb).into_iter().flat_map(|old| old.arns) {
            if !arns.contains(&gone) {
                self.by_arn.forget(&gone);
            }
        }
        if !arns.is_empty() {
            listed.insert(nlb.to_owned(), Listing { began, arns });
        }
    }
}

async fn describe(client: &ElbClient, arns: Vec<String>) -> Result<Batch<Listener>, CloudError> {
    let request = client.sdk.describe_listeners();
    let request = request.set_listener_arns(Some(arns));
    let Some(reply) = optional(send!(client, "DescribeListeners", request).await)? else {
        return Ok(None);
    };
    Ok(Some(with_arns(Page::new(reply.listeners, None)?.items)))
}

fn with_arns(listeners: Vec<Listener>) -> Vec<(String, Listener)> {
    let with_arn = |listener: Listener| Some((listener.listener_arn.clone()?, listener));
    listeners.into_iter().filter_map(with_arn).collect()
}
