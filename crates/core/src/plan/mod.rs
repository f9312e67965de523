//! The steps from what exists to what is wanted. Pure, and ignorant of Services.

mod decide;
mod display;
mod order;
pub(crate) mod outline;
pub(crate) mod retention;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use crate::model::field::{Change, Difference};
use crate::model::ownership::Ownership;
use crate::model::resource::{Key, Resource};
use crate::model::state::{Desired, Observed};

/// Indexes into [`Plan::existing`].
pub(crate) type ObservedIndex = usize;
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
        existing: ObservedIndex,
        desired: Desired<R>,
        differences: Vec<Difference>,
    },
    Delete {
        existing: ObservedIndex,
        /// The steps that cannot run while it exists. If one of them fails, it is put back.
        makes_way_for: BTreeSet<StepIndex>,
    },
}

#[derive(Debug)]
pub(crate) struct Replacement {
    pub(crate) existing: ObservedIndex,
    /// Empty if it must go only because something that it holds must.
    pub(crate) differences: Vec<Difference>,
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

    /// Whether it does nothing but clear away shared resources.
    pub(crate) fn only_clears_shared(&self) -> bool {
        self.steps.iter().all(|step| match &step.action {
            Action::Delete { existing, .. } => self.existing[*existing].ownership.is_shared(),
            Action::Create { .. } | Action::Update { .. } => false,
        })
    }

    /// Whether it creates a listener, be it a new one or the successor of one.
    pub(crate) fn creates_listener(&self) -> bool {
        self.steps.iter().any(|step| match &step.action {
            Action::Create { desired, .. } => desired.resource.traffic().listens(),
            Action::Update { .. } | Action::Delete { .. } => false,
        })
    }

    /// The listeners that it would replace although they serve.
    pub(crate) fn replaced_listeners(&self) -> impl Iterator<Item = &Observed<R>> {
        let replaced = self.steps.iter().filter_map(|step| match &step.action {
            Action::Create { replaces, .. } => Some(&self.existing[replaces.as_ref()?.existing]),
            Action::Update { .. } | Action::Delete { .. } => None,
        });
        replaced.filter(|observed| observed.resource.traffic().listens())
    }

    /// Every resource that exists at some point while it is applied.
    pub(crate) fn resources(&self) -> impl Iterator<Item = &R> {
        let written = self.steps.iter().filter_map(|step| match &step.action {
            Action::Create { desired, .. } | Action::Update { desired, .. } => {
                Some(&desired.resource)
            }
            Action::Delete { .. } => None,
        });
        let existing = self.existing.iter().map(|observed| &observed.resource);
        existing.chain(written)
    }

    /// The existing resources that it deletes.
    pub(crate) fn deletions(&self) -> impl Iterator<Item = ObservedIndex> {
        self.steps.iter().filter_map(|step| match step.action {
            Action::Delete { existing, .. } => Some(existing),
            Action::Create { .. } | Action::Update { .. } => None,
        })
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
