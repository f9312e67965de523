//! The crash sweep for attachments, managed groups and custom resources.

use trimtab_testkit::sweep::ObjectScenario;
use trimtab_testkit::{Case, Value, cases, json};

use crate::cloud::{Gcp, TestContext, list, text};
use crate::mesh::*;
use crate::objects::*;

pub fn cases() -> impl Iterator<Item = Case<Gcp>> {
    let shared = cases![Shared: attachment, move_to_green, take_over, managed_groups, detachment];
    shared.chain(cases![Alone: backend_service, policy, health_check])
}

const IN_BLUE: &[&str] = &["hand-blue a/hand-web-5990", "hand-blue b/hand-web-5990"];
const IN_GREEN: &[&str] = &["hand-green a/hand-web-5990", "hand-green b/hand-web-5990"];

/// Every backend, with a remark on one that has no mark.
fn attachments(test: &TestContext) -> Vec<String> {
    let mut all = Vec::new();
    for service in test.cloud.all("backendServices") {
        for backend in list(&service["backends"]) {
            let group = short_name(&backend["group"]);
            let remark = if is_marked(&backend) { "" } else { " unmarked" };
            all.push(format!("{} {group}{remark}", text(&service["name"])));
        }
    }
    all.sort();
    all
}

fn edit_towards(backend_service: &str) -> Value {
    json!({"metadata": {"annotations": {LONG: targets(at_rate(backend_service))}}})
}

fn add_backend_services(test: &TestContext) {
    add_backend_service(test, &global("hand-blue"), "HTTP");
    add_backend_service(test, &global("hand-green"), "HTTP");
}

fn ask_for_blue(test: &mut TestContext) {
    add_backend_services(test);
    test.create(long_form("web", at_rate("hand-blue")));
    make_groups(test, "web", &[5990], &["a", "b"]);
}

fn serve_in_blue(test: &mut TestContext) {
    ask_for_blue(test);
    start(test, &[]);
    await_reason(test, "web", "UpToDate");
    test.kill();
}

fn attaching() -> ObjectScenario<Gcp> {
    ObjectScenario {
        name: "attachment",
        flags,
        prepare: ask_for_blue,
        path: |test| test.path("web"),
        condition: ATTACHED,
        edit: edit_towards("hand-green"),
        cloud_state: attachments,
        changed: IN_BLUE,
        edited: IN_GREEN,
        deleted: &[],
        is_exclusive: false,
    }
}

fn attachment(host: &mut TestContext) {
    attaching().sweep(host);
}

fn move_to_green(host: &mut TestContext) {
    let scenario = ObjectScenario {
        name: "move",
        prepare: |test| {
            serve_in_blue(test);
            test.edit("web", edit_towards("hand-green"));
        },
        edit: edit_towards("hand-blue"),
        changed: IN_GREEN,
        edited: IN_BLUE,
        ..attaching()
    };
    scenario.sweep(host);
}

fn take_over(host: &mut TestContext) {
    let scenario = ObjectScenario {
        name: "take-over from autoneg",
        prepare: |test| {
            ask_for_blue(test);
            for zone in ["a", "b"] {
                add_backend(test, &global("hand-blue"), &group(zone, "hand-web-5990"));
            }
            let status = autonegs_status("web", &["a", "b"]).to_string();
            let annotations = json!({STATUS: status.replace("hand-be", "hand-blue")});
            let metadata = json!({"annotations": annotations, "finalizers": [LONG]});
            test.edit("web", json!({"metadata": metadata}));
        },
        ..attaching()
    };
    scenario.sweep(host);
}

fn detachment(host: &mut TestContext) {
    let scenario = ObjectScenario {
        name: "detachment",
        prepare: |test| {
            serve_in_blue(test);
            test.delete("web");
        },
        changed: &[],
        ..attaching()
    };
    scenario.sweep(host);
}

fn managed_groups(host: &mut TestContext) {
    const POD: &str = "node-1 10.9.0.1 9000";
    let scenario = ObjectScenario {
        name: "managed groups",
        flags: |test| [flags(test), vec!["--manage-negs".to_owned()]].concat(),
        prepare: |test| {
            add_backend_services(test);
            place(test, "web", &[(1, 1)]);
            let exposed = r#"{"exposed_ports":{"5990":{"name":"own"}}}"#;
            test.create(long_form("web", at_rate("hand-blue")).annotated(EXPOSED, exposed));
        },
        cloud_state: |test| {
            let groups = test.cloud.all("networkEndpointGroups");
            let groups = groups.iter().map(|group| short_name(&group["selfLink"]));
            [groups.collect(), endpoints(test), attachments(test)].concat()
        },
        changed: &["a/own", "b/own", POD, "hand-blue a/own", "hand-blue b/own"],
        edited: &[
            "a/own",
            "b/own",
            POD,
            "hand-green a/own",
            "hand-green b/own",
        ],
        ..attaching()
    };
    scenario.sweep(host);
}

/// The timeout of each resource of one kind that is marked.
fn timeouts(test: &TestContext, kind: &str) -> Vec<String> {
    let marked = test.cloud.all(kind).into_iter().filter(is_marked);
    marked
        .map(|resource| resource["timeoutSec"].to_string())
        .collect()
}

fn creating() -> ObjectScenario<Gcp> {
    ObjectScenario {
        name: "BackendService",
        flags: |_| Vec::new(),
        prepare: |test| {
            test.cloud.put(CHECK, json!({"type": "HTTP"}));
            BACKEND.apply(test, "web", plain_spec());
        },
        path: |test| BACKEND.path(test, "web"),
        condition: "Ready",
        edit: json!({"spec": {"timeoutSec": 2}}),
        cloud_state: |test| timeouts(test, "backendServices"),
        changed: &["10"],
        edited: &["2"],
        deleted: &[],
        is_exclusive: true,
    }
}

fn backend_service(host: &mut TestContext) {
    let _cleanup = install(host);
    creating().sweep(host);
}

fn health_check(host: &mut TestContext) {
    let _cleanup = install(host);
    let scenario = ObjectScenario {
        name: "HealthCheck",
        prepare: |test| {
            let spec = json!({"location": "global", "tcpHealthCheck": {"port": 80}});
            HEALTH_CHECK.apply(test, "web", spec);
        },
        path: |test| HEALTH_CHECK.path(test, "web"),
        cloud_state: |test| timeouts(test, "healthChecks"),
        changed: &["5"],
        ..creating()
    };
    scenario.sweep(host);
}

fn policy(host: &mut TestContext) {
    let _cleanup = install(host);
    let scenario = ObjectScenario {
        name: "ClientTLSPolicy",
        prepare: |test| POLICY.apply(test, "tls", json!({"location": "global", "sni": "first"})),
        path: |test| POLICY.path(test, "tls"),
        edit: json!({"spec": {"sni": "second"}}),
        cloud_state: |test| Vec::from_iter(policies(test).iter().map(|tls| text(&tls["sni"]))),
        changed: &["first"],
        edited: &["second"],
        ..creating()
    };
    scenario.sweep(host);
}
