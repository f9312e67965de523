//! Finds what exists for a Service, and how its parts hang together.

mod claim;

use std::collections::BTreeSet;
use std::net::IpAddr;

use futures::future::try_join_all;
use serde_json::Value;
use trimtab_core::annotation::common;
use trimtab_core::cloud::{CloudError, ErrorKind};
use trimtab_core::request::IpFamily;
use trimtab_core::{Key, Link, Observed, Ownership, Retention, Service, ServiceContext};

use self::claim::Claim;
use crate::Gcp;
use crate::annotations::ADDRESSES;
use crate::api::json::text;
use crate::inventory::{Entry, Inventory, Lead};
use crate::names::{self, Path};
use crate::resource::address::{self, Address};
use crate::resource::group::Members;
use crate::resource::rule::Rule;
use crate::resource::{Item, Spec, backend, check, firewall};

impl Gcp {
    pub(crate) async fn existing(
        &self,
        context: &ServiceContext<'_>,
    ) -> Result<Vec<Observed<Item>>, CloudError> {
        let inventory = self.inventory(context.as_of).await?;
        let mut view = View {
            gcp: self,
            context,
            inventory: &inventory,
            claim: Claim::new(context, &inventory),
            found: Vec::new(),
        };
        view.add_addresses();
        view.add_idle_addresses();
        view.add_the_rest();
        let groups = view
            .found
            .iter()
            .filter(|found| found.resource.spec.group().is_some());
        let members = try_join_all(groups.map(|group| self.members(group))).await?;
        view.found.extend(members.into_iter().flatten());
        Ok(view.found)
    }

    /// `None` if the group has gone since it was listed.
    async fn members(&self, group: &Observed<Item>) -> Result<Option<Observed<Item>>, CloudError> {
        let Item {
            path,
            key,
            spec: Spec::Group(place),
            ..
        } = &group.resource
        else {
            return Ok(None);
        };
        let instance = |endpoint: &Value| {
            Some(
                Path::of(text(&endpoint["networkEndpoint"]["instance"]))
                    .name()
                    .to_owned(),
            )
        };
        let instances = match self.api.endpoints(path, instance).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            instances => BTreeSet::from_iter(instances?),
        };
        self.error_cache.acquit(&place.members_key(), &instances);
        let item = Item::new(
            place.members_key(),
            path.clone(),
            Spec::Members(Members(instances)),
        );
        Ok(Some(Observed::new(
            Item {
                links: vec![Link::holds(key.clone())],
                ..item
            },
            group.ownership,
        )))
    }
}

struct View<'a> {
    gcp: &'a Gcp,
    context: &'a ServiceContext<'a>,
    inventory: &'a Inventory,
    claim: Claim<'a>,
    found: Vec<Observed<Item>>,
}

impl<'a> View<'a> {
    fn rules(&self) -> impl Iterator<Item = &'a Rule> {
        self.claim
            .entries()
            .filter_map(|(entry, _)| entry.spec.rule())
    }

    fn add_addresses(&mut self) {
        let own: Vec<_> = self
            .claim
            .entries()
            .filter(|(entry, _)| entry.spec.address().is_some())
            .collect();
        own.into_iter()
            .for_each(|(entry, ownership)| self.add_address(address_item(entry), ownership));
        for rule in Vec::from_iter(self.rules()) {
            let Some(ip) = rule.ip.filter(|ip| self.address_with(*ip).is_none()) else {
                continue;
            };
            match self
                .inventory
                .follow(Lead::Ip(ip))
                .find(|entry| entry.spec.address().is_some())
            {
                Some(reserved) => self.add_address(address_item(reserved), Ownership::Borrowed),
                None => {
                    let kind =
                        Address::new(rule.family, rule.scheme, rule.tier, rule.subnet.clone());
                    let path = self
                        .gcp
                        .site
                        .regional("addresses")
                        .join(&names::own(self.context.owner, &kind.suffix()));
                    let ephemeral = Spec::Address(Address {
                        ip: Some(ip),
                        is_ephemeral: true,
                        ..kind
                    });
                    // It goes with its rule and cannot leak, so teardown need not reserve it first.
                    let ownership = if self.context.is_leaving {
                        Ownership::Owned(Retention::None)
                    } else {
                        Ownership::Adoptable
                    };
                    self.add_address(Item::new(address::key(&path), path, ephemeral), ownership);
                }
            }
        }
    }

    /// A user's address is still the one in use while its forwarding rule is being replaced.
    fn add_idle_addresses(&mut self) {
        let firewalls = self
            .claim
            .entries()
            .filter_map(|(entry, _)| entry.spec.firewall());
        let mut ips: Vec<_> = firewalls
            .flat_map(|rule| rule.destinations())
            .map(|range| range.addr())
            .collect();
        if self
            .claim
            .entries()
            .any(|(entry, _)| entry.spec.backend().is_some())
        {
            ips.extend(
                self.context
                    .service
                    .addresses()
                    .filter_map(|address| address.to_string().parse::<IpAddr>().ok()),
            );
        }
        for ip in ips {
            let has_family = self
                .found
                .iter()
                .filter_map(|it| it.resource.spec.address())
                .any(|it| {
                    it.family == IpFamily::of(ip) && self.rules().any(|rule| rule.ip == it.ip)
                });
            let reserved = self
                .inventory
                .follow(Lead::Ip(ip))
                .find(|entry| entry.spec.address().is_some());
            if let Some(reserved) =
                reserved.filter(|_| !has_family && self.address_with(ip).is_none())
            {
                self.add_address(address_item(reserved), Ownership::Borrowed);
            }
        }
    }

    fn add_address(&mut self, item: Item, ownership: Ownership) {
        let Some(Address { ip, users, .. }) = item.spec.address() else {
            return;
        };
        let rules = ip
            .iter()
            .flat_map(|ip| self.inventory.rules_on(*ip))
            .map(|rule| &rule.path);
        // A list of users may lag behind the deletion of our own rule.
        let is_gone = |user: &Path| {
            user.collection().name() == "forwardingRules" && self.inventory.get(user).is_none()
        };
        let used_by_others = rules
            .chain(users)
            .any(|user| !self.claim.holds(user) && !is_gone(user));
        let names_it = |service: &Service| names_address(service, item.path.name(), *ip);
        let named = self
            .context
            .is_named(names_it(self.context.service), names_it);
        self.found.push(Observed {
            named,
            used_by_others,
            busy: ip.is_none(),
            ..Observed::new(item, ownership)
        });
    }

    fn address_with(&self, ip: IpAddr) -> Option<&Item> {
        self.found
            .iter()
            .map(|found| &found.resource)
            .find(|item| item.spec.address().is_some_and(|it| it.ip == Some(ip)))
    }

    fn add_the_rest(&mut self) {
        let rest: Vec<_> = self
            .claim
            .entries()
            .filter(|(entry, _)| entry.spec.address().is_none())
            .collect();
        for (entry, ownership) in rest {
            // Teardown tries each rule once, so that its admins get the command to delete it.
            let error_cache = &self.gcp.error_cache;
            let is_out_of_reach = entry.spec.firewall().is_some()
                && if self.context.is_leaving {
                    error_cache.is_undeletable(&entry.path)
                } else {
                    error_cache.firewalls_are_out_of_reach()
                };
            let is_shared = ownership == Ownership::Shared;
            let mut item = Item {
                links: self.links(entry),
                labels: entry.labels.clone(),
                is_shared,
                ..Item::new(self.key(entry), entry.path.clone(), entry.spec.clone())
            };
            if let Spec::Backend(backend) = &mut item.spec {
                backend.groups.retain(|group| self.claim.holds(group));
            }
            self.found.push(Observed {
                used_by_others: is_shared
                    && (self.is_used_by_others(entry)
                        || self.gcp.error_cache.is_in_use(&entry.path)),
                ..Observed::new(
                    item,
                    if is_out_of_reach {
                        Ownership::Borrowed
                    } else {
                        ownership
                    },
                )
            });
        }
    }

    fn key(&self, entry: &Entry) -> Key {
        let is_shared = self.claim.is_shared(entry);
        let by_name = || {
            Key::new(format!(
                "{} {}",
                entry.path.collection().name(),
                entry.path.name()
            ))
        };
        match &entry.spec {
            _ if self.claim.is_gkes_shared(entry) => by_name(),
            Spec::Address(_) | Spec::Members(_) => address::key(&entry.path),
            Spec::Rule(rule) => rule.key(),
            Spec::Backend(_) => backend::key(),
            Spec::Group(group) => group.key(),
            Spec::Check(_) => check::key(&entry.path, is_shared),
            Spec::Firewall(it) if it.denies => by_name(),
            Spec::Firewall(it) if entry.is_probe_firewall() => {
                firewall::probes_key(it.family(), is_shared)
            }
            Spec::Firewall(it) => {
                let address = it
                    .destinations()
                    .first()
                    .and_then(|range| self.address_with(range.addr()));
                address.map_or_else(by_name, |address| firewall::clients_key(&address.path))
            }
        }
    }

    fn links(&self, entry: &Entry) -> Vec<Link> {
        let key_of = |path: &Path| {
            self.inventory
                .get(path)
                .filter(|_| self.claim.holds(path))
                .map(|it| self.key(it))
        };
        match &entry.spec {
            Spec::Rule(rule) => {
                let address = rule.ip.and_then(|ip| self.address_with(ip));
                let keys = address
                    .into_iter()
                    .flat_map(|it| [it.key.clone(), firewall::clients_key(&it.path)]);
                keys.chain([backend::key()]).map(Link::holds).collect()
            }
            Spec::Backend(backend) => {
                let is_shared = self
                    .inventory
                    .get(&backend.check)
                    .is_some_and(|check| self.claim.is_shared(check));
                let probes = self
                    .families(&entry.path)
                    .map(|family| firewall::probes_key(family, is_shared));
                backend
                    .groups
                    .iter()
                    .chain([&backend.check])
                    .filter_map(key_of)
                    .chain(probes)
                    .map(Link::holds)
                    .collect()
            }
            Spec::Firewall(it) => {
                let address = it
                    .destinations()
                    .first()
                    .and_then(|range| self.address_with(range.addr()));
                Vec::from_iter(address.map(|address| Link::after(address.key.clone())))
            }
            _ => Vec::new(),
        }
    }

    /// The families that a backend service is reached in. One without rules yet counts as IPv4.
    fn families(&self, backend: &Path) -> impl Iterator<Item = IpFamily> + use<> {
        let rules = self
            .inventory
            .follow(Lead::Uses(backend.clone()))
            .filter_map(|entry| entry.spec.rule());
        let mut families: BTreeSet<_> = rules.map(|rule| rule.family).collect();
        // Its owner's addresses count too: their rules may be yet to come.
        let stem = names::stem_of(backend.name())
            .filter(|_| !self.claim.holds(backend))
            .map(str::to_owned);
        let siblings = stem
            .into_iter()
            .flat_map(|stem| self.inventory.follow(Lead::Stem(stem)));
        families.extend(siblings.filter_map(|entry| Some(entry.spec.address()?.family)));
        families.extend(families.is_empty().then_some(IpFamily::IPv4));
        families.into_iter()
    }

    /// A shared firewall rule serves the users of both shared checks.
    fn is_used_by_others(&self, shared: &Entry) -> bool {
        let others = |check: &'a Entry| {
            self.inventory
                .follow(Lead::Uses(check.path.clone()))
                .filter(|backend| !self.claim.holds(&backend.path))
        };
        let is_gkes = self.claim.is_gkes_shared(shared);
        let mut checks = self
            .claim
            .entries()
            .map(|(entry, _)| entry)
            .filter(|entry| {
                entry.spec.check().is_some()
                    && self.claim.is_shared(entry)
                    && self.claim.is_gkes_shared(entry) == is_gkes
            });
        match shared.spec.firewall() {
            // Nothing links to GKE's rule. It outlives GKE's checks, and stays while we have none of our own.
            Some(_) if is_gkes => {
                let has_own = self
                    .claim
                    .entries()
                    .any(|(it, _)| it.is_probe_firewall() && !self.claim.is_gkes_shared(it));
                checks.next().is_some() || !(has_own || self.context.is_leaving)
            }
            Some(rule) => checks
                .flat_map(others)
                .any(|backend| self.families(&backend.path).any(|it| it == rule.family())),
            None => checks
                .filter(|check| check.path == shared.path)
                .flat_map(others)
                .next()
                .is_some(),
        }
    }
}

pub(crate) fn address_item(entry: &Entry) -> Item {
    Item {
        labels: entry.labels.clone(),
        ..Item::new(
            address::key(&entry.path),
            entry.path.clone(),
            entry.spec.clone(),
        )
    }
}

/// By annotation only: a `loadBalancerIP` that was copied from the status is no request to keep it.
fn names_address(service: &Service, name: &str, ip: Option<IpAddr>) -> bool {
    let lists = [&common::ADDRESS, &ADDRESSES]
        .into_iter()
        .filter_map(|annotation| service.annotation(annotation));
    let mut references = lists.flat_map(|list| list.value.split(',')).map(str::trim);
    references
        .any(|text| text.eq_ignore_ascii_case(name) || (ip.is_some() && text.parse().ok() == ip))
}
