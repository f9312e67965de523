//! Health checks, and what a Service says when they fail.

use std::net::IpAddr;

use trimtab_testkit::{Case, Cloud, Service, Value, assert_mentions, cases, json, service};

use crate::cloud::{Exoscale, TestContext};
use crate::names::{UPDATE, key};

pub fn cases() -> impl Iterator<Item = Case<Exoscale>> {
    cases![Shared:
        http_becomes_tcp_without_its_uri,
        local_is_checked_over_http,
        udp_is_checked_on_a_port_that_answers,
        udp_without_kube_proxy_names_it_and_the_annotation,
        failing_members_point_at_the_security_group,
    ]
}

fn first_check(test: &TestContext, ip: IpAddr) -> Value {
    test.cloud.listeners(ip)[0]["healthcheck"].clone()
}

#[track_caller]
fn await_health(test: &TestContext, name: &str, status: &str) -> Service {
    test.await_that(name, |service| {
        service.condition("BackendsHealthy", "status") == status
    })
}

fn http_becomes_tcp_without_its_uri(test: &mut TestContext) {
    let mode = key("service-healthcheck-mode");
    let uri = key("service-healthcheck-uri");
    let manifest = service("web").annotated(&mode, "http");
    let ip = test.provision(manifest.annotated(&uri, "/up")).ip();
    let writes = test.cloud.writes();
    test.annotate("web", &mode, "tcp");
    test.assert_at_rest();
    assert_eq!(test.cloud.writes_after(writes), [UPDATE]);
    assert_eq!(first_check(test, ip).get("uri"), None);
    assert_mentions(test.get("web").warnings(), &[&uri]);
}

fn local_is_checked_over_http(test: &mut TestContext) {
    let web = test.provision(service("web").spec("externalTrafficPolicy", json!("Local")));
    let check = first_check(test, web.ip());
    assert_eq!(check["mode"], "http");
    assert_eq!(check["uri"], "/healthz");
    assert_eq!(check["port"], web.health_check_node_port());
}

fn udp_is_checked_on_a_port_that_answers(test: &mut TestContext) {
    let ip = test.provision(service("dns").ports(&["UDP/53"])).ip();
    let check = first_check(test, ip);
    assert_eq!(check["port"], 10256);
    assert_eq!(check["uri"], "/healthz");

    test.set_ports("dns", &["UDP/53", "TCP/80"]);
    let dns = test.await_ports("dns", &["TCP/80", "UDP/53"]);
    let check = first_check(test, ip);
    assert_eq!(check["port"], dns.node_port(1));
    assert_eq!(check["mode"], "tcp");
}

fn udp_without_kube_proxy_names_it_and_the_annotation(test: &mut TestContext) {
    let port = key("service-healthcheck-port");
    test.cloud.with(|account| account.has_kube_proxy = false);
    test.provision(service("dns").ports(&["UDP/53"]));
    let dns = await_health(test, "dns", "False");
    let message = dns.condition("BackendsHealthy", "message");
    assert_mentions(message, &["10256", "kube-proxy", &port]);

    test.annotate("dns", &port, "30053");
    await_health(test, "dns", "True");
}

fn failing_members_point_at_the_security_group(test: &mut TestContext) {
    let port = test.provision(service("web")).node_port(0).to_string();
    await_health(test, "web", "True");
    test.cloud.with(|account| account.admits_checks = false);
    test.await_resync();
    let web = await_health(test, "web", "False");
    let message = web.condition("BackendsHealthy", "message");
    assert_mentions(message, &["public-nlb-healthcheck-sources", &port]);
    assert_eq!(web.condition("Ready", "status"), "True");
}
