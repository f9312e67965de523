//! The objects' fields, named as Config Connector names them. The CRDs are generated from these.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use trimtab_core::companion::Kind;

const GROUP: &str = "gcp.trimtab.dev";
pub(crate) const BACKEND_SERVICE: Kind = Kind {
    group: GROUP,
    version: "v1alpha1",
    kind: "BackendService",
    plural: "backendservices",
};
pub(super) const POLICY: Kind = Kind {
    group: GROUP,
    version: "v1alpha1",
    kind: "ClientTLSPolicy",
    plural: "clienttlspolicies",
};

const NAME: &str = "^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$";

/// Where a resource is. None of it can change.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Place {
    /// `global`, or a region.
    #[schemars(pattern(NAME))]
    pub(super) location: String,
    /// The name in the cloud. By default the object's name.
    #[serde(rename = "resourceID")]
    #[schemars(pattern(r"^[A-Za-z][-_A-Za-z0-9]{0,62}$"))]
    pub(super) resource_id: Option<String>,
    /// By default the controller's project.
    pub(super) project_ref: Option<ProjectReference>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub(super) struct ProjectReference {
    /// The project's ID, with or without `projects/`.
    #[schemars(pattern(r"^(projects/)?[a-z][-.:a-z0-9]*$"), length(max = 100))]
    pub(super) external: String,
}

/// A field that is left out is left alone in the cloud. So are the backends.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct BackendServiceSpec {
    #[serde(flatten)]
    pub(super) place: Place,
    #[schemars(length(max = 1024))]
    pub(super) description: Option<String>,
    #[schemars(extend("enum" = ["EXTERNAL", "EXTERNAL_MANAGED", "INTERNAL", "INTERNAL_MANAGED", "INTERNAL_SELF_MANAGED"]))]
    pub(super) load_balancing_scheme: Option<String>,
    #[schemars(extend("enum" = ["GRPC", "H2C", "HTTP", "HTTP2", "HTTPS", "SSL", "TCP", "UDP", "UNSPECIFIED"]))]
    pub(super) protocol: Option<String>,
    pub(super) port_name: Option<String>,
    #[schemars(range(min = 1))]
    pub(super) timeout_sec: Option<i32>,
    pub(super) session_affinity: Option<String>,
    #[schemars(range(min = 0))]
    pub(super) affinity_cookie_ttl_sec: Option<i32>,
    #[schemars(range(min = 0, max = 3600))]
    pub(super) connection_draining_timeout_sec: Option<i32>,
    pub(super) locality_lb_policy: Option<String>,
    /// Needed before any endpoint group can be attached.
    #[schemars(length(max = 1))]
    pub(super) health_checks: Option<Vec<HealthCheck>>,
    pub(super) security_settings: Option<SecuritySettings>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct HealthCheck {
    pub(super) health_check_ref: ExternalReference,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub(super) struct ExternalReference {
    /// The resource's URL, or its path from `projects/` on.
    pub(super) external: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct SecuritySettings {
    /// Without one, traffic to the backends is not encrypted.
    #[serde(rename = "clientTLSPolicyRef")]
    pub(super) client_tls_policy_ref: Option<PolicyReference>,
    pub(super) subject_alt_names: Option<Vec<String>>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{"rule": "has(self.name) != has(self.external)", "message": "give either name or external"}]))]
pub(super) struct PolicyReference {
    /// A ClientTLSPolicy object.
    #[schemars(pattern(r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub(super) name: Option<String>,
    /// By default this object's namespace.
    #[schemars(pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub(super) namespace: Option<String>,
    /// A policy's resource name, which is sent as it is.
    pub(super) external: Option<String>,
}

/// A field that is left out is cleared in the cloud.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct PolicySpec {
    #[serde(flatten)]
    pub(super) place: Place,
    #[schemars(length(max = 1024))]
    pub(super) description: Option<String>,
    /// The server name to present.
    pub(super) sni: Option<String>,
    /// For mutual TLS.
    pub(super) client_certificate: Option<CertificateSource>,
    /// Without one, the server is not checked.
    pub(super) server_validation_ca: Option<Vec<CertificateSource>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.certificateProviderInstance) != has(self.grpcEndpoint)",
    "message": "give either certificateProviderInstance or grpcEndpoint",
}]))]
pub(super) struct CertificateSource {
    #[serde(skip_serializing_if = "Option::is_none")]
    certificate_provider_instance: Option<ProviderInstance>,
    #[serde(skip_serializing_if = "Option::is_none")]
    grpc_endpoint: Option<GrpcEndpoint>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ProviderInstance {
    plugin_instance: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct GrpcEndpoint {
    target_uri: String,
}

#[derive(Debug, Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct BackendServiceStatus {
    pub(super) fingerprint: Option<String>,
    /// A number, or a string where it does not fit into 63 bits.
    #[schemars(schema_with = "integer_or_string")]
    pub(super) generated_id: serde_json::Value,
    pub(super) self_link: Option<String>,
    pub(super) creation_timestamp: Option<String>,
}

fn integer_or_string(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"x-kubernetes-int-or-string": true})
}

#[derive(Debug, Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct PolicyStatus {
    pub(super) create_time: Option<String>,
    pub(super) update_time: Option<String>,
}
