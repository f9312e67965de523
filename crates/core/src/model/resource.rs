//! How a provider describes a cloud resource to the planner.

use std::fmt;
use std::sync::Arc;

use super::field::Field;
use super::lending::Loan;
use super::network::{Address, Scheme};
use super::ownership::Marking;

/// The place that a resource has in one object's graph, such as `listener TCP/80`.
///
/// The planner compares a desired and an observed resource if their keys are equal.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key(Arc<str>);

impl Key {
    /// Users read the text in plans and events.
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into().into())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The type of the condition that shows a resource, such as `trimtab.dev/TCPListeners`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Role(pub &'static str);

/// A dependency on another resource, which is therefore made first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    pub(crate) target: Key,
    pub(crate) holds: bool,
}

impl Link {
    /// The target cannot be deleted while this resource exists.
    pub fn holds(target: Key) -> Self {
        Self {
            target,
            holds: true,
        }
    }

    /// This resource needs the target's outputs, but does not stand in the way of its deletion.
    pub fn after(target: Key) -> Self {
        Self {
            target,
            holds: false,
        }
    }
}

/// The part that a resource plays in carrying traffic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Traffic {
    /// Deleting it loses the address. The deletion policy applies to it, and it is deleted last.
    Reserves {
        /// `None` until the cloud has assigned one.
        address: Option<Address>,
        /// From where the address can be reached.
        scheme: Scheme,
    },
    /// It accepts traffic on these addresses, which go into the Service's status.
    Listens(Vec<Address>),
    /// It has a successor. It leaves the status, but serves clients that still have its address.
    Retired(Address),
    /// It puts backends into someone else's load balancer.
    /// It is deleted after all else is in place.
    Attaches,
    /// It is all that its object stands for, so the deletion policy applies to it.
    Standalone,
    /// Other resources need it.
    Supports,
}

impl Traffic {
    pub(crate) fn reserves(&self) -> bool {
        matches!(self, Self::Reserves { .. })
    }

    pub(crate) fn listens(&self) -> bool {
        matches!(self, Self::Listens(_))
    }

    /// Whether clients lose their connections when the resource goes.
    pub(crate) fn carries(&self) -> bool {
        matches!(self, Self::Listens(_) | Self::Attaches)
    }

    pub(crate) fn can_be_retained(&self) -> bool {
        matches!(
            self,
            Self::Reserves { .. } | Self::Retired(_) | Self::Standalone
        )
    }

    pub(crate) fn addresses(self) -> Vec<Address> {
        match self {
            Self::Reserves { address, .. } => Vec::from_iter(address),
            Self::Listens(addresses) => addresses,
            Self::Retired(address) => vec![address],
            Self::Attaches | Self::Standalone | Self::Supports => Vec::new(),
        }
    }
}

/// A cloud resource, as it is desired or as it was observed.
pub trait Resource: Clone + fmt::Debug + Send + Sync + 'static {
    /// Its place in the object's graph.
    fn key(&self) -> Key;

    /// Its name and ID, as conditions and commands show them.
    fn label(&self) -> String;

    /// The values that trimtab manages.
    fn fields(&self) -> Vec<Field>;

    /// The part that it plays in carrying traffic.
    fn traffic(&self) -> Traffic;

    /// The condition that shows it, if any does.
    fn role(&self) -> Option<Role> {
        None
    }

    /// Whether its members are pods. While such a resource is missing, no readiness gate opens.
    fn holds_pods(&self) -> bool {
        false
    }

    /// The resources that must exist before it.
    fn links(&self) -> Vec<Link> {
        Vec::new()
    }

    /// Copies outputs, such as an ID, from a linked resource, or clears them if it has none yet.
    fn bind(&mut self, _linked: &Self) {}

    /// What only one resource can have at a time, such as a name or a port on one load balancer.
    ///
    /// This decides the order of a replacement: the old resource goes first exactly when the new
    /// one needs one of its claims.
    fn claims(&self) -> Vec<String> {
        Vec::new()
    }

    /// Writes to resources with the same key, usually the parent's ID, take turns across all
    /// objects.
    fn lock_key(&self) -> Option<String> {
        None
    }

    /// What the lending rules are asked when an object borrows it.
    ///
    /// `None` exempts a resource that no user chose, such as a firewall rule of another team's.
    /// The default says that its owner is unknown, so that only a rule can allow the loan.
    fn loan(&self) -> Option<Loan> {
        Some(Loan {
            names: vec![self.label()],
            marking: Marking::Unreadable,
        })
    }

    /// Annotations to write on the Service. Their keys must be outputs in the provider's table.
    fn outputs(&self) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    /// What `observe` needs to find the resource again, where the cloud is not searched for marks.
    ///
    /// The engine stores these in the object's [`Record`](crate::Record) before it writes to the
    /// cloud, and removes them once the resource is gone.
    fn leads(&self) -> Vec<String> {
        Vec::new()
    }
}
