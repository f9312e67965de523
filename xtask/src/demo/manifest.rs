//! The load balancers that the demo applies.

use std::path::Path;

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::Service;
use serde_json::{Value, json};
use trimtab_core::ObjectName;
use trimtab_testkit::Kube;

/// A Service of type LoadBalancer from the user's file.
pub struct Manifest {
    pub name: ObjectName,
    object: Value,
}

/// Reads a file's load balancers. Its other objects are passed over.
pub fn read_load_balancers(file: &Path) -> anyhow::Result<Vec<Manifest>> {
    let mut manifests = Vec::new();
    for manifest in trimtab_cli::manifest::read(file)? {
        if manifest.kind() == "Service" && manifest.0["spec"]["type"] == "LoadBalancer" {
            manifests.push(Manifest {
                name: manifest.name("default")?,
                object: manifest.0,
            });
        }
    }
    ensure!(
        !manifests.is_empty(),
        "{} holds no Service with `spec.type: LoadBalancer`",
        file.display()
    );
    Ok(manifests)
}

impl Manifest {
    pub fn class(&self) -> Option<&str> {
        self.object["spec"]["loadBalancerClass"].as_str()
    }

    pub fn path(&self) -> String {
        format!("{}/services/{}", self.namespace_path(), self.name.name)
    }

    fn namespace_path(&self) -> String {
        format!("/api/v1/namespaces/{}", self.name.namespace)
    }

    /// Applies the Service, and its namespace before it.
    pub fn apply(&self, kube: &Kube) -> anyhow::Result<()> {
        let namespace = json!({
            "apiVersion": "v1",
            "kind": "Namespace",
            "metadata": {"name": self.name.namespace},
        });
        kube.apply(&self.namespace_path(), &namespace)?;
        kube.apply(&self.path(), &self.object)
            .with_context(|| format!("Kubernetes refuses {}", self.name))?;
        Ok(())
    }

    /// Returns the Service as the cluster has it now.
    pub fn get(&self, kube: &Kube) -> anyhow::Result<Service> {
        let object = kube.get(&self.path());
        let object = object.with_context(|| format!("{} is gone", self.name))?;
        Ok(serde_json::from_value(object)?)
    }

    /// Returns trimtab's events on the Service, oldest first.
    pub fn events(&self, kube: &Kube) -> Vec<String> {
        kube.events(&self.name.namespace, &self.name.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(yaml: &str) -> anyhow::Result<Vec<Manifest>> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, yaml)?;
        read_load_balancers(file.path())
    }

    #[test]
    fn only_services_of_type_load_balancer_are_taken() {
        let others = "
apiVersion: trimtab.dev/v1alpha1
kind: GatewayParameters
metadata: {name: parameters}
spec: {type: LoadBalancer}
---
apiVersion: v1
kind: Service
metadata: {name: inner}
";
        for yaml in ["", others] {
            let error = read(yaml).err().unwrap();
            assert!(error.to_string().contains("holds no Service"), "{error}");
        }

        let web =
            "{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: LoadBalancer}}";
        let manifests = read(&format!("{others}---\n{web}")).unwrap();
        assert_eq!(manifests.len(), 1);
        assert_eq!(manifests[0].name, ObjectName::new("default", "web"));
    }
}
