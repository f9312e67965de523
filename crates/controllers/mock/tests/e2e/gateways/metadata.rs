//! Whose annotation it is, and what patches may do.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use trimtab_testkit::{Case, Service, Value, assert_mentions, cases, json};

use super::fixture::*;
use crate::cloud::Mock;

pub fn cases() -> impl Iterator<Item = Case<Mock>> {
    cases![Alone: the_users_keys_come_and_go_beside_a_second_writer, the_nearest_source_wins, a_bad_patch_leaves_the_service_as_it_was]
}

fn annotate(scene: &Scene, annotations: Value) {
    scene.gateway(json!({"infrastructure": {"annotations": annotations}}));
}

fn parameters(scene: &Scene, name: &str, patches: Value) -> Value {
    scene.put("GatewayParameters", name, json!({"service": {"patches": patches}}));
    json!({"group": "trimtab.dev", "kind": "GatewayParameters", "name": name})
}

fn setting(annotations: Value) -> Value {
    json!({"metadata": {"annotations": annotations}})
}

fn the_users_keys_come_and_go_beside_a_second_writer(scene: &mut Scene) {
    scene.open();
    scene.gateway(listeners(&["TCP/18080"]));
    scene.await_gateway("Programmed", "True");
    let (dns, path, is_over) =
        (scene.cluster.kube.acting_as("dns"), scene.path(SERVICE), AtomicBool::new(false));
    dns.merge(&path, &setting(json!({"dns/record": "kept", "contested": "theirs"})));

    let ticks = std::thread::scope(|scope| {
        let second_writer = scope.spawn(|| {
            // It ends by itself if the test fails.
            let ticks =
                (0..2000).take_while(|_| !is_over.load(Ordering::Relaxed)).inspect(|tick| {
                    dns.merge(&path, &setting(json!({format!("dns/{tick}"): "kept"})));
                    std::thread::sleep(Duration::from_millis(40));
                });
            ticks.count()
        });
        annotate(scene, json!({"contested": "users", "first": "1", "second": "2"}));
        scene.await_service(|it| {
            it.annotation("contested") == Some("users") && it.annotation("second") == Some("2")
        });
        dns.merge(&path, &setting(json!({"contested": "theirs again"})));
        annotate(scene, json!({"first": null}));
        scene.await_service(|it| {
            it.annotation("contested") == Some("users") && it.annotation("first").is_none()
        });

        scene.kill();
        annotate(scene, json!({"second": null}));
        scene.restart();
        scene.await_service(|it| it.annotation("second").is_none());
        scene.assert_at_rest();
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
    assert_eq!(count(&scene.get(SERVICE)), ticks + 1);

    let writes = scene.proxy.writes();
    dns.merge(&path, &setting(json!({"dns/record": null})));
    scene.restart();
    scene.await_resync();
    assert_eq!((scene.get(SERVICE).annotation("dns/record"), scene.proxy.writes()), (None, writes));
}

fn the_nearest_source_wins(scene: &mut Scene) {
    const OWN_LABEL: &str = "trimtab.dev/gateway-cloud";
    scene.open();
    let mut of_class = parameters(
        scene,
        "class",
        json!([{"type": "Merge", "patch": setting(json!({"b": "class", "c": "class"}))}]),
    );
    of_class["namespace"] = json!(scene.namespace);
    scene.put("GatewayClass", "trimtab", json!({"parametersRef": of_class}));
    let patches = json!([
        {"type": "JSON", "patch": [{"op": "replace", "path": "/metadata/annotations/c", "value": "gateway"}]},
        {"patch": "metadata: {labels: {tier: gold}}\nspec: {externalTrafficPolicy: Local, publishNotReadyAddresses: false, ports: [{port: 18080, appProtocol: h2}]}"},
    ]);
    let mut spec = listeners(&["TCP/18080"]);
    spec["infrastructure"] = json!({
        "annotations": {"a": "plain", "b": "plain", "c": "plain"}, "labels": {"team": "edge", OWN_LABEL: "mine"},
        "parametersRef": parameters(scene, "own", patches),
    });
    scene.gateway(spec);
    let service = scene.await_service(|it| it.condition("Ready", "status") == "True").0;
    assert_eq!(
        service["metadata"]["annotations"],
        json!({"a": "plain", "b": "class", "c": "gateway"})
    );
    assert_eq!(
        service["metadata"]["labels"],
        json!({"team": "edge", "tier": "gold", OWN_LABEL: "mock", "gateway.networking.k8s.io/gateway-name": "edge"})
    );
    assert_eq!(
        [&service["spec"]["externalTrafficPolicy"], &service["spec"]["ports"][0]["appProtocol"]],
        ["Local", "h2"]
    );
    scene.await_gateway("Programmed", "True");
    scene.assert_at_rest();
    let writes = scene.proxy.writes();
    scene.restart();
    scene.await_resync();
    assert_eq!(scene.proxy.writes(), writes);

    scene.kill();
    parameters(scene, "own", json!([]));
    scene.restart();
    let after = scene.await_service(|it| it.annotation("c") == Some("class")).0;
    assert_eq!(
        (after["metadata"]["labels"].get("tier"), &after["spec"]["externalTrafficPolicy"]),
        (None, &json!("Cluster"))
    );
    assert_eq!(after["spec"]["ports"][0]["nodePort"], service["spec"]["ports"][0]["nodePort"]);
}

fn a_bad_patch_leaves_the_service_as_it_was(scene: &mut Scene) {
    scene.open();
    let mut spec = listeners(&["TCP/18080"]);
    spec["infrastructure"] = json!({"parametersRef": parameters(scene, "own", json!([{"patch": setting(json!({"a": "1"}))}]))});
    scene.gateway(spec);
    scene.await_gateway("Programmed", "True");
    let shape = |scene: &Scene| {
        ["/spec", "/metadata/annotations", "/metadata/ownerReferences"]
            .map(|it| scene.get(SERVICE).0.pointer(it).cloned())
    };
    let before = shape(scene);
    let refused_for = |scene: &Scene, part: &str| {
        let view = |status: &Value| {
            Some(said(status, "Accepted")).filter(|it| it.contains(part)).unwrap_or_default()
        };
        scene.await_said(("Gateway", "edge"), view, "False InvalidParameters");
        assert_eq!(shape(scene), before);
    };
    for (patch, part) in [
        (json!({"patch": {"metadata": {"name": "other"}}}), "metadata.name"),
        (
            json!({"type": "JSON", "patch": [{"op": "remove", "path": "/metadata/ownerReferences"}]}),
            "metadata.ownerReferences",
        ),
        (json!({"patch": {"spec": {"type": "NodePort"}}}), "spec.type"),
        (json!({"patch": {"spec": {"loadBalancerClass": "other"}}}), "spec.loadBalancerClass"),
        (json!({"patch": {"spec": {"externalIPs": ["192.0.2.1"]}}}), "spec.externalIPs"),
        (
            json!({"type": "JSON", "patch": [{"op": "remove", "path": "/spec/absent"}]}),
            "/spec/absent",
        ),
        (json!({"patch": "metadata: {annotations: {a: true}}"}), "put it in quotes"),
        (json!({"patch": {"spec": {"sessionAfinity": "ClientIP"}}}), "sessionAfinity"),
        (json!({"patch": {"spec": {"sessionAffinity": "Sometimes"}}}), "Sometimes"),
    ] {
        parameters(scene, "own", json!([patch]));
        refused_for(scene, part);
    }
    scene.assert_at_rest();
    scene.cluster.kube.delete(&scene.at("GatewayParameters", "own"));
    refused_for(scene, "do not exist");
    assert_mentions(&scene.await_gateway("Programmed", "False Invalid"), &["stays as it was"]);
}
