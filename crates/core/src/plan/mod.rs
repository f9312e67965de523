//! The steps from what exists to what is wanted. Pure, and ignorant of Services.

mod decide;
mod display;
mod order;
pub(crate) mod outline;
pub(crate) mod retention;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use crate::ownership::{Desired, Observed, Ownership};
use crate::resource::{Change, Key, Resource};

/// Indexes into [`Plan::existing`].
pub(crate) type FoundIndex = usize;
/// Indexes into [`Plan::steps`].
pub(crate) type StepIndex = usize;

#[derive(Debug)]
pub(crate) struct Plan<R> {
    pub(crate) existing: Vec<Observed<R>>,
    /// The wanted resources that need not be created, as they are now. Links bind to them.
    pub(crate) standing: BTreeMap<Key, Observed<R>>,
    pub(crate) steps: Vec<Step<R>>,
    pub(crate) unlisted: Unlisted,
}

#[derive(Debug)]
pub(crate) struct Step<R> {
    pub(crate) action: Action<R>,
    /// It starts only when all of these have succeeded.
    pub(crate) after: BTreeSet<StepIndex>,
}

#[derive(Debug)]
pub(crate) enum Action<R> {
    Create {
        desired: Desired<R>,
        replaces: Option<Replacement>,
    },
    Update {
        existing: FoundIndex,
        desired: Desired<R>,
        differences: Vec<Difference>,
    },
    Delete {
        existing: FoundIndex,
        /// The steps that cannot run while it exists. If one of them fails, it is put back.
        makes_way_for: BTreeSet<StepIndex>,
    },
}

#[derive(Debug)]
pub(crate) struct Replacement {
    pub(crate) existing: FoundIndex,
    /// Empty if it must go only because something that it holds must.
    pub(crate) differences: Vec<Difference>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Difference {
    pub(crate) field: &'static str,
    pub(crate) old: Option<String>,
    /// `None`: known after apply.
    pub(crate) new: Option<String>,
    pub(crate) change: Change,
}

/// What becomes of existing resources that are not among the wanted ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unlisted {
    Delete,
    /// They stay, unless they are in the way.
    Keep,
}

impl<R> Step<R> {
    fn follows_backends(&self) -> bool {
        matches!(&self.action, Action::Update { differences, .. } if differences.iter().all(|it| it.change == Change::Backends))
    }
}

impl<R: Resource> Plan<R> {
    /// Of several existing resources with one key, an earlier one is kept in preference.
    pub(crate) fn new(
        existing: Vec<Observed<R>>,
        desired: Vec<Desired<R>>,
        unlisted: Unlisted,
    ) -> Self {
        let decisions = decide::decide(&existing, order::links_first(desired));
        let standing = decisions.standing(&existing);
        let steps = order::steps(&existing, decisions, unlisted);
        Self {
            existing,
            standing,
            steps,
            unlisted,
        }
    }

    /// Leaves everything as it is.
    pub(crate) fn idle(existing: Vec<Observed<R>>) -> Self {
        Self::new(existing, Vec::new(), Unlisted::Keep)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// Whether it only follows backends or clears away shared resources.
    pub(crate) fn is_routine(&self) -> bool {
        self.steps.iter().all(|step| match &step.action {
            Action::Create { .. } | Action::Update { .. } => step.follows_backends(),
            Action::Delete { existing, .. } => {
                self.existing[*existing].ownership == Ownership::Shared
            }
        })
    }

    /// Lets nothing go before everything else has succeeded. For resources without claims.
    pub(crate) fn delete_last(&mut self) {
        let is_delete = |step: &Step<R>| matches!(step.action, Action::Delete { .. });
        let puts: Vec<_> = (0..self.steps.len())
            .filter(|step| !is_delete(&self.steps[*step]))
            .collect();
        self.steps
            .iter_mut()
            .filter(|step| is_delete(step))
            .for_each(|step| step.after.extend(&puts));
    }

    /// Drops every step but those that follow backends.
    pub(crate) fn freeze(&mut self) {
        self.steps.retain(Step::follows_backends);
        self.steps.iter_mut().for_each(|step| step.after.clear());
    }

    pub(crate) fn creates(&self) -> bool {
        self.steps
            .iter()
            .any(|step| matches!(step.action, Action::Create { .. }))
    }

    /// The shared resources that it relies on, and those that it deletes.
    pub(crate) fn shared_keys(&self) -> (Vec<Key>, Vec<Key>) {
        let standing = self
            .standing
            .iter()
            .filter(|(_, found)| found.ownership == Ownership::Shared);
        let mut used: Vec<_> = standing.map(|(key, _)| key.clone()).collect();
        let mut deleted = Vec::new();
        for step in &self.steps {
            match &step.action {
                Action::Create { desired, .. } if desired.ownership == Ownership::Shared => {
                    used.push(desired.resource.key());
                }
                Action::Delete { existing, .. } => {
                    let found = &self.existing[*existing];
                    deleted.extend(
                        (found.ownership == Ownership::Shared).then(|| found.resource.key()),
                    );
                }
                Action::Create { .. } | Action::Update { .. } => {}
            }
        }
        (used, deleted)
    }
}

/// `roots`, and everything among `all` that they link to, however indirectly.
pub(crate) fn with_links<'a, R: Resource>(
    mut roots: Vec<&'a Observed<R>>,
    all: &'a [Observed<R>],
) -> Vec<&'a Observed<R>> {
    let mut seen: BTreeSet<Key> = roots.iter().map(|found| found.resource.key()).collect();
    let mut next = 0;
    while let Some(found) = roots.get(next) {
        for link in found.resource.links() {
            if seen.insert(link.target.clone()) {
                roots.extend(all.iter().find(|other| other.resource.key() == link.target));
            }
        }
        next += 1;
    }
    roots
}
