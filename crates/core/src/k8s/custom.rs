//! Custom resources as the engine serves them.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::core::object::{HasSpec, HasStatus};
use serde::{Deserialize, Serialize};

use super::cache::{Cache, Presence, Trimmed};
use super::client::ApiObject;
use super::metadata::{Metadata, MetadataFilter, Version};
use super::object::{Object, Patching};
use crate::model::annotation::common;

const FILTER: MetadataFilter = MetadataFilter {
    keeps_annotation: |key| key.starts_with(common::PREFIX),
    keeps_condition: |_| true,
    vendor_managers: &[],
};

/// A kind that derives `kube::CustomResource`, with a [`CustomStatus`] as its status.
pub trait CustomKind:
    ApiObject
    + HasSpec<Spec: Clone + PartialEq + Serialize + Send + Sync>
    + HasStatus<Status = CustomStatus<Self::Fields>>
    + PartialEq
{
    /// The fields of the status that are particular to the kind.
    ///
    /// One that is `None` must serialise as null, which removes it.
    type Fields: Clone + Default + PartialEq + Serialize + Send + Sync;
}

/// The status of a custom resource.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CustomStatus<F> {
    /// The engine patches these apart from the rest.
    #[serde(default, skip_serializing)]
    pub conditions: Vec<Condition>,
    /// The generation that the status describes.
    pub observed_generation: Option<i64>,
    /// What is particular to the kind.
    #[serde(flatten)]
    pub fields: F,
}

/// A trimmed custom resource.
#[derive(PartialEq)]
pub struct Custom<K: CustomKind> {
    /// Its metadata.
    pub metadata: Metadata,
    /// What its user asks for.
    pub spec: K::Spec,
    /// Its status as it was read.
    pub status: CustomStatus<K::Fields>,
    generation: Option<i64>,
}

impl<K: CustomKind> Custom<K> {
    /// A cache for the kind, which is empty while its CRD is not installed.
    pub fn cache() -> Arc<Cache<Self>> {
        Cache::new(Presence::Optional, |mut object: K| {
            Some(Self {
                spec: object.spec().clone(),
                status: object.status().cloned().unwrap_or_default(),
                generation: object.meta().generation,
                metadata: Metadata::from_api(std::mem::take(object.meta_mut()), &FILTER),
            })
        })
    }

    /// A status with these fields that describes the object's current generation.
    pub fn status_with(&self, fields: K::Fields) -> CustomStatus<K::Fields> {
        CustomStatus {
            conditions: Vec::new(),
            observed_generation: self.generation,
            fields,
        }
    }
}

impl<K: CustomKind> Trimmed for Custom<K> {
    type Api = K;

    fn version(&self) -> Option<&Version> {
        Some(&self.metadata.version)
    }
}

impl<K: CustomKind> Object for Custom<K> {
    const PATCHING: Patching = Patching::Merge;

    type Status = CustomStatus<K::Fields>;

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn spec(&self) -> impl Serialize {
        &self.spec
    }

    fn status(&self) -> Self::Status {
        CustomStatus {
            conditions: Vec::new(),
            ..self.status.clone()
        }
    }

    fn conditions(&self) -> &[Condition] {
        &self.status.conditions
    }
}
