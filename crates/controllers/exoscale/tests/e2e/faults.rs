//! An API that refuses, fails, lags and throttles.

use std::time::Duration;

use trimtab_simulator_exoscale::{Fault, Weather};
use trimtab_testkit::{Case, Cloud, assert_mentions, cases, eventually_eq, json, service};

use crate::cloud::{Exoscale, ID, Scene};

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

fn lose_a_create(scene: &mut Scene) {
    scene.cloud.api.with(|account| account.listing_delay = Duration::from_secs(3));
    scene.cloud.api.inject(CREATE, Fault::LoseReply);
    scene.start(&[]);
    scene.create(service("web"));
    scene.await_reason("web", "CloudError");
}

fn a_lost_create_is_not_repeated_before_it_shows(scene: &mut Scene) {
    lose_a_create(scene);
    // Not even by a new process.
    scene.start(&[]);
    scene.await_reason("web", "UpToDate");
    assert_eq!(scene.cloud.api.count(CREATE), 1);
}

fn a_service_deleted_after_a_lost_create_leaks_nothing(scene: &mut Scene) {
    lose_a_create(scene);
    scene.remove("web");
    scene.assert_nothing_left();
}

fn of_duplicates_the_one_in_the_status_is_kept(scene: &mut Scene) {
    let ip = scene.provision(service("web")).ip();
    let (resources, labels) = (scene.cloud.resources(), scene.cloud.nlb(ip)["labels"].clone());
    scene.cloud.api.with(|account| {
        let id = account.add_nlb("older twin");
        let twin = account.nlb_mut(&id).unwrap();
        (twin["labels"], twin["created-at"]) = (labels, json!("2020-01-01T00:00:00Z"));
    });
    eventually_eq(|| scene.cloud.resources(), resources);
    assert_eq!(scene.await_reason("web", "UpToDate").ips(), [ip]);
}

fn a_failed_create_is_cleared_away_and_repeated(scene: &mut Scene) {
    for _ in 0..2 {
        scene.cloud.api.inject(CREATE, Fault::FailOperation("fault"));
    }
    scene.provision(service("web"));
    assert_eq!((scene.cloud.api.count(CREATE), scene.cloud.resources().len()), (3, 2));
    assert_mentions(&scene.events("web")[0], &["CloudError", "the operation failed (fault)"]);
}

fn a_quota_refusal_is_shown_as_such(scene: &mut Scene) {
    scene.cloud.api.with(|account| account.nlb_quota = 0);
    scene.start(&[]);
    scene.create(service("web"));
    let refused = scene.await_reason("web", "CloudError");
    assert_mentions(refused.message(), &["the quota is used up"]);
    assert!(!refused.message().contains("IAM"));
    let writes = scene.proxy.writes().len();
    scene.await_resync();
    assert!(scene.proxy.writes().len() <= writes + 1, "a retry changes nothing on the Service");
    scene.cloud.api.with(|account| account.nlb_quota = 1);
    scene.await_reason("web", "UpToDate");
}

fn throttling_is_waited_out_and_counted(scene: &mut Scene) {
    scene.start(&[]);
    scene.cloud.api.set_weather(Weather { calls_per_second: Some(3), ..Weather::default() });
    scene.provision(service("web"));
    let refused = scene.cloud.api.calls().iter().filter(|call| call.status == 429).count();
    assert!(refused > 0 && scene.controller().metric("trimtab_cloud_throttled_total") > 0.0);
    assert_eq!(
        scene.events("web").iter().filter(|event| event.starts_with("CloudError")).count(),
        0
    );
}

fn a_burst_shares_its_polls(scene: &mut Scene) {
    const SERVICES: usize = 30;
    scene.cloud.api.with(|account| {
        (account.nlb_quota, account.operation_time) = (SERVICES, Duration::from_secs(1))
    });
    let names: Vec<_> = (0..SERVICES).map(|number| format!("web-{number}")).collect();
    names.iter().for_each(|name| drop(scene.create(service(name))));
    scene.start(&["--resync=1h"]);
    names.iter().for_each(|name| drop(scene.await_reason(name, "UpToDate")));
    assert_eq!(scene.cloud.writes(), 2 * SERVICES);

    // Polling on its own, each Service would make about twenty calls.
    let calls = scene.cloud.api.calls().len();
    assert!(calls <= 10 * SERVICES, "{calls} calls");
    scene.start(&["--resync=1h"]);
    eventually_eq(|| scene.controller().metric("trimtab_passes_total"), SERVICES as f64);
    let restart: Vec<_> =
        scene.cloud.api.calls().split_off(calls).into_iter().map(|call| call.operation).collect();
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

fn a_list_that_lacks_the_nlb_is_not_believed(scene: &mut Scene) {
    let web = scene.provision(service("web"));
    let writes = scene.cloud.writes();
    scene
        .cloud
        .api
        .with(|account| account.unlist(web.annotation(ID).unwrap(), Duration::from_hours(1)));
    scene.assert_at_rest();
    assert_eq!((scene.get("web").ips(), scene.cloud.writes()), (web.ips(), writes));
}
