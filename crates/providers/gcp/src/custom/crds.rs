use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};
use trimtab_core::companion::Kind;

use super::specs::{
    BACKEND_SERVICE, BackendServiceSpec, BackendServiceStatus, POLICY, PolicySpec, PolicyStatus,
};

/// The CustomResourceDefinitions, as JSON.
pub fn custom_resource_definitions() -> [Value; 2] {
    [
        definition::<BackendServiceSpec, BackendServiceStatus>(BACKEND_SERVICE),
        definition::<PolicySpec, PolicyStatus>(POLICY),
    ]
}

fn schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::openapi3()
        .with(|settings| (settings.inline_subschemas, settings.meta_schema) = (true, None));
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    schema.to_value()
}

fn definition<Spec: JsonSchema, Status: JsonSchema>(kind: Kind) -> Value {
    let (mut spec, mut status) = (schema::<Spec>(), schema::<Status>());
    let fixed = |field| {
        let rule = format!(
            "has(self.{field}) == has(oldSelf.{field}) && (!has(self.{field}) || self.{field} == oldSelf.{field})"
        );
        json!({"rule": rule, "message": format!("{field} cannot change: create another object")})
    };
    spec["x-kubernetes-validations"] = json!(["location", "resourceID", "projectRef"].map(fixed));

    // The core writes these two on every kind.
    let text = json!({"type": "string"});
    let condition = json!({"type": text, "status": text, "reason": text, "message": text, "lastTransitionTime": text});
    status["properties"]["conditions"] =
        json!({"type": "array", "items": {"type": "object", "properties": condition}});
    status["properties"]["observedGeneration"] = json!({"type": "integer", "format": "int64"});
    status["required"] = json!([]);

    let ready = |name, field| json!({"name": name, "type": "string", "jsonPath": format!(".status.conditions[?(@.type=='Ready')].{field}")});
    let columns = json!([
        {"name": "Location", "type": "string", "jsonPath": ".spec.location"},
        ready("Ready", "status"),
        ready("Reason", "reason"),
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
    ]);
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{}.{}", kind.plural, kind.group)},
        "spec": {
            "group": kind.group,
            "scope": "Namespaced",
            "names": {"kind": kind.kind, "plural": kind.plural},
            "versions": [{
                "name": kind.version,
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns": columns,
                "schema": {"openAPIV3Schema": {"type": "object", "required": ["spec"], "properties": {"spec": spec, "status": status}}},
            }],
        },
    })
}
