//! Turns a Service into a [`Request`], or into all of its faults at once.

use std::net::IpAddr;

use super::selector::NodeSelector;
use super::{DeletionPolicy, IpFamily, Request, TrafficPolicy, exposure};
use crate::annotation::{Annotation, Reader, common, pairs};
use crate::cluster::service::{Port, Service};
use crate::problem::Problem;
use crate::provider::Profile;
use crate::reference::Reference;
use crate::text::{listed, quoted};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pause {
    No,
    /// Only backends follow.
    Config,
    Everything,
}

impl Pause {
    /// From the annotation's normalised value.
    pub(crate) fn of(word: Option<&str>) -> Self {
        match word {
            Some("true") => Self::Everything,
            Some("config") => Self::Config,
            _ => Self::No,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Backends {
    AllNodes,
    Selected(NodeSelector),
    /// The selector cannot be read, so the current backends stay.
    Unknown,
}

/// The annotations that steer the pass itself. They hold even when the rest is invalid.
#[derive(Clone, Debug)]
pub(crate) struct Controls {
    pub(crate) pause: Pause,
    pub(crate) deletion_policy: Option<DeletionPolicy>,
    pub(crate) backends: Backends,
}

/// The one fault that holds back a deletion: the pause may have been meant to prevent it.
pub(crate) fn misspelt_pause(given: Option<&str>) -> Option<Problem> {
    let (key, syntax) = (common::PAUSED.key, common::PAUSED.syntax);
    let value = quoted(given.filter(|value| syntax.normalise(value).is_none())?);
    Some(Problem::invalid(format!(
        "deletion waits, since {key}: {value} is not {syntax}: remove it to go on"
    )))
}

pub(crate) fn controls(profile: &Profile, reader: &mut Reader) -> Controls {
    let pause = Pause::of(reader.get::<String>(&common::PAUSED).as_deref());
    // A misspelt policy must not cost the address.
    let deletion_policy = reader.given(&common::DELETION_POLICY).map(|_| {
        reader
            .get(&common::DELETION_POLICY)
            .unwrap_or(DeletionPolicy::Retain)
    });
    let backends = if reader.given(&common::NODE_SELECTOR).is_none() {
        Backends::AllNodes
    } else if profile.capabilities.node_selector {
        let selector = reader.parse(&common::NODE_SELECTOR, NodeSelector::parse);
        selector.map_or(Backends::Unknown, Backends::Selected)
    } else {
        let why = format!(
            "{} sends traffic to whole pools: use {}",
            profile.name,
            common::POOL.key
        );
        reader.not_honoured(common::NODE_SELECTOR.key, &why);
        Backends::AllNodes
    };
    Controls {
        pause,
        deletion_policy,
        backends,
    }
}

pub(crate) fn request(service: &Service, profile: &Profile, reader: &mut Reader) -> Request {
    let can = &profile.capabilities;
    let families = families(service, profile, reader);
    if service.spec.client_affinity && !can.session_affinity {
        let why = format!("{} does not keep a client on one Node", profile.name);
        reader.not_honoured("spec.sessionAffinity", &why);
    }
    if service.spec.has_affinity_timeout && can.session_affinity {
        reader.not_honoured(
            "spec.sessionAffinityConfig",
            "a client stays on its Node for as long as that Node is a backend",
        );
    }
    let request = Request {
        ports: ports(service, profile, reader),
        traffic_policy: traffic_policy(service, reader),
        sources: exposure::sources(service, profile, &families, reader),
        families,
        needs_all_families: service.spec.requires_dual_stack,
        client_affinity: service.spec.client_affinity && can.session_affinity,
        prefers_same_zone: service.spec.prefers_same_zone,
        scheme: exposure::scheme(profile, reader),
        load_balancer: offered(
            &common::LOAD_BALANCER,
            can.named_load_balancers,
            profile,
            reader,
        ),
        addresses: addresses(service, profile, reader),
        pool: offered(&common::POOL, can.named_pools, profile, reader),
        labels: reader.parse(&common::LABELS, pairs).unwrap_or_default(),
    };
    reader.check_keys(profile);
    request
}

fn ports(service: &Service, profile: &Profile, reader: &mut Reader) -> Vec<Port> {
    let can = &profile.capabilities;
    for port in &service.spec.ports {
        if !can.protocols.contains(&port.protocol) {
            let (cloud, offered) = (profile.name, listed(can.protocols));
            reader.reject(format!(
                "spec.ports: {port} is not allowed: {cloud} carries only {offered}"
            ));
        } else if can.needs_node_ports && port.node_port.is_none() {
            reader.reject(format!(
                "spec.ports: {port} has no node port to send traffic to: \
                 set its nodePort, or set spec.allocateLoadBalancerNodePorts to true"
            ));
        }
    }
    service.spec.ports.clone()
}

fn families(service: &Service, profile: &Profile, reader: &mut Reader) -> Vec<IpFamily> {
    let offered = profile.capabilities.families;
    let (served, lacking): (Vec<_>, Vec<_>) = service
        .spec
        .families
        .iter()
        .partition(|family| offered.contains(family));
    if !lacking.is_empty() {
        let why = format!(
            "{} has no {}, only {}",
            profile.name,
            listed(lacking),
            listed(offered)
        );
        if served.is_empty() {
            reader.reject(format!("spec.ipFamilies is not allowed: {why}"));
        } else if service.spec.requires_dual_stack {
            reader.cannot_do_without(
                "spec.ipFamilyPolicy",
                &format!("{why}, so use PreferDualStack"),
            );
        } else {
            reader.not_honoured("spec.ipFamilies", &why);
        }
    }
    served
}

fn traffic_policy(service: &Service, reader: &mut Reader) -> TrafficPolicy {
    match (
        service.spec.local_traffic,
        service.spec.health_check_node_port,
    ) {
        (true, Some(health_check_node_port)) => TrafficPolicy::Local {
            health_check_node_port,
        },
        (true, None) => {
            reader.reject(
                "spec.healthCheckNodePort is missing: externalTrafficPolicy Local needs it",
            );
            TrafficPolicy::Cluster
        }
        (false, _) => TrafficPolicy::Cluster,
    }
}

/// Going on without a reference would build the wrong thing, so one that is not offered blocks.
fn offered(
    annotation: &Annotation,
    is_offered: bool,
    profile: &Profile,
    reader: &mut Reader,
) -> Option<Reference> {
    let reference = reader.reference(annotation)?;
    if !is_offered {
        let why = format!(
            "{} has nothing that {} could name",
            profile.name,
            quoted(&reference.target)
        );
        reader.cannot_do_without(annotation.key, &why);
    }
    is_offered.then_some(reference)
}

fn addresses(service: &Service, profile: &Profile, reader: &mut Reader) -> Vec<Reference> {
    const FIELD: &str = "spec.loadBalancerIP";
    let is_offered = profile.capabilities.static_addresses;
    let mut addresses = Vec::from_iter(offered(&common::ADDRESS, is_offered, profile, reader));
    match service
        .load_balancer_ip()
        .map(|text| (text, text.parse::<IpAddr>()))
    {
        None => {}
        Some(_) if !is_offered => reader.not_honoured(
            FIELD,
            &format!("{} chooses the address itself", profile.name),
        ),
        Some((_, Ok(ip))) => addresses.push(Reference {
            source: FIELD,
            target: ip.to_string(),
        }),
        Some((text, Err(_))) => reader.reject(format!(
            "{FIELD}: {} is not allowed: use an IP address",
            quoted(text)
        )),
    }
    addresses
}
