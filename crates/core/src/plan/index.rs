//! Look-ups among the observed resources, built once so that a plan's cost is linear in its size.

use std::collections::BTreeMap;

use crate::model::resource::{Key, Resource};
use crate::model::state::Observed;

/// A position among the observed resources of a plan.
pub(crate) type ObservedIndex = usize;

pub(super) struct Index<'a, R> {
    pub(super) all: &'a [Observed<R>],
    keys: Vec<Key>,
    by_key: BTreeMap<Key, Vec<ObservedIndex>>,
    by_held_key: BTreeMap<Key, Vec<ObservedIndex>>,
    by_claim: BTreeMap<String, Vec<ObservedIndex>>,
}

impl<'a, R: Resource> Index<'a, R> {
    pub(super) fn new(all: &'a [Observed<R>]) -> Self {
        let mut index = Self {
            all,
            keys: Vec::new(),
            by_key: BTreeMap::new(),
            by_held_key: BTreeMap::new(),
            by_claim: BTreeMap::new(),
        };
        for (position, observed) in all.iter().enumerate() {
            let key = observed.resource.key();
            index.keys.push(key.clone());
            index.by_key.entry(key).or_default().push(position);
            for link in observed.resource.links() {
                if link.holds {
                    let holders = index.by_held_key.entry(link.target).or_default();
                    holders.push(position);
                }
            }
            for claim in observed.resource.claims() {
                index.by_claim.entry(claim).or_default().push(position);
            }
        }
        index
    }

    pub(super) fn key(&self, position: ObservedIndex) -> &Key {
        &self.keys[position]
    }

    /// The resources that have this key, in the order in which they were observed.
    pub(super) fn with_key(&self, key: &Key) -> &[ObservedIndex] {
        self.by_key.get(key).map_or(&[], Vec::as_slice)
    }

    /// The resources that keep the one with this key from being deleted.
    pub(super) fn holders(&self, key: &Key) -> &[ObservedIndex] {
        self.by_held_key.get(key).map_or(&[], Vec::as_slice)
    }

    pub(super) fn with_claim(&self, claim: &str) -> &[ObservedIndex] {
        self.by_claim.get(claim).map_or(&[], Vec::as_slice)
    }
}
