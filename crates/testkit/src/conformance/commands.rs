//! `plan`, `describe` and `check`, and what every command prints.

use std::collections::BTreeSet;
use std::process::Stdio;

use regex::Regex;

use crate::{
    Case, Cloud, Manifest, Outcome, TestContext, Value, assert_mentions, cases, eventually_eq,
    json, service,
};

pub(super) fn cases<C: Cloud>() -> impl Iterator<Item = Case<C>> {
    cases![Shared:
        each_command_prints_its_snapshot,
        the_plan_is_what_run_then_does,
        a_file_is_merged_as_kubectl_would,
        a_take_over_is_previewed,
        a_plan_with_a_problem_ends_in_an_error,
        check_names_what_is_missing,
        borrowing_can_be_limited,
    ]
}

/// Compares with `tests/e2e/snapshots/<name>.txt`, which `UPDATE_EXPECT=1` rewrites.
fn assert_snapshot(name: &str, text: &str) {
    let mut text = text.to_owned();
    for (varying, stand_in) in [
        (r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "<uuid>"),
        (r#"arn:aws:[^\s)"]+"#, "<arn>"),
        (r"\S+\.amazonaws\.com", "<hostname>"),
        (r"\b(sg|subnet)-[0-9a-f]+", "<$1>"),
        (r"\b(127|198)(\.\d+){3}", "<ip>"),
        (r"\b(address|balancer|pool|check|listener|id)-\d+", "$1-<n>"),
    ] {
        text = Regex::new(varying)
            .unwrap()
            .replace_all(&text, stand_in)
            .into_owned();
    }
    let path = std::env::current_dir()
        .unwrap()
        .join(format!("tests/e2e/snapshots/{name}.txt"));
    std::fs::create_dir_all(path.with_file_name("")).unwrap();
    expect_test::expect_file![path].assert_eq(&text);
}

fn each_command_prints_its_snapshot<C: Cloud>(host: &mut TestContext<C>) {
    // Names in the cloud follow from the namespace and the cluster ID.
    let mut test = TestContext::<C>::named(host.test_cluster(), "shop".to_owned());
    let command = |test: &TestContext<C>, arguments: &[&str], code| {
        let writes = (test.cloud.writes(), test.proxy.writes());
        let text = Outcome::of(test.command(arguments).arg("--cluster-id=prod")).expect(code);
        assert!(
            arguments[0] == "release" || (test.cloud.writes(), test.proxy.writes()) == writes,
            "{arguments:?} wrote"
        );
        text
    };
    // The server allocates no node port this low.
    let port = |protocol: &str, number: u16, node_port: u16| {
        let name = "main";
        json!([{"name": name, "protocol": protocol, "port": number, "nodePort": node_port}])
    };
    test.create(service("web").spec("ports", port("TCP", 18080, 30061)));
    assert_snapshot("check", &command(&test, &["check"], 0));
    assert_snapshot("plan-create", &command(&test, &["plan"], 2));

    test.start(&["--cluster-id=prod"]);
    test.await_reason("web", "UpToDate");
    test.assert_at_rest();
    assert_eq!(command(&test, &["plan"], 0), "No changes.\n");
    assert_snapshot("describe", &command(&test, &["describe", "shop/web"], 0));
    assert_snapshot(
        "describe-json",
        &command(&test, &["describe", "shop/web", "-o", "json"], 0),
    );
    test.provision(service("gone").spec("ports", port("TCP", 18080, 30070)));
    test.kill();

    test.edit("web", json!({"spec": {"ports": port("UDP", 18053, 30062)}}));
    assert_snapshot("plan-change", &command(&test, &["plan"], 2));
    assert_snapshot(
        "plan-change-json",
        &command(&test, &["plan", "-o", "json"], 2),
    );
    test.edit("gone", json!({"metadata": {"finalizers": null}}));
    test.remove("gone");
    assert_snapshot("orphans", &command(&test, &["orphans"], 0));
    assert_snapshot(
        "orphans-json",
        &command(&test, &["orphans", "-o", "json"], 0),
    );
    assert_snapshot("release", &command(&test, &["release", "shop/web"], 0));

    assert_mentions(
        &Outcome::of(&mut test.command(&["completions", "bash"])).expect(0),
        &["orphans", "--allow-borrow"],
    );
    assert_mentions(
        &Outcome::of(&mut test.command(&["--version"])).expect(0),
        &[env!("CARGO_PKG_VERSION")],
    );
    let mut unread = test
        .command(&["check"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    drop(unread.stdout.take());
    assert!(
        unread.wait().unwrap().success(),
        "a closed pipe is no error"
    );
}

/// The steps of the only object in a plan.
#[track_caller]
fn steps<C: Cloud>(test: &TestContext<C>, flags: &[&str], input: &str) -> Vec<Value> {
    let outcome = Outcome::given(
        &mut test.command(&[&["plan", "-o", "json"], flags].concat()),
        input,
    );
    let plan: Value = outcome.expect(2).parse().unwrap();
    plan["objects"][0]["steps"].as_array().unwrap().clone()
}

fn is_marked(steps: &[Value], mark: &str) -> bool {
    steps.iter().any(|step| step[mark] == true)
}

fn the_plan_is_what_run_then_does<C: Cloud>(test: &mut TestContext<C>) {
    let plan_and_run = |test: &mut TestContext<C>| {
        let steps = steps(test, &[], "");
        let lines = |field: &str, holds: &dyn Fn(&Value) -> bool| {
            BTreeSet::from_iter(
                steps
                    .iter()
                    .filter(|step| holds(step))
                    .map(|step| step[field].as_str().unwrap().to_owned()),
            )
        };
        let replaced = lines("resource", &|step| step["action"] == "replace");
        test.start(&[]);
        let logged = |log: String| {
            let entries = log
                .lines()
                .filter_map(|line| line.parse::<Value>().ok())
                .filter(|entry| entry["target"] == "trimtab_core::apply");
            let mut lines = BTreeSet::from_iter(
                entries.map(|entry| entry["message"].as_str().unwrap().to_owned()),
            );
            lines.retain(|line| !line.starts_with("about to "));
            // A port that AWS's Nodes admit closes in a later plan, once its targets have drained.
            lines.retain(|line| {
                !(line.starts_with("update node rule") && line.contains("(ports: -"))
            });
            // The log shows both halves of a replacement.
            lines.retain(|line| {
                replaced
                    .iter()
                    .all(|resource| !line.starts_with(&format!("delete {resource}")))
            });
            lines
        };
        eventually_eq(|| Outcome::of(&mut test.command(&["plan"])).code, Some(0));
        eventually_eq(
            || logged(test.controller().process.log()),
            lines("summary", &|_| true),
        );
        if test
            .cluster
            .kube
            .get(&test.path("web"))
            .is_some_and(|web| web["metadata"]["deletionTimestamp"].is_null())
        {
            test.assert_at_rest();
        }
        test.kill();
        [
            is_marked(&steps, "interruptsTraffic"),
            is_marked(&steps, "changesAddress"),
        ]
    };
    test.create(service("web"));
    assert_eq!(plan_and_run(test), [false, false]);
    test.set_ports("web", &["UDP/18053"]);
    assert_eq!(plan_and_run(test), [true, false]);
    test.annotate("web", "trimtab.dev/labels", "team=edge");
    assert_eq!(plan_and_run(test), [false, false]);
    if C::HAS_INTERNAL {
        test.annotate("web", "trimtab.dev/scheme", "internal");
        assert!(is_marked(&steps(test, &[], ""), "changesAddress"));
        test.annotate("web", "trimtab.dev/scheme", None);
    }
    test.delete("web");
    assert_eq!(plan_and_run(test), [true, true]);
}

fn a_file_is_merged_as_kubectl_would<C: Cloud>(test: &mut TestContext<C>) {
    let class = json!(test.class);
    let web = |ports: &[&str]| {
        service("web")
            .ports(ports)
            .spec("loadBalancerClass", class.clone())
    };
    let file = |Manifest(object): Manifest| {
        format!("\u{feff}---\r\n# empty\r\n---\r\nkind: ConfigMap\r\n---\r\n{object}\r\n")
    };
    let from_input = ["-f", "-"];

    let Manifest(mut elsewhere) = web(&["TCP/18080"]);
    elsewhere["metadata"]["namespace"] = json!("not-there-yet");
    assert!(
        steps(test, &from_input, &file(Manifest(elsewhere)))
            .iter()
            .all(|step| step["action"] == "create")
    );

    let applied = web(&["TCP/18080", "TCP/18443"]).annotated("trimtab.dev/labels", "team=edge");
    test.provision(applied.clone().annotated(
        "kubectl.kubernetes.io/last-applied-configuration",
        &applied.0.to_string(),
    ));
    test.assert_at_rest();
    let (before, plan) = (test.get("web").0, |test: &TestContext<C>, text: &str| {
        Outcome::given(&mut test.command(&["plan", "-f", "-"]), text)
    });
    assert_eq!(plan(test, &file(applied)).expect(0), "No changes.\n");
    assert_eq!(plan(test, &before.to_string()).expect(0), "No changes.\n");
    assert_mentions(
        &plan(test, &file(web(&["TCP/18080"]))).expect(2),
        &["18443", "team=edge"],
    );
    assert_mentions(
        &plan(test, &file(service("other"))).expect(0),
        &["Skipped", "/other"],
    );

    plan(test, &file(web(&["TCP/18080"]).spec("prots", json!(1))))
        .assert_refused(&["/web", "prots"]);
    plan(
        test,
        &file(web(&["TCP/18080"])).repeat(2).replace('\u{feff}', ""),
    )
    .assert_refused(&["twice"]);
    plan(test, &" ".repeat((32 << 20) + 1)).assert_refused(&["32 MiB"]);
    assert_eq!(test.get("web").0, before);

    // What was applied on the server is merged there.
    let served = |ports| {
        Manifest(
            web(ports)
                .0
                .to_string()
                .replace("\"web\"", "\"api\"")
                .parse()
                .unwrap(),
        )
    };
    test.cluster
        .kube
        .apply(&test.path("api"), &served(&["TCP/18081", "TCP/18082"]).0)
        .unwrap();
    test.await_reason("api", "UpToDate");
    assert!(is_marked(
        &steps(test, &from_input, &file(served(&["TCP/18081"]))),
        "interruptsTraffic"
    ));
}

fn a_take_over_is_previewed<C: Cloud>(test: &mut TestContext<C>) {
    let Some(serve_as_vendor) = C::SERVE_AS_VENDOR else {
        return test.skip("the cloud has no controller of its own");
    };
    serve_as_vendor(test);
    let steps = steps(test, &["-f", "-"], &test.get("web").0.to_string());
    let adopts = |step: &Value| {
        step["fields"]
            .as_array()
            .unwrap()
            .iter()
            .any(|change| change["field"] == "mark" && change["old"] == "none")
    };
    assert!(
        steps.iter().any(adopts) && !is_marked(&steps, "changesAddress"),
        "{steps:?}"
    );
    test.delete("web");
    assert_mentions(
        &Outcome::of(&mut test.command(&["plan"])).expect(2),
        &["[changes the address]"],
    );
    assert_eq!(test.cloud.writes(), 0);
}

fn a_plan_with_a_problem_ends_in_an_error<C: Cloud>(test: &mut TestContext<C>) {
    let run = |arguments: &[&str]| Outcome::of(&mut test.command(arguments));
    test.create(service("held").annotated("trimtab.dev/paused", "true"));
    assert_mentions(
        &run(&["plan"]).expect(0),
        &["paused: these steps wait", "+ create", "No changes."],
    );

    test.create(service("bad").annotated("trimtab.dev/scheme", "pub\u{1b}[2Jlic"));
    let text = run(&["plan"]).expect(1);
    assert_mentions(
        &text,
        &["InvalidConfiguration: trimtab.dev/scheme", "Problems: 1."],
    );
    assert!(!text.contains('\u{1b}'));
    assert_mentions(
        &run(&["describe", &format!("{}/bad", test.namespace)]).expect(0),
        &["Nothing exists", "trimtab.dev/scheme"],
    );

    run(&["plan", "--paused"]).assert_refused(&["--paused"]);
    run(&["describe", "default/kubernetes"]).assert_refused(&["not served"]);
    test.proxy.refuse(Some("/nodes"));
    run(&["plan"]).assert_refused(&["cannot watch nodes"]);
}

fn check_names_what_is_missing<C: Cloud>(test: &mut TestContext<C>) {
    let check = || Outcome::of(&mut test.command(&["check"]));
    test.cluster.kube.delete(&format!(
        "/apis/rbac.authorization.k8s.io/v1/namespaces/{}/rolebindings/trimtab",
        test.namespace
    ));
    eventually_eq(|| check().code, Some(1));
    assert_mentions(
        &check().text,
        &[
            "[FAIL] RBAC: this account lacks leases (create, get, update)",
            "[ ok ] Cloud",
        ],
    );
    let term = json!({
        "holderIdentity": "theirs-0",
        "leaseDurationSeconds": 15,
        "renewTime": "2099-01-01T00:00:00.000000Z",
    });
    test.cluster.kube.create(
        &format!(
            "/apis/coordination.k8s.io/v1/namespaces/{}/leases",
            test.namespace
        ),
        &json!({"metadata": {"name": "cloud-controller-manager"}, "spec": term}),
    );
    let beside = Outcome::of(&mut test.command(&["check", "--default-class"])).text;
    assert_eq!(
        beside.contains(r#"runs as "theirs-0""#),
        C::SERVE_AS_VENDOR.is_some(),
        "{beside}"
    );
    test.cloud.set_outage(true);
    assert_mentions(&check().expect(1), &["[FAIL] RBAC", "[FAIL] Cloud"]);
}

fn borrowing_can_be_limited<C: Cloud>(test: &mut TestContext<C>) {
    let (key, ip, name) = if let Some(ip) = test.cloud.add_load_balancer("edge") {
        ("trimtab.dev/load-balancer", ip, "edge".to_owned())
    } else if let Some(ip) = test.cloud.add_address() {
        ("trimtab.dev/address", ip, ip.to_string())
    } else {
        return test.skip("the cloud lends nothing");
    };
    let for_others = format!("--allow-borrow=other-*={name}");
    test.start(&[&for_others, "--allow-borrow=case-*=else*"]);
    test.create(service("web").annotated(key, &name));
    let refused = test.await_reason("web", "InvalidConfiguration");
    assert_mentions(refused.message(), &["may not use", "--allow-borrow"]);
    assert!(!test.cloud.ports(ip).contains(&"TCP/18080".to_owned()));

    test.start(&["--allow-borrow", &format!("case-*={}*", &name[..3])]);
    assert_eq!(test.await_reason("web", "UpToDate").ips(), [ip]);
}
