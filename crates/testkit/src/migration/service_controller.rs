//! A stand-in for the Service controller of Kubernetes, on which clouds' own controllers are built.

use std::net::IpAddr;

use super::vendor::{StandIn, VendorClient};
use crate::{Service, Value, json};

pub const CLEANUP_FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";

/// The part that a cloud gives to that controller.
pub trait Balancer: Send {
    /// The classes that the vendor's build of it serves too.
    const CLASSES: &'static [&'static str] = &[];

    /// Returns the address, or `None` if another controller builds this Service's load balancer.
    fn ensure(&mut self, service: &Service) -> Result<Option<IpAddr>, String>;

    /// Deletes what it finds for the Service.
    fn delete(&mut self, service: &Service) -> Result<(), String>;
}

pub struct ServiceController<B> {
    pub client: VendorClient,
    pub balancer: B,
}

impl<B: Balancer> ServiceController<B> {
    fn wants(service: &Service) -> bool {
        service.is_load_balancer()
            && service
                .class()
                .is_none_or(|class| B::CLASSES.contains(&class))
    }

    fn needs_cleanup(service: &Service) -> bool {
        service.finalizers().contains(&CLEANUP_FINALIZER)
            && (service.is_deleting() || !service.is_load_balancer())
    }
}

impl<B: Balancer> StandIn for ServiceController<B> {
    fn is_woken(&self, old: Option<&Service>, new: &Service) -> bool {
        let needs_update = match old {
            None => Self::wants(new),
            Some(old) => (Self::wants(old) || Self::wants(new)) && new.asks_otherwise_than(old),
        };
        needs_update || Self::needs_cleanup(new)
    }

    /// It cleans up after any Service in its queue that is not its own, even one of another class.
    fn sync(&mut self, service: &Service) -> Result<(), String> {
        if !Self::wants(service) || Self::needs_cleanup(service) {
            self.balancer.delete(service)?;
            self.client.remove_finalizer(service, CLEANUP_FINALIZER)?;
            return self.client.set_ingress(service, Value::Null);
        }
        if service.is_deleting() {
            return Ok(());
        }
        self.client.add_finalizer(service, CLEANUP_FINALIZER)?;
        match self.balancer.ensure(service)? {
            Some(ip) => self.client.set_ingress(service, json!([{"ip": ip}])),
            None => Ok(()),
        }
    }
}
