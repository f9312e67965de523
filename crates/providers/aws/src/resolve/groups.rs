//! The target group of each port, with its members.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use trimtab_core::request::IpFamily;
use trimtab_core::text::listed;
use trimtab_core::{DesireInput, Problem, Problems, Resource};

use super::Notes;
use crate::Aws;
use crate::annotations::{IP_ADDRESS_TYPE, NODE_LABELS};
use crate::api::ec2::Instances;
use crate::config::{CheckPort, PortConfig};
use crate::resource::{Check, Group, Item, Place, Site, TargetType};
use crate::targets::{self, REFUSAL_LIFE, REFUSAL_MEMORY};

const HANDOVER_POLL: Duration = Duration::from_secs(3);
const STOPPED_POLL: Duration = Duration::from_secs(30);

/// One instance that is not running would fail the registration of all.
pub(super) fn running_instances(
    input: &DesireInput<Aws>,
    instances: &Instances,
    notes: &mut Notes,
) -> Result<BTreeSet<String>, Problem> {
    let labels = &input.config.node_labels;
    let is_for_nodes = input.config.target_type == TargetType::Instance;
    let nodes = targets::labelled(input.nodes, labels);
    if nodes.is_empty() && !labels.is_empty() && is_for_nodes {
        return Err(Problem::missing(format!(
            "{} matches no Node, so the current backends stay: label a Node, or correct the labels",
            NODE_LABELS.key
        )));
    }
    let is_running = |id: &String| {
        instances
            .get(id)
            .and_then(Option::as_ref)
            .is_some_and(|it| it.instance_state.name == "running")
    };
    let (running, others): (BTreeSet<_>, BTreeSet<_>) = targets::instance_ids(nodes)
        .into_iter()
        .partition(is_running);
    if !others.is_empty() && is_for_nodes {
        notes.warnings.push(format!(
            "the Nodes on {} are no targets until those instances run",
            listed(others)
        ));
        notes.look_again_within(STOPPED_POLL);
    }
    Ok(running)
}

impl Aws {
    pub(super) fn groups(
        &self,
        input: &DesireInput<Self>,
        site: &Site,
        is_dual_stack: bool,
        instances: &BTreeSet<String>,
        notes: &mut Notes,
    ) -> Result<BTreeMap<u16, Group>, Problems> {
        let (target_type, mut groups, mut refusals) =
            (input.config.target_type, BTreeMap::new(), BTreeSet::new());
        for port in &input.config.ports {
            let place = Place {
                port: port.number,
                balancer: site.to_string(),
            };
            let in_place = input
                .existing
                .iter()
                .map(|found| &found.resource)
                .filter(|it| it.key() == place.group_key());
            let in_place: Vec<_> = in_place
                .filter_map(|item| Some((item, item.spec.group()?)))
                .collect();
            let family = family(
                input,
                port,
                is_dual_stack,
                in_place.first().map(|(_, group)| group.family),
            )?;
            let fits = |it: &Group| {
                (it.target_type, it.transport, it.family)
                    == (target_type, port.group_transport, family)
            };
            let existing = in_place
                .into_iter()
                .find(|(_, group)| fits(group))
                .map(|(item, _)| item);

            let mut desired = port.ports.iter().map(|port| {
                targets::desired(input.context, port, (target_type, family), instances)
            });
            let (desired, other) = (desired.next().unwrap_or_default(), desired.next());
            if other.is_some_and(|other| other != desired) {
                return Err(Problem::invalid(format!(
                    "spec.ports: TCP and UDP on {} lead to different ports of the pods, but share one target group: give both one targetPort",
                    port.number
                ))
                .into());
            }
            let members = self.roster.members(existing, &desired);
            let is_registered = |target| {
                existing
                    .and_then(|it| it.spec.group())
                    .is_some_and(|it| it.members.contains_key(target))
            };
            refusals.extend(
                desired
                    .iter()
                    .filter(|it| !is_registered(it))
                    .filter_map(|it| self.roster.refusal(&it.id, REFUSAL_MEMORY)),
            );
            if members.keys().any(|target| !desired.contains(target)) {
                notes.look_again_within(HANDOVER_POLL);
            }
            let check = check(input, port, existing);
            groups.insert(
                port.number,
                Group {
                    place: Some(place),
                    target_type,
                    transport: port.group_transport,
                    family,
                    check,
                    members,
                },
            );
        }
        if !refusals.is_empty() {
            notes.warnings.push(format!(
                "AWS refuses some targets, which are tried again: {}",
                listed(refusals)
            ));
            notes.look_again_within(REFUSAL_LIFE);
        }
        Ok(groups)
    }
}

/// A group keeps its family for as long as the Service has it.
fn family(
    input: &DesireInput<Aws>,
    port: &PortConfig,
    is_dual_stack: bool,
    now: Option<IpFamily>,
) -> Result<IpFamily, Problem> {
    let (allowed, why): (&[_], _) = match is_dual_stack {
        false => (&[IpFamily::IPv4], "an IPv4 NLB needs IPv4 targets"),
        true if port.transport.has_udp() => (
            &[IpFamily::IPv6],
            "UDP on a dual-stack NLB needs IPv6 targets",
        ),
        true => (&[IpFamily::IPv4, IpFamily::IPv6], ""),
    };
    let families = &input.request.families;
    now.iter()
        .chain(families)
        .copied()
        .find(|it| allowed.contains(it) && families.contains(it))
        .ok_or_else(|| {
            Problem::invalid(format!(
                "spec.ipFamilies: {} is not allowed: {why}; change it or {}",
                listed(families),
                IP_ADDRESS_TYPE.key
            ))
        })
}

fn check(input: &DesireInput<Aws>, port: &PortConfig, existing: Option<&Item>) -> Check {
    let resolved = match &port.check_port {
        CheckPort::Fixed(port) => Some(port.clone()),
        CheckPort::OfPods(name) => {
            let on_pods = input
                .context
                .endpoints
                .targets
                .iter()
                .filter_map(|pod| pod.ports.get(name))
                .min();
            on_pods
                .map(u16::to_string)
                .or(existing.and_then(|it| Some(it.spec.group()?.check.port.clone())))
        }
    };
    Check {
        port: resolved.unwrap_or(port.check.port.clone()),
        ..port.check.clone()
    }
}
