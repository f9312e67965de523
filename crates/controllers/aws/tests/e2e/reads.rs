//! The reads that a change of pods and a resync do without.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::thread::sleep;
use std::time::Duration;

use trimtab_simulator_aws::Service::Elb;
use trimtab_simulator_aws::{Exchange, Weather, text};
use trimtab_testkit::{Case, Cloud, await_standstill, cases, eventually_eq, json, service};

use crate::cloud::{Aws, TestContext};
use crate::pods::{await_health, ready, set_pods, to_pods};

const RECONCILES: &str = "trimtab_passes_total";
const LISTENERS: &str = "DescribeListeners";
const NAMES: [&str; 3] = ["a", "b", "c"];

pub fn cases() -> impl Iterator<Item = Case<Aws>> {
    cases![Shared:
        a_change_of_pods_needs_no_read_first,
        a_new_pod_does_not_wait_for_the_reads_of_a_resync,
        no_pod_leaves_on_old_news_of_anothers_health,
        a_resync_lists_the_listeners_of_every_nlb,
        past_its_limit_of_lists_a_resync_takes_turns_and_still_repairs_drift,
    ]
    .chain(cases![Alone: no_change_waits_for_a_resync_that_hangs])
}

fn operations_after(test: &TestContext, known: usize) -> Vec<String> {
    let calls = test.cloud.api.calls_after(known).into_iter();
    calls.map(|call| call.operation).collect()
}

fn a_change_of_pods_needs_no_read_first(test: &mut TestContext) {
    set_pods(test, &[ready(1), ready(2)]);
    test.provision(to_pods("web"));
    await_health(test);
    let known = test.cloud.api.calls().len();
    set_pods(test, &[ready(1), ready(3)]);
    eventually_eq(|| test.cloud.api.count("DeregisterTargets"), 1);
    assert_eq!(
        operations_after(test, known)[..2],
        ["RegisterTargets", "DeregisterTargets"]
    );
}

fn a_new_pod_does_not_wait_for_the_reads_of_a_resync(test: &mut TestContext) {
    set_pods(test, &[ready(1)]);
    test.provision(to_pods("web"));
    await_health(test);
    test.cloud.api.set_weather(Weather {
        latency: Duration::from_secs(1),
        ..Weather::default()
    });
    let known = test.cloud.api.calls().len();
    test.controller().process.hang_up();
    eventually_eq(|| operations_after(test, known).is_empty(), false);
    set_pods(test, &[ready(1), ready(2)]);
    eventually_eq(|| test.cloud.api.count("RegisterTargets"), 2);

    let operations = operations_after(test, known);
    let mut before = operations
        .iter()
        .take_while(|sent| *sent != "RegisterTargets");
    assert!(
        before.all(|operation| operation != "DescribeTargetHealth"),
        "{operations:?}"
    );
}

/// Starts a resync whose first reads get no answer.
fn start_hanging_resync(test: &mut TestContext) {
    test.assert_at_rest();
    test.cloud.api.set_weather(Weather {
        latency: Duration::from_mins(10),
        ..Weather::default()
    });
    test.controller().process.hang_up();
    // A call shows in the log only once it has been answered.
    sleep(Duration::from_secs(1));
    test.cloud.api.set_weather(Weather::default());
}

fn no_change_waits_for_a_resync_that_hangs(test: &mut TestContext) {
    let ip = test.provision(service("web")).ip();
    start_hanging_resync(test);
    test.cluster.add_node(3, &Aws::provider_id(3));
    eventually_eq(|| test.cloud.targets(ip).len(), 3);

    start_hanging_resync(test);
    test.set_ports("web", &["TCP/81"]);
    test.await_ports("web", &["TCP/81"]);
    let (_, metrics) = test.controller().get("/metrics");
    let has_timed_out = metrics.contains(r#"outcome="uncertain""#);
    assert!(!has_timed_out, "{metrics}");
}

fn no_pod_leaves_on_old_news_of_anothers_health(test: &mut TestContext) {
    set_pods(test, &[ready(1), ready(2)]);
    let ip = test.provision(to_pods("web")).ip();
    await_health(test);
    test.cloud.set_failing(&["10.0.2.2"]);
    // A health that was read this long ago is no longer trusted.
    sleep(Duration::from_secs(10));
    set_pods(test, &[ready(2)]);
    test.assert_at_rest();
    assert_eq!(test.cloud.targets(ip), ["10.0.2.1:8080", "10.0.2.2:8080"]);
}

/// Runs one resync of the three NLBs, and returns its calls.
fn resync(test: &mut TestContext) -> Vec<Exchange> {
    let known = test.cloud.api.calls().len();
    let controller = test.controller();
    let expected = controller.metric(RECONCILES) + NAMES.len() as f64;
    controller.process.hang_up();
    eventually_eq(|| controller.metric(RECONCILES) >= expected, true);
    test.cloud.api.calls_after(known)
}

fn count(calls: &[Exchange], operation: &str) -> usize {
    let calls = calls.iter();
    calls.filter(|call| call.operation == operation).count()
}

/// The NLBs whose listeners the calls have listed.
fn listed(calls: &[Exchange]) -> BTreeSet<String> {
    let reads = calls.iter().filter(|call| call.operation == LISTENERS);
    let fields = reads.flat_map(|call| call.form.clone());
    let nlbs = fields.filter(|(name, _)| name == "LoadBalancerArn");
    nlbs.map(|(_, arn)| arn).collect()
}

/// Together they have one listener and one target group more than a call takes.
fn provision_three(test: &mut TestContext) -> [IpAddr; 3] {
    let ports = [
        "TCP/1", "TCP/2", "TCP/3", "TCP/4", "TCP/5", "TCP/6", "TCP/7",
    ];
    test.cloud
        .api
        .with(|account| account.mixes_listeners = true);
    let ips = NAMES.map(|name| test.provision(service(name).ports(&ports)).ip());
    for name in NAMES {
        test.await_that(name, |service| {
            service.condition("BackendsHealthy", "status") == "True"
        });
    }
    // A reconcile is counted after its report, and must not pass for one of the next resync.
    await_standstill(|| test.controller().metric(RECONCILES));
    ips
}

fn a_resync_lists_the_listeners_of_every_nlb(test: &mut TestContext) {
    provision_three(test);
    let calls = resync(test);
    assert_eq!(listed(&calls).len(), 3);
    assert_eq!(count(&calls, "DescribeTargetGroups"), 2);
}

fn past_its_limit_of_lists_a_resync_takes_turns_and_still_repairs_drift(test: &mut TestContext) {
    test.start(&["--listener-lists=1"]);
    // An NLB that has gone has no turn, even if its listeners were last seen in place.
    let gone = test.provision(service("gone")).ip();

    test.edit(
        "gone",
        json!({"metadata": {"annotations": {"trimtab.dev/paused": "true"}}}),
    );
    test.await_reason("gone", "Paused");
    test.edit("gone", json!({"metadata": {"finalizers": null}}));
    test.remove("gone");
    let arn = test.cloud.nlb(gone)["LoadBalancerArn"].clone();
    test.cloud
        .call(Elb, "DeleteLoadBalancer", json!({"LoadBalancerArn": arn}));
    let ips = provision_three(test);
    let mut all_listed = BTreeSet::new();
    let mut last_listed = BTreeSet::new();
    for _ in NAMES {
        let calls = resync(test);
        assert_eq!(listed(&calls).len(), 1);
        assert!(
            (2..=3).contains(&count(&calls, LISTENERS)),
            "the others are read in batches"
        );
        last_listed = listed(&calls);
        all_listed.extend(listed(&calls));
    }
    assert_eq!(all_listed.len(), 3);

    // Its next list is three resyncs away.
    let was_listed_last =
        |ip: &IpAddr| last_listed.contains(text(&test.cloud.nlb(*ip)["LoadBalancerArn"]));
    let ip = ips.into_iter().find(was_listed_last).unwrap();

    for mixes_listeners in [true, false] {
        test.cloud
            .api
            .with(|account| account.mixes_listeners = mixes_listeners);
        let listeners = test.cloud.listeners(ip);
        let to_another_group = json!({
            "ListenerArn": listeners[0]["ListenerArn"],
            "DefaultActions": listeners[1]["DefaultActions"],
        });
        test.cloud.call(Elb, "ModifyListener", to_another_group);
        resync(test);
        eventually_eq(
            || test.cloud.listeners(ip)[0]["DefaultActions"].clone(),
            listeners[0]["DefaultActions"].clone(),
        );
    }
    for name in NAMES {
        let events = test.events(name).join("\n");
        assert!(!events.contains("CloudError"), "{events}");
    }
}
