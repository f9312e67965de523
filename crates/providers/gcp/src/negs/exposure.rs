//! `cloud.google.com/neg`: the ports that are to have groups, and who writes that.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use trimtab_core::text::{listed, quoted};
use trimtab_core::{Author, Problem, Problems, Service};

use super::json::parse_json;
use super::keys::EXPOSED;
use super::ports::{find_port, unknown_port};
use crate::names::is_name;

/// The ports that are to have groups, each with the name that the user has chosen, if any.
pub(super) type ExposedPorts = BTreeMap<u16, Option<String>>;

/// The annotation's value.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Exposure {
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    exposed_ports: BTreeMap<String, PortOptions>,
    /// GKE's `ingress` and `zones`, and whatever it may add.
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct PortOptions {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    name: String,
}

/// Whether trimtab alone has written the annotation, for the short form.
pub(super) fn is_trimtabs(service: &Service) -> bool {
    let annotated = service.metadata.annotation(EXPOSED);
    annotated.is_some_and(|annotated| annotated.author == Author::Trimtab)
}

/// The ports that a user has exposed.
pub(super) fn users_ports(service: &Service) -> BTreeSet<u16> {
    match Exposure::of(service) {
        Ok(exposure) if !is_trimtabs(service) => exposure.ports(),
        _ => BTreeSet::new(),
    }
}

impl Exposure {
    pub(super) fn of(service: &Service) -> Result<Self, Problem> {
        match service.metadata.value(EXPOSED) {
            Some(json) => parse_json(EXPOSED, json),
            None => Ok(Self::default()),
        }
    }

    pub(super) fn has_ports(&self) -> bool {
        !self.exposed_ports.is_empty()
    }

    pub(super) fn ports(&self) -> BTreeSet<u16> {
        let keys = self.exposed_ports.keys();
        keys.filter_map(|port| port.parse().ok()).collect()
    }

    /// Whether it is absent, or is the `{"ingress":true}` that GKE puts on every Service.
    pub(super) fn is_default(&self) -> bool {
        let mut others = self.others.iter();
        !self.has_ports() && others.all(|(key, value)| key == "ingress" && *value == true)
    }

    /// The keys beside `exposed_ports` that ask for something.
    pub(super) fn other_keys(&self) -> impl Iterator<Item = &str> {
        let asking = self.others.iter().filter(|(_, value)| **value != false);
        asking.map(|(key, _)| key.as_str())
    }

    /// The value with exactly these ports, or `None` if nothing is left of it.
    pub(super) fn with_ports(&self, ports: impl IntoIterator<Item = u16>) -> Option<String> {
        let unnamed = |port: u16| (port.to_string(), PortOptions::default());
        let new = Self {
            exposed_ports: ports.into_iter().map(unnamed).collect(),
            others: self.others.clone(),
        };
        if !new.has_ports() && new.others.is_empty() {
            return None;
        }
        serde_json::to_string(&new).ok()
    }

    /// Checks a value that a user has written, which must expose all the `needed` ports.
    pub(super) fn validate(
        &self,
        service: &Service,
        needed: &BTreeSet<u16>,
    ) -> Result<ExposedPorts, Problems> {
        let mut problems = Problems::default();
        let mut ports = ExposedPorts::new();
        for (given, PortOptions { name }) in &self.exposed_ports {
            let port = given.parse().ok().and_then(|port| find_port(service, port));
            let Some(port) = port else {
                problems.push(unknown_port(service, EXPOSED, given));
                continue;
            };
            let name = Some(name.clone()).filter(|name| !name.is_empty());
            if let Some(fault) = name.as_deref().and_then(name_fault) {
                problems.push(Problem::invalid(format!("{EXPOSED}: {fault}")));
            } else if name.is_some() && ports.values().any(|other| *other == name) {
                problems.push(Problem::invalid(format!(
                    "{EXPOSED}: two ports have the name {}: give each its own",
                    quoted(name.as_deref().unwrap_or_default())
                )));
            }
            ports.insert(port.number, name);
        }

        let lacking = needed - &self.ports();
        if !lacking.is_empty() {
            problems.push(Problem::invalid(format!(
                "{EXPOSED} is yours to write, and lacks a port: add {} to its exposed_ports",
                listed(lacking)
            )));
        }
        problems.or(ports)
    }
}

/// Says why the API would not take a name, if it would not.
pub(super) fn name_fault(name: &str) -> Option<String> {
    if is_name(name) {
        return None;
    }
    Some(format!(
        "{} is not a valid name: use lower-case letters, digits and inner hyphens",
        quoted(name)
    ))
}
