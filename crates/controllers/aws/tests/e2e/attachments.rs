//! Target groups that another tool owns, and that a Service fills.

use trimtab_simulator_aws::{instance_id, text};
use trimtab_testkit::traffic::Monitor;
use trimtab_testkit::{
    Case, Cloud, Cluster, Manifest, Service, Value, assert_mentions, cases, eventually_eq, json,
    service, stand_in,
};

use crate::cloud::{Aws, TestContext};
use crate::pods::{GatedPod, ready, set_pods, unready};

const TARGET_GROUPS: &str = "trimtab.dev/target-groups";

/// They run alone, since every controller of a cluster serves a Service that has no class.
pub fn cases() -> impl Iterator<Item = Case<Aws>> {
    cases![Alone:
        only_this_clusters_pods_come_and_go,
        a_group_for_instances_gets_the_nodes,
        a_gate_waits_for_the_group,
        bad_values_are_named_and_freeze_what_serves,
        another_namespace_cannot_join,
        one_cluster_replaces_another_with_no_gap,
    ]
}

fn attached(groups: &str) -> Manifest {
    service("web")
        .without_class()
        .spec("type", json!("ClusterIP"))
        .annotated(TARGET_GROUPS, groups)
}

/// The group `edge` for pods, behind an NLB that lets everyone in.
fn add_group_in_use(test: &TestContext) -> (Value, Value) {
    let group = test
        .cloud
        .add_target_group(json!({"Name": "edge", "TargetType": "ip"}));
    let nlb = test.cloud.add_nlb(json!({"Name": "edge"}));
    test.cloud.add_listener(&nlb, &group, json!({}));
    (nlb, group)
}

#[track_caller]
fn await_reason(test: &TestContext, reason: &str) -> Service {
    test.await_that("web", |web| {
        web.condition("TargetsAttached", "reason") == reason
    })
}

fn only_this_clusters_pods_come_and_go(test: &mut TestContext) {
    let (_, group) = add_group_in_use(test);
    test.cloud.add_target(&group, "10.0.3.9", 8080);
    set_pods(test, &[ready(1), ready(2)]);
    test.start(&[]);
    test.create(attached(&format!(
        "tcp-18080={}",
        text(&group["TargetGroupArn"])
    )));
    await_reason(test, "UpToDate");
    assert_eq!(
        test.cloud.members(&group),
        ["10.0.2.1:8080", "10.0.2.2:8080", "10.0.3.9:8080"]
    );
    test.assert_at_rest();

    test.kill();
    set_pods(test, &[ready(2)]);
    test.start(&[]);
    eventually_eq(
        || test.cloud.members(&group),
        ["10.0.2.2:8080", "10.0.3.9:8080"],
    );

    test.annotate("web", TARGET_GROUPS, None);
    test.await_that("web", |web| {
        web.finalizers().is_empty() && web.conditions().count() == 0
    });
    assert_eq!(test.cloud.members(&group), ["10.0.3.9:8080"]);
    let writes = test.cloud.api.writes();
    assert!(
        writes.iter().all(|write| write.ends_with("egisterTargets")),
        "{writes:?}"
    );
}

fn a_group_for_instances_gets_the_nodes(test: &mut TestContext) {
    let group = test.cloud.add_target_group(json!({"Name": "edge"}));
    test.start(&[]);
    test.create(attached("18080=edge"));
    let refused = await_reason(test, "InvalidConfiguration");
    assert_mentions(
        refused.condition("TargetsAttached", "message"),
        &["no node port"],
    );

    test.edit("web", json!({"spec": {"type": "NodePort"}}));
    let port = await_reason(test, "UpToDate").node_port(0);
    test.cluster.add_node(3, &Aws::provider_id(3));
    let expected = [1, 2, 3].map(|number| format!("{}:{port}", instance_id(number)));
    eventually_eq(|| test.cloud.members(&group), expected);
    test.remove("web");
    assert_eq!(test.cloud.members(&group), [""; 0]);
}

fn a_gate_waits_for_the_group(test: &mut TestContext) {
    const GATE: &str = "trimtab.dev/in-load-balancer";
    let (_, group) = add_group_in_use(test);
    test.cloud.set_failing(&["10.0.2.1"]);
    set_pods(test, &[unready(1)]);
    test.create(attached("18080=edge"));
    let pod = GatedPod::create(test, &test.namespace, 1, &[GATE]);
    pod.start_containers(test);
    test.start(&[]);
    eventually_eq(|| test.cloud.members(&group), ["10.0.2.1:8080"]);
    test.assert_at_rest();
    assert_eq!(pod.opened(test, GATE), "");
    test.cloud.set_failing(&[]);
    eventually_eq(|| pod.opened(test, GATE), "Healthy");
}

fn bad_values_are_named_and_freeze_what_serves(test: &mut TestContext) {
    let (_, group) = add_group_in_use(test);
    let ip = test.provision(service("other")).ip();
    let managed = format!(
        "18080={}",
        text(&test.cloud.groups(ip)[0]["TargetGroupName"])
    );
    set_pods(test, &[ready(1)]);
    test.create(attached("18080=edge"));
    await_reason(test, "UpToDate");
    for (value, part) in [
        ("edge", "use PORT=GROUP"),
        ("80=edge", "is not a port of the Service"),
        ("18080=edge,tcp-18080=edge", "comes twice"),
        ("18080=e&dge", "name or ARN"),
        (&managed, "filled by trimtab"),
        ("18080=egde", "matches no target group"),
    ] {
        test.annotate("web", TARGET_GROUPS, value);
        test.await_that("web", |web| {
            web.condition("TargetsAttached", "message").contains(part)
        });
    }
    set_pods(test, &[ready(1), ready(2)]);
    eventually_eq(
        || test.cloud.members(&group),
        ["10.0.2.1:8080", "10.0.2.2:8080"],
    );
}

fn another_namespace_cannot_join(test: &mut TestContext) {
    let (_, group) = add_group_in_use(test);
    set_pods(test, &[ready(1)]);
    test.start(&[]);
    test.create(attached("18080=edge"));
    await_reason(test, "UpToDate");
    let other = test.add_namespace("other");
    test.in_namespace(&other, |test| {
        set_pods(test, &[ready(2)]);
        test.create(attached("18080=edge"));
        let refused = await_reason(test, "InvalidConfiguration");
        assert_mentions(
            refused.condition("TargetsAttached", "message"),
            &["--allow-borrow"],
        );
        test.remove("web");
    });
    assert_eq!(test.cloud.members(&group), ["10.0.2.1:8080"]);
}

fn one_cluster_replaces_another_with_no_gap(test: &mut TestContext) {
    let (nlb, group) = add_group_in_use(test);
    test.cloud
        .add_rule(&test.cloud.network.node_group, 8080, "0.0.0.0/0");
    set_pods(test, &[ready(1)]);
    test.start(&[]);
    test.create(attached("18080=edge"));
    let monitor = Monitor::start();
    monitor.require(&test.cloud, stand_in(text(&nlb["DNSName"])), 18080);

    let green = Cluster::start().unwrap();
    let Manifest(web) = attached("18080=edge");
    green
        .kube
        .create("/api/v1/namespaces/default/services", &web);
    let slice = json!({
        "metadata": {"name": "web", "labels": {"kubernetes.io/service-name": "web"}},
        "addressType": "IPv4",
        "ports": [{"name": "tcp-18080", "port": 8080}],
        "endpoints": [ready(2)],
    });
    green.kube.create(
        "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices",
        &slice,
    );
    let _successor = test.spawn(test.command(&["run"]).env("KUBECONFIG", green.kubeconfig()));
    eventually_eq(
        || test.cloud.members(&group),
        ["10.0.2.1:8080", "10.0.2.2:8080"],
    );
    test.assert_at_rest();
    test.cloud.assert_never_called("DeregisterTargets");

    test.remove("web");
    assert_eq!(test.cloud.members(&group), ["10.0.2.2:8080"]);
    monitor.assert_no_gap();
}
