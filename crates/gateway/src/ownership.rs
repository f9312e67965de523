//! The names and labels of a Gateway's objects, and which existing objects are its own.
//!
//! An object is a Gateway's by its namespace, its name and its labels, which a restore keeps. The
//! owner reference only says when it is to be deleted.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::Resource;
use trimtab_core::{Digest, ObjectName};

use crate::api::{GROUP, Gateway, name_of};
use crate::fields;

const GATEWAY_LABEL: &str = "gateway.networking.k8s.io/gateway-name";
const CLASS_LABEL: &str = "gateway.networking.k8s.io/gateway-class-name";
/// Says which cloud's controller has made an object.
const CLOUD_LABEL: &str = "trimtab.dev/gateway-cloud";
pub(crate) const MANAGER_LABEL: &str = "endpointslice.kubernetes.io/managed-by";
pub(crate) const SLICE_MANAGER: &str = "gateway.trimtab.dev";
pub(crate) const SERVICE_SUFFIX: &str = "-trimtab";
/// The limit for a Service's name, and for a label's value.
const LONGEST_NAME: usize = 63;

/// The cloud's marks hold this name, so the way in which it is made must never change.
pub(crate) fn service_name(gateway: &ObjectName) -> ObjectName {
    let name = &gateway.name;
    let fits = name.len() + SERVICE_SUFFIX.len() <= LONGEST_NAME
        && !name.contains('.')
        && name.starts_with(|first: char| first.is_ascii_lowercase());
    let stem = if fits {
        name.clone()
    } else {
        let digest = Digest::of(name).to_string();
        format!("gw-{:.43}-{digest:.8}", name.replace('.', "-"))
    };
    ObjectName::new(&gateway.namespace, stem + SERVICE_SUFFIX)
}

pub(crate) fn label<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.labels.as_ref()?.get(key).map(String::as_str)
}

fn label_value(name: &str) -> String {
    let start = format!("{name:.LONGEST_NAME$}");
    start.trim_end_matches(['-', '.']).to_owned()
}

/// What every object of a Gateway carries.
pub(crate) fn metadata(name: &str, gateway: &Gateway, cloud: &str) -> ObjectMeta {
    let gateway_name = name_of(&gateway.metadata);
    let class = label_value(&gateway.spec.gateway_class_name);
    let labels = BTreeMap::from([
        (GATEWAY_LABEL.to_owned(), label_value(&gateway_name.name)),
        (CLASS_LABEL.to_owned(), class),
        (CLOUD_LABEL.to_owned(), cloud.to_owned()),
    ]);
    ObjectMeta {
        name: Some(name.to_owned()),
        namespace: Some(gateway_name.namespace),
        labels: Some(labels),
        owner_references: Some(vec![owner_reference(gateway)]),
        ..ObjectMeta::default()
    }
}

fn owner_reference(gateway: &Gateway) -> OwnerReference {
    OwnerReference {
        api_version: Gateway::api_version(&()).into_owned(),
        kind: Gateway::kind(&()).into_owned(),
        name: gateway.metadata.name.clone().unwrap_or_default(),
        uid: gateway.metadata.uid.clone().unwrap_or_default(),
        controller: Some(true),
        block_owner_deletion: None,
    }
}

fn controller(metadata: &ObjectMeta) -> Option<&OwnerReference> {
    let mut owners = metadata.owner_references.iter().flatten();
    owners.find(|owner| owner.controller == Some(true))
}

/// The Gateway that an object says it is controlled by.
pub(crate) fn owning_gateway(metadata: &ObjectMeta) -> Option<&OwnerReference> {
    controller(metadata).filter(|owner| {
        let group = owner.api_version.split('/').next();
        owner.kind == Gateway::kind(&()) && group == Some(GROUP)
    })
}

/// Whether the object's owner reference is to this very Gateway, and not to an earlier one.
pub(crate) fn is_controlled_by(metadata: &ObjectMeta, gateway: &Gateway) -> bool {
    owning_gateway(metadata).is_some_and(|owner| Some(&owner.uid) == gateway.metadata.uid.as_ref())
}

/// Whether an object that has the right name was made for the Gateway of this name.
pub(crate) fn is_made_for(metadata: &ObjectMeta, gateway: &ObjectName, cloud: &str) -> bool {
    let names_it = owning_gateway(metadata).is_some_and(|owner| owner.name == gateway.name);
    if controller(metadata).is_some() && !names_it {
        return false;
    }
    // Labels that someone has removed from what we applied are put back.
    let is_applied_for_it = names_it && fields::ours(metadata).is_some();
    let says = |key: &str, expected: &str| {
        label(metadata, key).map_or(is_applied_for_it, |value| value == expected)
    };
    says(CLOUD_LABEL, cloud) && says(GATEWAY_LABEL, &label_value(&gateway.name))
}

/// An object's owner references, with this Gateway in place of an earlier one.
pub(crate) fn inherited_by(metadata: &ObjectMeta, gateway: &Gateway) -> Vec<OwnerReference> {
    let mut owners = metadata.owner_references.clone().unwrap_or_default();
    owners.retain(|owner| owner.controller != Some(true));
    owners.push(owner_reference(gateway));
    owners
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn every_gateway_name_gives_a_service_name_of_its_own() {
        let of = |gateway: &str| service_name(&ObjectName::new("shop", gateway)).name;
        assert_eq!(of("edge"), "edge-trimtab");
        let digest = Digest::of("1.edge").to_string();
        assert_eq!(of("1.edge"), format!("gw-1-edge-{digest:.8}-trimtab"));
        let [a, b] = ["a", "b"].map(|end| of(&("x".repeat(250) + end)));
        assert_ne!(a, b);
        assert_eq!(a.len(), LONGEST_NAME);
    }

    #[test]
    fn an_object_is_a_gateways_by_its_labels_unless_another_controls_it() {
        let owner = |kind: &str, name: &str| {
            let version = format!("{GROUP}/v1");
            json!([{"apiVersion": version, "kind": kind, "name": name, "controller": true}])
        };
        let labels = |name: &str, cloud: &str| json!({GATEWAY_LABEL: name, CLOUD_LABEL: cloud});
        for (labels, owners, expected) in [
            (labels("edge", "mock"), Value::Null, true),
            (labels("edge", "mock"), owner("Gateway", "edge"), true),
            (labels("edge", "mock"), owner("Gateway", "other"), false),
            (labels("edge", "mock"), owner("ListenerSet", "edge"), false),
            (labels("edge", "gcp"), Value::Null, false),
            (labels("other", "mock"), Value::Null, false),
            (Value::Null, owner("Gateway", "edge"), false),
        ] {
            let json = json!({"labels": labels, "ownerReferences": owners});
            let metadata = serde_json::from_value(json.clone()).unwrap();
            let gateway = ObjectName::new("shop", "edge");
            assert_eq!(is_made_for(&metadata, &gateway, "mock"), expected, "{json}");
        }
    }
}
