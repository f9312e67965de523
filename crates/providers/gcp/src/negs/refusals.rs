//! The endpoints that the API would not attach. They are left out for a while, and fail no others.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::Instant;

use super::part::Group;
use crate::api::compute::NetworkEndpoint;
use crate::names::Path;

const LONGEST_DELAY: Duration = Duration::from_mins(5);
/// A new Node's alias range can appear after its first pod, so the first retry comes soon.
const DELAYS: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(2))
    .with_max_delay(LONGEST_DELAY)
    .without_max_times();

#[derive(Clone)]
pub(super) struct Refusal {
    /// What the API said.
    pub(super) message: String,
    pub(super) retry_at: Instant,
    earlier_ones: usize,
}

type ByGroup = HashMap<Path, BTreeMap<NetworkEndpoint, Refusal>>;

#[derive(Default)]
pub(super) struct Refusals(Mutex<ByGroup>);

impl Refusals {
    fn lock(&self) -> MutexGuard<'_, ByGroup> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn note(&self, group: &Path, endpoint: NetworkEndpoint, message: String) {
        let mut all = self.lock();
        let refusals = all.entry(group.clone()).or_default();
        let last = refusals.get(&endpoint);
        let earlier_ones = last.map_or(0, |last| last.earlier_ones + 1);
        let delay = DELAYS.build().nth(earlier_ones).unwrap_or(LONGEST_DELAY);
        let refusal = Refusal {
            message,
            retry_at: Instant::now() + delay,
            earlier_ones,
        };
        refusals.insert(endpoint, refusal);
    }

    pub(super) fn has_any(&self, group: &Path) -> bool {
        self.lock().contains_key(group)
    }

    pub(super) fn forget(&self, group: &Path) {
        self.lock().remove(group);
    }

    /// Takes the endpoints that are not due for another attempt out of `desired`.
    ///
    /// Returns every refusal that stands. One ends when its pod is attached or gone.
    pub(super) fn withhold(
        &self,
        desired: &mut Group,
        existing: Option<&Group>,
    ) -> BTreeMap<NetworkEndpoint, Refusal> {
        let mut all = self.lock();
        let mut refusals = all.remove(&desired.path).unwrap_or_default();
        refusals.retain(|endpoint, _| {
            let is_attached = existing.is_some_and(|group| group.endpoints.contains_key(endpoint));
            desired.endpoints.contains_key(endpoint) && !is_attached
        });
        for (endpoint, refusal) in &refusals {
            if refusal.retry_at > Instant::now() {
                desired.endpoints.remove(endpoint);
            }
        }
        if !refusals.is_empty() {
            all.insert(desired.path.clone(), refusals.clone());
        }
        refusals
    }
}
