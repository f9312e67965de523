//! The process: election, signals, probes, metrics, flags and `release`.

use super::FINALIZER;
use crate::{
    Case, Cloud, Manifest, Outcome, TestContext, assert_mentions, cases, eventually_eq, json,
    service,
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

fn a_leader_that_cannot_renew_stops_before_the_lease_runs_out<C: Cloud>(test: &mut TestContext<C>) {
    test.start(&["--leader-elect"]);
    let ip = test.provision(service("web")).ip();
    let findings = Outcome::of(&mut test.command(&["check"])).expect(0);
    assert_mentions(&findings, &["[ ok ] Controller: it runs"]);
    // The standby reaches the API server directly, and finds the Lease in the same namespace.
    let direct = std::fs::read_to_string(test.cluster.kubeconfig()).unwrap();
    std::fs::write(
        test.file("direct"),
        direct.replace(r#""default""#, &format!("{:?}", test.namespace)),
    )
    .unwrap();
    let standby = test.spawn(&mut test.command(&["run", "--leader-elect", "--kubeconfig=direct"]));

    test.proxy.refuse(Some("/leases"));
    eventually_eq(|| standby.metric(LEADER), 1.0);
    let leader = &mut test.controller().process;
    assert_eq!(leader.status().and_then(|status| status.code()), Some(1));
    assert_mentions(&leader.log(), &["lost the Lease"]);
    test.set_ports("web", &["TCP/18443"]);
    assert_eq!(test.await_ports("web", &["TCP/18443"]).ips(), [ip]);
}

fn a_stopped_leader_hands_over<C: Cloud>(test: &mut TestContext<C>) {
    test.start(&["--leader-elect"]);
    test.provision(service("web"));
    let leases = format!(
        "/apis/coordination.k8s.io/v1/namespaces/{}/leases",
        test.namespace
    );
    assert!(test.cluster.kube.list(&leases)[0]["spec"]["holderIdentity"].is_string());
    Outcome::of(&mut test.command(&["release", "--all"]))
        .assert_refused(&["is running", "stop it first"]);

    // The standby serves one class more, as during a rolling update that adds it.
    let classes = format!("--load-balancer-class={0},{0}-more", test.class);
    let mut standby = test.spawn(&mut test.command(&["run", "--leader-elect", &classes]));
    eventually_eq(|| standby.get("/readyz").0, 200);
    test.await_resync();
    assert_eq!(
        (
            standby.metric(LEADER),
            standby.metric("trimtab_passes_total")
        ),
        (0.0, 0.0)
    );
    test.controller().process.terminate();
    assert!(test.controller().await_exit().success());
    eventually_eq(|| standby.metric(LEADER), 1.0);
    test.remove("web");
    standby.process.terminate();
    assert!(standby.await_exit().success());
    assert!(
        test.cluster
            .kube
            .list(&leases)
            .iter()
            .all(|lease| lease["spec"]["holderIdentity"].is_null())
    );
}

fn metrics_count_services_passes_and_calls<C: Cloud>(test: &mut TestContext<C>) {
    test.provision(service("web"));
    test.create(service("bad").annotated("trimtab.dev/scheme", "public"));
    let controller = test.controller();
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
    test.remove("web");
    test.remove("bad");
    eventually_eq(|| test.controller().metric("trimtab_services"), 0.0);
}

fn bad_flags_and_kubeconfigs_give_one_line<C: Cloud>(test: &mut TestContext<C>) {
    std::fs::write(
        test.file("broken"),
        "users:\n- user: {token: do-not-show\n  ]",
    )
    .unwrap();
    for (flag, parts) in [
        ("--resync=10", &["--resync", "'10'", "such as 5m"][..]),
        ("--concurrency=0", &["--concurrency", "from 1"]),
        ("--cluster-id=Prod", &["--cluster-id", "lower-case"]),
        ("--default-deletion-policy=Keep", &["Delete or Retain"]),
        ("--leader-elct", &["--leader-elect"]),
        (
            "--kubeconfig=absent",
            &["--kubeconfig absent", "No such file"],
        ),
        ("--kubeconfig=broken", &["not a valid kubeconfig"]),
    ] {
        let outcome = Outcome::of(&mut test.command(&["run", flag]));
        outcome.assert_refused(parts);
        assert!(!outcome.text.contains("do-not-show"));
    }
    test.proxy.refuse(Some("/services"));
    Outcome::of(&mut test.command(&["run"])).assert_refused(&["cannot list Services"]);
}

fn release_leaves_traffic_and_takes_the_rest<C: Cloud>(test: &mut TestContext<C>) {
    let ip = test.provision(service("web")).ip();
    test.kill();
    let resources = test.cloud.resources();
    Outcome::of(&mut test.command(&["release", "default/absent"]))
        .assert_refused(&["default/absent"]);
    let Manifest(mut leaving) = service("leaving");
    leaving["metadata"]["finalizers"] = json!([FINALIZER]);
    test.create(Manifest(leaving));
    test.delete("leaving");
    let name = format!("{}/leaving", test.namespace);
    Outcome::of(&mut test.command(&["release", &name]))
        .assert_refused(&["run the controller first"]);
    test.edit("leaving", json!({"metadata": {"finalizers": null}}));
    let outcome = Outcome::of(&mut test.command(&["release", "--all"]));
    assert_eq!(outcome.code, Some(0), "{outcome:?}");
    let web = test.get("web");
    assert_eq!(
        (
            web.ips(),
            web.finalizers().len(),
            web.condition_types().len()
        ),
        (vec![ip], 0, 0)
    );

    // Unmarked, the resources are no longer a successor's to inherit or delete.
    test.remove("web");
    test.start(&[]);
    test.create(service("web"));
    test.await_that("web", |web| {
        ["UpToDate", "Conflict"].contains(&web.condition("Ready", "reason"))
    });
    test.remove("web");
    assert_eq!(
        (test.cloud.resources(), test.cloud.ports(ip)),
        (resources, vec!["TCP/18080".to_owned()])
    );
}
