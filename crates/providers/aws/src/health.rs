//! The targets' states come with their membership, so this costs no call.

use std::net::IpAddr;

use trimtab_core::{Backend, Health, Resource};

use crate::resource::{Group, Item, State, TargetType};

/// Those behind the listeners of the NLB that is in the status.
fn groups<'a>(resources: &'a [&Item]) -> impl Iterator<Item = &'a Group> {
    let is_retired = |balancer: &str| {
        resources.iter().any(|it| {
            it.key().to_string() == balancer && it.spec.balancer().is_some_and(|it| it.is_retired)
        })
    };
    let groups = resources.iter().filter_map(|item| item.spec.group());
    groups.filter(move |group| {
        group
            .place
            .as_ref()
            .is_some_and(|place| !is_retired(&place.balancer))
    })
}

pub(crate) fn health(resources: &[&Item]) -> Health {
    let mut health = Health::Passing;
    for group in groups(resources) {
        let has = |state| group.members.values().any(|it| *it == state);
        let cause = match group.target_type {
            _ if has(State::Healthy) => continue,
            _ if has(State::Unchecked) => {
                health = Health::Unknown;
                continue;
            }
            _ if has(State::Unhealthy) => format!(
                "none passes the {} check on {}, so see that a pod is ready and answers there, and that the \
                 Nodes' security group admits the NLB",
                group.check.protocol, group.check.port
            ),
            _ if has(State::Unused) => {
                "each is stopped, or in a zone where the NLB has no subnet".to_owned()
            }
            TargetType::Ip => "no pod is ready".to_owned(),
            TargetType::Instance => "no Node is a running instance".to_owned(),
        };
        let port = group.place.as_ref().map_or(0, |place| place.port);
        return Health::Failing(format!("port {port} has no healthy target: {cause}"));
    }
    health
}

/// Whether a pod is healthy wherever it is a target. `None` if it cannot become one.
pub(crate) fn passes(resources: &[&Item], pod: IpAddr) -> Option<bool> {
    let id = pod.to_string();
    let mut of_pods = groups(resources)
        .filter(|group| group.target_type == TargetType::Ip)
        .peekable();
    if of_pods.peek().is_none() {
        // Traffic goes through the Nodes, so there is nothing to wait for.
        return groups(resources).next().map(|_| true);
    }
    let states: Vec<_> = of_pods
        .flat_map(|group| &group.members)
        .filter(|(target, _)| target.id == id)
        .collect();
    (!states.is_empty()).then(|| states.iter().all(|(_, state)| **state == State::Healthy))
}

pub(crate) fn backends(item: &Item) -> Vec<Backend> {
    let members = item
        .spec
        .group()
        .into_iter()
        .flat_map(|group| &group.members);
    members
        .map(|(target, state)| Backend {
            name: target.to_string(),
            healthy: (*state != State::Unchecked).then_some(*state == State::Healthy),
        })
        .collect()
}
