//! The process: election, signals, probes, metrics, flags and `release`.

use super::FINALIZER;
use crate::{
    Case, Cloud, Manifest, Outcome, Scene, assert_mentions, cases, eventually_eq, json, service,
};

const LEADER: &str = "trimtab_leader";

pub(super) fn cases<C: Cloud>() -> impl Iterator<Item = Case<C>> {
    cases![Shared:
        a_leader_that_cannot_renew_stops_before_the_lease_runs_out,
        a_stopped_leader_hands_over,
        metrics_count_services_passes_and_calls,
        bad_flags_and_kubeconfigs_give_one_line,
        release_leaves_traffic_and_takes_the_rest,
    ]
}

fn a_leader_that_cannot_renew_stops_before_the_lease_runs_out<C: Cloud>(scene: &mut Scene<C>) {
    scene.start(&["--leader-elect"]);
    let ip = scene.provision(service("web")).ip();
    // The standby reaches the API server directly, and finds the Lease in the same namespace.
    let direct = std::fs::read_to_string(scene.cluster.kubeconfig()).unwrap();
    std::fs::write(
        scene.file("direct"),
        direct.replace(r#""default""#, &format!("{:?}", scene.namespace)),
    )
    .unwrap();
    let standby =
        scene.spawn(&mut scene.command(&["run", "--leader-elect", "--kubeconfig=direct"]));

    scene.proxy.refuse(Some("/leases"));
    eventually_eq(|| standby.metric(LEADER), 1.0);
    let leader = &mut scene.controller().process;
    assert_eq!(leader.status().and_then(|status| status.code()), Some(1));
    assert_mentions(&leader.log(), &["lost the Lease"]);
    scene.set_ports("web", &["TCP/18443"]);
    assert_eq!(scene.await_ports("web", &["TCP/18443"]).ips(), [ip]);
}

fn a_stopped_leader_hands_over<C: Cloud>(scene: &mut Scene<C>) {
    scene.start(&["--leader-elect"]);
    scene.provision(service("web"));
    let leases = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", scene.namespace);
    assert!(scene.cluster.kube.list(&leases)[0]["spec"]["holderIdentity"].is_string());
    Outcome::of(&mut scene.command(&["release", "--all"]))
        .assert_refused(&["is running", "stop it first"]);

    // The standby serves one class more, as during a rolling update that adds it.
    let classes = format!("--load-balancer-class={0},{0}-more", scene.class);
    let mut standby = scene.spawn(&mut scene.command(&["run", "--leader-elect", &classes]));
    eventually_eq(|| standby.get("/readyz").0, 200);
    scene.await_resync();
    assert_eq!((standby.metric(LEADER), standby.metric("trimtab_passes_total")), (0.0, 0.0));
    scene.controller().process.terminate();
    assert!(scene.controller().await_exit().success());
    eventually_eq(|| standby.metric(LEADER), 1.0);
    scene.remove("web");
    standby.process.terminate();
    assert!(standby.await_exit().success());
    assert!(
        scene
            .cluster
            .kube
            .list(&leases)
            .iter()
            .all(|lease| lease["spec"]["holderIdentity"].is_null())
    );
}

fn metrics_count_services_passes_and_calls<C: Cloud>(scene: &mut Scene<C>) {
    scene.provision(service("web"));
    scene.create(service("bad").annotated("trimtab.dev/scheme", "public"));
    let controller = scene.controller();
    assert_eq!(controller.get("/healthz").0, 200);
    for series in [
        r#"trimtab_services{reason="UpToDate"}"#,
        r#"trimtab_services{reason="InvalidConfiguration"}"#,
        "trimtab_time_to_ready_seconds_count",
    ] {
        eventually_eq(|| controller.metric(series), 1.0);
    }
    assert!(controller.metric(r#"trimtab_passes_total{reason="UpToDate"}"#) >= 1.0);
    assert_mentions(
        &controller.get("/metrics").1,
        &[r#"outcome="ok"}"#, "trimtab_cloud_throttled_total 0"],
    );
    scene.remove("web");
    scene.remove("bad");
    eventually_eq(|| scene.controller().metric("trimtab_services"), 0.0);
}

fn bad_flags_and_kubeconfigs_give_one_line<C: Cloud>(scene: &mut Scene<C>) {
    std::fs::write(scene.file("broken"), "users:\n- user: {token: do-not-show\n  ]").unwrap();
    for (flag, parts) in [
        ("--resync=10", &["--resync", "'10'", "such as 5m"][..]),
        ("--concurrency=0", &["--concurrency", "from 1"]),
        ("--cluster-id=Prod", &["--cluster-id", "lower-case"]),
        ("--default-deletion-policy=Keep", &["Delete or Retain"]),
        ("--leader-elct", &["--leader-elect"]),
        ("--kubeconfig=absent", &["--kubeconfig absent", "No such file"]),
        ("--kubeconfig=broken", &["not a valid kubeconfig"]),
    ] {
        let outcome = Outcome::of(&mut scene.command(&["run", flag]));
        outcome.assert_refused(parts);
        assert!(!outcome.text.contains("do-not-show"));
    }
    scene.proxy.refuse(Some("/services"));
    Outcome::of(&mut scene.command(&["run"])).assert_refused(&["cannot list Services"]);
}

fn release_leaves_traffic_and_takes_the_rest<C: Cloud>(scene: &mut Scene<C>) {
    let ip = scene.provision(service("web")).ip();
    scene.kill();
    let resources = scene.cloud.resources();
    Outcome::of(&mut scene.command(&["release", "default/absent"]))
        .assert_refused(&["default/absent"]);
    let Manifest(mut leaving) = service("leaving");
    leaving["metadata"]["finalizers"] = json!([FINALIZER]);
    scene.create(Manifest(leaving));
    scene.delete("leaving");
    let name = format!("{}/leaving", scene.namespace);
    Outcome::of(&mut scene.command(&["release", &name]))
        .assert_refused(&["run the controller first"]);
    scene.edit("leaving", json!({"metadata": {"finalizers": null}}));
    let outcome = Outcome::of(&mut scene.command(&["release", "--all"]));
    assert_eq!(outcome.code, Some(0), "{outcome:?}");
    let web = scene.get("web");
    assert_eq!((web.ips(), web.finalizers().len(), web.condition_types().len()), (vec![ip], 0, 0));

    // Unmarked, the resources are no longer a successor's to inherit or delete.
    scene.remove("web");
    scene.start(&[]);
    scene.create(service("web"));
    scene.await_that("web", |web| {
        ["UpToDate", "Conflict"].contains(&web.condition("Ready", "reason"))
    });
    scene.remove("web");
    assert_eq!(
        (scene.cloud.resources(), scene.cloud.ports(ip)),
        (resources, vec!["TCP/18080".to_owned()])
    );
}
