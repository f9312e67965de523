//! The kind `GatewayParameters`.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceDefinitionNames, CustomResourceDefinitionSpec,
    CustomResourceDefinitionVersion, CustomResourceValidation, JSON, JSONSchemaProps,
    JSONSchemaPropsOrArray,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{CustomResource, Resource};
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

const MOST_PATCHES: i64 = 32;

/// The schema allows an object without a spec, which has no patches.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, CustomResource)]
#[kube(group = "trimtab.dev", version = "v1alpha1", schema = "disabled")]
#[kube(kind = "GatewayParameters", plural = "gatewayparameters", namespaced)]
#[kube(derive = "PartialEq")]
#[serde(transparent)]
pub(crate) struct ParametersSpec(Option<Targets>);

impl ParametersSpec {
    pub(super) fn patches(&self) -> &[PatchEntry] {
        self.0
            .as_ref()
            .map_or(&[], |targets| &targets.service.patches)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Targets {
    #[serde(default)]
    service: ServiceParameters,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct ServiceParameters {
    patches: Vec<PatchEntry>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct PatchEntry {
    #[serde(default)]
    pub(super) r#type: PatchType,
    /// It stays text until its size has been checked.
    pub(super) patch: Box<RawValue>,
}

impl PartialEq for PatchEntry {
    fn eq(&self, other: &Self) -> bool {
        self.r#type == other.r#type && self.patch.get() == other.patch.get()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum PatchType {
    #[default]
    StrategicMerge,
    Merge,
    #[serde(rename = "JSON")]
    Json,
}

/// The CustomResourceDefinition.
///
/// Its schema is written out, since a derived one requires `spec`, which stored objects may lack.
pub fn custom_resource_definition() -> CustomResourceDefinition {
    let group = GatewayParameters::group(&());
    let plural = GatewayParameters::plural(&());
    let version = CustomResourceDefinitionVersion {
        name: GatewayParameters::version(&()).into_owned(),
        served: true,
        storage: true,
        schema: Some(CustomResourceValidation {
            open_api_v3_schema: Some(schema()),
        }),
        ..CustomResourceDefinitionVersion::default()
    };
    CustomResourceDefinition {
        metadata: ObjectMeta {
            name: Some(format!("{plural}.{group}")),
            ..ObjectMeta::default()
        },
        spec: CustomResourceDefinitionSpec {
            group: group.into_owned(),
            scope: "Namespaced".to_owned(),
            names: CustomResourceDefinitionNames {
                kind: GatewayParameters::kind(&()).into_owned(),
                plural: plural.into_owned(),
                ..CustomResourceDefinitionNames::default()
            },
            versions: vec![version],
            ..CustomResourceDefinitionSpec::default()
        },
        status: None,
    }
}

fn schema() -> JSONSchemaProps {
    let types = [PatchType::StrategicMerge, PatchType::Merge, PatchType::Json];
    let patch_type = JSONSchemaProps {
        type_: Some("string".to_owned()),
        enum_: Some(types.iter().map(|name| JSON(json!(name))).collect()),
        default: Some(JSON(json!(PatchType::default()))),
        ..JSONSchemaProps::default()
    };
    let description = "A map, for JSON a list of operations, or either as YAML text.";
    let patch = JSONSchemaProps {
        description: Some(description.to_owned()),
        x_kubernetes_preserve_unknown_fields: Some(true),
        ..JSONSchemaProps::default()
    };
    let entry = JSONSchemaProps {
        required: Some(vec!["patch".to_owned()]),
        ..object([("type", patch_type), ("patch", patch)])
    };
    let patches = JSONSchemaProps {
        description: Some("Applied in order to the Gateway's Service.".to_owned()),
        type_: Some("array".to_owned()),
        max_items: Some(MOST_PATCHES),
        items: Some(JSONSchemaPropsOrArray::Schema(Box::new(entry))),
        ..JSONSchemaProps::default()
    };
    let service = object([("patches", patches)]);
    object([("spec", object([("service", service)]))])
}

fn object<const N: usize>(fields: [(&str, JSONSchemaProps); N]) -> JSONSchemaProps {
    let fields = fields.map(|(name, schema)| (name.to_owned(), schema));
    JSONSchemaProps {
        type_: Some("object".to_owned()),
        properties: Some(fields.into()),
        ..JSONSchemaProps::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_definition_is_the_one_that_is_shipped() {
        let shipped = include_str!("../../../../deploy/crds/gatewayparameters.trimtab.dev.yaml");
        let shipped: serde_json::Value = serde_saphyr::from_str(shipped).unwrap();
        assert_eq!(json!(custom_resource_definition()), shipped);
    }
}
