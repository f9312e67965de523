//! An API that refuses, fails, lags and throttles.

use std::time::Duration;

use trimtab_simulator_exoscale::{Fault, Weather};
use trimtab_testkit::{Case, Cloud, assert_mentions, cases, eventually_eq, json, service};

use crate::cloud::{Exoscale, TestContext, shipped_role};
use crate::names::{ADD, CREATE};

pub fn cases() -> impl Iterator<Item = Case<Exoscale>> {
    cases![Shared:
        a_lost_create_is_not_repeated_before_it_shows,
        a_service_deleted_after_a_lost_create_leaks_nothing,
        of_duplicates_the_one_in_the_status_is_kept,
        a_failed_create_is_cleared_away_and_repeated,
        a_quota_refusal_is_shown_as_such,
        a_call_outside_the_role_is_refused_and_named,
        throttling_is_waited_out_and_counted,
        a_list_that_lacks_the_nlb_is_not_believed,
    ]
}

fn lose_a_create(test: &mut TestContext) {
    test.cloud
        .with(|account| account.listing_delay = Duration::from_secs(3));
    test.cloud.api.inject(CREATE, Fault::LoseReply);
    test.start(&[]);
    test.create(service("web"));
    test.await_reason("web", "CloudError");
}

fn a_lost_create_is_not_repeated_before_it_shows(test: &mut TestContext) {
    lose_a_create(test);
    // A new process must not repeat it either.
    test.start(&[]);
    test.await_reason("web", "UpToDate");
    assert_eq!(test.cloud.api.count(CREATE), 1);
}

fn a_service_deleted_after_a_lost_create_leaks_nothing(test: &mut TestContext) {
    lose_a_create(test);
    test.remove("web");
    test.assert_nothing_left();
}

fn of_duplicates_the_one_in_the_status_is_kept(test: &mut TestContext) {
    let ip = test.provision(service("web")).ip();
    let resources = test.cloud.resources();
    let labels = test.cloud.labels(ip);
    test.cloud.with(|account| {
        let id = account.add_nlb("older twin");
        let twin = account.nlb_mut(&id).unwrap();
        twin["labels"] = labels;
        twin["created-at"] = json!("2020-01-01T00:00:00Z");
    });
    test.await_resync();
    eventually_eq(|| test.cloud.resources(), resources);
    assert_eq!(test.await_reason("web", "UpToDate").ips(), [ip]);
}

fn a_failed_create_is_cleared_away_and_repeated(test: &mut TestContext) {
    for _ in 0..2 {
        test.cloud.api.inject(CREATE, Fault::FailOperation("fault"));
    }
    test.provision(service("web"));
    assert_eq!(test.cloud.api.count(CREATE), 3);
    assert_eq!(test.cloud.resources().len(), 2);
    let first_event = &test.events("web")[0];
    assert_mentions(first_event, &["CloudError", "the operation failed (fault)"]);
}

fn a_quota_refusal_is_shown_as_such(test: &mut TestContext) {
    test.cloud.with(|account| account.nlb_quota = 0);
    test.start(&[]);
    test.create(service("web"));
    let refused = test.await_reason("web", "CloudError");
    assert_mentions(refused.message(), &["the quota is used up"]);
    assert!(!refused.message().contains("IAM"));
    let writes = test.proxy.writes().len();
    test.await_resync();
    assert!(
        test.proxy.writes().len() <= writes + 1,
        "a retry changes nothing on the Service"
    );

    test.cloud.with(|account| account.nlb_quota = 1);
    test.await_resync();
    test.await_reason("web", "UpToDate");
}

fn a_call_outside_the_role_is_refused_and_named(test: &mut TestContext) {
    test.start(&[]);
    for (name, operation) in [("first", CREATE), ("second", ADD)] {
        test.cloud.set_role(shipped_role().without(operation));
        test.create(service(name));
        let refused = test.await_reason(name, "CloudError");
        let advice = format!("IAM role allows {operation}");
        assert_mentions(refused.message(), &["403", &advice]);
    }
}

fn throttling_is_waited_out_and_counted(test: &mut TestContext) {
    test.start(&[]);
    test.cloud.api.set_weather(Weather {
        calls_per_second: Some(3),
        ..Weather::default()
    });
    test.provision(service("web"));
    assert!(test.cloud.replies(429) > 0);
    assert!(test.controller().metric("trimtab_cloud_throttled_total") > 0.0);
    let events = test.events("web").concat();
    assert!(!events.contains("CloudError"), "{events}");
}

fn a_list_that_lacks_the_nlb_is_not_believed(test: &mut TestContext) {
    let ip = test.provision(service("web")).ip();
    let id = test.cloud.nlb_id(ip);
    let writes = test.cloud.writes();
    test.cloud
        .with(|account| account.unlist(&id, Duration::from_hours(1)));
    test.assert_at_rest();
    assert_eq!(test.get("web").ips(), [ip]);
    assert_eq!(test.cloud.writes(), writes);
}
