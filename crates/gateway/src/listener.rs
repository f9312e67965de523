//! Which listeners are valid, and which routes attach to them.

use k8s_openapi::api::core::v1::Service;
use kube::core::{Selector, SelectorExt};
use trimtab_core::Protocol;
use trimtab_core::text::quoted;

use crate::api::{FromNamespaces, Gateway, Listener, Reference, Route, RouteKind, name_of};
use crate::fields;
use crate::refusal::{Reason, Refusal};
use crate::settings::Settings;
use crate::view::View;

pub(crate) const NO_LOCAL_SPLITS: &str = "traffic cannot be split under externalTrafficPolicy \
    Local: give each route one backend, or take the policy out of the Gateway's parameters";

/// A port of a Gateway's Service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Port {
    pub(crate) protocol: Protocol,
    pub(crate) number: u16,
}

impl Port {
    /// The name outlasts a renamed listener, and so does the node port that goes with it.
    pub(crate) fn name(self) -> String {
        format!("{}-{}", self.protocol, self.number).to_lowercase()
    }

    /// Returns `None` for a name that no listener gives.
    pub(crate) fn from_name(name: &str) -> Option<Self> {
        let (protocol, number) = match name.split_once('-')? {
            ("tcp", number) => (Protocol::Tcp, number),
            ("udp", number) => (Protocol::Udp, number),
            _ => return None,
        };
        let number = number.parse().ok()?;
        Some(Self { protocol, number })
    }
}

impl Listener {
    /// Returns `None` for a protocol that no cloud carries.
    fn route_kind(&self) -> Option<RouteKind> {
        match self.protocol.as_str() {
            "TCP" => Some(RouteKind::Tcp),
            "UDP" => Some(RouteKind::Udp),
            _ if self.terminates_tls() => Some(RouteKind::Tcp),
            _ => None,
        }
    }

    fn is_carried(&self, settings: &Settings) -> bool {
        self.route_kind().is_some() && (settings.tls.is_some() || !self.terminates_tls())
    }

    /// The kind of route that it both can and may take.
    pub(crate) fn supported_kind(&self, settings: &Settings) -> Option<RouteKind> {
        let kind = self.route_kind().filter(|_| self.is_carried(settings))?;
        let allowed = &self.allowed_routes.kinds;
        let is_allowed = allowed.is_empty() || allowed.iter().any(|entry| entry.is_to_route(kind));
        is_allowed.then_some(kind)
    }

    /// The port that it has or would have. Everything but UDP runs over TCP.
    pub(crate) fn service_port(&self) -> Port {
        Port {
            protocol: self.route_kind().map_or(Protocol::Tcp, RouteKind::protocol),
            number: self.port,
        }
    }

    /// Why it is not accepted.
    pub(crate) fn refusal(&self, gateway: &Gateway, settings: &Settings) -> Option<Refusal> {
        if !self.is_carried(settings) {
            let protocol = quoted(&self.protocol);
            let carried = match settings.tls {
                Some(_) => "TCP, UDP, or TLS in the mode Terminate",
                None => "TCP or UDP",
            };
            let message = format!("the protocol {protocol} is not carried: use {carried}");
            return Some(Reason::UnsupportedProtocol.because(message));
        }
        let tls = settings.tls.filter(|_| self.terminates_tls());
        self.conflict(gateway)
            .or_else(|| self.tls_refusal(gateway, tls?))
    }

    /// A listener that can be carried has its port to itself.
    pub(crate) fn conflict(&self, gateway: &Gateway) -> Option<Refusal> {
        let rival = gateway.spec.listeners.iter().find(|other| {
            other.name != self.name
                && other.service_port() == self.service_port()
                && self.route_kind().or(other.route_kind()).is_some()
        })?;
        let rival = quoted(&rival.name);
        let message = format!("the listener {rival} has this port too: use another");
        Some(Reason::ProtocolConflict.because(message))
    }

    /// The fault in `allowedRoutes.kinds`.
    pub(crate) fn invalid_kinds(&self) -> Option<Refusal> {
        let fits = |entry: &Reference| {
            self.route_kind()
                .is_some_and(|kind| entry.is_to_route(kind))
        };
        if self.allowed_routes.kinds.iter().all(fits) {
            return None;
        }
        let message = "TCP and TLS listeners take only TCPRoute, and UDP listeners only UDPRoute";
        Some(Reason::InvalidRouteKinds.because(message))
    }

    pub(crate) fn admits_namespace(&self, namespace: &str, gateway: &Gateway, view: View) -> bool {
        let allowed = &self.allowed_routes.namespaces;
        match allowed.from {
            FromNamespaces::Same => gateway.metadata.namespace.as_deref() == Some(namespace),
            FromNamespaces::All => true,
            FromNamespaces::None => false,
            FromNamespaces::Selector => {
                match (
                    allowed.selector.clone().map(Selector::try_from),
                    view.namespace(namespace),
                ) {
                    (Some(Ok(selector)), Some(labels)) => selector.matches(&labels.0),
                    _ => false,
                }
            }
        }
    }

    pub(crate) fn admits(&self, route: &Route, gateway: &Gateway, view: View) -> bool {
        self.supported_kind(view.settings) == Some(route.kind)
            && self.admits_namespace(&route.name.namespace, gateway, view)
    }

    fn is_meant_by(&self, parent: &Reference) -> bool {
        parent.section_name.as_ref().unwrap_or(&self.name) == &self.name
            && parent.port.unwrap_or(self.port) == self.port
    }
}

/// The listeners that one of a route's references to a Gateway attaches it to.
pub(crate) fn attach<'a>(
    parent: &Reference,
    route: &Route,
    gateway: &'a Gateway,
    view: View,
) -> Result<Vec<&'a Listener>, Refusal> {
    let mut listeners: Vec<&Listener> = gateway.spec.listeners.iter().collect();
    listeners.retain(|listener| listener.is_meant_by(parent));
    if listeners.is_empty() {
        let message = "the Gateway has no listener with this sectionName and port";
        return Err(Reason::NoMatchingParent.because(message));
    }
    if route.kind == RouteKind::Tls {
        return Err(Reason::NotAllowedByListeners.because(
            "no listener takes a TLSRoute, since an L4 load balancer cannot choose a backend by \
             SNI: use a TCP listener and a TCPRoute",
        ));
    }
    listeners.retain(|listener| listener.admits(route, gateway, view));
    if listeners.is_empty() {
        return Err(Reason::NotAllowedByListeners.because(format!(
            "the listener does not take a {} from the namespace {}: see its protocol and \
             allowedRoutes",
            route.kind.name(),
            route.name.namespace
        )));
    }
    match split_fault(route, gateway, view) {
        Some(message) => Err(Reason::UnsupportedValue.because(message)),
        None => Ok(listeners),
    }
}

/// Why a route's traffic cannot be split between its backends.
fn split_fault(route: &Route, gateway: &Gateway, view: View) -> Option<String> {
    let count = route.weighted_backends().count();
    let cloud = view.settings.profile.name;
    let most = view.settings.weighted_backends;
    if count <= 1 {
        return None;
    }
    if most == 0 {
        return Some(format!(
            "traffic cannot be split on {cloud}: give one backend, or weight 0 to the others"
        ));
    }
    if count > most {
        return Some(format!(
            "traffic cannot be split {count} ways on {cloud}: give at most {most} backends a weight"
        ));
    }
    let service = view.own_service(&name_of(&gateway.metadata))?;
    let is_local = has_local_traffic(&fields::applied_service(&service));
    is_local.then(|| NO_LOCAL_SPLITS.to_owned())
}

pub(crate) fn has_local_traffic(service: &Service) -> bool {
    let spec = service.spec.as_ref();
    spec.is_some_and(|spec| spec.external_traffic_policy.as_deref() == Some("Local"))
}
