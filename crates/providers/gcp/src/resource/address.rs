use std::net::IpAddr;

use serde_json::{Value, json};
use trimtab_core::Key;
use trimtab_core::request::{IpFamily, Scheme};

use super::scheme_word;
use crate::api::json::{path, paths, text};
use crate::names::{Path, variant};

/// A forwarding rule takes an IPv6 range of this length.
pub(crate) const IPV6_PREFIX: u8 = 96;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tier {
    Premium,
    Standard,
}

impl Tier {
    pub(crate) fn read(word: &str) -> Self {
        if word == "STANDARD" {
            Self::Standard
        } else {
            Self::Premium
        }
    }

    pub(crate) fn word(self) -> &'static str {
        if self == Self::Standard {
            "STANDARD"
        } else {
            "PREMIUM"
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Ordinary,
    /// Several internal forwarding rules may use it.
    SharedVip,
    /// For NAT, peering or the like.
    Other,
}

/// Nothing of it can change, so another kind of address is another key.
#[derive(Clone, Debug)]
pub(crate) struct Address {
    pub(crate) ip: Option<IpAddr>,
    pub(crate) family: IpFamily,
    pub(crate) scheme: Scheme,
    pub(crate) tier: Tier,
    pub(crate) subnet: Option<Path>,
    pub(crate) purpose: Purpose,
    pub(crate) users: Vec<Path>,
    /// No resource yet: only a forwarding rule of GKE's holds the IP. Marking it reserves it.
    pub(crate) is_ephemeral: bool,
}

/// An IP, with or without a prefix length.
pub(crate) fn ip(value: &Value) -> Option<IpAddr> {
    text(value).split('/').next()?.parse().ok()
}

pub(crate) fn key(path: &Path) -> Key {
    Key::new(format!("address {}", path.name()))
}

impl Address {
    pub(crate) fn new(family: IpFamily, scheme: Scheme, tier: Tier, subnet: Option<Path>) -> Self {
        Self {
            ip: None,
            family,
            scheme,
            tier,
            subnet,
            purpose: Purpose::Ordinary,
            users: Vec::new(),
            is_ephemeral: false,
        }
    }

    pub(crate) fn read(json: &Value) -> Self {
        let ip = ip(&json["address"]);
        let family = ip.map_or(
            if json["ipVersion"] == "IPV6" {
                IpFamily::IPv6
            } else {
                IpFamily::IPv4
            },
            IpFamily::of,
        );
        let scheme = if json["addressType"] == "INTERNAL" {
            Scheme::Internal
        } else {
            Scheme::External
        };
        let purpose = match text(&json["purpose"]) {
            _ if json["ipv6EndpointType"] == "VM" => Purpose::Other,
            "" | "GCE_ENDPOINT" => Purpose::Ordinary,
            "SHARED_LOADBALANCER_VIP" => Purpose::SharedVip,
            _ => Purpose::Other,
        };
        let (tier, subnet) = (
            Tier::read(text(&json["networkTier"])),
            json.get("subnetwork").map(path),
        );
        Self {
            ip,
            purpose,
            users: paths(&json["users"]),
            ..Self::new(family, scheme, tier, subnet)
        }
    }

    /// Ends the name of an address of this kind.
    pub(crate) fn suffix(&self) -> String {
        let subnet = self.subnet.as_ref().map_or("", Path::name);
        format!(
            "ip-{}",
            variant(&format!(
                "{} {} {} {subnet}",
                self.scheme,
                self.family,
                self.tier.word()
            ))
        )
    }

    /// With an IP, this promotes it from ephemeral while it is in use.
    pub(crate) fn body(&self) -> Value {
        let mut body = json!({"addressType": scheme_word(self.scheme)});
        let is_external = self.scheme == Scheme::External;
        if is_external {
            body["networkTier"] = json!(self.tier.word());
        }
        if let Some(subnet) = self
            .subnet
            .as_ref()
            .filter(|_| !is_external || self.ip.is_none())
        {
            body["subnetwork"] = json!(subnet.url());
        }
        match (self.ip, self.family) {
            (None, IpFamily::IPv4) => {}
            (None, IpFamily::IPv6) => body["ipVersion"] = json!("IPV6"),
            (Some(ip), IpFamily::IPv4) => body["address"] = json!(ip),
            (Some(ip), IpFamily::IPv6) => {
                (body["address"], body["prefixLength"]) = (json!(ip), json!(IPV6_PREFIX))
            }
        }
        if is_external && self.family == IpFamily::IPv6 {
            body["ipv6EndpointType"] = json!("NETLB");
        }
        body
    }
}
