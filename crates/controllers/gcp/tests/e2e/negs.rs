//! Attaching groups to borrowed backend services.

use std::time::Duration;

use trimtab_simulator_gcp::{Fault, in_region, link};
use trimtab_testkit::{Case, Cloud, Manifest, Value, cases, eventually_eq, json, service};

use crate::cloud::{Gcp, TestContext};
use crate::mesh::*;

const GET: &str = "backendServices.get";
const PATCH: &str = "backendServices.patch";
const BOTH: [&str; 2] = ["a/hand-web-5990", "b/hand-web-5990"];

pub fn cases() -> impl Iterator<Item = Case<Gcp>> {
    cases![Shared:
        the_last_backend_goes_before_the_finalizer,
        others_backends_and_a_drained_one_survive,
        zones_regions_and_drift_are_followed,
        removing_the_annotation_detaches_unless_told_not_to,
        nothing_blocks_a_deletion,
        a_misspelt_pause_holds_a_detachment,
        autonegs_services_are_taken_over_under_its_role,
        many_services_cost_few_writes,
        a_lost_reply_and_a_crash_leak_nothing,
        a_copy_never_detaches_the_originals_groups,
        a_service_can_have_a_load_balancer_too,
    ]
}

fn at_rate(name: &str) -> Value {
    json!([{"name": name, "max_rate_per_endpoint": 100}])
}

/// Returns the path of the backend service.
fn attach(test: &TestContext, name: &str, entries: Value) -> String {
    test.create(long_form(name, entries));
    make_groups(test, name, &[5990], &["a", "b"]);
    await_reason(test, name, "UpToDate");
    global("hand-be")
}

fn set_up(test: &mut TestContext, flags: &[&str]) {
    start(test, flags);
    add_backend_service(test, &global("hand-be"), "HTTP");
}

fn the_last_backend_goes_before_the_finalizer(test: &mut TestContext) {
    set_up(test, &["--cluster-id=prod"]);
    let path = attach(test, "web", at_rate("hand-be"));
    await_groups(test, &path, &BOTH);
    let groups = [group("a", "hand-web-5990"), group("b", "hand-web-5990")];
    let record = json!({"format": 1, "owner": format!("prod/{}/web", test.namespace), "backends": {&path: groups}});
    assert_eq!(
        test.get("web").annotation("gcp.trimtab.dev/attachments"),
        Some(&*record.to_string())
    );
    let status = json!({
        "backend_services": {"5990": {"hand-be": {"name": "hand-be", "max_rate_per_endpoint": 100.0}}},
        "network_endpoint_groups": {"5990": "hand-web-5990"}, "zones": ["europe-west4-a", "europe-west4-b"],
    });
    assert_eq!(
        test.get("web").annotation(STATUS),
        Some(&*status.to_string())
    );
    assert_quiet(test, GET, 1);
    test.remove("web");
    assert_eq!(backends(test, &path).len(), 0);
}

fn others_backends_and_a_drained_one_survive(test: &mut TestContext) {
    set_up(test, &[]);
    let theirs = json!({"group": link(&group("c", "hand-far")), "balancingMode": "RATE", "maxRatePerEndpoint": 5.0, "capacityScaler": 0.0, "description": "theirs"});
    test.cloud
        .api
        .with(|project| project.put(&group("c", "hand-far"), json!({})));
    let path = attach(
        test,
        "full",
        json!([{"name": "hand-be", "max_rate_per_endpoint": "0.1", "capacity_scaler": "100"}]),
    );
    test.cloud.change(&json!({"selfLink": path}), |it| {
        it["backends"].as_array_mut().unwrap().push(theirs.clone())
    });
    test.cloud
        .api
        .inject(PATCH, Fault::Refuse(412, "Invalid fingerprint."));
    attach(
        test,
        "drained",
        json!([{"name": "hand-be", "max_rate_per_endpoint": 1, "initial_capacity": 50, "capacity_scaler": 0}]),
    );
    let scalers = |test: &TestContext| {
        backends(test, &path)
            .iter()
            .map(|it| it["capacityScaler"].as_f64().unwrap())
            .collect::<Vec<_>>()
    };

    // Without the sync annotation, a scaler holds only for a new backend.
    test.annotate("full", LONG, &*json!({"backend_services": {"5990": [{"name": "hand-be", "max_rate_per_endpoint": 7, "capacity_scaler": 50}]}}).to_string());
    eventually_eq(
        || backends(test, &path)[0]["maxRatePerEndpoint"].clone(),
        7.0,
    );
    assert_eq!(scalers(test), [1.0, 1.0, 0.0, 0.0, 0.0]);
    test.annotate(
        "full",
        "controller.autoneg.dev/sync",
        r#"{"capacity_scaler":true}"#,
    );
    eventually_eq(|| scalers(test), [0.5, 0.5, 0.0, 0.0, 0.0]);
    assert_quiet(test, GET, 1);
    test.remove("drained");
    assert_eq!(backends(test, &path)[2..], [theirs]);
}

fn zones_regions_and_drift_are_followed(test: &mut TestContext) {
    set_up(test, &[]);
    let (path, regional) = (
        attach(test, "web", at_rate("hand-be")),
        in_region("backendServices/hand-be"),
    );
    test.cloud.change(&json!({"selfLink": path}), |it| {
        drop(it["backends"].as_array_mut().unwrap().pop())
    });
    await_groups(test, &path, &BOTH);
    test.annotate("web", GROUP_STATUS, None);
    await_reason(test, "web", "DependencyNotReady");
    await_groups(test, &path, &BOTH);
    make_groups(test, "web", &[5990], &["a"]);
    await_groups(test, &path, &BOTH[..1]);

    let entry =
        json!({"name": "hand-be", "region": "europe-west4", "max_connections_per_endpoint": 9.7});
    test.annotate(
        "web",
        LONG,
        &*json!({"backend_services": {"5990": [entry]}}).to_string(),
    );
    test.await_that("web", |web| {
        web.condition(ATTACHED, "message").contains(&regional)
    });
    await_groups(test, &path, &BOTH[..1]);
    (0..2).for_each(|_| test.cloud.api.inject(PATCH, Fault::Refuse(400, "not now")));
    add_backend_service(test, &regional, "TCP");
    await_groups(test, &path, &[]);
    assert_eq!(
        backends(test, &regional).len(),
        1,
        "attached before the old one is detached"
    );
    assert_eq!(backends(test, &regional)[0]["maxConnectionsPerEndpoint"], 9);
}

fn removing_the_annotation_detaches_unless_told_not_to(test: &mut TestContext) {
    for (flag, left) in [("true", &[][..]), ("false", &BOTH)] {
        set_up(
            test,
            &[&format!("--deregister-negs-on-annotation-removal={flag}")],
        );
        let path = attach(test, "web", at_rate("hand-be"));
        test.annotate("web", LONG, None);
        let web = test.await_that("web", |web| web.finalizers().is_empty());
        let keys: Vec<_> = web.0["metadata"]["annotations"]
            .as_object()
            .unwrap()
            .keys()
            .collect();
        assert_eq!(
            (keys, web.condition_types().len()),
            (vec![&EXPOSED.to_owned(), &GROUP_STATUS.to_owned()], 0)
        );
        await_groups(test, &path, left);
        test.remove("web");
    }
}

fn a_misspelt_pause_holds_a_detachment(test: &mut TestContext) {
    set_up(test, &[]);
    let path = attach(test, "web", at_rate("hand-be"));
    test.annotate("web", "trimtab.dev/paused", "ture");
    test.delete("web");
    test.await_that("web", |web| {
        web.condition(ATTACHED, "message")
            .contains("deletion waits")
    });
    assert_eq!(backends(test, &path).len(), 2);
    test.annotate("web", "trimtab.dev/paused", None);
    test.remove("web");
    assert_eq!(backends(test, &path).len(), 0);
}

fn nothing_blocks_a_deletion(test: &mut TestContext) {
    set_up(test, &[]);
    test.create(
        headless("waiting")
            .annotated(PORT_NAME, "grpc")
            .annotated(RATE, "1"),
    );
    await_reason(test, "waiting", "DependencyNotReady");
    test.remove("waiting");
    assert_eq!(test.cloud.writes(), 0);

    let path = attach(test, "web", at_rate("hand-be"));
    test.annotate("web", LONG, "{broken");
    test.remove("web");
    await_groups(test, &path, &[]);
    attach(test, "orphan", at_rate("hand-be"));
    test.cloud.delete(&json!({"selfLink": path}));
    test.remove("orphan");
}

fn autonegs_services_are_taken_over_under_its_role(test: &mut TestContext) {
    let path = global("hand-be");
    add_backend_service(test, &path, "HTTP");
    let groups = |name: &str| json!({"network_endpoint_groups": {"5990": format!("hand-{name}-5990")}, "zones": ["europe-west4-a", "europe-west4-c"]});
    let (mut status, mut old_status) = (groups("web"), groups("old"));
    status["backend_services"] = json!({"5990": {"hand-be": at_rate("hand-be")[0]}});
    old_status["name"] = json!("hand-be");
    let legacy = long_form("old", json!([]))
        .annotated(LONG, "")
        .annotated("anthos.cft.dev/autoneg", &at_rate("hand-be")[0].to_string());
    let mut attached = Vec::new();
    for (name, Manifest(mut manifest), finalizer) in [
        (
            "web",
            long_form("web", at_rate("hand-be")).annotated(STATUS, &status.to_string()),
            LONG,
        ),
        (
            "old",
            legacy.annotated("anthos.cft.dev/autoneg-status", &old_status.to_string()),
            "anthos.cft.dev/autoneg",
        ),
    ] {
        manifest["metadata"]["finalizers"] = json!([finalizer]);
        test.create(Manifest(manifest));
        make_groups(test, name, &[5990], &["a", "c"]);
        attached.extend(["a", "c"].map(|zone| json!({"group": link(&group(zone, &format!("hand-{name}-5990"))), "balancingMode": "RATE", "maxRatePerEndpoint": 100})));
    }
    test.cloud.change(&json!({"selfLink": path}), |it| {
        it["backends"] = json!(attached)
    });
    test.cloud
        .api
        .with(|project| project.role = Some(&[GET, PATCH, "operations.wait"]));
    // Deleted before trimtab has seen it, so only autoneg's status says what it attached.
    test.delete("old");
    start(test, &[]);
    test.remove("old");
    await_reason(test, "web", "UpToDate");
    await_groups(test, &path, &["a/hand-web-5990", "c/hand-web-5990"]);
    assert_eq!(test.cloud.api.writes(), [PATCH]);
    test.remove("web");
    await_groups(test, &path, &[]);
}

fn many_services_cost_few_writes(test: &mut TestContext) {
    let names = Vec::from_iter((0..12).map(|number| format!("web-{number}")));
    add_backend_service(test, &global("hand-be"), "HTTP");
    for name in &names {
        test.create(long_form(name, at_rate("hand-be")));
        make_groups(test, name, &[5990], &["a"]);
    }
    test.cloud
        .api
        .with(|project| project.operation_time = Duration::from_secs(2));
    start(test, &[]);
    names
        .iter()
        .for_each(|name| drop(await_reason(test, name, "UpToDate")));
    assert_eq!(backends(test, &global("hand-be")).len(), names.len());
    assert!(test.cloud.writes() <= 4, "{} writes", test.cloud.writes());

    // One Service's group does not exist, and that fails no other.
    test.cloud
        .api
        .with(|project| project.operation_time = Duration::from_millis(300));
    test.kill();
    names[..3]
        .iter()
        .for_each(|name| make_groups(test, name, &[5990], &["a", "b"]));
    test.cloud
        .delete(&json!({"selfLink": group("b", "hand-web-1-5990")}));
    start(test, &[]);
    await_reason(test, "web-1", "CloudError");
    eventually_eq(|| backends(test, &global("hand-be")).len(), names.len() + 2);
}

fn a_lost_reply_and_a_crash_leak_nothing(test: &mut TestContext) {
    set_up(test, &[]);
    test.cloud
        .api
        .with(|project| project.operation_time = Duration::from_secs(2));
    test.cloud.api.inject(PATCH, Fault::LoseReply);
    test.create(long_form("web", at_rate("hand-be")));
    make_groups(test, "web", &[5990], &["a", "b"]);
    eventually_eq(|| test.cloud.writes() > 0, true);
    test.kill();
    test.edit(
        "web",
        json!({"metadata": {"annotations": {LONG: null, GROUP_STATUS: null}}}),
    );
    assert_eq!(test.get("web").annotation(STATUS), None);
    start(test, &[]);
    test.await_that("web", |web| web.finalizers().is_empty());
    assert!(test.cloud.writes() >= 2 && backends(test, &global("hand-be")).is_empty());
}

fn a_copy_never_detaches_the_originals_groups(test: &mut TestContext) {
    set_up(test, &["--resync=1h"]);
    let path = attach(test, "web", at_rate("hand-be"));
    let Manifest(mut copy) = headless("copy");
    copy["metadata"]["annotations"] = test.get("web").0["metadata"]["annotations"].clone();
    test.create(Manifest(copy));
    await_reason(test, "copy", "Conflict");
    test.cloud.api.inject(PATCH, Fault::Refuse(400, "not now"));
    make_groups(test, "copy", &[5990], &["a"]);
    await_reason(test, "copy", "UpToDate");
    test.remove("copy");
    await_groups(test, &path, &BOTH);
}

fn a_service_can_have_a_load_balancer_too(test: &mut TestContext) {
    set_up(test, &[]);
    test.provision(service("web").annotated(RATE, "5").annotated(
        "controller.autoneg.dev/backend-service",
        &link(&global("hand-be")),
    ));
    test.await_that("web", |web| web.annotation(EXPOSED).is_some());
    make_groups(test, "web", &[18080], &["a"]);
    let web = await_reason(test, "web", "UpToDate");
    assert_eq!(
        (web.condition("Ready", "status"), web.warnings()),
        ("True", "")
    );
    test.assert_at_rest();
    test.remove("web");
    test.assert_nothing_left();
    await_groups(test, &global("hand-be"), &[]);
}
