//! Whose annotation or label it is.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use trimtab_testkit::gateways::*;
use trimtab_testkit::{Case, Value, assert_mentions, cases, json};

use super::TestContext;
use crate::cloud::Mock;

pub fn cases() -> impl Iterator<Item = Case<Mock>> {
    cases![Alone:
        the_users_keys_come_and_go_beside_a_second_writer,
        the_nearest_source_wins,
        a_setting_in_the_gateways_own_annotations_is_refused,
    ]
}

fn annotate(test: &TestContext, pairs: Value) {
    test.gateway(json!({"infrastructure": {"annotations": pairs}}));
}

fn assert_restart_writes_nothing(test: &mut TestContext) {
    let writes = test.proxy.writes();
    test.serve_gateways();
    test.await_resync();
    assert_eq!(test.proxy.writes(), writes);
}

fn the_users_keys_come_and_go_beside_a_second_writer(test: &mut TestContext) {
    test.open();
    test.gateway(listeners(&["TCP/18080"]));
    test.await_gateway("Programmed", "True");
    let dns = test.cluster.kube.acting_as("dns");
    let path = test.path(SERVICE);
    let is_over = AtomicBool::new(false);
    dns.merge(
        &path,
        &annotations(json!({"dns/record": "kept", "contested": "theirs"})),
    );

    let ticks = thread::scope(|scope| {
        let second_writer = scope.spawn(|| {
            // The bound ends the thread if the test fails.
            let mut ticks = 0;
            while ticks < 2000 && !is_over.load(Ordering::Relaxed) {
                dns.merge(&path, &annotations(json!({format!("dns/{ticks}"): "kept"})));
                thread::sleep(Duration::from_millis(40));
                ticks += 1;
            }
            ticks
        });
        let await_keys = |test: &TestContext, key: &str, value: Option<&str>| {
            test.await_service(|service| {
                service.annotation("contested") == Some("users") && service.annotation(key) == value
            });
        };
        annotate(
            test,
            json!({"contested": "users", "first": "1", "second": "2"}),
        );
        await_keys(test, "second", Some("2"));
        dns.merge(&path, &annotations(json!({"contested": "theirs again"})));
        annotate(test, json!({"first": null}));
        await_keys(test, "first", None);

        test.kill();
        annotate(test, json!({"second": null}));
        test.serve_gateways();
        await_keys(test, "second", None);
        test.assert_at_rest();
        is_over.store(true, Ordering::Relaxed);
        second_writer.join().unwrap()
    });
    let service = test.get(SERVICE).0;
    let values = service["metadata"]["annotations"]
        .as_object()
        .unwrap()
        .values();
    assert_eq!(values.filter(|value| *value == "kept").count(), ticks + 1);

    dns.merge(&path, &annotations(json!({"dns/record": null})));
    assert_restart_writes_nothing(test);
    assert_eq!(test.get(SERVICE).annotation("dns/record"), None);
}

fn the_nearest_source_wins(test: &mut TestContext) {
    const OWN_LABEL: &str = "trimtab.dev/gateway-cloud";
    test.open();
    let patch = annotations(json!({"b": "class", "c": "class"}));
    let mut of_class = test.parameters("class", json!([{"type": "Merge", "patch": patch}]));
    of_class["namespace"] = json!(test.namespace);
    test.put(
        "GatewayClass",
        "trimtab",
        json!({"parametersRef": of_class}),
    );
    let replace = json!({"op": "replace", "path": "/metadata/annotations/c", "value": "gateway"});
    let yaml = "metadata: {labels: {tier: gold}}\n\
                spec:\n  \
                  externalTrafficPolicy: Local\n  \
                  publishNotReadyAddresses: false\n  \
                  ports: [{port: 18080, appProtocol: h2}]";
    let patches = json!([{"type": "JSON", "patch": [replace]}, {"patch": yaml}]);
    let mut spec = listeners(&["TCP/18080"]);
    spec["infrastructure"] = json!({
        "annotations": {"a": "plain", "b": "plain", "c": "plain"},
        "labels": {"team": "edge", OWN_LABEL: "mine"},
        "parametersRef": test.parameters("own", patches),
    });
    test.gateway(spec);
    let service = test
        .await_service(|service| service.annotation("b") == Some("class"))
        .0;
    let expected = json!({"a": "plain", "b": "class", "c": "gateway"});
    assert_eq!(service["metadata"]["annotations"], expected);
    let labels = json!({
        "team": "edge",
        "tier": "gold",
        OWN_LABEL: "mock",
        "gateway.networking.k8s.io/gateway-name": "edge",
        "gateway.networking.k8s.io/gateway-class-name": "trimtab",
    });
    assert_eq!(service["metadata"]["labels"], labels);
    assert_eq!(service["spec"]["externalTrafficPolicy"], "Local");
    assert_eq!(service["spec"]["ports"][0]["appProtocol"], "h2");
    test.await_gateway("Programmed", "True");
    test.assert_at_rest();
    assert_restart_writes_nothing(test);

    test.kill();
    test.parameters("own", json!([]));
    test.serve_gateways();
    let after = test
        .await_service(|service| service.annotation("c") == Some("class"))
        .0;
    assert_eq!(after["metadata"]["labels"].get("tier"), None);
    assert_eq!(after["spec"]["externalTrafficPolicy"], "Cluster");
    assert_eq!(
        after["spec"]["ports"][0]["nodePort"],
        service["spec"]["ports"][0]["nodePort"]
    );
}

fn a_setting_in_the_gateways_own_annotations_is_refused(test: &mut TestContext) {
    const SCHEME: &str = "trimtab.dev/scheme";
    const MARKER: &str = "networking.gke.io/load-balancer-type";
    test.open();
    test.kill();
    test.gateway(listeners(&["TCP/18080"]));
    let own = |test: &TestContext, pairs| test.patch("Gateway", "edge", annotations(pairs));
    own(
        test,
        json!({MARKER: "Internal", "example.com/team": "edge"}),
    );
    test.restart();
    let message = test.await_gateway("Accepted", "False InvalidParameters");
    assert_mentions(&message, &[MARKER, "move it to spec.infrastructure"]);
    own(test, json!({MARKER: null, SCHEME: "internal"}));
    let expected = format!("False InvalidParameters: metadata.annotations: {SCHEME}");
    test.await_gateway("Accepted", &expected);
    assert_eq!(test.find("Service", SERVICE), None);

    annotate(test, json!({SCHEME: "internal"}));
    test.await_gateway("Programmed", "True");
}
