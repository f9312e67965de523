//! `GatewayParameters`: patches for a Gateway's Service.

use serde::Deserialize;
use serde_json::{Value, json};
use trimtab_core::ObjectName;
use trimtab_core::text::{one_line, quoted};

use crate::api::{PARAMETERS, Reference, items};
use crate::cache::Snapshot;
use crate::status::Refusal;

const LONGEST_TEXT: usize = 64 << 10;
/// JSON patches that copy can double a document with each step.
const LARGEST_SERVICE: usize = 512 << 10;

pub(crate) struct Parameters {
    name: ObjectName,
    patches: Vec<Value>,
}

#[derive(Deserialize)]
struct Patch {
    #[serde(default)]
    r#type: PatchType,
    patch: Value,
}

#[derive(Default, Deserialize)]
enum PatchType {
    #[default]
    StrategicMerge,
    Merge,
    #[serde(rename = "JSON")]
    Json,
}

fn invalid(why: String) -> Refusal {
    Refusal::new("InvalidParameters", why)
}

impl Parameters {
    /// `namespace` is that of the object that holds the reference, and empty for a class.
    pub(crate) fn find(
        reference: &Reference,
        namespace: &str,
        snapshot: &Snapshot,
    ) -> Result<Self, Refusal> {
        let name = reference.target(namespace);
        if !reference.is_to(PARAMETERS)
            || name.namespace.is_empty()
            || !(namespace.is_empty() || namespace == name.namespace)
        {
            let fix = "use the group trimtab.dev and the kind GatewayParameters, and on a class a namespace";
            return Err(invalid(format!(
                "parametersRef {} is not allowed: {fix}",
                quoted(&name.name)
            )));
        }
        let missing = || {
            invalid(format!(
                "the GatewayParameters {} do not exist: create them, or remove parametersRef",
                quoted(&name.to_string())
            ))
        };
        let found = snapshot.parameters.get(&name).ok_or_else(missing)?;
        Ok(Self {
            patches: items(&found.data["spec"]["service"]["patches"]).to_vec(),
            name,
        })
    }

    /// `check` judges the Service after each patch, so that the one at fault can be named.
    pub(crate) fn apply(
        &self,
        service: &mut Value,
        check: impl Fn(&Value) -> Result<(), String>,
    ) -> Result<(), Refusal> {
        self.each(|patch| apply(patch, service).and_then(|()| check(service)))
    }

    /// The faults that show without a Service to patch.
    pub(crate) fn check_form(&self) -> Result<(), Refusal> {
        self.each(|patch| parse(patch).map(drop))
    }

    fn each(&self, mut action: impl FnMut(&Value) -> Result<(), String>) -> Result<(), Refusal> {
        self.patches
            .iter()
            .enumerate()
            .try_for_each(|(index, patch)| {
                action(patch).map_err(|why| {
                    invalid(format!(
                        "spec.service.patches[{index}] of the GatewayParameters {}: {}",
                        self.name,
                        one_line(&why, 600)
                    ))
                })
            })
    }
}

enum Parsed {
    StrategicMerge(Value),
    Merge(Value),
    Json(json_patch::Patch),
}

fn parse(patch: &Value) -> Result<Parsed, String> {
    let Patch { r#type, patch } = Patch::deserialize(patch).map_err(|error| error.to_string())?;
    let patch = match patch {
        Value::String(text) if text.len() > LONGEST_TEXT => {
            return Err(format!("it is too long: use at most {LONGEST_TEXT} bytes"));
        }
        Value::String(text) => serde_saphyr::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| format!("it is not YAML: {}", error.without_snippet()))?,
        structured => structured,
    };
    match r#type {
        PatchType::Json => Deserialize::deserialize(&patch)
            .map(Parsed::Json)
            .map_err(|error| format!("it is no list of JSON patch operations: {error}")),
        _ if !patch.is_object() => {
            Err("it is no map: for a list of operations, set type to JSON".to_owned())
        }
        PatchType::Merge => Ok(Parsed::Merge(patch)),
        PatchType::StrategicMerge => Ok(Parsed::StrategicMerge(patch)),
    }
}

fn apply(patch: &Value, service: &mut Value) -> Result<(), String> {
    match parse(patch)? {
        Parsed::Json(steps) => {
            for (index, step) in steps.0.chunks(1).enumerate() {
                json_patch::patch(service, step).map_err(|error| {
                    format!("operation {index} fails at {}: {}", error.path, error.kind)
                })?;
                if service.to_string().len() > LARGEST_SERVICE {
                    return Err(format!(
                        "it makes the Service larger than {LARGEST_SERVICE} bytes"
                    ));
                }
            }
        }
        Parsed::Merge(patch) => json_patch::merge(service, &patch),
        Parsed::StrategicMerge(patch) => merge_strategically(service, patch),
    }
    Ok(())
}

/// Of the lists that a patch may touch, only the ports have a merge key.
fn merge_strategically(service: &mut Value, mut patch: Value) {
    if let Some(changes) = patch.pointer_mut("/spec/ports").filter(|it| it.is_array()) {
        let mut ports = items(&service["spec"]["ports"]).to_vec();
        for change in items(changes) {
            let is_meant = |port: &Value| {
                port["port"] == change["port"]
                    && change
                        .get("protocol")
                        .is_none_or(|it| *it == port["protocol"])
            };
            if change["$patch"] == "delete" {
                ports.retain(|port| !is_meant(port));
            } else if ports.iter().any(is_meant) {
                ports
                    .iter_mut()
                    .filter(|port| is_meant(port))
                    .for_each(|port| json_patch::merge(port, change));
            } else {
                ports.push(change.clone());
            }
        }
        *changes = ports.into();
    }
    replace_marked(service, &mut patch);
    json_patch::merge(service, &patch);
}

/// Carries out `$patch: replace` and `$patch: delete` on maps, and takes them out of the patch.
fn replace_marked(target: &mut Value, patch: &mut Value) {
    let Some(fields) = patch.as_object_mut() else {
        return;
    };
    if fields
        .get("$patch")
        .is_some_and(|it| it == "replace" || it == "delete")
    {
        *target = json!({});
        if fields.remove("$patch").is_some_and(|it| it == "delete") {
            fields.clear();
        }
    }
    for (key, inner) in fields {
        replace_marked(target.get_mut(key).unwrap_or(&mut Value::Null), inner);
    }
}

/// The CustomResourceDefinition, as JSON.
pub fn custom_resource_definition() -> Value {
    let object = |properties: Value| json!({"type": "object", "properties": properties});
    let mut patch = object(json!({
        "type": {"type": "string", "enum": ["StrategicMerge", "Merge", "JSON"], "default": "StrategicMerge"},
        "patch": {"description": "A map, for JSON a list of operations, or either as YAML text.", "x-kubernetes-preserve-unknown-fields": true},
    }));
    patch["required"] = json!(["patch"]);
    let patches = json!({"description": "Applied in order to the Gateway's Service.", "type": "array", "maxItems": 32, "items": patch});
    let schema =
        object(json!({"spec": object(json!({"service": object(json!({"patches": patches}))}))}));
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{}.{}", PARAMETERS.plural, PARAMETERS.group)},
        "spec": {
            "group": PARAMETERS.group,
            "scope": "Namespaced",
            "names": {"kind": PARAMETERS.kind, "plural": PARAMETERS.plural},
            "versions": [{"name": PARAMETERS.version, "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_strategic_patch_merges_ports_and_obeys_directives() {
        let port = |protocol: &str| json!({"port": 53, "protocol": protocol});
        let mut service = json!({"metadata": {"labels": {"a": "1"}}, "spec": {"ports": [port("TCP"), port("UDP")]}});
        let text = "metadata: {labels: {$patch: replace, b: '2'}}\r\nspec: {ports: [{port: 53, protocol: UDP, nodePort: 30053}]}";
        apply(&json!({"patch": text}), &mut service).unwrap();
        let udp = json!({"port": 53, "protocol": "UDP", "nodePort": 30053});
        assert_eq!(
            service,
            json!({"metadata": {"labels": {"b": "2"}}, "spec": {"ports": [port("TCP"), udp]}})
        );
    }

    #[test]
    fn a_patch_that_doubles_the_service_is_stopped() {
        let steps: Value = (0..64)
            .map(|n| json!({"op": "copy", "from": "/spec", "path": format!("/spec/{n}")}))
            .collect();
        let error = apply(
            &json!({"type": "JSON", "patch": steps}),
            &mut json!({"spec": {}}),
        )
        .unwrap_err();
        assert!(error.contains("larger than"), "{error}");
    }
}
