//! What a provider can ask about a Service and its neighbours.

use super::provider::ServiceContext;
use crate::engine::controls::{Controls, Pause};
use crate::k8s::FINALIZER;
use crate::k8s::service::Service;
use crate::model::identity::Owner;
use crate::model::lending::Loan;
use crate::model::problem::Problem;
use crate::model::state::Guests;

impl<'a> ServiceContext<'a> {
    /// The Service that is being reconciled.
    pub fn service(&self) -> &'a Service {
        self.object
    }

    /// The other Services that name a resource of this one's, given a test of their annotations.
    ///
    /// They matter only at teardown, where one may be waiting for a port to become free. A Service
    /// that may not borrow the resource is no guest, so it cannot hold anything back.
    pub fn guests(&self, loan: &Loan, names_it: impl Fn(&Service) -> bool) -> Guests {
        let mut guests = Guests::None;
        if !self.is_tearing_down() {
            return guests;
        }
        for other in self.caches.services.all() {
            let is_served = other.spec.is_load_balancer || other.metadata.has_finalizer(FINALIZER);
            if !is_served || other.name() == self.service().name() || !names_it(&other) {
                continue;
            }
            let borrower = Owner {
                object: other.name().clone(),
                ..self.owner.clone()
            };
            if self.may_lend_to(&borrower, loan) {
                guests = guests.max(self.as_guest(&other));
            }
        }
        guests
    }

    fn as_guest(&self, other: &Service) -> Guests {
        let controls = Controls::of(&other.metadata, self.settings);
        let is_held = controls.pause != Pause::No || controls.misspelt_pause.is_some();
        let is_due_to_go = other.metadata.is_deleting || !other.spec.is_load_balancer;
        if is_due_to_go && !is_held {
            Guests::Leaving
        } else {
            Guests::Staying
        }
    }

    /// Checks the owner of a resource that this Service's status or outputs point at.
    ///
    /// The same name under another cluster ID means a restored cluster, or a wrong flag. Going on
    /// would build a second load balancer, with another address.
    pub fn check_cluster(&self, resource: &str, marked_for: &Owner) -> Result<(), Problem> {
        let is_namesake =
            marked_for.kind == self.owner.kind && marked_for.object == self.owner.object;
        if !is_namesake || marked_for.cluster == self.owner.cluster {
            return Ok(());
        }
        let Owner {
            object, cluster, ..
        } = marked_for;
        Err(Problem::conflict(format!(
            "{resource} belongs to {object} of another cluster: if this cluster replaces that one, \
             start trimtab with --cluster-id {cluster}; otherwise create the Service anew, without \
             the finalizers and annotations that controllers wrote"
        )))
    }
}
