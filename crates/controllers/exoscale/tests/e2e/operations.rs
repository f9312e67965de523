//! The wait for operations, and what it costs in calls.

use std::time::Duration;

use trimtab_simulator_exoscale::Weather;
use trimtab_testkit::{Case, Cloud, cases, eventually_eq, service};

use crate::cloud::{Exoscale, TestContext, shipped_role};
use crate::names::{ADD, CREATE, LIST};

pub fn cases() -> impl Iterator<Item = Case<Exoscale>> {
    cases![Shared:
        one_service_costs_at_most_30_calls,
        a_burst_shares_its_polls,
        a_write_is_not_done_before_its_operation_ends,
        the_list_decides_if_operations_cannot_be_read,
    ]
}

fn one_service_costs_at_most_30_calls(test: &mut TestContext) {
    test.cloud.set_operation_time(Duration::from_secs(5));
    test.cloud.api.set_weather(Weather {
        latency: Duration::from_millis(20),
        ..Weather::default()
    });
    test.provision(service("web"));
    let calls = test.cloud.api.calls().len();
    assert!(calls <= 30, "{calls} calls, with those of the start");
}

fn a_burst_shares_its_polls(test: &mut TestContext) {
    const SERVICES: usize = 30;
    test.cloud.with(|account| account.nlb_quota = SERVICES);
    test.cloud.set_operation_time(Duration::from_secs(2));
    let names: Vec<_> = (0..SERVICES).map(|index| format!("web-{index}")).collect();
    for name in &names {
        test.create(service(name));
    }
    test.start(&[]);
    for name in &names {
        test.await_reason(name, "UpToDate");
    }
    assert_eq!(test.cloud.writes(), 2 * SERVICES);
    // Polling on its own, each Service would make about fifteen calls.
    let calls = test.cloud.api.calls().len();
    assert!(calls <= 10 * SERVICES, "{calls} calls");

    test.start(&[]);
    let reconciles = || test.controller().metric("trimtab_passes_total");
    eventually_eq(reconciles, SERVICES as f64);
    let restart = test.cloud.api.calls_after(calls);
    let restart: Vec<_> = restart.iter().map(|call| &call.operation).collect();
    assert_eq!(
        restart,
        ["list-zones", LIST, LIST, "get-instance", "get-instance"]
    );
}

fn a_write_is_not_done_before_its_operation_ends(test: &mut TestContext) {
    test.cloud.with(|account| {
        account.operation_time = Duration::from_secs(2);
        account.early_effect = Duration::from_millis(1900);
    });
    test.start(&[]);
    // With two Services, the writes share their polls of the list, which shows the effects early.
    for name in ["web", "api"] {
        test.create(service(name));
    }
    for name in ["web", "api"] {
        test.await_reason(name, "UpToDate");
    }
    assert_eq!(test.cloud.replies(409), 0, "an NLB was still locked");
    assert_eq!(test.cloud.writes(), 4);
}

fn the_list_decides_if_operations_cannot_be_read(test: &mut TestContext) {
    test.cloud.set_role(shipped_role().without("get-operation"));
    test.provision(service("web"));
    assert_eq!(test.cloud.api.writes(), [CREATE, ADD]);
    let log = test.controller().process.log();
    assert!(log.contains("would go unnoticed"), "{log}");
}
