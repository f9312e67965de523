//! The addresses that a Service has or uses.

use std::net::IpAddr;

use trimtab_core::annotation::common;
use trimtab_core::{IpFamily, Marking, Observed, Owner, Ownership, Proof, Service, ServiceContext};

use super::claim::Claim;
use crate::annotations::ADDRESSES;
use crate::inventory::Inventory;
use crate::names::{self, Path};
use crate::resource::address::{self, Address, Reservation};
use crate::resource::rule::Rule;
use crate::resource::{Item, Spec};
use crate::setup::Site;

pub(super) struct Addresses<'a> {
    site: &'a Site,
    context: &'a ServiceContext<'a>,
    inventory: &'a Inventory,
    claim: &'a Claim<'a>,
    found: Vec<Observed<Item>>,
}

impl<'a> Addresses<'a> {
    pub(super) fn find(
        site: &'a Site,
        context: &'a ServiceContext<'a>,
        inventory: &'a Inventory,
        claim: &'a Claim<'a>,
    ) -> Vec<Observed<Item>> {
        let mut addresses = Self {
            site,
            context,
            inventory,
            claim,
            found: Vec::new(),
        };
        for (entry, ownership) in claim.with_ownership() {
            if entry.spec.address().is_some() {
                addresses.add(entry.address_item(), ownership);
            }
        }
        for rule in claim.entries().filter_map(|entry| entry.spec.rule()) {
            addresses.add_used_by(rule);
        }
        addresses.add_idle();
        addresses.found
    }

    fn add_used_by(&mut self, rule: &Rule) {
        let Some(ip) = rule.ip.filter(|ip| with_ip(&self.found, *ip).is_none()) else {
            return;
        };
        if let Some(reserved) = self.inventory.address_with(ip) {
            return self.add(reserved.address_item(), Ownership::Borrowed);
        }

        let mut ownership = self.context.judge(&Marking::Unmarked, Proof::Derived);
        if self.context.is_tearing_down() {
            // It goes with its rule and cannot leak, so it need not be reserved first.
            ownership = ownership.without_mark();
        }
        let item = ephemeral_address(self.site, &self.context.owner, rule);
        self.add(item, ownership);
    }

    /// A user's address is still the one in use while its forwarding rule is being replaced.
    fn add_idle(&mut self) {
        let claim = self.claim;
        let specs = || claim.entries().map(|entry| &entry.spec);
        let mut ips = Vec::new();
        for firewall in specs().filter_map(Spec::firewall) {
            ips.extend(firewall.destinations().iter().map(|range| range.addr()));
        }
        if specs().any(|spec| spec.backend().is_some()) {
            for address in self.context.service().addresses() {
                if let trimtab_core::Address::Ip(ip) = address {
                    ips.push(ip);
                }
            }
        }
        for ip in ips {
            let mut rules = specs().filter_map(Spec::rule);
            if !rules.any(|rule| rule.family == IpFamily::of(ip))
                && with_ip(&self.found, ip).is_none()
                && let Some(reserved) = self.inventory.address_with(ip)
            {
                self.add(reserved.address_item(), Ownership::Borrowed);
            }
        }
    }

    fn add(&mut self, item: Item, ownership: Ownership) {
        let Some(address) = item.spec.address() else {
            return;
        };
        let loan = address::loan(&item.path, address.ip, &item.marking);
        let names_it = |service: &Service| names_address(service, &item);
        let observed = Observed {
            named: names_it(self.context.service()),
            guests: self.context.guests(&loan, names_it),
            used_by_others: self.is_used_by_others(address),
            busy: address.ip.is_none(),
            ..Observed::new(item, ownership)
        };
        self.found.push(observed);
    }

    fn is_used_by_others(&self, address: &Address) -> bool {
        // The list of users may lag behind the deletion of our own rule.
        let is_gone =
            |user: &Path| user.is_in("forwardingRules") && self.inventory.get(user).is_none();
        let rules = address
            .ip
            .iter()
            .flat_map(|ip| self.inventory.rules_on(*ip));
        let mut users = rules.map(|rule| &rule.path).chain(&address.users);
        users.any(|user| !self.claim.holds(user) && !is_gone(user))
    }
}

/// The IP of a forwarding rule, under the name that it gets when it is reserved.
pub(crate) fn ephemeral_address(site: &Site, owner: &Owner, rule: &Rule) -> Item {
    let address = Address {
        ip: rule.ip,
        prefix: rule.prefix.clone(),
        reservation: Reservation::Ephemeral,
        ..Address::new(rule.family, rule.scheme, rule.tier, rule.subnet.clone())
    };
    let name = names::own(owner, &address.suffix());
    let path = site.regional("addresses").join(&name);
    Item::new(address::key(&path), path, Spec::Address(address))
}

pub(super) fn with_ip(addresses: &[Observed<Item>], ip: IpAddr) -> Option<&Item> {
    let mut items = addresses.iter().map(|found| &found.resource);
    items.find(|item| item.address_ip() == Some(ip))
}

/// Only annotations count: a `loadBalancerIP` that was copied from the status asks to keep nothing.
fn names_address(service: &Service, address: &Item) -> bool {
    [common::ADDRESS.key, ADDRESSES.key]
        .into_iter()
        .filter_map(|key| service.metadata.value(key))
        .flat_map(|list| list.split(','))
        .any(|text| address.is_address_named(text.trim()))
}
