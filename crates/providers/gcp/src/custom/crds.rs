//! The CustomResourceDefinitions, generated from the specs.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceColumnDefinition, CustomResourceDefinition,
};
use kube::CustomResourceExt;
use kube::core::object::HasSpec;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};
use trimtab_core::CustomKind;

use super::specs::backend_service::BackendService;
use super::specs::health_check::HealthCheck;
use super::specs::policy::ClientTLSPolicy;

/// The definitions of the kinds that the provider serves.
pub fn custom_resource_definitions() -> [CustomResourceDefinition; 3] {
    [
        definition::<BackendService>(),
        definition::<ClientTLSPolicy>(),
        definition::<HealthCheck>(),
    ]
}

/// The derived definition has no schema, since the status is partly the engine's.
fn definition<K>() -> CustomResourceDefinition
where
    K: CustomResourceExt + CustomKind<Fields: JsonSchema> + HasSpec<Spec: JsonSchema>,
{
    let properties = json!({
        "spec": spec_schema::<K::Spec>(),
        "status": status_schema::<K::Fields>(),
    });
    let schema = json!({"type": "object", "required": ["spec"], "properties": properties});
    let validation = json!({"openAPIV3Schema": schema});
    let mut definition = K::crd();
    for version in &mut definition.spec.versions {
        version.schema = serde_json::from_value(validation.clone()).ok();
        version.additional_printer_columns = Some(columns());
    }
    definition
}

fn schema<T: JsonSchema>() -> Value {
    let mut settings = SchemaSettings::openapi3();
    settings.inline_subschemas = true;
    settings.meta_schema = None;
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    schema.to_value()
}

fn spec_schema<Spec: JsonSchema>() -> Value {
    const RULES: &str = "x-kubernetes-validations";
    let mut spec = schema::<Spec>();
    let mut rules = spec[RULES].as_array().cloned().unwrap_or_default();
    for field in ["location", "resourceID", "projectRef"] {
        let rule = format!(
            "has(self.{field}) == has(oldSelf.{field}) && \
             (!has(self.{field}) || self.{field} == oldSelf.{field})"
        );
        let message = format!("{field} cannot change: create another object");
        rules.push(json!({"rule": rule, "message": message}));
    }
    spec[RULES] = rules.into();
    spec
}

/// The engine writes the conditions and the generation on every kind.
fn status_schema<Fields: JsonSchema>() -> Value {
    let mut condition = json!({"type": "object"});
    for field in ["type", "status", "reason", "message", "lastTransitionTime"] {
        condition["properties"][field] = json!({"type": "string"});
    }
    let mut status = schema::<Fields>();
    status["properties"]["conditions"] = json!({"type": "array", "items": condition});
    status["properties"]["observedGeneration"] = json!({"type": "integer", "format": "int64"});
    status["required"] = json!([]);
    status
}

fn columns() -> Vec<CustomResourceColumnDefinition> {
    let column = |name: &str, kind: &str, path: &str| CustomResourceColumnDefinition {
        name: name.to_owned(),
        type_: kind.to_owned(),
        json_path: path.to_owned(),
        ..CustomResourceColumnDefinition::default()
    };
    let of_ready = |field| format!(".status.conditions[?(@.type=='Ready')].{field}");
    vec![
        column("Location", "string", ".spec.location"),
        column("Ready", "string", &of_ready("status")),
        column("Reason", "string", &of_ready("reason")),
        column("Age", "date", ".metadata.creationTimestamp"),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_has_its_schema() {
        for definition in custom_resource_definitions() {
            assert!(definition.spec.versions[0].schema.is_some());
        }
    }
}
