//! One address for each IP family: the one that is named, else the one in use, else a new one.

use trimtab_core::annotation::common;
use trimtab_core::request::{IpFamily, Scheme};
use trimtab_core::{
    Desired, Observed, Ownership, Problem, Problems, Reference, Retention, still_borrowed,
};

use super::Draft;
use crate::annotations::{SUBNET, TIER, TYPE};
use crate::resource::address::{self, Address, Purpose, Tier};
use crate::resource::{Item, Spec};

impl<'a> Draft<'a> {
    pub(super) fn addresses(&mut self) -> Result<Vec<Item>, Problems> {
        let request = self.input.request;
        let named = self
            .resolved
            .addresses
            .iter()
            .filter_map(|(reference, item)| self.fault(reference, item));
        Problems::from_iter(named).or(())?;

        let (mut addresses, mut lacking, mut would_lose_one) = (Vec::new(), None, false);
        for &family in &request.families {
            match self
                .named(family)?
                .or_else(|| self.in_use(family))
                .map_or_else(|| self.fresh(family), Ok)
            {
                Ok(item) => addresses.push(self.want_address(item)),
                Err(why) => {
                    let serves =
                        |it: &Address| it.family == family && it.scheme == self.input.scheme;
                    would_lose_one |= self
                        .input
                        .existing
                        .iter()
                        .filter_map(|found| found.resource.spec.address())
                        .any(serves);
                    lacking = Some(why);
                }
            }
        }
        match lacking {
            Some(why) if request.needs_all_families || would_lose_one || addresses.is_empty() => {
                return Err(
                    Problem::invalid(format!("spec.ipFamilies cannot be honoured: {why}")).into(),
                );
            }
            Some(why) => self.not_honoured("spec.ipFamilies", &why),
            None => {}
        }
        Ok(addresses)
    }

    /// How an address differs from what the Service asks for in so many words.
    fn misfit(&self, address: &Address) -> Option<String> {
        let (input, subnet) = (self.input, &self.resolved.subnet);
        if address.scheme != input.scheme {
            Some(format!(
                "is {}, and the load balancer is {} (see {})",
                address.scheme, input.scheme, TYPE.key
            ))
        } else if input.scheme == Scheme::External
            && input.config.tier.is_some_and(|tier| tier != address.tier)
        {
            Some(format!(
                "is of the tier {}, which contradicts {}",
                address.tier.word(),
                TIER.key
            ))
        } else {
            let other = address
                .subnet
                .as_ref()
                .filter(|other| subnet.is_named && **other != subnet.path)?;
            Some(format!(
                "is in the subnet {}, which contradicts {}",
                other.name(),
                SUBNET.key
            ))
        }
    }

    fn fault(&self, reference: &Reference, item: &Item) -> Option<Problem> {
        let address = item.spec.address()?;
        let why = if address.purpose == Purpose::Other {
            "is reserved for another purpose than load balancing".to_owned()
        } else if !self.input.request.families.contains(&address.family) {
            format!("is {}, which spec.ipFamilies does not list", address.family)
        } else if address.ip.is_none() {
            return Some(Problem::missing(format!(
                "{reference} is still being reserved: wait for it"
            )));
        } else {
            self.misfit(address)?
        };
        Some(Problem::invalid(format!(
            "{reference} {why}: name another address, or change the Service"
        )))
    }

    fn named(&mut self, family: IpFamily) -> Result<Option<Item>, Problem> {
        let all = &self.resolved.addresses;
        let mut named = all
            .iter()
            .filter(|(_, item)| item.spec.address().is_some_and(|it| it.family == family));
        let Some((reference, item)) = named.next() else {
            return Ok(None);
        };
        if let Some((other, _)) = named.find(|(_, other)| other.path != item.path) {
            return Err(reference.contradicts(other));
        }
        let is_fleeting = |found: &Observed<Item>| {
            found.resource.path == item.path
                && !found.named
                && matches!(
                    found.ownership,
                    Ownership::Owned(Retention::None) | Ownership::Adoptable
                )
        };
        if self.input.existing.iter().any(is_fleeting)
            && !self.input.config.ignored.contains(&reference.source)
        {
            self.desired.warnings.push(format!(
                "{reference} is not an address of yours, and is released with the Service: to keep it, put it into {}",
                common::ADDRESS.key
            ));
        }
        Ok(Some(item.clone()))
    }

    /// A lost annotation, whether for the address, its subnet or its tier, changes nothing.
    fn in_use(&mut self, family: IpFamily) -> Option<Item> {
        let fits = |found: &&Observed<Item>| {
            found
                .resource
                .spec
                .address()
                .is_some_and(|it| it.family == family && self.misfit(it).is_none())
        };
        let found = self.input.existing.iter().find(fits)?;
        if found.ownership == Ownership::Borrowed {
            self.desired.warnings.push(still_borrowed(
                &format!("the address {}", found.resource.path.name()),
                common::ADDRESS.key,
            ));
        }
        Some(found.resource.clone())
    }

    fn fresh(&self, family: IpFamily) -> Result<Item, String> {
        let (scheme, subnet) = (self.input.scheme, &self.resolved.subnet);
        let tier = self
            .input
            .config
            .tier
            .filter(|_| scheme == Scheme::External)
            .unwrap_or(Tier::Premium);
        if family == IpFamily::IPv6 && tier == Tier::Standard {
            return Err(format!("IPv6 needs the tier Premium in {}", TIER.key));
        }
        if family == IpFamily::IPv6 && subnet.ipv6 != Some(scheme) {
            return Err(format!(
                "the subnet {} has no {scheme} IPv6 range, so name one that has in {}",
                subnet.path.name(),
                SUBNET.key
            ));
        }
        let has_subnet = scheme == Scheme::Internal || family == IpFamily::IPv6;
        let address = Address::new(
            family,
            scheme,
            tier,
            has_subnet.then(|| subnet.path.clone()),
        );
        let path = self.path(
            self.resolved.site.regional("addresses"),
            &address.suffix(),
            false,
        );
        Ok(Item::new(address::key(&path), path, Spec::Address(address)))
    }

    fn want_address(&mut self, mut item: Item) -> Item {
        let is_own =
            |found: &Observed<Item>| found.resource.path == item.path && found.ownership.is_own();
        if item
            .spec
            .address()
            .is_some_and(|address| address.ip.is_some())
            && !self.input.existing.iter().any(is_own)
        {
            self.desired.resources.push(Desired::borrowed(item.clone()));
        } else {
            item.labels.clone_from(&self.input.request.labels);
            self.want(item.clone());
        }
        item
    }
}
