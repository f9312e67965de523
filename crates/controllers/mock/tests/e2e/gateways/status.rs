//! What classes and Gateways say, and when.

use std::thread::sleep;
use std::time::{Duration, Instant};

use trimtab_testkit::gateways::*;
use trimtab_testkit::{
    Case, Cloud, Outcome, Value, assert_mentions, cases, eventually, eventually_eq, json, service,
};

use super::TestContext;
use crate::cloud::Mock;

pub fn cases() -> impl Iterator<Item = Case<Mock>> {
    cases![Alone:
        a_listener_is_programmed_only_once_it_forwards,
        each_status_follows_its_service_promptly,
        a_gateway_shows_warnings_health_and_events,
        a_class_lists_its_features_and_stays_while_in_use,
        missing_crds_give_one_line_and_services_go_on,
    ]
}

fn a_listener_is_programmed_only_once_it_forwards(test: &mut TestContext) {
    test.open();
    let ip = test.serve_blue().ip();

    // As during a slow read of the cloud, the Service goes on saying that it is ready.
    test.proxy.refuse(Some("edge-trimtab/status"));
    test.cloud.set_outage(true);
    test.gateway(listeners(&["TCP/18080", "TCP/18443"]));
    test.await_gateway("Accepted", "True");
    let programmed = condition(&test.status("Gateway", "edge"), "Programmed");
    assert_eq!(test.get(SERVICE).condition("Ready", "status"), "True");
    assert_mentions(&programmed, &["False Pending"]);
    let statuses = test.status("Gateway", "edge")["listeners"].take();
    assert_mentions(&condition(&statuses[0], "Programmed"), &["True"]);
    assert_mentions(&condition(&statuses[1], "Programmed"), &["False Pending"]);

    test.cloud.set_outage(false);
    test.proxy.refuse(None);
    test.await_gateway("Programmed", "True");
    assert_eq!(test.cloud.ports(ip), ["TCP/18080", "TCP/18443"]);
}

fn each_status_follows_its_service_promptly(test: &mut TestContext) {
    test.open();
    let names = ["a", "b", "c", "d", "e", "f"];
    for name in names {
        test.put("Gateway", name, listeners(&["TCP/18080"]));
        sleep(Duration::from_millis(300));
    }
    for name in names {
        let service = format!("{name}-trimtab");
        eventually(|| {
            test.find("Service", &service)
                .ok_or("no Service".to_owned())
        });
        test.await_reason(&service, "UpToDate");
        let began = Instant::now();
        test.await_status(
            "Gateway",
            name,
            |status| condition(status, "Programmed"),
            "True",
        );
        let delay = began.elapsed();
        assert!(delay < Duration::from_secs(2), "{name} is {delay:?} late");
    }
}

fn a_gateway_shows_warnings_health_and_events(test: &mut TestContext) {
    test.open();
    test.serve_blue();
    test.await_gateway("trimtab.dev/BackendsHealthy", "False NonePassing");
    let annotate = |pairs| test.gateway(json!({"infrastructure": {"annotations": pairs}}));
    annotate(json!({"trimtab.dev/colour": "red"}));
    let warning = test.await_gateway("trimtab.dev/Warnings", "True");
    assert_mentions(&warning, &["trimtab.dev/colour"]);

    annotate(json!({"trimtab.dev/colour": null, "trimtab.dev/scheme": "sideways"}));
    test.await_gateway("Programmed", "False InvalidConfiguration");
    assert_eq!(
        condition(&test.status("Gateway", "edge"), "trimtab.dev/Warnings"),
        ""
    );
    let is_refusal =
        |event: &String| event.starts_with("InvalidConfiguration") && event.contains("sideways");
    eventually_eq(|| test.events("edge").iter().any(is_refusal), true);
    assert_mentions(&test.events("edge")[0], &["UpToDate"]);
}

fn a_class_lists_its_features_and_stays_while_in_use(test: &mut TestContext) {
    test.open();
    let class = |test: &TestContext| test.find("GatewayClass", "trimtab").unwrap_or_default();
    let view = |status: &Value| condition(status, "Accepted");
    test.await_status("GatewayClass", "trimtab", view, "True Accepted");
    let features = class(test)["status"]["supportedFeatures"].take();
    let names: Vec<&str> = items(&features)
        .iter()
        .map(|feature| text(&feature["name"]))
        .collect();
    assert_mentions(
        &names.join(" "),
        &["GatewayStaticAddresses", "TCPRoute UDPRoute"],
    );
    assert!(names.is_sorted(), "{names:?}");
    test.put("GatewayClass", "trimtab", json!({"description": "edited"}));
    eventually_eq(
        || class(test)["status"]["conditions"][0]["observedGeneration"].take(),
        2,
    );

    test.gateway(listeners(&["TCP/18080"]));
    let finalizer = "gateway-exists-finalizer.gateway.networking.k8s.io";
    eventually_eq(
        || class(test)["metadata"]["finalizers"].take(),
        json!([finalizer]),
    );
    test.discard("GatewayClass", "trimtab");
    test.gateway(listeners(&["TCP/18443"]));
    test.await_gateway("Programmed", "True");
    test.discard("Gateway", "edge");
    eventually_eq(|| class(test), Value::Null);
}

fn missing_crds_give_one_line_and_services_go_on(test: &mut TestContext) {
    let definition = format!("{DEFINITIONS}/udproutes.{GROUP}");
    let check = |test: &TestContext| Outcome::of(&mut test.command(&["check", "--enable-gateway"]));
    test.open();
    test.kill();
    test.cluster.kube.delete(&definition);
    eventually_eq(|| test.cluster.kube.get(&definition), None);
    eventually_eq(|| check(test).text.contains("[FAIL] Gateway API"), true);
    test.serve_gateways();
    test.provision(service("web"));
    test.gateway(listeners(&["TCP/18443"]));
    test.assert_at_rest();
    test.define_kinds();
    test.await_gateway("Programmed", "True");
    let log = test.controller().process.log();
    let is_advice = |line: &&str| line.contains("UDPRoute") && line.contains("kubectl apply");
    assert_eq!(log.lines().filter(is_advice).count(), 1, "{log}");
    assert_eq!(test.cloud.ports(test.get(SERVICE).ip()), ["TCP/18443"]);
    check(test).expect(0);
}
