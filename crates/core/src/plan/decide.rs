//! Decides for each wanted resource: keep, update, replace or create.

use std::collections::{BTreeMap, BTreeSet};

use super::ObservedIndex;
use crate::model::field::{Change, Difference, FieldValue};
use crate::model::ownership::{Ownership, Retention};
use crate::model::resource::{Key, Resource};
use crate::model::state::{Desired, Observed};

pub(super) struct Decisions<R> {
    pub(super) decisions: Vec<(Desired<R>, Decision)>,
    /// Existing resources that must be gone before some wanted one can be made or changed.
    pub(super) in_the_way: BTreeSet<ObservedIndex>,
}

pub(super) enum Decision {
    Borrow,
    Create,
    Keep(ObservedIndex),
    Update(ObservedIndex, Vec<Difference>),
    Replace(ObservedIndex, Vec<Difference>),
}

impl Decision {
    pub(super) fn survivor(&self) -> Option<ObservedIndex> {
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
    let mut in_the_way = BTreeSet::<ObservedIndex>::new();
    loop {
        let decisions = decisions(existing, &desired, &in_the_way);
        let survivors = decisions
            .iter()
            .filter_map(|(_, decision)| decision.survivor())
            .collect();
        let mut more: BTreeSet<_> = decisions
            .iter()
            .flat_map(|(desired, decision)| blockers(existing, &survivors, desired, decision))
            .collect();
        for index in &in_the_way {
            more.extend(holders(existing, &existing[*index].resource.key()));
        }
        more.retain(|index| existing[*index].may_be_deleted());
        if more.is_subset(&in_the_way) {
            return Decisions {
                decisions,
                in_the_way,
            };
        }
        in_the_way.extend(more);
    }
}

fn decisions<R: Resource>(
    existing: &[Observed<R>],
    all_wanted: &[Desired<R>],
    in_the_way: &BTreeSet<ObservedIndex>,
) -> Vec<(Desired<R>, Decision)> {
    let mut planned: BTreeMap<Key, R> = BTreeMap::new();
    let decision_on = |desired: &Desired<R>| {
        let mut desired = desired.clone();
        for link in desired.resource.links() {
            if let Some(target) = planned.get(&link.target) {
                desired.resource.bind(target);
            }
        }
        let decision = decision(existing, &desired, in_the_way);
        let outcome = decision
            .survivor()
            .map_or(&desired.resource, |index| &existing[index].resource);
        planned.insert(desired.resource.key(), outcome.clone());
        (desired, decision)
    };
    all_wanted.iter().map(decision_on).collect()
}

fn decision<R: Resource>(
    existing: &[Observed<R>],
    desired: &Desired<R>,
    in_the_way: &BTreeSet<ObservedIndex>,
) -> Decision {
    if desired.ownership == Ownership::Borrowed {
        return Decision::Borrow;
    }
    let key = desired.resource.key();
    let mut fallback = Decision::Create;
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
            (false, _) if differences.is_empty() => return Decision::Keep(index),
            (false, _) => return Decision::Update(index, differences),
            (true, Decision::Create) => fallback = Decision::Replace(index, differences),
            (true, _) => {}
        }
    }
    fallback
}

fn differences<R: Resource>(found: &Observed<R>, desired: &Desired<R>) -> Vec<Difference> {
    let mut differences = Difference::between(&found.resource.fields(), desired.resource.fields());
    if found.ownership != desired.ownership {
        differences.push(Difference {
            field: "mark",
            old: FieldValue::Scalar(mark_text(found.ownership).to_owned()),
            new: FieldValue::Scalar(mark_text(desired.ownership).to_owned()),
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

/// The existing resources that this decision cannot be carried out beside.
pub(super) fn blockers<R: Resource>(
    existing: &[Observed<R>],
    survivors: &BTreeSet<ObservedIndex>,
    desired: &Desired<R>,
    decision: &Decision,
) -> Vec<ObservedIndex> {
    let mut blockers = Vec::new();
    match decision {
        Decision::Borrow | Decision::Keep(_) => return blockers,
        Decision::Update(_, differences) => {
            if differences
                .iter()
                .any(|difference| difference.change == Change::WhileUnused)
            {
                blockers.extend(holders(existing, &desired.resource.key()));
            }
        }
        Decision::Create | Decision::Replace(..) => {}
    }
    let claims = desired.resource.claims();
    let clashes = |index: &ObservedIndex| {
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

pub(super) fn holders<R: Resource>(existing: &[Observed<R>], key: &Key) -> Vec<ObservedIndex> {
    let holds = |index: &ObservedIndex| {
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
        let stands = |(desired, decision): &(Desired<R>, Decision)| match decision {
            Decision::Borrow => Some(Observed::new(desired.resource.clone(), Ownership::Borrowed)),
            _ => decision.survivor().map(|index| existing[index].clone()),
        };
        self.decisions
            .iter()
            .filter_map(stands)
            .map(|found| (found.resource.key(), found))
            .collect()
    }
}
