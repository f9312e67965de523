//! What a patch may do to a Service.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Service;
use serde::Deserialize;
use serde_json::{Value, json};
use trimtab_core::text::quoted;

use super::strategic::ports;

/// A selector would bring endpoints of its own, and external IPs would take others' traffic.
const FIXED: [&str; 7] = [
    "/apiVersion",
    "/kind",
    "/spec/type",
    "/spec/loadBalancerClass",
    "/spec/selector",
    "/spec/externalIPs",
    "/status",
];
/// The only parts of the metadata that a patch may change.
const OPEN_METADATA: [&str; 2] = ["annotations", "labels"];

/// Reads the outcome of a patch, or says why it is not allowed.
pub(super) fn patched_service(base: &Value, patched: &Value) -> Result<Service, String> {
    check_fixed_fields(base, patched)?;
    check_ports(base, patched)?;
    for field in OPEN_METADATA {
        check_text_values(field, &patched["metadata"][field])?;
    }
    let service = Service::deserialize(patched)
        .map_err(|error| format!("it gives a field a value of the wrong type: {error}"))?;
    match unknown_field(patched, &json!(service)) {
        Some(field) => Err(format!(
            "{} is not a field of a Service: correct its name",
            quoted(&field)
        )),
        None => Ok(service),
    }
}

fn keys(value: &Value) -> impl Iterator<Item = &String> {
    value.as_object().into_iter().flat_map(|map| map.keys())
}

fn check_fixed_fields(base: &Value, patched: &Value) -> Result<(), String> {
    let metadata = keys(&base["metadata"])
        .chain(keys(&patched["metadata"]))
        .filter(|key| !OPEN_METADATA.contains(&key.as_str()))
        .map(|key| format!("/metadata/{key}"));
    for pointer in FIXED.map(str::to_owned).into_iter().chain(metadata) {
        if base.pointer(&pointer) != patched.pointer(&pointer) {
            let field = pointer[1..].replace('/', ".");
            return Err(format!(
                "it would change {field}, which is trimtab's to set: take that out"
            ));
        }
    }
    Ok(())
}

fn check_ports(base: &Value, patched: &Value) -> Result<(), String> {
    let key = |port: &Value| {
        let protocol = port["protocol"].as_str().unwrap_or("TCP");
        format!("{protocol}/{}", port["port"])
    };
    let mut seen = BTreeSet::new();
    let mut named = BTreeSet::new();
    for port in ports(patched) {
        if !seen.insert(key(port)) {
            return Err(format!("it lists the port {} twice: remove one", key(port)));
        }
        named.insert((key(port), port["name"].as_str()));
    }
    for port in ports(base) {
        if !named.contains(&(key(port), port["name"].as_str())) {
            return Err(format!(
                "it would remove or rename the port {}: change the listener instead",
                key(port)
            ));
        }
    }
    Ok(())
}

fn check_text_values(field: &str, map: &Value) -> Result<(), String> {
    for key in keys(map) {
        let value = &map[key];
        if !value.is_string() {
            return Err(format!(
                "metadata.{field}: the value {value} of {} is not text: put it in quotes",
                quoted(key)
            ));
        }
    }
    Ok(())
}

/// The path of a field that was lost when the JSON was read as a Service.
fn unknown_field(given: &Value, understood: &Value) -> Option<String> {
    if let Value::Array(items) = given {
        let mut items = items.iter().enumerate();
        return items.find_map(|(index, item)| unknown_field(item, &understood[index]));
    }
    keys(given).find_map(|key| match understood.get(key) {
        Some(inner) => unknown_field(&given[key], inner).map(|rest| format!("{key}.{rest}")),
        None if given[key].is_null() => None,
        None => Some(key.clone()),
    })
}
