//! Strategic merge patches that name only what is ours.
//!
//! Unlike server-side apply, a patch never creates a Service, and removes a key whoever else has
//! come to share it. The writer adds the precondition.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::LoadBalancerIngress;
use serde_json::{Map, Value, json};

use super::service::Service;
use crate::pass::report::Report;
use crate::provider::IpMode;
use crate::resource::Address;

/// `None` if the status says so already.
pub(crate) fn status(service: &Service, report: &Report, ip_mode: IpMode) -> Option<Value> {
    let mut status = Map::new();
    let conditions = conditions(service, report);
    if !conditions.is_empty() {
        status.insert("conditions".to_owned(), conditions.into());
    }
    if let Some(addresses) = &report.addresses {
        let ingress: Vec<_> = addresses
            .iter()
            .map(|address| ingress(address, ip_mode))
            .collect();
        if ingress != service.ingress {
            status.insert("loadBalancer".to_owned(), json!({"ingress": ingress}));
        }
    }
    (!status.is_empty()).then(|| json!({"status": status}))
}

/// As a condition holds it.
pub(crate) fn now() -> Value {
    json!(jiff::Timestamp::now().strftime("%FT%TZ").to_string())
}

fn conditions(service: &Service, report: &Report) -> Vec<Value> {
    let changed = report.conditions.iter().filter_map(|(kind, new)| {
        let same_status = service.condition(kind).filter(|old| old.status == new.status);
        if same_status.is_some_and(|old| old.reason == new.reason && old.message == new.message) {
            return None;
        }
        Some(json!({
            "type": kind,
            "status": new.status,
            "reason": new.reason,
            "message": new.message,
            "lastTransitionTime": same_status.map_or_else(now, |old| json!(old.last_transition_time)),
        }))
    });
    let stale = service
        .conditions
        .iter()
        .filter(|old| !report.conditions.contains_key(&old.type_));
    changed
        .chain(stale.map(|old| json!({"type": old.type_, "$patch": "delete"})))
        .collect()
}

fn ingress(address: &Address, ip_mode: IpMode) -> LoadBalancerIngress {
    match address {
        Address::Hostname(name) => LoadBalancerIngress {
            hostname: Some(name.clone()),
            ..Default::default()
        },
        Address::Ip(ip) => LoadBalancerIngress {
            ip: Some(ip.to_string()),
            ip_mode: Some(
                if ip_mode == IpMode::Vip {
                    "VIP"
                } else {
                    "Proxy"
                }
                .to_owned(),
            ),
            ..Default::default()
        },
    }
}

/// A change to a Service's metadata.
#[derive(Debug, Default)]
pub(crate) struct Metadata {
    /// `None` removes the key.
    pub(crate) annotations: BTreeMap<&'static str, Option<String>>,
    pub(crate) add_finalizer: Option<&'static str>,
    pub(crate) remove_finalizers: Vec<String>,
}

impl Metadata {
    /// `None` if it changes nothing.
    pub(crate) fn patch(&self) -> Option<Value> {
        let mut metadata = Map::new();
        if !self.annotations.is_empty() {
            metadata.insert("annotations".to_owned(), json!(self.annotations));
        }
        if let Some(finalizer) = self.add_finalizer {
            metadata.insert("finalizers".to_owned(), json!([finalizer]));
        }
        if !self.remove_finalizers.is_empty() {
            let directive = "$deleteFromPrimitiveList/finalizers".to_owned();
            metadata.insert(directive, json!(self.remove_finalizers));
        }
        (!metadata.is_empty()).then(|| json!({"metadata": metadata}))
    }
}

/// One patch for `/status`, which takes metadata too, so that both change or neither does.
pub(crate) fn together(status: Option<Value>, metadata: &Metadata) -> Option<Value> {
    let parts = [status, metadata.patch()]
        .into_iter()
        .flatten()
        .filter_map(|part| part.as_object().cloned());
    Some(parts.flatten().collect::<Map<_, _>>())
        .filter(|patch| !patch.is_empty())
        .map(Value::Object)
}
