//! The custom resources, as tests write and read them.

use std::sync::Arc;

use trimtab_simulator_gcp::PROJECT;
use trimtab_testkit::{Cluster, Service, Value, eventually, eventually_eq, json};

use crate::cloud::{TestContext, text};
use crate::mesh::{CHECK, global, live};

const API: &str = "/apis/gcp.trimtab.dev/v1alpha1";

#[derive(Clone, Copy)]
pub struct Kind {
    name: &'static str,
    plural: &'static str,
}

pub const BACKEND: Kind = Kind {
    name: "BackendService",
    plural: "backendservices",
};
pub const POLICY: Kind = Kind {
    name: "ClientTLSPolicy",
    plural: "clienttlspolicies",
};
pub const HEALTH_CHECK: Kind = Kind {
    name: "HealthCheck",
    plural: "healthchecks",
};
const KINDS: [Kind; 3] = [BACKEND, POLICY, HEALTH_CHECK];

/// Removes all objects when it is dropped, since the next case's controller would serve them.
pub struct Cleanup(Arc<Cluster>);

impl Drop for Cleanup {
    fn drop(&mut self) {
        let kube = &self.0.kube;
        for Kind { plural, .. } in KINDS {
            for object in kube.list(&format!("{API}/{plural}")) {
                let namespace = text(&object["metadata"]["namespace"]);
                let name = text(&object["metadata"]["name"]);
                let path = format!("{API}/namespaces/{namespace}/{plural}/{name}");
                kube.delete(&path);
                kube.merge(&path, &json!({"metadata": {"finalizers": null}}));
            }
        }
    }
}

/// Installs the CRDs that are shipped, and makes the health check [`CHECK`].
#[must_use]
pub fn install(test: &TestContext) -> Cleanup {
    let kube = &test.cluster.kube;
    for Kind { plural, .. } in KINDS {
        let name = format!("{plural}.gcp.trimtab.dev");
        let file = format!(
            "{}/../../../deploy/crds/{name}.yaml",
            env!("CARGO_MANIFEST_DIR")
        );
        let definition = serde_saphyr::from_str(&std::fs::read_to_string(file).unwrap()).unwrap();
        let path = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}");
        kube.apply(&path, &definition).unwrap();
        eventually_eq(|| kube.get(&format!("{API}/{plural}")).is_some(), true);
    }
    test.cloud.put(CHECK, json!({"type": "HTTP"}));
    Cleanup(Arc::clone(&test.cluster))
}

impl Kind {
    pub fn path(self, test: &TestContext, name: &str) -> String {
        format!("{API}/namespaces/{}/{}/{name}", test.namespace, self.plural)
    }

    pub fn object(self, name: &str, spec: Value) -> Value {
        json!({
            "apiVersion": "gcp.trimtab.dev/v1alpha1",
            "kind": self.name,
            "metadata": {"name": name},
            "spec": spec,
        })
    }

    /// Returns the server's refusal, if there is one.
    pub fn try_apply(self, test: &TestContext, name: &str, spec: Value) -> Option<String> {
        let object = self.object(name, spec);
        let applied = test.cluster.kube.apply(&self.path(test, name), &object);
        applied.err().map(|refusal| refusal.to_string())
    }

    #[track_caller]
    pub fn apply(self, test: &TestContext, name: &str, spec: Value) {
        assert_eq!(self.try_apply(test, name, spec), None);
    }

    /// Applies the object, and waits until it is up to date.
    #[track_caller]
    pub fn provision(self, test: &TestContext, name: &str, spec: Value) -> Service {
        self.apply(test, name, spec);
        self.await_reason(test, name, "UpToDate")
    }

    pub fn annotate(self, test: &TestContext, name: &str, annotations: Value) {
        let patch = json!({"metadata": {"annotations": annotations}});
        test.cluster.kube.merge(&self.path(test, name), &patch);
    }

    #[track_caller]
    pub fn await_reason(self, test: &TestContext, name: &str, reason: &str) -> Service {
        self.await_problem(test, name, reason, &[])
    }

    /// Waits for this reason on the current generation, and a message with all of `parts`.
    #[track_caller]
    pub fn await_problem(
        self,
        test: &TestContext,
        name: &str,
        reason: &str,
        parts: &[&str],
    ) -> Service {
        eventually(|| {
            let object = Service(test.cluster.kube.get(&self.path(test, name)).unwrap());
            let status = &object.0["status"];
            let is_current = status["observedGeneration"] == object.0["metadata"]["generation"];
            let says_it = parts.iter().all(|part| object.message().contains(part));
            if is_current && says_it && object.condition("Ready", "reason") == reason {
                Ok(object)
            } else {
                Err(status.to_string())
            }
        })
    }

    pub fn delete(self, test: &TestContext, name: &str) {
        test.cluster.kube.delete(&self.path(test, name));
    }

    /// Deletes the object, and waits until it is gone.
    #[track_caller]
    pub fn remove(self, test: &TestContext, name: &str) {
        self.delete(test, name);
        eventually_eq(|| test.cluster.kube.get(&self.path(test, name)), None);
    }
}

/// A backend service for a mesh, with no policy.
pub fn plain_spec() -> Value {
    json!({
        "location": "global",
        "loadBalancingScheme": "INTERNAL_SELF_MANAGED",
        "timeoutSec": 10,
        "connectionDrainingTimeoutSec": 0,
        "healthChecks": [{"healthCheckRef": {"external": CHECK}}],
    })
}

pub fn mesh_spec(policy: Value) -> Value {
    let mut spec = plain_spec();
    spec["securitySettings"] = json!({
        "clientTLSPolicyRef": policy,
        "subjectAltNames": ["spiffe://example.com/ns/test/sa/web"],
    });
    spec
}

pub fn policy_spec(location: &str) -> Value {
    let provider = json!({"pluginInstance": "google_cloud_private_spiffe"});
    let source = json!({"certificateProviderInstance": provider});
    json!({"location": location, "clientCertificate": source, "serverValidationCa": [source]})
}

pub fn policy_path(name: &str) -> String {
    format!("projects/{PROJECT}/locations/global/clientTlsPolicies/{name}")
}

pub fn policies(test: &TestContext) -> Vec<Value> {
    let api = &test.cloud.api;
    api.with(|project| project.policies.values().cloned().collect())
}

/// The policy that a global backend service has.
pub fn policy_of(test: &TestContext, name: &str) -> String {
    text(&live(test, &global(name))["securitySettings"]["clientTlsPolicy"])
}
