//! Which listeners are valid, and which routes attach to them.

use kube::core::{Selector, SelectorExt};
use trimtab_core::Protocol;
use trimtab_core::text::quoted;

use crate::api::{FromNamespaces, Gateway, Listener, Reference, Route, RouteKind};
use crate::refusal::{Reason, Refusal};
use crate::view::View;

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
    /// Returns `None` for a protocol that is not carried.
    fn route_kind(&self) -> Option<RouteKind> {
        match self.protocol.as_str() {
            "TCP" => Some(RouteKind::Tcp),
            "UDP" => Some(RouteKind::Udp),
            _ => None,
        }
    }

    /// The kind of route that it both can and may take.
    pub(crate) fn supported_kind(&self) -> Option<RouteKind> {
        let kind = self.route_kind()?;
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
    pub(crate) fn refusal(&self, gateway: &Gateway) -> Option<Refusal> {
        if self.route_kind().is_some() {
            return self.conflict(gateway);
        }
        let protocol = quoted(&self.protocol);
        let message = format!("the protocol {protocol} is not carried: use TCP or UDP");
        Some(Reason::UnsupportedProtocol.because(message))
    }

    /// A TCP or UDP listener has its port to itself.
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
        let message = "a TCP listener takes only TCPRoute, and a UDP listener only UDPRoute";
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
        self.supported_kind() == Some(route.kind)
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
    if route.weighted_backends().count() > 1 {
        return Err(Reason::UnsupportedValue.because(
            "traffic cannot be split between backends: give one, or weight 0 to the others",
        ));
    }
    Ok(listeners)
}
