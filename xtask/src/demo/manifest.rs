//! The load balancers that the demo applies.

use std::fmt;

use anyhow::{Context, ensure};
use serde_json::{Value, json};
use trimtab_cli::manifest;
use trimtab_core::ObjectName;
use trimtab_testkit::Kube;

pub struct Manifest {
    pub namespace: String,
    pub name: String,
    pub object: Value,
}

pub fn load_balancers(services: Vec<manifest::Manifest>) -> anyhow::Result<Vec<Manifest>> {
    let mut all = Vec::new();
    for service in services
        .into_iter()
        .filter(|manifest| manifest.0["spec"]["type"] == "LoadBalancer")
    {
        let ObjectName { namespace, name } = service.name("default")?;
        all.push(Manifest {
            namespace,
            name,
            object: service.0,
        });
    }
    ensure!(
        !all.is_empty(),
        "the file holds no Service with `spec.type: LoadBalancer`"
    );
    Ok(all)
}

impl Manifest {
    pub fn path(&self) -> String {
        format!(
            "/api/v1/namespaces/{}/services/{}",
            self.namespace, self.name
        )
    }

    pub fn apply(&self, kube: &Kube) -> anyhow::Result<()> {
        let namespace =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}});
        kube.apply(
            &format!("/api/v1/namespaces/{}", self.namespace),
            &namespace,
        )?;
        kube.apply(&self.path(), &self.object)
            .with_context(|| format!("Kubernetes refuses {self}"))
            .map(drop)
    }
}

impl fmt::Display for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
