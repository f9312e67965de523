//! Who belongs in a target group.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;
use trimtab_core::request::IpFamily;
use trimtab_core::{Node, PodTarget, Port, ServiceContext};

use crate::marks::Pairs;
use crate::names;
use crate::resource::{Group, Item, Members, Spec, State, Target, TargetType};

/// How long a target that AWS has refused is left out before it is tried again.
pub(crate) const REFUSAL_LIFE: Duration = Duration::from_secs(10);

/// For this long, another refusal of the same target is no failure, and only keeps its warning.
pub(crate) const REFUSAL_MEMORY: Duration = Duration::from_mins(10);

/// From `aws:///<zone>/i-…`. Fargate Nodes have none.
pub(crate) fn instance_id(node: &Node) -> Option<&str> {
    let id = node
        .provider_id
        .as_deref()?
        .strip_prefix("aws://")?
        .rsplit('/')
        .next()?;
    id.strip_prefix("i-")?
        .chars()
        .all(|c| c.is_ascii_alphanumeric())
        .then_some(id)
}

pub(crate) fn instance_ids<'a>(nodes: impl IntoIterator<Item = &'a Arc<Node>>) -> BTreeSet<String> {
    nodes
        .into_iter()
        .filter_map(|node| instance_id(node))
        .map(str::to_owned)
        .collect()
}

pub(crate) fn labelled<'a>(nodes: &'a [Arc<Node>], labels: &Pairs) -> Vec<&'a Arc<Node>> {
    let has_all = |node: &&Arc<Node>| {
        labels
            .iter()
            .all(|(key, value)| node.labels.get(key) == Some(value.as_str()))
    };
    nodes.iter().filter(has_all).collect()
}

/// The Nodes at their node port, or the pods that are ready or wait only for the NLB.
pub(crate) fn desired(
    context: &ServiceContext,
    port: &Port,
    (target_type, family): (TargetType, IpFamily),
    instances: &BTreeSet<String>,
) -> BTreeSet<Target> {
    if target_type == TargetType::Instance {
        return instances
            .iter()
            .filter_map(|id| {
                Some(Target {
                    id: id.clone(),
                    port: port.node_port?,
                })
            })
            .collect();
    }
    let is_target = |pod: &&PodTarget| {
        let waits_for_us = pod
            .awaited_gates
            .iter()
            .any(|gate| names::is_gate_of(&context.owner.object, gate));
        IpFamily::of(pod.ip) == family && !pod.is_terminating && (pod.is_ready || waits_for_us)
    };
    let name = context.service.port_name(port);
    let target = |pod: &PodTarget| {
        Some(Target {
            id: pod.ip.to_string(),
            port: *pod.ports.get(name)?,
        })
    };
    context
        .endpoints
        .targets
        .iter()
        .filter(is_target)
        .filter_map(target)
        .collect()
}

/// What paces changes of membership. Losing it only starts the clocks anew.
pub(crate) struct Roster {
    longest_handover: Duration,
    /// By target group: since when old targets have been standing in.
    handovers: Mutex<HashMap<String, Instant>>,
    /// By target ID: when AWS refused it, and why.
    refusals: Mutex<HashMap<String, (Instant, String)>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Roster {
    pub(crate) fn new(longest_handover: Duration) -> Self {
        Self {
            longest_handover,
            handovers: Mutex::default(),
            refusals: Mutex::default(),
        }
    }

    /// Returns whether that is news.
    pub(crate) fn refuse(&self, target: &Target, why: String) -> bool {
        let mut refusals = lock(&self.refusals);
        refusals.retain(|_, (at, _)| at.elapsed() < REFUSAL_MEMORY);
        refusals
            .insert(target.id.clone(), (Instant::now(), why))
            .is_none()
    }

    pub(crate) fn refusal(&self, id: &str, within: Duration) -> Option<String> {
        lock(&self.refusals)
            .get(id)
            .filter(|(at, _)| at.elapsed() < within)
            .map(|(_, why)| why.clone())
    }

    pub(crate) fn forget(&self, group: &str) {
        lock(&self.handovers).remove(group);
    }

    /// `wanted`, with the old targets that still serve for as long as no wanted one does.
    pub(crate) fn members(&self, existing: Option<&Item>, desired: &BTreeSet<Target>) -> Members {
        let none = Members::new();
        let now = existing
            .and_then(|it| it.spec.group())
            .map_or(&none, |group| &group.members);
        let state = |target: &Target| {
            let new = || {
                self.refusal(&target.id, REFUSAL_LIFE)
                    .is_none()
                    .then_some(State::Unchecked)
            };
            Some((target.clone(), now.get(target).copied().or_else(new)?))
        };
        let mut members: Members = desired.iter().filter_map(state).collect();
        let group = existing.map_or("", Item::id);
        let serving = || now.iter().filter(|(_, state)| **state == State::Healthy);
        if desired.is_empty()
            || serving().next().is_none()
            || serving().any(|(target, _)| desired.contains(target))
        {
            self.forget(group);
        } else if lock(&self.handovers)
            .entry(group.to_owned())
            .or_insert_with(Instant::now)
            .elapsed()
            < self.longest_handover
        {
            members.extend(serving().map(|(target, state)| (target.clone(), *state)));
        }
        members
    }

    /// A target group with its configuration as it is, and its members as they should be.
    pub(crate) fn follow(
        &self,
        context: &ServiceContext,
        existing: &Item,
        instances: &BTreeSet<String>,
    ) -> Option<Item> {
        let group = existing.spec.group()?;
        let number = group.place.as_ref()?.port;
        let in_service = context
            .service
            .ports()
            .iter()
            .find(|port| port.number == number);
        let desired = match (in_service, group.target_type) {
            (Some(port), kind) if kind == TargetType::Ip || port.node_port.is_some() => {
                desired(context, port, (kind, group.family), instances)
            }
            (_, TargetType::Ip) => return None,
            (_, TargetType::Instance) => {
                let port = group.members.keys().next()?.port;
                instances
                    .iter()
                    .map(|id| Target {
                        id: id.clone(),
                        port,
                    })
                    .collect()
            }
        };
        let members = self.members(Some(existing), &desired);
        Some(Item {
            spec: Spec::Group(Group {
                members,
                ..group.clone()
            }),
            ..existing.clone()
        })
    }
}
