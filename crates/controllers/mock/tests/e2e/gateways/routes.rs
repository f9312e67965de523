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
fn await_route(scene: &Scene, name: &str, condition: &str, expected: &str) -> String {
    let view = |status: &Value| {
        let ours =
            items(&status["parents"]).iter().find(|it| it["controllerName"] == "trimtab.dev/mock");
        ours.map(|it| said(it, condition)).unwrap_or_default()
    };
    scene.await_said(("TCPRoute", name), view, expected)
}

fn a_route_says_why_it_carries_nothing(scene: &mut Scene) {
    scene.open();
    scene.gateway(listeners(&["TCP/18080", "UDP/18053"]));
    scene.backend("blue", "TCP", ([10, 1, 0, 1].into(), 8080));
    scene.backend("green", "TCP", ([10, 1, 0, 2].into(), 8080));
    scene.put("TCPRoute", "a", to("blue"));
    await_route(scene, "a", "Accepted", "True Accepted");
    let condition = json!({"type": "Accepted", "status": "True", "reason": "Accepted", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    let theirs = json!({"controllerName": "example.com/other", "parentRef": {"group": GROUP, "kind": "Gateway", "name": "other"}, "conditions": [condition]});
    scene.cluster.kube.merge(
        &format!("{}/status", scene.at("TCPRoute", "a")),
        &json!({"status": {"parents": [theirs]}}),
    );

    let backends =
        |all: Value| json!({"parentRefs": [{"name": "edge"}], "rules": [{"backendRefs": all}]});
    let section = |name: &str| json!({"parentRefs": [{"name": "edge", "sectionName": name}]});
    for (spec, condition, expected) in [
        (section("absent"), "Accepted", "False NoMatchingParent"),
        (section("udp18053"), "Accepted", "False NotAllowedByListeners"),
        (
            backends(json!([{"name": "blue", "port": 80}, {"name": "green", "port": 80}])),
            "Accepted",
            "False UnsupportedValue",
        ),
        (backends(json!([{"name": "blue", "port": 81}])), "ResolvedRefs", "False BackendNotFound"),
        (
            backends(json!([{"name": "blue", "group": "example.com", "kind": "Bucket"}])),
            "ResolvedRefs",
            "False InvalidKind",
        ),
    ] {
        scene.put("TCPRoute", "a", spec);
        await_route(scene, "a", condition, expected);
        eventually_eq(|| scene.endpoints(), [""; 0]);
    }
    scene.put(
        "TCPRoute",
        "a",
        backends(json!([{"name": "blue", "port": 80, "weight": 0}, {"name": "green", "port": 80}])),
    );
    scene.put("TCPRoute", "b", to("blue"));
    assert_mentions(
        &await_route(scene, "b", "Accepted", "True Accepted: the older route"),
        &["/a "],
    );
    eventually_eq(|| scene.endpoints(), ["tcp-18080 10.1.0.2:8080"]);
    eventually_eq(|| scene.status("Gateway", "edge")["listeners"][0]["attachedRoutes"].clone(), 2);
    scene.assert_at_rest();

    scene.put("TCPRoute", "a", json!({"parentRefs": [{"name": "other"}]}));
    eventually_eq(|| scene.status("TCPRoute", "a")["parents"].clone(), json!([theirs]));
    eventually_eq(|| scene.endpoints(), ["tcp-18080 10.1.0.1:8080"]);
}

fn other_namespaces_need_leave(scene: &mut Scene) {
    scene.open();
    let [routes, backends] = ["routes", "backends"].map(|it| format!("{}-{it}", scene.namespace));
    for name in [&routes, &backends] {
        scene.cluster.kube.create("/api/v1/namespaces", &json!({"metadata": {"name": name}}));
    }
    scene.gateway(listeners(&["TCP/18080"]));
    scene.backend(&format!("{backends}/web"), "TCP", ([10, 1, 0, 1].into(), 8080));
    let (route, grant) = (format!("{routes}/web"), format!("{backends}/grant"));
    scene.put(
        "TCPRoute",
        &route,
        json!({
            "parentRefs": [{"name": "edge", "namespace": scene.namespace}],
            "rules": [{"backendRefs": [{"name": "web", "namespace": backends, "port": 80}]}],
        }),
    );
    await_route(scene, &route, "Accepted", "False NotAllowedByListeners");

    let mut spec = listeners(&["TCP/18080"]);
    spec["listeners"][0]["allowedRoutes"] =
        json!({"namespaces": {"from": "Selector", "selector": {"matchLabels": {"edge": "yes"}}}});
    scene.gateway(spec);
    let allow = |name: &str| json!({"from": [{"group": GROUP, "kind": "TCPRoute", "namespace": routes}], "to": [{"group": "", "kind": "Service", "name": name}]});
    scene.put("ReferenceGrant", &grant, allow("another"));
    scene.assert_at_rest();
    await_route(scene, &route, "Accepted", "False NotAllowedByListeners");
    scene.cluster.kube.merge(
        &format!("/api/v1/namespaces/{routes}"),
        &json!({"metadata": {"labels": {"edge": "yes"}}}),
    );
    await_route(scene, &route, "Accepted", "True");
    await_route(scene, &route, "ResolvedRefs", "False RefNotPermitted");
    assert_eq!(scene.endpoints(), [""; 0]);

    scene.put("ReferenceGrant", &grant, allow("web"));
    eventually_eq(|| scene.endpoints(), ["tcp-18080 10.1.0.1:8080"]);
    scene.cluster.kube.delete(&scene.at("ReferenceGrant", &grant));
    eventually_eq(|| scene.endpoints(), [""; 0]);
}
