//! The kind of target that a Service has, and the Nodes or pods that can be one.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use trimtab_core::annotation::common::NODE_SELECTOR;
use trimtab_core::text::listed;
use trimtab_core::{
    Backends, DesireInput, Endpoints, Followed, Node, ObjectName, Observed, Port, Problem, Service,
    ServiceContext,
};

use super::kept::Keeper;
use super::node_rules;
use super::notes::Notes;
use crate::annotations::{NODE_LABELS, TARGET_TYPE, TYPE};
use crate::api::ec2::{Instance, Instances};
use crate::aws::Aws;
use crate::config;
use crate::resource::{AwsResource, BackendPort, NlbKey, Spec, TargetGroup, TargetType, Transport};
use crate::tags::{self, Pairs};
use crate::targets::{self, Candidates, TargetSource};

/// Among a group's kept settings, it says that the Service has `ip` targets without stating so.
pub(super) const KEPT_TARGET_TYPE: &str = "target-type";
const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
/// An instance that starts sends no event.
const STOPPED_POLL: Duration = Duration::from_secs(30);

pub(super) struct ResolvedBackends<'a> {
    pub(super) target_type: TargetType,
    pub(super) source: TargetSource<'a>,
    /// The zones in which there are targets.
    pub(super) zones: BTreeSet<String>,
    /// Whether IPv6 target groups would take none of the instances.
    pub(super) lacks_ipv6: bool,
}

/// A Service that takes a share of a listener, which may be the listener's own Service.
pub(super) struct Backend {
    pub(super) service: Service,
    endpoints: Endpoints,
}

impl Backend {
    /// The members that stay in a renumbered port's group, until its weight goes.
    fn still_serving(&self, group: &TargetGroup) -> Candidates {
        let mut ready: BTreeSet<_> = group.members.keys().cloned().collect();
        ready.retain(|target| match target.ip() {
            Some(ip) => self.endpoints.targets.iter().any(|pod| pod.ip == ip),
            None => {
                let mut ports = self.service.ports().iter();
                ports.any(|port| port.node_port == Some(target.port))
            }
        });
        Candidates {
            ready,
            ..Candidates::default()
        }
    }

    pub(super) fn find(context: &ServiceContext, name: &str) -> Option<Self> {
        let own = context.service();
        let name = ObjectName::new(&own.name().namespace, name);
        let service = if name == *own.name() {
            own.clone()
        } else {
            context.caches.backend_service(&name)?
        };
        let endpoints = context.caches.endpoints(&name);
        Some(Self { service, endpoints })
    }

    /// Its port with this number or name, among those that a group of this protocol can send to.
    pub(super) fn port(&self, word: &str, transport: Transport) -> Option<Port> {
        let mut ports = self.service.ports().iter().copied();
        ports.find(|port| {
            transport.carries(port.protocol)
                && (port.number.to_string() == word || self.service.port_name(port) == word)
        })
    }

    pub(super) fn has_endpoints(&self, port: &Port) -> bool {
        let name = self.service.port_name(port);
        let mut pods = self.endpoints.targets.iter();
        pods.any(|pod| pod.port(name).is_some())
    }

    /// Its pods, and the Nodes that the listener's Service has chosen.
    pub(super) fn source<'a>(&'a self, of_listener: &TargetSource<'a>) -> TargetSource<'a> {
        TargetSource {
            service: &self.service,
            endpoints: &self.endpoints,
            ..of_listener.clone()
        }
    }
}

pub(super) fn resolve<'a>(
    aws: &'a Aws,
    input: &DesireInput<'a, Aws>,
    nlb: &NlbKey,
    instances: &Instances,
    notes: &mut Notes,
) -> Result<ResolvedBackends<'a>, Problem> {
    let target_type = target_type(aws, input, nlb);
    if input.config.has_two_target_types {
        let loser = match target_type {
            TargetType::Ip => TARGET_TYPE.key,
            TargetType::Instance => TYPE.key,
        };
        let why = format!(
            "nlb-ip contradicts instance, and the targets are of the type {target_type}: remove \
             the one that you do not mean"
        );
        notes.reader.not_honoured(loser, &why);
    }
    let instance = |id: &str| instances.get(id).and_then(Option::as_ref);
    let labels = &input.config.node_labels;
    let mut source = source(aws, input.context.service(), input.backends, labels);
    source.not_running = source.instances.clone();
    source
        .not_running
        .retain(|id| !instance(id).is_some_and(Instance::is_running));

    let hosts = match target_type {
        TargetType::Instance => target_nodes(input, &source, notes)?,
        TargetType::Ip => pod_hosts(input, notes),
    };
    let mut zones = BTreeSet::new();
    for node in &hosts {
        let of_instance = targets::instance_id(node)
            .and_then(instance)
            .map(Instance::zone);
        zones.extend(
            of_instance
                .or(node.labels.get(ZONE_LABEL))
                .map(str::to_owned),
        );
    }
    let known: Vec<&Instance> = source
        .instances
        .iter()
        .filter_map(|id| instance(id))
        .collect();
    let lacks_ipv6 = target_type == TargetType::Instance
        && !known.is_empty()
        && !known.iter().any(|instance| instance.has_primary_ipv6());
    Ok(ResolvedBackends {
        target_type,
        source,
        zones,
        lacks_ipv6,
    })
}

/// A Service that states no type keeps the one that it has, so a new flag switches nobody.
///
/// The exception is one that used to state `ip`, which goes back to the default. One that
/// states both types keeps its own too, and begins with `ip`, as under the vendor's controller.
fn target_type(aws: &Aws, input: &DesireInput<Aws>, nlb: &NlbKey) -> TargetType {
    let states_both = input.config.has_two_target_types;
    if let Some(stated) = input.config.target_type.filter(|_| !states_both) {
        return stated;
    }
    let in_use = input
        .existing
        .iter()
        .filter_map(|found| {
            let group = found.resource.target_group()?;
            Some((found, group, group.port.as_ref()?))
        })
        .min_by_key(|(_, _, port)| port.nlb != nlb.to_string());
    match in_use {
        Some((_, group, _)) if group.target_type == TargetType::Instance => TargetType::Instance,
        _ if states_both => TargetType::Ip,
        Some((found, ..)) if Keeper::of(Some(found)).may_keep(KEPT_TARGET_TYPE) => TargetType::Ip,
        _ => aws.options.default_target_type,
    }
}

fn target_nodes(
    input: &DesireInput<Aws>,
    source: &TargetSource,
    notes: &mut Notes,
) -> Result<Vec<Arc<Node>>, Problem> {
    let labels = &input.config.node_labels;
    let nodes = targets::labelled(&input.backends.nodes, labels);
    if nodes.is_empty() && !labels.is_empty() {
        return Err(Problem::missing(format!(
            "{} matches no Node, so the current backends stay: label a Node, or correct the labels",
            NODE_LABELS.key
        )));
    }
    if !source.not_running.is_empty() {
        let ids = listed(&source.not_running);
        notes.warn(format!(
            "the Nodes on {ids} get no traffic until those instances run"
        ));
        notes.look_again_within(STOPPED_POLL);
    }
    Ok(nodes)
}

fn pod_hosts(input: &DesireInput<Aws>, notes: &mut Notes) -> Vec<Arc<Node>> {
    for annotation in [&NODE_LABELS, &NODE_SELECTOR] {
        if notes.reader.given(annotation).is_some() {
            notes
                .reader
                .not_honoured(annotation.key, "the targets are pods, not Nodes");
        }
    }
    let mut nodes = input.backends.all_nodes.clone();
    let mut hosts = input.backends.endpoints.nodes.clone();
    for name in config::backend_services(input.context.service()) {
        let backend = Backend::find(input.context, &name);
        hosts.extend(
            backend
                .into_iter()
                .flat_map(|backend| backend.endpoints.nodes),
        );
    }
    nodes.retain(|node| hosts.contains(&node.name));
    nodes
}

fn source<'a>(
    aws: &'a Aws,
    service: &'a Service,
    backends: &'a Backends,
    labels: &Pairs,
) -> TargetSource<'a> {
    TargetSource {
        owner: service.name(),
        service,
        endpoints: &backends.endpoints,
        gates: &aws.vendor_gates,
        quic_pods: &aws.quic_pods,
        instances: targets::instance_ids(&targets::labelled(&backends.nodes, labels)),
        not_running: BTreeSet::new(),
        leaving: targets::leaving_with_pods(service, &backends.endpoints, &backends.all_nodes),
    }
}

/// Each target group with its settings as they are, and its members as they should be.
pub(crate) fn follow_backends(
    aws: &Aws,
    context: &ServiceContext,
    observed: &[Observed<AwsResource>],
    backends: &Backends,
) -> Followed<AwsResource> {
    let service = context.service();
    let labels = tags::parse_pairs(service.metadata.value(NODE_LABELS.key).unwrap_or_default());
    let mut source = source(aws, service, backends, &labels.clone().unwrap_or_default());
    // Labels that cannot be read select no Node, so the current targets stay.
    if labels.is_none() {
        source.instances.clear();
    }
    // A group for a share that has been emptied, and has left its listener, is on its way out.
    let is_leaving = |resource: &AwsResource| {
        let group = resource.target_group();
        group.is_some_and(|group| group.backend.is_some() && group.members.is_empty())
            && !is_forwarded_to(observed, resource)
    };
    let mut followed = Followed::default();
    for found in observed.iter().filter(|found| !is_leaving(&found.resource)) {
        if let Some((group, delay)) = follow(aws, context, &source, &found.resource) {
            followed.resources.push(group);
            followed.look_again_within(delay);
        }
    }
    node_rules::follow(aws, context, observed, &mut followed.resources);
    followed
}

pub(super) fn is_forwarded_to(observed: &[Observed<AwsResource>], group: &AwsResource) -> bool {
    let mut listeners = observed
        .iter()
        .filter_map(|found| found.resource.listener());
    listeners.any(|listener| listener.forward.weight_of(group.id()).is_some())
}

/// The group with its next members, and the time after which others are due.
///
/// Returns `None` unless `existing` is a target group whose members can be worked out.
pub(super) fn follow(
    aws: &Aws,
    context: &ServiceContext,
    source: &TargetSource,
    existing: &AwsResource,
) -> Option<(AwsResource, Option<Duration>)> {
    let group = existing.target_group()?;
    let candidates = match &group.backend {
        // The addresses and node ports of a backend that has gone may be given to anyone.
        Some(backend) => share_candidates(context, source, backend, group).unwrap_or_default(),
        None => own_candidates(source, group)?,
    };
    let next = aws
        .membership
        .next(&existing.name, &group.members, &candidates);
    let delay = next.look_again();
    let followed = TargetGroup {
        members: Arc::new(next.members),
        ..group.clone()
    };
    Some((existing.with_spec(Spec::TargetGroup(followed)), delay))
}

fn own_candidates(source: &TargetSource, group: &TargetGroup) -> Option<Candidates> {
    let number = group.port.as_ref()?.number;
    let mut ports = source.service.ports().iter();
    let port = ports.find(|port| port.number == number);
    match port.and_then(|port| source.candidates(port, group)) {
        Some(candidates) => Some(candidates),
        None if group.target_type == TargetType::Ip => None,
        None => Some(source.nodes(group.members.keys().next()?.port, &group.members)),
    }
}

fn share_candidates(
    context: &ServiceContext,
    source: &TargetSource,
    of_group: &BackendPort,
    group: &TargetGroup,
) -> Option<Candidates> {
    let backend = Backend::find(context, &of_group.service.name)?;
    match backend.port(&of_group.number.to_string(), group.transport) {
        Some(port) => backend.source(source).candidates(&port, group),
        None => Some(backend.still_serving(group)),
    }
}
