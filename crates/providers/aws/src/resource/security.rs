use std::collections::BTreeSet;
use std::fmt;

use trimtab_core::{Key, Port};

use crate::api::ec2::SecurityGroup;

const ALL_PROTOCOLS: &str = "-1";

/// One inbound rule, for one source.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rule {
    pub(crate) protocol: String,
    pub(crate) ports: Option<(i32, i32)>,
    /// A CIDR, or the ID of a group or a prefix list.
    pub(crate) source: String,
}

pub(crate) type Rules = BTreeSet<Rule>;

impl Rule {
    pub(crate) fn covers(&self, port: &Port) -> bool {
        let has_protocol = self
            .protocol
            .eq_ignore_ascii_case(&port.protocol.to_string());
        self.ports
            .is_none_or(|(from, to)| has_protocol && (from..=to).contains(&port.number.into()))
    }

    /// Each with its description.
    pub(crate) fn all_of(group: &SecurityGroup) -> impl Iterator<Item = (Self, &str)> {
        group.ip_permissions.iter().flat_map(|it| {
            let ports = it
                .from_port
                .zip(it.to_port)
                .filter(|_| it.ip_protocol != ALL_PROTOCOLS);
            [
                &it.ip_ranges,
                &it.ipv6_ranges,
                &it.groups,
                &it.prefix_list_ids,
            ]
            .into_iter()
            .flatten()
            .map(move |peer| {
                (
                    Self {
                        protocol: it.ip_protocol.clone(),
                        ports,
                        source: peer.id.clone(),
                    },
                    peer.description.as_str(),
                )
            })
        })
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            protocol, source, ..
        } = self;
        match self.ports {
            Some((from, to)) if from == to => write!(f, "{protocol}/{from} from {source}"),
            Some((from, to)) => write!(f, "{protocol}/{from}-{to} from {source}"),
            None => write!(f, "protocol {protocol} from {source}"),
        }
    }
}

/// Lets the backend group into a security group of the Nodes.
///
/// An NLB reaches only the ports of its targets and checks, so the rule need not name them. A group
/// holds 60 rules, and this way all Services together take one.
#[derive(Clone, Debug)]
pub(crate) struct NodeRule {
    pub(crate) group: String,
    pub(crate) source: Option<String>,
}

impl NodeRule {
    pub(crate) fn source_key() -> Key {
        Key::new("backend security group")
    }

    pub(crate) fn rule(&self) -> Rule {
        Rule {
            protocol: ALL_PROTOCOLS.to_owned(),
            ports: None,
            source: self.source.clone().unwrap_or_default(),
        }
    }
}
