//! A Service's resources other than addresses, with their keys and links.

use std::collections::BTreeSet;

use trimtab_core::{IpFamily, Key, Link, Observed, Ownership, ServiceContext};

use super::addresses::with_ip;
use super::claim::Claim;
use crate::annotations::shows_groups;
use crate::cloud::Gcp;
use crate::error_cache::Fact;
use crate::inventory::{Entry, Inventory, Lead};
use crate::names::{self, Path};
use crate::resolve::FirewallAccess;
use crate::resource::backend::{self, Backend};
use crate::resource::firewall::{self, Firewall};
use crate::resource::{Item, Spec, address, check};

pub(super) struct Parts<'a> {
    pub(super) gcp: &'a Gcp,
    pub(super) context: &'a ServiceContext<'a>,
    pub(super) inventory: &'a Inventory,
    pub(super) claim: &'a Claim<'a>,
    pub(super) addresses: &'a [Observed<Item>],
}

impl Parts<'_> {
    pub(super) fn find(&self) -> Vec<Observed<Item>> {
        let mut parts = Vec::new();
        for (entry, ownership) in self.claim.with_ownership() {
            if entry.spec.address().is_none() {
                parts.push(self.observed(entry, ownership));
            }
        }
        parts
    }

    fn observed(&self, entry: &Entry, mut ownership: Ownership) -> Observed<Item> {
        let mut item = Item {
            links: self.links(entry),
            labels: entry.labels.clone(),
            is_shared: ownership.is_shared(),
            ..Item::new(self.key(entry), entry.path.clone(), entry.spec.clone())
        };
        if let Spec::Backend(backend) = &mut item.spec {
            backend.groups.retain(|group| self.claim.holds(group));
            backend.shows_groups = shows_groups(self.context.service());
        }
        if entry.spec.firewall().is_some() && self.is_left_to_administrators(entry) {
            ownership = Ownership::Borrowed;
        }
        Observed {
            used_by_others: item.is_shared && self.is_used_by_others(entry),
            ..Observed::new(item, ownership)
        }
    }

    /// Teardown tries each rule once, so that an event gives the command to delete it.
    fn is_left_to_administrators(&self, firewall: &Entry) -> bool {
        let has_been_tried = Fact::Undeletable(firewall.path.clone());
        let is_writable = FirewallAccess::of(self.gcp) == FirewallAccess::Writable;
        self.gcp.error_cache.knows(&has_been_tried)
            || !(is_writable || self.context.is_tearing_down())
    }

    fn destination(&self, firewall: &Firewall) -> Option<&Item> {
        with_ip(self.addresses, firewall.destinations().first()?.addr())
    }

    fn key(&self, entry: &Entry) -> Key {
        let path = &entry.path;
        let is_shared = self.claim.is_shared(entry);
        let by_name = Key::new(format!("{} {}", path.collection().name(), path.name()));
        match &entry.spec {
            _ if self.claim.is_gkes_shared(entry) => by_name,
            Spec::Address(_) => address::key(path),
            Spec::Rule(rule) => rule.key(),
            Spec::Backend(_) => backend::key(),
            Spec::Group(group) => group.key(),
            Spec::Members(members) => members.group.members_key(),
            Spec::Check(_) => check::key(path, is_shared),
            Spec::Firewall(rule) if rule.denies => by_name,
            Spec::Firewall(rule) if entry.is_probe_firewall() => {
                firewall::probes_key(rule.family(), is_shared)
            }
            Spec::Firewall(rule) => match self.destination(rule) {
                Some(address) => firewall::clients_key(&address.path),
                None => by_name,
            },
        }
    }

    fn links(&self, entry: &Entry) -> Vec<Link> {
        match &entry.spec {
            Spec::Rule(rule) => {
                let mut links = vec![Link::holds(backend::key())];
                if let Some(address) = rule.ip.and_then(|ip| with_ip(self.addresses, ip)) {
                    links.push(Link::holds(address.key.clone()));
                    links.push(Link::holds(firewall::clients_key(&address.path)));
                }
                links
            }
            Spec::Backend(backend) => self.backend_links(&entry.path, backend),
            Spec::Firewall(rule) => {
                let address = self.destination(rule);
                Vec::from_iter(address.map(|address| Link::after(address.key.clone())))
            }
            _ => Vec::new(),
        }
    }

    fn backend_links(&self, path: &Path, backend: &Backend) -> Vec<Link> {
        let mut links = Vec::new();
        for target in backend.groups.iter().chain([&backend.check]) {
            if let Some(entry) = self.inventory.get(target)
                && self.claim.holds(target)
            {
                links.push(Link::holds(self.key(entry)));
            }
        }
        let check = self.inventory.get(&backend.check);
        let is_shared = check.is_some_and(|check| self.claim.is_shared(check));
        for family in self.families(path) {
            links.push(Link::holds(firewall::probes_key(family, is_shared)));
        }
        links
    }

    /// The families that a backend service is reached in. One without rules yet counts as IPv4.
    fn families(&self, backend: &Path) -> BTreeSet<IpFamily> {
        let rules = self.inventory.users_of(backend);
        let rules = rules.filter_map(|entry| entry.spec.rule());
        let mut families: BTreeSet<IpFamily> = rules.map(|rule| rule.family).collect();
        // Another Service's addresses count too, since their rules may be yet to come.
        if let Some(stem) = names::stem_of(backend.name())
            && !self.claim.holds(backend)
        {
            let siblings = self.inventory.follow(Lead::Stem(stem.to_owned()));
            let addresses = siblings.filter_map(|entry| entry.spec.address());
            families.extend(addresses.map(|address| address.family));
        }
        if families.is_empty() {
            families.insert(IpFamily::IPv4);
        }
        families
    }

    /// A shared firewall rule serves the users of both the internal and the external check.
    fn is_used_by_others(&self, shared: &Entry) -> bool {
        let in_use = Fact::InUse(shared.path.clone());
        if self.inventory.is_excerpt() || self.gcp.error_cache.knows(&in_use) {
            return true;
        }
        let Some(rule) = shared.spec.firewall() else {
            return self.other_users(shared).next().is_some();
        };
        let is_gkes = self.claim.is_gkes_shared(shared);
        let mut checks = self.claim.entries().filter(|entry| {
            entry.spec.check().is_some()
                && self.claim.is_shared(entry)
                && self.claim.is_gkes_shared(entry) == is_gkes
        });
        // Nothing links to GKE's rule, so it outlives GKE's checks.
        if is_gkes {
            return checks.next().is_some();
        }
        let mut users = checks.flat_map(|check| self.other_users(check));
        users.any(|backend| self.families(&backend.path).contains(&rule.family()))
    }

    fn other_users<'a>(&'a self, check: &'a Entry) -> impl Iterator<Item = &'a Entry> {
        let users = self.inventory.users_of(&check.path);
        users.filter(|user| !self.claim.holds(&user.path))
    }
}
