//! What `desire` works from, and what it has decided so far.

use std::net::IpAddr;

use trimtab_core::{
    Backends, Desired, DesiredState, IpFamily, Key, Observed, Problem, Reference, Request, Scheme,
    ServiceContext,
};

use crate::format::{Entry, Kind, Spec};
use crate::observe::View;
use crate::resource::Item;

pub(crate) struct Builder<'a> {
    pub(crate) view: View<'a>,
    pub(crate) request: &'a Request,
    pub(crate) scheme: Scheme,
    pub(crate) backends: &'a Backends,
    pub(crate) existing: &'a [Observed<Item>],
    /// The families that `--address-pool` has.
    pub(crate) pool_families: &'a [IpFamily],
    pub(crate) desired: DesiredState<Item>,
}

impl<'a> Builder<'a> {
    /// Resolves a reference among the entries that the Service may use.
    pub(super) fn find(&self, reference: &Reference, kind: Kind) -> Result<&'a Entry, Problem> {
        let entries = self.view.state.entries().iter();
        let candidates = entries.filter(|entry| entry.kind() == kind);
        self.view
            .context
            .borrow(reference, kind.as_str(), candidates)
    }

    /// Desires an item that exists, just as it is.
    pub(super) fn keep(&mut self, item: Item) -> Item {
        if self.view.owns(&item.entry) {
            return self.own(item);
        }
        self.desired.resources.push(Desired::borrowed(item.clone()));
        item
    }

    /// Desires an item of the Service's own.
    pub(super) fn own(&mut self, item: Item) -> Item {
        self.desired.resources.push(Desired::owned(item.clone()));
        item
    }
}

/// An item that is named after its Service, with `suffix` to tell it from its siblings.
pub(super) fn new_item(
    context: &ServiceContext<'_>,
    suffix: &str,
    spec: Spec,
    ip: Option<IpAddr>,
    links: Vec<Key>,
) -> Item {
    let service = &context.owner.object;
    let mut name = format!("{}.{}{suffix}", service.namespace, service.name);
    if ip.is_some_and(|ip| ip.is_ipv6()) {
        name += "-ipv6";
    }
    Item::new(Entry::new(name, spec), ip, links)
}
