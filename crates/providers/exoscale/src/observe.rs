//! Finds what exists for a Service, and gives the core the evidence of whose it is.

use std::sync::Arc;

use trimtab_core::cloud::CloudError;
use trimtab_core::{
    CLEANUP_FINALIZER, FINALIZER, Guests, Lendable, Marking, Observed, Owner, Ownership, Proof,
    Service, ServiceContext,
};

use crate::annotations::LISTENER_NAME;
use crate::api::Api;
use crate::inventory::{Inventory, Lookup, MarkedNlb};
use crate::leads;
use crate::marks::Description;
use crate::model::NlbService;
use crate::pointers::{default_name, named_nlb, nlb_ids, wants_existing};
use crate::resource::{Item, Listener, LoadBalancer};

pub(crate) async fn observe(
    api: &Api,
    context: &ServiceContext<'_>,
) -> Result<Vec<Observed<Item>>, CloudError> {
    let inventory = api.inventory(context.as_of).await?;
    let service = context.service();
    let ids = nlb_ids(service);

    let mut lookups = vec![
        Lookup::Owner(context.owner.digest()),
        Lookup::Name(default_name(service)),
    ];
    lookups.extend(service.addresses().map(Lookup::Address));
    lookups.extend(ids.iter().copied().map(Lookup::Id));
    let mut candidates: Vec<Arc<MarkedNlb>> =
        inventory.find(lookups).into_iter().cloned().collect();
    // The list may lag, so an absence is confirmed by ID.
    for id in ids {
        if inventory.get(id).is_none() {
            candidates.extend(api.nlb(id).await?);
        }
    }

    let observed = candidates
        .iter()
        .flat_map(|marked| observe_nlb(marked, &inventory, context));
    Ok(observed.collect())
}

/// Returns the NLB and the Service's listeners on it, or nothing if the Service has no part in it.
pub(crate) fn observe_nlb(
    marked: &MarkedNlb,
    inventory: &Inventory,
    context: &ServiceContext,
) -> Vec<Observed<Item>> {
    let evidence = Evidence {
        marked,
        context,
        service: context.service(),
    };
    let listeners = evidence.own_listeners();
    let ownership = match evidence.judge_nlb() {
        Ownership::Borrowed if listeners.is_empty() => return Vec::new(),
        ownership if ownership.is_adoptable() && evidence.is_borrowing(listeners.len()) => {
            Ownership::Borrowed
        }
        ownership => ownership,
    };
    let balancer = if ownership.is_own() {
        LoadBalancer::own(marked)
    } else {
        LoadBalancer::borrowed(marked)
    };
    let nlb = balancer.nlb;

    let mut observed = vec![Observed {
        named: evidence.is_named(inventory),
        guests: evidence.guests(inventory),
        used_by_others: listeners.len() < marked.nlb.services.len(),
        busy: marked.nlb.state.is_busy(),
        ..Observed::new(Item::LoadBalancer(balancer), ownership)
    }];
    for (listener, ownership) in listeners {
        observed.push(Observed {
            busy: listener.state.is_busy(),
            ..Observed::new(Item::Listener(Listener::of(listener, nlb)), ownership)
        });
    }
    observed
}

/// What ties one NLB to one Service.
struct Evidence<'a> {
    marked: &'a MarkedNlb,
    context: &'a ServiceContext<'a>,
    service: &'a Service,
}

impl<'a> Evidence<'a> {
    fn judge_nlb(&self) -> Ownership {
        let nlb = &self.marked.nlb;
        // A listener that bears the Service's UID points at the NLB as surely as an ID does.
        let mut listeners = nlb.services.iter();
        let is_pointed_at = nlb_ids(self.service).contains(&nlb.id)
            || listeners.any(|listener| self.has_derived_name(listener));
        let address = self.marked.address();
        let proof = match &address {
            _ if nlb.name == default_name(self.service) => Proof::Derived,
            Some(address) if is_pointed_at => Proof::Address(address),
            _ => Proof::None,
        };
        self.context.judge(&self.marked.marking, proof)
    }

    /// Whether an unmarked NLB is only borrowed, although the Service could prove it to be its own.
    ///
    /// Take-over marks the NLB before its listeners. So an unmarked NLB that trimtab has served
    /// from is borrowed, whatever has become of the annotation that said so.
    fn is_borrowing(&self, own_listeners: usize) -> bool {
        let record = &self.context.record;
        // Without a record, only the finalizer shows that trimtab has served the Service.
        let has_lost_its_listeners = record.cluster.is_none()
            && own_listeners == 0
            && self.service.metadata.has_finalizer(FINALIZER);
        wants_existing(self.service)
            || self.marked.has_listener_of(&self.context.owner)
            || !leads::may_claim(record, self.marked.nlb.id)
            || has_lost_its_listeners
    }

    fn own_listeners(&self) -> Vec<(&'a NlbService, Ownership)> {
        let mut listeners = Vec::new();
        for listener in &self.marked.nlb.services {
            let marking = Description::parse(&listener.description).marking;
            let proof = if marking == Marking::Unmarked && self.is_made_by_vendor(listener) {
                Proof::Derived
            } else {
                Proof::None
            };
            let ownership = self.context.judge(&marking, proof);
            if ownership.is_own() {
                listeners.push((listener, ownership));
            }
        }
        listeners
    }

    /// The vendor's controller names a listener after the Service's UID, or as the annotation says.
    ///
    /// Anyone can choose the second kind of name, so it needs more: the Service's node port, or to
    /// be alone on the Service's own NLB, where that controller tolerates no other listener.
    fn is_made_by_vendor(&self, listener: &NlbService) -> bool {
        if self.has_derived_name(listener) {
            return true;
        }
        let settings = &listener.settings;
        if self.service.metadata.value(LISTENER_NAME.key) != Some(&settings.name)
            || !leads::may_claim(&self.context.record, listener.id)
        {
            return false;
        }
        let is_own_nlb = self.judge_nlb().is_own();
        let address = self.marked.address();
        let is_shown = address.is_some_and(|address| self.service.shows(&address));
        let mut ports = self.service.ports().iter();
        if ports.any(|port| port.node_port == Some(settings.target_port)) {
            return is_own_nlb || is_shown;
        }
        is_own_nlb
            && self.marked.nlb.services.len() == 1
            && self.service.metadata.has_finalizer(CLEANUP_FINALIZER)
            && !wants_existing(self.service)
    }

    fn has_derived_name(&self, listener: &NlbService) -> bool {
        let rest = listener.settings.name.strip_prefix(self.service.uid());
        rest.is_some_and(|rest| rest.starts_with('-'))
    }

    /// A name that matches nothing counts too, since it may be a typo for this NLB's.
    fn is_named(&self, inventory: &Inventory) -> bool {
        wants_existing(self.service)
            && named_nlb(self.service, inventory).is_none_or(|id| id == self.marked.nlb.id)
    }

    fn guests(&self, inventory: &Inventory) -> Guests {
        self.context.guests(&self.marked.loan(), |other| {
            let guest = Owner {
                object: other.name().clone(),
                ..self.context.owner.clone()
            };
            self.marked.has_listener_of(&guest)
                || (wants_existing(other)
                    && named_nlb(other, inventory) == Some(self.marked.nlb.id))
        })
    }
}
