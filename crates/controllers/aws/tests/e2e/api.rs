//! Paging, throttling, lag and lost replies.

use std::sync::Arc;
use std::time::{Duration, Instant};

use trimtab_simulator_aws::Fault;
use trimtab_testkit::{Case, Cloud, assert_mentions, cases, eventually, eventually_eq, service};

use crate::cloud::{Aws, TestContext};
use crate::pods::{await_health, ready, set_pods, to_pods};

const THROTTLING: Fault = Fault::Refuse(400, "Throttling: Rate exceeded");
const CREATES: [&str; 4] = [
    "CreateLoadBalancer",
    "CreateSecurityGroup",
    "CreateTargetGroup",
    "CreateListener",
];

pub fn cases() -> impl Iterator<Item = Case<Aws>> {
    cases![Shared:
        small_pages_and_late_reads_double_nothing,
        tags_that_show_late_are_waited_for,
        lost_replies_and_throttling_double_nothing,
        throttled_creates_hold_up_no_registration,
        other_peoples_target_groups_cost_an_edit_nothing,
        services_share_tag_look_ups,
        a_missing_permission_is_named,
    ]
}

fn small_pages_and_late_reads_double_nothing(test: &mut TestContext) {
    test.cloud.add_load_balancer("first");
    test.cloud.api.with(|account| {
        account.page_size = 1;
        account.lag = Duration::from_millis(700);
    });
    test.provision(service("web").ports(&["TCP/80", "TCP/443"]));
    test.start(&[]);
    test.assert_at_rest();
    assert_eq!(
        CREATES.map(|operation| test.cloud.api.count(operation)),
        [1, 2, 2, 2]
    );
    test.remove("web");
    test.assert_nothing_left();
}

fn tags_that_show_late_are_waited_for(test: &mut TestContext) {
    test.cloud
        .api
        .with(|account| account.tag_lag = Duration::from_secs(2));
    test.provision(service("web"));
    test.assert_at_rest();
    let events = test.events("web").join("\n");
    assert!(!events.contains("CloudError"), "{events}");
    assert_eq!(
        CREATES.map(|operation| test.cloud.api.count(operation)),
        [1, 2, 1, 1]
    );
}

fn lost_replies_and_throttling_double_nothing(test: &mut TestContext) {
    for operation in CREATES {
        test.cloud.api.inject(operation, Fault::LoseReply);
    }
    let of_ec2 = Fault::Refuse(503, "RequestLimitExceeded: Request limit exceeded");
    test.cloud.api.inject("DescribeSubnets", of_ec2);
    test.cloud.api.inject("RegisterTargets", THROTTLING);
    test.provision(service("web"));
    assert_eq!(
        test.controller().metric("trimtab_cloud_throttled_total"),
        2.0
    );
    // They are the NLB, its listener and target group, two security groups and the Nodes' rule.
    assert_eq!(test.cloud.resources().len(), 6);
    test.remove("web");
    test.assert_nothing_left();
}

fn throttled_creates_hold_up_no_registration(test: &mut TestContext) {
    set_pods(test, &[ready(1)]);
    let ip = test.provision(to_pods("web")).ip();
    await_health(test);
    test.cloud.api.tap(Arc::new(|operation| {
        (operation == "CreateLoadBalancer").then_some(THROTTLING)
    }));
    for number in 0..10 {
        test.create(service(&format!("new-{number}")));
    }
    eventually(|| match test.cloud.api.count("CreateLoadBalancer") {
        ..14 => Err("the creates are not throttled yet".to_owned()),
        _ => Ok(()),
    });

    // Behind the creates, each of its calls would wait for ten of them, which take a second each.
    let began = Instant::now();
    set_pods(test, &[ready(1), ready(2)]);
    eventually_eq(|| test.cloud.targets(ip).len(), 2);
    assert!(
        began.elapsed() < Duration::from_secs(5),
        "{:?}",
        began.elapsed()
    );
}

fn other_peoples_target_groups_cost_an_edit_nothing(test: &mut TestContext) {
    test.cloud.api.with(|account| account.strangers = 5000);
    test.provision(service("web"));
    let pages = |test: &TestContext| {
        let mut calls = test.cloud.api.calls();
        calls.retain(|call| call.operation == "DescribeTargetGroups");
        calls.retain(|call| call.form.iter().any(|(name, _)| name == "PageSize"));
        calls.len()
    };
    assert_eq!(pages(test), 13);
    test.set_ports("web", &["TCP/18443"]);
    test.await_ports("web", &["TCP/18443"]);
    test.provision(service("second"));
    assert_eq!(pages(test), 13);
}

fn services_share_tag_look_ups(test: &mut TestContext) {
    let names = ["a", "b", "c", "d", "e", "f"];
    for name in names {
        test.create(service(name));
    }
    test.start(&[]);
    for name in names {
        test.await_that(name, |service| {
            service.condition("BackendsHealthy", "status") == "True"
        });
    }
    let before = test.cloud.api.count("DescribeTags");
    test.start(&[]);
    eventually_eq(|| test.controller().metric("trimtab_passes_total"), 6.0);
    let calls = test.cloud.api.count("DescribeTags") - before;
    assert!(calls < names.len(), "{calls} calls");
}

fn a_missing_permission_is_named(test: &mut TestContext) {
    const ACTION: &str = "elasticloadbalancing:CreateListener";
    test.cloud
        .api
        .with(|account| account.denied.insert(ACTION.to_owned()));
    test.start(&[]);
    test.create(service("web"));
    let web = test.await_reason("web", "CloudError");
    assert_mentions(web.message(), &[ACTION, "IAM policy"]);
    assert!(web.ips().is_empty());
    assert_eq!(web.condition("LoadBalancer", "status"), "True");
}
