//! An API that refuses, fails, lags and throttles.

use std::time::Duration;

use trimtab_simulator_exoscale::{Fault, Weather};
use trimtab_testkit::{Case, Cloud, assert_mentions, cases, eventually_eq, json, service};

use crate::cloud::{Exoscale, ID, TestContext};

const CREATE: &str = "create-load-balancer";

pub fn cases() -> impl Iterator<Item = Case<Exoscale>> {
    cases![Shared:
        a_lost_create_is_not_repeated_before_it_shows,
        a_service_deleted_after_a_lost_create_leaks_nothing,
        of_duplicates_the_one_in_the_status_is_kept,
        a_failed_create_is_cleared_away_and_repeated,
        a_quota_refusal_is_shown_as_such,
        throttling_is_waited_out_and_counted,
        a_burst_shares_its_polls,
        a_list_that_lacks_the_nlb_is_not_believed,
    ]
}

fn lose_a_create(test: &mut TestContext) {
    test.cloud
        .api
        .with(|account| account.listing_delay = Duration::from_secs(3));
    test.cloud.api.inject(CREATE, Fault::LoseReply);
    test.start(&[]);
    test.create(service("web"));
    test.await_reason("web", "CloudError");
}

fn a_lost_create_is_not_repeated_before_it_shows(test: &mut TestContext) {
    lose_a_create(test);
    // Not even by a new process.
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
    let (resources, labels) = (test.cloud.resources(), test.cloud.nlb(ip)["labels"].clone());
    test.cloud.api.with(|account| {
        let id = account.add_nlb("older twin");
        let twin = account.nlb_mut(&id).unwrap();
        (twin["labels"], twin["created-at"]) = (labels, json!("2020-01-01T00:00:00Z"));
    });
    eventually_eq(|| test.cloud.resources(), resources);
    assert_eq!(test.await_reason("web", "UpToDate").ips(), [ip]);
}

fn a_failed_create_is_cleared_away_and_repeated(test: &mut TestContext) {
    for _ in 0..2 {
        test.cloud.api.inject(CREATE, Fault::FailOperation("fault"));
    }
    test.provision(service("web"));
    assert_eq!(
        (test.cloud.api.count(CREATE), test.cloud.resources().len()),
        (3, 2)
    );
    assert_mentions(
        &test.events("web")[0],
        &["CloudError", "the operation failed (fault)"],
    );
}

fn a_quota_refusal_is_shown_as_such(test: &mut TestContext) {
    test.cloud.api.with(|account| account.nlb_quota = 0);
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
    test.cloud.api.with(|account| account.nlb_quota = 1);
    test.await_reason("web", "UpToDate");
}

fn throttling_is_waited_out_and_counted(test: &mut TestContext) {
    test.start(&[]);
    test.cloud.api.set_weather(Weather {
        calls_per_second: Some(3),
        ..Weather::default()
    });
    test.provision(service("web"));
    let refused = test
        .cloud
        .api
        .calls()
        .iter()
        .filter(|call| call.status == 429)
        .count();
    assert!(refused > 0 && test.controller().metric("trimtab_cloud_throttled_total") > 0.0);
    assert_eq!(
        test.events("web")
            .iter()
            .filter(|event| event.starts_with("CloudError"))
            .count(),
        0
    );
}

fn a_burst_shares_its_polls(test: &mut TestContext) {
    const SERVICES: usize = 30;
    test.cloud.api.with(|account| {
        (account.nlb_quota, account.operation_time) = (SERVICES, Duration::from_secs(1))
    });
    let names: Vec<_> = (0..SERVICES)
        .map(|number| format!("web-{number}"))
        .collect();
    names
        .iter()
        .for_each(|name| drop(test.create(service(name))));
    test.start(&["--resync=1h"]);
    names
        .iter()
        .for_each(|name| drop(test.await_reason(name, "UpToDate")));
    assert_eq!(test.cloud.writes(), 2 * SERVICES);

    // Polling on its own, each Service would make about twenty calls.
    let calls = test.cloud.api.calls().len();
    assert!(calls <= 10 * SERVICES, "{calls} calls");
    test.start(&["--resync=1h"]);
    eventually_eq(
        || test.controller().metric("trimtab_passes_total"),
        SERVICES as f64,
    );
    let restart: Vec<_> = test
        .cloud
        .api
        .calls()
        .split_off(calls)
        .into_iter()
        .map(|call| call.operation)
        .collect();
    assert_eq!(
        restart,
        [
            "list-zones",
            "list-load-balancers",
            "list-load-balancers",
            "get-instance",
            "get-instance"
        ]
    );
}

fn a_list_that_lacks_the_nlb_is_not_believed(test: &mut TestContext) {
    let web = test.provision(service("web"));
    let writes = test.cloud.writes();
    test.cloud
        .api
        .with(|account| account.unlist(web.annotation(ID).unwrap(), Duration::from_hours(1)));
    test.assert_at_rest();
    assert_eq!(
        (test.get("web").ips(), test.cloud.writes()),
        (web.ips(), writes)
    );
}
