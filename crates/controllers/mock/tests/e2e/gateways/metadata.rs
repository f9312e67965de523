//! Whose annotation it is, and what patches may do.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use trimtab_testkit::{Case, Service, Value, assert_mentions, cases, json};

use super::fixture::*;
use crate::cloud::Mock;

pub fn cases() -> impl Iterator<Item = Case<Mock>> {
    cases![Alone: the_users_keys_come_and_go_beside_a_second_writer, the_nearest_source_wins, a_bad_patch_leaves_the_service_as_it_was]
}

fn annotate(test: &TestContext, annotations: Value) {
    test.gateway(json!({"infrastructure": {"annotations": annotations}}));
}

fn parameters(test: &TestContext, name: &str, patches: Value) -> Value {
    test.put(
        "GatewayParameters",
        name,
        json!({"service": {"patches": patches}}),
    );
    json!({"group": "trimtab.dev", "kind": "GatewayParameters", "name": name})
}

fn setting(annotations: Value) -> Value {
    json!({"metadata": {"annotations": annotations}})
}

fn the_users_keys_come_and_go_beside_a_second_writer(test: &mut TestContext) {
    test.open();
    test.gateway(listeners(&["TCP/18080"]));
    test.await_gateway("Programmed", "True");
    let (dns, path, is_over) = (
        test.cluster.kube.acting_as("dns"),
        test.path(SERVICE),
        AtomicBool::new(false),
    );
    dns.merge(
        &path,
        &setting(json!({"dns/record": "kept", "contested": "theirs"})),
    );

    let ticks = std::thread::scope(|scope| {
        let second_writer = scope.spawn(|| {
            // It ends by itself if the test fails.
            let ticks = (0..2000)
                .take_while(|_| !is_over.load(Ordering::Relaxed))
                .inspect(|tick| {
                    dns.merge(&path, &setting(json!({format!("dns/{tick}"): "kept"})));
                    std::thread::sleep(Duration::from_millis(40));
                });
            ticks.count()
        });
        annotate(
            test,
            json!({"contested": "users", "first": "1", "second": "2"}),
        );
        test.await_service(|it| {
            it.annotation("contested") == Some("users") && it.annotation("second") == Some("2")
        });
        dns.merge(&path, &setting(json!({"contested": "theirs again"})));
        annotate(test, json!({"first": null}));
        test.await_service(|it| {
            it.annotation("contested") == Some("users") && it.annotation("first").is_none()
        });

        test.kill();
        annotate(test, json!({"second": null}));
        test.restart();
        test.await_service(|it| it.annotation("second").is_none());
        test.assert_at_rest();
        is_over.store(true, Ordering::Relaxed);
        second_writer.join().unwrap()
    });
    let count = |it: &Service| {
        it.0["metadata"]["annotations"]
            .as_object()
            .unwrap()
            .values()
            .filter(|it| *it == "kept")
            .count()
    };
    assert_eq!(count(&test.get(SERVICE)), ticks + 1);

    let writes = test.proxy.writes();
    dns.merge(&path, &setting(json!({"dns/record": null})));
    test.restart();
    test.await_resync();
    assert_eq!(
        (
            test.get(SERVICE).annotation("dns/record"),
            test.proxy.writes()
        ),
        (None, writes)
    );
}

fn the_nearest_source_wins(test: &mut TestContext) {
    const OWN_LABEL: &str = "trimtab.dev/gateway-cloud";
    test.open();
    let mut of_class = parameters(
        test,
        "class",
        json!([{"type": "Merge", "patch": setting(json!({"b": "class", "c": "class"}))}]),
    );
    of_class["namespace"] = json!(test.namespace);
    test.put(
        "GatewayClass",
        "trimtab",
        json!({"parametersRef": of_class}),
    );
    let patches = json!([
        {"type": "JSON", "patch": [{"op": "replace", "path": "/metadata/annotations/c", "value": "gateway"}]},
        {"patch": "metadata: {labels: {tier: gold}}\nspec: {externalTrafficPolicy: Local, publishNotReadyAddresses: false, ports: [{port: 18080, appProtocol: h2}]}"},
    ]);
    let mut spec = listeners(&["TCP/18080"]);
    spec["infrastructure"] = json!({
        "annotations": {"a": "plain", "b": "plain", "c": "plain"}, "labels": {"team": "edge", OWN_LABEL: "mine"},
        "parametersRef": parameters(test, "own", patches),
    });
    test.gateway(spec);
    let service = test
        .await_service(|it| it.condition("Ready", "status") == "True")
        .0;
    assert_eq!(
        service["metadata"]["annotations"],
        json!({"a": "plain", "b": "class", "c": "gateway"})
    );
    assert_eq!(
        service["metadata"]["labels"],
        json!({"team": "edge", "tier": "gold", OWN_LABEL: "mock", "gateway.networking.k8s.io/gateway-name": "edge"})
    );
    assert_eq!(
        [
            &service["spec"]["externalTrafficPolicy"],
            &service["spec"]["ports"][0]["appProtocol"]
        ],
        ["Local", "h2"]
    );
    test.await_gateway("Programmed", "True");
    test.assert_at_rest();
    let writes = test.proxy.writes();
    test.restart();
    test.await_resync();
    assert_eq!(test.proxy.writes(), writes);

    test.kill();
    parameters(test, "own", json!([]));
    test.restart();
    let after = test
        .await_service(|it| it.annotation("c") == Some("class"))
        .0;
    assert_eq!(
        (
            after["metadata"]["labels"].get("tier"),
            &after["spec"]["externalTrafficPolicy"]
        ),
        (None, &json!("Cluster"))
    );
    assert_eq!(
        after["spec"]["ports"][0]["nodePort"],
        service["spec"]["ports"][0]["nodePort"]
    );
}

fn a_bad_patch_leaves_the_service_as_it_was(test: &mut TestContext) {
    test.open();
    let mut spec = listeners(&["TCP/18080"]);
    spec["infrastructure"] = json!({"parametersRef": parameters(test, "own", json!([{"patch": setting(json!({"a": "1"}))}]))});
    test.gateway(spec);
    test.await_gateway("Programmed", "True");
    let shape = |test: &TestContext| {
        [
            "/spec",
            "/metadata/annotations",
            "/metadata/ownerReferences",
        ]
        .map(|it| test.get(SERVICE).0.pointer(it).cloned())
    };
    let before = shape(test);
    let refused_for = |test: &TestContext, part: &str| {
        let view = |status: &Value| {
            Some(said(status, "Accepted"))
                .filter(|it| it.contains(part))
                .unwrap_or_default()
        };
        test.await_said(("Gateway", "edge"), view, "False InvalidParameters");
        assert_eq!(shape(test), before);
    };
    for (patch, part) in [
        (
            json!({"patch": {"metadata": {"name": "other"}}}),
            "metadata.name",
        ),
        (
            json!({"type": "JSON", "patch": [{"op": "remove", "path": "/metadata/ownerReferences"}]}),
            "metadata.ownerReferences",
        ),
        (
            json!({"patch": {"spec": {"type": "NodePort"}}}),
            "spec.type",
        ),
        (
            json!({"patch": {"spec": {"loadBalancerClass": "other"}}}),
            "spec.loadBalancerClass",
        ),
        (
            json!({"patch": {"spec": {"externalIPs": ["192.0.2.1"]}}}),
            "spec.externalIPs",
        ),
        (
            json!({"type": "JSON", "patch": [{"op": "remove", "path": "/spec/absent"}]}),
            "/spec/absent",
        ),
        (
            json!({"patch": "metadata: {annotations: {a: true}}"}),
            "put it in quotes",
        ),
        (
            json!({"patch": {"spec": {"sessionAfinity": "ClientIP"}}}),
            "sessionAfinity",
        ),
        (
            json!({"patch": {"spec": {"sessionAffinity": "Sometimes"}}}),
            "Sometimes",
        ),
    ] {
        parameters(test, "own", json!([patch]));
        refused_for(test, part);
    }
    test.assert_at_rest();
    test.cluster
        .kube
        .delete(&test.at("GatewayParameters", "own"));
    refused_for(test, "do not exist");
    assert_mentions(
        &test.await_gateway("Programmed", "False Invalid"),
        &["stays as it was"],
    );
}
