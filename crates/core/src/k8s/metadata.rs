//! The metadata of an object that trimtab serves, and who has written each annotation.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, ObjectMeta};
use serde::Deserialize;

use super::{FIELD_MANAGER, GATEWAY_MANAGER};
use crate::model::identity::ObjectName;

/// Where `kubectl apply` keeps the manifest that it last applied.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// What the engine needs to know of any object.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Metadata {
    /// Its namespace and name.
    pub name: ObjectName,
    /// It changes when the object is created again.
    pub uid: String,
    /// Whether its deletion has begun.
    pub is_deleting: bool,
    /// All of its finalizers.
    pub finalizers: Vec<String>,
    /// The annotations that trimtab reads or writes.
    pub annotations: BTreeMap<String, Annotated>,
    pub(crate) version: Version,
}

/// A `resourceVersion`. It is no part of an object's content, so all versions compare equal.
#[derive(Clone, Debug, Default, Eq)]
pub struct Version(pub(crate) String);

impl PartialEq for Version {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Version {
    /// Kubernetes writes the versions of one kind as growing numbers.
    pub(crate) fn is_older_than(&self, other: &Self) -> bool {
        (self.0.len(), &self.0) < (other.0.len(), &other.0)
    }
}

/// An annotation's value, and who has written it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Annotated {
    /// The value, without the spaces and byte-order mark around it.
    pub value: String,
    /// Who has written it.
    pub author: Author,
}

/// Who has written an annotation, by its field managers.
///
/// This tells input from output. Users can choose their field manager, so it proves nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Author {
    /// A person, or a tool of theirs.
    User,
    /// A person, by way of a Gateway. Overwriting it would start a fight with that Gateway.
    Gateway,
    /// trimtab, and nobody else.
    Trimtab,
    /// The vendor's controller, perhaps together with trimtab.
    Vendor,
}

impl Author {
    /// Whether the annotation asks for something, and is not just a controller's output.
    pub fn is_user(self) -> bool {
        matches!(self, Self::User | Self::Gateway)
    }
}

/// Picks the annotations and conditions that are worth keeping.
pub struct MetadataFilter {
    /// Whether an annotation of this key is read or written.
    pub keeps_annotation: fn(&str) -> bool,
    /// Whether a condition of this type is trimtab's.
    pub keeps_condition: fn(&str) -> bool,
    /// A field manager is the vendor's controller if its name contains one of these.
    pub vendor_managers: &'static [&'static str],
}

impl Metadata {
    pub(crate) fn from_api(metadata: ObjectMeta, filter: &MetadataFilter) -> Self {
        let managers = metadata.managed_fields.unwrap_or_default();
        let mut all = metadata.annotations.unwrap_or_default();
        let last_applied = all.remove(LAST_APPLIED);
        all.retain(|key, _| (filter.keeps_annotation)(key));

        let mut annotations = BTreeMap::new();
        for (key, value) in all {
            let value = value.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
            let annotated = Annotated {
                value: value.to_owned(),
                author: author(&key, &managers, filter.vendor_managers),
            };
            annotations.insert(key, annotated);
        }
        if let Some(manifest) = last_applied.filter(|_| !annotations.is_empty()) {
            credit_applied_values(&mut annotations, &manifest);
        }

        Self {
            name: ObjectName::new(
                metadata.namespace.unwrap_or_default(),
                metadata.name.unwrap_or_default(),
            ),
            uid: metadata.uid.unwrap_or_default(),
            is_deleting: metadata.deletion_timestamp.is_some(),
            finalizers: metadata.finalizers.unwrap_or_default(),
            annotations,
            version: Version(metadata.resource_version.unwrap_or_default()),
        }
    }

    /// An annotation, whoever has written it. An empty one counts as absent.
    pub fn annotation(&self, key: &str) -> Option<&Annotated> {
        self.annotations
            .get(key)
            .filter(|annotated| !annotated.value.is_empty())
    }

    /// The value of an [`annotation`](Self::annotation).
    pub fn value(&self, key: &str) -> Option<&str> {
        self.annotation(key)
            .map(|annotated| annotated.value.as_str())
    }

    /// Whether it has a finalizer of this name.
    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == name)
    }

    /// The keys and values that users have written.
    pub(crate) fn user_annotations(&self) -> BTreeMap<&str, &str> {
        self.annotations
            .iter()
            .filter(|(_, annotated)| annotated.author.is_user())
            .map(|(key, annotated)| (key.as_str(), annotated.value.as_str()))
            .collect()
    }
}

fn author(key: &str, entries: &[ManagedFieldsEntry], vendor_managers: &[&str]) -> Author {
    let field = format!("f:{key}");
    let manages_it = |entry: &&ManagedFieldsEntry| {
        let Some(fields) = &entry.fields_v1 else {
            return false;
        };
        fields.0["f:metadata"]["f:annotations"]
            .get(&field)
            .is_some()
    };
    let managers: Vec<&str> = entries
        .iter()
        .filter(manages_it)
        .map(|entry| entry.manager.as_deref().unwrap_or_default())
        .collect();
    let is_trimtab = |manager: &&str| *manager == FIELD_MANAGER;
    let is_vendor = |manager: &&str| vendor_managers.iter().any(|part| manager.contains(part));

    if managers.contains(&GATEWAY_MANAGER) {
        Author::Gateway
    } else if managers.is_empty() {
        Author::User
    } else if managers.iter().all(is_trimtab) {
        Author::Trimtab
    } else if managers
        .iter()
        .all(|manager| is_trimtab(manager) || is_vendor(manager))
    {
        Author::Vendor
    } else {
        Author::User
    }
}

/// `kubectl apply` does not send a value that the object has already, so the field managers miss
/// that a user has come to ask for it. The applied manifest shows it.
fn credit_applied_values(annotations: &mut BTreeMap<String, Annotated>, manifest: &str) {
    #[derive(Deserialize)]
    struct Manifest {
        metadata: ManifestMetadata,
    }
    #[derive(Deserialize)]
    struct ManifestMetadata {
        annotations: BTreeMap<String, Option<String>>,
    }

    let Ok(manifest) = serde_json::from_str::<Manifest>(manifest) else {
        return;
    };
    for (key, applied) in manifest.metadata.annotations {
        if let Some(annotated) = annotations.get_mut(&key)
            && !annotated.author.is_user()
            && applied.is_some_and(|value| value.trim().eq_ignore_ascii_case(&annotated.value))
        {
            annotated.author = Author::User;
        }
    }
}
