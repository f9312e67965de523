//! NLBs and listeners as the planner sees them.

use std::net::IpAddr;

use trimtab_core::request::Scheme;
use trimtab_core::text::{listed, one_line};
use trimtab_core::{Address, Change, Field, Key, Link, Resource, Role, Traffic};
use uuid::Uuid;

use crate::annotations::{ID, POOL_ID};
use crate::api::model::{
    CheckMode, ListenerSettings, MemberStatus, Nlb, NlbService, State, Transport, word,
};
use crate::marks::{self, Labels};

const LOAD_BALANCER: Role = Role("trimtab.dev/LoadBalancer");
const TCP_LISTENERS: Role = Role("trimtab.dev/TCPListeners");
const UDP_LISTENERS: Role = Role("trimtab.dev/UDPListeners");
pub(crate) const ROLES: &[Role] = &[LOAD_BALANCER, TCP_LISTENERS, UDP_LISTENERS];

#[derive(Clone, Debug)]
pub enum Item {
    Balancer(Balancer),
    Listener(Listener),
}

/// Which NLB a Service means, and what is known of it so far.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Site {
    pub(crate) id: Option<Uuid>,
    pub(crate) ip: Option<IpAddr>,
    pub(crate) is_borrowed: bool,
}

impl Site {
    pub(crate) fn of(nlb: &Nlb, is_borrowed: bool) -> Self {
        Self {
            id: Some(nlb.id),
            ip: nlb.ip,
            is_borrowed,
        }
    }

    fn key(&self) -> Key {
        Key::new(
            self.id
                .filter(|_| self.is_borrowed)
                .map_or("NLB".to_owned(), |id| format!("NLB {id}")),
        )
    }
}

#[derive(Clone, Debug, Default)]
pub struct Balancer {
    pub(crate) site: Site,
    pub(crate) name: String,
    pub(crate) description: String,
    /// From `trimtab.dev/labels`.
    pub(crate) labels: Labels,
    pub(crate) foreign_labels: Labels,
    /// Its creation failed before it had an address, so replacing it loses nothing.
    pub(crate) is_stillborn: bool,
}

impl Balancer {
    pub(crate) fn of(nlb: &Nlb, is_borrowed: bool) -> Self {
        let (labels, foreign_labels) = marks::split_labels(&nlb.labels);
        Self {
            site: Site::of(nlb, is_borrowed),
            name: nlb.name.clone(),
            description: nlb.description.trim().to_owned(),
            labels,
            foreign_labels,
            is_stillborn: nlb.state == State::Error && nlb.ip.is_none() && nlb.services.is_empty(),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Listener {
    pub(crate) id: Option<Uuid>,
    pub(crate) site: Site,
    pub(crate) settings: ListenerSettings,
    /// Without the mark.
    pub(crate) description: String,
    pub(crate) pool: Option<Uuid>,
    pub(crate) overruled_name: Option<String>,
    pub(crate) has_failed: bool,
    pub(crate) members: Vec<MemberStatus>,
}

impl Listener {
    pub(crate) fn of(service: &NlbService, site: Site) -> Self {
        let (description, marking) = marks::split_description(&service.description);
        Self {
            id: Some(service.id),
            site,
            settings: service.settings.clone(),
            description: description.to_owned(),
            pool: service.instance_pool.map(|pool| pool.id),
            overruled_name: marking.mark().and_then(|mark| mark.overruled_name.clone()),
            has_failed: service.state == State::Error,
            members: service.healthcheck_status.clone(),
        }
    }

    fn fields(&self) -> Vec<Field> {
        let (settings, check) = (&self.settings, &self.settings.healthcheck);
        let uri = check.uri.as_ref().filter(|_| check.mode != CheckMode::Tcp);
        vec![
            Field::output("nlb", self.site.id, Change::Replace),
            Field::new("instance-pool", listed(self.pool), Change::Replace),
            Field::new("failed", self.has_failed, Change::Replace),
            Field::new("name", &settings.name, Change::InPlace),
            Field::new("description", &self.description, Change::InPlace),
            Field::new("target-port", settings.target_port, Change::InPlace),
            Field::new("strategy", word(&settings.strategy), Change::InPlace),
            Field::new("healthcheck.mode", word(&check.mode), Change::InPlace),
            Field::new("healthcheck.port", listed(check.port), Change::InPlace),
            Field::new("healthcheck.uri", listed(uri), Change::InPlace),
            Field::new(
                "healthcheck.interval",
                listed(check.interval),
                Change::InPlace,
            ),
            Field::new(
                "healthcheck.timeout",
                listed(check.timeout),
                Change::InPlace,
            ),
            Field::new(
                "healthcheck.retries",
                listed(check.retries),
                Change::InPlace,
            ),
            Field::new(
                "overruled name",
                listed(&self.overruled_name),
                Change::InPlace,
            ),
        ]
    }
}

impl Item {
    pub(crate) fn site(&self) -> Site {
        match self {
            Self::Balancer(balancer) => balancer.site,
            Self::Listener(listener) => listener.site,
        }
    }

    pub(crate) fn as_listener(&self) -> Option<&Listener> {
        if let Self::Listener(listener) = self {
            Some(listener)
        } else {
            None
        }
    }
}

impl Resource for Item {
    fn key(&self) -> Key {
        match self {
            Self::Balancer(balancer) => balancer.site.key(),
            Self::Listener(it) => Key::new(format!(
                "listener {}/{}",
                it.settings.protocol, it.settings.port
            )),
        }
    }

    fn role(&self) -> Role {
        match self {
            Self::Balancer(_) => LOAD_BALANCER,
            Self::Listener(it) if it.settings.protocol == Transport::Udp => UDP_LISTENERS,
            Self::Listener(_) => TCP_LISTENERS,
        }
    }

    fn label(&self) -> String {
        let (name, id) = match self {
            Self::Balancer(balancer) => (&balancer.name, balancer.site.id),
            Self::Listener(listener) => (&listener.settings.name, listener.id),
        };
        format!("{} ({})", one_line(name, 1024), listed(id))
    }

    fn borrowed_as(&self) -> Vec<String> {
        match self {
            Self::Balancer(balancer) => vec![balancer.name.clone(), listed(balancer.site.id)],
            Self::Listener(_) => Vec::new(),
        }
    }

    fn fields(&self) -> Vec<Field> {
        match self {
            Self::Balancer(balancer) => {
                let labels = balancer
                    .labels
                    .iter()
                    .map(|(key, value)| format!("{key}={value}"));
                vec![
                    Field::new("failed", balancer.is_stillborn, Change::Replace),
                    Field::new("name", &balancer.name, Change::InPlace),
                    Field::new("description", &balancer.description, Change::InPlace),
                    Field::new("labels", listed(labels), Change::InPlace),
                ]
            }
            Self::Listener(listener) => listener.fields(),
        }
    }

    fn traffic(&self) -> Traffic {
        let address = self.site().ip.map(Address::Ip);
        match self {
            Self::Balancer(_) => Traffic::Reserves {
                address,
                scheme: Scheme::External,
            },
            Self::Listener(listener) if listener.has_failed => Traffic::Supports,
            Self::Listener(_) => Traffic::Listens(Vec::from_iter(address)),
        }
    }

    fn links(&self) -> Vec<Link> {
        Vec::from_iter(
            self.as_listener()
                .map(|listener| Link::holds(listener.site.key())),
        )
    }

    fn bind(&mut self, linked: &Self) {
        if let Self::Listener(listener) = self {
            listener.site = linked.site();
        }
    }

    fn claims(&self) -> Vec<String> {
        match (self, self.site().id) {
            (Self::Listener(listener), Some(nlb)) => {
                vec![
                    format!("{nlb} {}", self.key()),
                    format!("{nlb} name {}", listener.settings.name),
                ]
            }
            // One without an address goes before its successor, so that failures do not pile up.
            (Self::Balancer(balancer), _) if balancer.site.ip.is_none() => {
                vec!["a first address".to_owned()]
            }
            _ => Vec::new(),
        }
    }

    /// Parallel writes to one NLB have been seen to hang.
    fn lock_key(&self) -> Option<String> {
        self.site().id.map(|id| id.to_string())
    }

    fn outputs(&self) -> Vec<(&'static str, String)> {
        let pool = self.as_listener().and_then(|listener| listener.pool);
        let outputs = [(ID.key, self.site().id), (POOL_ID.key, pool)];
        outputs
            .into_iter()
            .filter_map(|(key, id)| Some((key, id?.to_string())))
            .collect()
    }
}
