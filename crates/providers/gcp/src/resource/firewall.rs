use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Value, json};
use trimtab_core::request::{IpFamily, Scheme};
use trimtab_core::text::listed;
use trimtab_core::{Change, Field, Key};

use super::address::{Address, IPV6_PREFIX};
use super::ports::Ports;
use super::rule::Transport;
use crate::api::json::{items, text};
use crate::marks;
use crate::names::Path;

/// Where Google's health checks come from.
const PROBERS_V4: [&str; 4] = [
    "35.191.0.0/16",
    "130.211.0.0/22",
    "209.85.152.0/22",
    "209.85.204.0/22",
];
const PROBERS_V6: [&str; 2] = ["2600:1901:8001::/48", "2600:2d00:1:b029::/64"];

pub(crate) const OTHER_SOURCES: [&str; 2] = ["sourceTags", "sourceServiceAccounts"];

#[derive(Clone, Debug)]
pub(crate) struct Firewall {
    /// Never empty: the API would fill in everyone.
    pub(crate) sources: Vec<IpNet>,
    pub(crate) destination: Destination,
    pub(crate) allowed: BTreeMap<Transport, Ports>,
    /// Ours. Never empty when wanted: the rule would apply to every instance of the network.
    pub(crate) tags: Vec<String>,
    pub(crate) is_disabled: bool,
    pub(crate) denies: bool,
    /// It also admits sources by tag or service account.
    has_other_sources: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Destination {
    /// Of a rule for health checks.
    Anywhere,
    /// The load balancer's address, before it is known.
    Pending,
    Only(Vec<IpNet>),
}

pub(crate) fn clients_key(address: &Path) -> Key {
    Key::new(format!("firewall rule for {}", address.name()))
}

pub(crate) fn probes_key(family: IpFamily, is_shared: bool) -> Key {
    Key::new(format!(
        "{}{family} firewall rule for health checks",
        if is_shared { "shared " } else { "" }
    ))
}

fn ranges<'a>(texts: impl IntoIterator<Item = &'a str>) -> Vec<IpNet> {
    let range = |text: &str| {
        text.parse()
            .ok()
            .or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
    };
    IpNet::aggregate(&texts.into_iter().filter_map(range).collect())
}

impl Firewall {
    pub(crate) fn for_clients(
        sources: Vec<IpNet>,
        allowed: BTreeMap<Transport, Ports>,
        tags: &[String],
    ) -> Self {
        Self {
            sources,
            destination: Destination::Pending,
            allowed,
            tags: tags.to_vec(),
            is_disabled: false,
            denies: false,
            has_other_sources: false,
        }
    }

    pub(crate) fn for_probes(family: IpFamily, port: u16, tags: &[String]) -> Self {
        let sources = if family == IpFamily::IPv4 {
            ranges(PROBERS_V4)
        } else {
            ranges(PROBERS_V6)
        };
        let allowed = [(Transport::Tcp, Ports::of([port..=port]))].into();
        Self {
            destination: Destination::Anywhere,
            ..Self::for_clients(sources, allowed, tags)
        }
    }

    pub(crate) fn read(json: &Value, description: &Value) -> Self {
        let mut allowed: BTreeMap<Transport, Ports> = BTreeMap::new();
        for entry in items(&json["allowed"]) {
            let ports = allowed
                .entry(Transport::read(text(&entry["IPProtocol"])))
                .or_default();
            *ports = ports.union(&Ports::read(items(&entry["ports"]).map(text)));
        }
        let own = marks::own_tags(description);
        let tags = items(&json["targetTags"]).map(|tag| text(tag).to_owned());
        let tags: BTreeSet<_> = tags
            .filter(|tag| own.as_ref().is_none_or(|own| own.contains(tag)))
            .collect();
        let destination = ranges(items(&json["destinationRanges"]).map(text));
        Self {
            sources: ranges(items(&json["sourceRanges"]).map(text)),
            destination: if destination.is_empty() {
                Destination::Anywhere
            } else {
                Destination::Only(destination)
            },
            allowed,
            tags: Vec::from_iter(tags),
            is_disabled: json["disabled"] == true,
            has_other_sources: OTHER_SOURCES
                .iter()
                .any(|field| items(&json[field]).next().is_some()),
            denies: items(&json["denied"]).next().is_some(),
        }
    }

    pub(crate) fn family(&self) -> IpFamily {
        self.sources
            .first()
            .map_or(IpFamily::IPv4, |range| IpFamily::of(range.addr()))
    }

    pub(crate) fn is_for_probes(&self) -> bool {
        self.destination == Destination::Anywhere
    }

    pub(crate) fn destinations(&self) -> &[IpNet] {
        if let Destination::Only(ranges) = &self.destination {
            ranges
        } else {
            &[]
        }
    }

    pub(crate) fn aim_at(&mut self, address: &Address) {
        let range = |ip: IpAddr| match address.scheme {
            Scheme::External if ip.is_ipv6() => {
                IpNet::new(ip, IPV6_PREFIX).unwrap_or(ip.into()).trunc()
            }
            _ => ip.into(),
        };
        self.destination = address.ip.map_or(Destination::Pending, |ip| {
            Destination::Only(vec![range(ip)])
        });
    }

    /// Whether it lets in anything that `wanted` would not.
    pub(crate) fn is_wider_than(&self, desired: Option<&Self>) -> bool {
        let Some(desired) = desired else {
            return !self.is_disabled;
        };
        let is_wanted = |(transport, ports): (&Transport, &Ports)| {
            desired
                .allowed
                .get(transport)
                .is_some_and(|it| it.union(ports) == *it)
        };
        let is_covered =
            |source: &IpNet| desired.sources.iter().any(|range| range.contains(source));
        let is_unaimed = self.has_other_sources
            || self.tags.is_empty()
            || (self.is_for_probes() && !desired.is_for_probes());
        let is_narrow = !is_unaimed
            && self.allowed.iter().all(is_wanted)
            && self.sources.iter().all(is_covered);
        !(self.is_disabled || is_narrow)
    }

    /// In gcloud's form, such as `tcp:80`.
    pub(crate) fn rules(&self) -> Vec<String> {
        let rules = self.allowed.iter().flat_map(|(transport, ports)| {
            ports
                .texts()
                .into_iter()
                .map(|ports| format!("{}:{ports}", transport.word("all").to_lowercase()))
        });
        rules.collect()
    }

    pub(crate) fn fields(&self) -> Vec<Field> {
        let destination =
            (self.destination != Destination::Pending).then(|| listed(self.destinations()));
        vec![
            Field::new("denies", self.denies, Change::Replace),
            Field::new("sourceRanges", listed(&self.sources), Change::InPlace),
            Field::output("destinationRanges", destination, Change::InPlace),
            Field::new("allowed", listed(self.rules()), Change::InPlace),
            Field::new("targetTags", listed(&self.tags), Change::InPlace),
            Field::new("sourceTags", self.has_other_sources, Change::InPlace),
            Field::new("disabled", self.is_disabled, Change::InPlace),
        ]
    }

    /// `foreign_tags` are sent back, since a patch replaces the list.
    pub(crate) fn body(&self, network: &Path, foreign_tags: impl Iterator<Item = String>) -> Value {
        let allowed = self.allowed.iter().map(|(transport, ports)| {
            json!({"IPProtocol": transport.word("all").to_lowercase(), "ports": ports.texts()})
        });
        json!({
            "network": network.url(),
            "sourceRanges": self.sources,
            "destinationRanges": self.destinations(),
            "allowed": allowed.collect::<Value>(),
            "targetTags": foreign_tags.chain(self.tags.clone()).collect::<BTreeSet<_>>(),
            "disabled": self.is_disabled,
        })
    }
}
