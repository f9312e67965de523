//! Regional addresses.

use std::net::IpAddr;

use serde::Serialize;
use trimtab_core::{IpFamily, Key, Loan, Marking, Scheme};

use super::words::{read_scheme, scheme_word};
use crate::api::compute;
use crate::names::{Path, variant};

/// A forwarding rule takes an IPv6 range of this length.
pub(crate) const IPV6_PREFIX_LENGTH: u8 = 96;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tier {
    Premium,
    Standard,
}

impl Tier {
    pub(crate) fn read(word: &str) -> Self {
        match word {
            "STANDARD" => Self::Standard,
            _ => Self::Premium,
        }
    }

    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Premium => "PREMIUM",
            Self::Standard => "STANDARD",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Ordinary,
    /// Several internal forwarding rules may use it.
    SharedVip,
    /// It is for NAT, peering or the like.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reservation {
    /// It is yet to be reserved.
    Wanted,
    /// Only a forwarding rule holds the IP. Marking the address reserves it.
    Ephemeral,
    Reserved,
}

/// Nothing of an address can change, so another kind of address has another key.
#[derive(Clone, Debug)]
pub(crate) struct Address {
    pub(crate) ip: Option<IpAddr>,
    pub(crate) family: IpFamily,
    pub(crate) scheme: Scheme,
    pub(crate) tier: Tier,
    pub(crate) subnet: Option<Path>,
    /// The user's own public prefix that it comes from.
    pub(crate) prefix: Option<Path>,
    pub(crate) purpose: Purpose,
    pub(crate) users: Vec<Path>,
    pub(crate) reservation: Reservation,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Body {
    address_type: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    address: Option<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    network_tier: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    subnetwork: Option<Path>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ip_collection: Option<Path>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ip_version: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ipv6_endpoint_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prefix_length: Option<u8>,
}

/// Reads an IP, with or without a prefix length.
pub(crate) fn read_ip(text: &str) -> Option<IpAddr> {
    text.split('/').next()?.parse().ok()
}

pub(crate) fn key(path: &Path) -> Key {
    Key::new(format!("address {}", path.name()))
}

/// A lending rule can match an address by its name or its IP.
pub(crate) fn loan(path: &Path, ip: Option<IpAddr>, marking: &Marking) -> Loan {
    let mut names = vec![path.name().to_owned()];
    names.extend(ip.as_ref().map(IpAddr::to_string));
    Loan {
        names,
        marking: marking.clone(),
    }
}

impl Address {
    pub(crate) fn new(family: IpFamily, scheme: Scheme, tier: Tier, subnet: Option<Path>) -> Self {
        Self {
            ip: None,
            family,
            scheme,
            tier,
            subnet,
            prefix: None,
            purpose: Purpose::Ordinary,
            users: Vec::new(),
            reservation: Reservation::Wanted,
        }
    }

    pub(crate) fn read(address: &compute::Address) -> Self {
        let ip = read_ip(&address.address);
        let family = match ip {
            Some(ip) => IpFamily::of(ip),
            None if address.ip_version == "IPV6" => IpFamily::IPv6,
            None => IpFamily::IPv4,
        };
        let purpose = match address.purpose.as_str() {
            _ if address.ipv6_endpoint_type == "VM" => Purpose::Other,
            "" | "GCE_ENDPOINT" => Purpose::Ordinary,
            "SHARED_LOADBALANCER_VIP" => Purpose::SharedVip,
            _ => Purpose::Other,
        };
        Self {
            ip,
            family,
            scheme: read_scheme(&address.address_type),
            tier: Tier::read(&address.network_tier),
            subnet: address.subnetwork.clone(),
            prefix: address.ip_collection.clone(),
            purpose,
            users: address.users.clone(),
            reservation: Reservation::Reserved,
        }
    }

    /// The end of the name of an address of this kind. Names are stored, so it must never change.
    pub(crate) fn suffix(&self) -> String {
        let tier = self.tier.word();
        let subnet = self.subnet.as_ref().map_or("", Path::name);
        let mut kind = format!("{} {} {tier} {subnet}", self.scheme, self.family);
        if let Some(prefix) = &self.prefix {
            kind += &format!(" {}", prefix.name());
        }
        if let Some(ip) = self.ip.filter(|_| self.reservation == Reservation::Wanted) {
            kind += &format!(" {ip}");
        }
        format!("ip-{}", variant(&kind))
    }

    /// With an IP that is in use, this promotes it from ephemeral. The API then refuses some of the
    /// fields that a new address needs.
    pub(crate) fn body(&self) -> Body {
        let is_external = self.scheme == Scheme::External;
        let is_new = self.ip.is_none();
        let is_ipv6 = self.family == IpFamily::IPv6;
        Body {
            address_type: scheme_word(self.scheme),
            address: self.ip,
            network_tier: is_external.then(|| self.tier.word()),
            subnetwork: self.subnet.clone().filter(|_| is_new || !is_external),
            ip_collection: self.prefix.clone(),
            ip_version: (is_ipv6 && is_new).then_some("IPV6"),
            ipv6_endpoint_type: (is_ipv6 && is_new && is_external).then_some("NETLB"),
            prefix_length: (is_ipv6 && !is_new).then_some(IPV6_PREFIX_LENGTH),
        }
    }
}
