//! Whose groups and backends are whose, and who may attach where.

use trimtab_simulator_gcp::link;
use trimtab_testkit::{Case, Cloud, Manifest, cases, eventually_eq, json};

use crate::cloud::{Gcp, TestContext};
use crate::mesh::*;
use crate::take_over::{define_group_objects, group_objects};

const LEGACY: &str = "anthos.cft.dev/autoneg";

pub fn cases() -> impl Iterator<Item = Case<Gcp>> {
    cases![Shared:
        a_forged_status_detaches_nothing,
        a_copy_never_detaches_the_originals_groups,
        anothers_groups_are_not_attached,
        a_hand_made_group_is_attached_but_anothers_backend_is_not_taken,
        autonegs_services_are_taken_over_under_its_role,
        an_oversized_status_is_refused_before_any_group_is_read,
        unreadable_groups_keep_out_a_second_namespace_but_no_other_cluster,
        a_group_that_two_namespaces_report_stays_where_it_is,
        a_second_namespace_joins_only_by_a_rule,
        a_namespace_that_is_attached_already_keeps_going,
        a_refused_backend_service_is_still_left,
    ]
}

/// Leaves a Service attached to `hand-be` as autoneg does, with no mark.
fn attach_as_autoneg(test: &TestContext, name: &str) {
    let status = autonegs_status(name, &["a", "b"]).to_string();
    let Manifest(mut manifest) = long_form(name, at_rate("hand-be")).annotated(STATUS, &status);
    manifest["metadata"]["finalizers"] = json!([LONG]);
    test.create(Manifest(manifest));
    make_groups(test, name, &[5990], &["a", "b"]);
    for zone in ["a", "b"] {
        add_backend(test, SHARED, &group(zone, &format!("hand-{name}-5990")));
    }
}

fn a_forged_status_detaches_nothing(test: &mut TestContext) {
    set_up(test, &[]);
    add_backend_service(test, &global("hand-other"), "HTTP");
    attach(test, "web", at_rate("hand-be"));
    // This one stands for a Service that another controller serves, so its backend has no mark.
    add_groups(test, "plain", 5990, &["a"]);
    add_backend(test, SHARED, &group("a", "hand-plain-5990"));

    let other = test.add_namespace("b");
    for (victim, zones) in [("web", &["a", "b"][..]), ("plain", &["a"])] {
        let forged = autonegs_status(victim, zones).to_string();
        test.in_namespace(&other, |test| {
            test.create(long_form("own", at_rate("hand-other")).annotated(STATUS, &forged));
            make_groups(test, "own", &[5990], &["a"]);
            await_reason(test, "own", "UpToDate");
            test.annotate("own", STATUS, forged.as_str());
            test.remove("own");
        });
        assert_eq!(
            groups_in(test, SHARED),
            ["a/hand-plain-5990", BOTH[0], BOTH[1]]
        );
    }
}

fn a_copy_never_detaches_the_originals_groups(test: &mut TestContext) {
    set_up(test, &[]);
    attach(test, "web", at_rate("hand-be"));
    let Manifest(mut copy) = headless("copy");
    copy["metadata"]["annotations"] = test.get("web").0["metadata"]["annotations"].clone();
    test.create(Manifest(copy));
    await_reason(test, "copy", "Conflict");
    make_groups(test, "copy", &[5990], &["a"]);
    await_reason(test, "copy", "UpToDate");
    test.remove("copy");
    assert_eq!(groups_in(test, SHARED), BOTH);
}

fn anothers_groups_are_not_attached(test: &mut TestContext) {
    set_up(test, &[]);
    add_groups(test, "web", 5990, &["a"]);
    let status = group_status("web", &[5990], &["a"]).to_string();
    let other = test.add_namespace("b");
    test.in_namespace(&other, |test| {
        test.create(long_form("web", at_rate("hand-be")).annotated(GROUP_STATUS, &status));
        await_problem(test, "web", "Conflict", &["another Service's"]);
    });
    assert_eq!(test.cloud.writes(), 0);
}

fn a_hand_made_group_is_attached_but_anothers_backend_is_not_taken(test: &mut TestContext) {
    set_up(test, &[]);
    for zone in ["a", "b"] {
        test.cloud.put(&group(zone, "hand-web-5990"), json!({}));
    }
    add_backend(test, SHARED, &group("b", "hand-web-5990"));
    let status = group_status("web", &[5990], &["a", "b"]).to_string();
    test.create(long_form("web", at_rate("hand-be")).annotated(GROUP_STATUS, &status));
    await_problem(
        test,
        "web",
        "Conflict",
        &["b/hand-web-5990 that is not this Service's"],
    );
    await_groups(test, SHARED, &BOTH);
    test.remove("web");
    assert_eq!(groups_in(test, SHARED), BOTH[1..]);
}

/// Makes the object in which GKE reports the groups `hand-<groups_of>-5990` for a Service.
///
/// Every case's controller sees it, so no other case may have groups of that name.
fn report_groups(test: &TestContext, service: &str, groups_of: &str, zones: &[&str]) {
    let name = format!("hand-{groups_of}-5990");
    let reported = |zone: &&str| json!({"selfLink": link(&group(zone, &name))});
    let object = json!({
        "apiVersion": "networking.gke.io/v1beta1",
        "kind": "ServiceNetworkEndpointGroup",
        "metadata": {"name": name, "labels": {"networking.gke.io/service-name": service}},
        "status": {"networkEndpointGroups": Vec::from_iter(zones.iter().map(reported))},
    });
    test.cluster.kube.create(&group_objects(test), &object);
}

fn start_under_autonegs_role(test: &mut TestContext) {
    let role = &[GET, PATCH, "operations.wait"];
    test.cloud.api.with(|project| project.role = Some(role));
    start(test, &[]);
}

fn autonegs_services_are_taken_over_under_its_role(test: &mut TestContext) {
    define_group_objects(test);
    add_backend_service(test, SHARED, "HTTP");
    attach_as_autoneg(test, "kept");
    report_groups(test, "kept", "kept", &["a", "b"]);

    attach_as_autoneg(test, "old");
    report_groups(test, "old", "old", &["a", "b"]);
    let mut status = group_status("old", &[5990], &["a", "b"]);
    status["name"] = json!("hand-be");
    let legacy = json!({
        LONG: null,
        STATUS: null,
        LEGACY: at_rate("hand-be")[0].to_string(),
        "anthos.cft.dev/autoneg-status": status.to_string(),
    });
    test.edit(
        "old",
        json!({"metadata": {"annotations": legacy, "finalizers": [LEGACY]}}),
    );
    // It is deleted before trimtab has seen it, so only autoneg's status says what it attached.
    test.delete("old");

    // GKE makes an object for any name that is asked for, but reports no group that is another's.
    add_groups(test, "plain", 5990, &["a"]);
    add_backend(test, SHARED, &group("a", "hand-plain-5990"));
    let forged = autonegs_status("plain", &["a"]).to_string();
    let Manifest(mut forger) = headless("forger").annotated(STATUS, &forged);
    forger["metadata"]["finalizers"] = json!([LONG]);
    test.create(Manifest(forger));
    report_groups(test, "forger", "plain", &[]);
    test.delete("forger");

    start_under_autonegs_role(test);
    test.remove("old");
    test.remove("forger");
    await_reason(test, "kept", "UpToDate");
    assert_eq!(
        groups_in(test, SHARED),
        ["a/hand-kept-5990", "a/hand-plain-5990", "b/hand-kept-5990"]
    );
    let marked = Vec::from_iter(backends(test, SHARED).iter().map(is_marked));
    assert_eq!(marked, [true, true, false]);
    test.remove("kept");
    assert_eq!(groups_in(test, SHARED), ["a/hand-plain-5990"]);
}

fn an_oversized_status_is_refused_before_any_group_is_read(test: &mut TestContext) {
    set_up(test, &[]);
    let zones = Vec::from_iter((0..17).map(|number| format!("z{number}")));
    let zones = Vec::from_iter(zones.iter().map(String::as_str));
    let ports = Vec::from_iter(5990..=6990);
    for (name, ports, zones, fault) in [
        ("wide", &ports[..1], &zones[..], "17 zones: use at most 16"),
        ("long", &ports[..], &zones[..1], "1001 ports"),
    ] {
        let status = group_status(name, ports, zones).to_string();
        test.create(long_form(name, at_rate("hand-be")).annotated(GROUP_STATUS, &status));
        await_problem(test, name, "InvalidConfiguration", &[GROUP_STATUS, fault]);
    }
    assert_eq!(test.cloud.api.count("networkEndpointGroups.get"), 0);
}

fn unreadable_groups_keep_out_a_second_namespace_but_no_other_cluster(test: &mut TestContext) {
    define_group_objects(test);
    add_backend_service(test, SHARED, "HTTP");
    add_groups(test, "host", 5990, &["a"]);
    report_groups(test, "host", "host", &["a"]);
    add_backend(test, SHARED, &group("a", "hand-host-5990"));
    // No object reports this group, so it is not this cluster's.
    let spread = global("hand-spread");
    add_backend_service(test, &spread, "HTTP");
    test.cloud.put(&group("a", "hand-remote"), json!({}));
    add_backend(test, &spread, &group("a", "hand-remote"));
    start_under_autonegs_role(test);

    let other = test.add_namespace("b");
    test.in_namespace(&other, |test| {
        report_groups(test, "joiner", "joiner", &["a"]);
        test.create(long_form("joiner", at_rate("hand-be")));
        make_groups(test, "joiner", &[5990], &["a"]);
        await_problem(test, "joiner", "InvalidConfiguration", &["--allow-borrow"]);
        test.annotate("joiner", LONG, targets(at_rate("hand-spread")).as_str());
        await_groups(test, &spread, &["a/hand-joiner-5990", "a/hand-remote"]);
    });
    assert_eq!(groups_in(test, SHARED), ["a/hand-host-5990"]);
}

fn a_group_that_two_namespaces_report_stays_where_it_is(test: &mut TestContext) {
    define_group_objects(test);
    add_backend_service(test, SHARED, "HTTP");
    add_backend_service(test, &global("hand-other"), "HTTP");
    add_groups(test, "first", 5990, &["a"]);
    report_groups(test, "first", "first", &["a"]);
    add_backend(test, SHARED, &group("a", "hand-first-5990"));
    start_under_autonegs_role(test);

    let other = test.add_namespace("b");
    test.in_namespace(&other, |test| {
        report_groups(test, "second", "first", &["a"]);
        let groups = group_status("first", &[5990], &["a"]).to_string();
        let attached = autonegs_status("first", &["a"]).to_string();
        let second = long_form("second", at_rate("hand-other"))
            .annotated(GROUP_STATUS, &groups)
            .annotated(STATUS, &attached);
        test.create(second);
        await_problem(test, "second", "Conflict", &["another namespace reports"]);
        test.remove("second");
    });
    assert_eq!(groups_in(test, SHARED), ["a/hand-first-5990"]);
    assert_eq!(test.cloud.writes(), 0);
}

fn a_second_namespace_joins_only_by_a_rule(test: &mut TestContext) {
    set_up(test, &[]);
    attach(test, "web", at_rate("hand-be"));
    let other = test.add_namespace("b");
    let rule = format!("{other}=hand-be");
    test.in_namespace(&other, |test| {
        test.create(long_form("guest", at_rate("hand-be")));
        make_groups(test, "guest", &[5990], &["a"]);
        await_problem(test, "guest", "InvalidConfiguration", &[&rule]);
    });
    assert_eq!(groups_in(test, SHARED), BOTH);

    start(test, &["--allow-borrow", &rule]);
    await_groups(test, SHARED, &["a/hand-guest-5990", BOTH[0], BOTH[1]]);
}

fn a_namespace_that_is_attached_already_keeps_going(test: &mut TestContext) {
    add_backend_service(test, SHARED, "HTTP");
    attach_as_autoneg(test, "web");
    let other = test.add_namespace("b");
    test.in_namespace(&other, |test| attach_as_autoneg(test, "guest"));
    start(test, &[]);
    await_reason(test, "web", "UpToDate");
    test.in_namespace(&other, |test| {
        make_groups(test, "guest", &[5990], &["a", "b", "c"]);
        eventually_eq(|| backends(test, SHARED).len(), 5);
        await_reason(test, "guest", "UpToDate");
    });
}

fn a_refused_backend_service_is_still_left(test: &mut TestContext) {
    set_up(test, &[]);
    attach(test, "web", at_rate("hand-be"));
    start(test, &["--allow-borrow=elsewhere=*"]);
    await_problem(test, "web", "InvalidConfiguration", &["--allow-borrow"]);
    assert_eq!(groups_in(test, SHARED), BOTH);
    test.remove("web");
    assert_eq!(backends(test, SHARED).len(), 0);
}
