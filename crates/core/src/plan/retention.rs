//! Decides which resources outlive their object, and marks them so.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::ownership::{DeletionPolicy, Ownership, Retention};
use crate::model::resource::{Key, Resource};
use crate::model::state::{Desired, Observed, with_links};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    pub(crate) explicit: Option<DeletionPolicy>,
    pub(crate) default: DeletionPolicy,
}

/// A list of desired resources, to which no key is added twice.
pub(crate) struct DesiredList<'a, R> {
    resources: &'a mut Vec<Desired<R>>,
    keys: BTreeSet<Key>,
}

impl<'a, R: Resource> DesiredList<'a, R> {
    pub(crate) fn new(resources: &'a mut Vec<Desired<R>>) -> Self {
        let keys = resources
            .iter()
            .map(|desired| desired.resource.key())
            .collect();
        Self { resources, keys }
    }

    pub(crate) fn contains(&self, observed: &Observed<R>) -> bool {
        self.keys.contains(&observed.resource.key())
    }

    fn add(&mut self, observed: &Observed<R>, ownership: Ownership) {
        if self.keys.insert(observed.resource.key()) {
            let resource = observed.resource.clone();
            self.resources.push(Desired {
                resource,
                ownership,
            });
        }
    }

    /// Adds a resource just as it is, with all that it needs.
    pub(crate) fn keep(&mut self, kept: &Observed<R>, all: &[Observed<R>]) {
        for needed in with_links(vec![kept], all) {
            self.add(needed, needed.ownership);
        }
    }

    /// Teardown takes away the proof that an unmarked address is the object's. So the address is
    /// marked first, with what it needs, and goes in the next reconcile: a crash leaks nothing.
    pub(crate) fn mark_before_deleting(&mut self, all: &[Observed<R>]) {
        for observed in all {
            let is_unmarked_address =
                observed.ownership.is_adoptable() && observed.resource.traffic().reserves();
            if !is_unmarked_address || self.contains(observed) {
                continue;
            }
            for needed in with_links(vec![observed], all) {
                let ownership = match needed.ownership {
                    Ownership::Adoptable => Ownership::Owned(Retention::None),
                    other => other,
                };
                self.add(needed, ownership);
            }
        }
    }
}

impl Policy {
    fn retention<R: Resource>(self, resource: &R, observed: Option<&Observed<R>>) -> Retention {
        let marked = observed.map_or(Retention::None, |observed| observed.ownership.retention());
        if marked == Retention::Pinned || observed.is_some_and(|observed| observed.named) {
            return Retention::Pinned;
        }
        let retains = self.explicit.unwrap_or(self.default) == DeletionPolicy::Retain;
        if self.explicit == Some(DeletionPolicy::Delete) {
            Retention::None
        } else if retains && resource.traffic().can_be_retained() {
            Retention::Policy
        } else {
            marked
        }
    }

    /// While all else is frozen, this marks what has come to need retention. It clears no mark.
    pub(crate) fn protect<R: Resource>(self, all: &[Observed<R>], desired: &mut Vec<Desired<R>>) {
        let mut desired = DesiredList::new(desired);
        for observed in all {
            let Ownership::Owned(marked) = observed.ownership else {
                continue;
            };
            let retention = self.retention(&observed.resource, Some(observed));
            if retention != marked && retention != Retention::None {
                desired.add(observed, Ownership::Owned(retention));
            }
        }
    }

    /// Sets the retention of what is desired, and adds what is not desired but has to stay.
    pub(crate) fn apply<R: Resource>(self, all: &[Observed<R>], desired: &mut Vec<Desired<R>>) {
        let own = || all.iter().filter(|observed| observed.ownership.is_own());
        let mut first_by_key = BTreeMap::new();
        for observed in own() {
            first_by_key
                .entry(observed.resource.key())
                .or_insert(observed);
        }
        for desired in desired.iter_mut() {
            if desired.ownership.is_own() {
                let observed = first_by_key.get(&desired.resource.key()).copied();
                desired.ownership = Ownership::Owned(self.retention(&desired.resource, observed));
            }
        }

        let mut desired = DesiredList::new(desired);
        for observed in own() {
            let retention = if observed.is_needed_by_others() {
                Retention::Pinned
            } else {
                self.retention(&observed.resource, Some(observed))
            };
            if retention == Retention::None || desired.contains(observed) {
                continue;
            }
            for needed in with_links(vec![observed], all) {
                let ownership = needed.ownership;
                if ownership.is_own() && ownership.retention() != Retention::Pinned {
                    desired.add(needed, Ownership::Owned(retention));
                } else {
                    desired.add(needed, ownership);
                }
            }
        }
    }
}
