//! The vendor's annotations, defaults and names.

use trimtab_simulator_exoscale::VENDOR_ROLE;
use trimtab_testkit::{Case, Cloud, assert_mentions, cases, eventually_eq, json, service};

use crate::cloud::{Exoscale, ID, NAME, POOL_ID, TestContext, key, text};

pub fn cases() -> impl Iterator<Item = Case<Exoscale>> {
    cases![Shared:
        defaults_and_names_are_the_vendors,
        every_annotation_arrives,
        a_description_comes_and_goes,
        a_description_goes_under_the_vendors_role,
        http_becomes_tcp_without_its_uri,
        local_is_checked_over_http,
        udp_is_checked_on_a_port_that_answers,
        limits_are_checked_before_any_write,
        what_has_no_effect_is_named,
        a_hand_made_change_is_repaired,
        failing_members_point_at_the_security_group,
        a_named_listener_moves_to_another_port,
    ]
}

fn defaults_and_names_are_the_vendors(test: &mut TestContext) {
    let web = test.provision(service("web").ports(&["TCP/80", "UDP/80"]));
    let (nlb, listeners, uid) = (
        test.cloud.nlb(web.ip()),
        test.cloud.listeners(web.ip()),
        web.uid(),
    );
    assert_eq!(
        (text(&nlb["name"]), nlb.get("description")),
        (format!("k8s-{uid}"), None)
    );
    assert_eq!(
        [&listeners[0]["name"], &listeners[1]["name"]],
        [&format!("{uid}-80"), &format!("{uid}-80-udp")]
    );
    let check = json!({"mode": "tcp", "port": web.node_port(0), "interval": 10, "timeout": 5, "retries": 1});
    assert_eq!(
        (&listeners[0]["healthcheck"], &listeners[0]["strategy"]),
        (&check, &json!("round-robin"))
    );
    assert_eq!(listeners[0]["target-port"], web.node_port(0));
    assert_eq!(
        (web.annotation(ID), web.annotation(POOL_ID)),
        (nlb["id"].as_str(), Some(&*test.cloud.pool))
    );
    assert_eq!(
        web.condition("LoadBalancer", "message"),
        format!("k8s-{uid} ({})", text(&nlb["id"]))
    );
}

fn every_annotation_arrives(test: &mut TestContext) {
    let description = "ü".repeat(220);
    let annotations = [
        ("name", "front/../?door"),
        ("description", "the \"shop\""),
        ("service-name", "https"),
        ("service-description", &description),
        ("service-strategy", " Maglev-Hash\r\n"),
        ("service-healthcheck-mode", "HTTPS"),
        ("service-healthcheck-port", "8443"),
        ("service-healthcheck-uri", "/ping?a=b"),
        ("service-healthcheck-interval", "1m30s"),
        ("service-healthcheck-timeout", "7.5s"),
        ("service-healthcheck-retries", "3"),
    ];
    let ip = test
        .provision(
            annotations
                .iter()
                .fold(service("web"), |it, (k, v)| it.annotated(&key(k), v)),
        )
        .ip();
    let (nlb, listener) = (test.cloud.nlb(ip), &test.cloud.listeners(ip)[0]);
    assert_eq!(
        [&nlb["name"], &nlb["description"]],
        ["front/../?door", "the \"shop\""]
    );
    assert_eq!(
        [&listener["name"], &listener["strategy"]],
        ["https", "maglev-hash"]
    );
    assert!(text(&listener["description"]).starts_with(&format!("{description} [trimtab1:")));
    let check = json!({"mode": "https", "port": 8443, "uri": "/ping?a=b", "interval": 90, "timeout": 7, "retries": 3});
    assert_eq!(listener["healthcheck"], check);

    test.cloud.change_nlb(ip, |nlb| {
        nlb["services"][0]["healthcheck"]["tls-sni"] = json!("example.com")
    });
    test.annotate("web", NAME, "back");
    test.annotate("web", &key("service-healthcheck-retries"), "2");
    test.assert_at_rest();
    let check = &test.cloud.listeners(ip)[0]["healthcheck"];
    assert_eq!(
        [
            &test.cloud.nlb(ip)["name"],
            &check["tls-sni"],
            &check["retries"]
        ],
        [&json!("back"), &json!("example.com"), &json!(2)]
    );
}

fn a_description_comes_and_goes(test: &mut TestContext) {
    let ip = test.provision(service("web")).ip();
    for description in [Some("x"), None] {
        test.annotate("web", &key("description"), description);
        eventually_eq(
            || text(&test.cloud.nlb(ip)["description"]).trim().to_owned(),
            description.unwrap_or(""),
        );
    }
    test.assert_at_rest();
    assert!(test.cloud.api.calls().iter().all(|call| call.status != 400));
}

fn a_description_goes_under_the_vendors_role(test: &mut TestContext) {
    test.cloud
        .api
        .with(|account| account.role = Some(VENDOR_ROLE));
    a_description_comes_and_goes(test);
    test.remove("web");
    test.assert_nothing_left();
}

fn http_becomes_tcp_without_its_uri(test: &mut TestContext) {
    let (mode, uri) = (
        key("service-healthcheck-mode"),
        key("service-healthcheck-uri"),
    );
    let ip = test
        .provision(
            service("web")
                .annotated(&mode, "http")
                .annotated(&uri, "/up"),
        )
        .ip();
    let writes = test.cloud.writes();
    test.annotate("web", &mode, "tcp");
    test.assert_at_rest();
    assert_eq!(
        test.cloud.api.writes()[writes..],
        ["update-load-balancer-service"]
    );
    assert_eq!(test.cloud.listeners(ip)[0]["healthcheck"].get("uri"), None);
    assert_mentions(test.get("web").warnings(), &[&uri]);
}

fn local_is_checked_over_http(test: &mut TestContext) {
    let web = test.provision(service("web").spec("externalTrafficPolicy", json!("Local")));
    let check = &test.cloud.listeners(web.ip())[0]["healthcheck"];
    assert_eq!([&check["mode"], &check["uri"]], ["http", "/healthz"]);
    assert_eq!(check["port"], web.health_check_node_port());
}

fn udp_is_checked_on_a_port_that_answers(test: &mut TestContext) {
    let ip = test.provision(service("dns").ports(&["UDP/53"])).ip();
    let check = |test: &TestContext| test.cloud.listeners(ip)[0]["healthcheck"].clone();
    assert_eq!(
        [&check(test)["port"], &check(test)["uri"]],
        [&json!(10256), &json!("/healthz")]
    );
    test.set_ports("dns", &["UDP/53", "TCP/80"]);
    let dns = test.await_ports("dns", &["TCP/80", "UDP/53"]);
    assert_eq!(
        [&check(test)["port"], &check(test)["mode"]],
        [&json!(dns.node_port(1)), &json!("tcp")]
    );
}

fn limits_are_checked_before_any_write(test: &mut TestContext) {
    test.start(&[]);
    let bad = [
        ("id", "my-nlb", "a UUID"),
        ("external", "yes", "one of true, false"),
        ("name", &"n".repeat(256), "at most 255"),
        ("service-description", &"d".repeat(221), "at most 220"),
        (
            "service-strategy",
            "random",
            "round-robin, source-hash, maglev-hash",
        ),
        ("service-healthcheck-port", "70000", "from 1 to 65535"),
        (
            "service-healthcheck-interval",
            "10",
            "with its unit, from 5s to 300s",
        ),
        ("service-healthcheck-retries", "21", "from 1 to 20"),
    ];
    let manifest = bad.iter().fold(service("bad"), |it, (suffix, value, _)| {
        it.annotated(&key(suffix), value)
    });
    test.create(manifest.annotated("trimtab.dev/labels", "team=a.b"));
    let message = test
        .await_reason("bad", "InvalidConfiguration")
        .message()
        .to_owned();
    for (suffix, value, allowed) in bad {
        assert_mentions(
            &message,
            &[&format!("{}: \"{}", key(suffix), &value[..2]), allowed],
        );
    }
    assert_mentions(&message, &[r#"trimtab.dev/labels: "a.b""#]);

    test.create(service("slow").annotated(&key("service-healthcheck-timeout"), "11s"));
    assert_mentions(
        test.await_reason("slow", "InvalidConfiguration").message(),
        &["\"11s\"", "at most the 10s"],
    );
    test.create(service("portless").spec("allocateLoadBalancerNodePorts", json!(false)));
    assert_mentions(
        test.await_reason("portless", "InvalidConfiguration")
            .message(),
        &["no node port"],
    );
    assert_eq!(test.cloud.writes(), 0);
}

fn what_has_no_effect_is_named(test: &mut TestContext) {
    let web = service("web")
        .ports(&["TCP/80", "TCP/443"])
        .spec("sessionAffinity", json!("ClientIP"));
    let web = web
        .spec("loadBalancerIP", json!("192.0.2.1"))
        .annotated("trimtab.dev/node-selector", "a=b");
    let keys = [
        "zone",
        "service-name",
        "sks-cluster-name",
        "service-stratgy",
    ]
    .map(key);
    let web = test.provision(keys.iter().fold(web, |it, key| it.annotated(key, "x")));
    assert_mentions(web.warnings(), &keys.each_ref().map(String::as_str));
    let hint = format!("did you mean {}?", key("service-strategy"));
    assert_mentions(
        web.warnings(),
        &["sessionAffinity", "loadBalancerIP", "node-selector", &hint],
    );
}

fn a_hand_made_change_is_repaired(test: &mut TestContext) {
    let ip = test.provision(service("web")).ip();
    let before = test.cloud.nlb(ip);
    test.cloud.change_nlb(ip, |nlb| {
        nlb["name"] = json!("renamed");
        nlb["services"][0]["strategy"] = json!("source-hash");
        nlb["services"][0]["description"] = json!("the mark is gone");
    });
    eventually_eq(|| test.cloud.nlb(ip), before);
}

fn failing_members_point_at_the_security_group(test: &mut TestContext) {
    let before = test.provision(service("web"));
    test.await_that("web", |web| {
        web.condition("BackendsHealthy", "status") == "True"
    });
    test.cloud.api.with(|account| account.members_pass = false);
    let web = test.await_that("web", |web| {
        web.condition("BackendsHealthy", "status") == "False"
    });
    let port = before.node_port(0).to_string();
    assert_mentions(
        web.condition("BackendsHealthy", "message"),
        &["public-nlb-healthcheck-sources", &port],
    );
    assert_eq!(web.condition("Ready", "status"), "True");
}

fn a_named_listener_moves_to_another_port(test: &mut TestContext) {
    test.provision(service("web").annotated(&key("service-name"), "front"));
    test.set_ports("web", &["TCP/81"]);
    test.await_ports("web", &["TCP/81"]);
    assert!(test.cloud.api.calls().iter().all(|call| call.status != 400));
}
