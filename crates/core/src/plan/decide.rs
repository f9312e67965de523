//! Decides for each wanted resource: keep, update, replace or create.

use std::collections::{BTreeMap, BTreeSet};

use super::{Difference, FoundIndex};
use crate::ownership::{Desired, Observed, Ownership, Retention};
use crate::resource::{Change, Key, Resource};

pub(super) struct Decisions<R> {
    pub(super) verdicts: Vec<(Desired<R>, Verdict)>,
    /// Existing resources that must be gone before some wanted one can be made or changed.
    pub(super) in_the_way: BTreeSet<FoundIndex>,
}

pub(super) enum Verdict {
    Borrow,
    Create,
    Keep(FoundIndex),
    Update(FoundIndex, Vec<Difference>),
    Replace(FoundIndex, Vec<Difference>),
}

impl Verdict {
    pub(super) fn survivor(&self) -> Option<FoundIndex> {
        match self {
            Self::Keep(index) | Self::Update(index, _) => Some(*index),
            Self::Borrow | Self::Create | Self::Replace(..) => None,
        }
    }
}

/// `wanted` lists links first.
pub(super) fn decide<R: Resource>(
    existing: &[Observed<R>],
    desired: Vec<Desired<R>>,
) -> Decisions<R> {
    // Removing what is in the way can turn a keep into a replace, which can be in the way in turn.
    let mut in_the_way = BTreeSet::<FoundIndex>::new();
    loop {
        let verdicts = verdicts(existing, &desired, &in_the_way);
        let survivors = verdicts
            .iter()
            .filter_map(|(_, verdict)| verdict.survivor())
            .collect();
        let mut more: BTreeSet<_> = verdicts
            .iter()
            .flat_map(|(desired, verdict)| blockers(existing, &survivors, desired, verdict))
            .collect();
        for index in &in_the_way {
            more.extend(holders(existing, &existing[*index].resource.key()));
        }
        more.retain(|index| existing[*index].may_be_deleted());
        if more.is_subset(&in_the_way) {
            return Decisions {
                verdicts,
                in_the_way,
            };
        }
        in_the_way.extend(more);
    }
}

fn verdicts<R: Resource>(
    existing: &[Observed<R>],
    all_wanted: &[Desired<R>],
    in_the_way: &BTreeSet<FoundIndex>,
) -> Vec<(Desired<R>, Verdict)> {
    let mut planned: BTreeMap<Key, R> = BTreeMap::new();
    let verdict_on = |desired: &Desired<R>| {
        let mut desired = desired.clone();
        for link in desired.resource.links() {
            if let Some(target) = planned.get(&link.target) {
                desired.resource.bind(target);
            }
        }
        let verdict = verdict(existing, &desired, in_the_way);
        let outcome = verdict
            .survivor()
            .map_or(&desired.resource, |index| &existing[index].resource);
        planned.insert(desired.resource.key(), outcome.clone());
        (desired, verdict)
    };
    all_wanted.iter().map(verdict_on).collect()
}

fn verdict<R: Resource>(
    existing: &[Observed<R>],
    desired: &Desired<R>,
    in_the_way: &BTreeSet<FoundIndex>,
) -> Verdict {
    if desired.ownership == Ownership::Borrowed {
        return Verdict::Borrow;
    }
    let key = desired.resource.key();
    let mut fallback = Verdict::Create;
    for (index, found) in existing.iter().enumerate() {
        if found.ownership == Ownership::Borrowed || found.resource.key() != key {
            continue;
        }
        let differences = differences(found, desired);
        let must_go = in_the_way.contains(&index)
            || differences
                .iter()
                .any(|difference| difference.change == Change::Replace);
        match (must_go, &fallback) {
            (false, _) if differences.is_empty() => return Verdict::Keep(index),
            (false, _) => return Verdict::Update(index, differences),
            (true, Verdict::Create) => fallback = Verdict::Replace(index, differences),
            (true, _) => {}
        }
    }
    fallback
}

fn differences<R: Resource>(found: &Observed<R>, desired: &Desired<R>) -> Vec<Difference> {
    let pairs = found
        .resource
        .fields()
        .into_iter()
        .zip(desired.resource.fields());
    let mut differences: Vec<_> = pairs
        .filter(|(old, new)| old.value != new.value)
        .map(|(old, new)| Difference {
            field: new.name,
            old: old.value,
            new: new.value,
            change: new.change,
        })
        .collect();
    if found.ownership != desired.ownership {
        differences.push(Difference {
            field: "mark",
            old: Some(mark_text(found.ownership).to_owned()),
            new: Some(mark_text(desired.ownership).to_owned()),
            change: Change::InPlace,
        });
    }
    differences
}

fn mark_text(ownership: Ownership) -> &'static str {
    match ownership {
        Ownership::Owned(Retention::None) => "owned",
        Ownership::Owned(Retention::Policy) => "retained",
        Ownership::Owned(Retention::Pinned) => "never deleted",
        Ownership::Shared => "shared",
        Ownership::Adoptable | Ownership::Borrowed => "none",
    }
}

/// The existing resources that this verdict cannot be carried out beside.
pub(super) fn blockers<R: Resource>(
    existing: &[Observed<R>],
    survivors: &BTreeSet<FoundIndex>,
    desired: &Desired<R>,
    verdict: &Verdict,
) -> Vec<FoundIndex> {
    let mut blockers = Vec::new();
    match verdict {
        Verdict::Borrow | Verdict::Keep(_) => return blockers,
        Verdict::Update(_, differences) => {
            if differences
                .iter()
                .any(|difference| difference.change == Change::WhileUnused)
            {
                blockers.extend(holders(existing, &desired.resource.key()));
            }
        }
        Verdict::Create | Verdict::Replace(..) => {}
    }
    let claims = desired.resource.claims();
    let clashes = |index: &FoundIndex| {
        !survivors.contains(index)
            && existing[*index]
                .resource
                .claims()
                .iter()
                .any(|claim| claims.contains(claim))
    };
    blockers.extend((0..existing.len()).filter(clashes));
    blockers
}

pub(super) fn holders<R: Resource>(existing: &[Observed<R>], key: &Key) -> Vec<FoundIndex> {
    let holds = |index: &FoundIndex| {
        existing[*index]
            .resource
            .links()
            .iter()
            .any(|link| link.holds && link.target == *key)
    };
    (0..existing.len()).filter(holds).collect()
}

impl<R: Resource> Decisions<R> {
    pub(super) fn standing(&self, existing: &[Observed<R>]) -> BTreeMap<Key, Observed<R>> {
        let stands = |(desired, verdict): &(Desired<R>, Verdict)| match verdict {
            Verdict::Borrow => Some(Observed::new(desired.resource.clone(), Ownership::Borrowed)),
            _ => verdict.survivor().map(|index| existing[index].clone()),
        };
        self.verdicts
            .iter()
            .filter_map(stands)
            .map(|found| (found.resource.key(), found))
            .collect()
    }
}
