//! What the engine needs of an object in order to serve it.

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::Resource;
use serde::Serialize;

use super::cache::Trimmed;
use super::metadata::Metadata;
use crate::model::identity::Digest;
use crate::model::network::Address;

/// The version of the serialisation that a request's digest is made from.
const REQUEST_FORMAT: u32 = 1;

/// A namespaced object that a [`Reconciler`](crate::Reconciler) can serve.
pub trait Object: Trimmed {
    /// How its kind is patched.
    const PATCHING: Patching;

    /// The fields of its status that trimtab writes, apart from the conditions.
    type Status: Serialize + PartialEq + Send + Sync;

    /// Its metadata.
    fn metadata(&self) -> &Metadata;

    /// What its user asks for, apart from annotations.
    fn spec(&self) -> impl Serialize;

    /// Its status as it is now.
    fn status(&self) -> Self::Status;

    /// Its conditions. Under [`Patching::Merge`] these must include the conditions of others.
    fn conditions(&self) -> &[Condition];

    /// The addresses in its status.
    fn shown_addresses(&self) -> Vec<Address> {
        Vec::new()
    }

    /// The condition of this type.
    fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions()
            .iter()
            .find(|condition| condition.type_ == kind)
    }

    /// Changes exactly when the user asks for something else, whatever controllers write.
    fn request_digest(&self) -> Digest {
        let metadata = self.metadata();
        let request = (
            REQUEST_FORMAT,
            &metadata.uid,
            metadata.is_deleting,
            metadata.user_annotations(),
            self.spec(),
        );
        Digest::of(&serde_json::to_string(&request).unwrap_or_default())
    }

    /// How an event refers to it.
    fn reference(&self) -> ObjectReference {
        let metadata = self.metadata();
        ObjectReference {
            api_version: Some(Self::Api::api_version(&()).into_owned()),
            kind: Some(Self::Api::kind(&()).into_owned()),
            namespace: Some(metadata.name.namespace.clone()),
            name: Some(metadata.name.name.clone()),
            uid: Some(metadata.uid.clone()),
            ..ObjectReference::default()
        }
    }
}

/// The kind of patch that a kind of object takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patching {
    /// A built-in kind merges lists by key, and its `/status` takes metadata too.
    Strategic,
    /// A custom resource replaces lists whole, and needs one patch each for metadata and status.
    Merge,
}
