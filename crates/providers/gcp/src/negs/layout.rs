//! The names and zones of the groups that trimtab makes.

use std::collections::BTreeMap;

use trimtab_core::{Observed, Owner, ServiceContext};

use super::group_status::GroupStatus;
use super::part::{Part, groups};
use super::pods::Pods;
use super::request::Request;
use crate::names;

fn derived_name(owner: &Owner, port: u16) -> String {
    names::own(owner, &port.to_string()).replace('.', "-")
}

/// A zone that has lost its Nodes keeps its groups, so that backend services need no change.
pub(super) fn desired(
    owner: &Owner,
    request: &Request,
    pods: &Pods<'_>,
    observed: &[Observed<Part>],
) -> GroupStatus {
    let mut layout = GroupStatus {
        names: BTreeMap::new(),
        zones: pods.zones.clone(),
    };
    for group in groups(observed) {
        layout.zones.insert(group.zone().to_owned());
    }
    for (port, chosen) in &request.ports {
        let name = chosen.clone().unwrap_or_else(|| derived_name(owner, *port));
        layout.names.insert(*port, name);
    }
    layout
}

/// The port that each name of a group stands for, even while the request has a fault.
pub(super) fn ports_by_name(
    context: &ServiceContext<'_>,
    request: Option<&Request>,
) -> BTreeMap<String, u16> {
    let service = context.service();
    let mut ports = BTreeMap::new();
    for (port, name) in GroupStatus::of(service).unwrap_or_default().names {
        ports.insert(name, port);
    }
    for port in service.ports() {
        ports.insert(derived_name(&context.owner, port.number), port.number);
    }
    for (port, chosen) in request.into_iter().flat_map(|request| &request.ports) {
        if let Some(name) = chosen {
            ports.insert(name.clone(), *port);
        }
    }
    ports
}
