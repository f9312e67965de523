//! Which listeners are valid, which routes attach to them, and where their traffic goes.

use crate::kind::Kind;
use kube::core::{Selector, SelectorExt};
use trimtab_core::ObjectName;
use trimtab_core::text::quoted;

use crate::api::{Gateway, Listener, Origin, Reference, Route, TCP_ROUTE, UDP_ROUTE, items};
use crate::cache::Snapshot;
use crate::status::Refusal;

/// A listener, and what has become of it.
pub(crate) struct Port<'a> {
    pub(crate) listener: &'a Listener,
    pub(crate) conflict: Option<Refusal>,
    /// Oldest first. Only the first gets traffic.
    pub(crate) routes: Vec<&'a Route>,
}

pub(crate) struct Backend {
    pub(crate) service: ObjectName,
    pub(crate) port_name: String,
}

impl Listener {
    /// `None` for a protocol that is not carried.
    pub(crate) fn route_kind(&self) -> Option<Kind> {
        [("TCP", TCP_ROUTE), ("UDP", UDP_ROUTE)]
            .into_iter()
            .find(|(protocol, _)| self.protocol == *protocol)
            .map(|(_, kind)| kind)
    }

    /// The kind that it both can and may take.
    pub(crate) fn supported_kind(&self) -> Option<Kind> {
        let allowed = &self.allowed_routes.kinds;
        self.route_kind()
            .filter(|kind| allowed.is_empty() || allowed.iter().any(|it| it.is_to(*kind)))
    }

    /// The name of the Service's port. It outlasts a renamed listener, and so does the node port.
    pub(crate) fn port_name(&self) -> String {
        format!("{}-{}", self.protocol.to_lowercase(), self.port)
    }

    fn admits(&self, route: &Route, gateway: &Gateway, snapshot: &Snapshot) -> bool {
        let (allowed, namespace) = (&self.allowed_routes.namespaces, &route.name.namespace);
        let is_selected = || {
            let selector = Selector::try_from(allowed.selector.clone()?).ok()?;
            let found = snapshot.namespaces.get(&ObjectName {
                namespace: String::new(),
                name: namespace.clone(),
            })?;
            Some(selector.matches(&found.metadata.labels.clone().unwrap_or_default()))
        };
        self.supported_kind()
            .is_some_and(|kind| kind.kind == route.kind.kind)
            && match allowed.from {
                Origin::Same => *namespace == gateway.name.namespace,
                Origin::All => true,
                Origin::Selector => is_selected() == Some(true),
                Origin::None => false,
            }
    }

    /// Everything but UDP runs over TCP, and a TCP listener has its port to itself.
    fn clashes_with(&self, other: &Self) -> bool {
        let both = [self.protocol.as_str(), &other.protocol];
        self.name != other.name
            && self.port == other.port
            && (both == ["UDP"; 2] || (both.contains(&"TCP") && !both.contains(&"UDP")))
    }
}

impl Port<'_> {
    pub(crate) fn is_valid(&self) -> bool {
        self.listener.route_kind().is_some() && self.conflict.is_none()
    }
}

pub(crate) fn ports<'a>(gateway: &'a Gateway, snapshot: &'a Snapshot) -> Vec<Port<'a>> {
    let listeners = &gateway.spec.listeners;
    let port = |listener: &'a Listener| {
        let rival = listeners.iter().find(|other| listener.clashes_with(other));
        let attaches = |route: &&Route| {
            let parents = route
                .spec
                .parent_refs
                .iter()
                .filter(|parent| is_parent(parent, route, gateway));
            parents
                .filter_map(|parent| attach(parent, route, gateway, snapshot).ok())
                .flatten()
                .any(|it| it.name == listener.name)
        };
        Port {
            listener,
            conflict: rival.map(|it| {
                Refusal::new(
                    "ProtocolConflict",
                    format!(
                        "the listener {} has this port too: use another",
                        quoted(&it.name)
                    ),
                )
            }),
            routes: snapshot.routes.iter().filter(attaches).collect(),
        }
    };
    listeners.iter().map(port).collect()
}

pub(crate) fn is_parent(parent: &Reference, route: &Route, gateway: &Gateway) -> bool {
    parent.name.as_ref() == Some(&gateway.name.name)
        && parent.is_to(gateway.kind)
        && parent.target(&route.name.namespace) == gateway.name
}

/// The listeners that one of a route's parent references attaches it to.
pub(crate) fn attach<'a>(
    parent: &Reference,
    route: &Route,
    gateway: &'a Gateway,
    snapshot: &Snapshot,
) -> Result<Vec<&'a Listener>, Refusal> {
    let is_meant = |it: &&Listener| {
        parent
            .section_name
            .as_ref()
            .is_none_or(|name| *name == it.name)
            && parent.port.is_none_or(|port| port == it.port)
    };
    let mut listeners: Vec<_> = gateway.spec.listeners.iter().filter(is_meant).collect();
    if listeners.is_empty() {
        return Err(Refusal::new(
            "NoMatchingParent",
            "the Gateway has no listener with this sectionName and port",
        ));
    }
    listeners.retain(|listener| listener.admits(route, gateway, snapshot));
    if listeners.is_empty() {
        let why = format!(
            "no listener that is meant takes a {} from {}: see its protocol and allowedRoutes",
            route.kind.kind, route.name.namespace
        );
        return Err(Refusal::new("NotAllowedByListeners", why));
    }
    if weighted(route).count() > 1 {
        return Err(Refusal::new(
            "UnsupportedValue",
            "traffic cannot be split between backends: give one, or weight 0 to the others",
        ));
    }
    Ok(listeners)
}

fn weighted(route: &Route) -> impl Iterator<Item = &Reference> {
    route
        .spec
        .rules
        .iter()
        .flat_map(|rule| &rule.backend_refs)
        .filter(|it| it.weight != Some(0))
}

/// Where a route sends traffic, if anywhere. The error is that of its first reference that does not resolve.
pub(crate) fn backend(route: &Route, snapshot: &Snapshot) -> Result<Option<Backend>, Refusal> {
    let all: Vec<_> = weighted(route)
        .map(|it| resolve(it, route, snapshot))
        .collect::<Result<_, _>>()?;
    Ok(all.into_iter().next())
}

fn resolve(reference: &Reference, route: &Route, snapshot: &Snapshot) -> Result<Backend, Refusal> {
    let service = reference.target(&route.name.namespace);
    if !reference.is_to(Kind::SERVICE) {
        return Err(Refusal::new(
            "InvalidKind",
            format!(
                "{} is no Service, and only those can be backends",
                quoted(&service.name)
            ),
        ));
    }
    let shown = quoted(&service.to_string());
    if service.namespace != route.name.namespace && !is_granted(route, &service, snapshot) {
        return Err(Refusal::new(
            "RefNotPermitted",
            format!("no ReferenceGrant in the namespace of {shown} allows this route: create one"),
        ));
    }
    let missing =
        |why: String| Refusal::new("BackendNotFound", format!("the Service {shown} {why}"));
    let found = snapshot
        .services
        .get(&service)
        .ok_or_else(|| missing("does not exist".to_owned()))?;
    let (spec, protocol) = (
        &found.data["spec"],
        route.kind.kind.trim_end_matches("Route"),
    );
    if spec["type"] == "ExternalName" {
        return Err(missing(
            "is an ExternalName, which has no endpoints".to_owned(),
        ));
    }
    let number = reference.port.unwrap_or_default();
    let port = items(&spec["ports"])
        .iter()
        .find(|it| it["port"] == number && it["protocol"] == protocol);
    let port = port.ok_or_else(|| missing(format!("has no port {protocol}/{number}")))?;
    Ok(Backend {
        port_name: port["name"].as_str().unwrap_or_default().to_owned(),
        service,
    })
}

fn is_granted(route: &Route, service: &ObjectName, snapshot: &Snapshot) -> bool {
    let is_route = |it: &Reference| {
        it.is_to(route.kind) && it.namespace.as_ref() == Some(&route.name.namespace)
    };
    let is_service = |it: &Reference| {
        it.is_to(Kind::SERVICE) && it.name.as_ref().is_none_or(|name| *name == service.name)
    };
    let mut grants = snapshot
        .grants
        .iter()
        .filter(|grant| grant.name.namespace == service.namespace);
    grants.any(|grant| grant.spec.from.iter().any(is_route) && grant.spec.to.iter().any(is_service))
}
