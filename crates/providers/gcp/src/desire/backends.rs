//! The health check, the endpoint groups and the backend service.

use std::sync::Arc;

use trimtab_core::request::{Scheme, TrafficPolicy};
use trimtab_core::text::listed;
use trimtab_core::{Key, Link, Node, Observed, Problem, ServiceContext};

use super::Draft;
use crate::inventory::Lead;
use crate::names;
use crate::resource::backend::{self, Backend};
use crate::resource::check::{self, Check};
use crate::resource::group::{Group, Members};
use crate::resource::rule::Transport;
use crate::resource::{Item, Spec};
use crate::setup::Site;
use crate::subset::{self, Choice, Layout};

const TCP_DRAINING_SECONDS: u32 = 30;
const STRANGERS_NAMED: usize = 3;

impl Draft<'_> {
    pub(super) fn health_check(&mut self) -> Item {
        let site = &self.resolved.site;
        let port = match self.input.request.traffic_policy {
            TrafficPolicy::Local {
                health_check_node_port,
            } => Some(health_check_node_port),
            TrafficPolicy::Cluster => None,
        };
        let collection = match self.input.scheme {
            Scheme::Internal => site.scoped("global", "healthChecks"),
            Scheme::External => site.regional("healthChecks"),
        };
        let (is_shared, mut check) = (port.is_none(), Check::new(port));
        let path = self.path(collection, "hc", is_shared);
        let key = check::key(&path, is_shared);
        if let Some(old) = self.existing(&key).and_then(|old| old.spec.check()) {
            check = check.no_quicker_than(old);
        }
        let item = Item {
            is_shared,
            ..Item::new(key, path, Spec::Check(check))
        };
        self.want(item.clone());
        item
    }

    pub(super) fn backend_service(&mut self, check: &Item, probe_firewalls: &[Key]) {
        let (input, site) = (self.input, &self.resolved.site);
        let strangers = input.nodes.iter().filter(|node| {
            subset::instance(site, node).is_none() || self.resolved.refused.contains(&node.name)
        });
        let strangers: Vec<_> = strangers
            .take(STRANGERS_NAMED)
            .map(|node| &node.name)
            .collect();
        if !strangers.is_empty() {
            self.desired.warnings.push(format!(
                "Nodes such as {} get no traffic: their providerID names no usable instance of {} in {}",
                listed(strangers),
                site.project,
                site.region
            ));
        }
        let transport = match Vec::from_iter(self.ports().into_keys())[..] {
            [only] => only,
            _ => Transport::Any,
        };
        let old = self
            .existing(&backend::key())
            .and_then(|old| old.spec.backend());
        if let Some(ours) = self.existing(&backend::key()).filter(|_| {
            old.is_some_and(|old| (old.scheme, old.transport) != (input.scheme, transport))
        }) {
            let users = self
                .resolved
                .inventory
                .follow(Lead::Uses(ours.path.clone()));
            let conflicts: Vec<_> = users.filter(|rule| !self.is_ours(&rule.path)).map(|rule| {
                Problem::conflict(format!("{} uses the backend service, whose protocol and scheme can therefore not change: delete it first", rule.description()))
            }).collect();
            self.faults.extend(conflicts);
        }
        let by_hand = old
            .filter(|old| old.transport == transport)
            .map(|old| old.draining_seconds)
            .filter(|seconds| *seconds > 0);
        let backend = Backend {
            scheme: input.scheme,
            transport,
            check: check.path.clone(),
            groups: Default::default(),
            client_affinity: input.request.client_affinity,
            is_weighted: input.config.is_weighted,
            zonal_affinity: input.request.prefers_same_zone && input.scheme == Scheme::Internal,
            draining_seconds: if transport == Transport::Tcp {
                by_hand.unwrap_or(TCP_DRAINING_SECONDS)
            } else {
                0
            },
        };
        let suffix = if input.scheme == Scheme::Internal {
            "ilb"
        } else {
            "netlb"
        };
        let item = Item {
            links: probe_firewalls
                .iter()
                .chain([&check.key])
                .cloned()
                .map(Link::holds)
                .collect(),
            ..Item::new(
                backend::key(),
                self.path(site.regional("backendServices"), suffix, false),
                Spec::Backend(backend),
            )
        };
        for item in with_groups(
            item,
            !check.is_shared,
            site,
            input.context,
            input.existing,
            &self.resolved.nodes,
        ) {
            self.want(item);
        }
    }
}

/// While the configuration is frozen, the policy is read from the check that is in use.
pub(crate) fn follow(
    site: &Site,
    context: &ServiceContext,
    existing: &[Observed<Item>],
    nodes: &[Arc<Node>],
) -> Vec<Item> {
    let items = || existing.iter().map(|found| &found.resource);
    let mut backends = items().filter_map(|item| Some((item, item.spec.backend()?)));
    // With two, a change of scheme is under way, and neither is safe to rewrite.
    let (Some((item, backend)), None) = (backends.next(), backends.next()) else {
        return Vec::new();
    };
    let is_local = items().any(|check| check.path == backend.check && !check.is_shared);
    with_groups(item.clone(), is_local, site, context, existing, nodes)
}

/// The backend service, and the groups and endpoints that it gets.
fn with_groups(
    mut item: Item,
    is_local: bool,
    site: &Site,
    context: &ServiceContext,
    existing: &[Observed<Item>],
    nodes: &[Arc<Node>],
) -> Vec<Item> {
    let Spec::Backend(backend) = &mut item.spec else {
        return Vec::new();
    };
    let find = |key: Key| {
        existing
            .iter()
            .map(|found| &found.resource)
            .find(|item| item.key == key)
    };
    let members_of = |group: &Group| {
        find(group.members_key())
            .and_then(|it| it.spec.members())
            .cloned()
            .unwrap_or_default()
            .0
    };
    let current: Layout = existing
        .iter()
        .filter_map(|it| it.resource.spec.group())
        .map(|it| (it.clone(), members_of(it)))
        .collect();
    let choice = Choice {
        scheme: backend.scheme,
        is_local,
        endpoints: context.endpoints,
        salt: context.owner.digest(),
        current: &current,
    };
    let layout = choice.layout(site, nodes);
    let gains = |group: &Group| {
        layout
            .get(group)
            .is_some_and(|members| !members.is_subset(&members_of(group)))
    };

    let mut items = Vec::new();
    backend.groups.clear();
    for (group, members) in &layout {
        let suffix = if group.subnet == site.subnet {
            "neg".to_owned()
        } else {
            format!("neg-{}", names::variant(group.subnet.name()))
        };
        let fresh = || {
            site.scoped(&format!("zones/{}", group.zone), "networkEndpointGroups")
                .join(&names::own(context.owner, &suffix))
        };
        let path = find(group.key()).map_or_else(fresh, |old| old.path.clone());
        backend.groups.insert(path.clone());
        item.links.push(Link::holds(group.key()));
        // Attach before detach, also across zones.
        let gainers = layout
            .keys()
            .filter(|other| gains(other) && !gains(group))
            .map(|other| Link::after(other.members_key()));
        items.push(Item::new(
            group.key(),
            path.clone(),
            Spec::Group(group.clone()),
        ));
        items.push(Item {
            links: gainers.chain([Link::holds(group.key())]).collect(),
            ..Item::new(
                group.members_key(),
                path,
                Spec::Members(Members(members.clone())),
            )
        });
    }
    items.push(item);
    items
}
