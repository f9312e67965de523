//! Who is registered, and when.

use trimtab_simulator_aws::{instance_id, text};
use trimtab_testkit::{
    Case, Cloud, Manifest, Value, assert_mentions, cases, eventually_eq, json, service,
};

use crate::cloud::{Aws, Scene, key};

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

fn set_pods(scene: &Scene, pods: &[Value]) {
    scene.apply_slice("web", json!([{"name": "tcp-18080", "port": 8080}]), json!(pods));
}

fn set_failing(scene: &Scene, ids: &[&str]) {
    scene.cloud.api.with(|account| account.failing = ids.iter().map(ToString::to_string).collect());
}

fn await_health(scene: &Scene) {
    scene.await_that("web", |web| web.condition("BackendsHealthy", "status") == "True");
}

fn pods_are_followed_and_teardown_goes_in_order(scene: &mut Scene) {
    set_pods(scene, &[ready(1), ready(2), pod(3, json!({"ready": false}))]);
    scene.start(&["--resync=1h"]);
    let ip =
        scene.provision(to_pods("web").spec("allocateLoadBalancerNodePorts", json!(false))).ip();
    assert_eq!(scene.cloud.targets(ip), ["10.0.2.1:8080", "10.0.2.2:8080"]);
    await_health(scene);

    let before = scene.cloud.writes();
    set_pods(scene, &[pod(1, json!({"ready": false, "terminating": true})), ready(2), ready(3)]);
    eventually_eq(|| scene.cloud.targets(ip), ["10.0.2.2:8080", "10.0.2.3:8080"]);
    eventually_eq(
        || scene.cloud.api.writes().split_off(before),
        ["RegisterTargets", "DeregisterTargets"],
    );

    scene.remove("web");
    scene.assert_nothing_left();
    let writes = scene.cloud.api.writes();
    let last = |operation| writes.iter().rposition(|it| it == operation).unwrap();
    assert!(last("RevokeSecurityGroupIngress") < last("DeleteSecurityGroup"), "{writes:?}");
}

fn old_pods_stay_until_a_new_one_is_healthy(scene: &mut Scene) {
    set_pods(scene, &[ready(1)]);
    let ip = scene.provision(to_pods("web")).ip();
    await_health(scene);
    set_failing(scene, &["10.0.2.9"]);
    set_pods(scene, &[ready(9)]);
    scene.assert_at_rest();
    assert_eq!(scene.cloud.targets(ip), ["10.0.2.1:8080", "10.0.2.9:8080"]);
    set_failing(scene, &[]);
    eventually_eq(|| scene.cloud.targets(ip), ["10.0.2.9:8080"]);
}

fn old_pods_stay_no_longer_than_the_limit(scene: &mut Scene) {
    set_pods(scene, &[ready(1)]);
    scene.start(&["--target-handover=1s", "--resync=1h"]);
    let ip = scene.provision(to_pods("web")).ip();
    await_health(scene);
    set_failing(scene, &["10.0.2.9"]);
    set_pods(scene, &[ready(9)]);
    eventually_eq(|| scene.cloud.targets(ip), ["10.0.2.9:8080"]);
}

fn readiness_gates_open_when_the_target_is_healthy(scene: &mut Scene) {
    let short = scene.namespace.replace('-', "");
    let gates = [
        "target-health.trimtab.dev/web".to_owned(),
        format!("target-health.elbv2.k8s.aws/k8s-{short}-web-0123456789"),
        "target-health.trimtab.dev/another".to_owned(),
    ];
    let (kube, pods) =
        (scene.cluster.kube.clone(), format!("/api/v1/namespaces/{}/pods", scene.namespace));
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
    set_pods(scene, &[pod(1, json!({"ready": false}))]);
    set_failing(scene, &["10.0.2.1"]);
    scene.start(&["--resync=1h"]);
    let ip = scene.provision(to_pods("web")).ip();
    assert_eq!(scene.cloud.targets(ip), [""; 0]);

    let started =
        json!({"status": {"conditions": [{"type": "ContainersReady", "status": "True"}]}});
    kube.merge(&format!("{pods}/pod-1/status"), &started);
    eventually_eq(|| scene.cloud.targets(ip), ["10.0.2.1:8080"]);
    scene.await_that("web", |web| {
        web.condition("BackendsHealthy", "message").contains("none passes")
    });
    assert_eq!(open(), [false; 3]);
    set_failing(scene, &[]);
    eventually_eq(open, [true, true, false]);
}

fn a_new_target_type_is_filled_and_switched_to_before_the_old_group_goes(scene: &mut Scene) {
    set_pods(scene, &[ready(1)]);
    let ip = scene.provision(service("web")).ip();
    let (listener, before) =
        (scene.cloud.listeners(ip)[0]["ListenerArn"].clone(), scene.cloud.writes());
    scene.annotate("web", &key("nlb-target-type"), "IP");
    eventually_eq(
        || scene.cloud.api.writes().split_off(before),
        ["CreateTargetGroup", "RegisterTargets", "ModifyListener", "DeleteTargetGroup"],
    );
    assert_eq!(scene.cloud.listeners(ip)[0]["ListenerArn"], listener);
    assert_eq!(scene.cloud.targets(ip), ["10.0.2.1:8080"]);
}

fn failing_targets_are_reported(scene: &mut Scene) {
    set_failing(scene, &[&instance_id(1), &instance_id(2)]);
    scene.provision(service("web"));
    let web = scene.await_that("web", |web| web.condition("BackendsHealthy", "status") == "False");
    assert_mentions(web.condition("BackendsHealthy", "message"), &["port 18080", "TCP check"]);
}

fn a_refused_instance_holds_up_no_other(scene: &mut Scene) {
    let ip = scene.provision(service("web")).ip();
    scene.kill();
    scene.cloud.api.with(|account| account.refused.insert(instance_id(3)));
    [3, 4].into_iter().for_each(|number| scene.cluster.add_node(number, &Aws::provider_id(number)));
    scene.start(&["--resync=1h"]);
    scene.await_that("web", |web| web.warnings().contains(&instance_id(3)));
    assert_eq!(scene.cloud.backends(ip).unwrap(), [1, 2, 4]);
    scene.cloud.api.with(|account| account.refused.clear());
    eventually_eq(|| scene.cloud.backends(ip).unwrap(), [1, 2, 3, 4]);
}

fn node_labels_pick_the_targets(scene: &mut Scene) {
    scene
        .cluster
        .kube
        .merge("/api/v1/nodes/node-2", &json!({"metadata": {"labels": {"tier": "edge"}}}));
    let web = scene.provision(service("web").annotated(&key("target-node-labels"), "tier=edge"));
    assert_eq!(scene.cloud.targets(web.ip()), [format!("{}:{}", instance_id(2), web.node_port(0))]);
    assert_eq!(text(&scene.cloud.groups(web.ip())[0]["TargetType"]), "instance");
    scene.annotate("web", &key("target-node-labels"), "tier=egde");
    assert_mentions(
        scene.await_reason("web", "DependencyNotReady").message(),
        &["matches no Node"],
    );
    assert_eq!(scene.cloud.backends(web.ip()).unwrap(), [2]);
}
