//! Gateways. Every case runs alone, since a controller serves all Gateways of its cloud.

mod fixture;
mod metadata;
mod routes;

use std::net::SocketAddr;

use trimtab_testkit::echo::{Backend, ask_tcp, ask_udp};
use trimtab_testkit::{
    Case, Cloud, Outcome, Value, assert_mentions, cases, eventually, eventually_eq, json, service,
};

use self::fixture::*;
use crate::cloud::Mock;

pub fn cases() -> impl Iterator<Item = Case<Mock>> {
    cases![Alone:
        tcp_and_udp_reach_two_backends_through_one_address,
        allocated_ports_and_ips_outlast_every_edit,
        listeners_that_cannot_be_carried_are_refused,
        a_service_of_that_name_is_a_conflict,
        the_service_goes_only_with_its_gateway,
        missing_crds_give_one_line_and_services_go_on,
    ]
    .chain(metadata::cases())
    .chain(routes::cases())
}

fn tcp_and_udp_reach_two_backends_through_one_address(test: &mut TestContext) {
    test.open();
    test.await_said(
        ("GatewayClass", "trimtab"),
        |it| said(it, "Accepted"),
        "True Accepted",
    );
    test.gateway(listeners(&["TCP/18080", "UDP/18053"]));
    let pods = [
        ("web", "TCP", [10, 1, 0, 1], 8080),
        ("dns", "UDP", [10, 1, 0, 2], 5353),
    ];
    for (name, protocol, ip, port) in pods {
        test.backend(name, protocol, (ip.into(), port));
        test.put(&format!("{protocol}Route"), name, routes::to(name));
    }
    eventually_eq(
        || test.endpoints(),
        ["tcp-18080 10.1.0.1:8080", "udp-18053 10.1.0.2:5353"],
    );
    test.await_gateway("Programmed", "True Programmed: the load balancer matches");

    // As kube-proxy would, each node port answers for the endpoint that the port's slice names.
    let served = test.get(SERVICE);
    let mut proxies = Vec::new();
    for (index, port) in items(&served.0["spec"]["ports"]).iter().enumerate() {
        let endpoint = test
            .endpoints()
            .iter()
            .find_map(|it| Some(it.strip_prefix(port["name"].as_str()?)?.trim().to_owned()))
            .unwrap();
        proxies.extend([1, 2].map(|node| {
            Backend::echo(
                &endpoint,
                (test.cluster.node_address(node), served.node_port(index)).into(),
            )
            .unwrap()
        }));
    }
    let status = test.status("Gateway", "edge");
    assert_eq!(
        (&status["addresses"], served.0["spec"].get("selector")),
        (&json!([{"type": "IPAddress", "value": served.ip()}]), None)
    );
    eventually_eq(
        || ask_tcp(SocketAddr::new(served.ip(), 18080), "hello").unwrap_or_default(),
        "10.1.0.1:8080: hello",
    );
    eventually_eq(
        || ask_udp(SocketAddr::new(served.ip(), 18053), "hello").unwrap_or_default(),
        "10.1.0.2:5353: hello",
    );
    assert_eq!(
        items(&status["listeners"])
            .iter()
            .map(|it| it["attachedRoutes"].clone())
            .collect::<Value>(),
        json!([1, 1])
    );

    test.backend("web", "TCP", ([10, 1, 0, 3].into(), 8081));
    eventually_eq(|| test.endpoints()[0].clone(), "tcp-18080 10.1.0.3:8081");
    eventually(|| {
        Some(test.get(SERVICE))
            .filter(|it| it.condition("BackendsHealthy", "status") == "True")
            .ok_or("unhealthy".to_owned())
    });
    test.assert_at_rest();
    let writes = test.proxy.writes();
    test.restart();
    test.await_resync();
    assert_eq!(test.proxy.writes(), writes);
}

fn allocated_ports_and_ips_outlast_every_edit(test: &mut TestContext) {
    test.open();
    test.gateway(listeners(&["TCP/18080"]));
    let first = test.await_service(|it| !it.ips().is_empty());
    for ports in [
        &["TCP/18080", "TCP/18443"][..],
        &["TCP/18080", "UDP/18080"],
        &["TCP/18080"],
    ] {
        test.gateway(listeners(ports));
        let now = test.await_ports(SERVICE, ports);
        assert_eq!(
            (now.node_port(0), &now.0["spec"]["clusterIP"], now.ips()),
            (
                first.node_port(0),
                &first.0["spec"]["clusterIP"],
                first.ips()
            )
        );
        assert!(!ports.contains(&"UDP/18080") || now.node_port(1) == first.node_port(0));
    }
    test.gateway(listeners(&["TCP/18053", "UDP/18053"]));
    let pair = test.await_ports(SERVICE, &["TCP/18053", "UDP/18053"]);
    assert_eq!(pair.node_port(0), pair.node_port(1));
    test.await_gateway("Programmed", "True");
    test.assert_at_rest();
}

fn listeners_that_cannot_be_carried_are_refused(test: &mut TestContext) {
    test.open();
    let mut spec = listeners(&["TCP/18080", "HTTP/18081", "TCP/18081", "UDP/18081"]);
    spec["listeners"][0]["allowedRoutes"] = json!({"kinds": [{"kind": "HTTPRoute"}]});
    test.gateway(spec);
    test.await_gateway("Accepted", "True ListenersNotValid");
    let (before, status) = (
        test.await_ports(SERVICE, &["TCP/18080", "UDP/18081"]),
        test.status("Gateway", "edge"),
    );
    for (index, condition, expected) in [
        (0, "ResolvedRefs", "False InvalidRouteKinds"),
        (1, "Accepted", "False UnsupportedProtocol"),
        (2, "Conflicted", "True ProtocolConflict"),
        (2, "Programmed", "False Invalid"),
        (3, "Conflicted", "False NoConflicts"),
    ] {
        assert_mentions(&said(&status["listeners"][index], condition), &[expected]);
    }
    assert_eq!(
        status["listeners"][3]["supportedKinds"],
        json!([{"group": GROUP, "kind": "UDPRoute"}])
    );

    test.backend("dns", "UDP", ([10, 1, 0, 2].into(), 5353));
    test.put("UDPRoute", "dns", routes::to("dns"));
    eventually_eq(|| test.endpoints().len(), 1);
    test.gateway(listeners(&["HTTP/18081"]));
    test.await_gateway("Accepted", "False ListenersNotValid");
    assert_eq!(test.endpoints(), ["udp-18081 10.1.0.2:5353"]);
    let mut spec = listeners(&["TCP/18080"]);
    spec["addresses"] = json!([{"type": "Hostname", "value": "example.com"}]);
    test.gateway(spec);
    test.await_gateway("Accepted", "False UnsupportedAddress");
    assert_eq!(test.get(SERVICE).0["spec"], before.0["spec"]);

    test.gateway(json!({"addresses": [{"type": "NamedAddress", "value": "front"}]}));
    test.await_gateway(
        "Programmed",
        "False DependencyNotReady: trimtab.dev/address",
    );
    let (_, ip) = test.cloud.add_address("front");
    eventually_eq(
        || test.status("Gateway", "edge")["addresses"][0]["value"].clone(),
        json!(ip),
    );
}

fn a_service_of_that_name_is_a_conflict(test: &mut TestContext) {
    test.open();
    let theirs =
        test.create(service(SERVICE).spec("loadBalancerClass", json!("example.com/foreign")));
    test.gateway(listeners(&["TCP/18443"]));
    assert_mentions(
        &test.await_gateway("Programmed", "False Conflict"),
        &[SERVICE],
    );
    assert_eq!(test.get(SERVICE).0, theirs.0);
    test.delete(SERVICE);
    test.await_gateway("Programmed", "True");

    // One that the cache has not seen yet is as safe.
    test.proxy.freeze_watches(Some("/services"));
    let unseen = test
        .create(service("late-trimtab").spec("loadBalancerClass", json!("example.com/foreign")));
    let mut spec = listeners(&["TCP/18443"]);
    spec["gatewayClassName"] = json!("trimtab");
    test.put("Gateway", "late", spec);
    eventually_eq(
        || {
            test.proxy
                .writes()
                .iter()
                .filter(|it| it.contains("late-trimtab"))
                .count()
                > 1
        },
        true,
    );
    assert_eq!(test.get("late-trimtab").0, unseen.0);
}

fn the_service_goes_only_with_its_gateway(test: &mut TestContext) {
    test.open();
    test.backend("web", "TCP", ([10, 1, 0, 1].into(), 8080));
    test.put("TCPRoute", "web", routes::to("web"));
    test.put(
        "GatewayClass",
        "other",
        json!({"controllerName": "example.com/other"}),
    );
    let is_gone = |test: &TestContext| {
        test.cluster.kube.get(&test.path(SERVICE)).is_none() && test.endpoints().is_empty()
    };
    for is_deleted in [false, true] {
        test.gateway(listeners(&["TCP/18080"]));
        let ip = test.await_service(|it| !it.ips().is_empty()).ip();
        eventually_eq(|| test.endpoints().len(), 1);
        test.put("Gateway", "edge", json!({"gatewayClassName": "misspelt"}));
        test.assert_at_rest();
        assert_eq!(test.get(SERVICE).ips(), [ip]);
        if is_deleted {
            test.cluster.kube.delete(&test.at("Gateway", "edge"));
        } else {
            test.put("Gateway", "edge", json!({"gatewayClassName": "other"}));
        }
        eventually_eq(|| is_gone(test), true);
        test.assert_nothing_left();
    }
}

fn missing_crds_give_one_line_and_services_go_on(test: &mut TestContext) {
    let definition = format!("{DEFINITIONS}/udproutes.{GROUP}");
    test.open();
    test.kill();
    test.cluster.kube.delete(&definition);
    eventually_eq(|| test.cluster.kube.get(&definition).is_none(), true);
    eventually_eq(
        || {
            Outcome::of(&mut test.command(&["check", "--enable-gateway"]))
                .text
                .contains("[FAIL] Gateway API")
        },
        true,
    );
    test.restart();
    test.provision(service("web"));
    test.gateway(listeners(&["TCP/18443"]));
    test.assert_at_rest();
    test.define_kinds();
    test.await_gateway("Programmed", "True");
    let log = test.controller().process.log();
    assert_eq!(
        log.lines()
            .filter(|line| line.contains("UDPRoute") && line.contains("kubectl apply"))
            .count(),
        1,
        "{log}"
    );
    assert_eq!(test.cloud.ports(test.get(SERVICE).ip()), ["TCP/18443"]);
    Outcome::of(&mut test.command(&["check", "--enable-gateway"])).expect(0);
}
