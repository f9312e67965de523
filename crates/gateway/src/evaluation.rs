//! All that is known about one served Gateway.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Service;
use trimtab_core::ObjectName;

use crate::api::Gateway;
use crate::binding::{Bindings, bind};
use crate::ownership::service_name;
use crate::refusal::{Reason, Refusal};
use crate::view::View;

pub(crate) struct Evaluation {
    pub(crate) name: ObjectName,
    pub(crate) gateway: Arc<Gateway>,
    /// The Gateway's own Service.
    pub(crate) service: Option<Arc<Service>>,
    /// Why the Gateway cannot have a Service for now, however valid it is.
    pub(crate) obstacle: Option<Refusal>,
    pub(crate) bindings: Bindings,
}

impl Evaluation {
    /// Returns `None` unless the Gateway exists and is served by this controller.
    pub(crate) fn of(name: &ObjectName, view: View) -> Option<Self> {
        let gateway = view.served_gateway(name)?;
        let service = view.own_service(name);
        Some(Self {
            name: name.clone(),
            obstacle: obstacle(&service_name(name), service.as_deref(), view),
            bindings: bind(&gateway, service.as_deref(), view),
            gateway,
            service,
        })
    }
}

fn obstacle(name: &ObjectName, own: Option<&Service>, view: View) -> Option<Refusal> {
    match own {
        None if view.service(name).is_some() => Some(Reason::Conflict.because(format!(
            "the Service {name} exists and was not made for this Gateway: give the Gateway \
             another name"
        ))),
        Some(service) if service.metadata.deletion_timestamp.is_some() => {
            let message = format!("the Service {name} is being deleted, and is made again then");
            Some(Reason::Pending.because(message))
        }
        _ => None,
    }
}
