//! Who is registered, and when.

use trimtab_simulator_aws::{instance_id, text};
use trimtab_testkit::{
    Case, Cloud, Manifest, Value, assert_mentions, cases, eventually_eq, json, service,
};

use crate::cloud::{Aws, TestContext, key};

pub fn cases() -> impl Iterator<Item = Case<Aws>> {
    cases![Shared:
        pods_are_followed_and_teardown_goes_in_order,
        old_pods_stay_until_a_new_one_is_healthy,
        old_pods_stay_no_longer_than_the_limit,
        readiness_gates_open_when_the_target_is_healthy,
        a_new_target_type_is_filled_and_switched_to_before_the_old_group_goes,
        failing_targets_are_reported,
    ]
    .chain(cases![Alone: a_refused_instance_holds_up_no_other, node_labels_pick_the_targets])
}

fn to_pods(name: &str) -> Manifest {
    service(name).annotated(&key("nlb-target-type"), "ip")
}

/// The pod `pod-<host>` at `10.0.2.<host>`.
fn pod(host: u8, conditions: Value) -> Value {
    json!({"addresses": [format!("10.0.2.{host}")], "conditions": conditions, "targetRef": {"kind": "Pod", "name": format!("pod-{host}")}})
}

fn ready(host: u8) -> Value {
    pod(host, json!({"ready": true}))
}

fn set_pods(test: &TestContext, pods: &[Value]) {
    test.apply_slice(
        "web",
        json!([{"name": "tcp-18080", "port": 8080}]),
        json!(pods),
    );
}

fn set_failing(test: &TestContext, ids: &[&str]) {
    test.cloud
        .api
        .with(|account| account.failing = ids.iter().map(ToString::to_string).collect());
}

fn await_health(test: &TestContext) {
    test.await_that("web", |web| {
        web.condition("BackendsHealthy", "status") == "True"
    });
}

fn pods_are_followed_and_teardown_goes_in_order(test: &mut TestContext) {
    set_pods(test, &[ready(1), ready(2), pod(3, json!({"ready": false}))]);
    test.start(&["--resync=1h"]);
    let ip = test
        .provision(to_pods("web").spec("allocateLoadBalancerNodePorts", json!(false)))
        .ip();
    assert_eq!(test.cloud.targets(ip), ["10.0.2.1:8080", "10.0.2.2:8080"]);
    await_health(test);

    let before = test.cloud.writes();
    set_pods(
        test,
        &[
            pod(1, json!({"ready": false, "terminating": true})),
            ready(2),
            ready(3),
        ],
    );
    eventually_eq(
        || test.cloud.targets(ip),
        ["10.0.2.2:8080", "10.0.2.3:8080"],
    );
    eventually_eq(
        || test.cloud.api.writes().split_off(before),
        ["RegisterTargets", "DeregisterTargets"],
    );

    test.remove("web");
    test.assert_nothing_left();
    let writes = test.cloud.api.writes();
    let last = |operation| writes.iter().rposition(|it| it == operation).unwrap();
    assert!(
        last("RevokeSecurityGroupIngress") < last("DeleteSecurityGroup"),
        "{writes:?}"
    );
}

fn old_pods_stay_until_a_new_one_is_healthy(test: &mut TestContext) {
    set_pods(test, &[ready(1)]);
    let ip = test.provision(to_pods("web")).ip();
    await_health(test);
    set_failing(test, &["10.0.2.9"]);
    set_pods(test, &[ready(9)]);
    test.assert_at_rest();
    assert_eq!(test.cloud.targets(ip), ["10.0.2.1:8080", "10.0.2.9:8080"]);
    set_failing(test, &[]);
    eventually_eq(|| test.cloud.targets(ip), ["10.0.2.9:8080"]);
}

fn old_pods_stay_no_longer_than_the_limit(test: &mut TestContext) {
    set_pods(test, &[ready(1)]);
    test.start(&["--target-handover=1s", "--resync=1h"]);
    let ip = test.provision(to_pods("web")).ip();
    await_health(test);
    set_failing(test, &["10.0.2.9"]);
    set_pods(test, &[ready(9)]);
    eventually_eq(|| test.cloud.targets(ip), ["10.0.2.9:8080"]);
}

fn readiness_gates_open_when_the_target_is_healthy(test: &mut TestContext) {
    let short = test.namespace.replace('-', "");
    let gates = [
        "target-health.trimtab.dev/web".to_owned(),
        format!("target-health.elbv2.k8s.aws/k8s-{short}-web-0123456789"),
        "target-health.trimtab.dev/another".to_owned(),
    ];
    let (kube, pods) = (
        test.cluster.kube.clone(),
        format!("/api/v1/namespaces/{}/pods", test.namespace),
    );
    let spec = json!({
        "containers": [{"name": "app", "image": "app"}],
        "readinessGates": gates.clone().map(|gate| json!({"conditionType": gate})),
    });
    kube.create(&pods, &json!({"metadata": {"name": "pod-1"}, "spec": spec}));
    let open = || {
        let conditions =
            kube.get(&format!("{pods}/pod-1")).unwrap()["status"]["conditions"].to_string();
        gates.clone().map(|gate| conditions.contains(&gate))
    };
    set_pods(test, &[pod(1, json!({"ready": false}))]);
    set_failing(test, &["10.0.2.1"]);
    test.start(&["--resync=1h"]);
    let ip = test.provision(to_pods("web")).ip();
    assert_eq!(test.cloud.targets(ip), [""; 0]);

    let started =
        json!({"status": {"conditions": [{"type": "ContainersReady", "status": "True"}]}});
    kube.merge(&format!("{pods}/pod-1/status"), &started);
    eventually_eq(|| test.cloud.targets(ip), ["10.0.2.1:8080"]);
    test.await_that("web", |web| {
        web.condition("BackendsHealthy", "message")
            .contains("none passes")
    });
    assert_eq!(open(), [false; 3]);
    set_failing(test, &[]);
    eventually_eq(open, [true, true, false]);
}

fn a_new_target_type_is_filled_and_switched_to_before_the_old_group_goes(test: &mut TestContext) {
    set_pods(test, &[ready(1)]);
    let ip = test.provision(service("web")).ip();
    let (listener, before) = (
        test.cloud.listeners(ip)[0]["ListenerArn"].clone(),
        test.cloud.writes(),
    );
    test.annotate("web", &key("nlb-target-type"), "IP");
    eventually_eq(
        || test.cloud.api.writes().split_off(before),
        [
            "CreateTargetGroup",
            "RegisterTargets",
            "ModifyListener",
            "DeleteTargetGroup",
        ],
    );
    assert_eq!(test.cloud.listeners(ip)[0]["ListenerArn"], listener);
    assert_eq!(test.cloud.targets(ip), ["10.0.2.1:8080"]);
}

fn failing_targets_are_reported(test: &mut TestContext) {
    set_failing(test, &[&instance_id(1), &instance_id(2)]);
    test.provision(service("web"));
    let web = test.await_that("web", |web| {
        web.condition("BackendsHealthy", "status") == "False"
    });
    assert_mentions(
        web.condition("BackendsHealthy", "message"),
        &["port 18080", "TCP check"],
    );
}

fn a_refused_instance_holds_up_no_other(test: &mut TestContext) {
    let ip = test.provision(service("web")).ip();
    test.kill();
    test.cloud
        .api
        .with(|account| account.refused.insert(instance_id(3)));
    [3, 4]
        .into_iter()
        .for_each(|number| test.cluster.add_node(number, &Aws::provider_id(number)));
    test.start(&["--resync=1h"]);
    test.await_that("web", |web| web.warnings().contains(&instance_id(3)));
    assert_eq!(test.cloud.backends(ip).unwrap(), [1, 2, 4]);
    test.cloud.api.with(|account| account.refused.clear());
    eventually_eq(|| test.cloud.backends(ip).unwrap(), [1, 2, 3, 4]);
}

fn node_labels_pick_the_targets(test: &mut TestContext) {
    test.cluster.kube.merge(
        "/api/v1/nodes/node-2",
        &json!({"metadata": {"labels": {"tier": "edge"}}}),
    );
    let web = test.provision(service("web").annotated(&key("target-node-labels"), "tier=edge"));
    assert_eq!(
        test.cloud.targets(web.ip()),
        [format!("{}:{}", instance_id(2), web.node_port(0))]
    );
    assert_eq!(
        text(&test.cloud.groups(web.ip())[0]["TargetType"]),
        "instance"
    );
    test.annotate("web", &key("target-node-labels"), "tier=egde");
    assert_mentions(
        test.await_reason("web", "DependencyNotReady").message(),
        &["matches no Node"],
    );
    assert_eq!(test.cloud.backends(web.ip()).unwrap(), [2]);
}
