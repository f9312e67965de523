//! Runs each command over all registered reconcilers, and merges what they say about one object.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ApiResource;
use serde_json::Value;
use tokio::time::Instant;

use super::describe::Description;
use super::inspector::{CommandError, Inspector, ObjectRef};
use super::list::Row;
use super::orphans::Orphan;
use super::plan::{Preview, Selection};
use super::release::Released;
use crate::cloud::CloudError;
use crate::engine::reconciler::{Reconciler, Registry};
use crate::engine::settings::Settings;
use crate::k8s::cache::{Presence, Trimmed};
use crate::k8s::client::KubeError;
use crate::k8s::cluster::{Cluster, ListError};
use crate::k8s::permission::Permission;

/// The commands, for the reconcilers that have been [added](Registry::add).
pub struct Commands {
    settings: Settings,
    cluster: Arc<Cluster>,
    inspectors: Vec<Box<dyn AnyInspector>>,
    /// The objects that are in the caches as a file has them, and not as the cluster does.
    assumed: BTreeSet<ObjectRef>,
    opened: Instant,
}

impl Registry for Commands {
    fn add<R: Reconciler>(&mut self, reconciler: R) {
        self.cluster.watch(reconciler.cache());
        if R::REGISTRATION.gates.is_some() {
            self.cluster.watch(&self.cluster.caches.pods);
        }
        self.inspectors.push(Box::new(Inspector {
            reconciler,
            settings: self.settings.clone(),
            cluster: Arc::clone(&self.cluster),
            opened: self.opened,
        }));
    }
}

impl Commands {
    /// Add the reconcilers next, and then call [`fill`](Self::fill).
    pub fn new(settings: Settings, cluster: Arc<Cluster>) -> Self {
        Self {
            settings,
            cluster,
            inspectors: Vec::new(),
            assumed: BTreeSet::new(),
            opened: Instant::now(),
        }
    }

    /// Lists every kind once. An optional kind that may not be listed is reported, and left out.
    pub async fn fill(&self) -> Result<(), ListError> {
        for error in self.cluster.fill().await {
            match (error.presence, &error.cause) {
                (Presence::Optional, KubeError::Forbidden(_)) => tracing::error!("{error}"),
                _ => return Err(error),
            }
        }
        Ok(())
    }

    /// The kinds of object that are served.
    pub fn kinds(&self) -> Vec<ApiResource> {
        let mut kinds: Vec<ApiResource> = Vec::new();
        for kind in self.inspectors.iter().map(|inspector| inspector.kind()) {
            if !kinds.contains(&kind) {
                kinds.push(kind);
            }
        }
        kinds
    }

    /// The rights that the controller needs for these reconcilers.
    pub fn permissions(&self) -> Vec<Permission> {
        let mut permissions = self.cluster.permissions();
        permissions.push(Permission::new("events.k8s.io", "events", &["create"]));
        permissions.push(Permission::on::<Pod>(&["list", "watch"]));
        permissions.push(Permission::on_status::<Pod>());
        for inspector in &self.inspectors {
            permissions.extend(inspector.permissions());
        }
        permissions
    }

    /// One row for each served object.
    pub fn list(&self) -> Vec<Row> {
        let rows = self
            .inspectors
            .iter()
            .flat_map(|inspector| inspector.list());
        merged(rows, |row| &row.object, Row::merge)
    }

    /// Has [`plan`](Self::plan) take this object in place of the cluster's own.
    ///
    /// Returns `None` for a kind that no reconciler serves.
    pub fn assume(&mut self, object: &Value) -> serde_json::Result<Option<ObjectRef>> {
        for inspector in &self.inspectors {
            if let Some(reference) = inspector.assume(object)? {
                self.assumed.insert(reference.clone());
                return Ok(Some(reference));
            }
        }
        Ok(None)
    }

    /// What `run` would do for the selected objects. Those that are not served are left out.
    pub async fn plan(&self, is_selected: impl Fn(&ObjectRef) -> bool + Sync) -> Vec<Preview> {
        let mut previews = Vec::new();
        for inspector in &self.inspectors {
            previews.extend(inspector.plan(&is_selected, &self.assumed).await);
        }
        merged(previews, |preview| &preview.object, Preview::merge)
    }

    /// The resources behind one object.
    pub async fn describe(&self, object: &ObjectRef) -> Result<Description, CommandError> {
        let mut parts = Vec::new();
        for inspector in &self.inspectors {
            parts.extend(inspector.describe(object).await?);
        }
        match merged(parts, |part| &part.object, Description::merge).pop() {
            Some(description) => Ok(description),
            None => Err(self.why_not_served(object).await),
        }
    }

    /// What a rollout would cost each Service whose pods are targets, and are not set up for that.
    pub async fn rollout_risks(&self) -> Vec<(ObjectRef, String)> {
        let mut risks = Vec::new();
        for inspector in &self.inspectors {
            risks.extend(inspector.all_rollout_risks().await);
        }
        risks
    }

    /// Hands one object back, with all that trimtab has made for it.
    pub async fn release(&self, object: &ObjectRef) -> Result<Released, CommandError> {
        let mut released = Released::default();
        let mut is_served = false;
        for inspector in &self.inspectors {
            is_served |= inspector.release(object, &mut released).await?;
        }
        if is_served {
            Ok(released)
        } else {
            Err(self.why_not_served(object).await)
        }
    }

    /// Reads the marks of load balancers, which shows that the credentials work.
    pub async fn read_marks(&self) -> Result<(), CloudError> {
        match self.inspectors.first() {
            Some(inspector) => inspector.read_marks().await,
            None => Ok(()),
        }
    }

    /// What is marked for objects of this cluster that are gone.
    pub async fn orphans(&self) -> Result<Vec<Orphan>, CommandError> {
        let mut orphans = Vec::new();
        for inspector in &self.inspectors {
            orphans.extend(inspector.orphans().await?);
        }
        Ok(orphans)
    }

    /// Deletes those of the listed resources that are still orphaned, and notes their fate.
    pub async fn delete(&self, orphan: &mut Orphan) -> Result<(), CommandError> {
        // A Service that was created since the list may name what the orphan has left.
        self.fill().await.map_err(|error| error.cause)?;
        for inspector in &self.inspectors {
            if inspector.name() == orphan.reconciler {
                inspector.delete_orphan(orphan).await?;
            }
        }
        Ok(())
    }

    async fn why_not_served(&self, object: &ObjectRef) -> CommandError {
        let mut of_its_kind = self
            .inspectors
            .iter()
            .filter(|inspector| inspector.kind().kind == object.kind);
        match of_its_kind.next() {
            Some(inspector) => inspector
                .exists(object)
                .await
                .err()
                .unwrap_or(CommandError::NotServed),
            None => CommandError::NotServed,
        }
    }
}

/// One item for each object, in the order of their names.
fn merged<T>(
    items: impl IntoIterator<Item = T>,
    object: fn(&T) -> &ObjectRef,
    merge: fn(&mut T, T),
) -> Vec<T> {
    let mut by_object = BTreeMap::new();
    for item in items {
        match by_object.entry(object(&item).clone()) {
            Entry::Occupied(mut first) => merge(first.get_mut(), item),
            Entry::Vacant(place) => drop(place.insert(item)),
        }
    }
    by_object.into_values().collect()
}

/// An [`Inspector`] of any reconciler.
#[async_trait]
trait AnyInspector: Send + Sync {
    fn name(&self) -> &'static str;
    fn kind(&self) -> ApiResource;
    fn permissions(&self) -> Vec<Permission>;
    fn list(&self) -> Vec<Row>;
    fn assume(&self, object: &Value) -> serde_json::Result<Option<ObjectRef>>;
    async fn exists(&self, object: &ObjectRef) -> Result<(), CommandError>;
    async fn plan(&self, is_selected: Selection<'_>, assumed: &BTreeSet<ObjectRef>)
    -> Vec<Preview>;
    async fn describe(&self, object: &ObjectRef) -> Result<Option<Description>, CommandError>;
    async fn release(
        &self,
        object: &ObjectRef,
        released: &mut Released,
    ) -> Result<bool, CommandError>;
    async fn all_rollout_risks(&self) -> Vec<(ObjectRef, String)>;
    async fn read_marks(&self) -> Result<(), CloudError>;
    async fn orphans(&self) -> Result<Vec<Orphan>, CommandError>;
    async fn delete_orphan(&self, orphan: &mut Orphan) -> Result<(), CommandError>;
}

type ApiOf<R> = <<R as Reconciler>::Object as Trimmed>::Api;

#[async_trait]
impl<R: Reconciler> AnyInspector for Inspector<R> {
    fn name(&self) -> &'static str {
        R::REGISTRATION.name
    }

    fn kind(&self) -> ApiResource {
        ApiResource::erase::<ApiOf<R>>(&())
    }

    fn permissions(&self) -> Vec<Permission> {
        let mut permissions = self.reconciler.permissions();
        permissions.push(Permission::on::<ApiOf<R>>(&["get", "patch"]));
        permissions.push(Permission::on_status::<ApiOf<R>>());

        permissions
    }

    fn list(&self) -> Vec<Row> {
        Inspector::list(self)
    }

    fn assume(&self, object: &Value) -> serde_json::Result<Option<ObjectRef>> {
        Inspector::assume(self, object)
    }

    async fn exists(&self, object: &ObjectRef) -> Result<(), CommandError> {
        self.cluster.client.get::<ApiOf<R>>(&object.name).await?;
        Ok(())
    }

    async fn plan(
        &self,
        is_selected: Selection<'_>,
        assumed: &BTreeSet<ObjectRef>,
    ) -> Vec<Preview> {
        Inspector::plan(self, is_selected, assumed).await
    }

    async fn describe(&self, object: &ObjectRef) -> Result<Option<Description>, CommandError> {
        Inspector::describe(self, object).await
    }

    async fn release(
        &self,
        object: &ObjectRef,
        released: &mut Released,
    ) -> Result<bool, CommandError> {
        Inspector::release(self, object, released).await
    }

    async fn all_rollout_risks(&self) -> Vec<(ObjectRef, String)> {
        Inspector::all_rollout_risks(self).await
    }

    async fn read_marks(&self) -> Result<(), CloudError> {
        self.marked_names().await.map(drop)
    }

    async fn orphans(&self) -> Result<Vec<Orphan>, CommandError> {
        Inspector::orphans(self).await
    }

    async fn delete_orphan(&self, orphan: &mut Orphan) -> Result<(), CommandError> {
        Inspector::delete_orphan(self, orphan).await
    }
}
