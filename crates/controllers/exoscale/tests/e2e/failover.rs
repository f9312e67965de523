//! Two replicas, of which the leader dies in the middle of its work.

use std::collections::BTreeSet;
use std::time::Duration;

use trimtab_testkit::{Case, Cloud, cases, eventually, eventually_eq, service};

use crate::cloud::{Exoscale, TestContext};

pub fn cases() -> impl Iterator<Item = Case<Exoscale>> {
    cases![Shared: one_replica_writes_at_a_time_and_nothing_is_doubled]
}

fn one_replica_writes_at_a_time_and_nothing_is_doubled(test: &mut TestContext) {
    const NAMES: [&str; 3] = ["a", "b", "c"];
    test.cloud
        .api
        .with(|account| account.operation_time = Duration::from_secs(2));
    test.start(&["--leader-elect"]);
    eventually_eq(|| test.controller().metric("trimtab_leader"), 1.0);
    let standby = test.spawn(&mut test.command(&["run", "--leader-elect"]));
    eventually_eq(|| standby.get("/readyz").0, 200);
    let standbys_writes = || {
        standby.metric(r#"trimtab_cloud_calls_total{operation="create"#)
            + standby.metric(r#"trimtab_cloud_calls_total{operation="add"#)
    };

    NAMES
        .iter()
        .for_each(|name| drop(test.create(service(name))));
    eventually(|| {
        (test.cloud.writes() >= NAMES.len())
            .then_some(())
            .ok_or("no writes yet".to_owned())
    });
    assert_eq!(
        (standby.metric("trimtab_leader"), standbys_writes()),
        (0.0, 0.0)
    );
    test.kill();
    let leaders_writes = test.cloud.writes();

    let ips = BTreeSet::from(NAMES.map(|name| test.await_ports(name, &["TCP/18080"]).ip()));
    assert_eq!(
        (ips.len(), test.cloud.resources().len(), test.cloud.writes()),
        (3, 6, 6)
    );
    assert_eq!(standbys_writes(), (6 - leaders_writes) as f64);
}
