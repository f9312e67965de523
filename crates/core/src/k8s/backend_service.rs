//! The little that is kept of a Service which another one's load balancer may send traffic to.

use std::sync::Arc;

use k8s_openapi::api::core::v1 as api;

use super::cache::Trimmed;
use super::interner::Interner;
use super::labels::Labels;
use super::service::{Service, Spec};
use crate::model::identity::ObjectName;
use crate::model::network::{IpFamily, Port};

/// Any Service can be named as a backend, so there is one of these for each, and it is kept small.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct BackendService {
    ports: Arc<Ports>,
    selector: Labels,
}

/// How a Service is reached, which many have in common.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Ports {
    numbers: Vec<Port>,
    names: Vec<String>,
    families: Vec<IpFamily>,
    health_check_node_port: Option<u16>,
}

impl Trimmed for BackendService {
    type Api = api::Service;
}

impl BackendService {
    pub(super) fn from_api(service: api::Service, known: &Interner<Ports>) -> Option<Self> {
        let spec = Spec::from_api(service.spec?);
        let ports = Ports {
            numbers: spec.ports,
            names: spec.port_names,
            families: spec.families,
            health_check_node_port: spec.health_check_node_port,
        };
        Some(Self {
            ports: known.shared(ports),
            selector: spec.selector,
        })
    }

    /// A Service that has nothing but this.
    pub(super) fn to_service(&self, name: &ObjectName) -> Service {
        let mut service = Service::default();
        service.metadata.name = name.clone();
        service.spec.ports = self.ports.numbers.clone();
        service.spec.port_names = self.ports.names.clone();
        service.spec.families = self.ports.families.clone();
        service.spec.health_check_node_port = self.ports.health_check_node_port;
        service.spec.local_traffic = self.ports.health_check_node_port.is_some();
        service.spec.selector = self.selector.clone();
        service
    }
}
