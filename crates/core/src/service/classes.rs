//! Which Services are this controller's business.

use super::profile::Profile;
use crate::engine::reconciler::Scope;
use crate::engine::record::Record;
use crate::k8s::FINALIZER;
use crate::k8s::service::Service;

/// The load balancer classes that a controller serves.
#[derive(Clone, Debug)]
pub struct Classes {
    /// The values of `spec.loadBalancerClass`.
    pub named: Vec<String>,
    /// Which Services without a class it serves.
    pub classless: Classless,
}

/// Which Services without a class a controller serves.
#[derive(Clone, Copy, Debug)]
pub enum Classless {
    /// None of them.
    None,
    /// Those that pass this test, and those that it has begun to serve.
    Chosen(fn(&Service) -> bool),
    /// All of them.
    All,
}

impl Classless {
    /// Whether any Service without a class can be served.
    pub fn is_any(self) -> bool {
        !matches!(self, Self::None)
    }

    fn takes(self, service: &Service) -> bool {
        match self {
            Self::None => false,
            Self::Chosen(test) => test(service),
            Self::All => true,
        }
    }
}

impl Classes {
    /// All trimtab controllers use one finalizer, and the server wipes the class when the type
    /// changes, so only the record tells whose a Service is. The record also keeps a class that
    /// was dropped from the flags from costing its Services their addresses.
    pub(crate) fn scope(&self, service: &Service, record: &Record, profile: &Profile) -> Scope {
        let was_ours = record.controller.as_ref().map(|controller| {
            controller.cloud == profile.name && self.may_serve(controller.class.as_deref())
        });
        let is_taken = match service.class() {
            Some(class) => self.may_serve(Some(class)),
            None => self.classless.takes(service),
        };
        if service.spec.is_load_balancer {
            let is_kept = was_ours == Some(true) && self.may_serve(service.class());
            return match was_ours {
                _ if is_taken || is_kept => Scope::Asks,
                Some(true) => Scope::HandedOver,
                Some(false) | None => Scope::Foreign,
            };
        }
        let metadata = &service.metadata;
        let is_vendors_to_delete =
            metadata.is_deleting && !is_taken && !metadata.has_finalizer(FINALIZER);
        match was_ours {
            Some(false) => Scope::Foreign,
            None if is_vendors_to_delete => Scope::Foreign,
            Some(true) | None => Scope::AsksNothing,
        }
    }

    fn may_serve(&self, class: Option<&str>) -> bool {
        match class {
            Some(class) => self.named.iter().any(|named| named == class),
            None => self.classless.is_any(),
        }
    }
}
