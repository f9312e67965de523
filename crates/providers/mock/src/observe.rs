//! Finds a Service's resources in the state.

use std::collections::BTreeSet;

use trimtab_core::annotation::{Annotation, common};
use trimtab_core::{Candidate, Key, Lendable, Observed, Ownership, Proof, Service, ServiceContext};

use crate::format::{Entry, Kind};
use crate::resource::Item;
use crate::state::State;

/// The state as one Service sees it.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub(crate) state: &'a State,
    pub(crate) context: &'a ServiceContext<'a>,
}

impl View<'_> {
    /// `unbound` holds the IDs of the listeners whose ports could not be bound.
    pub(crate) fn observe(&self, unbound: &BTreeSet<String>) -> Vec<Observed<Item>> {
        let ids = self.relevant_ids();
        let mut observed = Vec::new();
        for entry in self.state.entries() {
            if ids.contains(entry.id()) {
                let mut found = self.observed(entry);
                found.resource.is_unbound = unbound.contains(&entry.id);
                observed.push(found);
            }
        }
        observed
    }

    /// What is the Service's or shared, and all that those refer to.
    fn relevant_ids(&self) -> BTreeSet<&str> {
        let entries = self.state.entries().iter();
        let mut pending: Vec<&Entry> = entries
            .filter(|entry| self.ownership(entry) != Ownership::Borrowed)
            .collect();
        let mut ids = BTreeSet::new();
        while let Some(entry) = pending.pop() {
            if ids.insert(entry.id()) {
                pending.extend(self.state.targets(entry));
            }
        }
        ids
    }

    fn observed(&self, entry: &Entry) -> Observed<Item> {
        let mut observed = Observed::new(self.item(entry), self.ownership(entry));
        // A pool holds no address, so it need not outlive a Service that names its own.
        observed.named = entry.kind() != Kind::Pool && names(self.context.service(), entry);
        observed.used_by_others = self.state.users(&entry.id).any(|user| !self.owns(user));
        observed.guests = self
            .context
            .guests(&entry.loan(), |other| names(other, entry));
        observed
    }

    /// The mock has no other controller, so nothing but a mark proves ownership.
    pub(crate) fn ownership(&self, entry: &Entry) -> Ownership {
        self.context.judge(&entry.marking(), Proof::None)
    }

    pub(crate) fn owns(&self, entry: &Entry) -> bool {
        self.ownership(entry).is_own()
    }

    pub(crate) fn item(&self, entry: &Entry) -> Item {
        let targets = self.state.targets(entry);
        let links = targets.map(|target| self.item(target).key).collect();
        let ip = self.state.frontend(entry).map(|frontend| frontend.ip);
        let mut item = Item::new(entry.clone(), ip, links);
        let labels = &mut item.entry.labels;
        labels.retain(|key, _| entry.own_labels.contains(key));
        if self.ownership(entry) == Ownership::Borrowed {
            item.key = Key::new(format!("{} {}", entry.kind(), entry.id));
        }
        item
    }

    /// Names an entry in a message, unless it is another namespace's.
    pub(crate) fn describe(&self, entry: &Entry) -> String {
        let unnamed = match entry.kind() {
            Kind::Address => "an address".to_owned(),
            kind => format!("a {kind}"),
        };
        self.context
            .describe(&unnamed, &entry.description(), &entry.marking())
    }
}

/// Whether a Service refers to the entry, be the rest of it valid or not.
fn names(service: &Service, entry: &Entry) -> bool {
    let is_it = |text: &str| {
        text.eq_ignore_ascii_case(&entry.id)
            || text.eq_ignore_ascii_case(&entry.name)
            || entry.ip().is_some_and(|ip| text.parse() == Ok(ip))
    };
    let is_named_in = |annotation: &Annotation| {
        let annotated = service.annotation(annotation);
        annotated.is_some_and(|annotated| is_it(&annotated.value))
    };
    match entry.kind() {
        Kind::Address => {
            let list = service.annotation(&common::ADDRESS).into_iter();
            let items = list.flat_map(|list| list.value.split(',')).map(str::trim);
            items.chain(service.load_balancer_ip()).any(is_it)
        }
        Kind::LoadBalancer => is_named_in(&common::LOAD_BALANCER),
        Kind::Pool => is_named_in(&common::POOL),
        Kind::HealthCheck | Kind::Listener => false,
    }
}
