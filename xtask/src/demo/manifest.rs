//! The Services in a file that a user gives.

use std::fmt;
use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use serde_json::{Value, json};
use trimtab_core::text::one_line;
use trimtab_testkit::Kube;

const LARGEST_FILE: u64 = 32 << 20;

pub struct Manifest {
    pub namespace: String,
    pub name: String,
    pub object: Value,
}

pub fn read(path: &Path) -> anyhow::Result<Vec<Manifest>> {
    let read = || {
        ensure!(path.metadata()?.len() <= LARGEST_FILE, "it is larger than 32 MiB");
        parse(&String::from_utf8(std::fs::read(path)?).context("it is not UTF-8")?)
    };
    read().with_context(|| format!("cannot use {}", path.display()))
}

/// YAML or JSON, with any number of documents and lists. Other kinds are passed over.
pub fn parse(text: &str) -> anyhow::Result<Vec<Manifest>> {
    let documents: Vec<Value> = serde_saphyr::from_multiple(text.trim_start_matches('\u{feff}'))
        .map_err(|error| {
            anyhow!("it is not YAML: {}", one_line(&error.without_snippet().to_string(), 300))
        })?;
    let objects = documents
        .into_iter()
        .flat_map(|it| it["items"].as_array().cloned().unwrap_or_else(|| vec![it]));
    let services =
        objects.filter(|it| it["kind"] == "Service" && it["spec"]["type"] == "LoadBalancer");
    let manifests: Vec<_> = services.map(Manifest::new).collect::<Result<_, _>>()?;
    ensure!(
        !manifests.is_empty(),
        "it holds no object with `kind: Service` and `spec.type: LoadBalancer`"
    );
    Ok(manifests)
}

impl Manifest {
    fn new(object: Value) -> anyhow::Result<Self> {
        let label = |field: &str, default: &str| {
            let text = object["metadata"][field].as_str().unwrap_or(default);
            let is_label =
                !text.is_empty() && text.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
            ensure!(
                is_label,
                "metadata.{field}: {text:?} is not allowed: use lower-case letters, digits and hyphens"
            );
            Ok(text.to_owned())
        };
        for (key, value) in object["metadata"]["annotations"].as_object().into_iter().flatten() {
            ensure!(
                value.is_string(),
                "the annotation {key:?}: {value} is not text: put it in quotes"
            );
        }
        Ok(Self { namespace: label("namespace", "default")?, name: label("name", "")?, object })
    }

    pub fn path(&self) -> String {
        format!("/api/v1/namespaces/{}/services/{}", self.namespace, self.name)
    }

    pub fn apply(&self, kube: &Kube) -> anyhow::Result<()> {
        let namespace =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}});
        kube.apply(&format!("/api/v1/namespaces/{}", self.namespace), &namespace)?;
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
