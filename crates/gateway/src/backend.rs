//! Resolves a route's references to backends.

use k8s_openapi::api::core::v1::Service;
use trimtab_core::ObjectName;
use trimtab_core::text::quoted;

use crate::api::{Reference, Route};
use crate::record::Backend;
use crate::refusal::{Reason, Refusal};
use crate::view::View;

/// Where a backend's endpoints are found.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Source {
    pub(crate) service: ObjectName,
    /// The name under which the Service's slices list the port.
    pub(crate) port_name: String,
}

/// The backend that a reference asks for, whether or not it exists.
pub(crate) fn requested(reference: &Reference, route: &Route) -> Result<Backend, Refusal> {
    let ObjectName { namespace, name } = reference.target(&route.name.namespace);
    if !reference.is_to::<Service>() {
        let name = quoted(&name);
        let message = format!("{name} is not a Service, and only Services can be backends");
        return Err(Reason::InvalidKind.because(message));
    }
    Ok(Backend {
        namespace,
        name,
        port: reference.port.unwrap_or_default(),
    })
}

/// The fault of the first reference that does not resolve. One of weight 0 counts too, since it is
/// about to be given traffic.
pub(crate) fn check_all(route: &Route, view: View) -> Result<(), Refusal> {
    for reference in route.backends() {
        resolve(&requested(reference, route)?, route, view)?;
    }
    Ok(())
}

/// The grant is checked first, so that a route cannot learn what another namespace holds.
pub(crate) fn resolve(backend: &Backend, route: &Route, view: View) -> Result<Source, Refusal> {
    let name = backend.service();
    let shown = quoted(&name.to_string());
    if name.namespace != route.name.namespace && !is_granted(route, &name, view) {
        return Err(Reason::RefNotPermitted.because(format!(
            "no ReferenceGrant in the namespace of {shown} allows this route: create one"
        )));
    }
    let not_found =
        |why: &str| Reason::BackendNotFound.because(format!("the Service {shown} {why}"));
    let Some(service) = view.service(&name) else {
        return Err(not_found("does not exist"));
    };
    if service.is_external_name {
        return Err(not_found("is an ExternalName, which has no endpoints"));
    }
    let protocol = route.kind.protocol();
    let mut ports = service.ports.iter();
    match ports.find(|port| port.number == i32::from(backend.port) && port.protocol == protocol) {
        Some(port) => Ok(Source {
            service: name,
            port_name: port.name.to_string(),
        }),
        None => Err(not_found(&format!(
            "has no port {protocol}/{}",
            backend.port
        ))),
    }
}

fn is_granted(route: &Route, service: &ObjectName, view: View) -> bool {
    let is_route = |from: &Reference| {
        from.is_to_route(route.kind) && from.namespace.as_ref() == Some(&route.name.namespace)
    };
    let is_service = |to: &Reference| {
        to.is_to::<Service>() && to.name.as_ref().is_none_or(|name| *name == service.name)
    };
    let grants = view.grants(&service.namespace);
    grants
        .iter()
        .any(|grant| grant.spec.from.iter().any(is_route) && grant.spec.to.iter().any(is_service))
}
