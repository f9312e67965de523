//! Moves between GKE's controllers and trimtab, which pass on only the address.
//!
//! GKE finds its resources by its own names, and deletes all of them when a Service changes its
//! type, whether they are built on endpoint groups, instance groups or a target pool. An address
//! outlives that only if it is reserved under another name than GKE's.

use std::net::IpAddr;

use async_trait::async_trait;
use trimtab_core::annotation::common;
use trimtab_core::text::listed;
use trimtab_core::{
    Departure, Handover, IpFamily, Marking, Migration, Move, Observed, Ownership, Party, Problem,
    Problems, Proof, Route, Scheme, Service, ServiceContext, Settings, VendorController,
};

use crate::annotations::{ADDRESSES, BACKEND_SERVICE_BASED, OLD_TYPE, SUBNET, TIER, TYPE};
use crate::cloud::Gcp;
use crate::gke::{FINALIZERS, LEGACY_FINALIZERS};
use crate::inventory::Inventory;
use crate::names;
use crate::observe::{ephemeral_address, observe};
use crate::resource::Item;
use crate::resource::address::{Address, Reservation, Tier};
use crate::setup::Site;

#[async_trait]
impl Migration<Item> for Gcp {
    fn vendor(&self) -> &'static VendorController {
        &VendorController {
            name: "GKE's controller",
            finalizers: &[
                FINALIZERS[0],
                FINALIZERS[1],
                LEGACY_FINALIZERS[0],
                LEGACY_FINALIZERS[1],
                LEGACY_FINALIZERS[2],
                LEGACY_FINALIZERS[3],
            ],
            handover: Handover::Rebuild,
            departure: Departure::ByItself,
            lease: None,
        }
    }

    async fn inheritance(
        &self,
        context: &ServiceContext<'_>,
    ) -> Result<Option<Vec<Observed<Item>>>, Problems> {
        // Without the UID, nothing is recognised as GKE's, and so nothing of GKE's is adopted.
        let settings = Settings {
            system_uid: None,
            ..context.settings.clone()
        };
        let mut without_gke = context.with_object(context.service());
        without_gke.settings = &settings;
        let mut existing = observe(self, &without_gke).await?;

        let inventory = self.inventory(context.as_of).await?;
        for ip in shown_ips(context.service()) {
            if !existing
                .iter()
                .any(|found| found.resource.address_ip() == Some(ip))
            {
                existing.push(address_of_gke(self.site()?, context, &inventory, ip)?);
            }
        }
        Ok(Some(existing))
    }

    async fn route(&self, on: &Move<'_, Item>) -> Result<Route, Problems> {
        let mut addresses = Vec::new();
        for ip in shown_ips(on.service()) {
            let mut existing = on.existing.iter();
            let found = existing.find(|found| found.resource.address_ip() == Some(ip));
            addresses.extend(found.and_then(|found| Some((found, found.resource.spec.address()?))));
        }
        match on.destination {
            Party::Trimtab => Ok(to_trimtab(on.context, &addresses)?),
            Party::Vendor => Ok(to_vendor(on.service(), self.site()?, &addresses)),
        }
    }
}

/// An address in the Service's status.
type Shown<'a> = (&'a Observed<Item>, &'a Address);

fn shown_ips(service: &Service) -> impl Iterator<Item = IpAddr> {
    service.addresses().filter_map(|address| match address {
        trimtab_core::Address::Ip(ip) => Some(ip),
        trimtab_core::Address::Hostname(_) => None,
    })
}

/// The address of GKE's forwarding rules. An ephemeral one is reserved when it gets its mark.
fn address_of_gke(
    site: &Site,
    context: &ServiceContext,
    inventory: &Inventory,
    ip: IpAddr,
) -> Result<Observed<Item>, Problem> {
    if let Some(reserved) = inventory.address_with(ip) {
        return Ok(Observed::new(reserved.address_item(), Ownership::Borrowed));
    }
    let name = context.service().name();
    let mut rules = inventory.rules_on(ip);
    let is_for_service = inventory.rules_on(ip).all(|rule| rule.is_gkes_for(name));
    let Some(rule) = rules
        .find_map(|entry| entry.spec.rule())
        .filter(|_| is_for_service)
    else {
        return Err(Problem::conflict(format!(
            "its address {ip} is neither reserved nor on a forwarding rule that GKE made for it: \
             wait until GKE's controller has brought it up to date"
        )));
    };
    let ownership = context.judge(
        &Marking::Unmarked,
        Proof::Address(&trimtab_core::Address::Ip(ip)),
    );
    Ok(Observed::new(
        ephemeral_address(site, &context.owner, rule),
        ownership,
    ))
}

fn is_annotated_internal(service: &Service) -> bool {
    let annotated = service.annotation(&TYPE).or(service.annotation(&OLD_TYPE));
    annotated.is_some_and(|annotated| ["Internal", "internal"].contains(&annotated.value.as_str()))
}

fn to_trimtab(context: &ServiceContext, addresses: &[Shown]) -> Result<Route, Problem> {
    let service = context.service();
    let system_uid = context.settings.system_uid.as_deref().ok_or_else(|| {
        Problem::missing(
            "GKE's names come from the UID of kube-system: allow reading that namespace",
        )
    })?;
    let gke_names = names::gke_names(system_uid, service.name(), service.uid());
    let mut route = Route::default();
    let mut borrowed = Vec::new();
    for (found, address) in addresses {
        let name = found.resource.path.name();
        if gke_names.iter().any(|of_gke| of_gke == name) {
            return Err(Problem::conflict(format!(
                "its address is reserved as {name}, a name that GKE's controller deletes along \
                 with the load balancer: try again once that controller has ended its sync"
            )));
        }
        if found.ownership == Ownership::Borrowed {
            borrowed.push(name);
        }
        // The release wipes a class that says so, and GKE's older controller would then look for an
        // external load balancer to delete.
        if address.scheme == Scheme::Internal && !is_annotated_internal(service) {
            route.before.set(TYPE.key, "Internal");
        }
    }
    let is_named = service
        .annotation(&ADDRESSES)
        .or(service.annotation(&common::ADDRESS));
    if !borrowed.is_empty() && is_named.is_none() {
        route.after.set(common::ADDRESS.key, listed(borrowed));
    }
    Ok(route)
}

/// GKE's older controller reads only `spec.loadBalancerIP`, and only its newer one serves IPv6.
fn to_vendor(service: &Service, site: &Site, addresses: &[Shown]) -> Route {
    let mut route = Route::default();
    for replaced in [&common::SCHEME, &common::ADDRESS] {
        if service.annotation(replaced).is_some() {
            route.after.remove(replaced.key);
        }
    }
    let mut names = Vec::new();
    for (found, address) in addresses {
        if address.reservation != Reservation::Reserved {
            continue;
        }
        names.push(found.resource.path.name());
        if address.family == IpFamily::IPv4 {
            route.load_balancer_ip = address.ip;
        } else if address.scheme == Scheme::External {
            route.after.set(BACKEND_SERVICE_BASED.key, "enabled");
        }
        if address.scheme == Scheme::Internal && !is_annotated_internal(service) {
            route.after.set(TYPE.key, "Internal");
        }
        // GKE would replace an address that is not of the tier and the subnet that it expects.
        if address.tier == Tier::Standard {
            route.after.set(TIER.key, "Standard");
        }
        if let Some(subnet) = address
            .subnet
            .as_ref()
            .filter(|subnet| **subnet != site.subnet)
        {
            route.after.set(SUBNET.key, subnet.name());
        }
    }
    let has_ipv6 = addresses
        .iter()
        .any(|(_, address)| address.family == IpFamily::IPv6);
    if !names.is_empty() && (has_ipv6 || service.annotation(&ADDRESSES).is_some()) {
        route.after.set(ADDRESSES.key, names.join(","));
    }
    route.warnings.extend(names.iter().map(|name| {
        format!("the address {name} stays reserved, and is yours to release after the Service")
    }));
    route
}
