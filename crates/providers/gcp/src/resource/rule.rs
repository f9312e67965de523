use std::net::IpAddr;

use serde_json::{Value, json};
use trimtab_core::request::{IpFamily, Scheme};
use trimtab_core::{Change, Field, Key};

use super::address::{self, IPV6_PREFIX, Tier};
use super::ports::Ports;
use super::scheme_word;
use crate::api::json::{items, path, text};
use crate::names::Path;

pub(crate) const MOST_LISTED_PORTS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Transport {
    Tcp,
    Udp,
    Any,
}

impl Transport {
    pub(crate) fn read(word: &str) -> Self {
        match word.to_lowercase().as_str() {
            "tcp" | "6" => Self::Tcp,
            "udp" | "17" => Self::Udp,
            _ => Self::Any,
        }
    }

    /// The API's word, which for [`Any`](Self::Any) differs between kinds of resource.
    pub(crate) fn word(self, any: &'static str) -> &'static str {
        match self {
            Self::Tcp => "TCP",
            Self::Udp => "UDP",
            Self::Any => any,
        }
    }

    pub(crate) fn overlaps(self, other: Self) -> bool {
        self == other || self == Self::Any || other == Self::Any
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Rule {
    pub(crate) ip: Option<IpAddr>,
    pub(crate) family: IpFamily,
    pub(crate) scheme: Scheme,
    pub(crate) transport: Transport,
    pub(crate) ports: Ports,
    pub(crate) backend: Path,
    pub(crate) global_access: bool,
    /// These two follow from the address, so they are not compared.
    pub(crate) tier: Tier,
    pub(crate) subnet: Option<Path>,
}

impl Rule {
    pub(crate) fn read(json: &Value) -> Self {
        let ip = address::ip(&json["IPAddress"]);
        Self {
            ip,
            family: ip.map_or(IpFamily::IPv4, IpFamily::of),
            scheme: if text(&json["loadBalancingScheme"]).starts_with("INTERNAL") {
                Scheme::Internal
            } else {
                Scheme::External
            },
            transport: Transport::read(text(&json["IPProtocol"])),
            ports: Ports::read(
                items(&json["ports"])
                    .map(text)
                    .chain(json["portRange"].as_str()),
            ),
            backend: path(&json["backendService"]),
            global_access: json["allowGlobalAccess"] == true,
            tier: Tier::read(text(&json["networkTier"])),
            subnet: json.get("subnetwork").map(path),
        }
    }

    pub(crate) fn key(&self) -> Key {
        Key::new(format!(
            "{} {} forwarding rule",
            self.family,
            self.transport.word("L3")
        ))
    }

    pub(crate) fn fields(&self) -> Vec<Field> {
        let patchable = if self.family == IpFamily::IPv4 {
            Change::InPlace
        } else {
            Change::Replace
        };
        vec![
            Field::output("IPAddress", self.ip, Change::Replace),
            Field::new("backendService", self.backend.name(), Change::Replace),
            Field::new("ports", &self.ports, Change::Replace),
            Field::new("allowGlobalAccess", self.global_access, patchable),
        ]
    }

    /// An internal address takes one rule; an external one takes one for each protocol.
    pub(crate) fn claims(&self) -> Vec<String> {
        let takes = |transport: &Transport| {
            self.scheme == Scheme::Internal || self.transport.overlaps(*transport)
        };
        let transports = [Transport::Tcp, Transport::Udp].into_iter().filter(takes);
        transports
            .filter_map(|transport| Some(format!("{} {transport:?}", self.ip?)))
            .collect()
    }

    pub(crate) fn body(&self, network: &Path) -> Value {
        let mut body = json!({
            "IPAddress": self.ip.map(|ip| if ip.is_ipv6() { format!("{ip}/{IPV6_PREFIX}") } else { ip.to_string() }),
            "IPProtocol": self.transport.word("L3_DEFAULT"),
            "loadBalancingScheme": scheme_word(self.scheme),
            "backendService": self.backend.url(),
            "networkTier": self.tier.word(),
        });
        let listed: Vec<_> = self
            .ports
            .each()
            .take(MOST_LISTED_PORTS + 1)
            .map(|port| port.to_string())
            .collect();
        if self.ports == Ports::all() {
            body["allPorts"] = json!(true);
        } else if listed.len() <= MOST_LISTED_PORTS {
            body["ports"] = json!(listed);
        } else {
            body["portRange"] = json!(self.ports.to_string());
        }
        if self.scheme == Scheme::Internal {
            (body["network"], body["allowGlobalAccess"]) =
                (json!(network.url()), json!(self.global_access));
        }
        if self.family == IpFamily::IPv6 {
            body["ipVersion"] = json!("IPV6");
        }
        if let Some(subnet) = &self.subnet {
            body["subnetwork"] = json!(subnet.url());
        }
        body
    }
}
