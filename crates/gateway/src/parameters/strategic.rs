//! Strategic merge patches, as far as a Service needs them.

use serde_json::{Value, json};

const DIRECTIVE: &str = "$patch";

/// The ports of a Service, or of a patch for one.
pub(super) fn ports(service: &Value) -> &[Value] {
    service["spec"]["ports"]
        .as_array()
        .map_or(&[], Vec::as_slice)
}

/// Of the lists that a patch may touch, only the ports have a merge key.
pub(super) fn merge(service: &mut Value, mut patch: Value) {
    if let Some(Value::Array(changes)) = patch.pointer_mut("/spec/ports") {
        let mut merged = ports(service).to_vec();
        for change in changes.iter() {
            merge_port(&mut merged, change);
        }
        *changes = merged;
    }
    obey_directives(service, &mut patch);
    json_patch::merge(service, &patch);
}

fn merge_port(ports: &mut Vec<Value>, change: &Value) {
    let protocol = change.get("protocol");
    let is_meant = |port: &Value| {
        port["port"] == change["port"] && protocol.is_none_or(|name| *name == port["protocol"])
    };
    if change[DIRECTIVE] == "delete" {
        ports.retain(|port| !is_meant(port));
    } else if ports.iter().any(is_meant) {
        // A Service has at most one port of a number for each of the three protocols.
        for port in ports.iter_mut().filter(|port| is_meant(port)).take(3) {
            json_patch::merge(port, change);
        }
    } else {
        ports.push(change.clone());
    }
}

/// Carries out `$patch: replace` and `$patch: delete` on maps, and takes them out of the patch.
fn obey_directives(target: &mut Value, patch: &mut Value) {
    let Some(fields) = patch.as_object_mut() else {
        return;
    };
    match fields.get(DIRECTIVE).and_then(Value::as_str) {
        Some("replace") => {
            *target = json!({});
            fields.remove(DIRECTIVE);
        }
        Some("delete") => {
            *target = json!({});
            fields.clear();
        }
        _ => {}
    }
    for (key, inner) in fields {
        obey_directives(target.get_mut(key).unwrap_or(&mut Value::Null), inner);
    }
}
