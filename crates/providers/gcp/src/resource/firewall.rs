//! Firewall rules, for clients and for health checks.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use trimtab_core::{Change, Field, IpFamily, Key, Scheme};

use super::address::{Address, IPV6_PREFIX_LENGTH};
use super::ports::Ports;
use super::words::Transport;
use crate::api::compute::{self, FirewallPorts};
use crate::marks::Description;
use crate::names::Path;

/// Where Google's health checks come from.
const PROBERS_V4: [&str; 4] = [
    "35.191.0.0/16",
    "130.211.0.0/22",
    "209.85.152.0/22",
    "209.85.204.0/22",
];
const PROBERS_V6: [&str; 2] = ["2600:1901:8001::/48", "2600:2d00:1:b029::/64"];

#[derive(Clone, Debug)]
pub(crate) struct Firewall {
    /// A desired rule always has some, or the API would fill in everyone.
    pub(crate) sources: Vec<IpNet>,
    pub(crate) destination: Destination,
    pub(crate) allowed: BTreeMap<Transport, Ports>,
    /// Our target tags. A desired rule always has some, or it would apply to the whole network.
    pub(crate) tags: Vec<String>,
    pub(crate) is_disabled: bool,
    pub(crate) denies: bool,
    /// It also admits sources by tag or service account.
    has_other_sources: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Destination {
    /// A rule for health checks has none.
    Anywhere,
    /// It is the load balancer's address, which is not known yet.
    Pending,
    Only(Vec<IpNet>),
}

pub(crate) fn clients_key(address: &Path) -> Key {
    Key::new(format!("firewall rule for {}", address.name()))
}

pub(crate) fn probes_key(family: IpFamily, is_shared: bool) -> Key {
    let shared = if is_shared { "shared " } else { "" };
    Key::new(format!("{shared}{family} firewall rule for health checks"))
}

fn read_ranges(texts: &[impl AsRef<str>]) -> Vec<IpNet> {
    let range = |text: &str| match text.parse::<IpAddr>() {
        Ok(ip) => Some(IpNet::from(ip)),
        Err(_) => text.parse().ok(),
    };
    let ranges = texts.iter().map(AsRef::as_ref).filter_map(range);
    IpNet::aggregate(&ranges.collect())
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
        let sources = match family {
            IpFamily::IPv4 => read_ranges(&PROBERS_V4),
            IpFamily::IPv6 => read_ranges(&PROBERS_V6),
        };
        let allowed = [(Transport::Tcp, Ports::of([port..=port]))].into();
        Self {
            destination: Destination::Anywhere,
            ..Self::for_clients(sources, allowed, tags)
        }
    }

    pub(crate) fn read(rule: &compute::Firewall, description: &Description) -> Self {
        let mut allowed: BTreeMap<Transport, Ports> = BTreeMap::new();
        for entry in &rule.allowed {
            let transport = Transport::read(&entry.ip_protocol);
            let ports = allowed.entry(transport).or_default();
            *ports = ports.union(&Ports::read(entry.ports.iter().map(String::as_str)));
        }
        let mut tags = BTreeSet::from_iter(rule.target_tags.clone());
        if let Some(own) = description.own_tags() {
            tags.retain(|tag| own.contains(tag));
        }
        let destination = match read_ranges(&rule.destination_ranges) {
            ranges if ranges.is_empty() => Destination::Anywhere,
            ranges => Destination::Only(ranges),
        };
        Self {
            sources: read_ranges(&rule.source_ranges),
            destination,
            allowed,
            tags: Vec::from_iter(tags),
            is_disabled: rule.disabled,
            denies: !rule.denied.is_empty(),
            has_other_sources: !rule.source_tags.is_empty()
                || !rule.source_service_accounts.is_empty(),
        }
    }

    pub(crate) fn family(&self) -> IpFamily {
        let first = self.sources.first();
        first.map_or(IpFamily::IPv4, |range| IpFamily::of(range.addr()))
    }

    pub(crate) fn is_for_probes(&self) -> bool {
        self.destination == Destination::Anywhere
    }

    pub(crate) fn destinations(&self) -> &[IpNet] {
        match &self.destination {
            Destination::Only(ranges) => ranges,
            Destination::Anywhere | Destination::Pending => &[],
        }
    }

    pub(crate) fn aim_at(&mut self, address: &Address) {
        let Some(ip) = address.ip else {
            self.destination = Destination::Pending;
            return;
        };
        let range = match IpNet::new(ip, IPV6_PREFIX_LENGTH) {
            Ok(range) if address.scheme == Scheme::External => range.trunc(),
            _ => ip.into(),
        };
        self.destination = Destination::Only(vec![range]);
    }

    /// Whether it lets in anything that `desired` would not.
    pub(crate) fn is_wider_than(&self, desired: Option<&Self>) -> bool {
        !self.is_disabled && !desired.is_some_and(|desired| desired.covers(self))
    }

    fn covers(&self, other: &Self) -> bool {
        let has_ports = |(transport, ports): (&Transport, &Ports)| {
            let own = self.allowed.get(transport);
            own.is_some_and(|own| own.union(ports) == *own)
        };
        let has_source = |source: &IpNet| self.sources.iter().any(|own| own.contains(source));
        !other.has_other_sources
            && !other.tags.is_empty()
            && (self.is_for_probes() || !other.is_for_probes())
            && other.allowed.iter().all(has_ports)
            && other.sources.iter().all(has_source)
    }

    /// What it allows, in gcloud's form, such as `tcp:80`.
    pub(crate) fn rules(&self) -> Vec<String> {
        let mut rules = Vec::new();
        for FirewallPorts { ip_protocol, ports } in self.allowed_ports() {
            rules.extend(ports.iter().map(|range| format!("{ip_protocol}:{range}")));
        }
        rules
    }

    fn allowed_ports(&self) -> Vec<FirewallPorts> {
        let entry = |(transport, ports): (&Transport, &Ports)| FirewallPorts {
            ip_protocol: transport.word("all").to_lowercase(),
            ports: ports.texts(),
        };
        self.allowed.iter().map(entry).collect()
    }

    pub(crate) fn fields(&self) -> Vec<Field> {
        let destination = match self.destination {
            Destination::Pending => None,
            _ => Some(texts(self.destinations()).join(", ")),
        };
        vec![
            Field::new("denies", self.denies, Change::Replace),
            Field::set("sourceRanges", &self.sources, Change::InPlace),
            Field::output("destinationRanges", destination, Change::InPlace),
            Field::set("allowed", self.rules(), Change::InPlace),
            Field::set("targetTags", &self.tags, Change::InPlace),
            Field::new("sourceTags", self.has_other_sources, Change::InPlace),
            Field::new("disabled", self.is_disabled, Change::InPlace),
        ]
    }

    pub(crate) fn body(&self, network: &Path) -> compute::Firewall {
        compute::Firewall {
            network: network.clone(),
            source_ranges: texts(&self.sources),
            destination_ranges: texts(self.destinations()),
            target_tags: self.tags.clone(),
            allowed: self.allowed_ports(),
            disabled: self.is_disabled,
            ..compute::Firewall::default()
        }
    }

    /// A patch replaces the list of tags, so those that others have added are sent back.
    pub(crate) fn patch(
        &self,
        network: &Path,
        old: &Self,
        live: compute::Firewall,
    ) -> compute::Firewall {
        let mut tags = BTreeSet::from_iter(live.target_tags);
        tags.retain(|tag| !old.tags.contains(tag));
        tags.extend(self.tags.clone());
        compute::Firewall {
            target_tags: Vec::from_iter(tags),
            ..self.body(network)
        }
    }
}

fn texts(ranges: &[IpNet]) -> Vec<String> {
    ranges.iter().map(IpNet::to_string).collect()
}
