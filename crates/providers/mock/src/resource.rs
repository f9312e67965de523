//! State entries as the planner sees them.

use std::collections::BTreeSet;
use std::net::IpAddr;

use trimtab_core::annotation::common::LOAD_BALANCER_ID;
use trimtab_core::text::{listed, one_line};
use trimtab_core::{
    Address, Change, Field, IpFamily, Key, Lendable, Link, Loan, Mark, Protocol, Resource, Role,
    Traffic,
};

use crate::format::{Entry, Kind, Listener, Spec};
use crate::write::IpPreference;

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

const LONGEST_NAME_SHOWN: usize = 255;

/// A resource in one Service's graph.
#[derive(Clone, Debug)]
pub struct Item {
    pub(crate) key: Key,
    /// Its ID, and those that it refers to, are empty until they are known.
    ///
    /// The labels that others have set are left out.
    pub(crate) entry: Entry,
    /// The keys of what it refers to.
    pub(crate) links: Vec<Key>,
    /// The IP of an address, a load balancer or a listener. It is unspecified until it is known.
    pub(crate) ip: Option<IpAddr>,
    /// The IPs that an address should and should not get when it is created.
    pub(crate) ip_preference: IpPreference,
    /// The members of a pool that must stay although their Nodes are leaving.
    pub(crate) irreplaceable: BTreeSet<IpAddr>,
    /// It is a listener whose port could not be bound.
    pub(crate) is_unbound: bool,
    /// It is the address of a borrowed load balancer, and is lent together with that.
    pub(crate) comes_with_loan: bool,
}

impl Item {
    /// An item that is the Service's own, or shared. Its key follows from what it is.
    pub(crate) fn new(entry: Entry, ip: Option<IpAddr>, links: Vec<Key>) -> Self {
        Self {
            key: own_key(&entry.spec, ip, &links),
            entry,
            links,
            ip,
            ip_preference: IpPreference::default(),
            irreplaceable: BTreeSet::new(),
            is_unbound: false,
            comes_with_loan: false,
        }
    }

    pub(crate) fn id(&self) -> &str {
        &self.entry.id
    }

    /// The entry to store.
    pub(crate) fn marked(&self, mark: Option<&Mark>) -> Entry {
        let mut entry = self.entry.clone();
        entry.mark = mark.filter(|_| entry.shared_by.is_none()).cloned();
        entry.own_labels = entry.labels.keys().cloned().collect();
        entry
    }

    /// This item, now that the cloud has stored it as `entry`.
    pub(crate) fn stored_as(&self, entry: Entry) -> Self {
        let mut stored = self.clone();
        if let Spec::Address { ip, .. } = entry.spec {
            stored.ip = Some(ip);
        }
        stored.entry = entry;
        stored.entry.labels.clone_from(&self.entry.labels);
        stored.is_unbound = false;
        stored
    }

    fn address(&self) -> Option<Address> {
        self.ip.filter(|ip| !ip.is_unspecified()).map(Address::Ip)
    }

    fn listener_fields(&self, listener: &Listener) -> Vec<Field> {
        let health_check = listener.health_check.as_deref().unwrap_or("none");
        // A UDP listener gains a check as the policy becomes `Local`. Until that takes effect,
        // kube-proxy drops what reaches a Node without a pod, and a datagram is not sent again.
        let check_change = match listener.protocol {
            Protocol::Udp if listener.health_check.is_some() => Change::Disruptive,
            _ => Change::InPlace,
        };
        let weights = listener.weights.iter();
        let weights = weights.map(|target| format!("{}:{}", target.target_port, target.weight));
        vec![
            id_field("loadBalancer", &listener.load_balancer, Change::Replace),
            id_field("pool", &listener.pool, Change::InPlace),
            id_field("healthCheck", health_check, check_change),
            Field::new("targetPort", listener.target_port, Change::InPlace),
            Field::set("weights", weights, Change::InPlace),
            Field::new("sources", &listener.sources, Change::InPlace),
            Field::new("clientAffinity", listener.client_affinity, Change::InPlace),
            Field::new("bound", !self.is_unbound, Change::InPlace),
        ]
    }
}

fn own_key(spec: &Spec, ip: Option<IpAddr>, links: &[Key]) -> Key {
    let family = listed(ip.map(IpFamily::of));
    Key::new(match spec {
        Spec::Address { scheme, .. } => format!("{scheme} {family} address"),
        Spec::LoadBalancer { .. } => format!("load balancer on {}", listed(links)),
        Spec::Listener(Listener { protocol, port, .. }) => {
            format!("{family} listener {protocol}/{port}")
        }
        Spec::HealthCheck { http_port: None } => "shared health check".to_owned(),
        Spec::HealthCheck { .. } | Spec::Pool { .. } => spec.kind().to_string(),
    })
}

/// A field with the ID of another resource, which is empty until that exists.
fn id_field(name: &'static str, id: &str, change: Change) -> Field {
    Field::output(name, Some(id).filter(|id| !id.is_empty()), change)
}

impl Resource for Item {
    fn key(&self) -> Key {
        self.key.clone()
    }

    fn label(&self) -> String {
        let name = one_line(&self.entry.name, LONGEST_NAME_SHOWN);
        format!("{name} ({})", self.id())
    }

    fn fields(&self) -> Vec<Field> {
        match &self.entry.spec {
            Spec::Address { .. } => Vec::new(),
            Spec::LoadBalancer { address } => {
                let labels = self.entry.labels.iter();
                let labels = labels.map(|(key, value)| format!("{key}={value}"));
                vec![
                    id_field("address", address, Change::Replace),
                    Field::set("labels", labels, Change::InPlace),
                ]
            }
            Spec::Pool { members } => vec![Field::set("members", members, Change::Backends)],
            Spec::HealthCheck { http_port } => {
                vec![Field::new("httpPort", listed(http_port), Change::InPlace)]
            }
            Spec::Listener(listener) => self.listener_fields(listener),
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

    fn role(&self) -> Option<Role> {
        let [ipv4, ipv6] = match &self.entry.spec {
            Spec::Pool { .. } => return Some(POOL),
            Spec::HealthCheck { .. } => return Some(HEALTH_CHECK),
            Spec::Address { .. } => [ADDRESS, IPV6_ADDRESS],
            Spec::LoadBalancer { .. } => [LOAD_BALANCER, IPV6_LOAD_BALANCER],
            Spec::Listener(listener) if listener.protocol == Protocol::Udp => {
                [UDP_LISTENERS, UDP_IPV6_LISTENERS]
            }
            Spec::Listener(_) => [TCP_LISTENERS, TCP_IPV6_LISTENERS],
        };
        Some(if self.ip?.is_ipv4() { ipv4 } else { ipv6 })
    }

    fn links(&self) -> Vec<Link> {
        self.links.iter().cloned().map(Link::holds).collect()
    }

    fn bind(&mut self, linked: &Self) {
        let id = linked.id().to_owned();
        match (&mut self.entry.spec, linked.entry.kind()) {
            (Spec::LoadBalancer { address }, Kind::Address) => {
                *address = id;
                self.ip = linked.ip;
            }
            (Spec::Listener(listener), Kind::LoadBalancer) => {
                listener.load_balancer = id;
                self.ip = linked.ip;
            }
            (Spec::Listener(listener), Kind::Pool) => listener.pool = id,
            (Spec::Listener(listener), Kind::HealthCheck) => listener.health_check = Some(id),
            _ => {}
        }
    }

    fn claims(&self) -> Vec<String> {
        Vec::from_iter(self.entry.spec.claim())
    }

    fn loan(&self) -> Option<Loan> {
        (!self.comes_with_loan).then(|| self.entry.loan())
    }

    fn outputs(&self) -> Vec<(&'static str, String)> {
        if self.entry.kind() == Kind::LoadBalancer {
            vec![(LOAD_BALANCER_ID.key, self.id().to_owned())]
        } else {
            Vec::new()
        }
    }
}
