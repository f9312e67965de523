//! Carries a plan out: independent steps at once, and nothing past a failed one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::{Mutex, OwnedMutexGuard, watch};
use tokio_util::sync::CancellationToken;

use crate::cloud::{CloudError, ErrorKind};
use crate::model::identity::{ClusterId, Owner};
use crate::model::ownership::{Mark, Ownership};
use crate::model::problem::{Problem, Problems};
use crate::model::resource::{Key, Resource};
use crate::model::state::Observed;
use crate::plan::{Action, Plan, StepIndex, Unlisted};

/// One lock for each [`Resource::lock_key`] in use.
#[derive(Debug, Default)]
pub(crate) struct KeyedLocks(Mutex<BTreeMap<String, Weak<Mutex<()>>>>);

impl KeyedLocks {
    async fn enter(&self, resource: &impl Resource) -> Option<OwnedMutexGuard<()>> {
        let name = resource.lock_key()?;
        let mut locks = self.0.lock().await;
        locks.retain(|_, lock| lock.strong_count() > 0);
        let lock = locks.get(&name).and_then(Weak::upgrade).unwrap_or_default();
        locks.insert(name, Arc::downgrade(&lock));
        drop(locks);
        Some(lock.lock_owned().await)
    }
}

/// Single writes to a cloud. The engine orders them, retries them and takes turns where it must.
#[async_trait]
pub trait CloudWriter: Send + Sync {
    /// The resources that it writes.
    type Resource: Resource;

    /// Creates the resource and its mark in one call, and waits until the resource is usable.
    ///
    /// A shared resource that another object has just created counts as created.
    async fn create(
        &self,
        desired: &Self::Resource,
        mark: &Mark,
    ) -> Result<Self::Resource, CloudError>;

    /// Sets the managed fields, and sets the mark or removes it. What others have set must survive.
    async fn update(
        &self,
        existing: &Self::Resource,
        desired: &Self::Resource,
        mark: Option<&Mark>,
    ) -> Result<Self::Resource, CloudError>;

    /// Deletes the resource and waits until it is gone. One that is gone already counts as deleted.
    async fn delete(&self, existing: &Self::Resource) -> Result<(), CloudError>;

    /// Lists the owners in the marks of such resources, of every cluster. Repeats do no harm.
    ///
    /// `cluster` is the caller's own, for marks that are too short to be read without it.
    async fn owners(&self, cluster: &ClusterId) -> Result<Vec<Owner>, CloudError>;
}

pub(crate) struct Applier<'a, W> {
    pub(crate) writer: &'a W,
    pub(crate) owner: &'a Owner,
    pub(crate) locks: &'a KeyedLocks,
    /// Once cancelled, only steps that end an interruption still start.
    pub(crate) stop: &'a CancellationToken,
}

pub(crate) struct Applied<R> {
    /// What exists now.
    pub(crate) existing: Vec<Observed<R>>,
    pub(crate) done: BTreeSet<StepIndex>,
    pub(crate) failures: Vec<(StepIndex, CloudError)>,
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

impl<W: CloudWriter> Applier<'_, W> {
    /// Sends what exists to `progress` after each step.
    pub(crate) async fn apply(
        &self,
        plan: &Plan<W::Resource>,
        progress: watch::Sender<Vec<Observed<W::Resource>>>,
    ) -> Applied<W::Resource> {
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
                    tracing::info!("{}", plan.line(step));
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

            done,
            failures,
        }
    }

    async fn run(
        &self,
        plan: &Plan<W::Resource>,
        step: StepIndex,
        resource: W::Resource,
    ) -> Result<W::Resource, CloudError> {
        let mark = |ownership: Ownership| Mark {
            owner: self.owner.clone(),
            retention: ownership.retention(),
        };
        match &plan.steps[step].action {
            Action::Create { desired, .. } => {
                let _turn = self.locks.enter(&resource).await;
                self.writer
                    .create(&resource, &mark(desired.ownership))
                    .await
            }
            Action::Update {
                existing, desired, ..
            } => {
                let existing = &plan.existing[*existing].resource;
                let mark =
                    (desired.ownership != Ownership::Adoptable).then(|| mark(desired.ownership));
                let _turn = self.locks.enter(existing).await;
                self.writer.update(existing, &resource, mark.as_ref()).await
            }
            Action::Delete { .. } => {
                let _turn = self.locks.enter(&resource).await;
                self.writer.delete(&resource).await.map(|()| resource)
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
