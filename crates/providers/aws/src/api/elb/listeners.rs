//! Reads listeners, which the API lists for only one load balancer at a time.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use aws_sdk_elasticloadbalancingv2::types::Listener;
use tokio::time::Instant;
use trimtab_core::cloud::{CloudError, ErrorKind, Priority, SharedReads, optional};

use super::batch_reader::{Batch, BatchReader};
use super::client::{ElbClient, PAGE_SIZE, send};
use super::load_balancers::LoadBalancers;
use super::rota::Rota;
use crate::api::paging::{Page, all_pages};

pub(super) struct Listeners {
    lists: SharedReads<String, Vec<Listener>>,
    known: Mutex<Known>,
    by_arn: BatchReader<Listener>,
    /// AWS does not say whether one call may name the listeners of several load balancers.
    refuses_batches: AtomicBool,
}

struct Known {
    /// The ARNs in the latest list of each NLB that has listeners.
    listeners: HashMap<String, Vec<String>>,
    rota: Rota,
}

impl Listeners {
    pub(super) fn new(lists_per_resync: NonZeroUsize) -> Self {
        let known = Known {
            listeners: HashMap::new(),
            rota: Rota::new(lists_per_resync),
        };
        Self {
            lists: SharedReads::default(),
            known: Mutex::new(known),
            by_arn: BatchReader::default(),
            refuses_batches: AtomicBool::default(),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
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

    pub(super) fn forget_all_but(&self, existing: &LoadBalancers) {
        let exists = |nlb: &str| existing.get(nlb).is_some();
        let mut known = self.lock();
        known.rota.retain(exists);
        for (_, gone) in known.listeners.extract_if(|nlb, _| !exists(nlb)) {
            gone.iter().for_each(|arn| self.by_arn.forget(arn));
        }
    }

    /// Returns `None` where a list is needed, or it is this NLB's turn for one.
    fn arns_to_read(&self, nlb: &str, as_of: Instant) -> Option<Vec<String>> {
        let mut known = self.lock();
        let is_due = known.rota.is_due(nlb, Priority::current(), as_of);
        if is_due || self.refuses_batches.load(Ordering::Relaxed) {
            return None;
        }
        known.listeners.get(nlb).cloned()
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

        let mut known = self.lock();
        known.rota.note_list(nlb, began);
        for gone in known.listeners.remove(nlb).unwrap_or_default() {
            if !arns.contains(&gone) {
                self.by_arn.forget(&gone);
            }
        }
        if !arns.is_empty() {
            known.listeners.insert(nlb.to_owned(), arns);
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
