//! Decides for each wanted resource: keep, update, replace or create.

use std::collections::{BTreeMap, BTreeSet};

use super::{Difference, FoundIndex};
use crate::ownership::{Found, Ownership, Retention, Wanted};
use crate::resource::{Change, Key, Resource};

pub(super) struct Decisions<R> {
    pub(super) verdicts: Vec<(Wanted<R>, Verdict)>,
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
pub(super) fn decide<R: Resource>(existing: &[Found<R>], wanted: Vec<Wanted<R>>) -> Decisions<R> {
    // Removing what is in the way can turn a keep into a replace, which can be in the way in turn.
    let mut in_the_way = BTreeSet::<FoundIndex>::new();
    loop {
        let verdicts = verdicts(existing, &wanted, &in_the_way);
        let survivors = verdicts.iter().filter_map(|(_, verdict)| verdict.survivor()).collect();
        let mut more: BTreeSet<_> = verdicts
            .iter()
            .flat_map(|(wanted, verdict)| blockers(existing, &survivors, wanted, verdict))
            .collect();
        for index in &in_the_way {
            more.extend(holders(existing, &existing[*index].resource.key()));
        }
        more.retain(|index| existing[*index].may_be_deleted());
        if more.is_subset(&in_the_way) {
            return Decisions { verdicts, in_the_way };
        }
        in_the_way.extend(more);
    }
}

fn verdicts<R: Resource>(
    existing: &[Found<R>],
    all_wanted: &[Wanted<R>],
    in_the_way: &BTreeSet<FoundIndex>,
) -> Vec<(Wanted<R>, Verdict)> {
    let mut planned: BTreeMap<Key, R> = BTreeMap::new();
    let verdict_on = |wanted: &Wanted<R>| {
        let mut wanted = wanted.clone();
        for link in wanted.resource.links() {
            if let Some(target) = planned.get(&link.target) {
                wanted.resource.bind(target);
            }
        }
        let verdict = verdict(existing, &wanted, in_the_way);
        let outcome =
            verdict.survivor().map_or(&wanted.resource, |index| &existing[index].resource);
        planned.insert(wanted.resource.key(), outcome.clone());
        (wanted, verdict)
    };
    all_wanted.iter().map(verdict_on).collect()
}

fn verdict<R: Resource>(
    existing: &[Found<R>],
    wanted: &Wanted<R>,
    in_the_way: &BTreeSet<FoundIndex>,
) -> Verdict {
    if wanted.ownership == Ownership::Borrowed {
        return Verdict::Borrow;
    }
    let key = wanted.resource.key();
    let mut fallback = Verdict::Create;
    for (index, found) in existing.iter().enumerate() {
        if found.ownership == Ownership::Borrowed || found.resource.key() != key {
            continue;
        }
        let differences = differences(found, wanted);
        let must_go = in_the_way.contains(&index)
            || differences.iter().any(|difference| difference.change == Change::Replace);
        match (must_go, &fallback) {
            (false, _) if differences.is_empty() => return Verdict::Keep(index),
            (false, _) => return Verdict::Update(index, differences),
            (true, Verdict::Create) => fallback = Verdict::Replace(index, differences),
            (true, _) => {}
        }
    }
    fallback
}

fn differences<R: Resource>(found: &Found<R>, wanted: &Wanted<R>) -> Vec<Difference> {
    let pairs = found.resource.fields().into_iter().zip(wanted.resource.fields());
    let mut differences: Vec<_> = pairs
        .filter(|(old, new)| old.value != new.value)
        .map(|(old, new)| Difference {
            field: new.name,
            old: old.value,
            new: new.value,
            change: new.change,
        })
        .collect();
    if found.ownership != wanted.ownership {
        differences.push(Difference {
            field: "mark",
            old: Some(mark_text(found.ownership).to_owned()),
            new: Some(mark_text(wanted.ownership).to_owned()),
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
    existing: &[Found<R>],
    survivors: &BTreeSet<FoundIndex>,
    wanted: &Wanted<R>,
    verdict: &Verdict,
) -> Vec<FoundIndex> {
    let mut blockers = Vec::new();
    match verdict {
        Verdict::Borrow | Verdict::Keep(_) => return blockers,
        Verdict::Update(_, differences) => {
            if differences.iter().any(|difference| difference.change == Change::WhileUnused) {
                blockers.extend(holders(existing, &wanted.resource.key()));
            }
        }
        Verdict::Create | Verdict::Replace(..) => {}
    }
    let claims = wanted.resource.claims();
    let clashes = |index: &FoundIndex| {
        !survivors.contains(index)
            && existing[*index].resource.claims().iter().any(|claim| claims.contains(claim))
    };
    blockers.extend((0..existing.len()).filter(clashes));
    blockers
}

pub(super) fn holders<R: Resource>(existing: &[Found<R>], key: &Key) -> Vec<FoundIndex> {
    let holds = |index: &FoundIndex| {
        existing[*index].resource.links().iter().any(|link| link.holds && link.target == *key)
    };
    (0..existing.len()).filter(holds).collect()
}

impl<R: Resource> Decisions<R> {
    pub(super) fn standing(&self, existing: &[Found<R>]) -> BTreeMap<Key, Found<R>> {
        let stands = |(wanted, verdict): &(Wanted<R>, Verdict)| match verdict {
            Verdict::Borrow => Some(Found::new(wanted.resource.clone(), Ownership::Borrowed)),
            _ => verdict.survivor().map(|index| existing[index].clone()),
        };
        self.verdicts.iter().filter_map(stands).map(|found| (found.resource.key(), found)).collect()
    }
}
