//! How a provider describes a cloud resource to the planner.

use std::fmt;
use std::net::IpAddr;

use crate::request::Scheme;

/// The place that a resource has in one Service's graph, such as `listener TCP/80`.
///
/// A wanted and an existing resource with one key are compared with each other.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key(String);

impl Key {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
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

/// A dependency: the target is made first.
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

/// What it takes to change a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// An update of backend membership, which is routine: `Ready` stays true meanwhile.
    Backends,
    InPlace,
    /// An update that the cloud refuses while anything holds the resource.
    WhileUnused,
    Replace,
}

/// A managed field, normalised so that equal text means nothing to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub(crate) name: &'static str,
    /// `None`: known after apply.
    pub(crate) value: Option<String>,
    pub(crate) change: Change,
}

impl Field {
    pub fn new(name: &'static str, value: impl ToString, change: Change) -> Self {
        Self {
            name,
            value: Some(value.to_string()),
            change,
        }
    }

    /// A field that holds another resource's output, which is `None` until that one exists.
    pub fn output(name: &'static str, value: Option<impl ToString>, change: Change) -> Self {
        Self {
            name,
            value: value.map(|value| value.to_string()),
            change,
        }
    }
}

/// Where clients connect.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Address {
    Ip(IpAddr),
    Hostname(String),
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(ip) => ip.fmt(f),
            Self::Hostname(name) => name.fmt(f),
        }
    }
}

/// The part that a resource plays in carrying traffic. Addresses are `None` until the cloud assigns them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Traffic {
    /// Deleting it loses the address. Retention applies to it, and it is deleted last.
    Reserves {
        address: Option<Address>,
        scheme: Scheme,
    },
    /// It accepts traffic on these addresses, which go into the Service's status.
    Listens(Vec<Address>),
    /// It has a successor. It leaves the status, but serves clients that still have its address.
    Retired(Address),
    Supports,
}

impl Traffic {
    pub(crate) fn reserves(&self) -> bool {
        matches!(self, Self::Reserves { .. })
    }

    pub(crate) fn listens(&self) -> bool {
        matches!(self, Self::Listens(_))
    }
}

/// One of a provider's cloud resources, wanted or existing.
pub trait Resource: Clone + fmt::Debug + Send + Sync + 'static {
    fn key(&self) -> Key;

    fn role(&self) -> Role;

    /// Its name and ID, as its condition shows them.
    fn label(&self) -> String;

    /// The name, and then the ID, that `--allow-borrow` is matched against. Empty if it needs no leave.
    fn borrowed_as(&self) -> Vec<String> {
        vec![self.label()]
    }

    /// The managed fields. Resources with one key list the same fields in the same order.
    fn fields(&self) -> Vec<Field>;

    fn traffic(&self) -> Traffic;

    fn links(&self) -> Vec<Link> {
        Vec::new()
    }

    /// Copies outputs (an ID, an address) from a linked resource, or clears them if it has none yet.
    fn bind(&mut self, _linked: &Self) {}

    /// What only one resource can have at a time: a name, or a port on one load balancer.
    ///
    /// This decides the order of a replacement: the old resource goes first exactly when the new
    /// one needs one of its claims.
    fn claims(&self) -> Vec<String> {
        Vec::new()
    }

    /// Writes to resources of one lane, usually the parent's ID, take turns across all Services.
    fn lock_key(&self) -> Option<String> {
        None
    }

    /// Annotations to write on the Service. Their keys are outputs in the provider's table.
    fn outputs(&self) -> Vec<(&'static str, String)> {
        Vec::new()
    }
}
