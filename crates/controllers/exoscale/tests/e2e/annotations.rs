//! The vendor's annotations, defaults and limits.

use std::ops::RangeInclusive;

use trimtab_simulator_exoscale::Role;
use trimtab_testkit::{Case, Cloud, Value, assert_mentions, cases, eventually_eq, json, service};

use crate::cloud::{Exoscale, TestContext, text};
use crate::names::{ADD, DELETE, LISTENER_NAME, LOAD_BALANCER_ID, NAME, POOL_ID, key};

pub fn cases() -> impl Iterator<Item = Case<Exoscale>> {
    cases![Shared:
        defaults_and_names_are_the_vendors,
        every_annotation_arrives,
        a_description_comes_and_goes,
        a_description_goes_under_the_vendors_role,
        limits_are_checked_before_any_write,
        eleven_ports_are_invalid_before_any_write,
        a_port_changes_on_a_full_nlb,
        what_has_no_effect_is_named,
        a_hand_made_change_is_repaired,
        a_named_listener_moves_to_another_port,
    ]
}

fn defaults_and_names_are_the_vendors(test: &mut TestContext) {
    let web = test.provision(service("web").ports(&["TCP/80", "UDP/80"]));
    let uid = web.uid();
    let nlb = test.cloud.nlb(web.ip());
    assert_eq!(nlb["name"], format!("k8s-{uid}"));
    assert_eq!(nlb.get("description"), None);

    let listeners = test.cloud.listeners(web.ip());
    assert_eq!(listeners[0]["name"], format!("{uid}-80"));
    assert_eq!(listeners[1]["name"], format!("{uid}-80-udp"));
    assert_eq!(listeners[0]["strategy"], "round-robin");
    let port = web.node_port(0);
    assert_eq!(listeners[0]["target-port"], port);
    let check = json!({"mode": "tcp", "port": port, "interval": 10, "timeout": 5, "retries": 1});
    assert_eq!(listeners[0]["healthcheck"], check);

    assert_eq!(web.annotation(LOAD_BALANCER_ID), nlb["id"].as_str());
    assert_eq!(web.annotation(POOL_ID), Some(&*test.cloud.pool));
    let shown = format!("k8s-{uid} ({})", text(&nlb["id"]));
    assert_eq!(web.condition("LoadBalancer", "message"), shown);
}

fn every_annotation_arrives(test: &mut TestContext) {
    let description = "ü".repeat(220);
    let mut manifest = service("web");
    for (suffix, value) in [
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
    ] {
        manifest = manifest.annotated(&key(suffix), value);
    }
    let ip = test.provision(manifest).ip();
    let nlb = test.cloud.nlb(ip);
    assert_eq!(nlb["name"], "front/../?door");
    assert_eq!(nlb["description"], "the \"shop\"");
    let listener = &nlb["services"][0];
    assert_eq!(listener["name"], "https");
    assert_eq!(listener["strategy"], "maglev-hash");
    assert!(text(&listener["description"]).starts_with(&format!("{description} [trimtab1:")));
    let check = json!({
        "mode": "https",
        "port": 8443,
        "uri": "/ping?a=b",
        "interval": 90,
        "timeout": 7,
        "retries": 3,
    });
    assert_eq!(listener["healthcheck"], check);

    test.cloud.change_nlb(ip, |nlb| {
        nlb["services"][0]["healthcheck"]["tls-sni"] = json!("example.com");
    });
    test.annotate("web", NAME, "back");
    test.annotate("web", &key("service-healthcheck-retries"), "2");
    test.assert_at_rest();
    let nlb = test.cloud.nlb(ip);
    assert_eq!(nlb["name"], "back");
    assert_eq!(nlb["services"][0]["healthcheck"]["tls-sni"], "example.com");
    assert_eq!(nlb["services"][0]["healthcheck"]["retries"], 2);
}

fn a_description_comes_and_goes(test: &mut TestContext) {
    let ip = test.provision(service("web")).ip();
    for description in [Some("x"), None] {
        test.annotate("web", &key("description"), description);
        let stored = || text(&test.cloud.nlb(ip)["description"]).trim().to_owned();
        eventually_eq(stored, description.unwrap_or_default());
    }
    test.assert_at_rest();
    assert_eq!(test.cloud.replies(400), 0);
}

fn a_description_goes_under_the_vendors_role(test: &mut TestContext) {
    test.cloud.set_role(Role::of_vendor());
    a_description_comes_and_goes(test);
    test.remove("web");
    test.assert_nothing_left();
}

fn limits_are_checked_before_any_write(test: &mut TestContext) {
    let faults = [
        ("id", "my-nlb", "a UUID"),
        ("external", "yes", "one of true, false"),
        ("name", &"n".repeat(256), "at most 255"),
        ("service-description", &"d".repeat(221), "at most 220"),
        ("service-strategy", "random", "source-hash, maglev-hash"),
        ("service-healthcheck-port", "70000", "from 1 to 65535"),
        (
            "service-healthcheck-interval",
            "10",
            "unit, from 5s to 300s",
        ),
        ("service-healthcheck-retries", "21", "from 1 to 20"),
    ];
    let mut manifest = service("bad").annotated("trimtab.dev/labels", "team=a.b");
    for (suffix, value, _) in faults {
        manifest = manifest.annotated(&key(suffix), value);
    }
    test.start(&[]);
    test.create(manifest);
    let bad = test.await_reason("bad", "InvalidConfiguration");
    for (suffix, value, allowed) in faults {
        let key_and_value = format!("{}: \"{}", key(suffix), &value[..2]);
        assert_mentions(bad.message(), &[&key_and_value, allowed]);
    }
    assert_mentions(bad.message(), &[r#"trimtab.dev/labels: "a.b""#]);

    test.create(service("slow").annotated(&key("service-healthcheck-timeout"), "11s"));
    let slow = test.await_reason("slow", "InvalidConfiguration");
    assert_mentions(slow.message(), &["\"11s\"", "at most the 10s"]);

    test.create(service("portless").spec("allocateLoadBalancerNodePorts", json!(false)));
    let portless = test.await_reason("portless", "InvalidConfiguration");
    assert_mentions(portless.message(), &["no node port"]);
    assert_eq!(test.cloud.writes(), 0);
}

fn tcp_ports(numbers: RangeInclusive<u16>) -> Value {
    let port = |number| json!({"name": format!("port-{number}"), "port": number});
    numbers.map(port).collect()
}

fn eleven_ports_are_invalid_before_any_write(test: &mut TestContext) {
    test.start(&[]);
    test.create(service("web").spec("ports", tcp_ports(80..=90)));
    let web = test.await_reason("web", "InvalidConfiguration");
    assert_mentions(web.message(), &["spec.ports", "11", "takes 10"]);
    assert_eq!(test.cloud.writes(), 0);
}

fn a_port_changes_on_a_full_nlb(test: &mut TestContext) {
    let web = test.provision(service("web").spec("ports", tcp_ports(80..=89)));
    let writes = test.cloud.writes();
    test.edit("web", json!({"spec": {"ports": tcp_ports(81..=90)}}));
    let expected: Vec<_> = (81..=90).map(|port| format!("TCP/{port}")).collect();
    eventually_eq(|| test.cloud.ports(web.ip()), expected);
    test.await_reason("web", "UpToDate");
    assert_eq!(test.cloud.writes_after(writes), [DELETE, ADD]);
}

fn what_has_no_effect_is_named(test: &mut TestContext) {
    let mut manifest = service("web")
        .ports(&["TCP/80", "TCP/443"])
        .spec("sessionAffinity", json!("ClientIP"))
        .spec("loadBalancerIP", json!("192.0.2.1"))
        .annotated("trimtab.dev/node-selector", "a=b");
    let suffixes = [
        "zone",
        "service-name",
        "sks-cluster-name",
        "service-stratgy",
    ];
    for suffix in suffixes {
        manifest = manifest.annotated(&key(suffix), "x");
    }
    let web = test.provision(manifest);
    for suffix in suffixes {
        assert_mentions(web.warnings(), &[&key(suffix)]);
    }
    let hint = format!("did you mean {}?", key("service-strategy"));
    let others = ["sessionAffinity", "loadBalancerIP", "node-selector", &hint];
    assert_mentions(web.warnings(), &others);
}

fn a_hand_made_change_is_repaired(test: &mut TestContext) {
    let ip = test.provision(service("web")).ip();
    let before = test.cloud.nlb(ip);
    test.cloud.change_nlb(ip, |nlb| {
        nlb["name"] = json!("renamed");
        nlb["services"][0]["strategy"] = json!("source-hash");
        nlb["services"][0]["description"] = json!("the mark is gone");
    });
    test.await_resync();
    eventually_eq(|| test.cloud.nlb(ip), before);
}

fn a_named_listener_moves_to_another_port(test: &mut TestContext) {
    test.provision(service("web").annotated(LISTENER_NAME, "front"));
    test.set_ports("web", &["TCP/81"]);
    test.await_ports("web", &["TCP/81"]);
    assert_eq!(test.cloud.replies(400), 0);
}
