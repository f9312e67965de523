//! Attaches a Service's standalone network endpoint groups (NEGs) to backend services, in place of
//! gke-autoneg-controller. With `--manage-negs` it also makes the groups.
//!
//! ```text
//! backend service (borrowed) ◀── attachment ──▶ groups, with the pods as endpoints
//! ```
//!
//! An attachment is the Service's entries in the backend service's list of backends. Each entry
//! has the Service's mark in its description.

mod attachments;
mod autoneg_status;
mod batch;
mod entry;
mod exposure;
mod forms;
mod group_status;
mod groups;
mod handover;
mod health;
mod json;
pub(crate) mod keys;
mod layout;
mod leads;
mod part;
mod pods;
mod ports;
mod proof;
mod reconciler;
mod refusals;
mod request;

use trimtab_core::CompetingController;

pub(crate) use self::reconciler::Negs;

pub(crate) const AUTONEG: CompetingController = CompetingController {
    name: "autoneg",
    lease: "9fe89c94.controller.autoneg.dev",
    classes: None,
    fix: "stop it",
};
