//! `orphans`: the resources that are marked for an object which is gone.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use async_trait::async_trait;
use serde::Serialize;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::inspector::{CommandError, Inspector, ObjectRef};
use crate::apply::{Applier, CloudWriter};
use crate::cloud::{CloudError, ErrorKind};
use crate::engine::controls::Controls;
use crate::engine::reconciler::{Reconciler, Scope, goal};
use crate::engine::record::Record;
use crate::engine::settings::Settings;
use crate::engine::teardown::{Teardown, TeardownPlan};
use crate::k8s::client::KubeError;
use crate::k8s::metadata::Metadata;
use crate::keyed_locks::KeyedLocks;
use crate::model::identity::{ClusterId, ObjectName, Owner};
use crate::model::ownership::{DeletionPolicy, Mark, Ownership, Retention};
use crate::model::problem::Problems;
use crate::model::resource::Resource;
use crate::plan::Plan;

/// What one object has left behind. Its JSON form is public interface.
#[derive(Debug, Serialize)]
pub struct Orphan {
    /// The object that is gone.
    #[serde(flatten)]
    pub object: ObjectRef,
    /// The resources that are marked for it.
    pub resources: Vec<Leftover>,
    /// Why none of them can be deleted.
    pub problems: Vec<String>,
    /// The name of the reconciler whose resources they are.
    #[serde(skip)]
    pub(super) reconciler: &'static str,
}

/// One resource of an [`Orphan`].
#[derive(Debug, Serialize)]
pub struct Leftover {
    /// Its place in the object's graph.
    pub resource: String,
    /// Its name and ID.
    pub label: String,
    /// What becomes of it.
    pub fate: Fate,
}

/// What becomes of a [`Leftover`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Fate {
    /// Nothing needs it.
    Orphaned,
    /// It is the cluster's, and goes with its last user.
    Shared,
    /// It is kept on purpose.
    Retained,
    /// The command has deleted it.
    Deleted,
}

impl Leftover {
    /// Whether `orphans --delete` deletes it.
    pub fn is_deletable(&self) -> bool {
        matches!(self.fate, Fate::Orphaned | Fate::Shared)
    }

    fn stands_for(&self, resource: &impl Resource) -> bool {
        self.resource == resource.key().to_string() && self.label == resource.label()
    }
}

impl<R: Reconciler> Inspector<R> {
    /// The objects of this cluster that the reconciler's marks name.
    pub(super) async fn marked_names(&self) -> Result<BTreeSet<ObjectName>, CloudError> {
        let cluster = &self.settings.cluster;
        let mut owners = self.reconciler.owners(cluster).await?;
        owners
            .retain(|owner| owner.cluster == *cluster && owner.kind == R::REGISTRATION.owner_kind);
        Ok(owners.into_iter().map(|owner| owner.object).collect())
    }

    pub(super) async fn orphans(&self) -> Result<Vec<Orphan>, CommandError> {
        let mut orphans = Vec::new();
        for name in self.marked_names().await? {
            let cached = self.reconciler.cache().get(&name);
            if cached.is_some_and(|object| self.may_need_resources(&object))
                || !self.is_gone(&name).await?
            {
                continue;
            }
            let teardown = self.orphan_teardown(&name, self.opened).await?;
            let resources = self.leftovers(&teardown);
            if !resources.is_empty() {
                orphans.push(Orphan {
                    object: Self::reference(&name),
                    resources,
                    problems: teardown
                        .problems
                        .into_iter()
                        .map(|problem| problem.message)
                        .collect(),
                    reconciler: R::REGISTRATION.name,
                });
            }
        }
        Ok(orphans)
    }

    fn leftovers(&self, teardown: &TeardownPlan<R::Resource>) -> Vec<Leftover> {
        let is_hindered = !teardown.problems.is_empty();
        let deleted: BTreeSet<usize> = teardown.plan.deletions().collect();
        let mut leftovers = Vec::new();
        for (index, found) in teardown.plan.existing.iter().enumerate() {
            let fate = match found.ownership {
                Ownership::Shared if self.is_alone() && !is_hindered => Fate::Shared,
                Ownership::Owned(_) if deleted.contains(&index) => Fate::Orphaned,
                Ownership::Owned(Retention::None) if is_hindered => Fate::Orphaned,
                Ownership::Owned(_) => Fate::Retained,
                Ownership::Shared | Ownership::Adoptable | Ownership::Borrowed => continue,
            };
            leftovers.push(Leftover {
                resource: found.resource.key().to_string(),
                label: found.resource.label(),
                fate,
            });
        }
        leftovers.sort_by(|a, b| a.resource.cmp(&b.resource));
        leftovers
    }

    /// Deletes those of the listed resources that a fresh read still finds orphaned, and notes
    /// their fate.
    pub(super) async fn delete_orphan(&self, orphan: &mut Orphan) -> Result<(), CommandError> {
        if !self.is_alone() {
            orphan
                .resources
                .retain(|leftover| leftover.fate != Fate::Shared);
        }
        let name = &orphan.object.name;
        let TeardownPlan {
            plan, mut problems, ..
        } = self.orphan_teardown(name, Instant::now()).await?;
        let sweep = Sweep {
            inspector: self,
            orphan,
            plan: &plan,
            deleted: Mutex::default(),
        };
        let applier = Applier {
            writer: &sweep,
            owner: &self.evaluator().orphan_context(name, self.opened).owner,
            locks: &KeyedLocks::default(),
            stop: &CancellationToken::new(),
        };
        let applied = applier.apply(&plan).await;
        problems.extend(applied.problems(&plan));
        let deleted = sweep
            .deleted
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner);
        for index in deleted {
            orphan.resources[index].fate = Fate::Deleted;
        }
        Ok(problems.or(())?)
    }

    /// Beside served objects, only the controller can tell that no new user of a shared resource is
    /// on its way.
    fn is_alone(&self) -> bool {
        self.served_objects().is_empty()
    }

    /// An object of the same name that asks for nothing, and has never been served, needs none.
    fn may_need_resources(&self, object: &R::Object) -> bool {
        let scope = self
            .reconciler
            .scope(object, &Record::of(object, R::REGISTRATION));
        scope != Scope::AsksNothing || goal(&self.reconciler, object).is_some()
    }

    async fn is_gone(&self, name: &ObjectName) -> Result<bool, KubeError> {
        // Anyone may write a mark, and its text would go into a URL.
        if !name.is_valid() {
            return Ok(false);
        }
        let live = match self.cluster.client.get(name).await {
            Err(KubeError::Gone) => return Ok(true),
            live => self.reconciler.cache().trim(live?),
        };
        Ok(!live.is_some_and(|object| self.may_need_resources(&object)))
    }

    /// Plans for an object that says nothing, so that the marks alone decide what is retained.
    async fn orphan_teardown(
        &self,
        name: &ObjectName,
        as_of: Instant,
    ) -> Result<TeardownPlan<R::Resource>, Problems> {
        let context = self.evaluator().orphan_context(name, as_of);
        let observed = self.reconciler.observe_orphan(&context).await?;
        let settings = Settings {
            default_policy: DeletionPolicy::Delete,
            ..self.settings.clone()
        };
        Ok(Teardown::Preview.plan(observed, &Controls::of(&Metadata::default(), &settings)))
    }
}

/// Lets nothing through but the deletion of what was listed, while its object is still gone.
struct Sweep<'a, R: Reconciler> {
    inspector: &'a Inspector<R>,
    orphan: &'a Orphan,
    plan: &'a Plan<R::Resource>,
    /// Indexes into the orphan's resources.
    deleted: Mutex<Vec<usize>>,
}

fn refusal(why: impl AsRef<str>) -> CloudError {
    CloudError::new(ErrorKind::Rejected, why)
}

#[async_trait]
impl<R: Reconciler> CloudWriter for Sweep<'_, R> {
    type Resource = R::Resource;

    async fn create(&self, _: &R::Resource, _: &Mark) -> Result<R::Resource, CloudError> {
        Err(refusal("orphans creates nothing"))
    }

    /// Only the mark of something retained would change, and what is retained is not touched.
    async fn update(
        &self,
        existing: &R::Resource,
        _: &R::Resource,
        _: Option<&Mark>,
    ) -> Result<R::Resource, CloudError> {
        Ok(existing.clone())
    }

    async fn delete(&self, existing: &R::Resource) -> Result<(), CloudError> {
        let mut leftovers = self.orphan.resources.iter();
        let listed =
            leftovers.position(|leftover| leftover.is_deletable() && leftover.stands_for(existing));
        let Some(index) = listed else {
            let mut shared = self
                .plan
                .existing
                .iter()
                .filter(|found| found.ownership.is_shared());
            if shared.any(|found| found.resource.key() == existing.key()) {
                return Ok(());
            }
            return Err(refusal("it was not in the list: look again"));
        };
        let object = &self.orphan.object;
        match self.inspector.is_gone(&object.name).await {
            Ok(true) => self.inspector.reconciler.delete(existing).await?,
            Ok(false) => return Err(refusal(format!("the {} exists again", object.kind))),
            Err(error) => return Err(refusal(error.to_string())),
        }
        self.deleted
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push(index);
        Ok(())
    }

    async fn owners(&self, cluster: &ClusterId) -> Result<Vec<Owner>, CloudError> {
        self.inspector.reconciler.owners(cluster).await
    }
}
