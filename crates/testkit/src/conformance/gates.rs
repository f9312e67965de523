//! The gate `trimtab.dev/in-load-balancer` never holds a pod that no group needs.

use crate::{Case, Cloud, TestContext, cases, eventually_eq, json, service};

pub(super) fn cases<C: Cloud>() -> impl Iterator<Item = Case<C>> {
    // Every controller of a cluster sees every pod.
    cases![Alone: a_gate_opens_at_once_where_no_group_holds_pods]
}

fn a_gate_opens_at_once_where_no_group_holds_pods<C: Cloud>(test: &mut TestContext<C>) {
    const GATE: &str = "trimtab.dev/in-load-balancer";
    test.provision(service("web").spec("selector", json!({"app": "web"})));
    let pods = format!("/api/v1/namespaces/{}/pods", test.namespace);
    for app in ["web", "unselected"] {
        let pod = json!({
            "metadata": {"name": app, "labels": {"app": app}},
            "spec": {
                "containers": [{"name": "main", "image": "none"}],
                "readinessGates": [{"conditionType": GATE}],
            },
        });
        test.cluster.kube.create(&pods, &pod);
        let gate = || {
            let pod = test.cluster.kube.get(&format!("{pods}/{app}")).unwrap();
            pod["status"]["conditions"][0]["status"].clone()
        };
        eventually_eq(gate, "True");
    }
}
