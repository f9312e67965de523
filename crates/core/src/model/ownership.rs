//! The marks that say whose a resource is, and the one place where they are judged.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::identity::{ClusterId, Digest, Owner};
use super::network::Address;

/// What becomes of an address when its object no longer needs it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeletionPolicy {
    /// The address is released.
    Delete,
    /// The address is kept for the next object of the same namespace and name.
    Retain,
}

impl FromStr for DeletionPolicy {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().to_ascii_lowercase().as_str() {
            "delete" => Ok(Self::Delete),
            "retain" => Ok(Self::Retain),
            _ => Err("use Delete or Retain"),
        }
    }
}

/// Whether a resource outlives its object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Retention {
    /// It goes with its object.
    #[default]
    None,
    /// The deletion policy keeps it. An explicit `Delete` clears this.
    Policy,
    /// A Service has named it, or others use it. Nothing clears this.
    Pinned,
}

/// What a provider writes on a resource, in the call that creates it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// The object that the resource is for.
    #[serde(flatten)]
    pub owner: Owner,
    /// Whether the resource outlives that object.
    pub retention: Retention,
}

/// The mark that a provider has read from a resource.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Marking {
    /// It has none.
    Unmarked,
    /// It is marked for one object.
    Object {
        /// The owner's digest, which every form of the mark has room for.
        digest: Digest,
        /// The owner in full, where the mark holds that.
        owner: Option<Owner>,
        /// Whether the resource outlives its owner.
        retention: Retention,
    },
    /// It is marked for all objects of a cluster.
    Shared(ClusterId),
    /// The mark is damaged, or from a later release. Such a resource is nobody's to adopt.
    #[default]
    Unreadable,
}

impl Marking {
    /// The owner, if the mark names one in full.
    pub fn owner(&self) -> Option<&Owner> {
        match self {
            Self::Object { owner, .. } => owner.as_ref(),
            Self::Unmarked | Self::Shared(_) | Self::Unreadable => None,
        }
    }

    /// The digest of the owner, if the resource is marked for one object.
    pub fn digest(&self) -> Option<Digest> {
        match self {
            Self::Object { digest, .. } => Some(*digest),
            Self::Unmarked | Self::Shared(_) | Self::Unreadable => None,
        }
    }
}

impl From<Mark> for Marking {
    fn from(mark: Mark) -> Self {
        Self::Object {
            digest: mark.owner.digest(),
            owner: Some(mark.owner),
            retention: mark.retention,
        }
    }
}

/// A provider's evidence that an unmarked resource belongs to an object.
///
/// An annotation alone is never proof, since whoever may edit the object can write one.
#[derive(Clone, Copy, Debug, Default)]
pub enum Proof<'a> {
    /// There is none.
    #[default]
    None,
    /// Its name, tags or description are those that the vendor derives for this very object, or it
    /// is a part of a resource that is proven to be the object's.
    Derived,
    /// Something of the object's points at it, and it has this address.
    ///
    /// That holds only if the address is in the object's status, which users cannot write.
    Address(&'a Address),
    /// The object asks to adopt it, and the lending rules allow that.
    Lent,
    /// The vendor's controller made it for all of this cluster's load balancers.
    SharedByVendor,
}

/// What trimtab may do to a resource.
///
/// Only the core makes any value but `Borrowed`, by [judging](crate::Context::judge) a provider's
/// evidence. A provider can therefore not get a resource deleted by mistake or by default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownership {
    /// It is marked for this object, and may be changed and deleted.
    #[non_exhaustive]
    Owned(Retention),
    /// It is unmarked, but proven to be this object's. The next plan marks it.
    #[non_exhaustive]
    Adoptable,
    /// It is marked for the cluster: created for its first user, and deleted after its last.
    #[non_exhaustive]
    Shared,
    /// It is someone else's. trimtab only adds its own children to it, and removes them.
    Borrowed,
}

impl Ownership {
    /// Whether the resource outlives its object.
    pub fn retention(self) -> Retention {
        match self {
            Self::Owned(retention) => retention,
            Self::Adoptable | Self::Shared | Self::Borrowed => Retention::None,
        }
    }

    /// Whether the resource belongs to this object alone, be it marked or not.
    pub fn is_own(self) -> bool {
        matches!(self, Self::Owned(_) | Self::Adoptable)
    }

    /// Whether the resource is this object's, and still lacks its mark.
    pub fn is_adoptable(self) -> bool {
        self == Self::Adoptable
    }

    /// Whether the resource belongs to all objects of the cluster.
    pub fn is_shared(self) -> bool {
        self == Self::Shared
    }

    /// For a resource that cannot take a mark after its creation: the proof stands for the mark.
    pub fn without_mark(self) -> Self {
        match self {
            Self::Adoptable => Self::Owned(Retention::None),
            other => other,
        }
    }
}

/// An object that resources may belong to.
#[derive(Debug)]
pub(crate) struct Claimant {
    digest: Digest,
    cluster: ClusterId,
    /// The addresses in the object's status.
    addresses: Vec<Address>,
    may_adopt: bool,
}

impl Claimant {
    pub(crate) fn new(owner: &Owner, addresses: Vec<Address>, may_adopt: bool) -> Self {
        Self {
            digest: owner.digest(),
            cluster: owner.cluster.clone(),
            addresses,
            may_adopt,
        }
    }

    pub(crate) fn shows(&self, address: &Address) -> bool {
        self.addresses.contains(address)
    }

    pub(crate) fn judge(&self, marking: &Marking, proof: Proof<'_>) -> Ownership {
        match marking {
            Marking::Object {
                digest, retention, ..
            } if *digest == self.digest => Ownership::Owned(*retention),
            Marking::Shared(cluster) if *cluster == self.cluster => Ownership::Shared,
            Marking::Unmarked if self.may_adopt => self.judge_unmarked(proof),
            _ => Ownership::Borrowed,
        }
    }

    fn judge_unmarked(&self, proof: Proof<'_>) -> Ownership {
        match proof {
            Proof::Derived | Proof::Lent => Ownership::Adoptable,
            Proof::Address(address) if self.shows(address) => Ownership::Adoptable,
            Proof::SharedByVendor => Ownership::Shared,
            Proof::Address(_) | Proof::None => Ownership::Borrowed,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::identity::ObjectName;

    fn owner(cluster: &str) -> Owner {
        Owner::from_stored(cluster.parse().unwrap(), ObjectName::new("shop", "web"))
    }

    fn marking(cluster: &str) -> Marking {
        Marking::from(Mark {
            owner: owner(cluster),
            retention: Retention::None,
        })
    }

    #[test]
    fn no_proof_outweighs_a_mark() {
        let claimant = Claimant::new(&owner("prod"), Vec::new(), true);
        assert!(claimant.judge(&marking("prod"), Proof::None).is_own());
        for marking in [marking("staging"), Marking::Unreadable] {
            assert_eq!(
                claimant.judge(&marking, Proof::Derived),
                Ownership::Borrowed
            );
        }
    }

    #[test]
    fn an_address_is_proof_only_if_the_status_shows_it() {
        let shown = Address::Hostname("shown".to_owned());
        let other = Address::Hostname("other".to_owned());
        let judge = |address, may_adopt| {
            let claimant = Claimant::new(&owner("prod"), vec![shown.clone()], may_adopt);
            claimant.judge(&Marking::Unmarked, Proof::Address(address))
        };
        assert_eq!(judge(&shown, true), Ownership::Adoptable);
        assert_eq!(judge(&other, true), Ownership::Borrowed);
        assert_eq!(judge(&shown, false), Ownership::Borrowed);
    }
}
