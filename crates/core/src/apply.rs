//! Carries a plan out: independent steps at once, and nothing past a failed one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::cloud::{CloudError, ErrorKind, Priority};
use crate::keyed_locks::KeyedLocks;
use crate::model::identity::{ClusterId, Owner};
use crate::model::ownership::{Mark, Ownership};
use crate::model::problem::{Problem, Problems};
use crate::model::resource::{Key, Resource};
use crate::model::state::Observed;
use crate::plan::{Action, Plan, Stage, StepIndex, StepQueue, Unlisted};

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

    /// Whether a step that makes way for a successor was carried out, or may have been.
    pub(crate) fn has_begun_a_cut(&self, plan: &Plan<R>) -> bool {
        let failed = self.failures.iter().map(|(step, _)| step);
        let mut begun = self.done.iter().chain(failed);
        begun.any(|step| plan.steps[*step].makes_way())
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

/// What exists while steps finish. A deleted resource leaves a gap, so the others keep their index.
pub(crate) struct Inventory<R> {
    resources: Vec<Option<Arc<Observed<R>>>>,
    /// The desired resources that exist, for links to bind to.
    standing: BTreeMap<Key, Arc<Observed<R>>>,
}

impl<W: CloudWriter> Applier<'_, W> {
    pub(crate) async fn apply(&self, plan: &Plan<W::Resource>) -> Applied<W::Resource> {
        let inventory = watch::Sender::new(Inventory::new(plan));
        self.apply_in_view(plan, inventory).await
    }

    /// Keeps `inventory` up to date after each step, and drops it at the end.
    pub(crate) async fn apply_in_view(
        &self,
        plan: &Plan<W::Resource>,
        inventory: watch::Sender<Inventory<W::Resource>>,
    ) -> Applied<W::Resource> {
        // A step is logged once it is done, which a crash may prevent.
        for step in plan.changes().filter(|step| plan.costs_traffic(*step)) {
            tracing::info!("about to {}", plan.line(step));
        }
        let mut queue = StepQueue::new(&plan.steps);
        let mut running = FuturesUnordered::new();
        let mut begun: Stage = 0;
        let mut done = BTreeSet::new();
        let mut failures = Vec::new();
        loop {
            for index in queue.take_ready() {
                if !self.may_start(plan, index, begun) {
                    continue;
                }
                if plan.steps[index].makes_way() {
                    begun = begun.max(plan.steps[index].stage);
                }
                let resource = Box::new(inventory.borrow().bound(plan, index));
                // A cut must not last longer because its calls queue behind those of other objects.
                let priority = if plan.ends_a_cut(index) {
                    Priority::Backends
                } else {
                    Priority::current()
                };
                let step = async move { (index, self.run(plan, index, resource).await) };
                running.push(priority.scope(step));
            }
            match running.next().await {
                Some((index, Ok(resource))) => {
                    tracing::info!("{}", plan.line(index));
                    inventory
                        .send_modify(|known| known.record(&plan.steps[index].action, resource));
                    queue.finish(index);
                    done.insert(index);
                }
                Some((index, Err(error))) => failures.push((index, error)),
                None => break,
            }
        }

        let unstarted = (0..plan.steps.len()).find(|index| !done.contains(index));
        if let Some(index) = unstarted.filter(|_| failures.is_empty()) {
            let why = if self.stop.is_cancelled() {
                "trimtab is stopping"
            } else {
                "it waits for itself"
            };
            failures.push((index, CloudError::new(ErrorKind::Unavailable, why)));
        }
        failures.sort_by_key(|(index, _)| *index);

        let inventory = inventory.borrow();
        let mut existing = inventory.existing();
        if failures.is_empty() && plan.unlisted == Unlisted::Delete {
            // What others still use remains, but is no longer this object's to show.
            existing.retain(|observed| {
                observed.ownership.is_own()
                    || inventory.standing.contains_key(&observed.resource.key())
            });
        }
        Applied {
            existing,
            done,
            failures,
        }
    }

    /// While the process is stopping, a step starts only if an open interruption waits for it.
    fn may_start(&self, plan: &Plan<W::Resource>, index: StepIndex, begun: Stage) -> bool {
        let step = &plan.steps[index];
        !self.stop.is_cancelled() || (1..=plan.first_safe_stop(begun)).contains(&step.stage)
    }

    async fn run(
        &self,
        plan: &Plan<W::Resource>,
        step: StepIndex,
        resource: Box<W::Resource>,
    ) -> Result<W::Resource, CloudError> {
        let mark = |ownership: Ownership| Mark {
            owner: self.owner.clone(),
            retention: ownership.retention(),
        };
        match &plan.steps[step].action {
            Action::Create { desired, .. } => {
                let _turn = self.locks.enter(resource.lock_key()).await;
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
                let _turn = self.locks.enter(existing.lock_key()).await;
                self.writer.update(existing, &resource, mark.as_ref()).await
            }
            Action::Delete { .. } => {
                let _turn = self.locks.enter(resource.lock_key()).await;
                self.writer.delete(&resource).await.map(|()| *resource)
            }
        }
    }
}

impl<R: Resource> Inventory<R> {
    pub(crate) fn new(plan: &Plan<R>) -> Self {
        let mut inventory = Self {
            resources: plan
                .existing
                .iter()
                .cloned()
                .map(Arc::new)
                .map(Some)
                .collect(),
            standing: plan.standing.clone(),
        };
        let observed = plan.existing.iter();
        let observed: BTreeSet<Key> = observed.map(|known| known.resource.key()).collect();
        for (key, standing) in &plan.standing {
            // A resource that is borrowed from now on has not been observed.
            if !observed.contains(key) {
                inventory.resources.push(Some(Arc::clone(standing)));
            }
        }
        inventory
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
                    resource.bind(&target.resource);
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
        let written = Arc::new(Observed::new(resource, desired.ownership));
        self.standing
            .insert(written.resource.key(), Arc::clone(&written));
        self.resources[index] = Some(written);
    }

    pub(crate) fn existing(&self) -> Vec<Observed<R>> {
        let all = self.resources.iter().flatten();
        all.map(|observed| Observed::clone(observed)).collect()
    }
}
