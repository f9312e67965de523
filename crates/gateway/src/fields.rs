//! Reads and edits the server's record of which field manager has set which field.
//!
//! A set of fields is a tree in which `f:` starts the name of a field, `k:` the key of an item of
//! a list, and `.` stands for the node itself.

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry, ObjectMeta};
use kube::Resource;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use trimtab_core::GATEWAY_MANAGER;

const APPLY: &str = "Apply";

fn is_ours(entry: &ManagedFieldsEntry) -> bool {
    entry.manager.as_deref() == Some(GATEWAY_MANAGER) && entry.operation.as_deref() == Some(APPLY)
}

/// The fields that we have applied to this very object. A copy from a manifest has none.
pub(crate) fn ours(metadata: &ObjectMeta) -> Option<&Value> {
    let mut entries = metadata.managed_fields.iter().flatten();
    let fields = entries.find(|entry| is_ours(entry))?.fields_v1.as_ref()?;
    Some(&fields.0)
}

/// The part of an object that we have applied, with the values that it has now.
pub(crate) fn applied_part(live: &(impl Resource + Serialize)) -> Value {
    match ours(live.meta()) {
        Some(fields) => extract(&json!(live), fields),
        None => json!({}),
    }
}

/// The [applied part](applied_part) of a Service.
pub(crate) fn applied_service(live: &Service) -> Service {
    Service::deserialize(applied_part(live)).unwrap_or_default()
}

/// Whether an apply would change nothing, so that none is sent at rest.
pub(crate) fn is_applied<K: Resource + Serialize>(desired: &K, live: &K) -> bool {
    let mut desired = json!(desired);
    // The server does not record who has set these.
    let identity = json!({
        "apiVersion": null,
        "kind": null,
        "metadata": {"name": null, "namespace": null},
    });
    json_patch::merge(&mut desired, &identity);
    is_same(&desired, &applied_part(live))
}

fn parts(fields: &Value) -> impl Iterator<Item = (&String, &Value)> {
    fields.as_object().into_iter().flatten()
}

fn extract(live: &Value, fields: &Value) -> Value {
    if parts(fields).next().is_none() {
        return live.clone();
    }
    if let Value::Array(items) = live {
        let mut extracted = Vec::new();
        for item in items {
            if let Some((_, inner)) = parts(fields).find(|(part, _)| is_key_of(part, item)) {
                extracted.push(extract(item, inner));
            }
        }
        return extracted.into();
    }
    let mut extracted = Map::new();
    for (part, inner) in parts(fields) {
        if let Some(name) = part.strip_prefix("f:") {
            extracted.insert(name.to_owned(), extract(&live[name], inner));
        }
    }
    extracted.into()
}

fn is_key_of(part: &str, item: &Value) -> bool {
    let key = part.strip_prefix("k:");
    let key = key.and_then(|key| serde_json::from_str::<Map<String, Value>>(key).ok());
    key.is_some_and(|key| key.iter().all(|(name, value)| item[name] == *value))
}

fn is_same(desired: &Value, applied: &Value) -> bool {
    match (desired, applied) {
        (Value::Object(desired), Value::Object(applied)) => {
            let is_there = |(name, value): (&String, &Value)| {
                let applied = applied.get(name);
                applied.is_some_and(|applied| is_same(value, applied))
            };
            desired.len() == applied.len() && desired.iter().all(is_there)
        }
        // The server leaves out a field that has its zero value.
        (_, Value::Null) => [json!(false), json!(0), json!(""), json!([])].contains(desired),
        _ => desired == applied,
    }
}

/// The managed fields under which we alone hold our fields and `more`, or `None` if that is so.
///
/// An apply removes a field only if nobody else holds it, and whoever restores an object from a
/// manifest holds all of it.
pub(crate) fn claim(metadata: &ObjectMeta, more: &Value) -> Option<Vec<ManagedFieldsEntry>> {
    let mut claimed = ours(metadata).cloned().unwrap_or_else(|| json!({}));
    json_patch::merge(&mut claimed, more);
    parts(&claimed).next()?;

    let old = metadata.managed_fields.as_deref().unwrap_or_default();
    let mut entries = old.to_vec();
    if !entries.iter().any(is_ours) {
        entries.push(ManagedFieldsEntry {
            manager: Some(GATEWAY_MANAGER.to_owned()),
            operation: Some(APPLY.to_owned()),
            api_version: Some("v1".to_owned()),
            fields_type: Some("FieldsV1".to_owned()),
            ..ManagedFieldsEntry::default()
        });
    }
    for entry in &mut entries {
        if is_ours(entry) {
            entry.fields_v1 = Some(FieldsV1(claimed.clone()));
        } else if let Some(FieldsV1(theirs)) = &mut entry.fields_v1 {
            subtract(theirs, &claimed);
        }
    }
    (entries != old).then_some(entries)
}

/// An item of a list goes whole, since any field that is left would keep the item in the object.
fn subtract(theirs: &mut Value, ours: &Value) {
    let Some(theirs) = theirs.as_object_mut() else {
        return;
    };
    theirs.retain(|part, inner| {
        let Some(our_inner) = ours.get(part) else {
            return true;
        };
        subtract(inner, our_inner);
        !part.starts_with("k:") && parts(inner).next().is_some()
    });
}

#[cfg(test)]
mod tests {

    use super::*;

    const PORT: &str = r#"k:{"port":80,"protocol":"TCP"}"#;

    fn live() -> Service {
        let ours = json!({
            "f:metadata": {"f:labels": {"f:tier": {}}},
            "f:spec": {"f:ports": {PORT: {".": {}, "f:port": {}, "f:protocol": {}}}},
        });
        let theirs = json!({
            "f:metadata": {"f:labels": {"f:tier": {}, "f:team": {}}},
            "f:spec": {"f:ports": {PORT: {"f:nodePort": {}}}},
        });
        let live = json!({
            "metadata": {
                "labels": {"tier": "gold", "team": "edge"},
                "managedFields": [
                    {"manager": GATEWAY_MANAGER, "operation": APPLY, "fieldsV1": ours},
                    {"manager": "restore", "operation": "Update", "fieldsV1": theirs},
                ],
            },
            "spec": {"ports": [{"port": 80, "protocol": "TCP", "nodePort": 30080}]},
        });
        serde_json::from_value(live).unwrap()
    }

    #[test]
    fn an_apply_is_due_only_if_our_own_fields_differ() {
        for (labels, expected) in [
            (json!({"tier": "gold"}), true),
            (json!({"tier": "silver"}), false),
            (json!({"tier": "gold", "team": "edge"}), false),
            (json!(null), false),
        ] {
            let desired = json!({
                "metadata": {"name": "web", "labels": labels},
                "spec": {"ports": [{"port": 80, "protocol": "TCP"}]},
            });
            let desired: Service = serde_json::from_value(desired).unwrap();
            assert_eq!(is_applied(&desired, &live()), expected, "{labels}");
        }
    }

    #[test]
    fn a_claim_leaves_others_only_what_is_theirs_alone() {
        let mut metadata = live().metadata;
        let entries = claim(&metadata, &json!({})).unwrap();
        let left = json!({"f:metadata": {"f:labels": {"f:team": {}}}});
        assert_eq!(entries[1].fields_v1, Some(FieldsV1(left)));
        metadata.managed_fields = Some(entries);
        assert_eq!(claim(&metadata, &json!({})), None);
    }
}
