//! Chooses a Service's addresses and load balancers.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use trimtab_core::annotation::common;
use trimtab_core::{
    Address, Candidate, IpFamily, Ownership, Problem, Problems, Reference, Service, still_borrowed,
};

use super::builder::{Builder, new_item};
use crate::format::{Entry, Kind, Spec};
use crate::resource::Item;
use crate::state::Frontend;
use crate::write::IpPreference;

impl<'a> Builder<'a> {
    /// Stops a Service whose status shows an address that it holds under another cluster ID.
    pub(super) fn check_cluster(&self) -> Result<(), Problem> {
        let context = self.view.context;
        for entry in self.view.state.entries() {
            if let (Some(ip), Some(owner)) = (entry.ip(), entry.owner())
                && context.service().shows(&Address::Ip(ip))
            {
                context.check_cluster(&format!("the address {ip}"), owner)?;
            }
        }
        Ok(())
    }

    /// Desires one load balancer for each family that can be served.
    pub(super) fn load_balancers(&mut self) -> Result<Vec<Item>, Problems> {
        let named = self.named()?;
        let names_load_balancer = self.request.load_balancer.is_some();
        let mut load_balancers = Vec::new();
        let mut shortfall = None;
        for &family in &self.request.families {
            if let Some(entry) = named.get(&family) {
                load_balancers.push(self.load_balancer_from(entry)?);
            } else if names_load_balancer {
                let key = common::LOAD_BALANCER.key;
                shortfall = Some(format!("{key} has no {family} address"));
            } else if let Some(entry) = self.formerly_named(family) {
                load_balancers.push(self.load_balancer_from(entry)?);
            } else if self.can_have_own_address(family) {
                let address = self.own_address(family);
                load_balancers.push(self.load_balancer_on(address));
            } else {
                shortfall = Some(format!("--address-pool has no {family} range"));
            }
        }
        if let Some(why) = shortfall {
            if self.request.needs_all_families || load_balancers.is_empty() {
                let message = format!("spec.ipFamilies cannot be honoured: {why}");
                return Err(Problem::invalid(message).into());
            }
            let warning = format!("spec.ipFamilies is not honoured: {why}");
            self.desired.warnings.push(warning);
        }
        Ok(load_balancers)
    }

    fn can_have_own_address(&self, family: IpFamily) -> bool {
        let mut ips = self.existing.iter().filter_map(|found| found.resource.ip);
        self.pool_families.contains(&family) || ips.any(|ip| IpFamily::of(ip) == family)
    }

    /// For each family, the load balancer that the Service names, or else the address.
    fn named(&self) -> Result<BTreeMap<IpFamily, &'a Entry>, Problems> {
        let mut named: Vec<(&Reference, &Entry, Frontend)> = Vec::new();
        for (reference, entry) in self.resolve_references()? {
            let Some(frontend) = self.view.state.frontend(entry) else {
                continue;
            };
            // A load balancer has one address, so it leaves no room for one of another family.
            let rival = named.iter().find(|(_, earlier, its)| {
                earlier.kind() == Kind::LoadBalancer || its.family() == frontend.family()
            });
            match rival {
                Some((_, _, its)) if its.ip == frontend.ip => {}
                Some((earlier, ..)) => return Err(earlier.contradicts(reference).into()),
                None => {
                    self.check_fit(reference, frontend)?;
                    named.push((reference, entry, frontend));
                }
            }
        }
        let by_family = named
            .into_iter()
            .map(|(_, entry, frontend)| (frontend.family(), entry));
        Ok(by_family.collect())
    }

    fn resolve_references(&self) -> Result<Vec<(&'a Reference, &'a Entry)>, Problems> {
        let mut found = Vec::new();
        let mut problems = Problems::default();
        for (references, kind) in [
            (self.request.load_balancer.as_slice(), Kind::LoadBalancer),
            (self.request.addresses.as_slice(), Kind::Address),
        ] {
            for reference in references {
                match self.find(reference, kind) {
                    Ok(entry) => found.push((reference, entry)),
                    Err(problem) => problems.push(problem),
                }
            }
        }
        problems.or(found)
    }

    /// A named address must have a family and a scheme that the Service asks for.
    fn check_fit(&self, reference: &Reference, frontend: Frontend) -> Result<(), Problem> {
        let family = frontend.family();
        let scheme = frontend.scheme;
        let fault = if !self.request.families.contains(&family) {
            format!("is {family}, which spec.ipFamilies does not list")
        } else if self.request.scheme.is_some_and(|asked| asked != scheme) {
            format!("is {scheme}, which contradicts {}", common::SCHEME.key)
        } else {
            return Ok(());
        };
        let message = format!("{reference} {fault}: change one of them");
        Err(Problem::invalid(message))
    }

    /// A borrowed load balancer or address that is in use although its annotation is gone.
    fn formerly_named(&mut self, family: IpFamily) -> Option<&'a Entry> {
        let fits =
            |frontend: Frontend| frontend.family() == family && frontend.scheme == self.scheme;
        // A load balancer is younger than its address, so a search from the end finds it first.
        let entry = self
            .existing
            .iter()
            .filter(|found| found.ownership == Ownership::Borrowed)
            .map(|found| &found.resource.entry)
            .rfind(|entry| self.view.state.frontend(entry).is_some_and(fits))?;
        let key = match entry.kind() {
            Kind::Address => common::ADDRESS.key,
            _ => common::LOAD_BALANCER.key,
        };
        let warning = still_borrowed(&self.view.describe(entry), key);
        self.desired.warnings.push(warning);
        Some(entry)
    }

    /// `entry` is the load balancer itself, or an address to put the Service's own on.
    fn load_balancer_from(&mut self, entry: &'a Entry) -> Result<Item, Problem> {
        let view = self.view;
        if entry.kind() == Kind::LoadBalancer {
            for address in view.state.targets(entry) {
                let mut address = view.item(address);
                address.comes_with_loan = !view.owns(entry);
                self.keep(address);
            }
            return Ok(self.keep(view.item(entry)));
        }
        if let Some(holder) = view.state.users(&entry.id).find(|user| !view.owns(user)) {
            return Err(Problem::conflict(format!(
                "{} is held by {}: name another address, or share that load balancer with {}",
                view.describe(entry),
                view.describe(holder),
                common::LOAD_BALANCER.key
            )));
        }
        let address = self.keep(view.item(entry));
        Ok(self.load_balancer_on(address))
    }

    fn own_address(&mut self, family: IpFamily) -> Item {
        let ip: IpAddr = match family {
            IpFamily::IPv4 => Ipv4Addr::UNSPECIFIED.into(),
            IpFamily::IPv6 => Ipv6Addr::UNSPECIFIED.into(),
        };
        let spec = Spec::Address {
            ip,
            scheme: self.scheme,
        };
        let mut address = new_item(self.view.context, "", spec, Some(ip), Vec::new());
        let mut existing = self.existing.iter();
        if !existing.any(|found| found.resource.key == address.key) {
            address.ip_preference = self.ip_preference();
        }
        self.own(address)
    }

    /// If the state is lost, as at a restart without a file, every Service gets its IP back.
    fn ip_preference(&self) -> IpPreference {
        let context = self.view.context;
        let services = context.caches.services.all();
        IpPreference {
            preferred: shown_ips(context.service()).collect(),
            avoided: services.iter().flat_map(|other| shown_ips(other)).collect(),
        }
    }

    fn load_balancer_on(&mut self, address: Item) -> Item {
        let spec = Spec::LoadBalancer {
            address: String::new(),
        };
        let mut item = new_item(self.view.context, "", spec, address.ip, vec![address.key]);
        item.entry.labels.clone_from(&self.request.labels);
        self.own(item)
    }
}

fn shown_ips(service: &Service) -> impl Iterator<Item = IpAddr> {
    service.addresses().filter_map(|address| match address {
        Address::Ip(ip) => Some(ip),
        Address::Hostname(_) => None,
    })
}
