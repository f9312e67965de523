//! Services and clusters that come back from a backup.

use std::net::IpAddr;

use trimtab_testkit::{
    Case, Cloud, Manifest, TestContext, Value, assert_mentions, cases, eventually_eq, json, service,
};

use crate::cloud::Mock;
use crate::support::restore;

const LOAD_BALANCER_ID: &str = "trimtab.dev/load-balancer-id";

pub fn cases() -> impl Iterator<Item = Case<Mock>> {
    cases![Shared:
        a_service_restored_with_its_status_inherits,
        a_service_restored_without_its_status_inherits,
        a_restore_with_status_under_another_cluster_id_is_a_conflict,
        a_restore_without_status_under_another_cluster_id_is_a_conflict,
        a_copied_id_and_status_prove_nothing,
        a_restart_without_a_state_file_keeps_addresses,
    ]
    .chain(cases![Alone: replicas_see_new_services_after_etcd_is_restored])
}

/// Serves `web` in the cluster `first`, which is then lost. Returns a backup of it, and its IP.
fn lose_cluster(test: &mut TestContext<Mock>) -> (Value, IpAddr) {
    test.start(&["--cluster-id=first"]);
    let web = test.provision(service("web"));
    test.kill();
    test.edit("web", json!({"metadata": {"finalizers": null}}));
    test.remove("web");
    let ip = web.ip();
    (web.0, ip)
}

/// What a user keeps of a Service: no status, and no finalizer.
fn saved_yaml(mut backup: Value) -> Value {
    backup.as_object_mut().unwrap().remove("status");
    backup["metadata"]["finalizers"] = Value::Null;
    backup
}

#[track_caller]
fn assert_inherits(test: &mut TestContext<Mock>, ip: IpAddr) {
    let writes = test.cloud.writes();
    test.start(&["--cluster-id=first"]);
    test.await_resync();
    assert_eq!(test.await_reason("web", "UpToDate").ips(), [ip]);
    assert_eq!(test.cloud.writes(), writes);
    test.remove("web");
    test.assert_nothing_left();
}

#[track_caller]
fn assert_conflicts_under_another_id(test: &mut TestContext<Mock>) {
    let writes = test.cloud.writes();
    test.start(&["--cluster-id=second"]);
    test.await_resync();
    assert_eq!(test.cloud.writes(), writes);
    let web = test.await_reason("web", "Conflict");
    assert_mentions(web.message(), &["--cluster-id first"]);
}

fn a_service_restored_with_its_status_inherits(test: &mut TestContext<Mock>) {
    let (backup, ip) = lose_cluster(test);
    restore(test, &backup);
    assert_inherits(test, ip);
}

fn a_service_restored_without_its_status_inherits(test: &mut TestContext<Mock>) {
    let (backup, ip) = lose_cluster(test);
    restore(test, &saved_yaml(backup));
    assert_inherits(test, ip);
}

fn a_restore_with_status_under_another_cluster_id_is_a_conflict(test: &mut TestContext<Mock>) {
    let (backup, ip) = lose_cluster(test);
    restore(test, &backup);
    assert_conflicts_under_another_id(test);
    assert_inherits(test, ip);
}

fn a_restore_without_status_under_another_cluster_id_is_a_conflict(test: &mut TestContext<Mock>) {
    let (backup, ip) = lose_cluster(test);
    restore(test, &saved_yaml(backup));
    assert_conflicts_under_another_id(test);
    assert_inherits(test, ip);
}

fn a_copied_id_and_status_prove_nothing(test: &mut TestContext<Mock>) {
    let web = test.provision(service("web"));
    let resources = test.cloud.resources();
    let id = web.annotation(LOAD_BALANCER_ID).unwrap();
    assert!(resources.iter().any(|resource| resource == id));

    test.kill();
    let Manifest(mut copy) = service("copy").spec("loadBalancerClass", json!(test.class));
    for field in ["annotations", "finalizers"] {
        copy["metadata"][field] = web.0["metadata"][field].clone();
    }
    copy["status"] = web.0["status"].clone();
    restore(test, &copy);
    test.start(&[]);
    let copy = test.await_that("copy", |copy| copy.annotation(LOAD_BALANCER_ID) != Some(id));
    test.await_that("copy", |copy| {
        copy.ips().len() == 1 && copy.ips() != web.ips()
    });
    assert!(copy.annotation(LOAD_BALANCER_ID).is_some());
    test.remove("copy");
    assert_eq!(test.cloud.resources(), resources);
}

fn a_restart_without_a_state_file_keeps_addresses(test: &mut TestContext<Mock>) {
    let restart = |test: &mut TestContext<Mock>| {
        test.start_with(test.command(&["run"]).env_remove("TRIMTAB_STATE_FILE"));
    };
    restart(test);
    let names = ["c", "gone", "b", "a"];
    let [c, _, b, a] = names.map(|name| test.provision(service(name)).ip());
    test.remove("gone");

    test.kill();
    // A new Service must not take an address that another one is about to get back.
    test.create(service("new"));

    restart(test);
    let new = test.await_reason("new", "UpToDate").ip();
    test.await_resync();
    let ips = ["a", "b", "c"].map(|name| test.await_reason(name, "UpToDate").ip());
    assert_eq!(ips, [a, b, c]);
    assert!(!ips.contains(&new));
}

fn replicas_see_new_services_after_etcd_is_restored(test: &mut TestContext<Mock>) {
    /// The restored cluster does not catch up with this many writes while the case runs.
    const LOST_WRITES: usize = 300;

    test.start(&["--leader-elect"]);
    let ip = test.provision(service("web")).ip();
    let standby = test.spawn(&mut test.command(&["run", "--leader-elect"]));
    eventually_eq(|| standby.get("/readyz").0, 200);

    let snapshot = test.cluster.snapshot().unwrap();
    for count in 0..LOST_WRITES {
        test.annotate("web", "example.com/count", &*count.to_string());
    }
    test.cluster.restore(&snapshot).unwrap();
    assert_eq!(test.get("web").annotation("example.com/count"), None);

    // The leader may have lost its Lease meanwhile, and then the standby serves this one too.
    test.provision(service("first"));
    test.controller().process.terminate();
    test.controller().await_exit();
    test.create(service("second"));
    test.await_reason("second", "UpToDate");
    assert_eq!(standby.metric("trimtab_leader"), 1.0);
    assert_eq!(test.await_ports("web", &["TCP/18080"]).ips(), [ip]);
}
