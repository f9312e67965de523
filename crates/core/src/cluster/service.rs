use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::api::core::v1 as api;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, ManagedFieldsEntry};
use serde::{Deserialize, Serialize};

use super::{FIELD_MANAGER, FINALIZER, GATEWAY_MANAGER};
use crate::annotation::{Annotation, common};
use crate::identity::{Digest, ObjectName};
use crate::pass::report::{BACKENDS_HEALTHY, READY, WARNINGS};
use crate::provider::Profile;
use crate::request::IpFamily;
use crate::request::exposure::is_internal_marker;
use crate::resource::Address;

const DEFAULT_AFFINITY_SECONDS: i32 = 10_800;

/// The parts of a Service that a pass reads or writes. A change to anything else starts no pass.
#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    pub(crate) name: ObjectName,
    pub(crate) uid: String,
    pub(crate) version: Version,
    pub(crate) deleting: bool,
    /// Ours and the vendor's.
    pub(crate) finalizers: Vec<String>,
    pub(crate) annotations: BTreeMap<String, Annotated>,
    pub(crate) spec: Spec,
    pub(crate) ingress: Vec<api::LoadBalancerIngress>,
    /// Ours only.
    pub(crate) conditions: Vec<Condition>,
}

/// A `resourceVersion`. It is no part of a Service's content, so all of them compare equal.
#[derive(Clone, Debug)]
pub(crate) struct Version(pub(crate) String);

impl PartialEq for Version {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Version {
    /// Kubernetes writes versions of one kind as growing numbers.
    pub(crate) fn is_older_than(&self, other: &Self) -> bool {
        (self.0.len(), &self.0) < (other.0.len(), &other.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Spec {
    pub(crate) is_load_balancer: bool,
    pub(crate) class: Option<String>,
    pub(crate) ports: Vec<Port>,
    /// In the order of `ports`.
    pub(crate) port_names: Vec<String>,
    pub(crate) families: Vec<IpFamily>,
    pub(crate) requires_dual_stack: bool,
    pub(crate) local_traffic: bool,
    pub(crate) health_check_node_port: Option<u16>,
    pub(crate) source_ranges: Vec<String>,
    pub(crate) client_affinity: bool,
    /// Other than the one that the server fills in.
    pub(crate) has_affinity_timeout: bool,
    pub(crate) prefers_same_zone: bool,
    pub(crate) load_balancer_ip: Option<String>,
}

/// An annotation's value, without the spaces and byte-order mark around it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Annotated {
    pub value: String,
    pub author: Author,
    /// It comes from a Gateway, so overwriting it would start a fight.
    pub(crate) is_enforced: bool,
}

/// Who wrote an annotation, by its field managers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Author {
    User,
    /// trimtab or the vendor's controller, and nobody else.
    Controller,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    Tcp,
    Udp,
    Sctp,
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tcp => "TCP",
            Self::Udp => "UDP",
            Self::Sctp => "SCTP",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Port {
    pub protocol: Protocol,
    pub number: u16,
    pub node_port: Option<u16>,
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.protocol, self.number)
    }
}

impl Service {
    pub(crate) fn from_api(service: api::Service, profile: &Profile) -> Self {
        let (meta, status) = (service.metadata, service.status.unwrap_or_default());
        let managers = meta.managed_fields.unwrap_or_default();
        let is_read = |key: &str| {
            profile.has_prefix_of(key)
                || is_internal_marker(key)
                || common::ALL
                    .iter()
                    .chain(profile.annotations)
                    .any(|known| known.key == key)
        };
        let annotations = meta
            .annotations
            .into_iter()
            .flatten()
            .filter(|(key, _)| is_read(key));
        let annotations = annotations.map(|(key, value)| {
            let value = value
                .trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
                .into();
            let author = author(&key, &managers, profile.vendor_managers);
            let is_enforced = managers_of(&key, &managers).contains(&GATEWAY_MANAGER);
            (
                key,
                Annotated {
                    value,
                    author,
                    is_enforced,
                },
            )
        });
        let is_known =
            |name: &String| name == FINALIZER || profile.vendor_finalizers.contains(&name.as_str());
        let is_ours = |condition: &Condition| {
            [READY, BACKENDS_HEALTHY, WARNINGS].contains(&condition.type_.as_str())
                || profile.roles.iter().any(|role| role.0 == condition.type_)
        };
        Self {
            name: ObjectName {
                namespace: meta.namespace.unwrap_or_default(),
                name: meta.name.unwrap_or_default(),
            },
            uid: meta.uid.unwrap_or_default(),
            version: Version(meta.resource_version.unwrap_or_default()),
            deleting: meta.deletion_timestamp.is_some(),
            finalizers: meta
                .finalizers
                .into_iter()
                .flatten()
                .filter(is_known)
                .collect(),
            annotations: annotations.collect(),
            spec: Spec::from_api(service.spec.unwrap_or_default()),
            ingress: status
                .load_balancer
                .and_then(|status| status.ingress)
                .unwrap_or_default(),
            conditions: status
                .conditions
                .into_iter()
                .flatten()
                .filter(is_ours)
                .collect(),
        }
    }

    pub fn uid(&self) -> &str {
        &self.uid
    }

    pub fn ports(&self) -> &[Port] {
        &self.spec.ports
    }

    /// Empty for a Service's only port, if that has no name.
    pub fn port_name(&self, port: &Port) -> &str {
        let mut named = self.spec.ports.iter().zip(&self.spec.port_names);
        named
            .find(|(other, _)| *other == port)
            .map_or("", |(_, name)| name)
    }

    pub fn class(&self) -> Option<&str> {
        self.spec.class.as_deref()
    }

    pub fn load_balancer_ip(&self) -> Option<&str> {
        self.spec.load_balancer_ip.as_deref()
    }

    /// The annotation whoever wrote it, unless it is empty.
    pub fn annotation(&self, annotation: &Annotation) -> Option<&Annotated> {
        self.annotations
            .get(annotation.key)
            .filter(|found| !found.value.is_empty())
    }

    /// Whether `status.loadBalancer` holds this address.
    pub fn shows(&self, address: &Address) -> bool {
        self.addresses().any(|shown| shown == *address)
    }

    pub fn addresses(&self) -> impl Iterator<Item = Address> {
        self.ingress.iter().filter_map(|entry| match &entry.ip {
            Some(ip) => ip.parse().ok().map(Address::Ip),
            None => entry.hostname.clone().map(Address::Hostname),
        })
    }

    /// Whether trimtab may have written to the cloud for it.
    pub fn has_our_finalizer(&self) -> bool {
        self.finalizers.iter().any(|name| name == FINALIZER)
    }

    /// Whether the vendor's controller has served it.
    pub fn has_vendor_finalizer(&self) -> bool {
        self.finalizers.iter().any(|name| name != FINALIZER)
    }

    pub(crate) fn reference(&self) -> api::ObjectReference {
        api::ObjectReference {
            api_version: Some("v1".to_owned()),
            kind: Some("Service".to_owned()),
            namespace: Some(self.name.namespace.clone()),
            name: Some(self.name.name.clone()),
            uid: Some(self.uid.clone()),
            ..Default::default()
        }
    }

    pub(crate) fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions
            .iter()
            .find(|condition| condition.type_ == kind)
    }

    /// Whether the user asks for the same in both, whatever controllers wrote in between.
    pub(crate) fn asks_the_same_as(&self, other: &Self) -> bool {
        (&self.uid, self.deleting, &self.spec) == (&other.uid, other.deleting, &other.spec)
            && self.user_annotations().eq(other.user_annotations())
    }

    pub(crate) fn request_digest(&self) -> Digest {
        let annotations: Vec<_> = self.user_annotations().collect();
        Digest::of(&format!(
            "{:?}",
            (&self.uid, self.deleting, &self.spec, annotations)
        ))
    }

    fn user_annotations(&self) -> impl Iterator<Item = (&String, &Annotated)> {
        self.annotations
            .iter()
            .filter(|(_, annotated)| annotated.author == Author::User)
    }
}

pub(crate) fn author(
    key: &str,
    managers: &[ManagedFieldsEntry],
    vendor_managers: &[&str],
) -> Author {
    let owners = managers_of(key, managers);
    let is_controller = |manager: &&str| {
        *manager == FIELD_MANAGER || vendor_managers.iter().any(|part| manager.contains(part))
    };
    if !owners.is_empty() && owners.iter().all(is_controller) {
        Author::Controller
    } else {
        Author::User
    }
}

fn managers_of<'a>(key: &str, managers: &'a [ManagedFieldsEntry]) -> Vec<&'a str> {
    let field = format!("f:{key}");
    let has_it = |entry: &&ManagedFieldsEntry| {
        entry
            .fields_v1
            .as_ref()
            .is_some_and(|all| all.0["f:metadata"]["f:annotations"].get(&field).is_some())
    };
    managers
        .iter()
        .filter(has_it)
        .map(|entry| entry.manager.as_deref().unwrap_or_default())
        .collect()
}

impl Spec {
    fn from_api(spec: api::ServiceSpec) -> Self {
        let port_number = |number: i32| u16::try_from(number).ok().filter(|number| *number != 0);
        let ports = spec.ports.into_iter().flatten().filter_map(|port| {
            let protocol = match port.protocol.as_deref() {
                Some("UDP") => Protocol::Udp,
                Some("SCTP") => Protocol::Sctp,
                _ => Protocol::Tcp,
            };
            let node_port = port.node_port.and_then(port_number);
            let name = port.name.unwrap_or_default();
            Some((
                Port {
                    protocol,
                    number: port_number(port.port)?,
                    node_port,
                },
                name,
            ))
        });
        let (ports, port_names) = ports.unzip();
        let family = |name: String| {
            if name == "IPv6" {
                IpFamily::IPv6
            } else {
                IpFamily::IPv4
            }
        };
        Self {
            is_load_balancer: spec.type_.as_deref() == Some("LoadBalancer"),
            class: spec.load_balancer_class,
            ports,
            port_names,
            families: spec.ip_families.map_or(vec![IpFamily::IPv4], |names| {
                names.into_iter().map(family).collect()
            }),
            requires_dual_stack: spec.ip_family_policy.as_deref() == Some("RequireDualStack"),
            local_traffic: spec.external_traffic_policy.as_deref() == Some("Local"),
            health_check_node_port: spec.health_check_node_port.and_then(port_number),
            source_ranges: spec.load_balancer_source_ranges.unwrap_or_default(),
            has_affinity_timeout: spec
                .session_affinity_config
                .and_then(|config| config.client_ip?.timeout_seconds)
                .is_some_and(|seconds| seconds != DEFAULT_AFFINITY_SECONDS),
            prefers_same_zone: matches!(
                spec.traffic_distribution.as_deref(),
                Some("PreferSameZone" | "PreferClose")
            ),
            client_affinity: spec.session_affinity.as_deref() == Some("ClientIP"),
            load_balancer_ip: spec
                .load_balancer_ip
                .map(|ip| ip.trim().to_owned())
                .filter(|ip| !ip.is_empty()),
        }
    }
}
