//! Moves between Exoscale's cloud controller and trimtab, which pass the NLB on as it is.
//!
//! That controller cleans up whenever it looks at a Service that is not its own, finalizer or not,
//! and its only link to the NLB is the ID annotation. So the ID goes in the patch that releases the
//! Service, and it finds nothing to delete. `external` keeps it from deleting the NLB, or making
//! another, if someone undoes a part of that patch.

use async_trait::async_trait;
use trimtab_core::annotation::common::{LOAD_BALANCER, LOAD_BALANCER_ID, POOL, SCHEME};
use trimtab_core::{
    Address, CLEANUP_FINALIZER, Departure, Edits, Handover, Migration, Move, Observed, Party,
    Problem, Problems, Retention, Route, Service, VendorController,
};
use uuid::Uuid;

use crate::annotations::{
    CHECK_MODE, CHECK_PORT, CHECK_URI, CLUSTER, CLUSTER_ALIAS, EXTERNAL, ID, NAME, NODEPOOL,
    POOL_ID,
};
use crate::cloud::Exoscale;
use crate::model::{CheckMode, Transport, word};
use crate::pointers::{VENDOR_LEASE, is_external_for_vendor, wants_existing};
use crate::resource::{Item, Listener};

#[async_trait]
impl Migration<Item> for Exoscale {
    fn vendor(&self) -> &'static VendorController {
        &VendorController {
            name: "Exoscale's cloud controller",
            finalizers: &[CLEANUP_FINALIZER],
            handover: Handover::InPlace,
            departure: Departure::ByItself,
            lease: None,
        }
    }

    async fn route(&self, on: &Move<'_, Item>) -> Result<Route, Problems> {
        let served = Served::of(on)?;
        let mut route = match on.destination {
            Party::Trimtab => served.to_trimtab(),
            Party::Vendor => served.to_vendor(),
        };
        route.closes_checks = on
            .health_check_node_port()
            .is_some_and(|port| served.checks(port));
        Ok(route)
    }
}

/// A Service, and what serves it.
struct Served<'a> {
    service: &'a Service,
    nlb: &'a Observed<Item>,
    id: Uuid,
    pool: Uuid,
    listeners: Vec<&'a Listener>,
}

impl<'a> Served<'a> {
    fn of(on: &'a Move<'_, Item>) -> Result<Self, Problem> {
        let service = on.service();
        let is_shown = |item: &Item| {
            let address = item.nlb().ip.map(Address::Ip);
            address.is_some_and(|address| service.shows(&address))
        };
        let shown = || on.existing.iter().filter(|found| is_shown(&found.resource));
        let listeners: Vec<&Listener> = shown()
            .filter_map(|found| found.resource.as_listener())
            .collect();
        let served = || {
            let nlb = shown().find(|found| found.resource.as_listener().is_none())?;
            Some(Self {
                service,
                nlb,
                id: nlb.resource.nlb().id?,
                pool: listeners.first()?.pool?,
                listeners,
            })
        };
        served().ok_or_else(|| {
            Problem::conflict(
                "no listener on its address can be proven to be its own: wait until its \
                 controller has brought the NLB up to date",
            )
        })
    }

    fn checks(&self, port: u16) -> bool {
        let mut listeners = self.listeners.iter();
        listeners.any(|listener| listener.settings.healthcheck.port == Some(port))
    }

    fn to_trimtab(&self) -> Route {
        let service = self.service;
        let mut route = Route::default();
        route.guards.set(EXTERNAL.key, true);
        route.between.remove(ID.key);
        route.after.remove(ID.key);
        route.outputs.set(LOAD_BALANCER_ID.key, self.id);

        // trimtab would only borrow an NLB that it finds under the guard.
        match service.metadata.value(EXTERNAL.key) {
            Some(value) => route.after.set(EXTERNAL.key, value),
            None => route.after.remove(EXTERNAL.key),
        }
        let is_named = service
            .annotation(&NAME)
            .or(service.annotation(&LOAD_BALANCER));
        if wants_existing(service) && is_named.is_none() {
            route.after.set(LOAD_BALANCER.key, self.id);
        }

        // The vendor's controller infers the pool once, and keeps it however the Nodes change.
        let mut choices = [&POOL, &NODEPOOL, &POOL_ID]
            .into_iter()
            .filter_map(|annotation| service.annotation(annotation));
        if !choices.any(|choice| choice.author.is_user()) {
            route.after.set(POOL.key, self.pool);
        }
        route
    }

    fn to_vendor(&self) -> Route {
        let service = self.service;
        let mut edits = Edits::default();
        edits.set(ID.key, self.id);
        edits.set(POOL_ID.key, self.pool);
        let mut replaced = vec![&POOL, &LOAD_BALANCER, &SCHEME];
        // The vendor's controller refuses a nodepool's name, unless this spelling names its
        // cluster.
        if service.annotation(&CLUSTER).is_none() {
            replaced.extend([&NODEPOOL, &CLUSTER_ALIAS]);
        }
        for annotation in replaced {
            if service.annotation(annotation).is_some() {
                edits.remove(annotation.key);
            }
        }

        // From any other NLB it removes others' listeners, and it deletes that NLB with the
        // Service.
        let must_stay = !self.nlb.ownership.is_own()
            || self.nlb.ownership.retention() != Retention::None
            || self.nlb.used_by_others;
        if must_stay && !is_external_for_vendor(service) {
            edits.set(EXTERNAL.key, true);
        }
        self.write_out_checks(&mut edits);
        Route {
            after: edits,
            leases: vec![VENDOR_LEASE],
            ..Route::default()
        }
    }

    /// The vendor's default is a TCP check of each node port, which fails for UDP, and which every
    /// Node passes under `externalTrafficPolicy: Local`. It has one setting for all ports.
    fn write_out_checks(&self, edits: &mut Edits) {
        let all = || self.listeners.iter().map(|listener| &listener.settings);
        let udp = all().find(|settings| settings.protocol == Transport::Udp);
        let Some(settings) = udp.or(all().next()) else {
            return;
        };
        let check = &settings.healthcheck;
        if let Some(port) = check.port
            && udp.is_some()
            && !self.service.has_local_traffic()
        {
            edits.set(CHECK_PORT.key, port);
        }
        if let Some(uri) = &check.uri
            && check.mode != CheckMode::Tcp
        {
            edits.set(CHECK_MODE.key, word(&check.mode));
            edits.set(CHECK_URI.key, uri);
        }
    }
}
