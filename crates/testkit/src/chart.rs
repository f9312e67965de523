//! The Helm chart, installed for real.

use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::{Cluster, Outcome, tools};

pub(crate) const NAMESPACE: &str = "trimtab-system";

pub(crate) fn directory() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/chart"))
}

impl Cluster {
    /// Runs helm on this cluster, and on no other.
    pub(crate) fn helm(&self, arguments: &[&str]) -> Outcome {
        let mut helm =
            Command::new(tools::find("helm").expect("helm: `cargo xtask test` installs it"));
        helm.env_clear()
            .env("HOME", self.kubeconfig().with_file_name("helm"))
            .env("KUBECONFIG", self.kubeconfig());
        Outcome::of(helm.args(arguments).arg(directory()))
    }

    /// Installs the release `trimtab`, and returns a token of its ServiceAccount.
    pub(crate) fn install_chart(&self, values: &str) -> String {
        self.helm(&[
            "install",
            "--create-namespace",
            "--namespace",
            NAMESPACE,
            "--set",
            values,
            "trimtab",
        ])
        .expect(0);
        let tokens = format!("/api/v1/namespaces/{NAMESPACE}/serviceaccounts/trimtab/token");
        let request = json!({"spec": {"expirationSeconds": 86_400}});
        self.kube.create(&tokens, &request)["status"]["token"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    /// Gives the ServiceAccount the rights that it has in its own namespace in another one too.
    pub(crate) fn extend_chart_to(&self, namespace: &str) {
        for kind in ["roles", "rolebindings"] {
            let collection = |namespace| {
                format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{namespace}/{kind}")
            };
            let mut object = self
                .kube
                .get(&format!("{}/trimtab", collection(NAMESPACE)))
                .unwrap();
            object["metadata"] = json!({"name": "trimtab"});
            self.kube.create(&collection(namespace), &object);
        }
    }
}
