//! Decides for each desired resource whether to keep, update, replace or create it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::index::{Index, ObservedIndex};
use crate::model::field::{Change, Difference, FieldValue};
use crate::model::ownership::{Ownership, Retention};
use crate::model::resource::{Key, Resource};
use crate::model::state::{Desired, Observed};

pub(super) struct Decisions<R> {
    pub(super) all: Vec<(Desired<R>, Decision)>,
    /// The observed resources that are kept or updated.
    pub(super) survivors: BTreeSet<ObservedIndex>,
    /// The observed resources that must be gone before some desired one can be made or changed.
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
    fn survivor(&self) -> Option<ObservedIndex> {
        match self {
            Self::Keep(index) | Self::Update(index, _) => Some(*index),
            Self::Borrow | Self::Create | Self::Replace(..) => None,
        }
    }
}

impl<R: Resource> Decisions<R> {
    /// Each of `desired` must stand after those that it links to.
    pub(super) fn new(observed: &Index<'_, R>, desired: &[Desired<R>]) -> Self {
        // Removing what is in the way can turn a keep into a replace, which can be in the way in
        // turn.
        let mut in_the_way = BTreeSet::new();
        loop {
            let decisions = Self::assuming(observed, desired, in_the_way);
            let mut more = BTreeSet::new();
            for (desired, decision) in &decisions.all {
                more.extend(decisions.blockers(observed, desired, decision));
            }
            for blocker in &decisions.in_the_way {
                more.extend(observed.holders(observed.key(*blocker)));
            }
            more.retain(|blocker| observed.all[*blocker].may_be_deleted());
            if more.is_subset(&decisions.in_the_way) {
                return decisions;
            }
            in_the_way = &decisions.in_the_way | &more;
        }
    }

    fn assuming(
        observed: &Index<'_, R>,
        all_desired: &[Desired<R>],
        in_the_way: BTreeSet<ObservedIndex>,
    ) -> Self {
        let mut planned: BTreeMap<Key, R> = BTreeMap::new();
        let mut all = Vec::new();
        let mut survivors = BTreeSet::new();
        for mut desired in all_desired.iter().cloned() {
            for link in desired.resource.links() {
                if let Some(target) = planned.get(&link.target) {
                    desired.resource.bind(target);
                }
            }
            let decision = decide(observed, &desired, &in_the_way);
            let outcome = match decision.survivor() {
                Some(survivor) => &observed.all[survivor].resource,
                None => &desired.resource,
            };
            planned.insert(desired.resource.key(), outcome.clone());
            survivors.extend(decision.survivor());
            all.push((desired, decision));
        }
        Self {
            all,
            survivors,
            in_the_way,
        }
    }

    /// The observed resources beside which a decision cannot be carried out.
    pub(super) fn blockers(
        &self,
        observed: &Index<'_, R>,
        desired: &Desired<R>,
        decision: &Decision,
    ) -> Vec<ObservedIndex> {
        let mut blockers = Vec::new();
        match decision {
            Decision::Borrow | Decision::Keep(_) => return blockers,
            Decision::Update(_, differences) if needs(differences, Change::WhileUnused) => {
                blockers.extend(observed.holders(&desired.resource.key()));
            }
            Decision::Create | Decision::Update(..) | Decision::Replace(..) => {}
        }
        for claim in desired.resource.claims() {
            let claimants = observed.with_claim(&claim).iter();
            blockers.extend(claimants.filter(|claimant| !self.survivors.contains(claimant)));
        }
        blockers
    }

    /// The desired resources that need not be created, as they are now.
    pub(super) fn standing(&self, observed: &[Observed<R>]) -> BTreeMap<Key, Arc<Observed<R>>> {
        let mut standing = BTreeMap::new();
        for (desired, decision) in &self.all {
            let resource = match decision {
                Decision::Borrow => Observed::new(desired.resource.clone(), Ownership::Borrowed),
                Decision::Keep(index) | Decision::Update(index, _) => observed[*index].clone(),
                Decision::Create | Decision::Replace(..) => continue,
            };
            standing.insert(resource.resource.key(), Arc::new(resource));
        }
        standing
    }
}

fn needs(differences: &[Difference], change: Change) -> bool {
    differences
        .iter()
        .any(|difference| difference.change == change)
}

/// Keeps the first observed resource that can be kept, and otherwise replaces the first of all.
fn decide<R: Resource>(
    observed: &Index<'_, R>,
    desired: &Desired<R>,
    in_the_way: &BTreeSet<ObservedIndex>,
) -> Decision {
    if desired.ownership == Ownership::Borrowed {
        return Decision::Borrow;
    }
    let mut replacement = None;
    for &index in observed.with_key(&desired.resource.key()) {
        let candidate = &observed.all[index];
        if candidate.ownership == Ownership::Borrowed {
            continue;
        }
        let differences = differences(candidate, desired);
        if in_the_way.contains(&index) || needs(&differences, Change::Replace) {
            replacement.get_or_insert(Decision::Replace(index, differences));
        } else if differences.is_empty() {
            return Decision::Keep(index);
        } else {
            return Decision::Update(index, differences);
        }
    }
    replacement.unwrap_or(Decision::Create)
}

fn differences<R: Resource>(observed: &Observed<R>, desired: &Desired<R>) -> Vec<Difference> {
    let mut differences =
        Difference::between(&observed.resource.fields(), desired.resource.fields());
    if observed.ownership != desired.ownership {
        differences.push(Difference {
            field: "mark",
            old: FieldValue::Scalar(mark_text(observed.ownership).to_owned()),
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
