//! The gate `trimtab.dev/in-load-balancer` never holds a pod that no group needs.

use super::FINALIZER;
use crate::{Case, Cloud, Manifest, TestContext, Value, cases, eventually_eq, json, service};

pub(super) fn cases<C: Cloud>() -> impl Iterator<Item = Case<C>> {
    // Every controller of a cluster sees every pod.
    cases![Alone: a_gate_opens_at_once_unless_another_controller_may_need_the_pod]
}

fn pods<C>(test: &TestContext<C>) -> String {
    format!("/api/v1/namespaces/{}/pods", test.namespace)
}

fn add_gated_pod<C>(test: &TestContext<C>, app: &str) {
    let pod = json!({
        "metadata": {"name": app, "labels": {"app": app}},
        "spec": {
            "containers": [{"name": "main", "image": "none"}],
            "readinessGates": [{"conditionType": "trimtab.dev/in-load-balancer"}],
        },
    });
    test.cluster.kube.create(&pods(test), &pod);
}

fn gate<C>(test: &TestContext<C>, app: &str) -> Value {
    let pod = test.cluster.kube.get(&format!("{}/{app}", pods(test)));
    pod.unwrap()["status"]["conditions"][0]["status"].clone()
}

fn a_gate_opens_at_once_unless_another_controller_may_need_the_pod<C: Cloud>(
    test: &mut TestContext<C>,
) {
    let Manifest(mut theirs) = service("theirs")
        .spec("selector", json!({"app": "theirs"}))
        .spec("loadBalancerClass", json!("trimtab.dev/sibling"));
    theirs["metadata"]["finalizers"] = json!([FINALIZER]);
    test.create(Manifest(theirs));
    test.provision(service("web").spec("selector", json!({"app": "web"})));

    add_gated_pod(test, "theirs");
    for app in ["web", "unselected"] {
        add_gated_pod(test, app);
        eventually_eq(|| gate(test, app), "True");
    }
    assert_eq!(gate(test, "theirs"), Value::Null);
}
