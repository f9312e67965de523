//! What trimtab may do to a resource, and the mark in the cloud that says so.

use serde::{Deserialize, Serialize};

use crate::identity::Owner;
use crate::resource::Address;

/// Whether an address outlives its Service.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Retention {
    #[default]
    None,
    /// Asked for by the deletion policy. An explicit `Delete` clears it.
    Policy,
    /// A Service named it, or others use it. Nothing clears this.
    Pinned,
}

/// What a provider writes on a resource, in the call that creates it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    #[serde(flatten)]
    pub owner: Owner,
    pub retention: Retention,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownership {
    /// Marked for this Service: may be changed and deleted.
    Owned(Retention),
    /// Unmarked, but proven to be this Service's. The next plan marks it.
    Adoptable,
    /// Marked for the cluster: created for its first user, deleted after its last.
    Shared,
    /// Someone else's: only children are added to it and removed from it.
    Borrowed,
}

impl Ownership {
    pub(crate) fn retention(self) -> Retention {
        match self {
            Self::Owned(retention) => retention,
            Self::Adoptable | Self::Shared | Self::Borrowed => Retention::None,
        }
    }

    /// Whether the resource belongs to this Service alone.
    pub fn is_own(self) -> bool {
        matches!(self, Self::Owned(_) | Self::Adoptable)
    }
}

/// Evidence that the vendor's controller made an unmarked resource for a Service.
#[derive(Clone, Copy, Debug, Default)]
pub struct Proof<'a> {
    /// It has the name or tags that the vendor's controller derives for this very Service.
    pub derived_name: bool,
    /// Its address, if the Service's ID annotation points at it.
    pub annotated_address: Option<&'a Address>,
}

/// A resource that exists.
#[derive(Clone, Debug)]
pub struct Observed<R> {
    pub resource: R,
    pub ownership: Ownership,
    /// The Service names it in an annotation, so it must outlive the Service.
    pub named: bool,
    /// Something that is not this Service's depends on it.
    pub used_by_others: bool,
    /// The cloud is still creating, changing or deleting it, so the pass waits.
    pub busy: bool,
    /// Why the cloud would refuse to delete it. Teardown then does not start, so traffic goes on.
    pub protection: Option<String>,
}

impl<R> Observed<R> {
    pub fn new(resource: R, ownership: Ownership) -> Self {
        Self {
            resource,
            ownership,
            named: false,
            used_by_others: false,
            busy: false,
            protection: None,
        }
    }

    pub(crate) fn may_be_deleted(&self) -> bool {
        let protected = matches!(
            self.ownership,
            Ownership::Borrowed | Ownership::Owned(Retention::Pinned)
        );
        !protected && !self.used_by_others && !self.named
    }
}

/// A resource that should exist.
#[derive(Clone, Debug)]
pub struct Desired<R> {
    pub(crate) resource: R,
    pub(crate) ownership: Ownership,
}

impl<R> Desired<R> {
    /// The core decides its retention.
    pub fn owned(resource: R) -> Self {
        Self {
            resource,
            ownership: Ownership::Owned(Retention::None),
        }
    }

    pub fn shared(resource: R) -> Self {
        Self {
            resource,
            ownership: Ownership::Shared,
        }
    }

    /// `resource` is as it was read, with its outputs.
    pub fn borrowed(resource: R) -> Self {
        Self {
            resource,
            ownership: Ownership::Borrowed,
        }
    }
}

impl<R: Clone> From<&Observed<R>> for Desired<R> {
    fn from(found: &Observed<R>) -> Self {
        Self {
            resource: found.resource.clone(),
            ownership: found.ownership,
        }
    }
}
