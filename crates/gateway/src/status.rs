//! The status of classes, Gateways and routes, as the Gateway API specifies it.

use kube::api::DynamicObject;
use serde::Deserialize;
use serde_json::{Value, json};
use trimtab_core::LONGEST_MESSAGE;
use trimtab_core::text::{one_line, quoted};

use crate::api::{Class, GROUP, Gateway, Object, Reference, Route, items};
use crate::binding::{self, Port};
use crate::cache::Snapshot;
use crate::parameters::Parameters;

const SERVICE_READY: &str = "trimtab.dev/Ready";

/// Why a condition does not hold, with the specification's reason.
#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    reason: &'static str,
    message: String,
}

impl Refusal {
    pub(crate) fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self {
            reason,
            message: message.into(),
        }
    }
}

/// A condition without its time.
#[derive(Clone)]
struct Statement {
    kind: &'static str,
    status: String,
    reason: String,
    message: String,
}

impl Statement {
    fn new(kind: &'static str, status: &str, reason: &str, message: &str) -> Self {
        Self {
            kind,
            status: status.to_owned(),
            reason: reason.to_owned(),
            message: one_line(message, LONGEST_MESSAGE),
        }
    }

    /// A condition that holds has its type as its reason.
    fn of(kind: &'static str, refusal: Option<&Refusal>, otherwise: &str) -> Self {
        match refusal {
            Some(Refusal { reason, message }) => Self::new(kind, "False", reason, message),
            None => Self::new(kind, "True", kind, otherwise),
        }
    }
}

/// `old` with these statements. Others' conditions, and the times of those that stay, are kept.
fn conditions<S>(old: &Value, statements: &[Statement], object: &Object<S>) -> Value {
    let mut all = items(old).to_vec();
    for Statement {
        kind,
        status,
        reason,
        message,
    } in statements
    {
        let position = all.iter().position(|it| it["type"] == *kind);
        let since = position
            .map(|it| &all[it])
            .filter(|it| it["status"] == *status)
            .map(|it| it["lastTransitionTime"].clone());
        let now = || json!(jiff::Timestamp::now().strftime("%FT%TZ").to_string());
        let new = json!({
            "type": kind, "status": status, "reason": reason, "message": message,
            "observedGeneration": object.metadata.generation, "lastTransitionTime": since.unwrap_or_else(now),
        });
        match position {
            Some(position) => all[position] = new,
            None => all.push(new),
        }
    }
    all.into()
}

pub(crate) fn of_class(class: &Class, snapshot: &Snapshot) -> Value {
    let refusal = class.spec.parameters_ref.as_ref().and_then(|it| {
        Parameters::find(it, "", snapshot)
            .and_then(|it| it.check_form())
            .err()
    });
    let accepted = Statement::of(
        "Accepted",
        refusal.as_ref(),
        "trimtab serves its Gateways' TCP and UDP listeners",
    );
    json!({"conditions": conditions(&class.status["conditions"], &[accepted], class)})
}

/// What has become of a Gateway's Service.
pub(crate) enum Provision {
    Applied,
    /// The Gateway is not accepted, and its Service stays as it was.
    Invalid(Refusal),
    /// The Gateway is in order, but cannot have its Service.
    Hindered(Refusal),
}

pub(crate) fn of_gateway(
    gateway: &Gateway,
    ports: &[Port],
    provision: &Provision,
    service: Option<&DynamicObject>,
) -> Value {
    let status = service.map_or(&Value::Null, |it| &it.data["status"]);
    let accepted = match provision {
        Provision::Invalid(refusal) => Statement::of("Accepted", Some(refusal), ""),
        _ if ports.iter().all(Port::is_valid) => {
            Statement::of("Accepted", None, "all listeners are valid")
        }
        _ => Statement::new(
            "Accepted",
            "True",
            "ListenersNotValid",
            "some listeners are left out: their conditions say why",
        ),
    };
    let programmed = match provision {
        Provision::Invalid(refusal) => Statement::new(
            "Programmed",
            "False",
            "Invalid",
            &format!("the Service stays as it was: {}", refusal.message),
        ),
        Provision::Hindered(refusal) => Statement::of("Programmed", Some(refusal), ""),
        Provision::Applied => programmed(status),
    };
    let address = |it: &Value| match it.get("ip") {
        Some(ip) => json!({"type": "IPAddress", "value": ip}),
        None => json!({"type": "Hostname", "value": it["hostname"]}),
    };
    json!({
        "addresses": items(&status["loadBalancer"]["ingress"]).iter().map(address).collect::<Value>(),
        "listeners": ports.iter().map(|port| of_listener(port, gateway, &programmed)).collect::<Value>(),
        "conditions": conditions(&gateway.status["conditions"], &[accepted, programmed], gateway),
    })
}

/// In the words of the Service's own condition.
fn programmed(status: &Value) -> Statement {
    let Some(ready) = items(&status["conditions"])
        .iter()
        .find(|it| it["type"] == SERVICE_READY)
    else {
        return Statement::new(
            "Programmed",
            "False",
            "Pending",
            "the Service has not been served yet",
        );
    };
    let [status, reason, message] =
        ["status", "reason", "message"].map(|field| ready[field].as_str().unwrap_or_default());
    Statement::new(
        "Programmed",
        status,
        if status == "True" {
            "Programmed"
        } else {
            reason
        },
        message,
    )
}

fn of_listener(port: &Port, gateway: &Gateway, of_gateway: &Statement) -> Value {
    let listener = port.listener;
    let unsupported = || {
        Refusal::new(
            "UnsupportedProtocol",
            format!(
                "{} is not carried: use TCP or UDP",
                quoted(&listener.protocol)
            ),
        )
    };
    let refusal = listener
        .route_kind()
        .is_none()
        .then(unsupported)
        .or_else(|| port.conflict.clone());
    let has_strange_kind = listener
        .allowed_routes
        .kinds
        .iter()
        .any(|it| listener.route_kind().is_none_or(|kind| !it.is_to(kind)));
    let strange_kind = has_strange_kind.then(|| {
        Refusal::new(
            "InvalidRouteKinds",
            "a TCP listener takes only TCPRoute, and a UDP listener only UDPRoute",
        )
    });
    let statements = [
        Statement::of("Accepted", refusal.as_ref(), "it is a port of the Service"),
        match &port.conflict {
            Some(Refusal { reason, message }) => {
                Statement::new("Conflicted", "True", reason, message)
            }
            None => Statement::new(
                "Conflicted",
                "False",
                "NoConflicts",
                "no other listener has its port",
            ),
        },
        Statement::of(
            "ResolvedRefs",
            strange_kind.as_ref(),
            "its kinds of route are known",
        ),
        match refusal {
            Some(refusal) => Statement::new("Programmed", "False", "Invalid", &refusal.message),
            None if of_gateway.status == "True" => {
                Statement::of("Programmed", None, "the load balancer forwards it")
            }
            None => Statement::new(
                "Programmed",
                "False",
                "Pending",
                "the Gateway's condition says why",
            ),
        },
    ];
    let old = items(&gateway.status["listeners"])
        .iter()
        .find(|it| it["name"] == listener.name);
    json!({
        "name": listener.name,
        "attachedRoutes": port.routes.len(),
        "supportedKinds": listener.supported_kind().iter().map(|kind| json!({"group": GROUP, "kind": kind.kind})).collect::<Value>(),
        "conditions": conditions(old.map_or(&Value::Null, |it| &it["conditions"]), &statements, gateway),
    })
}

/// Our entries for the parents among `gateways`. Other controllers' entries keep their places.
pub(crate) fn of_route(
    route: &Route,
    gateways: &[(&Gateway, Vec<Port>)],
    controller: &str,
    snapshot: &Snapshot,
) -> Value {
    let resolved = Statement::of(
        "ResolvedRefs",
        binding::backend(route, snapshot).err().as_ref(),
        "its backend is found",
    );
    let mut ours = Vec::new();
    for parent in &route.spec.parent_refs {
        let Some((gateway, ports)) = gateways
            .iter()
            .find(|(gateway, _)| binding::is_parent(parent, route, gateway))
        else {
            continue;
        };
        let attached = binding::attach(parent, route, gateway, snapshot);
        let mut its_ports = ports.iter().filter(|port| {
            attached
                .iter()
                .flatten()
                .any(|it| it.name == port.listener.name)
        });
        let note = match its_ports.find_map(|port| {
            Some((
                port,
                port.routes
                    .first()
                    .filter(|first| first.name != route.name)?,
            ))
        }) {
            Some((port, older)) => format!(
                "the older route {} gets the traffic of the listener {}",
                older.name,
                quoted(&port.listener.name)
            ),
            None => "it is attached".to_owned(),
        };
        ours.push((
            parent,
            [
                Statement::of("Accepted", attached.as_ref().err(), &note),
                resolved.clone(),
            ],
        ));
    }

    let entry = |old: &Value, (parent, statements): (&Reference, [Statement; 2])| {
        let mut parent_ref = json!({});
        json_patch::merge(&mut parent_ref, &json!(parent));
        json!({"parentRef": parent_ref, "controllerName": controller, "conditions": conditions(&old["conditions"], &statements, route)})
    };
    let mut parents = Vec::new();
    for old in items(&route.status["parents"]) {
        if old["controllerName"] != controller {
            parents.push(old.clone());
        } else if let Some(position) = ours.iter().position(|(parent, _)| {
            Reference::deserialize(&old["parentRef"]).is_ok_and(|it| it == **parent)
        }) {
            parents.push(entry(old, ours.remove(position)));
        }
    }
    parents.extend(ours.into_iter().map(|new| entry(&Value::Null, new)));
    json!({"parents": parents})
}
