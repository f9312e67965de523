//! Arranges an object's resources as trees, in the direction in which traffic flows.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::model::health::{Backend, BackendGroup};
use crate::model::ownership::{Ownership, Retention};
use crate::model::resource::{Key, Resource, Traffic};
use crate::model::state::{Observed, with_links};

/// A resource, and what lies behind it. Its JSON form is public interface.
#[derive(Debug, Serialize)]
pub struct Branch {
    /// Its place in the object's graph.
    pub resource: String,
    /// Its name and ID.
    pub label: String,
    /// One of `owned`, `retained`, `adoptable`, `shared` and `borrowed`.
    pub ownership: &'static str,
    /// The address that it reserves.
    pub address: Option<String>,
    /// The backends that it holds.
    pub backends: Vec<Backend>,
    /// Empty where the resource has appeared before.
    pub children: Vec<Branch>,
}

/// One tree for each address, and then one for each resource that no address leads to.
pub(super) fn tree<R: Resource>(observed: &[Observed<R>], groups: &[BackendGroup]) -> Vec<Branch> {
    let own = observed
        .iter()
        .filter(|found| found.ownership.is_own())
        .collect();
    let mut graph = Graph::new(with_links(own, observed), groups);
    let mut roots = Vec::from_iter(0..graph.nodes.len());
    roots.sort_by_key(|node| (!graph.is_address(*node), !graph.users[*node].is_empty()));
    let mut branches = Vec::new();
    for root in roots {
        if !graph.drawn.contains(&root) {
            branches.push(graph.branch(root, None, graph.is_address(root)));
        }
    }
    branches
}

/// Each resource is known by its index in `nodes`.
struct Graph<'a, R> {
    nodes: Vec<&'a Observed<R>>,
    /// For each resource, those that it links to.
    targets: Vec<BTreeSet<usize>>,
    /// For each resource, those that link to it.
    users: Vec<BTreeSet<usize>>,
    groups: &'a [BackendGroup],
    drawn: BTreeSet<usize>,
}

impl<'a, R: Resource> Graph<'a, R> {
    fn new(mut nodes: Vec<&'a Observed<R>>, groups: &'a [BackendGroup]) -> Self {
        nodes.sort_by_cached_key(|found| found.resource.key());
        let mut by_key: BTreeMap<Key, Vec<usize>> = BTreeMap::new();
        for (index, found) in nodes.iter().enumerate() {
            by_key.entry(found.resource.key()).or_default().push(index);
        }
        let mut targets = vec![BTreeSet::new(); nodes.len()];
        let mut users = targets.clone();
        for (user, found) in nodes.iter().enumerate() {
            for link in found.resource.links() {
                for target in by_key.get(&link.target).into_iter().flatten() {
                    targets[user].insert(*target);
                    users[*target].insert(user);
                }
            }
        }
        Self {
            nodes,
            targets,
            users,
            groups,
            drawn: BTreeSet::new(),
        }
    }

    /// `is_front` says that the node lies between an address and a listener, where links point
    /// against the flow of traffic.
    fn branch(&mut self, node: usize, parent: Option<usize>, is_front: bool) -> Branch {
        let found = self.nodes[node];
        let key = found.resource.key();
        let mut backends = Vec::new();
        let mut children = Vec::new();
        if self.drawn.insert(node) {
            for group in self.groups.iter().filter(|group| group.resource == key) {
                backends.extend(group.backends.iter().cloned());
            }
            backends.sort();
            for (child, is_front) in self.children(node, is_front) {
                if Some(child) != parent {
                    children.push(self.branch(child, Some(node), is_front));
                }
            }
        }
        let address = match found.resource.traffic() {
            Traffic::Reserves { address, .. } => address,
            Traffic::Retired(address) => Some(address),
            _ => None,
        };
        Branch {
            resource: key.to_string(),
            label: found.resource.label(),
            ownership: ownership_word(found.ownership),
            address: address.map(|address| address.to_string()),
            backends,
            children,
        }
    }

    /// Returns each child, and whether it still lies before a listener.
    fn children(&self, node: usize, is_front: bool) -> Vec<(usize, bool)> {
        let mut children = Vec::new();
        for &user in &self.users[node] {
            let is_side_branch = !self.listens(user) && self.users[user].is_empty();
            let is_detour = !self.users[user].is_disjoint(&self.users[node]);
            if is_side_branch || (is_front && !is_detour) {
                children.push((user, is_front && !self.listens(user)));
            }
        }
        for &target in &self.targets[node] {
            if !self.is_address(target) {
                children.push((target, false));
            }
        }
        children
    }

    fn listens(&self, node: usize) -> bool {
        self.nodes[node].resource.traffic().listens()
    }

    fn is_address(&self, node: usize) -> bool {
        let traffic = self.nodes[node].resource.traffic();
        matches!(traffic, Traffic::Reserves { .. } | Traffic::Retired(_))
    }
}

fn ownership_word(ownership: Ownership) -> &'static str {
    match ownership {
        Ownership::Owned(Retention::None) => "owned",
        Ownership::Owned(_) => "retained",
        Ownership::Adoptable => "adoptable",
        Ownership::Shared => "shared",
        Ownership::Borrowed => "borrowed",
    }
}
