//! The kind `ClientTLSPolicy`.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use trimtab_core::{CustomKind, CustomStatus};

use super::common::{Place, Placed};

/// A field that is left out is cleared in the cloud.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "gcp.trimtab.dev", version = "v1alpha1", namespaced)]
#[kube(
    kind = "ClientTLSPolicy",
    plural = "clienttlspolicies",
    status = "Status"
)]
#[kube(schema = "disabled", derive = "PartialEq")]
#[serde(rename_all = "camelCase")]
pub(crate) struct PolicySpec {
    #[serde(flatten)]
    place: Place,
    #[serde(flatten)]
    pub(crate) tls: Tls,
}

type Status = CustomStatus<PolicyStatus>;

impl CustomKind for ClientTLSPolicy {
    type Fields = PolicyStatus;
}

impl Placed for ClientTLSPolicy {
    const COLLECTION: &'static str = "clientTlsPolicies";

    fn place(spec: &Self::Spec) -> &Place {
        &spec.place
    }

    fn scope(location: &str) -> String {
        format!("locations/{location}")
    }
}

/// The fields that go to the API just as they are given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Tls {
    #[schemars(length(max = 1024))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) description: Option<String>,
    /// The server name to present.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) sni: Option<String>,
    /// For mutual TLS.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) client_certificate: Option<CertificateSource>,
    /// Without one, the server is not checked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) server_validation_ca: Option<Vec<CertificateSource>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.certificateProviderInstance) != has(self.grpcEndpoint)",
    "message": "give either certificateProviderInstance or grpcEndpoint",
}]))]
pub(crate) struct CertificateSource {
    #[serde(skip_serializing_if = "Option::is_none")]
    certificate_provider_instance: Option<ProviderInstance>,
    #[serde(skip_serializing_if = "Option::is_none")]
    grpc_endpoint: Option<GrpcEndpoint>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ProviderInstance {
    plugin_instance: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct GrpcEndpoint {
    target_uri: String,
}

impl std::fmt::Display for CertificateSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (&self.certificate_provider_instance, &self.grpc_endpoint) {
            (Some(provider), _) => write!(f, "provider {}", provider.plugin_instance),
            (None, Some(endpoint)) => write!(f, "endpoint {}", endpoint.target_uri),
            (None, None) => f.write_str("an unknown kind of source"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PolicyStatus {
    pub(crate) create_time: Option<String>,
    pub(crate) update_time: Option<String>,
}
