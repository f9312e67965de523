//! The one cloud resource behind an object, and how each kind of it is read and written.

use std::fmt::{Debug, Display};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use trimtab_core::cloud::CloudError;
use trimtab_core::{
    Cache, Change, ClusterId, Context, Custom, CustomKind, FINALIZER, Field, Key, Mark, Marking,
    OwnerKind, Problems, Registration, Resource, Traffic, Triggers,
};

use super::adoptions::Adoptions;
use super::specs::common::Placed;
use crate::names::{Path, is_name};

/// One reconcile of one object of a binding's kind.
pub(super) type ObjectContext<'a, B> = Context<'a, Custom<<B as Binding>::Kind>>;

pub(super) const fn registration(
    kind: &'static str,
    owner_kind: OwnerKind,
    up_to_date: &'static str,
) -> Registration {
    let mut registration = Registration::new(kind, owner_kind, FINALIZER, "Ready", up_to_date);
    registration.settling_time = Duration::from_secs(3);
    registration
}

/// What is particular to one kind. The reconciler judges ownership and adoption for all of them.
#[async_trait]
pub(super) trait Binding: Send + Sync + 'static {
    const REGISTRATION: &'static Registration;
    /// What the name in the cloud may consist of.
    const NAME_RULE: &'static str = "lower-case letters, digits and inner hyphens";

    type Kind: Placed + CustomKind<Fields = <Self::Settings as Settings>::Status>;
    type Settings: Settings;

    fn cache(&self) -> &Arc<Cache<Custom<Self::Kind>>>;

    fn subscribe(&self, triggers: &Triggers);

    fn is_valid_name(name: &str) -> bool {
        is_name(name)
    }

    async fn read(
        &self,
        cluster: &ClusterId,
        path: &Path,
    ) -> Result<Option<Remote<Self::Settings>>, CloudError>;

    /// Every such resource of a project, for `orphans`.
    async fn list(
        &self,
        cluster: &ClusterId,
        project: &str,
    ) -> Result<Vec<Remote<Self::Settings>>, CloudError>;

    /// Rewrites what was read in the form that [`desire`](Self::desire) gives.
    async fn normalise(
        &self,
        _object: &Custom<Self::Kind>,
        _settings: &mut Self::Settings,
    ) -> Result<(), CloudError> {
        Ok(())
    }

    /// Resolves the spec's references. `existing` is the object's own resource.
    async fn desire(
        &self,
        context: &ObjectContext<'_, Self>,
        existing: Option<&Remote<Self::Settings>>,
    ) -> Result<Self::Settings, Problems>;

    /// Refuses to adopt a resource if that would harm it, or harm someone who uses it.
    async fn check_adoption(
        &self,
        context: &ObjectContext<'_, Self>,
        adoptions: &Adoptions,
        existing: &Remote<Self::Settings>,
    ) -> Result<(), Problems>;

    /// Names whatever would be left without the resource if it were deleted.
    async fn users(
        &self,
        _context: &Context<'_, ()>,
        _path: &Path,
    ) -> Result<Vec<String>, CloudError> {
        Ok(Vec::new())
    }

    /// Returns the resource as it is afterwards.
    async fn create(
        &self,
        desired: &Remote<Self::Settings>,
        mark: &Mark,
    ) -> Result<Remote<Self::Settings>, CloudError>;

    /// Returns the resource as it is afterwards.
    async fn update(
        &self,
        existing: &Remote<Self::Settings>,
        desired: &Self::Settings,
        mark: Option<&Mark>,
    ) -> Result<Remote<Self::Settings>, CloudError>;

    async fn delete(&self, path: &Path) -> Result<(), CloudError>;
}

/// The managed fields of one kind of resource.
pub(super) trait Settings: Clone + Debug + PartialEq + Send + Sync + 'static {
    /// What messages call such a resource.
    const NOUN: &'static str;

    /// What an object's status shows of it.
    type Status: Clone + Debug + Default + PartialEq + Send + Sync;

    fn add_fields(&self, fields: &mut Fields);
}

/// The resource behind an object.
#[derive(Clone, Debug)]
pub(super) struct Remote<S: Settings> {
    pub(super) path: Path,
    pub(super) settings: S,
    pub(super) marking: Marking,
    /// `None` for a resource that is only desired.
    pub(super) status: Option<S::Status>,
}

impl<S: Settings> Resource for Remote<S> {
    fn key(&self) -> Key {
        Key::new(self.path.to_string())
    }

    fn label(&self) -> String {
        self.path.name().to_owned()
    }

    fn fields(&self) -> Vec<Field> {
        let mut fields = Fields {
            all: Vec::new(),
            is_observed: self.status.is_some(),
        };
        self.settings.add_fields(&mut fields);
        fields.all
    }

    fn traffic(&self) -> Traffic {
        Traffic::Standalone
    }
}

/// Collects a resource's fields under their names in the API.
pub(super) struct Fields {
    all: Vec<Field>,
    is_observed: bool,
}

impl Fields {
    /// A spec does not manage what it leaves out, whereas the API leaves out what is zero or empty.
    pub(super) fn add<T: Default + Display>(&mut self, name: &'static str, value: &Option<T>) {
        match value {
            Some(value) => self.all.push(Field::new(name, value, Change::InPlace)),
            None if self.is_observed => self.add(name, &Some(T::default())),
            None => {}
        }
    }

    pub(super) fn add_set(&mut self, name: &'static str, members: Option<&[impl Display]>) {
        if members.is_some() || self.is_observed {
            let members = members.unwrap_or_default();
            self.all.push(Field::set(name, members, Change::InPlace));
        }
    }
}
