//! Protocols, TLS, health checks and the attributes of ports.

use trimtab_simulator_aws::Service::{Acm, Elb};
use trimtab_simulator_aws::{items, text};
use trimtab_testkit::{Case, Cloud, Value, assert_mentions, cases, eventually_eq, json, service};

use crate::cloud::{Aws, TestContext, key};

pub fn cases() -> impl Iterator<Item = Case<Aws>> {
    cases![Shared:
        tcp_and_udp_on_one_port_share_a_listener,
        default_checks_suit_the_port_and_annotations_win,
        tls_comes_changes_and_goes,
        attributes_reach_the_right_port,
    ]
}

fn check(group: &Value) -> [&str; 3] {
    ["HealthCheckProtocol", "HealthCheckPort", "HealthCheckPath"].map(|field| text(&group[field]))
}

fn tcp_and_udp_on_one_port_share_a_listener(test: &mut TestContext) {
    let ip = test
        .provision(service("dns").ports(&["TCP/53", "UDP/53"]))
        .ip();
    let protocols = |all: Vec<Value>| Vec::from_iter(all.iter().map(|it| it["Protocol"].clone()));
    assert_eq!(
        protocols([test.cloud.listeners(ip), test.cloud.groups(ip)].concat()),
        ["TCP_UDP"; 2]
    );

    // An edit, unlike a create, gives the second port a node port of its own.
    test.provision(service("late").ports(&["TCP/53"]));
    test.set_ports("late", &["TCP/53", "UDP/53"]);
    assert_mentions(
        test.await_reason("late", "InvalidConfiguration").message(),
        &["TCP/53 and UDP/53", "one nodePort"],
    );
}

fn default_checks_suit_the_port_and_annotations_win(test: &mut TestContext) {
    let ip = test
        .provision(service("web").ports(&["UDP/53", "TCP/80"]))
        .ip();
    let groups = test.cloud.groups(ip);
    assert_eq!(
        [check(&groups[0]), check(&groups[1])],
        [["HTTP", "10256", "/healthz"], ["TCP", "traffic-port", ""]]
    );
    let node_rules = test.cloud.rules(&test.cloud.network.node_group);
    assert!(
        node_rules.len() == 1 && node_rules[0].starts_with("-1/"),
        "{node_rules:?}"
    );

    test.edit("web", json!({"spec": {"externalTrafficPolicy": "Local"}}));
    let port = test.get("web").health_check_node_port().to_string();
    let second = |test: &TestContext| check(&test.cloud.groups(ip)[1]).map(str::to_owned);
    eventually_eq(|| second(test), ["HTTP", port.as_str(), "/healthz"]);

    let annotations = json!({key("healthcheck-protocol"): "https", key("healthcheck-port"): "8443", key("healthcheck-path"): "/up?a=1&b=2", key("healthcheck-interval"): "5"});
    test.edit("web", json!({"metadata": {"annotations": annotations}}));
    eventually_eq(|| second(test), ["HTTPS", "8443", "/up?a=1&b=2"]);
    test.assert_at_rest();
}

fn tls_comes_changes_and_goes(test: &mut TestContext) {
    let [first, second] = ["a.example.com", "b.example.com"].map(|name| {
        text(
            &test
                .cloud
                .call(Acm, "RequestCertificate", json!({"DomainName": name}))["CertificateArn"],
        )
        .to_owned()
    });
    let manifest = service("web")
        .ports(&["TCP/80", "TCP/443"])
        .annotated(&key("ssl-cert"), &format!("{first}, {second}"))
        .annotated(&key("ssl-ports"), "tcp-443")
        .annotated(&key("alpn-policy"), "http2preferred");
    let web = test.provision(manifest);
    let (ip, listener) = (web.ip(), test.cloud.listeners(web.ip()).remove(1));
    assert_eq!(test.cloud.ports(ip), ["TCP/80", "TLS/443"]);
    assert_eq!(listener["AlpnPolicy"], json!(["HTTP2Preferred"]));
    assert_mentions(web.condition("TLSListeners", "message"), &["TLS/443"]);
    let certificates = |test: &TestContext| {
        let all = test.cloud.call(
            Elb,
            "DescribeListenerCertificates",
            json!({"ListenerArn": listener["ListenerArn"]}),
        );
        Vec::from_iter(
            items(&all["Certificates"])
                .iter()
                .map(|it| text(&it["CertificateArn"]).to_owned()),
        )
    };
    assert_eq!(certificates(test), [second.as_str(), first.as_str()]);
    test.assert_at_rest();

    test.annotate("web", &key("ssl-cert"), first.as_str());
    eventually_eq(|| certificates(test), [first.as_str()]);
    test.edit("web", json!({"metadata": {"annotations": null}}));
    test.await_ports("web", &["TCP/443", "TCP/80"]);
    assert_eq!(test.cloud.api.count("DeleteListener"), 0);
}

fn attributes_reach_the_right_port(test: &mut TestContext) {
    let manifest = service("web")
        .ports(&["TCP/80", "TCP/443"])
        .annotated(&key("scheme"), "internal")
        .annotated(
            &key("target-group-attributes"),
            "preserve_client_ip.enabled=false",
        )
        .annotated(
            &key("target-group-attributes.443"),
            "deregistration_delay.timeout_seconds=30",
        )
        .annotated(&key("proxy-protocol-per-target-group"), "80")
        .annotated(
            &key("listener-attributes.TCP-443"),
            "tcp.idle_timeout.seconds=600",
        );
    let ip = test.provision(manifest).ip();
    let of_group = |group: &Value| {
        let all = test.cloud.attributes("TargetGroup", group);
        [
            "preserve_client_ip.enabled",
            "deregistration_delay.timeout_seconds",
            "proxy_protocol_v2.enabled",
        ]
        .map(|key| all[key].clone())
    };
    let groups = test.cloud.groups(ip);
    assert_eq!(
        [of_group(&groups[0]), of_group(&groups[1])],
        [["false", "300", "true"], ["false", "30", "false"]]
    );
    assert_eq!(
        test.cloud
            .attributes("Listener", &test.cloud.listeners(ip)[1])["tcp.idle_timeout.seconds"],
        "600"
    );
    test.assert_at_rest();
}
