//! The CRDs and the plain manifests in `deploy/`.

use anyhow::Context;

use super::file::GeneratedFile;
use crate::chart::{self, NAMESPACE};
use crate::cloud::Cloud;

/// Each CRD is written for `kubectl apply`, and again for the chart, which can read only its own
/// directory.
const CRD_DIRECTORIES: [&str; 2] = ["deploy/crds", "deploy/chart/files/crds"];

pub fn crds() -> anyhow::Result<Vec<GeneratedFile>> {
    let mut definitions = Vec::from(trimtab_provider_gcp::custom_resource_definitions());
    definitions.push(trimtab_gateway::custom_resource_definition());
    let mut files = Vec::new();
    for definition in definitions {
        let name = definition.metadata.name.as_deref();
        let name = name.context("a CRD has no name")?;
        let yaml = serde_saphyr::to_string(&definition)?;
        for directory in CRD_DIRECTORIES {
            let path = format!("{directory}/{name}.yaml");
            files.push(GeneratedFile::yaml(&path, &yaml));
        }
    }
    Ok(files)
}

/// Renders the chart with its defaults, for kustomize.
pub fn manifests() -> anyhow::Result<Vec<GeneratedFile>> {
    let namespace = format!(
        "apiVersion: v1
kind: Namespace
metadata:
  name: {NAMESPACE}
  labels:
    pod-security.kubernetes.io/enforce: restricted
"
    );
    let policy_flags = [
        "--api-versions=admissionregistration.k8s.io/v1/MutatingAdmissionPolicy",
        "--show-only=templates/safe-rollouts.yaml",
    ];
    let mut files = Vec::new();
    for cloud in Cloud::ALL {
        let directory = format!("deploy/manifests/{}", cloud.name());
        let controller = namespace.clone() + &render(cloud, &[])?;
        let path = format!("{directory}/trimtab.yaml");
        files.push(GeneratedFile::yaml(&path, &controller));

        // The policy has a file of its own, since a server without its API would refuse it.
        let policy = render(cloud, &policy_flags)?;
        let path = format!("{directory}/safe-rollouts.yaml");
        files.push(GeneratedFile::yaml(&path, &policy));
    }
    Ok(files)
}

/// Blank lines are dropped, because versions of helm differ in them.
fn render(cloud: Cloud, flags: &[&str]) -> anyhow::Result<String> {
    let yaml = chart::render(cloud, flags)?;
    let lines = yaml.lines().filter(|line| !line.trim().is_empty());
    Ok(lines.map(|line| format!("{line}\n")).collect())
}
