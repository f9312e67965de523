use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use aws_sdk_elasticloadbalancingv2::types::{
    TargetGroup, TargetGroupIpAddressTypeEnum, TargetHealthDescription, TargetHealthStateEnum,
    TargetTypeEnum,
};
use trimtab_core::request::IpFamily;
use trimtab_core::text::listed;
use trimtab_core::{Change, Field};

use super::{Place, Transport};
use crate::attributes::{self, CLOSE_ON_DEREGISTRATION, PRESERVE_CLIENT_IP};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TargetType {
    Instance,
    Ip,
}

impl fmt::Display for TargetType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Ip { "ip" } else { "instance" })
    }
}

/// Every target has its own port, so a new node port needs no new group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Target {
    /// An instance's ID, or an IP address.
    pub(crate) id: String,
    pub(crate) port: u16,
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.id, self.port)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Unchecked,
    Healthy,
    Unhealthy,
    /// In a zone where the NLB has no subnet, or stopped.
    Unused,
}

/// Draining targets count as gone.
pub(crate) type Members = BTreeMap<Target, State>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Check {
    pub(crate) protocol: String,
    /// A number, or `traffic-port`.
    pub(crate) port: String,
    /// The path and the success codes, unless the protocol is TCP.
    pub(crate) http: Option<(String, String)>,
    pub(crate) interval: i32,
    pub(crate) timeout: i32,
    pub(crate) healthy: i32,
    pub(crate) unhealthy: i32,
}

#[derive(Clone, Debug)]
pub(crate) struct Group {
    /// `None` for one of the vendor's that no listener uses.
    pub(crate) place: Option<Place>,
    pub(crate) target_type: TargetType,
    pub(crate) transport: Transport,
    pub(crate) family: IpFamily,
    pub(crate) check: Check,
    pub(crate) members: Members,
}

impl Group {
    pub(crate) fn of(
        read: &TargetGroup,
        place: Option<Place>,
        targets: Vec<TargetHealthDescription>,
    ) -> Self {
        let protocol = read
            .health_check_protocol()
            .map_or("TCP", |it| it.as_str())
            .to_owned();
        let codes = read.matcher().and_then(|matcher| matcher.http_code());
        let is_ipv6 = read.ip_address_type == Some(TargetGroupIpAddressTypeEnum::Ipv6);
        Self {
            place,
            target_type: if read.target_type == Some(TargetTypeEnum::Ip) {
                TargetType::Ip
            } else {
                TargetType::Instance
            },
            transport: Transport::of(read.protocol()),
            family: if is_ipv6 {
                IpFamily::IPv6
            } else {
                IpFamily::IPv4
            },
            check: Check {
                http: (protocol != "TCP")
                    .then(|| (listed(read.health_check_path()), listed(codes))),
                protocol,
                port: listed(read.health_check_port()),
                interval: read.health_check_interval_seconds.unwrap_or_default(),
                timeout: read.health_check_timeout_seconds.unwrap_or_default(),
                healthy: read.healthy_threshold_count.unwrap_or_default(),
                unhealthy: read.unhealthy_threshold_count.unwrap_or_default(),
            },
            members: targets.into_iter().filter_map(member).collect(),
        }
    }

    pub(crate) fn default_of(&self, attribute: &str) -> Option<&'static str> {
        let is_on = match attribute {
            CLOSE_ON_DEREGISTRATION => self.transport.has_udp(),
            PRESERVE_CLIENT_IP => {
                self.transport.has_udp() || self.target_type == TargetType::Instance
            }
            _ => return attributes::OF_GROUP.default(attribute),
        };
        Some(if is_on { "true" } else { "false" })
    }

    pub(super) fn fields(&self) -> Vec<Field> {
        let check = &self.check;
        let (path, codes) = check.http.clone().unwrap_or_default();
        vec![
            Field::new("target-type", self.target_type, Change::Replace),
            Field::new("protocol", self.transport, Change::Replace),
            Field::new("family", self.family, Change::Replace),
            Field::new("healthcheck.protocol", &check.protocol, Change::InPlace),
            Field::new("healthcheck.port", &check.port, Change::InPlace),
            Field::new("healthcheck.path", path, Change::InPlace),
            Field::new("healthcheck.success-codes", codes, Change::InPlace),
            Field::new("healthcheck.interval", check.interval, Change::InPlace),
            Field::new("healthcheck.timeout", check.timeout, Change::InPlace),
            Field::new(
                "healthcheck.healthy-threshold",
                check.healthy,
                Change::InPlace,
            ),
            Field::new(
                "healthcheck.unhealthy-threshold",
                check.unhealthy,
                Change::InPlace,
            ),
            Field::new("targets", listed(self.members.keys()), Change::Backends),
        ]
    }
}

fn member(read: TargetHealthDescription) -> Option<(Target, State)> {
    let state = match read.target_health.and_then(|health| health.state) {
        Some(TargetHealthStateEnum::Draining | TargetHealthStateEnum::UnhealthyDraining) => {
            return None;
        }
        Some(TargetHealthStateEnum::Healthy) => State::Healthy,
        Some(TargetHealthStateEnum::Unhealthy) => State::Unhealthy,
        Some(TargetHealthStateEnum::Unused) => State::Unused,
        _ => State::Unchecked,
    };
    let target = read.target?;
    // An IPv6 address has many spellings.
    let id = target
        .id
        .map(|id| id.parse::<IpAddr>().map_or(id, |ip| ip.to_string()))?;
    Some((
        Target {
            id,
            port: target.port?.try_into().ok()?,
        },
        state,
    ))
}
