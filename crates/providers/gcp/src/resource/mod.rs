//! Compute resources as the planner sees them. Each kind reads, compares and writes its own fields.

pub(crate) mod address;
pub(crate) mod backend;
pub(crate) mod check;
pub(crate) mod firewall;
pub(crate) mod group;
pub(crate) mod ports;
pub(crate) mod rule;

use trimtab_core::annotation::Annotation;
use trimtab_core::request::{IpFamily, Scheme};
use trimtab_core::text::listed;
use trimtab_core::{Change, Field, Key, Link, Resource, Role, Traffic};

use self::address::Address;
use self::backend::Backend;
use self::check::Check;
use self::firewall::Firewall;
use self::group::{Group, Members};
use self::rule::{Rule, Transport};
use crate::annotations::*;
use crate::marks::Labels;
use crate::names::Path;

/// A role's condition, and GKE's annotation for it. Both come from this one list.
type Display = (Role, Option<&'static Annotation>);

macro_rules! displays {
    ($($name:ident = $role:literal, $annotation:expr;)+) => {
        $(const $name: Display = (Role($role), $annotation);)+
        pub(crate) const ROLES: &[Role] = &[$($name.0),+];
    };
}

displays! {
    BACKEND = "ServiceLoadBalancerBackendService", Some(&BACKEND_SERVICE);
    CHECK = "ServiceLoadBalancerHealthCheck", Some(&HEALTH_CHECK);
    TCP = "ServiceLoadBalancerTCPForwardingRule", Some(&TCP_RULE);
    UDP = "ServiceLoadBalancerUDPForwardingRule", Some(&UDP_RULE);
    L3 = "ServiceLoadBalancerL3ForwardingRule", Some(&L3_RULE);
    TCP_V6 = "ServiceLoadBalancerTCPIPv6ForwardingRule", Some(&TCP_RULE_V6);
    UDP_V6 = "ServiceLoadBalancerUDPIPv6ForwardingRule", Some(&UDP_RULE_V6);
    L3_V6 = "ServiceLoadBalancerL3IPv6ForwardingRule", Some(&L3_RULE_V6);
    CLIENTS = "ServiceLoadBalancerFirewallRule", Some(&FIREWALL);
    CLIENTS_V6 = "ServiceLoadBalancerIPv6FirewallRule", Some(&FIREWALL_V6);
    PROBES = "ServiceLoadBalancerFirewallRuleForHealthCheck", Some(&PROBE_FIREWALL);
    PROBES_V6 = "ServiceLoadBalancerFirewallRuleForHealthCheckIPv6", Some(&PROBE_FIREWALL_V6);
    ADDRESS = "trimtab.dev/Address", None;
    ADDRESS_V6 = "trimtab.dev/IPv6Address", None;
    GROUPS = "trimtab.dev/NetworkEndpointGroups", None;
}

#[derive(Clone, Debug)]
pub struct Item {
    pub(crate) key: Key,
    /// Not a compared field: an adopted resource keeps the name that it has.
    pub(crate) path: Path,
    pub(crate) spec: Spec,
    pub(crate) links: Vec<Link>,
    /// From `trimtab.dev/labels`, on addresses and forwarding rules.
    pub(crate) labels: Labels,
    pub(crate) is_shared: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Spec {
    Address(Address),
    Rule(Rule),
    Backend(Backend),
    Group(Group),
    /// A group's endpoints, apart from it so that they are attached while the rest is being built.
    Members(Members),
    Check(Check),
    Firewall(Firewall),
}

macro_rules! accessors {
    ($($method:ident: $kind:ident),+) => {
        impl Spec {
            $(pub(crate) fn $method(&self) -> Option<&$kind> {
                if let Self::$kind(inner) = self { Some(inner) } else { None }
            })+
        }
    };
}

accessors!(address: Address, rule: Rule, backend: Backend, group: Group, members: Members, check: Check, firewall: Firewall);

pub(crate) fn scheme_word(scheme: Scheme) -> &'static str {
    if scheme == Scheme::Internal {
        "INTERNAL"
    } else {
        "EXTERNAL"
    }
}

impl Item {
    pub(crate) fn new(key: Key, path: Path, spec: Spec) -> Self {
        Self {
            key,
            path,
            spec,
            links: Vec::new(),
            labels: Labels::new(),
            is_shared: false,
        }
    }

    fn display(&self) -> Display {
        let by_family = |family, v4, v6| if family == IpFamily::IPv4 { v4 } else { v6 };
        match &self.spec {
            Spec::Address(address) => by_family(address.family, ADDRESS, ADDRESS_V6),
            Spec::Rule(rule) => match rule.transport {
                Transport::Tcp => by_family(rule.family, TCP, TCP_V6),
                Transport::Udp => by_family(rule.family, UDP, UDP_V6),
                Transport::Any => by_family(rule.family, L3, L3_V6),
            },
            Spec::Backend(_) => BACKEND,
            Spec::Group(_) | Spec::Members(_) => GROUPS,
            Spec::Check(_) => CHECK,
            Spec::Firewall(it) if it.is_for_probes() => by_family(it.family(), PROBES, PROBES_V6),
            Spec::Firewall(it) => by_family(it.family(), CLIENTS, CLIENTS_V6),
        }
    }
}

impl Resource for Item {
    fn key(&self) -> Key {
        self.key.clone()
    }

    fn role(&self) -> Role {
        self.display().0
    }

    fn label(&self) -> String {
        let name = self.path.name();
        match (&self.spec, self.path.part("zones")) {
            (Spec::Address(address), _) if address.is_ephemeral => "ephemeral".to_owned(),
            (_, Some(zone)) => format!("{zone}/{name}"),
            (_, None) => name.to_owned(),
        }
    }

    /// A host project's firewall rule is borrowed too, but by no Service's choice.
    fn borrowed_as(&self) -> Vec<String> {
        let names = |address: &Address| vec![self.path.name().to_owned(), listed(address.ip)];
        self.spec.address().map(names).unwrap_or_default()
    }

    fn fields(&self) -> Vec<Field> {
        let mut fields = match &self.spec {
            Spec::Address(_) => Vec::new(),
            Spec::Rule(rule) => rule.fields(),
            Spec::Backend(backend) => backend.fields(),
            Spec::Group(_) => Vec::new(),
            Spec::Members(members) => members.fields(),
            Spec::Check(check) => check.fields(),
            Spec::Firewall(firewall) => firewall.fields(),
        };
        let labels = self
            .labels
            .iter()
            .map(|(key, value)| format!("{key}={value}"));
        fields.push(Field::new("labels", listed(labels), Change::InPlace));
        fields
    }

    fn traffic(&self) -> Traffic {
        match &self.spec {
            Spec::Address(it) => Traffic::Reserves {
                address: it.ip.map(trimtab_core::Address::Ip),
                scheme: it.scheme,
            },
            Spec::Rule(rule) => {
                Traffic::Listens(Vec::from_iter(rule.ip.map(trimtab_core::Address::Ip)))
            }
            _ => Traffic::Supports,
        }
    }

    fn links(&self) -> Vec<Link> {
        self.links.clone()
    }

    fn bind(&mut self, linked: &Self) {
        match (&mut self.spec, &linked.spec) {
            (Spec::Rule(rule), Spec::Address(address)) => rule.ip = address.ip,
            (Spec::Rule(rule), Spec::Backend(_)) => rule.backend = linked.path.clone(),
            (Spec::Firewall(firewall), Spec::Address(address)) => firewall.aim_at(address),
            (Spec::Backend(backend), Spec::Check(_)) => backend.check = linked.path.clone(),
            _ => {}
        }
    }

    fn claims(&self) -> Vec<String> {
        let sockets = self.spec.rule().map(Rule::claims).unwrap_or_default();
        let name = self.spec.members().is_none().then(|| self.path.to_string());
        name.into_iter().chain(sockets).collect()
    }

    /// The first pass to need a shared resource makes it, and the others wait for that.
    fn lock_key(&self) -> Option<String> {
        self.is_shared.then(|| self.path.to_string())
    }

    fn outputs(&self) -> Vec<(&'static str, String)> {
        let name = self
            .display()
            .1
            .map(|annotation| (annotation.key, self.path.name().to_owned()));
        let groups = self
            .spec
            .backend()
            .and_then(Backend::group_status)
            .map(|status| (GROUP_STATUS.key, status));
        name.into_iter().chain(groups).collect()
    }
}
