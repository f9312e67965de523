//! Tells whether a server-side apply would change anything, so that none is sent at rest.

use kube::api::DynamicObject;
use serde_json::{Value, json};
use trimtab_core::GATEWAY_MANAGER;

use crate::api::items;

/// All that is wanted is there, and nothing that we once applied is no longer wanted.
pub(crate) fn is_applied(desired: &Value, live: &DynamicObject) -> bool {
    let mut entries = live.metadata.managed_fields.iter().flatten();
    let ours = entries.find(|it| {
        it.manager.as_deref() == Some(GATEWAY_MANAGER) && it.operation.as_deref() == Some("Apply")
    });
    let Some(owned) = ours.and_then(|it| it.fields_v1.as_ref()) else {
        return false;
    };
    let mut live = json!(live);
    // The items of a list come without their kind.
    (live["apiVersion"], live["kind"]) = (desired["apiVersion"].clone(), desired["kind"].clone());
    holds(desired, &live, &owned.0) && is_still_wanted(&owned.0, desired)
}

fn holds(desired: &Value, live: &Value, owned: &Value) -> bool {
    // A list that is owned item by item may hold others' items, and defaults in ours.
    let is_keyed = owned.as_object().is_some_and(|parts| !parts.is_empty());
    match desired {
        Value::Object(fields) => fields
            .iter()
            .all(|(key, it)| holds(it, &live[key], &owned[format!("f:{key}")])),
        Value::Array(all) if is_keyed => all.iter().all(|it| {
            items(live)
                .iter()
                .any(|other| holds(it, other, &Value::Null))
        }),
        Value::Array(all) => all == items(live),
        // The server leaves out a field that has its zero value.
        plain if live.is_null() => {
            plain.is_null() || *plain == false || *plain == 0 || (*plain == "" && !owned.is_null())
        }
        plain => plain == live,
    }
}

/// `owned` is in the form of `managedFields`: `f:` starts a field, `k:` an item's key and `v:` an item.
fn is_still_wanted(owned: &Value, desired: &Value) -> bool {
    owned
        .as_object()
        .into_iter()
        .flatten()
        .all(|(part, inner)| {
            let found = match part.split_once(':') {
                Some(("f", field)) => desired.get(field),
                Some((_, item)) => serde_json::from_str(item).ok().and_then(|key| {
                    items(desired)
                        .iter()
                        .find(|it| holds(&key, it, &Value::Null))
                }),
                None => Some(desired),
            };
            found.is_some_and(|desired| is_still_wanted(inner, desired))
        })
}
