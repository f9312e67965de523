//! The Service that a Gateway should have.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Service, ServicePort, ServiceSpec};
use kube::ResourceExt;
use serde_json::{Map, Value, json};
use trimtab_core::annotation::common::{ADDRESS, PAUSED, WEIGHTS};
use trimtab_core::text::quoted;
use trimtab_core::{IpFamily, Protocol, Weights};

use crate::api::{Gateway, Listener};
use crate::evaluation::Evaluation;
use crate::fields::applied_service;
use crate::listener::{NO_LOCAL_SPLITS, Port, has_local_traffic};
use crate::ownership::{self, service_name};
use crate::parameters::GatewayParameters;
use crate::refusal::{Reason, Refusal};
use crate::view::View;
use crate::{tls, weights};

/// Returns why the Gateway is not accepted, if it is not.
pub(crate) async fn desire(
    evaluation: &Evaluation,
    weights: &Weights,
    view: View<'_>,
) -> Result<Service, Refusal> {
    let gateway = &evaluation.gateway;
    let parameters = parameters(gateway, view)?;
    if valid_listeners(gateway, view).is_empty() {
        check_form(parameters).await?;
        let message = "no listener is valid: their conditions say why";
        return Err(Reason::ListenersNotValid.because(message));
    }
    let addresses = addresses(gateway)?;
    let mut service = patch(base(evaluation, &addresses, view)?, parameters).await?;
    check_own_annotations(gateway, &service)?;
    check_weights(&service, weights)?;

    let live = evaluation.service.as_deref();
    choose_families(service.spec.get_or_insert_default(), &addresses, live);
    match live.filter(|live| is_paused(&service, live)) {
        // A port that leaves the Service frees its node port, which the paused listener still uses.
        Some(live) => {
            service.spec = applied_service(live).spec;
            annotate_weights(&mut service, &weights::of(live));
        }
        None => {
            add_target_ports(&mut service, weights);
            annotate_weights(&mut service, weights);
        }
    }
    restore_own_labels(&mut service, gateway, view);
    Ok(service)
}

fn valid_listeners<'a>(gateway: &'a Gateway, view: View) -> Vec<&'a Listener> {
    let listeners = gateway.spec.listeners.iter();
    listeners
        .filter(|listener| listener.refusal(gateway, view.settings).is_none())
        .collect()
}

/// A Gateway's own annotations do not reach its Service. Passing over one that says "internal"
/// would make a public load balancer.
fn check_own_annotations(gateway: &Gateway, patched: &Service) -> Result<(), Refusal> {
    for (key, value) in gateway.annotations() {
        if patched.annotations().get(key) != Some(value) {
            return Err(Reason::InvalidParameters.because(format!(
                "metadata.annotations: {key}: {} has no effect there: move it to \
                 spec.infrastructure.annotations",
                quoted(value)
            )));
        }
    }
    Ok(())
}

fn check_weights(patched: &Service, weights: &Weights) -> Result<(), Refusal> {
    if patched.annotations().contains_key(WEIGHTS.key) {
        return Err(Reason::InvalidParameters.because(format!(
            "the annotation {} is trimtab's to set: give the routes' backends weights instead",
            WEIGHTS.key
        )));
    }
    if has_local_traffic(patched) && !weights.0.is_empty() {
        return Err(Reason::InvalidParameters.because(NO_LOCAL_SPLITS));
    }
    Ok(())
}

fn add_target_ports(service: &mut Service, weights: &Weights) {
    let ports = service
        .spec
        .get_or_insert_default()
        .ports
        .get_or_insert_default();
    for name in weights.0.values().flat_map(|shares| shares.keys()) {
        if let Some(port) = Port::from_name(name)
            && ports.iter().all(|known| known.name.as_ref() != Some(name))
        {
            ports.push(service_port(port, &[], None));
        }
    }
}

fn annotate_weights(service: &mut Service, weights: &Weights) {
    if !weights.0.is_empty() {
        let annotations = service.annotations_mut();
        annotations.insert(WEIGHTS.key.to_owned(), weights.to_string());
    }
}

/// The annotations that have the load balancer terminate TLS.
fn annotate_tls(
    annotations: &mut BTreeMap<String, String>,
    evaluation: &Evaluation,
    view: View,
) -> Result<(), Refusal> {
    let Some(cloud) = view.settings.tls else {
        return Ok(());
    };
    let valid = valid_listeners(&evaluation.gateway, view);
    let is_held = |port: &&Port| {
        port.protocol == Protocol::Tcp
            && valid
                .iter()
                .all(|listener| listener.service_port() != **port)
    };
    let held = evaluation.bindings.ports.iter().filter(is_held);
    let held: Vec<u16> = held.map(|port| port.number).collect();
    let live = evaluation.service.as_deref().cloned().unwrap_or_default();
    tls::annotate(annotations, &valid, &held, live.annotations(), cloud)
}

/// The class's parameters, and then the Gateway's.
fn parameters(gateway: &Gateway, view: View) -> Result<Vec<Arc<GatewayParameters>>, Refusal> {
    let class_name = &gateway.spec.gateway_class_name;
    let Some(class) = view.class(class_name) else {
        return Err(Reason::GatewayClassNotFound.because(format!(
            "the GatewayClass {} does not exist: create it, or correct gatewayClassName",
            quoted(class_name)
        )));
    };
    let both = [
        view.parameters_of_class(&class)?,
        view.parameters_of_gateway(gateway)?,
    ];
    Ok(both.into_iter().flatten().collect())
}

/// Finds the faults of patches that show without a Service.
pub(crate) async fn check_form(all: Vec<Arc<GatewayParameters>>) -> Result<(), Refusal> {
    for parameters in all {
        on_another_thread(move || parameters.check_form()).await?;
    }
    Ok(())
}

async fn patch(mut service: Service, all: Vec<Arc<GatewayParameters>>) -> Result<Service, Refusal> {
    for parameters in all {
        service = on_another_thread(move || parameters.apply(service)).await?;
    }
    Ok(service)
}

/// Keeps a tenant's patches from holding up the thread that serves everyone.
async fn on_another_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.unwrap_or_else(|error| {
        Err(Reason::InvalidParameters.because(format!("the patches cannot be applied: {error}")))
    })
}

/// The values of `spec.addresses`. An entry without one leaves the choice to the cloud.
pub(crate) fn addresses(gateway: &Gateway) -> Result<Vec<&str>, Refusal> {
    let mut values = Vec::new();
    for address in &gateway.spec.addresses {
        let kind = address.r#type.as_deref().unwrap_or("IPAddress");
        if !matches!(kind, "IPAddress" | "NamedAddress") {
            return Err(Reason::UnsupportedAddress.because(format!(
                "spec.addresses: the type {} is not allowed: use IPAddress or NamedAddress",
                quoted(kind)
            )));
        }
        values.extend(address.value.as_deref().filter(|value| !value.is_empty()));
    }
    Ok(values)
}

/// The Service before any patch. It has both maps, so that a JSON patch can add to them.
fn base(evaluation: &Evaluation, addresses: &[&str], view: View) -> Result<Service, Refusal> {
    let gateway = &evaluation.gateway;
    let infrastructure = &gateway.spec.infrastructure;
    let mut annotations = infrastructure.annotations.clone();
    if !addresses.is_empty() {
        annotations.insert(ADDRESS.key.to_owned(), addresses.join(","));
    }
    annotate_tls(&mut annotations, evaluation, view)?;
    let name = service_name(&evaluation.name).name;
    let mut metadata = ownership::metadata(&name, gateway, view.settings.profile.name);
    metadata.labels = Some(infrastructure.labels.clone());
    metadata.annotations = Some(annotations);

    let live = evaluation.service.as_deref();
    // A Service's class cannot change, whatever becomes of the flags.
    let class = live.and_then(|live| live.spec.as_ref()?.load_balancer_class.as_ref());
    let all = &evaluation.bindings.ports;
    let ports = all.iter().map(|port| service_port(*port, all, live));
    Ok(Service {
        metadata,
        spec: Some(ServiceSpec {
            type_: Some("LoadBalancer".to_owned()),
            load_balancer_class: Some(class.unwrap_or(&view.settings.load_balancer_class).clone()),
            ports: Some(ports.collect()),
            ..ServiceSpec::default()
        }),
        status: None,
    })
}

pub(crate) fn ports(service: &Service) -> &[ServicePort] {
    let ports = service.spec.as_ref().and_then(|spec| spec.ports.as_deref());
    ports.unwrap_or_default()
}

fn has_protocol(port: &ServicePort, protocol: Protocol) -> bool {
    port.protocol.as_deref().unwrap_or("TCP") == protocol.to_string()
}

/// Node ports are the server's to choose, except that TCP and UDP on one port must share theirs.
fn service_port(port: Port, all: &[Port], live: Option<&Service>) -> ServicePort {
    let number = i32::from(port.number);
    let is_paired = all
        .iter()
        .any(|other| other.number == port.number && *other != port);
    let live_ports = live.map(ports).unwrap_or_default().iter();
    let allocated = live_ports
        .filter(|old| is_paired && old.port == number && old.node_port.is_some())
        .min_by_key(|old| !has_protocol(old, port.protocol));
    ServicePort {
        name: Some(port.name()),
        protocol: Some(port.protocol.to_string()),
        port: number,
        node_port: allocated.and_then(|old| old.node_port),
        ..ServicePort::default()
    }
}

/// An update would give each port of a new pair its own node port, so UDP waits for the next one.
pub(crate) fn postpone_new_udp_twins(desired: &mut Service, live: &Service) {
    let is_new = |port: &&ServicePort| ports(live).iter().all(|old| old.port != port.port);
    let new_tcp_numbers: Vec<i32> = ports(desired)
        .iter()
        .filter(|port| has_protocol(port, Protocol::Tcp) && port.node_port.is_none())
        .filter(is_new)
        .map(|port| port.port)
        .collect();
    if let Some(ports) = desired.spec.as_mut().and_then(|spec| spec.ports.as_mut()) {
        ports.retain(|port| {
            !(has_protocol(port, Protocol::Udp) && new_tcp_numbers.contains(&port.port))
        });
    }
}

/// Puts trimtab's labels above the user's. An empty map goes, since it would claim others' keys.
fn restore_own_labels(service: &mut Service, gateway: &Gateway, view: View) {
    let own = ownership::metadata("", gateway, view.settings.profile.name).labels;
    let metadata = &mut service.metadata;
    metadata
        .labels
        .get_or_insert_default()
        .extend(own.unwrap_or_default());
    metadata
        .annotations
        .take_if(|annotations| annotations.is_empty());
}

/// Gives the Service the families of its static addresses, unless a patch has chosen them.
fn choose_families(spec: &mut ServiceSpec, addresses: &[&str], live: Option<&Service>) {
    if spec.ip_family_policy.is_some() {
        return;
    }
    if spec.ip_families.is_none() {
        let ipv6 = IpFamily::IPv6.to_string();
        let primary = live.and_then(|live| live.spec.as_ref()?.ip_families.as_ref()?.first());
        let are_all_ipv4 = addresses
            .iter()
            .all(|text| text.parse::<Ipv4Addr>().is_ok());
        let is_one_ipv6 = matches!(addresses, [only] if only.parse::<Ipv6Addr>().is_ok());
        // The first family of an existing Service cannot change, so it can only gain a second.
        if is_one_ipv6 && primary.is_none_or(|family| *family == ipv6) {
            spec.ip_families = Some(vec![ipv6]);
        } else if is_one_ipv6 || (addresses.len() > 1 && !are_all_ipv4) {
            spec.ip_family_policy = Some("PreferDualStack".to_owned());
            return;
        }
    }
    // The server keeps the old policy when an update leaves it out, so the default is spelt out.
    let applied = live
        .and_then(|live| applied_service(live).spec)
        .unwrap_or_default();
    let had_two = applied
        .ip_families
        .is_some_and(|families| families.len() > 1);
    let has_two = spec
        .ip_families
        .as_ref()
        .is_some_and(|families| families.len() > 1);
    if (applied.ip_family_policy.is_some() || had_two) && !has_two {
        spec.ip_family_policy = Some("SingleStack".to_owned());
    }
}

/// Whether the pause annotation is on the Service after the apply, be it the Gateway's or not.
fn is_paused(desired: &Service, live: &Service) -> bool {
    let pause = |service: &Service| {
        let annotations = service.metadata.annotations.as_ref()?;
        Some(annotations.get(PAUSED.key)?.trim().to_lowercase())
    };
    let set_by_others = pause(live).filter(|_| pause(&applied_service(live)).is_none());
    let value = pause(desired).or(set_by_others);
    value.is_some_and(|value| !matches!(value.as_str(), "" | "false"))
}

/// The ports of a restored Service, as managed fields, so that those of former listeners can go.
pub(crate) fn unclaimed_ports(desired: &Service, live: &Service) -> Value {
    if ports(desired).is_empty() || !ports(&applied_service(live)).is_empty() {
        return json!({});
    }
    let mut items = Map::new();
    for port in ports(live) {
        let key = json!({"port": port.port, "protocol": port.protocol});
        items.insert(
            format!("k:{key}"),
            json!({".": {}, "f:port": {}, "f:protocol": {}}),
        );
    }
    json!({"f:spec": {"f:ports": items}})
}
