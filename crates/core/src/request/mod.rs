//! What a Service asks for, validated, in terms that hold on every cloud.

pub(crate) mod exposure;
pub(crate) mod parse;
pub(crate) mod selector;

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::cluster::service::Port;
use crate::reference::Reference;

/// Only what the cloud can honour is filled in; the rest has been named on the Service.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// Each has a node port if the cloud needs one.
    pub ports: Vec<Port>,
    pub families: Vec<IpFamily>,
    /// `RequireDualStack`: serving only one of the families will not do.
    pub needs_all_families: bool,
    pub traffic_policy: TrafficPolicy,
    pub sources: Sources,
    /// `sessionAffinity: ClientIP`.
    pub client_affinity: bool,
    /// `trafficDistribution`. It is kube-proxy's field, so a cloud need not honour it.
    pub prefers_same_zone: bool,
    /// Only if it was asked for in so many words.
    pub scheme: Option<Scheme>,
    pub load_balancer: Option<Reference>,
    /// `trimtab.dev/address` and `spec.loadBalancerIP`. Two of one family must turn out to agree.
    pub addresses: Vec<Reference>,
    pub pool: Option<Reference>,
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum IpFamily {
    IPv4,
    IPv6,
}

impl IpFamily {
    pub fn of(ip: IpAddr) -> Self {
        if ip.is_ipv4() { Self::IPv4 } else { Self::IPv6 }
    }
}

impl fmt::Display for IpFamily {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scheme {
    External,
    Internal,
}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::External => "external",
            Self::Internal => "internal",
        })
    }
}

/// `externalTrafficPolicy`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TrafficPolicy {
    Cluster,
    /// Only Nodes with a ready pod answer 200 to `GET /healthz` on this port.
    Local {
        health_check_node_port: u16,
    },
}

/// Who may connect. A family that has no range among those given is closed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Sources {
    Everyone,
    /// Sorted, merged and without host bits.
    Only(Vec<IpNet>),
}

impl Sources {
    pub fn admit(&self, client: IpAddr) -> bool {
        match self {
            Self::Everyone => true,
            Self::Only(ranges) => ranges
                .iter()
                .any(|range| range.contains(&client.to_canonical())),
        }
    }
}

impl fmt::Display for Sources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Everyone => f.write_str("everyone"),
            Self::Only(ranges) => f.write_str(&crate::text::listed(ranges)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeletionPolicy {
    Delete,
    Retain,
}

impl FromStr for DeletionPolicy {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().to_ascii_lowercase().as_str() {
            "delete" => Ok(Self::Delete),
            "retain" => Ok(Self::Retain),
            _ => Err("use Delete or Retain"),
        }
    }
}
