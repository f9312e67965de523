//! Which routes attach, and what they may send traffic to.

use trimtab_testkit::{Case, Value, assert_mentions, cases, eventually_eq, json};

use super::fixture::*;
use crate::cloud::Mock;

pub fn cases() -> impl Iterator<Item = Case<Mock>> {
    cases![Alone: a_route_says_why_it_carries_nothing, other_namespaces_need_leave]
}

/// A route from the Gateway `edge` to a backend.
pub fn to(backend: &str) -> Value {
    json!({"parentRefs": [{"name": "edge"}], "rules": [{"backendRefs": [{"name": backend, "port": 80}]}]})
}

#[track_caller]
fn await_route(test: &TestContext, name: &str, condition: &str, expected: &str) -> String {
    let view = |status: &Value| {
        let ours = items(&status["parents"])
            .iter()
            .find(|it| it["controllerName"] == "trimtab.dev/mock");
        ours.map(|it| said(it, condition)).unwrap_or_default()
    };
    test.await_said(("TCPRoute", name), view, expected)
}

fn a_route_says_why_it_carries_nothing(test: &mut TestContext) {
    test.open();
    test.gateway(listeners(&["TCP/18080", "UDP/18053"]));
    test.backend("blue", "TCP", ([10, 1, 0, 1].into(), 8080));
    test.backend("green", "TCP", ([10, 1, 0, 2].into(), 8080));
    test.put("TCPRoute", "a", to("blue"));
    await_route(test, "a", "Accepted", "True Accepted");
    let condition = json!({"type": "Accepted", "status": "True", "reason": "Accepted", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    let theirs = json!({"controllerName": "example.com/other", "parentRef": {"group": GROUP, "kind": "Gateway", "name": "other"}, "conditions": [condition]});
    test.cluster.kube.merge(
        &format!("{}/status", test.at("TCPRoute", "a")),
        &json!({"status": {"parents": [theirs]}}),
    );

    let backends =
        |all: Value| json!({"parentRefs": [{"name": "edge"}], "rules": [{"backendRefs": all}]});
    let section = |name: &str| json!({"parentRefs": [{"name": "edge", "sectionName": name}]});
    for (spec, condition, expected) in [
        (section("absent"), "Accepted", "False NoMatchingParent"),
        (
            section("udp18053"),
            "Accepted",
            "False NotAllowedByListeners",
        ),
        (
            backends(json!([{"name": "blue", "port": 80}, {"name": "green", "port": 80}])),
            "Accepted",
            "False UnsupportedValue",
        ),
        (
            backends(json!([{"name": "blue", "port": 81}])),
            "ResolvedRefs",
            "False BackendNotFound",
        ),
        (
            backends(json!([{"name": "blue", "group": "example.com", "kind": "Bucket"}])),
            "ResolvedRefs",
            "False InvalidKind",
        ),
    ] {
        test.put("TCPRoute", "a", spec);
        await_route(test, "a", condition, expected);
        eventually_eq(|| test.endpoints(), [""; 0]);
    }
    test.put(
        "TCPRoute",
        "a",
        backends(json!([{"name": "blue", "port": 80, "weight": 0}, {"name": "green", "port": 80}])),
    );
    test.put("TCPRoute", "b", to("blue"));
    assert_mentions(
        &await_route(test, "b", "Accepted", "True Accepted: the older route"),
        &["/a "],
    );
    eventually_eq(|| test.endpoints(), ["tcp-18080 10.1.0.2:8080"]);
    eventually_eq(
        || test.status("Gateway", "edge")["listeners"][0]["attachedRoutes"].clone(),
        2,
    );
    test.assert_at_rest();

    test.put("TCPRoute", "a", json!({"parentRefs": [{"name": "other"}]}));
    eventually_eq(
        || test.status("TCPRoute", "a")["parents"].clone(),
        json!([theirs]),
    );
    eventually_eq(|| test.endpoints(), ["tcp-18080 10.1.0.1:8080"]);
}

fn other_namespaces_need_leave(test: &mut TestContext) {
    test.open();
    let [routes, backends] = ["routes", "backends"].map(|it| format!("{}-{it}", test.namespace));
    for name in [&routes, &backends] {
        test.cluster
            .kube
            .create("/api/v1/namespaces", &json!({"metadata": {"name": name}}));
    }
    test.gateway(listeners(&["TCP/18080"]));
    test.backend(
        &format!("{backends}/web"),
        "TCP",
        ([10, 1, 0, 1].into(), 8080),
    );
    let (route, grant) = (format!("{routes}/web"), format!("{backends}/grant"));
    test.put(
        "TCPRoute",
        &route,
        json!({
            "parentRefs": [{"name": "edge", "namespace": test.namespace}],
            "rules": [{"backendRefs": [{"name": "web", "namespace": backends, "port": 80}]}],
        }),
    );
    await_route(test, &route, "Accepted", "False NotAllowedByListeners");

    let mut spec = listeners(&["TCP/18080"]);
    spec["listeners"][0]["allowedRoutes"] =
        json!({"namespaces": {"from": "Selector", "selector": {"matchLabels": {"edge": "yes"}}}});
    test.gateway(spec);
    let allow = |name: &str| json!({"from": [{"group": GROUP, "kind": "TCPRoute", "namespace": routes}], "to": [{"group": "", "kind": "Service", "name": name}]});
    test.put("ReferenceGrant", &grant, allow("another"));
    test.assert_at_rest();
    await_route(test, &route, "Accepted", "False NotAllowedByListeners");
    test.cluster.kube.merge(
        &format!("/api/v1/namespaces/{routes}"),
        &json!({"metadata": {"labels": {"edge": "yes"}}}),
    );
    await_route(test, &route, "Accepted", "True");
    await_route(test, &route, "ResolvedRefs", "False RefNotPermitted");
    assert_eq!(test.endpoints(), [""; 0]);

    test.put("ReferenceGrant", &grant, allow("web"));
    eventually_eq(|| test.endpoints(), ["tcp-18080 10.1.0.1:8080"]);
    test.cluster.kube.delete(&test.at("ReferenceGrant", &grant));
    eventually_eq(|| test.endpoints(), [""; 0]);
}
