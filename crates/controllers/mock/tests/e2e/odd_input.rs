//! One odd object or file costs only itself.

use std::fs;

use trimtab_testkit::{Case, Outcome, TestContext, cases, json, service};

use crate::cloud::Mock;
use crate::support::under_ulimit;

pub fn cases() -> impl Iterator<Item = Case<Mock>> {
    // Every controller in a cluster reads the odd objects.
    cases![Alone: a_condition_without_a_time_stops_nothing]
        .chain(cases![Shared: a_file_of_countless_values_is_refused_within_2_gib])
}

fn add_condition_without_a_time(test: &TestContext<Mock>, name: &str) {
    let condition = json!({"type": "example.com/Odd", "status": "True", "reason": "Odd"});
    let patch = json!({"status": {"conditions": [condition]}});
    let path = format!("{}/status", test.path(name));
    let stored = test.cluster.kube.merge_lists(&path, &patch).unwrap();
    let odd = r#""lastTransitionTime":null"#;
    assert!(stored["status"].to_string().contains(odd), "{stored}");
}

fn a_condition_without_a_time_stops_nothing(test: &mut TestContext<Mock>) {
    test.create(service("foreign").without_class());
    add_condition_without_a_time(test, "foreign");
    test.provision(service("web"));

    // This one arrives by the watch, and on a Service that the controller writes to.
    add_condition_without_a_time(test, "web");
    test.set_ports("web", &["TCP/18443"]);
    let web = test.await_ports("web", &["TCP/18443"]);
    assert_eq!(web.condition("example.com/Odd", "status"), "True");
    test.assert_at_rest();
    for command in ["plan", "list", "orphans", "check"] {
        Outcome::of(&mut test.command(&[command])).expect(0);
    }
    Outcome::given(&mut test.command(&["plan", "-f", "-"]), &web.0.to_string()).expect(0);
    test.remove("web");
    test.assert_nothing_left();
}

fn a_file_of_countless_values_is_refused_within_2_gib(test: &mut TestContext<Mock>) {
    const FILE_SIZE: usize = 31 << 20;
    const MEMORY_KIB: usize = 2 << 20;

    for (start, value) in [("", r#"{"a":0}"#), ("[", r#"{"a":0},"#), ("", "- a: 0\n")] {
        let content = start.to_owned() + &value.repeat(FILE_SIZE / value.len());
        fs::write(test.file("big"), content).unwrap();
        let plan = test.command(&["plan", "-f", "big"]);
        let outcome = Outcome::of(&mut under_ulimit(&format!("-v {MEMORY_KIB}"), &plan));
        outcome.assert_refused(&["big", "more than", "leave out"]);
    }
}
