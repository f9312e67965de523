//! Target groups, their health checks and their targets.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use aws_sdk_elasticloadbalancingv2::types::{
    self as sdk, TargetGroupIpAddressTypeEnum, TargetHealthDescription, TargetHealthStateEnum,
    TargetTypeEnum,
};
use trimtab_core::{Change, Field, IpFamily, Key, ObjectName, Protocol};

use super::listener::{NlbPort, Transport};
use crate::attributes::{self, CLOSE_ON_DEREGISTRATION, CLOSE_WHEN_UNHEALTHY, PRESERVE_CLIENT_IP};
use crate::port_ranges::PortRanges;

/// AWS's word for a check on each target's own port.
pub(crate) const TRAFFIC_PORT: &str = "traffic-port";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TargetType {
    Instance,
    Ip,
}

impl TargetType {
    pub(crate) fn parse(word: &str) -> Option<Self> {
        let mut all = [Self::Instance, Self::Ip].into_iter();
        all.find(|known| known.to_string().eq_ignore_ascii_case(word))
    }
}

impl fmt::Display for TargetType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Instance => "instance",
            Self::Ip => "ip",
        })
    }
}

/// Every target has its own port, so a new node port needs no new group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Target {
    /// An instance's ID, or an IP address.
    pub(crate) id: String,
    pub(crate) port: u16,
    /// Only the targets of a QUIC group have one.
    pub(crate) server_id: Option<ServerId>,
}

impl Target {
    pub(crate) fn new(id: impl ToString, port: u16) -> Self {
        Self {
            id: id.to_string(),
            port,
            server_id: None,
        }
    }

    /// Whether AWS takes both for one target, as it does whatever their server IDs.
    pub(crate) fn is_at(&self, other: &Self) -> bool {
        self.id == other.id && self.port == other.port
    }

    pub(crate) fn ip(&self) -> Option<IpAddr> {
        self.id.parse().ok()
    }

    /// How the record says that this cluster has registered it. The text must never change.
    pub(crate) fn lead(&self, group_name: &str) -> String {
        format!("{group_name} {self}")
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.id, self.port)?;
        match self.server_id {
            Some(server_id) => write!(f, "/{server_id}"),
            None => Ok(()),
        }
    }
}

/// What a QUIC server puts into its connection IDs, so that the NLB can find it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ServerId(pub(crate) u64);

impl ServerId {
    fn from_sdk(text: &str) -> Option<Self> {
        let digits = text.strip_prefix("0x")?;
        u64::from_str_radix(digits, 16).ok().map(Self)
    }
}

impl fmt::Display for ServerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "0x{:016x}", self.0)
    }
}

/// A port of a Service, which takes a share of a listener that is for another port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct BackendPort {
    pub(crate) service: ObjectName,
    pub(crate) number: u16,
}

impl fmt::Display for BackendPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.service.name, self.number)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TargetState {
    Unchecked,
    Healthy,
    Unhealthy,
    /// It is stopped, or in a zone where the NLB has no subnet, or no listener uses its group.
    Unused,
}

/// Draining targets count as gone.
pub(crate) type Members = BTreeMap<Target, TargetState>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct HealthCheck {
    pub(crate) protocol: String,
    /// A number, or [`TRAFFIC_PORT`].
    pub(crate) port: String,
    /// `None` if the protocol is TCP.
    pub(crate) http: Option<HttpCheck>,
    pub(crate) interval: i32,
    pub(crate) timeout: i32,
    pub(crate) healthy_threshold: i32,
    pub(crate) unhealthy_threshold: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct HttpCheck {
    pub(crate) path: String,
    pub(crate) success_codes: String,
}

impl HealthCheck {
    fn from_sdk(read: &sdk::TargetGroup) -> Self {
        let protocol = read
            .health_check_protocol()
            .map_or("TCP", |protocol| protocol.as_str());
        let codes = read.matcher().and_then(|matcher| matcher.http_code());
        let http = (protocol != "TCP").then(|| HttpCheck {
            path: read.health_check_path.clone().unwrap_or_default(),
            success_codes: codes.unwrap_or_default().to_owned(),
        });
        Self {
            protocol: protocol.to_owned(),
            port: read.health_check_port.clone().unwrap_or_default(),
            http,
            interval: read.health_check_interval_seconds.unwrap_or_default(),
            timeout: read.health_check_timeout_seconds.unwrap_or_default(),
            healthy_threshold: read.healthy_threshold_count.unwrap_or_default(),
            unhealthy_threshold: read.unhealthy_threshold_count.unwrap_or_default(),
        }
    }

    /// Under `Local`, Nodes without a pod drop connections until a new check has failed them.
    fn fields(&self, is_local: bool) -> [Field; 8] {
        let interrupts = |name| match name {
            "healthcheck.protocol" | "healthcheck.port" | "healthcheck.path" => is_local,
            // A check of the node port stays where it is, and the policy shows only in this.
            "healthcheck.unhealthy-threshold" => is_local && self.port == TRAFFIC_PORT,
            _ => false,
        };
        let http = self.http.clone().unwrap_or_default();
        let values = [
            ("healthcheck.protocol", self.protocol.clone()),
            ("healthcheck.port", self.port.clone()),
            ("healthcheck.path", http.path),
            ("healthcheck.success-codes", http.success_codes),
            ("healthcheck.interval", self.interval.to_string()),
            ("healthcheck.timeout", self.timeout.to_string()),
            (
                "healthcheck.healthy-threshold",
                self.healthy_threshold.to_string(),
            ),
            (
                "healthcheck.unhealthy-threshold",
                self.unhealthy_threshold.to_string(),
            ),
        ];
        values.map(|(name, value)| {
            let change = if interrupts(name) {
                Change::Disruptive
            } else {
                Change::InPlace
            };
            Field::new(name, value, change)
        })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct TargetGroup {
    /// `None` for a group that no listener of the Service has ever used.
    pub(crate) port: Option<NlbPort>,
    /// Whose targets it holds, unless they are those of the listener's own port.
    pub(crate) backend: Option<BackendPort>,
    pub(crate) target_type: TargetType,
    pub(crate) transport: Transport,
    pub(crate) family: IpFamily,
    pub(crate) check: HealthCheck,
    /// It is to hold Nodes under the policy `Local`. A group that was read does not say.
    pub(crate) is_local: bool,
    /// This cluster's targets.
    /// Copies share them, since a group of instances holds every Node.
    pub(crate) members: Arc<Members>,
    /// Others may register targets too, and those are left alone.
    pub(crate) is_shared: bool,
    pub(crate) has_foreign_targets: bool,
    pub(crate) has_healthy_foreign_targets: bool,
    /// Some target has been deregistered, and may still have connections.
    pub(crate) is_draining: bool,
}

impl TargetGroup {
    pub(crate) fn from_sdk(read: &sdk::TargetGroup, targets: Vec<TargetHealthDescription>) -> Self {
        Self {
            port: None,
            backend: None,
            is_draining: targets.iter().any(is_draining),
            target_type: match read.target_type {
                Some(TargetTypeEnum::Ip) => TargetType::Ip,
                _ => TargetType::Instance,
            },
            transport: Transport::from_sdk(read.protocol()),
            family: match read.ip_address_type {
                Some(TargetGroupIpAddressTypeEnum::Ipv6) => IpFamily::IPv6,
                _ => IpFamily::IPv4,
            },
            check: HealthCheck::from_sdk(read),
            is_local: false,
            members: Arc::new(targets.into_iter().filter_map(member).collect()),
            is_shared: false,
            has_foreign_targets: false,
            has_healthy_foreign_targets: false,
        }
    }

    /// Returns `None` for a group that no listener of the Service has ever used.
    pub(crate) fn key(&self) -> Option<Key> {
        let own = self.port.as_ref()?.group_key();
        Some(match &self.backend {
            Some(backend) => Key::new(format!("{own} for {backend}")),
            None => own,
        })
    }

    pub(crate) fn has(&self, state: TargetState) -> bool {
        self.members.values().any(|found| *found == state)
    }

    /// Leaves only this cluster's targets among the members.
    pub(crate) fn share(&mut self, is_own: impl Fn(&Target, TargetState) -> bool) {
        let (own, foreign): (Members, Members) = Members::clone(&self.members)
            .into_iter()
            .partition(|(target, state)| is_own(target, *state));
        self.members = Arc::new(own);
        self.is_shared = true;
        self.has_foreign_targets = !foreign.is_empty();
        self.has_healthy_foreign_targets =
            foreign.values().any(|state| *state == TargetState::Healthy);
    }

    pub(crate) fn member_ports(&self) -> BTreeSet<u16> {
        self.members.keys().map(|target| target.port).collect()
    }

    /// Where traffic goes, for targets that are registered with these ports.
    pub(crate) fn traffic_ports(&self, registered: BTreeSet<u16>) -> PortRanges {
        let mut ports = PortRanges::default();
        for port in registered {
            for protocol in [Protocol::Tcp, Protocol::Udp] {
                if self.transport.carries(protocol) {
                    ports.insert(protocol, port);
                }
            }
        }
        ports
    }

    /// Where checks go, for targets that are registered with these ports.
    pub(crate) fn check_ports(&self, registered: BTreeSet<u16>) -> PortRanges {
        let mut ports = PortRanges::default();
        for port in registered {
            ports.insert(Protocol::Tcp, self.check.port.parse().unwrap_or(port));
        }
        ports
    }

    fn ports_for(&self, registered: BTreeSet<u16>) -> PortRanges {
        let mut ports = self.traffic_ports(registered.clone());
        ports.add(&self.check_ports(registered));
        ports
    }

    /// Where its members get traffic and checks.
    pub(crate) fn ports(&self) -> PortRanges {
        self.ports_for(self.member_ports())
    }

    pub(super) fn default_of(&self, attribute: &str) -> Option<&'static str> {
        let has_udp = self.transport.has_udp();
        let is_on = match attribute {
            CLOSE_ON_DEREGISTRATION => has_udp && !self.transport.has_quic(),
            CLOSE_WHEN_UNHEALTHY => !has_udp,
            PRESERVE_CLIENT_IP => has_udp || self.target_type == TargetType::Instance,
            _ => return attributes::OF_GROUP.default_of(attribute),
        };
        Some(if is_on { "true" } else { "false" })
    }

    pub(super) fn fields(&self) -> Vec<Field> {
        let mut fields = vec![
            Field::new("target-type", self.target_type, Change::Replace),
            Field::new("protocol", self.transport, Change::Replace),
            Field::new("family", self.family, Change::Replace),
        ];
        fields.extend(self.check.fields(self.is_local));
        fields.push(Field::set("targets", self.members.keys(), Change::Backends));
        fields
    }
}

fn is_draining(read: &TargetHealthDescription) -> bool {
    matches!(
        read.target_health().and_then(|health| health.state()),
        Some(TargetHealthStateEnum::Draining | TargetHealthStateEnum::UnhealthyDraining)
    )
}

/// Where a group's targets get traffic and checks, be they members or not.
#[derive(Clone, Debug, Default)]
pub(crate) struct PortsInUse {
    pub(crate) all: PortRanges,
    pub(crate) draining: PortRanges,
}

impl PortsInUse {
    pub(crate) fn from_sdk(read: &sdk::TargetGroup, targets: &[TargetHealthDescription]) -> Self {
        let group = TargetGroup::from_sdk(read, Vec::new());
        let port = |target: &TargetHealthDescription| target.target()?.port()?.try_into().ok();
        let draining = targets.iter().filter(|target| is_draining(target));
        Self {
            all: group.ports_for(targets.iter().filter_map(port).collect()),
            draining: group.ports_for(draining.filter_map(port).collect()),
        }
    }
}

fn member(read: TargetHealthDescription) -> Option<(Target, TargetState)> {
    if is_draining(&read) {
        return None;
    }
    let state = match read.target_health.and_then(|health| health.state) {
        Some(TargetHealthStateEnum::Healthy) => TargetState::Healthy,
        Some(TargetHealthStateEnum::Unhealthy) => TargetState::Unhealthy,
        Some(TargetHealthStateEnum::Unused) => TargetState::Unused,
        _ => TargetState::Unchecked,
    };
    let read = read.target?;
    let mut target = Target::new(read.id?, read.port?.try_into().ok()?);
    target.server_id = read.quic_server_id.as_deref().and_then(ServerId::from_sdk);
    // An IPv6 address has many spellings.
    if let Some(ip) = target.ip() {
        target.id = ip.to_string();
    }
    Some((target, state))
}
