//! Paging, throttling, lag and lost replies.

use std::time::Duration;

use trimtab_simulator_aws::{Fault, SECRET};
use trimtab_testkit::{Case, Cloud, Outcome, assert_mentions, cases, eventually_eq, service};

use crate::cloud::{Aws, TestContext};

pub fn cases() -> impl Iterator<Item = Case<Aws>> {
    cases![Shared:
        small_pages_and_late_reads_double_nothing,
        lost_replies_and_throttling_double_nothing,
        other_peoples_target_groups_cost_an_edit_nothing,
        services_share_tag_look_ups,
        bad_settings_give_one_line,
        a_missing_permission_is_named,
    ]
}

fn small_pages_and_late_reads_double_nothing(test: &mut TestContext) {
    test.cloud.add_load_balancer("first");
    test.cloud
        .api
        .with(|account| (account.page_size, account.lag) = (1, Duration::from_millis(700)));
    test.provision(service("web").ports(&["TCP/80", "TCP/443"]));
    test.start(&[]);
    test.assert_at_rest();
    let creates = [
        "CreateLoadBalancer",
        "CreateSecurityGroup",
        "CreateTargetGroup",
        "CreateListener",
    ];
    assert_eq!(
        creates.map(|operation| test.cloud.api.count(operation)),
        [1, 2, 2, 2]
    );
    test.remove("web");
    test.assert_nothing_left();
}

fn lost_replies_and_throttling_double_nothing(test: &mut TestContext) {
    for operation in [
        "CreateSecurityGroup",
        "CreateTargetGroup",
        "CreateLoadBalancer",
        "CreateListener",
    ] {
        test.cloud.api.inject(operation, Fault::LoseReply);
    }
    test.cloud.api.inject(
        "DescribeSubnets",
        Fault::Refuse(503, "RequestLimitExceeded: Request limit exceeded"),
    );
    test.cloud.api.inject(
        "RegisterTargets",
        Fault::Refuse(400, "Throttling: Rate exceeded"),
    );
    test.provision(service("web"));
    assert_eq!(
        test.controller().metric("trimtab_cloud_throttled_total"),
        2.0
    );
    // NLB, listener, target group, two security groups and the node rule.
    assert_eq!(test.cloud.resources().len(), 6);
    test.remove("web");
    test.assert_nothing_left();
}

fn other_peoples_target_groups_cost_an_edit_nothing(test: &mut TestContext) {
    test.cloud.api.with(|account| account.strangers = 5000);
    test.start(&["--resync=1h"]);
    test.provision(service("web"));
    let full_lists = |test: &TestContext| {
        let mut calls = test.cloud.api.calls();
        calls.retain(|call| {
            call.operation == "DescribeTargetGroups"
                && call.form.iter().any(|(name, _)| name == "PageSize")
        });
        calls.len()
    };
    assert_eq!(full_lists(test), 13);
    test.set_ports("web", &["TCP/18443"]);
    test.await_ports("web", &["TCP/18443"]);
    test.provision(service("second"));
    assert_eq!(full_lists(test), 13);
}

fn services_share_tag_look_ups(test: &mut TestContext) {
    let names = ["a", "b", "c", "d", "e", "f"];
    names
        .iter()
        .for_each(|name| drop(test.create(service(name))));
    test.start(&["--resync=1h"]);
    for name in names {
        test.await_that(name, |it| {
            it.condition("BackendsHealthy", "status") == "True"
        });
    }
    let before = test.cloud.api.count("DescribeTags");
    test.start(&["--resync=1h"]);
    eventually_eq(|| test.controller().metric("trimtab_passes_total"), 6.0);
    let calls = test.cloud.api.count("DescribeTags") - before;
    assert!(calls < names.len(), "{calls} calls");
}

fn bad_settings_give_one_line(test: &mut TestContext) {
    for (variable, value, parts) in [
        ("AWS_REGION", "EU West", &["AWS_REGION", "eu-west-1"][..]),
        (
            "AWS_SECRET_ACCESS_KEY",
            "another-made-up-secret",
            &["SignatureDoesNotMatch", "credentials"],
        ),
        ("TRIMTAB_VPC_ID", "main", &["--vpc-id", "vpc-0123"]),
        (
            "TRIMTAB_DEFAULT_SCHEME",
            "public",
            &["--default-scheme", "internal or external"],
        ),
    ] {
        let outcome = Outcome::of(test.command(&["run"]).env(variable, value));
        outcome.assert_refused(parts);
        assert!(!outcome.text.contains(SECRET) && !outcome.text.contains("another-made-up"));
    }
}

fn a_missing_permission_is_named(test: &mut TestContext) {
    const ACTION: &str = "elasticloadbalancing:CreateListener";
    test.cloud
        .api
        .with(|account| account.allowed.as_mut().unwrap().remove(ACTION));
    test.start(&[]);
    test.create(service("web"));
    let web = test.await_reason("web", "CloudError");
    assert_mentions(web.message(), &[ACTION, "IAM policy"]);
    assert!(web.ips().is_empty() && web.condition("LoadBalancer", "status") == "True");
}
