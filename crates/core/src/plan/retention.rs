//! Decides which resources outlive their Service, and marks them so.

use crate::model::ownership::{DeletionPolicy, Ownership, Retention};
use crate::model::resource::Resource;
use crate::model::state::{Desired, Observed, with_links};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    pub(crate) explicit: Option<DeletionPolicy>,
    pub(crate) default: DeletionPolicy,
}

impl Policy {
    fn retention<R: Resource>(self, resource: &R, found: Option<&Observed<R>>) -> Retention {
        let marked = found.map_or(Retention::None, |found| found.ownership.retention());
        if marked == Retention::Pinned || found.is_some_and(|found| found.named) {
            return Retention::Pinned;
        }
        let can_be_retained = resource.traffic().can_be_retained();
        match (self.explicit, self.default) {
            (Some(DeletionPolicy::Delete), _) => Retention::None,
            (Some(DeletionPolicy::Retain), _) | (None, DeletionPolicy::Retain)
                if can_be_retained =>
            {
                Retention::Policy
            }
            _ => marked,
        }
    }

    /// While all else is frozen: marks what has come to need retention, and clears no mark.
    pub(crate) fn protect<R: Resource>(
        self,
        existing: &[Observed<R>],
        desired: &mut Vec<Desired<R>>,
    ) {
        for found in existing {
            let Ownership::Owned(marked) = found.ownership else {
                continue;
            };
            let retention = self.retention(&found.resource, Some(found));
            if retention != marked && retention != Retention::None && !is_listed(desired, found) {
                desired.push(Desired {
                    resource: found.resource.clone(),
                    ownership: Ownership::Owned(retention),
                });
            }
        }
    }

    /// Sets the retention of what is wanted, and adds what is not wanted but has to stay.
    pub(crate) fn apply<R: Resource>(
        self,
        existing: &[Observed<R>],
        desired: &mut Vec<Desired<R>>,
    ) {
        let own = || existing.iter().filter(|found| found.ownership.is_own());
        for desired in desired
            .iter_mut()
            .filter(|desired| desired.ownership.is_own())
        {
            let found = own().find(|found| found.resource.key() == desired.resource.key());
            desired.ownership = Ownership::Owned(self.retention(&desired.resource, found));
        }
        for found in own() {
            let retention = if found.is_needed_by_others() {
                Retention::Pinned
            } else {
                self.retention(&found.resource, Some(found))
            };
            if retention == Retention::None || is_listed(desired, found) {
                continue;
            }
            for needed in with_links(vec![found], existing) {
                if !is_listed(desired, needed) {
                    let mut kept = Desired::from(needed);
                    if kept.ownership.is_own() && kept.ownership.retention() != Retention::Pinned {
                        kept.ownership = Ownership::Owned(retention);
                    }
                    desired.push(kept);
                }
            }
        }
    }
}

/// Adds a resource to `desired` just as it is, with all that it needs.
pub(crate) fn keep<R: Resource>(
    found: &Observed<R>,
    existing: &[Observed<R>],
    desired: &mut Vec<Desired<R>>,
) {
    for needed in with_links(vec![found], existing) {
        if !is_listed(desired, needed) {
            desired.push(needed.into());
        }
    }
}

pub(crate) fn is_listed<R: Resource>(desired: &[Desired<R>], found: &Observed<R>) -> bool {
    desired
        .iter()
        .any(|desired| desired.resource.key() == found.resource.key())
}

/// Teardown takes away the proof that an unmarked address is the Service's. So the address is
/// marked first, with what it needs, and goes in the next pass: a crash in between leaks nothing.
pub(crate) fn mark_before_deleting<R: Resource>(
    existing: &[Observed<R>],
    desired: &mut Vec<Desired<R>>,
) {
    for found in existing
        .iter()
        .filter(|found| found.ownership == Ownership::Adoptable)
    {
        if found.resource.traffic().reserves() && !is_listed(desired, found) {
            for needed in with_links(vec![found], existing) {
                let owned = || Desired::owned(needed.resource.clone());
                let kept = if needed.ownership == Ownership::Adoptable {
                    owned()
                } else {
                    needed.into()
                };
                desired.extend((!is_listed(desired, needed)).then_some(kept));
            }
        }
    }
}
