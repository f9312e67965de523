//! Installs the Helm chart, so that the controller is tested with the rights that it ships with.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::{Cluster, Outcome, tools};

pub(crate) const NAMESPACE: &str = "trimtab-system";
/// The name of the release, and so of its account and its roles.
const RELEASE: &str = "trimtab";

pub(crate) fn directory() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/chart"))
}

impl Cluster {
    /// Runs helm with the chart on this cluster, and on no other.
    pub(crate) fn helm(&self, arguments: &[&str]) -> Outcome {
        let program = tools::find("helm").expect("helm: `cargo xtask test` installs it");
        let mut helm = Command::new(program);
        helm.env_clear()
            .env("HOME", self.kubeconfig().with_file_name("helm"))
            .env("KUBECONFIG", self.kubeconfig());
        Outcome::of(helm.args(arguments).arg(directory()))
    }

    /// Installs the chart, and returns a token of its ServiceAccount.
    pub(crate) fn install_chart(&self, values: &str) -> String {
        let namespace = format!("--namespace={NAMESPACE}");
        let values = format!("--set={values}");
        let arguments = [
            "install",
            "--create-namespace",
            &namespace,
            &values,
            RELEASE,
        ];
        self.helm(&arguments).expect(0);

        let tokens = format!("/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{RELEASE}/token");
        let request = json!({"spec": {"expirationSeconds": 86_400}});
        let issued = self.kube.create(&tokens, &request);
        issued["status"]["token"].as_str().unwrap().to_owned()
    }

    /// Gives the ServiceAccount the rights that the chart has with `gateway.enabled`.
    pub(crate) fn grant_gateway_rights(&self, values: &str) {
        let name = format!("{RELEASE}-gateways");
        let rbac = "/apis/rbac.authorization.k8s.io/v1";
        if self
            .kube
            .get(&format!("{rbac}/clusterroles/{name}"))
            .is_some()
        {
            return;
        }
        let namespace = format!("--namespace={NAMESPACE}");
        let values = format!("--set={values},gateway.enabled=true");
        let yaml = self
            .helm(&["template", &namespace, &values, RELEASE])
            .expect(0);
        let objects: Vec<Value> = serde_saphyr::from_multiple(&yaml).unwrap();
        let renamed = |kind: &str| {
            let object = objects.iter().find(|object| object["kind"] == kind);
            let mut object = object.unwrap().clone();
            object["metadata"] = json!({"name": name});
            object
        };
        self.kube
            .create(&format!("{rbac}/clusterroles"), &renamed("ClusterRole"));
        let mut binding = renamed("ClusterRoleBinding");
        binding["roleRef"]["name"] = json!(name);
        self.kube
            .create(&format!("{rbac}/clusterrolebindings"), &binding);
    }

    /// Gives the ServiceAccount the rights that it has in its own namespace in another one too.
    pub(crate) fn extend_chart_to(&self, namespace: &str) {
        let namespaces = "/apis/rbac.authorization.k8s.io/v1/namespaces";
        for kind in ["roles", "rolebindings"] {
            let original = format!("{namespaces}/{NAMESPACE}/{kind}/{RELEASE}");
            let mut copy = self.kube.get(&original).unwrap();
            copy["metadata"] = json!({"name": RELEASE});
            let collection = format!("{namespaces}/{namespace}/{kind}");
            self.kube.create(&collection, &copy);
        }
    }
}
