//! The fixed facts about a cloud.

use std::time::Duration;

use crate::engine::reconciler::GateRules;
use crate::model::annotation::{Annotation, common};
use crate::model::network::{IpFamily, Protocol, Scheme};
use crate::model::resource::Role;

/// The fixed facts about a cloud.
#[derive(Debug)]
pub struct Profile {
    /// As in the class `trimtab.dev/<name>` and the binary `trimtab-<name>`.
    pub name: &'static str,
    /// The parser, the spelling hints and the reference page all come from this table.
    pub annotations: &'static [&'static Annotation],
    /// A key that starts with one of these and is not in the table is reported as unknown.
    pub prefixes: &'static [&'static str],
    /// The types of the conditions that show resources.
    pub roles: &'static [Role],
    /// The reason of those conditions.
    pub role_reason: &'static str,
    /// What the cloud can honour.
    pub capabilities: Capabilities,
    /// How traffic from inside the cluster reaches the load balancer's IP.
    pub ip_mode: IpMode,
    /// What the vendor's own controller leaves on a Service.
    pub vendor: Vendor,
    /// How long a create whose reply was lost may take to show up in a read.
    pub settling_time: Duration,
    /// Set for a cloud that can send traffic straight to pods, whose readiness gates it then opens.
    pub pod_gates: Option<&'static GateRules>,
}

impl Profile {
    /// The annotations that hold on every cloud, and then the cloud's own.
    pub fn all_annotations(&self) -> impl Iterator<Item = &'static Annotation> + Clone + use<> {
        common::ALL.iter().chain(self.annotations).copied()
    }

    /// The row of the table that covers a key.
    pub(super) fn annotation(&self, key: &str) -> Option<&'static Annotation> {
        self.all_annotations()
            .find(|annotation| annotation.member(key).is_some())
    }

    /// Whether a key looks as if it were meant for this controller.
    pub(super) fn has_prefix_of(&self, key: &str) -> bool {
        let key = key.to_ascii_lowercase();
        key.starts_with(common::PREFIX)
            || self.prefixes.iter().any(|prefix| key.starts_with(prefix))
    }
}

/// What the vendor's own controller leaves on a Service.
#[derive(Debug)]
pub struct Vendor {
    /// Its finalizers. trimtab removes them at teardown, since that controller no longer will.
    pub finalizers: &'static [&'static str],
    /// It has written an annotation if the field manager's name contains one of these.
    pub managers: &'static [&'static str],
    /// The objects that it keeps beside a Service, which trimtab lets go at teardown.
    pub objects: &'static [VendorObjects],
}

impl Vendor {
    /// For a cloud that has no controller of its own.
    pub const NONE: Self = Self {
        finalizers: &[],
        managers: &[],
        objects: &[],
    };
}

/// A kind of object that a Service owns, and that only the vendor's controller would let go.
#[derive(Debug)]
pub struct VendorObjects {
    /// Its API group.
    pub group: &'static str,
    /// Its API version.
    pub version: &'static str,
    /// Its kind.
    pub kind: &'static str,
    /// Its plural name.
    pub plural: &'static str,
    /// Picks those that belong to the load balancer.
    pub label_selector: &'static str,
    /// The finalizer that holds them.
    pub finalizer: &'static str,
}

/// What a cloud can honour. If a Service asks for anything else, the core says so on it.
#[derive(Debug)]
pub struct Capabilities {
    /// The protocols that it carries.
    pub protocols: &'static [Protocol],
    /// The IP families that it serves.
    pub families: &'static [IpFamily],
    /// The schemes that it offers. The first is the [default](crate::Provider::default_scheme).
    pub schemes: &'static [Scheme],
    /// Traffic is sent to node ports, so every port needs one.
    pub needs_node_ports: bool,
    /// Backends depend on where the pods are, so EndpointSlices are watched.
    pub needs_endpoints: bool,
    /// It honours `spec.loadBalancerSourceRanges`.
    pub source_ranges: bool,
    /// It honours `spec.sessionAffinity`.
    pub session_affinity: bool,
    /// It honours `trimtab.dev/address` and `spec.loadBalancerIP`.
    pub static_addresses: bool,
    /// It honours `trimtab.dev/load-balancer`.
    pub named_load_balancers: bool,
    /// It honours `trimtab.dev/pool`.
    pub named_pools: bool,
    /// It honours `trimtab.dev/node-selector`.
    pub node_selector: bool,
}

/// The annotations that have a load balancer terminate TLS. Each takes a list with commas.
#[derive(Debug)]
pub struct TlsAnnotations {
    /// Names the certificates. A listener's `tls.options` use the same key.
    pub certificates: &'static Annotation,
    /// Holds the numbers of the ports.
    pub ports: &'static Annotation,
}

impl Capabilities {
    /// Public IPv4 load balancers for TCP and UDP on node ports, and nothing else.
    pub const BASIC: Self = Self {
        protocols: &[Protocol::Tcp, Protocol::Udp],
        families: &[IpFamily::IPv4],
        schemes: &[Scheme::External],
        needs_node_ports: true,
        needs_endpoints: false,
        source_ranges: false,
        session_affinity: false,
        static_addresses: false,
        named_load_balancers: false,
        named_pools: false,
        node_selector: false,
    };

    pub(super) fn first_scheme(&self) -> Scheme {
        self.schemes.first().copied().unwrap_or(Scheme::Internal)
    }
}

/// How traffic from inside the cluster reaches the load balancer's IP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IpMode {
    /// kube-proxy sends it straight to the pods.
    Vip,
    /// It goes through the load balancer.
    Proxy,
}

impl IpMode {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Vip => "VIP",
            Self::Proxy => "Proxy",
        }
    }
}
