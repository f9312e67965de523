//! AWS resources as the planner sees them.

mod balancer;
mod group;
mod listener;
mod security;

use trimtab_core::text::{listed, one_line};
use trimtab_core::{Address, Change, Field, Key, Link, Resource, Role, Traffic};

pub(crate) use self::balancer::{Balancer, Mapping, Site};
pub(crate) use self::group::{Check, Group, Members, State, Target, TargetType};
pub(crate) use self::listener::{Listener, Place, Tls, Transport};
pub(crate) use self::security::{NodeRule, Rule, Rules};
use crate::attributes::Attributes;
use crate::marks::{Pairs, Tags};

const LOAD_BALANCER: Role = Role("trimtab.dev/LoadBalancer");
const TCP_LISTENERS: Role = Role("trimtab.dev/TCPListeners");
const UDP_LISTENERS: Role = Role("trimtab.dev/UDPListeners");
const TCP_UDP_LISTENERS: Role = Role("trimtab.dev/TCPUDPListeners");
const TLS_LISTENERS: Role = Role("trimtab.dev/TLSListeners");
const TARGET_GROUPS: Role = Role("trimtab.dev/TargetGroups");
const SECURITY_GROUPS: Role = Role("trimtab.dev/SecurityGroups");
const NODE_RULES: Role = Role("trimtab.dev/NodeRules");
const ELASTIC_IPS: Role = Role("trimtab.dev/ElasticIPs");
pub(crate) const ROLES: &[Role] = &[
    LOAD_BALANCER,
    TCP_LISTENERS,
    UDP_LISTENERS,
    TCP_UDP_LISTENERS,
    TLS_LISTENERS,
    TARGET_GROUPS,
    SECURITY_GROUPS,
    NODE_RULES,
    ELASTIC_IPS,
];

#[derive(Clone, Debug)]
pub struct Item {
    /// The ARN, or EC2's ID.
    pub(crate) id: Option<String>,
    pub(crate) name: String,
    /// Needed to create a security group or a target group.
    pub(crate) vpc: String,
    /// As they were read.
    pub(crate) tags: Tags,
    pub(crate) user_tags: Pairs,
    /// Only those that the Service sets.
    pub(crate) attributes: Attributes,
    pub(crate) spec: Spec,
}

#[derive(Clone, Debug)]
pub(crate) enum Spec {
    Balancer(Balancer),
    Listener(Listener),
    Group(Group),
    SecurityGroup(Rules),
    /// Has no rules. Every NLB wears it, so that one rule lets them all reach the Nodes.
    BackendGroup,
    NodeRule(NodeRule),
    ElasticIp,
}

impl Spec {
    pub(crate) fn balancer(&self) -> Option<&Balancer> {
        if let Self::Balancer(balancer) = self {
            Some(balancer)
        } else {
            None
        }
    }

    pub(crate) fn listener(&self) -> Option<&Listener> {
        if let Self::Listener(listener) = self {
            Some(listener)
        } else {
            None
        }
    }

    pub(crate) fn group(&self) -> Option<&Group> {
        if let Self::Group(group) = self {
            Some(group)
        } else {
            None
        }
    }
}

impl Item {
    pub(crate) fn new(name: impl Into<String>, spec: Spec) -> Self {
        Self {
            id: None,
            name: name.into(),
            vpc: String::new(),
            tags: Tags::default(),
            user_tags: Pairs::new(),
            attributes: Attributes::new(),
            spec,
        }
    }

    pub(crate) fn existing(id: &str, name: &str, tags: &Tags, spec: Spec) -> Self {
        Self {
            id: Some(id.to_owned()),
            user_tags: tags.of_user(),
            tags: tags.clone(),
            ..Self::new(name, spec)
        }
    }

    /// Empty until it exists.
    pub(crate) fn id(&self) -> &str {
        self.id.as_deref().unwrap_or_default()
    }
}

impl Resource for Item {
    fn key(&self) -> Key {
        Key::new(match &self.spec {
            Spec::Balancer(balancer) => balancer.site.to_string(),
            Spec::Listener(listener) => return listener.place.listener_key(),
            Spec::Group(Group {
                place: Some(place), ..
            }) => return place.group_key(),
            Spec::Group(_) => format!("target group {}", self.name),
            Spec::SecurityGroup(_) => "security group".to_owned(),
            Spec::BackendGroup => return NodeRule::source_key(),
            Spec::NodeRule(rule) => format!("node rule in {}", rule.group),
            Spec::ElasticIp => format!("Elastic IP {}", self.id()),
        })
    }

    fn role(&self) -> Role {
        match &self.spec {
            Spec::Balancer(_) => LOAD_BALANCER,
            Spec::Listener(listener) => match listener.transport {
                Transport::Udp => UDP_LISTENERS,
                Transport::TcpUdp => TCP_UDP_LISTENERS,
                Transport::Tls => TLS_LISTENERS,
                Transport::Tcp | Transport::Other => TCP_LISTENERS,
            },
            Spec::Group(_) => TARGET_GROUPS,
            Spec::SecurityGroup(_) | Spec::BackendGroup => SECURITY_GROUPS,
            Spec::NodeRule(_) => NODE_RULES,
            Spec::ElasticIp => ELASTIC_IPS,
        }
    }

    fn label(&self) -> String {
        match &self.spec {
            Spec::NodeRule(rule) => format!("{} admits {}", rule.group, listed(&rule.source)),
            Spec::Listener(it) => format!("{}/{} ({})", it.transport, it.place.port, self.id()),
            _ => format!("{} ({})", one_line(&self.name, 256), self.id()),
        }
    }

    /// An Elastic IP that is known only by its ID was seen on an NLB, and not asked for.
    fn borrowed_as(&self) -> Vec<String> {
        if self.name == self.id() {
            Vec::new()
        } else {
            vec![self.name.clone(), self.id().to_owned()]
        }
    }

    fn fields(&self) -> Vec<Field> {
        let mut fields = match &self.spec {
            Spec::Balancer(balancer) => balancer.fields(),
            Spec::Listener(listener) => listener.fields(),
            Spec::Group(group) => group.fields(),
            Spec::SecurityGroup(rules) => vec![Field::new("rules", listed(rules), Change::InPlace)],
            Spec::NodeRule(rule) => {
                return vec![Field::output(
                    "source",
                    rule.source.as_ref(),
                    Change::Replace,
                )];
            }
            Spec::BackendGroup | Spec::ElasticIp => return Vec::new(),
        };
        for (name, pairs) in [("attributes", &self.attributes), ("tags", &self.user_tags)] {
            let pairs = pairs.iter().map(|(key, value)| format!("{key}={value}"));
            fields.push(Field::new(name, listed(pairs), Change::InPlace));
        }
        fields
    }

    fn traffic(&self) -> Traffic {
        let address = |name: &Option<String>| name.clone().map(Address::Hostname);
        match &self.spec {
            Spec::Balancer(it) => match address(&it.hostname) {
                Some(address) if it.is_retired => Traffic::Retired(address),
                address => Traffic::Reserves {
                    address,
                    scheme: it.scheme,
                },
            },
            Spec::Listener(it) => Traffic::Listens(Vec::from_iter(address(&it.hostname))),
            _ => Traffic::Supports,
        }
    }

    fn links(&self) -> Vec<Link> {
        match &self.spec {
            Spec::Balancer(it) => {
                let groups = it.managed_groups.keys().cloned().map(Link::holds);
                groups
                    .chain(it.follows.iter().cloned().map(Link::after))
                    .collect()
            }
            Spec::Listener(it) => {
                vec![
                    Link::holds(Key::new(&it.place.balancer)),
                    Link::holds(it.place.group_key()),
                ]
            }
            Spec::NodeRule(_) => vec![Link::holds(NodeRule::source_key())],
            _ => Vec::new(),
        }
    }

    fn bind(&mut self, linked: &Self) {
        match (&mut self.spec, &linked.spec) {
            (Spec::Balancer(it), Spec::SecurityGroup(_) | Spec::BackendGroup) => {
                it.managed_groups.insert(linked.key(), linked.id.clone());
            }
            (Spec::Listener(it), Spec::Balancer(balancer)) => {
                (it.balancer, it.hostname) = (linked.id.clone(), balancer.hostname.clone());
            }
            (Spec::Listener(it), Spec::Group(_)) => it.group.clone_from(&linked.id),
            (Spec::NodeRule(it), Spec::BackendGroup) => it.source.clone_from(&linked.id),
            _ => {}
        }
    }

    /// Every Service may find that a shared resource is missing, and only one must create it.
    fn lock_key(&self) -> Option<String> {
        matches!(self.spec, Spec::BackendGroup | Spec::NodeRule(_)).then(|| self.key().to_string())
    }
}
