//! Carries a plan out: independent steps at once, and nothing past a failed one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::{Mutex, OwnedMutexGuard, watch};
use tokio_util::sync::CancellationToken;

use crate::cloud::{CloudError, ErrorKind};
use crate::identity::Owner;
use crate::ownership::{Desired, Mark, Observed, Ownership, Retention};
use crate::plan::{Action, Plan, StepIndex, Unlisted, with_links};
use crate::problem::{Problem, Problems};
use crate::provider::Provider;
use crate::resource::{Key, Resource};

/// One lock for each [`Resource::lock_key`] in use.
#[derive(Debug, Default)]
pub(crate) struct KeyedLocks(Mutex<BTreeMap<String, Weak<Mutex<()>>>>);

impl KeyedLocks {
    async fn enter(&self, resource: &impl Resource) -> Option<OwnedMutexGuard<()>> {
        let name = resource.lock_key()?;
        let mut lanes = self.0.lock().await;
        lanes.retain(|_, lane| lane.strong_count() > 0);
        let lane = lanes.get(&name).and_then(Weak::upgrade).unwrap_or_default();
        lanes.insert(name, Arc::downgrade(&lane));
        drop(lanes);
        Some(lane.lock_owned().await)
    }
}

/// Single writes, under the same duties as those of a [`Provider`].
#[async_trait]
pub trait Operations: Send + Sync {
    type Resource: Resource;

    async fn create(
        &self,
        desired: &Self::Resource,
        mark: &Mark,
    ) -> Result<Self::Resource, CloudError>;

    async fn update(
        &self,
        existing: &Self::Resource,
        desired: &Self::Resource,
        mark: Option<&Mark>,
    ) -> Result<Self::Resource, CloudError>;

    async fn delete(&self, existing: &Self::Resource) -> Result<(), CloudError>;
}

/// A provider's writes.
pub(crate) struct OperationsOf<'a, P>(pub(crate) &'a P);

#[async_trait]
impl<P: Provider> Operations for OperationsOf<'_, P> {
    type Resource = P::Resource;

    async fn create(&self, desired: &P::Resource, mark: &Mark) -> Result<P::Resource, CloudError> {
        self.0.create(desired, mark).await
    }

    async fn update(
        &self,
        existing: &P::Resource,
        desired: &P::Resource,
        mark: Option<&Mark>,
    ) -> Result<P::Resource, CloudError> {
        self.0.update(existing, desired, mark).await
    }

    async fn delete(&self, existing: &P::Resource) -> Result<(), CloudError> {
        self.0.delete(existing).await
    }
}

pub(crate) struct Applier<'a, P> {
    pub(crate) operations: &'a P,
    pub(crate) owner: &'a Owner,
    pub(crate) lanes: &'a KeyedLocks,
    /// Once cancelled, only steps that end an interruption still start.
    pub(crate) stop: &'a CancellationToken,
}

pub(crate) struct Applied<R> {
    /// What exists now.
    pub(crate) existing: Vec<Observed<R>>,
    pub(crate) done: BTreeSet<StepIndex>,
    pub(crate) failures: Vec<(StepIndex, CloudError)>,
    /// What was deleted to make way for a step that then did not succeed, with what it needs.
    pub(crate) displaced: Vec<Desired<R>>,
}

impl<R: Resource> Applied<R> {
    /// The steps that were carried out, in words.
    pub(crate) fn changes(&self, plan: &Plan<R>) -> Vec<String> {
        plan.changes()
            .filter(|step| self.done.contains(step))
            .map(|step| plan.line(step))
            .collect()
    }

    pub(crate) fn problems(&self, plan: &Plan<R>) -> Problems {
        self.failures
            .iter()
            .map(|(step, error)| {
                Problem::cloud(format!("cannot {}: {error}", plan.headline(*step)))
            })
            .collect()
    }
}

/// What exists while steps finish.
struct Ledger<R> {
    /// The plan's existing resources keep their indexes; new ones follow.
    resources: Vec<Option<Observed<R>>>,
    standing: BTreeMap<Key, R>,
}

impl<P: Operations> Applier<'_, P> {
    /// Sends what exists to `progress` after each step.
    pub(crate) async fn apply(
        &self,
        plan: &Plan<P::Resource>,
        progress: watch::Sender<Vec<Observed<P::Resource>>>,
    ) -> Applied<P::Resource> {
        let mut ledger = Ledger::new(plan);
        let mut waiting: Vec<StepIndex> = (0..plan.steps.len()).collect();
        let (mut done, mut failures) = (BTreeSet::new(), Vec::new());
        let mut running = FuturesUnordered::new();
        loop {
            let may_start = |step: &mut StepIndex| {
                plan.steps[*step].after.is_subset(&done)
                    && (!self.stop.is_cancelled() || is_awaited(plan, &done, *step))
            };
            for step in waiting.extract_if(.., may_start) {
                let resource = ledger.bound(plan, step);
                running.push(async move { (step, self.run(plan, step, resource).await) });
            }
            match running.next().await {
                Some((step, Ok(resource))) => {
                    tracing::info!(service = %self.owner.object, "{}", plan.line(step));
                    ledger.record(&plan.steps[step].action, resource);
                    progress.send_replace(ledger.existing());
                    done.insert(step);
                }
                Some((step, Err(error))) => failures.push((step, error)),
                None => break,
            }
        }
        if let Some(step) = waiting.first().filter(|_| failures.is_empty()) {
            let why = if self.stop.is_cancelled() {
                "trimtab is stopping"
            } else {
                "it waits for itself"
            };
            failures.push((*step, CloudError::new(ErrorKind::Unavailable, why)));
        }
        failures.sort_by_key(|(step, _)| *step);
        let mut existing = ledger.existing();
        if failures.is_empty() && plan.unlisted == Unlisted::Delete {
            // What others still use remains, but is no longer this Service's to show.
            existing.retain(|found| {
                found.ownership.is_own() || ledger.standing.contains_key(&found.resource.key())
            });
        }
        Applied {
            existing,
            displaced: displaced(plan, &done),
            done,
            failures,
        }
    }

    async fn run(
        &self,
        plan: &Plan<P::Resource>,
        step: StepIndex,
        resource: P::Resource,
    ) -> Result<P::Resource, CloudError> {
        let mark = |ownership: Ownership| Mark {
            owner: self.owner.clone(),
            retention: ownership.retention(),
        };
        match &plan.steps[step].action {
            Action::Create { desired, .. } => {
                let _turn = self.lanes.enter(&resource).await;
                self.operations
                    .create(&resource, &mark(desired.ownership))
                    .await
            }
            Action::Update {
                existing, desired, ..
            } => {
                let existing = &plan.existing[*existing].resource;
                let mark =
                    (desired.ownership != Ownership::Adoptable).then(|| mark(desired.ownership));
                let _turn = self.lanes.enter(existing).await;
                self.operations
                    .update(existing, &resource, mark.as_ref())
                    .await
            }
            Action::Delete { .. } => {
                let _turn = self.lanes.enter(&resource).await;
                self.operations.delete(&resource).await.map(|()| resource)
            }
        }
    }
}

impl<R: Resource> Ledger<R> {
    fn new(plan: &Plan<R>) -> Self {
        let is_new = |found: &&Observed<R>| {
            plan.existing
                .iter()
                .all(|other| other.resource.key() != found.resource.key())
        };
        let newly_borrowed = plan.standing.values().filter(is_new);
        Self {
            resources: plan
                .existing
                .iter()
                .chain(newly_borrowed)
                .cloned()
                .map(Some)
                .collect(),
            standing: plan
                .standing
                .iter()
                .map(|(k, it)| (k.clone(), it.resource.clone()))
                .collect(),
        }
    }

    /// The resource that a step acts on, with the outputs of earlier steps filled in.
    fn bound(&self, plan: &Plan<R>, step: StepIndex) -> R {
        match &plan.steps[step].action {
            Action::Delete { existing, .. } => plan.existing[*existing].resource.clone(),
            Action::Create { desired, .. } | Action::Update { desired, .. } => {
                let mut resource = desired.resource.clone();
                let links = resource.links();
                for target in links
                    .iter()
                    .filter_map(|link| self.standing.get(&link.target))
                {
                    resource.bind(target);
                }
                resource
            }
        }
    }

    fn record(&mut self, action: &Action<R>, resource: R) {
        let (index, desired) = match action {
            Action::Delete { existing, .. } => {
                self.resources[*existing] = None;
                return;
            }
            Action::Update {
                existing, desired, ..
            } => (*existing, desired),
            Action::Create { desired, .. } => {
                self.resources.push(None);
                (self.resources.len() - 1, desired)
            }
        };
        self.standing.insert(resource.key(), resource.clone());
        self.resources[index] = Some(Observed::new(resource, desired.ownership));
    }

    fn existing(&self) -> Vec<Observed<R>> {
        self.resources.iter().flatten().cloned().collect()
    }
}

/// The finished deletions, each with the steps that it made way for.
fn gaps<'a, R>(
    plan: &'a Plan<R>,
    done: &BTreeSet<StepIndex>,
) -> impl Iterator<Item = (&'a Observed<R>, &'a BTreeSet<StepIndex>)> {
    done.iter()
        .filter_map(|step| match &plan.steps[*step].action {
            Action::Delete {
                existing,
                makes_way_for,
            } => Some((&plan.existing[*existing], makes_way_for)),
            Action::Create { .. } | Action::Update { .. } => None,
        })
}

/// Whether an interruption that has begun cannot end without this step.
fn is_awaited<R>(plan: &Plan<R>, done: &BTreeSet<StepIndex>, step: StepIndex) -> bool {
    gaps(plan, done).any(|(_, awaited)| match &plan.steps[step].action {
        Action::Delete { makes_way_for, .. } => !makes_way_for.is_disjoint(awaited),
        Action::Create { .. } | Action::Update { .. } => awaited.contains(&step),
    })
}

fn displaced<R: Resource>(plan: &Plan<R>, done: &BTreeSet<StepIndex>) -> Vec<Desired<R>> {
    let open_gaps = gaps(plan, done).filter(|(_, awaited)| !awaited.is_subset(done));
    let lost = with_links(open_gaps.map(|(found, _)| found).collect(), &plan.existing);
    if !lost.iter().any(|found| found.resource.traffic().listens()) {
        // No traffic was cut, so there is nothing to put back: the step is simply tried again.
        return Vec::new();
    }
    let as_it_was = |found: &Observed<R>| {
        let mut desired = Desired::from(found);
        if desired.ownership == Ownership::Adoptable {
            desired.ownership = Ownership::Owned(Retention::None);
        }
        desired
    };
    lost.into_iter().map(as_it_was).collect()
}
