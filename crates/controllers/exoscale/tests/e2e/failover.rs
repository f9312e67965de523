//! Two replicas, of which the leader dies in the middle of its work.

use std::collections::BTreeSet;
use std::time::Duration;

use trimtab_testkit::{Case, Cloud, Controller, cases, eventually_eq, service};

use crate::cloud::{Exoscale, TestContext};
use crate::names::{ADD, CREATE};

pub fn cases() -> impl Iterator<Item = Case<Exoscale>> {
    cases![Shared: one_replica_writes_at_a_time_and_nothing_is_doubled]
}

fn creates(controller: &Controller) -> usize {
    let series = |operation| format!("trimtab_cloud_calls_total{{operation=\"{operation}\"");
    (controller.metric(&series(CREATE)) + controller.metric(&series(ADD))) as usize
}

fn one_replica_writes_at_a_time_and_nothing_is_doubled(test: &mut TestContext) {
    const NAMES: [&str; 3] = ["a", "b", "c"];
    test.cloud.set_operation_time(Duration::from_secs(2));
    test.start(&["--leader-elect"]);
    eventually_eq(|| test.controller().metric("trimtab_leader"), 1.0);
    let standby = test.spawn(&mut test.command(&["run", "--leader-elect"]));
    eventually_eq(|| standby.get("/readyz").0, 200);

    for name in NAMES {
        test.create(service(name));
    }
    eventually_eq(|| test.cloud.api.count(CREATE), NAMES.len());
    assert_eq!(standby.metric("trimtab_leader"), 0.0);
    assert_eq!(creates(&standby), 0);
    test.kill();
    let leaders_writes = test.cloud.writes();

    let ips = NAMES.map(|name| test.await_ports(name, &["TCP/18080"]).ip());
    assert_eq!(BTreeSet::from(ips).len(), 3);
    assert_eq!(test.cloud.resources().len(), 6);
    assert_eq!(test.cloud.writes(), 6);
    assert_eq!(creates(&standby), 6 - leaders_writes);
}
