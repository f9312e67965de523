//! Finds what exists for a Service, and whose it is.

use std::sync::Arc;

use trimtab_core::annotation::{Annotation, common};
use trimtab_core::cloud::CloudError;
use trimtab_core::{
    Author, Observed, Ownership, Proof, Reference, Retention, Service, ServiceContext,
};
use uuid::Uuid;

use crate::annotations::{EXTERNAL, ID, LISTENER_NAME, NAME};
use crate::api::Api;
use crate::api::model::NlbService;
use crate::inventory::{Inventory, Lead, MarkedNlb};
use crate::marks::Marking;
use crate::resource::{Balancer, Item, Listener, Site};

/// The name that the vendor's controller gives an NLB. trimtab keeps it, for the way back.
pub(crate) fn default_name(service: &Service) -> String {
    format!("k8s-{}", service.uid())
}

/// The UUID in an annotation, whoever wrote it.
pub(crate) fn annotated_id(service: &Service, annotation: &Annotation) -> Option<Uuid> {
    service.annotation(annotation)?.value.parse().ok()
}

pub(crate) async fn existing(
    api: &Api,
    context: &ServiceContext<'_>,
) -> Result<Vec<Observed<Item>>, CloudError> {
    let inventory = api.inventory(context.as_of).await?;
    let id = annotated_id(context.service, &ID);
    let leads = [
        Lead::Owner(context.owner.digest()),
        Lead::Name(default_name(context.service)),
    ];
    let leads = leads
        .into_iter()
        .chain(context.service.addresses().map(Lead::Address));
    let mut candidates: Vec<_> = inventory
        .follow(leads.chain(id.map(Lead::Id)))
        .into_iter()
        .map(Arc::clone)
        .collect();
    // A list may lag, so absence is confirmed by ID.
    if let Some(id) = id.filter(|id| inventory.get(*id).is_none()) {
        candidates.extend(api.nlb(id).await?);
    }
    Ok(candidates
        .iter()
        .flat_map(|nlb| judge(nlb, context, &inventory))
        .collect())
}

/// The NLB and our listeners on it, or nothing if the Service has no part in it.
fn judge(
    marked: &MarkedNlb,
    context: &ServiceContext,
    inventory: &Inventory,
) -> Vec<Observed<Item>> {
    let (nlb, service, digest) = (&marked.nlb, context.service, context.owner.digest());
    let own_mark = marked
        .marking
        .mark()
        .filter(|mark| mark.owner == *context.owner);
    // A listener that bears the Service's UID points at the NLB as surely as the ID annotation.
    let is_pointed_at = annotated_id(service, &ID) == Some(nlb.id)
        || nlb.services.iter().any(|it| has_derived_name(it, service));
    let address = marked.address().filter(|_| is_pointed_at);
    let is_shown = marked
        .address()
        .is_some_and(|address| service.shows(&address));
    let is_proven = context.is_proven_by(Proof {
        derived_name: nlb.name == default_name(service),
        annotated_address: address.as_ref(),
    });

    let ours: Vec<_> = marked
        .listeners()
        .filter_map(|(listener, marking)| match marking {
            Marking::By(mark) if mark.owner == digest => {
                Some((listener, Ownership::Owned(Retention::None)))
            }
            Marking::Unmarked
                if is_vendors(
                    listener,
                    service,
                    is_shown || is_proven || own_mark.is_some(),
                ) =>
            {
                Some((listener, Ownership::Adoptable))
            }
            _ => None,
        })
        .collect();

    let is_unclaimed = is_proven && marked.marking == Marking::Unmarked;
    // Take-over marks the NLB before its listeners. So an unmarked NLB that trimtab has already
    // served is borrowed, whatever has become of the annotation that said so.
    let was_borrowed =
        marked.has_listener_of(digest) || (ours.is_empty() && service.has_our_finalizer());
    let ownership = match own_mark {
        Some(mark) => Ownership::Owned(mark.retention),
        None if is_unclaimed && !was_borrowed && !wants_existing(service) => Ownership::Adoptable,
        None if is_unclaimed || !ours.is_empty() => Ownership::Borrowed,
        None => return Vec::new(),
    };
    let is_borrowed = ownership == Ownership::Borrowed;
    let balancer = Observed {
        named: context.is_named(
            wants_existing(service) && named_nlb(service, inventory).is_none_or(|id| id == nlb.id),
            |other| wants_existing(other) && named_nlb(other, inventory) == Some(nlb.id),
        ),
        used_by_others: ours.len() < nlb.services.len(),
        busy: nlb.state.is_in_flux(),
        ..Observed::new(Item::Balancer(Balancer::of(nlb, is_borrowed)), ownership)
    };
    let listeners = ours.into_iter().map(|(listener, ownership)| Observed {
        busy: listener.state.is_in_flux(),
        ..Observed::new(
            Item::Listener(Listener::of(listener, Site::of(nlb, is_borrowed))),
            ownership,
        )
    });
    [balancer].into_iter().chain(listeners).collect()
}

fn has_derived_name(listener: &NlbService, service: &Service) -> bool {
    listener
        .settings
        .name
        .strip_prefix(service.uid())
        .is_some_and(|rest| rest.starts_with('-'))
}

/// The vendor's controller names a listener after the Service's UID, or as the annotation says.
///
/// Anyone can choose the second kind of name, so it needs more: the Service's node port, or an NLB
/// on which that controller tolerated no other listener.
fn is_vendors(listener: &NlbService, service: &Service, is_on_our_nlb: bool) -> bool {
    let settings = &listener.settings;
    let has_annotated_name = service
        .annotation(&LISTENER_NAME)
        .is_some_and(|it| it.value == settings.name);
    let leads_to_us = service
        .ports()
        .iter()
        .any(|port| port.node_port == Some(settings.target_port));
    let was_alone = service.has_vendor_finalizer() && !wants_existing(service);
    has_derived_name(listener, service)
        || (is_on_our_nlb && has_annotated_name && (leads_to_us || was_alone))
}

/// Errs towards yes, since a no can get an NLB deleted.
fn wants_existing(service: &Service) -> bool {
    service.annotation(&common::LOAD_BALANCER).is_some()
        || service
            .annotation(&EXTERNAL)
            .is_some_and(|it| !it.value.eq_ignore_ascii_case("false"))
}

/// The NLB that a user's annotation clearly means. A typo means none.
fn named_nlb(service: &Service, inventory: &Inventory) -> Option<Uuid> {
    let reference = [&common::LOAD_BALANCER, &NAME, &ID]
        .into_iter()
        .find_map(|annotation| {
            let annotated = service
                .annotation(annotation)
                .filter(|it| it.author == Author::User)?;
            Some(Reference {
                source: annotation.key,
                target: annotated.value.clone(),
            })
        });
    reference?
        .resolve("NLB", inventory.all())
        .ok()
        .map(|named| named.nlb.id)
}
