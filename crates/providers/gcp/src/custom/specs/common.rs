//! The fields that all kinds share.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use trimtab_core::{Custom, CustomKind, ObjectName};

use crate::names::Path;

const NAME: &str = "^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$";

/// A kind whose objects each stand for one cloud resource.
pub(crate) trait Placed: CustomKind {
    /// The API's name for such resources, as in their paths.
    const COLLECTION: &'static str;

    fn place(spec: &Self::Spec) -> &Place;

    /// The part of a path that names a location.
    fn scope(location: &str) -> String {
        match location {
            "global" => "global".to_owned(),
            region => format!("regions/{region}"),
        }
    }

    /// The resource that an object stands for.
    fn path(object: &Custom<Self>, default_project: &str) -> Path {
        let place = Self::place(&object.spec);
        let project = match &place.project_ref {
            Some(project) => project.external.trim_start_matches("projects/"),
            None => default_project,
        };
        let scope = Self::scope(&place.location);
        let collection = Self::COLLECTION;
        let id = place.resource_id.as_ref();
        let id = id.unwrap_or(&object.metadata.name.name);
        Path::of(&format!("projects/{project}/{scope}/{collection}/{id}"))
    }
}

/// Where a resource is. None of it can change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Place {
    /// `global`, or a region.
    #[schemars(pattern(NAME))]
    location: String,
    /// The name in the cloud. By default the object's name.
    #[serde(rename = "resourceID")]
    #[schemars(pattern(r"^[A-Za-z][-_A-Za-z0-9]{0,62}$"))]
    resource_id: Option<String>,
    /// By default the controller's project.
    project_ref: Option<ProjectReference>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
struct ProjectReference {
    /// The project's ID, with or without `projects/`.
    #[schemars(pattern(r"^(projects/)?[a-z][-.:a-z0-9]*$"), length(max = 100))]
    external: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.name) != has(self.external)",
    "message": "give either name or external",
}]))]
pub(crate) struct Reference {
    /// The name of an object.
    #[schemars(pattern(r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    name: Option<String>,
    /// By default this object's namespace.
    #[schemars(pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    namespace: Option<String>,
    /// A cloud resource's URL, or its path from `projects/` on.
    pub(crate) external: Option<String>,
}

impl Reference {
    /// The object that is meant, unless the reference is external.
    pub(crate) fn object(&self, referrer: &ObjectName) -> Option<ObjectName> {
        let namespace = self.namespace.as_ref().unwrap_or(&referrer.namespace);
        Some(ObjectName::new(namespace, self.name.as_ref()?))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ComputeStatus {
    pub(crate) fingerprint: Option<String>,
    /// A number, or a string where it does not fit into 63 bits.
    #[schemars(schema_with = "integer_or_string")]
    pub(crate) generated_id: Option<GeneratedId>,
    pub(crate) self_link: Option<String>,
    pub(crate) creation_timestamp: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum GeneratedId {
    Number(i64),
    Text(String),
}

impl GeneratedId {
    pub(crate) fn of(id: &str) -> Self {
        id.parse()
            .map_or_else(|_| Self::Text(id.to_owned()), Self::Number)
    }
}

fn integer_or_string(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"x-kubernetes-int-or-string": true})
}
