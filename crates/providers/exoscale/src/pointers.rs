//! What on a Service points at an NLB. It is read without validation, since teardown relies on it.
//!
//! Users can write all of this apart from the status and the UID, so a pointer is not proof.

use trimtab_core::annotation::{Annotation, common};
use trimtab_core::{Reference, Service};
use uuid::Uuid;

use crate::annotations::{EXTERNAL, ID, NAME};
use crate::inventory::Inventory;

/// The Lease of the vendor's controller.
pub(crate) const VENDOR_LEASE: &str = "cloud-controller-manager";

/// The annotations in which controllers write the ID of the NLB in use.
pub(crate) const ID_OUTPUTS: [&Annotation; 2] = [&ID, &common::LOAD_BALANCER_ID];

/// The name that the vendor's controller gives an NLB. trimtab keeps it, for the way back.
pub(crate) fn default_name(service: &Service) -> String {
    format!("k8s-{}", service.uid())
}

/// The UUID in an annotation, whoever has written it.
pub(crate) fn annotated_id(service: &Service, annotation: &Annotation) -> Option<Uuid> {
    service.annotation(annotation)?.value.parse().ok()
}

/// The IDs of NLBs in the Service's annotations, the vendor's first.
pub(crate) fn nlb_ids(service: &Service) -> Vec<Uuid> {
    let ids = ID_OUTPUTS.map(|output| annotated_id(service, output));
    let mut ids: Vec<Uuid> = ids.into_iter().flatten().collect();
    ids.dedup();
    ids
}

/// Whether the Service asks for an existing NLB. A typo counts as yes, since no can delete one.
pub(crate) fn wants_existing(service: &Service) -> bool {
    let external = service.metadata.value(EXTERNAL.key);
    service.annotation(&common::LOAD_BALANCER).is_some()
        || external.is_some_and(|value| !value.eq_ignore_ascii_case("false"))
}

/// Whether the vendor's controller would leave the NLB itself alone.
pub(crate) fn is_external_for_vendor(service: &Service) -> bool {
    let external = service.metadata.value(EXTERNAL.key);
    external.is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

/// The NLB that a user's annotation clearly means. A misspelt name means none.
pub(crate) fn named_nlb(service: &Service, inventory: &Inventory) -> Option<Uuid> {
    let reference = [&common::LOAD_BALANCER, &NAME, &ID]
        .into_iter()
        .find_map(|annotation| given_reference(service, annotation))?;
    let named = reference.resolve("NLB", inventory.all()).ok()?;
    Some(named.nlb.id)
}

fn given_reference(service: &Service, annotation: &Annotation) -> Option<Reference> {
    let annotated = service.annotation(annotation)?;
    annotated.author.is_user().then(|| Reference {
        source: annotation.key,
        target: annotated.value.clone(),
    })
}
