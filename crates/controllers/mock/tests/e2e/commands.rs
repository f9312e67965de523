//! The commands take names, namespaces and contexts as kubectl does.

use std::fs;
use std::process::Command;

use trimtab_testkit::{
    Case, Cloud, Manifest, Outcome, TestContext, Value, assert_mentions, cases, json, service,
};

use crate::cloud::Mock;
use crate::support::backend;

pub fn cases() -> impl Iterator<Item = Case<Mock>> {
    cases![Shared:
        list_has_a_row_for_each_served_object,
        names_are_read_as_kubectl_reads_them,
        a_context_picks_the_cluster_and_the_namespace,
        prune_plans_the_deletion_of_what_the_file_lacks,
    ]
    .chain(cases![Alone: describe_needs_no_flag_beside_a_running_controller])
}

fn run(test: &TestContext<Mock>, arguments: &[&str]) -> Outcome {
    Outcome::of(&mut test.command(arguments))
}

/// Serves a Service `web` in the test's namespace and in another, and returns the other's name.
fn provision_in_two_namespaces(test: &mut TestContext<Mock>) -> String {
    test.provision(labelled(test, "web", "shop"));
    let other = test.add_namespace("other");
    test.in_namespace(&other, |test| {
        test.provision(labelled(test, "web", "shop"));
    });
    other
}

fn labelled(test: &TestContext<Mock>, name: &str, app: &str) -> Manifest {
    let mut manifest = service(name).spec("loadBalancerClass", json!(test.class));
    manifest.0["metadata"]["labels"] = json!({"app": app});
    manifest
}

/// The objects in the JSON output of `list` or `plan`, as `namespace/name`.
fn objects_in(output: &str) -> Vec<String> {
    let report: Value = output.parse().unwrap();
    let name = |object: &Value| {
        let parts = ["namespace", "name"].map(|field| object[field].as_str().unwrap());
        parts.join("/")
    };
    report["objects"]
        .as_array()
        .unwrap()
        .iter()
        .map(name)
        .collect()
}

fn list_has_a_row_for_each_served_object(test: &mut TestContext<Mock>) {
    assert_eq!(run(test, &["list"]).expect(0), "No object is served.\n");
    let other = provision_in_two_namespaces(test);
    test.create(service("foreign").without_class());
    test.create(service("bad").annotated("trimtab.dev/scheme", "public"));
    test.await_reason("bad", "InvalidConfiguration");
    let _backend = backend(test, &test.get("web"), 1);
    let web = test.await_that("web", |web| {
        web.condition("BackendsHealthy", "status") == "True"
    });

    let own = &test.namespace;
    let table = run(test, &["list", "-n", own]).expect(0);
    let cells = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
    assert_eq!(
        Vec::from_iter(table.lines().map(cells)),
        [
            "NAMESPACE KIND NAME ADDRESS REASON BACKENDS".to_owned(),
            format!("{own} Service bad <none> InvalidConfiguration <none>"),
            format!("{own} Service web {} UpToDate healthy", web.ip()),
        ]
    );

    let all = [
        format!("{own}/bad"),
        format!("{own}/web"),
        format!("{other}/web"),
    ];
    for (flags, expected) in [
        (&[][..], &all[..]),
        (&["-A"], &all),
        (&["-A", "-n", &other], &all),
        (&["--namespace", &other], &all[2..]),
    ] {
        let output = run(test, &[&["list", "-o", "json"], flags].concat()).expect(0);
        assert_eq!(objects_in(&output), expected, "{flags:?}");
    }
    run(test, &["list", "-n", "Shop/x"]).assert_refused(&["--namespace", "lower-case"]);
}

fn names_are_read_as_kubectl_reads_them(test: &mut TestContext<Mock>) {
    let other = provision_in_two_namespaces(test);
    let own = test.namespace.clone();
    let qualified = format!("{other}/web");
    for (arguments, namespace) in [
        (&["web"][..], &own),
        (&["svc/web"], &own),
        (&["services/web", "-n", &other], &other),
        (&["web", "-n", &other], &other),
        (&[&qualified], &other),
    ] {
        let text = run(test, &[&["describe"], arguments].concat()).expect(0);
        let heading = format!("Service {namespace}/web ");
        assert!(text.starts_with(&heading), "{arguments:?}: {text}");
    }
    run(test, &["describe", "svc/absent"]).assert_refused(&[&format!("{own}/absent")]);

    test.kill();
    test.set_ports("web", &["TCP/18443"]);
    run(test, &["plan", "-n", &other]).expect(0);
    run(test, &["plan", "-n", &own]).expect(2);
    run(test, &["release", "--all", "-n", &other]).expect(0);
    assert!(!test.get("web").finalizers().is_empty());
    let released = test.in_namespace(&other, |test| test.get("web"));
    assert!(released.finalizers().is_empty());
}

fn a_context_picks_the_cluster_and_the_namespace(test: &mut TestContext<Mock>) {
    let other = provision_in_two_namespaces(test);
    let file = test.file("kubeconfig");
    let mut config: Value = fs::read_to_string(&file).unwrap().parse().unwrap();
    config["contexts"] = json!([
        {"name": "test", "context": {"cluster": "undefined", "user": "test"}},
        {"name": "prod", "context": {"cluster": "test", "user": "test", "namespace": other}},
    ]);
    fs::write(file, config.to_string()).unwrap();

    run(test, &["describe", "web"]).assert_refused(&["undefined"]);
    let text = run(test, &["describe", "web", "--context=prod"]).expect(0);
    assert_mentions(&text, &[&format!("Service {other}/web ")]);
    run(test, &["list", "--context=absent"]).assert_refused(&["context", "absent"]);
}

fn prune_plans_the_deletion_of_what_the_file_lacks(test: &mut TestContext<Mock>) {
    let other = provision_in_two_namespaces(test);
    let lost = test.provision(labelled(test, "api", "shop")).ip();
    test.provision(labelled(test, "unrelated", "blog"));
    let own = &test.namespace;
    let file = labelled(test, "web", "shop").0.to_string();
    let plan = |flags: &[&str]| {
        let arguments = [&["plan", "-f", "-"], flags].concat();
        Outcome::given(&mut test.command(&arguments), &file)
    };
    let writes = test.cloud.writes();

    plan(&[]).expect(0);
    let text = plan(&["--prune", "-l", "app=shop"]).expect(2);
    assert_mentions(&text, &[&format!("[changes the address] {lost}")]);
    let pruned = |flags: &[&str]| {
        let flags = [&["--prune", "-l", "app=shop", "-o", "json"], flags].concat();
        let mut objects = objects_in(&plan(&flags).expect(2));
        objects.retain(|object| *object != format!("{own}/web"));
        objects
    };
    assert_eq!(pruned(&[]), [format!("{own}/api")]);
    assert_eq!(
        pruned(&["-A"]),
        [format!("{own}/api"), format!("{other}/web")]
    );

    plan(&["--prune"]).assert_refused(&["--selector"]);
    plan(&["--prune", "-l", "app in"]).assert_refused(&["--selector"]);
    assert_eq!(test.cloud.writes(), writes);
    assert!(test.get("api").0["metadata"]["deletionTimestamp"].is_null());
}

/// A command as a user types it on another day: only the kubeconfig is set.
fn bare_command(test: &TestContext<Mock>, arguments: &[&str]) -> Command {
    let mut command = test.command(arguments);
    command
        .env_clear()
        .env("KUBECONFIG", test.file("admin"))
        .current_dir("/");
    command
}

fn describe_needs_no_flag_beside_a_running_controller(test: &mut TestContext<Mock>) {
    // The controller runs in its usual namespace, where the commands look for its settings.
    let file = test.file("kubeconfig");
    let mut config: Value = fs::read_to_string(&file).unwrap().parse().unwrap();
    config["contexts"][0]["context"]["namespace"] = json!("trimtab-system");
    fs::write(file, config.to_string()).unwrap();
    test.start(&[
        "--leader-elect",
        "--cluster-id=prod",
        "--state-file=state.json",
    ]);
    let ip = test.provision(service("web")).ip();

    let text = Outcome::of(&mut bare_command(test, &["describe", "web"])).expect(0);
    assert_mentions(&text, &[&ip.to_string(), "listener TCP/18080", "owned"]);
    assert!(!text.contains("Pending"), "{text}");
    Outcome::of(&mut bare_command(test, &["plan"])).expect(0);

    let overridden = Outcome::of(&mut bare_command(test, &["plan", "--cluster-id=other"]));
    assert_mentions(&overridden.expect(1), &["--cluster-id prod"]);
}
