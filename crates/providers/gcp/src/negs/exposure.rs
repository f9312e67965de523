//! GKE's two annotations: the ports that are to have groups, and the groups that they have.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use trimtab_core::companion::Object;
use trimtab_core::text::{listed, quoted};
use trimtab_core::{Problem, Problems};

use super::entry::parse_json;
use super::keys::{EXPOSED, GROUP_STATUS};
use super::request::{Request, port_list, ports};
use crate::names::{Path, is_name};

#[derive(Clone, Default, Serialize, Deserialize)]
struct Exposed {
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    exposed_ports: BTreeMap<String, Port>,
    /// `ingress`, `zones`, and whatever GKE may add.
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Port {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    name: String,
}

impl Exposed {
    fn of(service: &Object) -> Result<Self, Problem> {
        service
            .annotation(EXPOSED)
            .map_or(Ok(Self::default()), |json| parse_json(EXPOSED, json))
    }

    fn ports(&self) -> impl Iterator<Item = u16> {
        self.exposed_ports
            .keys()
            .filter_map(|port| port.parse().ok())
    }

    /// The annotation's value with exactly these ports. `None` if nothing is left of it.
    fn with(&self, ports: impl IntoIterator<Item = u16>) -> Option<String> {
        let exposed_ports = ports
            .into_iter()
            .map(|port| (port.to_string(), Port::default()))
            .collect();
        let new = Self {
            exposed_ports,
            rest: self.rest.clone(),
        };
        (!new.exposed_ports.is_empty() || !new.rest.is_empty()).then(|| json!(new).to_string())
    }
}

/// The ports that a user has exposed. Those in an annotation that trimtab wrote are not.
pub(super) fn users_ports(service: &Object) -> Vec<u16> {
    let exposed = Exposed::of(service)
        .ok()
        .filter(|_| !service.is_our_annotation(EXPOSED));
    exposed
        .map(|exposed| exposed.ports().collect())
        .unwrap_or_default()
}

/// Whether a user asks for groups, be it in JSON with a fault.
pub(super) fn is_users(service: &Object) -> bool {
    !service.is_our_annotation(EXPOSED)
        && !Exposed::of(service).is_ok_and(|exposed| exposed.exposed_ports.is_empty())
}

pub(super) fn has_ports(service: &Object) -> bool {
    Exposed::of(service).is_ok_and(|exposed| !exposed.exposed_ports.is_empty())
}

/// The ports that are to have groups.
pub(super) struct Exposure {
    /// With the name that the user chose, if any.
    pub(super) ports: BTreeMap<u16, Option<String>>,
    /// Our annotation while the old ports are still attached. Absent if it is the user's.
    meanwhile: Option<Option<String>>,
}

impl Exposure {
    /// `request` is `None` if it has a fault, and what is exposed then stays.
    pub(super) fn of(service: &Object, request: Option<&Request>) -> Result<Self, Problems> {
        let (exposed, has_port) = (Exposed::of(service)?, |port: &u16| {
            ports(service).iter().any(|(number, _)| number == port)
        });
        let needed: BTreeSet<u16> = request
            .iter()
            .flat_map(|request| request.targets.keys().copied())
            .collect();
        let is_gkes = exposed.exposed_ports.is_empty()
            && exposed
                .rest
                .iter()
                .all(|(key, value)| key == "ingress" && *value == true);
        // Beside a long form alone it is the user's business, whoever wrote it first.
        let is_ours = |request: &Request| match service.is_our_annotation(EXPOSED) {
            true => request.is_short || request.targets.is_empty(),
            false => request.is_short && is_gkes,
        };
        if request.is_some_and(is_ours) {
            // GKE refuses the whole annotation for one port that the Service lacks.
            let meanwhile = exposed.with(exposed.ports().filter(has_port).chain(needed.clone()));
            return Ok(Self {
                ports: needed.into_iter().map(|port| (port, None)).collect(),
                meanwhile: Some(meanwhile),
            });
        }
        let (mut problems, mut ports) = (Problems::default(), BTreeMap::new());
        for (text, Port { name }) in &exposed.exposed_ports {
            match text.parse().ok().filter(has_port) {
                Some(_) if !name.is_empty() && !is_name(name) => {
                    problems.push(Problem::invalid(format!("{EXPOSED}: {} is no name: use lower-case letters, digits and inner hyphens", quoted(name))));
                }
                Some(port) => {
                    drop(ports.insert(port, Some(name.clone()).filter(|name| !name.is_empty())))
                }
                None => problems.push(Problem::invalid(format!(
                    "{EXPOSED}: {} is no port of the Service: use one of {}",
                    quoted(text),
                    port_list(service)
                ))),
            }
        }
        let lacking: Vec<_> = needed
            .into_iter()
            .filter(|port| exposed.ports().all(|other| other != *port))
            .collect();
        if !lacking.is_empty() {
            problems.push(Problem::invalid(format!(
                "{EXPOSED} is yours to write, and lacks a port: add {} to its exposed_ports",
                listed(lacking)
            )));
        }
        problems.or(Self {
            ports,
            meanwhile: None,
        })
    }

    pub(super) fn meanwhile(&self) -> Option<Option<String>> {
        self.meanwhile.clone()
    }

    /// Our annotation once everything is attached and detached. Absent if it is the user's.
    pub(super) fn settled(service: &Object, exposure: Option<&Self>) -> Option<Option<String>> {
        let is_ours = exposure.map_or(service.is_our_annotation(EXPOSED), |exposure| {
            exposure.meanwhile.is_some()
        });
        let exposed = Exposed::of(service).ok().filter(|_| is_ours)?;
        Some(
            exposed.with(
                exposure
                    .into_iter()
                    .flat_map(|exposure| exposure.ports.keys().copied()),
            ),
        )
    }
}

/// The groups of each port. One name stands for a group in every zone.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct GroupStatus {
    #[serde(default, deserialize_with = "or_default")]
    pub(super) network_endpoint_groups: BTreeMap<u16, String>,
    #[serde(default, deserialize_with = "or_default")]
    pub(super) zones: BTreeSet<String>,
}

fn or_default<'de, D: serde::Deserializer<'de>, T: Deserialize<'de> + Default>(
    from: D,
) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

impl GroupStatus {
    pub(super) fn of(service: &Object) -> Result<Self, Problem> {
        service
            .annotation(GROUP_STATUS)
            .map_or(Ok(Self::default()), |json| Self::parse(GROUP_STATUS, json))
    }

    pub(super) fn parse(key: &str, json: &str) -> Result<Self, Problem> {
        let mut status: Self = parse_json(key, json)?;
        // Port 0 is an L4 load balancer's. The rest goes into URLs, so it has to be names.
        status
            .network_endpoint_groups
            .retain(|port, name| *port != 0 && is_name(name));
        status.zones.retain(|zone| is_name(zone));
        Ok(status)
    }

    pub(super) fn groups(&self, project: &str, port: u16) -> impl Iterator<Item = Path> {
        let name = self.network_endpoint_groups.get(&port);
        let path = move |zone| {
            Some(Path::of(&format!(
                "projects/{project}/zones/{zone}/networkEndpointGroups/{}",
                name?
            )))
        };
        self.zones.iter().filter_map(path)
    }

    pub(super) fn paths(&self, project: &str) -> impl Iterator<Item = Path> {
        self.network_endpoint_groups
            .keys()
            .flat_map(move |port| self.groups(project, *port))
    }

    /// The annotation for groups that trimtab makes. Absent where it is a load balancer's alone.
    pub(super) fn annotation(&self, service: &Object) -> Option<Option<String>> {
        if !self.network_endpoint_groups.is_empty() {
            return Some(Some(json!(self).to_string()));
        }
        let had_groups = Self::of(service).is_ok_and(|old| !old.network_endpoint_groups.is_empty());
        (had_groups && service.is_our_annotation(GROUP_STATUS)).then_some(None)
    }
}
