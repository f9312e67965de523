//! `--manage-negs`.

use trimtab_testkit::{Case, Service, Value, assert_mentions, cases, eventually_eq, json};

use crate::cloud::{Gcp, TestContext, apply_slice, path};
use crate::mesh::*;

const GATE: &str = "cloud.google.com/load-balancer-neg-ready";

pub fn cases() -> impl Iterator<Item = Case<Gcp>> {
    cases![Shared: groups_exist_before_the_status_and_follow_pods, a_gate_waits_for_health_only_where_there_is_a_check, a_taken_name_is_a_conflict]
}

/// Each pod is its number, its Node's number and its conditions.
fn place(test: &TestContext, service: &str, pods: &[(u8, u8, Value)]) {
    let endpoint = |(pod, node, conditions): &(u8, u8, Value)| json!({"addresses": [format!("10.9.0.{pod}")], "nodeName": format!("node-{node}"), "conditions": conditions, "targetRef": {"kind": "Pod", "name": format!("pod-{pod}")}});
    apply_slice(test, service, pods.iter().map(endpoint).collect());
}

fn endpoints(test: &TestContext) -> Vec<String> {
    let groups = test.cloud.all("networkEndpointGroups");
    groups
        .iter()
        .flat_map(|group| {
            test.cloud
                .api
                .with(|project| project.members(&path(&group["selfLink"])))
        })
        .collect()
}

fn groups_exist_before_the_status_and_follow_pods(test: &mut TestContext) {
    start(test, &["--manage-negs", "--resync=1h"]);
    add_backend_service(test, &global("hand-be"), "HTTP");
    test.create(
        headless("web")
            .annotated(PORT_NAME, "grpc")
            .annotated(RATE, "800")
            .annotated("controller.autoneg.dev/backend-service", "hand-be"),
    );
    let web = test.await_that("web", |web| web.annotation(GROUP_STATUS).is_some());
    let groups = test.cloud.all("networkEndpointGroups");
    let status = json!({"network_endpoint_groups": {"5990": groups[0]["name"]}, "zones": ["europe-west4-a", "europe-west4-b"]});
    assert_eq!(
        (groups.len(), web.annotation(GROUP_STATUS)),
        (2, Some(&*status.to_string()))
    );
    assert_eq!(backends(test, &global("hand-be")).len(), 2);

    place(
        test,
        "web",
        &[
            (1, 1, json!({})),
            (2, 2, json!({"ready": false})),
            (3, 2, json!({"terminating": true})),
        ],
    );
    eventually_eq(
        || endpoints(test),
        ["node-1 10.9.0.1 9000", "node-2 10.9.0.2 9000"],
    );
    for (pod, key, value) in [
        (1, "trimtab.dev/paused", "config"),
        (4, RATE, "fast"),
        (5, EXPOSED, "{"),
    ] {
        let before = test.get("web").annotation(key).map(str::to_owned);
        test.annotate("web", key, value);
        place(test, "web", &[(pod, 2, json!({}))]);
        eventually_eq(|| endpoints(test), [format!("node-2 10.9.0.{pod} 9000")]);
        test.annotate("web", key, before.as_deref().filter(|_| key != EXPOSED));
        await_reason(test, "web", "UpToDate");
    }

    test.edit("web", json!({"metadata": {"annotations": {PORT_NAME: null, RATE: null, "controller.autoneg.dev/backend-service": null}}}));
    assert_eq!(
        test.await_that("web", |web| web.finalizers().is_empty()).0["metadata"].get("annotations"),
        None
    );
    test.assert_nothing_left();
}

fn a_gate_waits_for_health_only_where_there_is_a_check(test: &mut TestContext) {
    start(test, &["--manage-negs"]);
    let pods = format!("/api/v1/namespaces/{}/pods", test.namespace);
    for (number, service) in [(1, "checked"), (2, "unchecked")] {
        let spec = json!({"containers": [{"name": "app", "image": "app"}], "readinessGates": [{"conditionType": GATE}]});
        test.cluster.kube.create(
            &pods,
            &json!({"metadata": {"name": format!("pod-{number}")}, "spec": spec}),
        );
        place(test, service, &[(number, 1, json!({"ready": false}))]);
    }
    let gate = |number: u8| {
        Service(
            test.cluster
                .kube
                .get(&format!("{pods}/pod-{number}"))
                .unwrap(),
        )
        .condition(GATE, "reason")
        .to_owned()
    };
    test.cloud
        .api
        .with(|project| project.instances_pass = false);
    test.create(long_form(
        "checked",
        json!([{"name": "hand-be", "max_rate_per_endpoint": 1}]),
    ));
    test.create(long_form("unchecked", json!([])).annotated(LONG, ""));
    eventually_eq(|| gate(2), "LoadBalancerNegWithoutHealthCheck");

    // It is not attached yet, and then it is unhealthy.
    await_reason(test, "checked", "DependencyNotReady");
    add_backend_service(test, &global("hand-be"), "HTTP");
    await_reason(test, "checked", "UpToDate");
    assert_quiet(test, "networkEndpointGroups.listNetworkEndpoints", 1);
    assert_eq!(gate(1), "");
    test.cloud.api.with(|project| project.instances_pass = true);
    eventually_eq(|| gate(1), "LoadBalancerNegReady");
}

fn a_taken_name_is_a_conflict(test: &mut TestContext) {
    start(test, &["--manage-negs"]);
    test.cloud.api.with(|project| {
        project.put(
            &group("a", "hand-mine"),
            json!({"networkEndpointType": "GCE_VM_IP_PORT"}),
        )
    });
    test.create(headless("web").annotated(
        EXPOSED,
        r#"{"exposed_ports":{"5990":{"name":"hand-mine"}}}"#,
    ));
    let web = await_reason(test, "web", "Conflict");
    assert_mentions(web.condition(ATTACHED, "message"), &["hand-mine"]);
    assert_eq!(web.annotation(GROUP_STATUS), None);
    test.remove("web");
    assert_eq!(test.cloud.all("networkEndpointGroups").len(), 1);
}
