//! The steps from what exists to what is desired. It is pure, and knows nothing of Services.

mod decide;
mod display;
mod index;
mod order;
pub(crate) mod outline;
mod queue;
pub(crate) mod retention;
mod step;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use self::decide::Decisions;
use self::index::{Index, ObservedIndex};
use self::order::Graph;
pub(crate) use self::order::Unlisted;
pub(crate) use self::queue::StepQueue;
use self::step::Step;
pub(crate) use self::step::{Action, Stage, StepIndex};
use crate::model::resource::{Key, Resource};
use crate::model::state::{Desired, Observed};

#[derive(Debug)]
pub(crate) struct Plan<R> {
    pub(crate) existing: Vec<Observed<R>>,
    /// The desired resources that need not be created, as they are now. Links bind to them.
    pub(crate) standing: BTreeMap<Key, Arc<Observed<R>>>,
    pub(crate) steps: Vec<Step<R>>,
    pub(crate) unlisted: Unlisted,
    /// For each stage, the stage in which the interruptions that it begins have ended.
    restored_in: Vec<Stage>,
}

/// The resources of the whole cluster that a plan depends on.
#[derive(Clone, Debug, Default)]
pub(crate) struct SharedKeys {
    pub(crate) used: Vec<Key>,
    pub(crate) deleted: Vec<Key>,
}

impl<R: Resource> Plan<R> {
    /// Of several existing resources with one key, an earlier one is kept in preference.
    pub(crate) fn new(
        existing: Vec<Observed<R>>,
        desired: Vec<Desired<R>>,
        unlisted: Unlisted,
    ) -> Self {
        let index = Index::new(&existing);
        let decisions = Decisions::new(&index, &order::links_first(desired));
        let standing = decisions.standing(&existing);
        let Graph {
            mut steps,
            restored_in,
            ..
        } = Graph::new(&index, decisions, unlisted);
        // Steps are large, and a plan is kept for as long as the cloud works on it.
        steps.shrink_to_fit();
        Self {
            existing,
            standing,
            steps,
            unlisted,
            restored_in,
        }
    }

    /// Leaves everything as it is.
    pub(crate) fn idle(existing: Vec<Observed<R>>) -> Self {
        Self::new(existing, Vec::new(), Unlisted::Keep)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    fn clears_shared(&self, step: &Step<R>) -> bool {
        step.deleted()
            .is_some_and(|index| self.existing[index].ownership.is_shared())
    }

    /// Whether it only follows backends or clears away shared resources.
    pub(crate) fn is_routine(&self) -> bool {
        self.steps
            .iter()
            .all(|step| step.follows_backends() || self.clears_shared(step))
    }

    /// The keys of the resources that it takes members out of.
    pub(crate) fn losing_members(&self) -> impl Iterator<Item = Key> {
        let losing = self.steps.iter().filter(|step| step.removes_members());
        losing
            .filter_map(Step::desired)
            .map(|desired| desired.resource.key())
    }

    /// Whether it does nothing but clear away shared resources.
    pub(crate) fn only_clears_shared(&self) -> bool {
        self.steps.iter().all(|step| self.clears_shared(step))
    }

    fn created(&self) -> impl Iterator<Item = &Desired<R>> {
        self.steps.iter().filter_map(Step::created)
    }

    pub(crate) fn creates(&self) -> bool {
        self.created().next().is_some()
    }

    /// Whether it creates a listener, be it a new one or the successor of one.
    pub(crate) fn creates_listener(&self) -> bool {
        self.created()
            .any(|desired| desired.resource.traffic().listens())
    }

    /// Whether traffic may be cut until this step is done.
    pub(crate) fn ends_a_cut(&self, step: StepIndex) -> bool {
        let step = &self.steps[step];
        let follows_a_deletion = step.stage > 0 && step.desired().is_some();
        step.makes_way() || follows_a_deletion
    }

    /// The steps that create a group of pods.
    pub(crate) fn new_pod_groups(&self) -> impl Iterator<Item = StepIndex> {
        (0..self.steps.len()).filter(|index| {
            let created = self.steps[*index].created();
            created.is_some_and(|desired| desired.resource.holds_pods())
        })
    }

    /// The listeners that it would replace although they serve.
    pub(crate) fn replaced_listeners(&self) -> impl Iterator<Item = &Observed<R>> {
        self.steps
            .iter()
            .filter_map(Step::replacement)
            .map(|old| &self.existing[old.existing])
            .filter(|observed| observed.resource.traffic().listens())
    }

    /// Every resource that exists at some point while it is applied.
    pub(crate) fn resources(&self) -> impl Iterator<Item = &R> {
        let written = self
            .steps
            .iter()
            .filter_map(Step::desired)
            .map(Desired::resource);
        let existing = self.existing.iter().map(|observed| &observed.resource);
        existing.chain(written)
    }

    /// The keys of all that it creates, updates or deletes.
    pub(crate) fn written_keys(&self) -> BTreeSet<Key> {
        let put = self
            .steps
            .iter()
            .filter_map(Step::desired)
            .map(Desired::resource);
        let deleted = self.deletions().map(|index| &self.existing[index].resource);
        put.chain(deleted).map(Resource::key).collect()
    }

    /// The existing resources that it deletes.
    pub(crate) fn deletions(&self) -> impl Iterator<Item = ObservedIndex> {
        self.steps.iter().filter_map(Step::deleted)
    }

    /// The earliest stage from `begun` on after which no interruption is open.
    pub(crate) fn first_safe_stop(&self, begun: Stage) -> Stage {
        let mut stop = begun;
        for (stage, restored_in) in self.restored_in.iter().enumerate() {
            if stage <= stop {
                stop = stop.max(*restored_in);
            }
        }
        stop
    }

    pub(crate) fn shared_keys(&self) -> SharedKeys {
        let mut keys = SharedKeys::default();
        for (key, observed) in &self.standing {
            if observed.ownership.is_shared() {
                keys.used.push(key.clone());
            }
        }
        for desired in self.created() {
            if desired.ownership.is_shared() {
                keys.used.push(desired.resource.key());
            }
        }
        for observed in self.deletions().map(|index| &self.existing[index]) {
            if observed.ownership.is_shared() {
                keys.deleted.push(observed.resource.key());
            }
        }
        keys
    }
}
