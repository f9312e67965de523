//! State entries as the planner sees them.

use std::net::IpAddr;

use trimtab_core::request::IpFamily;
use trimtab_core::text::{listed, one_line};
use trimtab_core::{Address, Change, Field, Key, Link, Mark, Protocol, Resource, Role, Traffic};

use crate::cloud::state::{Entry, Spec};

const ADDRESS: Role = Role("trimtab.dev/Address");
const LOAD_BALANCER: Role = Role("trimtab.dev/LoadBalancer");
const TCP_LISTENERS: Role = Role("trimtab.dev/TCPListeners");
const UDP_LISTENERS: Role = Role("trimtab.dev/UDPListeners");
const IPV6_ADDRESS: Role = Role("trimtab.dev/IPv6Address");
const IPV6_LOAD_BALANCER: Role = Role("trimtab.dev/IPv6LoadBalancer");
const TCP_IPV6_LISTENERS: Role = Role("trimtab.dev/TCPIPv6Listeners");
const UDP_IPV6_LISTENERS: Role = Role("trimtab.dev/UDPIPv6Listeners");
const POOL: Role = Role("trimtab.dev/Pool");
const HEALTH_CHECK: Role = Role("trimtab.dev/HealthCheck");

pub(crate) const ROLES: &[Role] = &[
    ADDRESS,
    LOAD_BALANCER,
    TCP_LISTENERS,
    UDP_LISTENERS,
    IPV6_ADDRESS,
    IPV6_LOAD_BALANCER,
    TCP_IPV6_LISTENERS,
    UDP_IPV6_LISTENERS,
    POOL,
    HEALTH_CHECK,
];

#[derive(Clone, Debug)]
pub struct Item {
    pub(crate) key: Key,
    /// Its ID, and those that it refers to, are empty until they are known. Others' labels are left out.
    pub(crate) entry: Entry,
    /// The keys of what it refers to.
    pub(crate) links: Vec<Key>,
    /// Of an address, a load balancer or a listener. Unspecified until it is known.
    pub(crate) ip: Option<IpAddr>,
    /// A listener whose port could not be bound.
    pub(crate) unbound: bool,
}

impl Item {
    /// `ip` and `address_key` describe the address that it is, or is on.
    pub(crate) fn own_key(spec: &Spec, ip: Option<IpAddr>, address_key: Option<&Key>) -> Key {
        let family = ip
            .map(|ip| IpFamily::of(ip).to_string())
            .unwrap_or_default();
        Key::new(match (spec, address_key) {
            (Spec::Address { scheme, .. }, _) => format!("{scheme} {family} address"),
            (Spec::LoadBalancer { .. }, Some(address)) => format!("load balancer on {address}"),
            (Spec::HealthCheck { http_port: None }, _) => "shared health check".to_owned(),
            (Spec::Listener(it), _) => format!("{family} listener {}/{}", it.protocol, it.port),
            _ => spec.kind().to_owned(),
        })
    }

    pub(crate) fn id(&self) -> &str {
        &self.entry.id
    }

    pub(crate) fn is_own_pool(&self) -> bool {
        matches!(self.entry.spec, Spec::Pool { .. })
            && self.key == Self::own_key(&self.entry.spec, None, None)
    }

    /// The entry to store.
    pub(crate) fn marked(&self, mark: Option<&Mark>) -> Entry {
        let mark = mark.filter(|_| self.entry.shared_by.is_none()).cloned();
        Entry {
            mark,
            own_labels: self.entry.labels.keys().cloned().collect(),
            ..self.entry.clone()
        }
    }

    pub(crate) fn stored_as(&self, entry: Entry) -> Self {
        let ip = if let Spec::Address { ip, .. } = entry.spec {
            Some(ip)
        } else {
            self.ip
        };
        Self {
            entry: Entry {
                labels: self.entry.labels.clone(),
                ..entry
            },
            ip,
            unbound: false,
            ..self.clone()
        }
    }

    fn address(&self) -> Option<Address> {
        self.ip.filter(|ip| !ip.is_unspecified()).map(Address::Ip)
    }
}

impl Resource for Item {
    fn key(&self) -> Key {
        self.key.clone()
    }

    fn role(&self) -> Role {
        let by_family = |v4, v6| {
            if self.ip.is_some_and(|ip| ip.is_ipv6()) {
                v6
            } else {
                v4
            }
        };
        match &self.entry.spec {
            Spec::Address { .. } => by_family(ADDRESS, IPV6_ADDRESS),
            Spec::LoadBalancer { .. } => by_family(LOAD_BALANCER, IPV6_LOAD_BALANCER),
            Spec::Listener(it) if it.protocol == Protocol::Udp => {
                by_family(UDP_LISTENERS, UDP_IPV6_LISTENERS)
            }
            Spec::Listener(_) => by_family(TCP_LISTENERS, TCP_IPV6_LISTENERS),
            Spec::Pool { .. } => POOL,
            Spec::HealthCheck { .. } => HEALTH_CHECK,
        }
    }

    fn label(&self) -> String {
        format!("{} ({})", one_line(&self.entry.name, 255), self.entry.id)
    }

    fn borrowed_as(&self) -> Vec<String> {
        let Entry { name, id, spec, .. } = &self.entry;
        if matches!(spec, Spec::Pool { .. }) {
            Vec::new()
        } else {
            vec![name.clone(), id.clone()]
        }
    }

    fn fields(&self) -> Vec<Field> {
        let id = |name, id: &str, change| {
            Field::output(name, Some(id).filter(|id| !id.is_empty()), change)
        };
        let labels = self
            .entry
            .labels
            .iter()
            .map(|(key, value)| format!("{key}={value}"));
        match &self.entry.spec {
            Spec::Address { .. } => Vec::new(),
            Spec::LoadBalancer { address } => vec![
                id("address", address, Change::Replace),
                Field::new("labels", listed(labels), Change::InPlace),
            ],
            Spec::Pool { members } => {
                vec![Field::new("members", listed(members), Change::Backends)]
            }
            Spec::HealthCheck { http_port } => {
                vec![Field::new("httpPort", listed(http_port), Change::InPlace)]
            }
            Spec::Listener(listener) => vec![
                id("loadBalancer", &listener.load_balancer, Change::Replace),
                id("pool", &listener.pool, Change::Replace),
                id(
                    "healthCheck",
                    listener.health_check.as_deref().unwrap_or("none"),
                    Change::InPlace,
                ),
                Field::new("targetPort", listener.target_port, Change::InPlace),
                Field::new("sources", &listener.sources, Change::InPlace),
                Field::new("clientAffinity", listener.client_affinity, Change::InPlace),
                Field::new("bound", !self.unbound, Change::InPlace),
            ],
        }
    }

    fn traffic(&self) -> Traffic {
        match self.entry.spec {
            Spec::Address { scheme, .. } => Traffic::Reserves {
                address: self.address(),
                scheme,
            },
            Spec::Listener(_) => Traffic::Listens(Vec::from_iter(self.address())),
            _ => Traffic::Supports,
        }
    }

    fn links(&self) -> Vec<Link> {
        self.links.iter().cloned().map(Link::holds).collect()
    }

    fn bind(&mut self, linked: &Self) {
        let id = linked.entry.id.clone();
        match (&mut self.entry.spec, &linked.entry.spec) {
            (Spec::LoadBalancer { address }, _) => (*address, self.ip) = (id, linked.ip),
            (Spec::Listener(it), Spec::LoadBalancer { .. }) => {
                (it.load_balancer, self.ip) = (id, linked.ip)
            }
            (Spec::Listener(it), Spec::Pool { .. }) => it.pool = id,
            (Spec::Listener(it), Spec::HealthCheck { .. }) => it.health_check = Some(id),
            _ => {}
        }
    }

    fn claims(&self) -> Vec<String> {
        Vec::from_iter(self.entry.spec.claim())
    }
}
