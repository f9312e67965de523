use std::time::SystemTime;

use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use serde_json::{Value, json};

use crate::cluster::service::{Author, author};
use crate::identity::{Digest, ObjectName};

#[derive(Clone, Copy, Debug)]
pub struct Kind {
    pub group: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
}

impl Kind {
    pub const SERVICE: Self = Self {
        group: "",
        version: "v1",
        kind: "Service",
        plural: "services",
    };

    pub(crate) fn resource(self) -> ApiResource {
        ApiResource::from_gvk_with_plural(
            &GroupVersionKind::gvk(self.group, self.version, self.kind),
            self.plural,
        )
    }
}

/// A namespaced Kubernetes object of any kind.
#[derive(Clone, Debug)]
pub struct Object(pub(super) DynamicObject);

impl Object {
    pub fn name(&self) -> ObjectName {
        let meta = &self.0.metadata;
        ObjectName {
            namespace: meta.namespace.clone().unwrap_or_default(),
            name: meta.name.clone().unwrap_or_default(),
        }
    }

    pub fn uid(&self) -> &str {
        self.0.metadata.uid.as_deref().unwrap_or_default()
    }

    pub fn generation(&self) -> Option<i64> {
        self.0.metadata.generation
    }

    pub fn created(&self) -> Option<SystemTime> {
        self.0
            .metadata
            .creation_timestamp
            .as_ref()
            .map(|time| time.0.into())
    }

    pub fn is_deleting(&self) -> bool {
        self.0.metadata.deletion_timestamp.is_some()
    }

    /// Everything but the metadata: `spec`, `status` and the like.
    pub fn content(&self) -> &Value {
        &self.0.data
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.0
            .metadata
            .labels
            .as_ref()?
            .get(key)
            .map(String::as_str)
    }

    pub fn annotation_keys(&self) -> impl Iterator<Item = &str> {
        self.0
            .metadata
            .annotations
            .iter()
            .flatten()
            .map(|(key, _)| key.as_str())
    }

    /// Without the spaces and byte-order mark around it. An empty one counts as absent.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        let value = self.0.metadata.annotations.as_ref()?.get(key)?;
        Some(value.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}'))
            .filter(|value| !value.is_empty())
    }

    /// Whether trimtab, and nobody else, wrote the annotation.
    pub fn is_our_annotation(&self, key: &str) -> bool {
        author(
            key,
            self.0
                .metadata
                .managed_fields
                .as_deref()
                .unwrap_or_default(),
            &[],
        ) == Author::Controller
    }

    pub fn condition(&self, kind: &str) -> Option<&Value> {
        self.conditions()
            .iter()
            .find(|condition| condition["type"] == kind)
    }

    pub(super) fn conditions(&self) -> &[Value] {
        self.0.data["status"]["conditions"]
            .as_array()
            .map_or(&[], Vec::as_slice)
    }

    pub(super) fn finalizers(&self) -> &[String] {
        self.0.metadata.finalizers.as_deref().unwrap_or_default()
    }

    /// Changes exactly when a pass might come out differently, so a write to the status starts none.
    pub(super) fn fingerprint(&self) -> Digest {
        let meta = &self.0.metadata;
        Digest::of(
            &json!([
                meta.uid,
                self.is_deleting(),
                meta.finalizers,
                meta.annotations,
                self.0.data["spec"]
            ])
            .to_string(),
        )
    }
}
