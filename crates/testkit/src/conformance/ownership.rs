//! Promise 2: only its own is touched.

use super::{FINALIZER, TCP};
use crate::{Case, Cloud, Manifest, Scene, assert_mentions, cases, eventually_eq, json, service};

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

fn what_others_put_on_the_service_survives<C: Cloud>(scene: &mut Scene<C>) {
    scene.provision(service("web"));
    let (other, path) = (scene.cluster.kube.acting_as("other"), scene.path("web"));
    let status = format!("{path}/status");
    let add = || {
        let condition = json!({"type": "example.com/Seen", "status": "True", "reason": "Seen", "message": "",
            "lastTransitionTime": "2026-01-01T00:00:00Z"});
        let pair = json!({"example.com/a": "b"});
        other.merge_lists(&path, &json!({"metadata": {"annotations": pair, "labels": pair, "finalizers": ["example.com/hold"]}}));
        other.merge_lists(&status, &json!({"status": {"conditions": [condition]}}));
    };
    let traces = |scene: &Scene<C>| {
        let web = scene.get("web");
        (
            web.annotation("example.com/a").is_some(),
            web.condition("example.com/Seen", "status") == "True",
        )
    };
    add();
    scene.set_ports("web", &["TCP/18443"]);
    scene.await_ports("web", &["TCP/18443"]);
    assert_eq!(traces(scene), (true, true));

    other.merge(&path, &json!({"metadata": {"annotations": {"example.com/a": null}}}));
    other.merge_lists(
        &status,
        &json!({"status": {"conditions": [{"type": "example.com/Seen", "$patch": "delete"}]}}),
    );
    scene.set_ports("web", &["TCP/18080"]);
    scene.await_ports("web", &["TCP/18080"]);
    scene.await_shape("web", TCP);
    assert_eq!(traces(scene), (false, false));

    add();
    scene.delete("web");
    let web = scene.await_that("web", |web| web.finalizers() == ["example.com/hold"]);
    assert_eq!(web.condition_types(), ["example.com/Seen"]);
    assert_eq!(web.0["metadata"]["annotations"], json!({"example.com/a": "b"}));
    assert_eq!(
        (&web.0["metadata"]["labels"], web.ips().len()),
        (&json!({"example.com/a": "b"}), 0)
    );
    scene.assert_nothing_left();
}

fn wiped_annotations_start_no_loop<C: Cloud>(scene: &mut Scene<C>) {
    scene.start(&["--resync=1h"]);
    let before = scene.provision(service("web"));
    eventually_eq(|| scene.events("web").len(), 1);
    let (cloud, kubernetes) = (scene.cloud.writes(), scene.proxy.writes().len());
    let annotations = &before.0["metadata"]["annotations"];
    scene.edit("web", json!({"metadata": {"annotations": null}}));
    scene.await_that("web", |web| web.0["metadata"]["annotations"] == *annotations);

    scene.edit("web", json!({"metadata": {"annotations": null}}));
    // An edit that only warns proves that passes have seen the second wipe.
    scene.annotate("web", "trimtab.dev/unknown", "x");
    let after = scene.await_that("web", |web| !web.warnings().is_empty());
    assert_eq!(after.0["metadata"]["annotations"], json!({"trimtab.dev/unknown": "x"}));
    let restores = scene
        .proxy
        .writes()
        .split_off(kubernetes)
        .into_iter()
        .filter(|it| it.contains("annotations"));
    let expected = usize::from(!annotations.is_null());
    assert_eq!(
        (restores.count(), scene.cloud.writes(), after.ips()),
        (expected, cloud, before.ips())
    );
}

fn a_fight_over_the_status_ends_in_a_conflict<C: Cloud>(scene: &mut Scene<C>) {
    let ip = scene.provision(service("web")).ip();
    let (rival, status) =
        (scene.cluster.kube.acting_as("rival"), format!("{}/status", scene.path("web")));
    for _ in 0..3 {
        scene.await_that("web", |web| web.ips() == [ip]);
        rival.merge(
            &status,
            &json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}}),
        );
    }
    assert_mentions(scene.await_reason("web", "Conflict").message(), &["status.loadBalancer"]);
    scene.set_ports("web", &["TCP/18443"]);
    scene.assert_at_rest();
    assert_eq!(scene.get("web").ip().to_string(), "192.0.2.1");
    assert_eq!(scene.cloud.ports(ip), ["TCP/18080"]);
}

fn a_copied_manifest_gets_its_own_load_balancer<C: Cloud>(scene: &mut Scene<C>) {
    let first = scene.provision(service("web"));
    let resources = scene.cloud.resources();
    let Manifest(mut copy) = service("copy").ports(&["TCP/18443"]);
    copy["metadata"]["annotations"] = first.0["metadata"]["annotations"].clone();
    assert_ne!(scene.provision(Manifest(copy)).ip(), first.ip());
    scene.assert_at_rest();
    scene.remove("copy");
    assert_eq!(scene.cloud.resources(), resources);
    assert_eq!(scene.cloud.ports(first.ip()), ["TCP/18080"]);
}

fn other_classes_are_left_alone<C: Cloud>(scene: &mut Scene<C>) {
    let Manifest(mut siblings) =
        service("siblings").spec("loadBalancerClass", json!("trimtab.dev/sibling"));
    siblings["metadata"]["finalizers"] = json!([FINALIZER]);
    let foreign = service("foreign").spec("loadBalancerClass", json!("example.com/foreign"));
    let others = [foreign, service("classless").without_class(), Manifest(siblings)]
        .map(|it| scene.create(it));
    scene.provision(service("web"));
    scene.await_resync();
    scene.remove("web");
    for before in others {
        let name = before.0["metadata"]["name"].as_str().unwrap();
        assert_eq!((scene.get(name).0, scene.events(name).len()), (before.0.clone(), 0));
    }
    scene.assert_nothing_left();
}

fn a_named_load_balancer_keeps_its_other_listeners<C: Cloud>(scene: &mut Scene<C>) {
    scene.start(&[]);
    scene.create(service("web").annotated(NAMED, "edge"));
    let missing = scene.await_that("web", |web| web.condition("Ready", "status") == "False");
    assert_mentions(missing.message(), &[NAMED, "edge"]);
    assert_eq!(scene.cloud.writes(), 0);
    let Some(ip) = scene.cloud.add_load_balancer("edge") else { return };
    assert_eq!(missing.condition("Ready", "reason"), "DependencyNotReady");
    assert_eq!(scene.await_ports("web", &["TCP/16443", "TCP/18080"]).ips(), [ip]);

    for (name, port, holder) in [("foreign", "TCP/16443", "theirs"), ("twin", "TCP/18080", "/web")]
    {
        scene.create(service(name).ports(&[port]).annotated(NAMED, "edge"));
        assert_mentions(scene.await_reason(name, "Conflict").message(), &[port, holder]);
        scene.remove(name);
    }
    scene.provision(service("api").ports(&["TCP/18443"]).annotated(NAMED, "edge"));
    scene.remove("web");
    assert_eq!(scene.cloud.ports(ip), ["TCP/16443", "TCP/18443"]);
    scene.remove("api");
    assert_eq!(scene.cloud.ports(ip), ["TCP/16443"]);
    scene.assert_nothing_left();
}

fn a_lost_annotation_does_not_make_a_borrowed_load_balancer_owned<C: Cloud>(scene: &mut Scene<C>) {
    let Some(ip) = scene.cloud.add_load_balancer("edge") else {
        scene.start(&[]);
        scene.create(service("web").annotated(NAMED, "edge"));
        return assert_mentions(
            scene.await_reason("web", "InvalidConfiguration").message(),
            &[NAMED],
        );
    };
    // Empty, so that nothing but ownership protects it.
    scene.cloud.delete_listeners(ip);
    scene.provision(service("web").annotated(NAMED, "edge"));
    scene.annotate("web", NAMED, None);
    assert_eq!(scene.await_that("web", |web| web.warnings().contains(NAMED)).ips(), [ip]);
    scene.remove("web");
    assert_eq!(scene.provision(service("next").annotated(NAMED, "edge")).ip(), ip);
}

fn our_labels_go_and_others_survive<C: Cloud>(scene: &mut Scene<C>) {
    let ip = scene
        .provision(service("web").annotated("trimtab.dev/labels", "team=edge, tier=gold"))
        .ip();
    scene.cloud.add_label(ip, "billing", "theirs");
    scene.annotate("web", "trimtab.dev/labels", "team=core");
    let labels = || ["team", "tier", "billing"].map(|key| scene.cloud.labels(ip)[key].clone());
    eventually_eq(labels, [json!("core"), json!(null), json!("theirs")]);
    scene.assert_at_rest();
}
