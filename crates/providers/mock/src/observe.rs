//! Finds a Service's resources in the state.

use std::collections::BTreeSet;
use std::net::IpAddr;

use trimtab_core::annotation::{Annotation, common};
use trimtab_core::{Key, Observed, Owner, Ownership, Service, ServiceContext};

use crate::cloud::state::{Entry, Spec, State};
use crate::resource::Item;

pub(crate) fn existing(
    state: &State,
    context: &ServiceContext,
    unbound: &BTreeSet<String>,
) -> Vec<Observed<Item>> {
    let owner = context.owner;
    let is_ours = |entry: &&Entry| ownership(entry, owner) != Ownership::Borrowed;
    let mut ids: BTreeSet<&str> = state
        .resources
        .iter()
        .filter(is_ours)
        .map(|it| &*it.id)
        .collect();
    // Two rounds reach the borrowed parents: listener, load balancer, address.
    for _ in 0..2 {
        let referring: Vec<_> = ids.iter().filter_map(|id| state.get(id)).collect();
        ids.extend(
            referring
                .iter()
                .flat_map(|entry| entry.spec.references())
                .map(|(id, _)| id),
        );
    }
    let found = |entry: &Entry| Observed {
        named: context.is_named(names(context.service, entry), |other| names(other, entry)),
        used_by_others: state
            .users(&entry.id)
            .any(|user| user.owner() != Some(owner)),
        ..Observed::new(
            Item {
                unbound: unbound.contains(&entry.id),
                ..item(state, entry, owner)
            },
            ownership(entry, owner),
        )
    };
    state
        .resources
        .iter()
        .filter(|entry| ids.contains(&*entry.id))
        .map(found)
        .collect()
}

pub(crate) fn ownership(entry: &Entry, owner: &Owner) -> Ownership {
    match &entry.mark {
        Some(mark) if mark.owner == *owner => Ownership::Owned(mark.retention),
        None if entry.shared_by.as_ref() == Some(&owner.cluster) => Ownership::Shared,
        _ => Ownership::Borrowed,
    }
}

pub(crate) fn item(state: &State, entry: &Entry, owner: &Owner) -> Item {
    let targets = entry
        .spec
        .references()
        .into_iter()
        .filter_map(|(id, _)| state.get(id));
    let links: Vec<Key> = targets
        .map(|target| item(state, target, owner).key)
        .collect();
    let ip = state.address_of(entry).map(|(_, ip, _)| ip);
    let key = match ownership(entry, owner) {
        Ownership::Borrowed => Key::new(format!("{} {}", entry.spec.kind(), entry.id)),
        _ => Item::own_key(&entry.spec, ip, links.first()),
    };
    let mut entry = entry.clone();
    entry.labels.retain(|key, _| entry.own_labels.contains(key));
    Item {
        key,
        entry,
        links,
        ip,
        unbound: false,
    }
}

fn names(service: &Service, entry: &Entry) -> bool {
    let value = |annotation: &Annotation| service.annotation(annotation).map(|it| &*it.value);
    let names_it =
        |text: &str| text.eq_ignore_ascii_case(&entry.id) || text.eq_ignore_ascii_case(&entry.name);
    match entry.spec {
        Spec::LoadBalancer { .. } => value(&common::LOAD_BALANCER).is_some_and(names_it),
        Spec::Address { ip, .. } => {
            let mut references = value(&common::ADDRESS)
                .into_iter()
                .chain(service.load_balancer_ip());
            references.any(|text| names_it(text) || text.parse::<IpAddr>() == Ok(ip))
        }
        _ => false,
    }
}
