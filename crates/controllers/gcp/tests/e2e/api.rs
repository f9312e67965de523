//! Lost replies, refusals and odd answers of the API.

use std::time::Duration;

use trimtab_simulator_gcp::{Exchange, Fault, Weather};
use trimtab_testkit::{Case, Cloud, assert_mentions, cases, eventually_eq, json, service};

use crate::cloud::{Gcp, TestContext, await_verdict, path};

const PATCH: &str = "backendServices.patch";
const STALE: Fault = Fault::Refuse(412, "Invalid fingerprint.");

pub fn cases() -> impl Iterator<Item = Case<Gcp>> {
    cases![Shared:
        a_lost_reply_is_asked_for_again_under_its_id,
        passing_refusals_are_waited_out,
        an_expired_operation_is_settled_by_reading,
        a_cut_does_not_wait_for_the_operations_of_others,
        a_policy_is_not_taken_for_a_fingerprint,
        a_fingerprint_that_lags_is_waited_for,
        a_name_that_another_holds_is_a_conflict,
        a_reply_that_is_no_list_is_a_failed_read,
        only_an_unreachable_zone_of_the_region_matters,
    ]
}

#[track_caller]
fn assert_never_failed(test: &TestContext) {
    for event in test.events("web") {
        assert!(event.starts_with("UpToDate"), "{event}");
    }
}

fn calls_of(test: &TestContext, operation: &str) -> Vec<Exchange> {
    let mut calls = test.cloud.api.calls();
    calls.retain(|call| call.operation == operation);
    calls
}

fn a_lost_reply_is_asked_for_again_under_its_id(test: &mut TestContext) {
    test.cloud.api.inject("addresses.insert", Fault::LoseReply);
    test.provision(service("web"));
    let inserts = calls_of(test, "addresses.insert");
    assert_eq!(inserts.len(), 2);
    assert_eq!(inserts[0].query, inserts[1].query);
    assert_eq!(test.cloud.all("addresses").len(), 1);
    assert_never_failed(test);
}

fn passing_refusals_are_waited_out(test: &mut TestContext) {
    let busy = Fault::Refuse(400, "The resource is not ready");
    let throttled = Fault::Refuse(403, "Rate Limit Exceeded");
    test.cloud.api.inject("backendServices.insert", busy);
    test.cloud.api.inject("forwardingRules.insert", throttled);
    test.cloud.api.inject(PATCH, STALE);
    let ip = test.provision(service("web")).ip();

    test.cloud.api.set_weather(Weather {
        calls_per_second: Some(8),
        ..Weather::default()
    });
    test.edit("web", json!({"spec": {"sessionAffinity": "ClientIP"}}));
    let affinity = || test.cloud.backend_service(ip)["sessionAffinity"].clone();
    eventually_eq(affinity, "CLIENT_IP");
    test.await_reason("web", "UpToDate");
    assert_never_failed(test);
    assert!(test.controller().metric("trimtab_cloud_throttled_total") >= 1.0);
}

fn a_cut_does_not_wait_for_the_operations_of_others(test: &mut TestContext) {
    let set_operation_time = |test: &TestContext, time| {
        test.cloud.api.with(|project| project.operation_time = time);
    };
    test.provision(service("web"));
    set_operation_time(test, Duration::from_mins(10));
    let writes = test.cloud.writes();
    let others = 20;
    for number in 0..others {
        test.create(service(&format!("other-{number}")));
    }
    let have_begun = || test.cloud.api.count("addresses.insert") == 1 + others;
    eventually_eq(have_begun, true);
    // These are more than the controller waits for at once.
    eventually_eq(|| test.cloud.writes() > writes + 50, true);

    set_operation_time(test, Duration::ZERO);
    test.set_ports("web", &["UDP/18080"]);
    test.await_ports("web", &["UDP/18080"]);
    let deleted = calls_of(test, "forwardingRules.delete")[0].arrived;
    let made = calls_of(test, "forwardingRules.insert")[1].arrived;
    // An operation that is not waited for is looked at only this often.
    assert!(made.duration_since(deleted).unwrap() < Duration::from_secs(10));
}

fn a_fingerprint_that_lags_is_waited_for(test: &mut TestContext) {
    test.provision(service("web"));
    for _ in 0..3 {
        test.cloud.api.inject(PATCH, STALE);
    }
    test.set_ports("web", &["UDP/18080"]);
    test.await_ports("web", &["UDP/18080"]);
    let patches = calls_of(test, PATCH);
    let span = patches[3].arrived.duration_since(patches[0].arrived);
    assert!(span.unwrap() > Duration::from_secs(1));
    assert_never_failed(test);
}

fn an_expired_operation_is_settled_by_reading(test: &mut TestContext) {
    let expired = Fault::Refuse(404, "The operation was not found");
    test.cloud.api.inject("operations.wait", expired);
    test.provision(service("web"));
    let mut sent = Vec::new();
    for call in test.cloud.api.calls() {
        let write = (call.path, call.request);
        if call.is_write {
            assert!(!sent.contains(&write), "{write:?} was sent twice");
            sent.push(write);
        }
    }
}

/// Both have the same status and reason, but a policy refuses every attempt.
fn a_policy_is_not_taken_for_a_fingerprint(test: &mut TestContext) {
    test.provision(service("web"));
    for _ in 0..20 {
        let policy = Fault::Refuse(412, "Constraint constraints/x violated");
        test.cloud.api.inject(PATCH, policy);
    }
    test.edit("web", json!({"spec": {"sessionAffinity": "ClientIP"}}));
    let web = test.await_reason("web", "CloudError");
    assert_mentions(web.message(), &["constraints/x"]);
}

fn a_name_that_another_holds_is_a_conflict(test: &mut TestContext) {
    let ip = test.provision(service("web")).ip();
    let name = path(&test.cloud.backend_service(ip)["selfLink"]);
    test.remove("web");
    let mark = json!({"trimtab.dev/mark": {
        "format": 1,
        "cluster": "other",
        "namespace": "their",
        "name": "payroll",
        "retention": "none",
    }});
    test.cloud
        .put(&name, json!({"description": mark.to_string()}));

    let writes = test.cloud.writes();
    test.create(service("web"));
    let web = test.await_reason("web", "Conflict");
    assert_mentions(web.message(), &[&name]);
    assert!(!web.message().contains("payroll"), "{}", web.message());
    test.remove("web");
    assert_eq!(test.cloud.writes(), writes);
    assert_eq!(test.cloud.resources().len(), 1);
}

fn a_reply_that_is_no_list_is_a_failed_read(test: &mut TestContext) {
    test.provision(service("web"));
    let resources = test.cloud.resources();
    test.cloud
        .api
        .with(|project| project.has_broken_proxy = true);
    test.delete("web");
    let web = test.await_reason("web", "CloudError");
    assert_mentions(web.message(), &["not what Google's API sends"]);
    assert_eq!(test.cloud.resources(), resources);

    test.cloud
        .api
        .with(|project| project.has_broken_proxy = false);
    test.remove("web");
    test.assert_nothing_left();
}

fn only_an_unreachable_zone_of_the_region_matters(test: &mut TestContext) {
    test.cloud.api.with(|project| {
        project.unreachable = Some("zones/asia-east1-a");
    });
    test.start(&[]);
    test.create(service("web"));
    let web = await_verdict(test, "web");
    assert_eq!(
        web.condition("Ready", "reason"),
        "UpToDate",
        "{}",
        web.message()
    );

    let writes = test.cloud.writes();
    test.cloud.api.with(|project| {
        project.unreachable = Some("zones/europe-west4-a");
    });
    test.delete("web");
    let web = test.await_reason("web", "CloudError");
    assert_mentions(web.message(), &["cannot reach zones/europe-west4-a"]);
    assert_eq!(test.cloud.writes(), writes);
}
