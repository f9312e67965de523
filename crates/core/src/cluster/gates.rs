//! The pods that wait for a load balancer to find them healthy. No other pod is kept.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;

use crate::identity::ObjectName;

/// By the pod's namespace and name.
pub(crate) type Gates = BTreeMap<ObjectName, Waiting>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Waiting {
    pub(crate) uid: String,
    pub(crate) gates: Vec<String>,
}

/// The pod's name, and its closed gates with one of these prefixes if its containers are ready.
pub(crate) fn waiting(pod: Pod, prefixes: &[&str]) -> (ObjectName, Option<Waiting>) {
    let conditions = pod
        .status
        .and_then(|status| status.conditions)
        .unwrap_or_default();
    let holds = |kind: &str| {
        conditions
            .iter()
            .any(|it| it.type_ == kind && it.status == "True")
    };
    let gates = pod
        .spec
        .and_then(|spec| spec.readiness_gates)
        .into_iter()
        .flatten();
    let gates: Vec<_> = gates
        .map(|gate| gate.condition_type)
        .filter(|gate| prefixes.iter().any(|prefix| gate.starts_with(prefix)) && !holds(gate))
        .collect();
    let name = ObjectName {
        namespace: pod.metadata.namespace.unwrap_or_default(),
        name: pod.metadata.name.unwrap_or_default(),
    };
    let uid = pod.metadata.uid.unwrap_or_default();
    (
        name,
        (holds("ContainersReady") && !gates.is_empty()).then_some(Waiting { uid, gates }),
    )
}
