//! NLBs and listeners as the planner sees them.

use std::net::IpAddr;

use trimtab_core::annotation::common::LOAD_BALANCER_ID;
use trimtab_core::text::{listed, one_line};
use trimtab_core::{
    Address, Change, Field, Key, Link, Loan, Marking, Resource, Role, Scheme, Traffic,
};
use uuid::Uuid;

use crate::annotations::{ID, POOL_ID};
use crate::inventory::MarkedNlb;
use crate::leads;
use crate::marks::{self, Description};
use crate::model::{
    CheckMode, Labels, ListenerSettings, MemberStatus, NlbService, State, Transport, word,
};

const LOAD_BALANCER: Role = Role("trimtab.dev/LoadBalancer");
const TCP_LISTENERS: Role = Role("trimtab.dev/TCPListeners");
const UDP_LISTENERS: Role = Role("trimtab.dev/UDPListeners");
pub(crate) const ROLES: &[Role] = &[LOAD_BALANCER, TCP_LISTENERS, UDP_LISTENERS];

/// The most bytes that a name of 255 characters can have.
const LONGEST_NAME: usize = 1020;

/// One of the two kinds of resource.
#[derive(Clone, Debug)]
pub enum Item {
    LoadBalancer(LoadBalancer),
    Listener(Listener),
}

/// Says which NLB is meant. The ID and the IP are unknown until it exists.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct NlbRef {
    pub(crate) id: Option<Uuid>,
    pub(crate) ip: Option<IpAddr>,
    pub(crate) is_borrowed: bool,
}

impl NlbRef {
    /// A Service has at most one NLB of its own, but has two borrowed ones while it moves.
    fn key(&self) -> Key {
        match self.id {
            Some(id) if self.is_borrowed => Key::new(format!("NLB {id}")),
            _ => Key::new("NLB"),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct LoadBalancer {
    pub(crate) nlb: NlbRef,
    pub(crate) name: String,
    pub(crate) description: String,
    /// Those from `trimtab.dev/labels`.
    pub(crate) labels: Labels,
    pub(crate) foreign_labels: Labels,
    pub(crate) marking: Marking,
    /// Its creation failed before it had an address, so replacing it loses nothing.
    pub(crate) has_failed_creation: bool,
}

impl LoadBalancer {
    pub(crate) fn own(marked: &MarkedNlb) -> Self {
        let nlb = &marked.nlb;
        let (labels, foreign_labels) = marks::split_labels(&nlb.labels);
        let is_unused = nlb.ip.is_none() && nlb.services.is_empty();
        Self {
            nlb: NlbRef {
                id: Some(nlb.id),
                ip: nlb.ip,
                is_borrowed: false,
            },
            name: nlb.name.clone(),
            description: nlb.description.trim().to_owned(),
            labels,
            foreign_labels,
            marking: marked.marking.clone(),
            has_failed_creation: nlb.state == State::Error && is_unused,
        }
    }

    pub(crate) fn borrowed(marked: &MarkedNlb) -> Self {
        let mut balancer = Self::own(marked);
        balancer.nlb.is_borrowed = true;
        balancer
    }

    fn fields(&self) -> Vec<Field> {
        let labels = self.labels.iter();
        let labels = labels.map(|(key, value)| format!("{key}={value}"));
        vec![
            Field::new("failed", self.has_failed_creation, Change::Replace),
            Field::new("name", &self.name, Change::InPlace),
            Field::new("description", &self.description, Change::InPlace),
            Field::set("labels", labels, Change::InPlace),
        ]
    }
}

#[derive(Clone, Debug, Default)]
pub struct Listener {
    pub(crate) id: Option<Uuid>,
    pub(crate) nlb: NlbRef,
    pub(crate) settings: ListenerSettings,
    /// The user's part of the description.
    pub(crate) description: String,
    pub(crate) pool: Option<Uuid>,
    /// See [`Description::overruled_name`].
    pub(crate) overruled_name: Option<String>,
    /// The listener that must be deleted before this one is made, because the NLB is full.
    pub(crate) displaces: Option<Key>,
    /// The traffic policy has changed, so the existing check misleads until it is updated.
    pub(crate) follows_new_policy: bool,
    pub(crate) has_failed: bool,
    pub(crate) members: Vec<MemberStatus>,
}

impl Listener {
    pub(crate) fn of(service: &NlbService, nlb: NlbRef) -> Self {
        let description = Description::parse(&service.description);
        Self {
            id: Some(service.id),
            nlb,
            settings: service.settings.clone(),
            description: description.text.to_owned(),
            pool: service.instance_pool.map(|pool| pool.id),
            overruled_name: description.overruled_name.map(str::to_owned),
            displaces: None,
            follows_new_policy: false,
            has_failed: service.state == State::Error,
            members: service.healthcheck_status.clone(),
        }
    }

    pub(crate) fn key(&self) -> Key {
        let ListenerSettings { protocol, port, .. } = &self.settings;
        Key::new(format!("listener {protocol}/{port}"))
    }

    pub(crate) fn fields(&self) -> Vec<Field> {
        let settings = &self.settings;
        let check = &settings.healthcheck;
        let uri = check.uri.as_ref().filter(|_| check.mode != CheckMode::Tcp);
        let in_place = |name, value: String| Field::new(name, value, Change::InPlace);
        let check_move = if self.follows_new_policy {
            Change::Disruptive
        } else {
            Change::InPlace
        };
        vec![
            Field::output("nlb", self.nlb.id, Change::Replace),
            Field::new("instance-pool", listed(self.pool), Change::Replace),
            Field::new("failed", self.has_failed, Change::Replace),
            in_place("name", settings.name.clone()),
            in_place("description", self.description.clone()),
            // Kubernetes closes the old node port at once, so the port is down until the update.
            Field::new("target-port", settings.target_port, Change::Disruptive),
            in_place("strategy", word(&settings.strategy)),
            in_place("healthcheck.mode", word(&check.mode)),
            Field::new("healthcheck.port", listed(check.port), check_move),
            in_place("healthcheck.uri", listed(uri)),
            in_place("healthcheck.interval", listed(check.interval)),
            in_place("healthcheck.timeout", listed(check.timeout)),
            in_place("healthcheck.retries", listed(check.retries)),
            in_place("overruled name", listed(&self.overruled_name)),
        ]
    }

    fn claims(&self) -> Vec<String> {
        let Some(nlb) = self.nlb.id else {
            return Vec::new();
        };
        let mut claims = vec![
            format!("{nlb} {}", self.key()),
            format!("{nlb} name {}", self.settings.name),
        ];
        if let Some(displaced) = &self.displaces {
            claims.push(format!("{nlb} {displaced}"));
        }
        claims
    }
}

impl Item {
    /// The NLB that it is, or that it is on.
    pub(crate) fn nlb(&self) -> NlbRef {
        match self {
            Self::LoadBalancer(balancer) => balancer.nlb,
            Self::Listener(listener) => listener.nlb,
        }
    }

    pub(crate) fn as_listener(&self) -> Option<&Listener> {
        match self {
            Self::LoadBalancer(_) => None,
            Self::Listener(listener) => Some(listener),
        }
    }
}

impl Resource for Item {
    fn key(&self) -> Key {
        match self {
            Self::LoadBalancer(balancer) => balancer.nlb.key(),
            Self::Listener(listener) => listener.key(),
        }
    }

    fn label(&self) -> String {
        let label = |name, id| format!("{} ({})", one_line(name, LONGEST_NAME), listed(id));
        match self {
            Self::LoadBalancer(balancer) => label(&balancer.name, balancer.nlb.id),
            Self::Listener(listener) => label(&listener.settings.name, listener.id),
        }
    }

    fn fields(&self) -> Vec<Field> {
        match self {
            Self::LoadBalancer(balancer) => balancer.fields(),
            Self::Listener(listener) => listener.fields(),
        }
    }

    fn traffic(&self) -> Traffic {
        let address = self.nlb().ip.map(Address::Ip);
        match self {
            Self::LoadBalancer(_) => Traffic::Reserves {
                address,
                scheme: Scheme::External,
            },
            Self::Listener(listener) if listener.has_failed => Traffic::Supports,
            Self::Listener(_) => Traffic::Listens(Vec::from_iter(address)),
        }
    }

    fn role(&self) -> Option<Role> {
        Some(match self {
            Self::LoadBalancer(_) => LOAD_BALANCER,
            Self::Listener(listener) => match listener.settings.protocol {
                Transport::Udp => UDP_LISTENERS,
                Transport::Tcp | Transport::Unknown => TCP_LISTENERS,
            },
        })
    }

    fn links(&self) -> Vec<Link> {
        match self {
            Self::LoadBalancer(_) => Vec::new(),
            Self::Listener(listener) => vec![Link::holds(listener.nlb.key())],
        }
    }

    fn bind(&mut self, linked: &Self) {
        if let Self::Listener(listener) = self {
            listener.nlb = linked.nlb();
        }
    }

    fn claims(&self) -> Vec<String> {
        match self {
            Self::Listener(listener) => listener.claims(),
            // An NLB that never got an address goes before its successor, which needs its name.
            Self::LoadBalancer(balancer) if balancer.nlb.ip.is_none() => {
                vec!["a first address".to_owned()]
            }
            Self::LoadBalancer(_) => Vec::new(),
        }
    }

    /// Parallel writes to one NLB have been seen to hang.
    fn lock_key(&self) -> Option<String> {
        self.nlb().id.map(|id| id.to_string())
    }

    fn loan(&self) -> Option<Loan> {
        match self {
            Self::LoadBalancer(balancer) => Some(Loan {
                names: vec![balancer.name.clone(), listed(balancer.nlb.id)],
                marking: balancer.marking.clone(),
            }),
            Self::Listener(_) => None,
        }
    }

    fn outputs(&self) -> Vec<(&'static str, String)> {
        let mut outputs = Vec::new();
        if let Some(id) = self.nlb().id {
            outputs.push((LOAD_BALANCER_ID.key, id.to_string()));
            outputs.push((ID.key, id.to_string()));
        }
        if let Some(pool) = self.as_listener().and_then(|listener| listener.pool) {
            outputs.push((POOL_ID.key, pool.to_string()));
        }
        outputs
    }

    fn leads(&self) -> Vec<String> {
        let mut leads = Vec::new();
        match self {
            Self::LoadBalancer(LoadBalancer { nlb, .. }) if !nlb.is_borrowed => {
                leads.extend(nlb.id.map(leads::to_own));
            }
            Self::Listener(listener) if listener.id.is_some() => {
                leads.extend(listener.id.map(leads::to_own));
                leads.extend(listener.pool.map(leads::to_pool));
            }
            Self::LoadBalancer(_) | Self::Listener(_) => {}
        }
        leads
    }
}
