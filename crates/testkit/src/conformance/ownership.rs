//! Only its own is touched.

use super::{FINALIZER, TCP};
use crate::{
    Case, Cloud, Manifest, TestContext, assert_mentions, cases, eventually_eq, json, service,
};

const NAMED: &str = "trimtab.dev/load-balancer";

pub(super) fn cases<C: Cloud>() -> impl Iterator<Item = Case<C>> {
    cases![Shared:
        what_others_put_on_the_service_survives,
        our_labels_go_and_others_survive,
        wiped_annotations_start_no_loop,
        a_fight_over_the_status_ends_in_a_conflict,
        a_copied_manifest_gets_its_own_load_balancer,
        other_classes_are_left_alone,
        a_named_load_balancer_keeps_its_other_listeners,
        a_lost_annotation_does_not_make_a_borrowed_load_balancer_owned,
    ]
}

fn what_others_put_on_the_service_survives<C: Cloud>(test: &mut TestContext<C>) {
    test.provision(service("web"));
    let other = test.cluster.kube.acting_as("other");
    let path = test.path("web");
    let status = format!("{path}/status");
    let add = || {
        let condition = json!({
            "type": "example.com/Seen",
            "status": "True",
            "reason": "Seen",
            "message": "",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        });
        let pair = json!({"example.com/a": "b"});
        let finalizers = ["example.com/hold"];
        let metadata = json!({"annotations": pair, "labels": pair, "finalizers": finalizers});
        other.merge_lists(&path, &json!({"metadata": metadata}));
        other.merge_lists(&status, &json!({"status": {"conditions": [condition]}}));
    };
    let traces = |test: &TestContext<C>| {
        let web = test.get("web");
        (
            web.annotation("example.com/a").is_some(),
            web.condition("example.com/Seen", "status") == "True",
        )
    };
    add();
    test.set_ports("web", &["TCP/18443"]);
    test.await_ports("web", &["TCP/18443"]);
    assert_eq!(traces(test), (true, true));

    other.merge(
        &path,
        &json!({"metadata": {"annotations": {"example.com/a": null}}}),
    );
    other.merge_lists(
        &status,
        &json!({"status": {"conditions": [{"type": "example.com/Seen", "$patch": "delete"}]}}),
    );
    test.set_ports("web", &["TCP/18080"]);
    test.await_ports("web", &["TCP/18080"]);
    test.await_shape("web", TCP);
    assert_eq!(traces(test), (false, false));

    add();
    test.delete("web");
    let web = test.await_that("web", |web| web.finalizers() == ["example.com/hold"]);
    assert_eq!(web.condition_types(), ["example.com/Seen"]);
    assert_eq!(web.conditions().count(), 1, "the record goes too");
    assert_eq!(
        web.0["metadata"]["annotations"],
        json!({"example.com/a": "b"})
    );
    assert_eq!(
        (&web.0["metadata"]["labels"], web.ips().len()),
        (&json!({"example.com/a": "b"}), 0)
    );
    test.assert_nothing_left();
}

fn wiped_annotations_start_no_loop<C: Cloud>(test: &mut TestContext<C>) {
    let before = test.provision(service("web"));
    eventually_eq(|| test.events("web").len(), 1);
    let cloud = test.cloud.writes();
    let kubernetes = test.proxy.writes().len();
    let annotations = &before.0["metadata"]["annotations"];
    test.edit("web", json!({"metadata": {"annotations": null}}));
    test.await_that("web", |web| {
        web.0["metadata"]["annotations"] == *annotations
    });

    test.edit("web", json!({"metadata": {"annotations": null}}));
    // An edit that only warns proves that reconciles have seen the second wipe.
    test.annotate("web", "trimtab.dev/unknown", "x");
    let after = test.await_that("web", |web| !web.warnings().is_empty());
    assert_eq!(
        after.0["metadata"]["annotations"],
        json!({"trimtab.dev/unknown": "x"})
    );
    let restores = test
        .proxy
        .writes()
        .split_off(kubernetes)
        .into_iter()
        .filter(|write| write.contains("annotations"));
    let expected = usize::from(!annotations.is_null());
    assert_eq!(
        (restores.count(), test.cloud.writes(), after.ips()),
        (expected, cloud, before.ips())
    );
}

fn a_fight_over_the_status_ends_in_a_conflict<C: Cloud>(test: &mut TestContext<C>) {
    let ip = test.provision(service("web")).ip();
    let rival = test.cluster.kube.acting_as("rival");
    let status = format!("{}/status", test.path("web"));
    for _ in 0..3 {
        test.await_that("web", |web| web.ips() == [ip]);
        rival.merge(
            &status,
            &json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}}),
        );
    }
    assert_mentions(
        test.await_reason("web", "Conflict").message(),
        &["status.loadBalancer"],
    );
    test.set_ports("web", &["TCP/18443"]);
    test.assert_at_rest();
    assert_eq!(test.get("web").ip().to_string(), "192.0.2.1");
    assert_eq!(test.cloud.ports(ip), ["TCP/18080"]);
}

fn a_copied_manifest_gets_its_own_load_balancer<C: Cloud>(test: &mut TestContext<C>) {
    let first = test.provision(service("web"));
    let resources = test.cloud.resources();
    let Manifest(mut copy) = service("copy").ports(&["TCP/18443"]);
    copy["metadata"]["annotations"] = first.0["metadata"]["annotations"].clone();
    assert_ne!(test.provision(Manifest(copy)).ip(), first.ip());
    test.assert_at_rest();
    test.remove("copy");
    assert_eq!(test.cloud.resources(), resources);
    assert_eq!(test.cloud.ports(first.ip()), ["TCP/18080"]);
}

fn other_classes_are_left_alone<C: Cloud>(test: &mut TestContext<C>) {
    let Manifest(mut siblings) =
        service("siblings").spec("loadBalancerClass", json!("trimtab.dev/sibling"));
    siblings["metadata"]["finalizers"] = json!([FINALIZER]);
    let foreign = service("foreign").spec("loadBalancerClass", json!("example.com/foreign"));
    let others = [
        foreign,
        service("classless").without_class(),
        Manifest(siblings),
    ]
    .map(|manifest| test.create(manifest));
    test.provision(service("web"));
    test.await_resync();
    test.remove("web");
    for before in others {
        let name = before.0["metadata"]["name"].as_str().unwrap();
        assert_eq!(
            (test.get(name).0, test.events(name).len()),
            (before.0.clone(), 0)
        );
    }
    test.assert_nothing_left();
}

fn a_named_load_balancer_keeps_its_other_listeners<C: Cloud>(test: &mut TestContext<C>) {
    test.start(&[]);
    test.create(service("web").annotated(NAMED, "edge"));
    let missing = test.await_that("web", |web| web.condition("Ready", "status") == "False");
    assert_mentions(missing.message(), &[NAMED, "edge"]);
    assert_eq!(test.cloud.writes(), 0);
    let Some(ip) = test.cloud.add_load_balancer("edge") else {
        return test.skip("the cloud cannot share a load balancer");
    };
    assert_eq!(missing.condition("Ready", "reason"), "DependencyNotReady");
    assert_eq!(
        test.await_ports("web", &["TCP/16443", "TCP/18080"]).ips(),
        [ip]
    );

    for (name, port, holder) in [
        ("foreign", "TCP/16443", "theirs"),
        ("twin", "TCP/18080", "/web"),
    ] {
        test.create(service(name).ports(&[port]).annotated(NAMED, "edge"));
        assert_mentions(
            test.await_reason(name, "Conflict").message(),
            &[port, holder],
        );
        test.remove(name);
    }
    test.provision(
        service("api")
            .ports(&["TCP/18443"])
            .annotated(NAMED, "edge"),
    );
    test.remove("web");
    assert_eq!(test.cloud.ports(ip), ["TCP/16443", "TCP/18443"]);
    test.remove("api");
    assert_eq!(test.cloud.ports(ip), ["TCP/16443"]);
    test.assert_nothing_left();
}

fn a_lost_annotation_does_not_make_a_borrowed_load_balancer_owned<C: Cloud>(
    test: &mut TestContext<C>,
) {
    let Some(ip) = test.cloud.add_load_balancer("edge") else {
        return test.skip("the cloud cannot share a load balancer");
    };
    // Empty, so that nothing but ownership protects it.
    test.cloud.delete_listeners(ip);
    test.provision(service("web").annotated(NAMED, "edge"));
    test.annotate("web", NAMED, None);
    assert_eq!(
        test.await_that("web", |web| web.warnings().contains(NAMED))
            .ips(),
        [ip]
    );
    test.remove("web");
    assert_eq!(
        test.provision(service("next").annotated(NAMED, "edge"))
            .ip(),
        ip
    );
}

fn our_labels_go_and_others_survive<C: Cloud>(test: &mut TestContext<C>) {
    let ip = test
        .provision(service("web").annotated("trimtab.dev/labels", "team=edge, tier=gold"))
        .ip();
    test.cloud.add_label(ip, "billing", "theirs");
    test.annotate("web", "trimtab.dev/labels", "team=core");
    let labels = || ["team", "tier", "billing"].map(|key| test.cloud.labels(ip)[key].clone());
    eventually_eq(labels, [json!("core"), json!(null), json!("theirs")]);
    test.assert_at_rest();
}
