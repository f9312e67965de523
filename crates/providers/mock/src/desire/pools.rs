//! Chooses a Service's pool, and fills its own with Nodes.

use std::collections::BTreeSet;
use std::time::Duration;

use trimtab_core::{Backends, Key, Observed, Problem, ServiceContext};

use super::builder::{Builder, new_item};
use crate::format::{Kind, Spec};
use crate::resource::Item;

/// How often to look whether a successor has become healthy.
const SUCCESSOR_POLL: Duration = Duration::from_secs(2);

impl Builder<'_> {
    pub(super) fn pool(&mut self) -> Result<Key, Problem> {
        if let Some(reference) = &self.request.pool {
            let named = self.find(reference, Kind::Pool)?;
            if !self.view.owns(named) {
                return Ok(self.keep(self.view.item(named)).key);
            }
        }
        if own_pool(self.existing).is_some_and(|pool| !pool.irreplaceable.is_empty()) {
            self.desired.look_again = Some(SUCCESSOR_POLL);
        }
        let pool = node_pool(self.view.context, self.existing, self.backends);
        Ok(self.own(pool).key)
    }
}

/// The Service's own pool, if it has one.
pub(crate) fn own_pool(existing: &[Observed<Item>]) -> Option<&Item> {
    existing
        .iter()
        .filter(|found| found.ownership.is_own())
        .map(|found| &found.resource)
        .find(|item| item.entry.kind() == Kind::Pool)
}

/// A pool with each Node's first address of each family.
pub(crate) fn node_pool(
    context: &ServiceContext<'_>,
    existing: &[Observed<Item>],
    backends: &Backends,
) -> Item {
    let mut members = BTreeSet::new();
    for node in &backends.nodes {
        members.extend(node.addresses.iter().find(|ip| ip.is_ipv4()));
        members.extend(node.addresses.iter().find(|ip| ip.is_ipv6()));
    }
    if let Some(pool) = own_pool(existing) {
        // Members that have no successor stay, since they may still serve.
        if members.is_empty() {
            return pool.clone();
        }
        members.extend(&pool.irreplaceable);
    }
    let spec = Spec::Pool {
        members: members.into_iter().collect(),
    };
    new_item(context, "-nodes", spec, None, Vec::new())
}
