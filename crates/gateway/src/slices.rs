//! EndpointSlices for a Gateway's Service: one for each listener and each slice of its backend.

use std::collections::BTreeMap;

use kube::ResourceExt;
use serde_json::{Value, json};
use trimtab_core::{Digest, ObjectName};

use crate::api::{Gateway, items};
use crate::binding::{self, Port};
use crate::cache::Snapshot;
use crate::{Settings, service};

pub(crate) const SERVICE_LABEL: &str = "kubernetes.io/service-name";
const MANAGER_LABEL: &str = "endpointslice.kubernetes.io/managed-by";
const MANAGER: &str = "gateway.trimtab.dev";

/// By name.
pub(crate) fn desire(
    gateway: &Gateway,
    ports: &[Port],
    settings: &Settings,
    snapshot: &Snapshot,
) -> BTreeMap<String, Value> {
    let (ObjectName { name: service, .. }, mut all) =
        (service::name(&gateway.name), BTreeMap::new());
    for Port {
        listener, routes, ..
    } in ports.iter().filter(|port| port.is_valid())
    {
        let Some(backend) = routes
            .first()
            .and_then(|route| binding::backend(route, snapshot).ok()?)
        else {
            continue;
        };
        // A mirror of a mirror could feed itself.
        let sources = snapshot
            .slices
            .get(&backend.service)
            .into_iter()
            .flatten()
            .filter(|it| {
                it.labels()
                    .get(MANAGER_LABEL)
                    .is_none_or(|it| it != MANAGER)
            });
        for source in sources.filter(|it| it.data["addressType"] != "FQDN") {
            let is_meant = |port: &&Value| {
                port["name"].as_str().unwrap_or_default() == backend.port_name
                    && port["port"].is_number()
            };
            let Some(port) = items(&source.data["ports"]).iter().find(is_meant) else {
                continue;
            };
            let origin = format!(
                "{}/{}/{}",
                backend.service.namespace,
                source.name_any(),
                source.data["addressType"]
            );
            let name = format!(
                "{service}-{}-{:.10}",
                listener.port_name(),
                Digest::of(&origin).to_string()
            );
            let mut metadata = service::metadata(&name, gateway, settings);
            json_patch::merge(
                &mut metadata["labels"],
                &json!({SERVICE_LABEL: service, MANAGER_LABEL: MANAGER}),
            );
            let slice = json!({
                "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": metadata,
                "addressType": source.data["addressType"],
                "ports": [{"name": listener.port_name(), "protocol": listener.protocol, "port": port["port"]}],
                "endpoints": items(&source.data["endpoints"]).iter().map(endpoint).collect::<Value>(),
            });
            all.insert(name, slice);
        }
    }
    all
}

/// Hints are made for the backend's own Service, and stay behind.
fn endpoint(source: &Value) -> Value {
    let fields = ["addresses", "conditions", "nodeName", "zone", "targetRef"];
    fields
        .into_iter()
        .filter_map(|field| Some((field, source.get(field)?.clone())))
        .collect()
}
