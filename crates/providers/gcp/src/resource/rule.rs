//! Regional forwarding rules.

use std::net::IpAddr;

use serde::Serialize;
use trimtab_core::{Change, Field, IpFamily, Key, Scheme};

use super::address::{IPV6_PREFIX_LENGTH, Tier, read_ip};
use super::ports::Ports;
use super::words::{Transport, read_scheme, scheme_word};
use crate::api::compute::{ForwardingRule, Patch};
use crate::names::Path;

pub(crate) const MOST_LISTED_PORTS: usize = 5;

/// The tier, the subnet and the prefix follow from the address, so they are not compared.
#[derive(Clone, Debug)]
pub(crate) struct Rule {
    pub(crate) ip: Option<IpAddr>,
    pub(crate) family: IpFamily,
    pub(crate) scheme: Scheme,
    pub(crate) transport: Transport,
    pub(crate) ports: Ports,
    pub(crate) backend: Path,
    pub(crate) global_access: bool,
    pub(crate) tier: Tier,
    pub(crate) subnet: Option<Path>,
    pub(crate) prefix: Option<Path>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Body {
    #[serde(rename = "IPAddress")]
    ip_address: Option<String>,
    #[serde(rename = "IPProtocol")]
    ip_protocol: &'static str,
    load_balancing_scheme: &'static str,
    backend_service: Path,
    network_tier: &'static str,
    #[serde(flatten)]
    ports: PortsField,
    #[serde(skip_serializing_if = "Option::is_none")]
    network: Option<Path>,
    #[serde(skip_serializing_if = "Option::is_none")]
    allow_global_access: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ip_version: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    subnetwork: Option<Path>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ip_collection: Option<Path>,
}

/// A rule has exactly one of these fields.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
enum PortsField {
    AllPorts(bool),
    Ports(Vec<String>),
    PortRange(String),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct GlobalAccess {
    allow_global_access: bool,
}

impl Rule {
    pub(crate) fn read(rule: &ForwardingRule) -> Self {
        let ip = read_ip(&rule.ip_address);
        let ports = rule.ports.iter().chain(&rule.port_range);
        Self {
            ip,
            family: ip.map_or(IpFamily::IPv4, IpFamily::of),
            scheme: read_scheme(&rule.load_balancing_scheme),
            transport: Transport::read(&rule.ip_protocol),
            ports: Ports::read(ports.map(String::as_str)),
            backend: rule.backend_service.clone(),
            global_access: rule.allow_global_access,
            tier: Tier::read(&rule.network_tier),
            subnet: rule.subnetwork.clone(),
            prefix: rule.ip_collection.clone(),
        }
    }

    pub(crate) fn key(&self) -> Key {
        let protocol = self.transport.word("L3");
        Key::new(format!("{} {protocol} forwarding rule", self.family))
    }

    pub(crate) fn fields(&self) -> Vec<Field> {
        let change_of_access = match self.family {
            IpFamily::IPv4 => Change::InPlace,
            IpFamily::IPv6 => Change::Replace,
        };
        vec![
            Field::output("IPAddress", self.ip, Change::Replace),
            Field::new("backendService", self.backend.name(), Change::Replace),
            Field::new("ports", &self.ports, Change::Replace),
            Field::new("allowGlobalAccess", self.global_access, change_of_access),
        ]
    }

    /// An internal address takes one rule, and an external one takes one for each protocol.
    pub(crate) fn claims(&self) -> Vec<String> {
        let mut claims = Vec::new();
        for transport in [Transport::Tcp, Transport::Udp] {
            if let Some(ip) = self.ip
                && (self.scheme == Scheme::Internal || self.transport.overlaps(transport))
            {
                claims.push(format!("{ip} {}", transport.word("")));
            }
        }
        claims
    }

    pub(crate) fn body(&self, network: &Path) -> Body {
        let is_internal = self.scheme == Scheme::Internal;
        let ip_text = |ip| match ip {
            IpAddr::V4(_) => ip.to_string(),
            IpAddr::V6(_) => format!("{ip}/{IPV6_PREFIX_LENGTH}"),
        };
        Body {
            ip_address: self.ip.map(ip_text),
            ip_protocol: self.transport.word("L3_DEFAULT"),
            load_balancing_scheme: scheme_word(self.scheme),
            backend_service: self.backend.clone(),
            network_tier: self.tier.word(),
            ports: self.ports_field(),
            network: is_internal.then(|| network.clone()),
            allow_global_access: is_internal.then_some(self.global_access),
            ip_version: (self.family == IpFamily::IPv6).then_some("IPV6"),
            subnetwork: self.subnet.clone(),
            ip_collection: self.prefix.clone(),
        }
    }

    fn ports_field(&self) -> PortsField {
        if self.ports == Ports::all() {
            PortsField::AllPorts(true)
        } else if self.ports.each().count() <= MOST_LISTED_PORTS {
            PortsField::Ports(self.ports.each().map(|port| port.to_string()).collect())
        } else {
            PortsField::PortRange(self.ports.to_string())
        }
    }

    /// Global access is all that a patch can change.
    pub(crate) fn patch(&self, fingerprint: Option<String>) -> Patch<GlobalAccess> {
        Patch {
            fingerprint,
            description: None,
            spec: GlobalAccess {
                allow_global_access: self.global_access,
            },
        }
    }
}
