//! One address for each IP family: the one that is named, else the one in use, else a new one.

use trimtab_core::annotation::common;
use trimtab_core::{
    Desired, IpFamily, Observed, Ownership, Problem, Problems, Reference, Retention, Scheme,
    still_borrowed,
};

use super::draft::Draft;
use crate::annotations::{IPV6_PREFIX, SUBNET, TIER, TYPE};
use crate::resource::address::{self, Address, Purpose, Reservation, Tier};
use crate::resource::{Item, Spec};

impl Draft<'_> {
    pub(super) fn addresses(&mut self) -> Result<Vec<Item>, Problems> {
        let named = self.resolved.addresses.iter();
        let faults = named.filter_map(|(reference, item)| self.fault(reference, item));
        Problems::from_iter(faults).or(())?;

        let mut addresses = Vec::new();
        let mut lacking = None;
        for &family in &self.input.request.families {
            let chosen = self.named(family)?.or_else(|| self.in_use(family));
            match chosen.map_or_else(|| self.fresh(family), Ok) {
                Ok(item) => addresses.push(self.want_address(item)),
                Err(why) => lacking = Some((family, why)),
            }
        }
        let Some((family, why)) = lacking else {
            return Ok(addresses);
        };
        let would_lose_one = self
            .items()
            .filter_map(|item| item.spec.address())
            .any(|address| address.family == family && address.scheme == self.input.scheme);
        if self.input.request.needs_all_families || would_lose_one || addresses.is_empty() {
            let message = format!("spec.ipFamilies cannot be honoured: {why}");
            return Err(Problem::invalid(message).into());
        }
        self.not_honoured("spec.ipFamilies", &why);
        Ok(addresses)
    }

    /// How an address differs from what the Service asks for explicitly.
    fn misfit(&self, address: &Address) -> Option<String> {
        let scheme = self.input.scheme;
        if address.scheme != scheme {
            return Some(format!(
                "is {}, and the load balancer is {scheme} (see {})",
                address.scheme, TYPE.key
            ));
        }
        let has_other_tier = self
            .input
            .config
            .tier
            .is_some_and(|tier| tier != address.tier);
        if scheme == Scheme::External && has_other_tier {
            let tier = address.tier.word();
            return Some(format!(
                "is of the tier {tier}, which contradicts {}",
                TIER.key
            ));
        }
        let prefix = &self.resolved.ipv6_prefix;
        if address.family == IpFamily::IPv6 && prefix.is_some() && address.prefix != *prefix {
            return Some(format!("is not from the prefix in {}", IPV6_PREFIX.key));
        }
        let subnet = &self.resolved.subnet;
        if !subnet.is_named {
            return None;
        }
        let origin = match (&address.subnet, &address.prefix) {
            (Some(other), _) if *other != subnet.path => format!("in the subnet {}", other.name()),
            (None, Some(prefix)) if address.family == IpFamily::IPv6 => {
                format!("from the prefix {}", prefix.name())
            }
            _ => return None,
        };
        Some(format!("is {origin}, which contradicts {}", SUBNET.key))
    }

    fn fault(&self, reference: &Reference, item: &Item) -> Option<Problem> {
        let address = item.spec.address()?;
        let why = if address.purpose == Purpose::Other {
            "is reserved for another purpose than load balancing".to_owned()
        } else if !self.input.request.families.contains(&address.family) {
            format!("is {}, which spec.ipFamilies does not list", address.family)
        } else if address.ip.is_none() {
            let message = format!("{reference} is still being reserved: wait for it");
            return Some(Problem::missing(message));
        } else {
            self.misfit(address)?
        };
        Some(Problem::invalid(format!(
            "{reference} {why}: name another address, or change the Service"
        )))
    }

    fn named(&mut self, family: IpFamily) -> Result<Option<Item>, Problem> {
        let mut named = self.resolved.addresses.iter().filter(|(_, item)| {
            let address = item.spec.address();
            address.is_some_and(|address| address.family == family)
        });
        let Some((reference, item)) = named.next() else {
            return Ok(None);
        };
        if let Some((other, _)) = named.find(|(_, other)| other.path != item.path) {
            return Err(reference.contradicts(other));
        }
        if self.goes_with_the_service(item)
            && !self.input.config.ignored.contains(&reference.source)
        {
            self.desired.warnings.push(format!(
                "{reference} is not an address of yours, and is released with the Service: \
                 to keep it, put it into {}",
                common::ADDRESS.key
            ));
        }
        Ok(Some(item.clone()))
    }

    /// An internal IPv4 address does not count, since a new Service can ask for it again.
    fn goes_with_the_service(&self, item: &Item) -> bool {
        let can_be_had_again = self.input.scheme == Scheme::Internal
            && item.address_ip().is_some_and(|ip| ip.is_ipv4());
        let is_unprotected = |found: &Observed<Item>| {
            found.resource.path == item.path
                && found.ownership.is_own()
                && found.ownership.retention() == Retention::None
                && !found.named
        };
        !can_be_had_again && self.input.existing.iter().any(is_unprotected)
    }

    /// A lost annotation, whether for the address, its subnet or its tier, changes nothing.
    fn in_use(&mut self, family: IpFamily) -> Option<Item> {
        let fits = |address: &Address| address.family == family && self.misfit(address).is_none();
        let mut existing = self.input.existing.iter();
        let found = existing.find(|found| found.resource.spec.address().is_some_and(fits))?;
        if found.ownership == Ownership::Borrowed {
            let address = format!("the address {}", found.resource.path.name());
            let warning = still_borrowed(&address, common::ADDRESS.key);
            self.desired.warnings.push(warning);
        }
        Some(found.resource.clone())
    }

    /// The error says why the family can have no address.
    fn fresh(&self, family: IpFamily) -> Result<Item, String> {
        let scheme = self.input.scheme;
        let subnet = &self.resolved.subnet;
        let tier = match scheme {
            Scheme::Internal => Tier::Premium,
            Scheme::External => self.input.config.tier.unwrap_or(Tier::Premium),
        };
        let mut address = Address::new(family, scheme, tier, None);
        match (family, &self.resolved.ipv6_prefix) {
            (IpFamily::IPv4, _) if scheme == Scheme::External => {}
            (IpFamily::IPv6, _) if tier == Tier::Standard => {
                return Err(format!("IPv6 needs the tier Premium in {}", TIER.key));
            }
            (IpFamily::IPv6, Some(prefix)) => address.prefix = Some(prefix.clone()),
            (IpFamily::IPv6, None) if subnet.ipv6 != Some(scheme) => {
                return Err(format!(
                    "the subnet {} has no {scheme} IPv6 range, so name one that has in {}",
                    subnet.path.name(),
                    SUBNET.key
                ));
            }
            _ => address.subnet = Some(subnet.path.clone()),
        }
        let name = self.own_name(&address.suffix());
        let path = self.resolved.site.regional("addresses").join(&name);
        Ok(Item::new(address::key(&path), path, Spec::Address(address)))
    }

    fn want_address(&mut self, mut item: Item) -> Item {
        let is_own =
            |found: &Observed<Item>| found.resource.path == item.path && found.ownership.is_own();
        let is_new = |address: &Address| address.reservation == Reservation::Wanted;
        if item.spec.address().is_some_and(is_new) || self.input.existing.iter().any(is_own) {
            item.labels.clone_from(&self.input.request.labels);
            self.want(item.clone());
        } else {
            self.desired.resources.push(Desired::borrowed(item.clone()));
        }
        item
    }
}
