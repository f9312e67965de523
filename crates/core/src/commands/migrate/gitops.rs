//! Finds the tools that would undo a move, since they keep a Service as its manifest has it.

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use crate::text::quoted;

/// A tool, and the labels, annotations and field managers by which it is known.
struct Tool {
    name: &'static str,
    traces: &'static [&'static str],
    advice: &'static str,
}

const TOOLS: [Tool; 3] = [
    Tool {
        name: "Argo CD",
        traces: &[
            "argocd.argoproj.io/instance",
            "argocd.argoproj.io/tracking-id",
            "argocd-controller",
        ],
        advice: "turn automated sync off until the manifest is changed",
    },
    Tool {
        name: "Flux",
        traces: &[
            "kustomize.toolkit.fluxcd.io/name",
            "helm.toolkit.fluxcd.io/name",
        ],
        advice: "suspend its Kustomization or HelmRelease until the manifest is changed",
    },
    Tool {
        name: "Helm",
        traces: &["meta.helm.sh/release-name"],
        advice: "change the release's values before its next upgrade or rollback",
    },
];

pub(super) fn warnings(service: &Service) -> Vec<String> {
    let mut traces: Vec<&String> = service.labels().keys().collect();
    traces.extend(service.annotations().keys());
    let managers = service.managed_fields().iter();
    traces.extend(managers.filter_map(|entry| entry.manager.as_ref()));

    let mut warnings = Vec::new();
    for tool in TOOLS {
        if traces
            .iter()
            .any(|trace| tool.traces.contains(&trace.as_str()))
        {
            let Tool { name, advice, .. } = tool;
            warnings.push(format!(
                "{name} manages the Service, and would undo the move: {advice}"
            ));
        }
    }
    for owner in service.owner_references() {
        if owner.controller == Some(true) {
            warnings.push(format!(
                "the {} {} controls the Service, and may undo the move: pause its controller \
                 until it asks for the same",
                owner.kind,
                quoted(&owner.name)
            ));
        }
    }
    warnings
}
