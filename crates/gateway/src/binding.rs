//! Decides which backend each port of a Gateway has.
//!
//! A refused edit leaves a port with the backend in its record. A withdrawn permission never does:
//! the route must still exist and name the Gateway, the listener must still admit its namespace,
//! and a backend in another namespace still needs its grant.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::api::core::v1::Service;
use trimtab_core::Digest;

use crate::api::{Gateway, Listener, Route, name_of};
use crate::backend::{self, Source};
use crate::listener::{Port, attach};
use crate::record::{PortRecord, Record, RouteRecord};
use crate::view::View;

/// The endpoints that a port should have.
#[derive(Debug, PartialEq)]
pub(crate) enum Endpoints {
    From(Source),
    None,
    /// The port is held, and no record says where its endpoints came from, as after a restore.
    AsTheyAre,
}

/// What a Gateway's listeners and routes come to.
#[derive(Default)]
pub(crate) struct Bindings {
    /// The ports that the Service should have, in the order of the listeners.
    pub(crate) ports: Vec<Port>,
    /// By the name of the port. This includes ports that the Service has, and should lose.
    pub(crate) endpoints: BTreeMap<String, Endpoints>,
    /// The number of accepted routes, by the name of the listener.
    pub(crate) attached_routes: BTreeMap<String, usize>,
    pub(crate) record: Record,
}

/// A route, and what its references to one Gateway come to.
struct Attachment<'a> {
    route: Arc<Route>,
    listeners: BTreeSet<&'a str>,
    has_refused_reference: bool,
}

impl<'a> Attachment<'a> {
    fn new(route: Arc<Route>, gateway: &'a Gateway, view: View) -> Self {
        let gateway_name = name_of(&gateway.metadata);
        let mut listeners = BTreeSet::new();
        let mut has_refused_reference = false;
        for (parent, _) in route.gateways().filter(|(_, name)| *name == gateway_name) {
            match attach(parent, &route, gateway, view) {
                Ok(found) => listeners.extend(found.iter().map(|listener| listener.name.as_str())),
                Err(_) => has_refused_reference = true,
            }
        }
        Self {
            route,
            listeners,
            has_refused_reference,
        }
    }

    fn is_on(&self, listener: &Listener) -> bool {
        self.listeners.contains(listener.name.as_str())
    }
}

pub(crate) fn bind(gateway: &Gateway, service: Option<&Service>, view: View) -> Bindings {
    let routes = view.routes_of(&name_of(&gateway.metadata)).into_iter();
    let binder = Binder {
        gateway,
        view,
        attachments: routes
            .map(|route| Attachment::new(route, gateway, view))
            .collect(),
        before: Record::of(gateway),
    };
    let live_ports = service.map(listener_ports).unwrap_or_default();
    let mut bindings = Bindings::default();
    for listener in &gateway.spec.listeners {
        let attached = binder.attachments.iter();
        let count = attached.filter(|route| route.is_on(listener)).count();
        bindings
            .attached_routes
            .insert(listener.name.clone(), count);
        if listener.refusal(gateway).is_none() {
            bindings.add_port(listener.service_port());
            binder.bind_listener(listener, &mut bindings);
        } else {
            for port in live_ports
                .iter()
                .filter(|port| binder.was_port_of(**port, listener))
            {
                bindings.add_port(*port);
            }
        }
    }
    for port in live_ports {
        if !bindings.endpoints.contains_key(&port.name()) {
            binder.hold_port(port, &mut bindings);
        }
    }
    bindings
}

/// The ports of a Service that listeners have given it.
fn listener_ports(service: &Service) -> Vec<Port> {
    let ports = service
        .spec
        .iter()
        .flat_map(|spec| spec.ports.iter().flatten());
    ports
        .filter_map(|port| Port::from_name(port.name.as_deref()?))
        .collect()
}

impl Bindings {
    fn add_port(&mut self, port: Port) {
        if !self.ports.contains(&port) {
            self.ports.push(port);
        }
    }

    fn set(&mut self, port: Port, listener: Digest, choice: Option<Choice>, view: View) {
        let mut endpoints = Endpoints::None;
        let mut route = None;
        if let Some(mut choice) = choice {
            let backend = choice.record.backend.as_ref();
            let source =
                backend.and_then(|backend| backend::resolve(backend, choice.route, view).ok());
            choice.record.resolved = source.is_some();
            endpoints = source.map_or(Endpoints::None, Endpoints::From);
            route = Some(choice.record);
        }
        self.endpoints.insert(port.name(), endpoints);
        let record = PortRecord { listener, route };
        self.record.ports.insert(port.name(), record);
    }
}

/// The route that gets a port's traffic, and what is to be remembered of it.
struct Choice<'a> {
    route: &'a Route,
    record: RouteRecord,
}

impl<'a> Choice<'a> {
    fn as_it_is(route: &'a Route) -> Self {
        let reference = route.weighted_backends().next();
        let record = RouteRecord {
            uid: route.uid().to_owned(),
            generation: route.metadata.generation,
            backend: reference.and_then(|reference| backend::requested(reference, route).ok()),
            resolved: false,
        };
        Self { route, record }
    }

    fn as_it_was(route: &'a Route, record: &RouteRecord) -> Self {
        let record = record.clone();
        Self { route, record }
    }
}

struct Binder<'a> {
    gateway: &'a Gateway,
    view: View<'a>,
    /// Oldest first.
    attachments: Vec<Attachment<'a>>,
    before: Record,
}

impl Binder<'_> {
    /// Whether a listener that is refused stands for a port that the Service has.
    fn was_port_of(&self, port: Port, listener: &Listener) -> bool {
        let recorded = self.before.ports.get(&port.name());
        listener.service_port() == port
            || recorded.is_some_and(|recorded| recorded.listener == Digest::of(&listener.name))
    }

    /// The route that had a port, if it still names the Gateway.
    fn recorded_route(&self, port: Port) -> Option<(&Attachment<'_>, &RouteRecord)> {
        let recorded = self.before.route(&port.name())?;
        let mut attachments = self.attachments.iter();
        let attachment = attachments.find(|attachment| attachment.route.uid() == recorded.uid)?;
        Some((attachment, recorded))
    }

    fn bind_listener(&self, listener: &Listener, bindings: &mut Bindings) {
        let port = listener.service_port();
        let oldest = self.attachments.iter().find(|route| route.is_on(listener));
        let choice = self
            .route_with_refused_edit(listener)
            .or(oldest.map(|oldest| Choice::as_it_is(&oldest.route)));
        let may_have_served = |attachment: &Attachment| {
            attachment.has_refused_reference
                && listener.admits(&attachment.route, self.gateway, self.view)
        };
        if choice.is_none()
            && !self.before.ports.contains_key(&port.name())
            && self.attachments.iter().any(may_have_served)
        {
            bindings.endpoints.insert(port.name(), Endpoints::AsTheyAre);
        } else {
            bindings.set(port, Digest::of(&listener.name), choice, self.view);
        }
    }

    /// The route that had the listener's port, until an edit of that route was refused.
    fn route_with_refused_edit(&self, listener: &Listener) -> Option<Choice<'_>> {
        let (attachment, recorded) = self.recorded_route(listener.service_port())?;
        let route = &attachment.route;
        let is_kept = route.metadata.generation != recorded.generation
            && attachment.has_refused_reference
            && !attachment.is_on(listener)
            && listener.admits(route, self.gateway, self.view);
        is_kept.then(|| Choice::as_it_was(route, recorded))
    }

    /// A port that the Service has, and that no valid listener asks for, keeps what it had.
    fn hold_port(&self, port: Port, bindings: &mut Bindings) {
        let Some(before) = self.before.ports.get(&port.name()) else {
            bindings.endpoints.insert(port.name(), Endpoints::AsTheyAre);
            return;
        };
        let mut listeners = self.gateway.spec.listeners.iter();
        let listener = listeners.find(|listener| Digest::of(&listener.name) == before.listener);
        let is_admitted = |choice: &Choice| {
            let namespace = &choice.route.name.namespace;
            listener.is_none_or(|listener| {
                listener.admits_namespace(namespace, self.gateway, self.view)
            })
        };
        let choice = self
            .recorded_route(port)
            .map(|(attachment, recorded)| Choice::as_it_was(&attachment.route, recorded))
            .filter(is_admitted);
        bindings.set(port, before.listener, choice, self.view);
    }
}
