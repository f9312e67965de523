//! A Gateway's TLS listeners.

use trimtab_testkit::gateways::*;
use trimtab_testkit::{Case, Cloud, Value, assert_mentions, cases, eventually_eq, json};

use crate::cloud::{Aws, TestContext, key};

pub fn cases() -> impl Iterator<Item = Case<Aws>> {
    cases![Alone: a_tls_listener_terminates_and_outlasts_refused_edits]
}

/// The listeners TLS/443 and TCP/80, the first with these fields.
fn with_tls_listener(fields: &Value) -> Value {
    let mut spec = listeners(&["TLS/443", "TCP/80"]);
    for (name, value) in fields.as_object().unwrap() {
        spec["listeners"][0][name] = value.clone();
    }
    spec
}

fn a_tls_listener_terminates_and_outlasts_refused_edits(test: &mut TestContext) {
    test.open();
    let certificate = test.cloud.add_certificate("a.example.com");
    let tls = json!({"mode": "Terminate", "options": {key("ssl-cert"): certificate}});
    test.backend("blue", "TCP", "10.1.0.1:8080");
    test.put("TCPRoute", "web", route_to("blue"));
    test.gateway(with_tls_listener(&json!({"tls": tls})));
    test.await_gateway("Programmed", "True");
    let ip = test.get(SERVICE).ip();
    let endpoints = ["tcp-443 10.1.0.1:8080", "tcp-80 10.1.0.1:8080"];
    eventually_eq(|| test.endpoints(), endpoints);
    assert_eq!(test.cloud.ports(ip), ["TCP/80", "TLS/443"]);

    let secret = json!({"tls": {"mode": "Terminate", "certificateRefs": [{"name": "web"}]}});
    let hostname = json!({"tls": tls, "hostname": "a.example.com"});
    let passthrough = json!({"tls": {"mode": "Passthrough"}});
    for (fields, kind, expected) in [
        (secret, "ResolvedRefs", "False InvalidCertificateRef"),
        (hostname, "Accepted", "False UnsupportedValue"),
        (passthrough, "Accepted", "False UnsupportedProtocol"),
    ] {
        test.gateway(with_tls_listener(&fields));
        test.await_gateway("Programmed", "True");
        let status = test.status("Gateway", "edge");
        assert_mentions(&condition(&status["listeners"][0], kind), &[expected]);
        assert_eq!(test.cloud.ports(ip), ["TCP/80", "TLS/443"]);
        assert_eq!(test.endpoints(), endpoints);
    }

    test.gateway(listeners(&["TCP/443", "TCP/80"]));
    test.await_ports(SERVICE, &["TCP/443", "TCP/80"]);
}
