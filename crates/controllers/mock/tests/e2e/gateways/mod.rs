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

fn tcp_and_udp_reach_two_backends_through_one_address(scene: &mut Scene) {
    scene.open();
    scene.await_said(("GatewayClass", "trimtab"), |it| said(it, "Accepted"), "True Accepted");
    scene.gateway(listeners(&["TCP/18080", "UDP/18053"]));
    let pods = [("web", "TCP", [10, 1, 0, 1], 8080), ("dns", "UDP", [10, 1, 0, 2], 5353)];
    for (name, protocol, ip, port) in pods {
        scene.backend(name, protocol, (ip.into(), port));
        scene.put(&format!("{protocol}Route"), name, routes::to(name));
    }
    eventually_eq(|| scene.endpoints(), ["tcp-18080 10.1.0.1:8080", "udp-18053 10.1.0.2:5353"]);
    scene.await_gateway("Programmed", "True Programmed: the load balancer matches");

    // As kube-proxy would, each node port answers for the endpoint that the port's slice names.
    let served = scene.get(SERVICE);
    let mut proxies = Vec::new();
    for (index, port) in items(&served.0["spec"]["ports"]).iter().enumerate() {
        let endpoint = scene
            .endpoints()
            .iter()
            .find_map(|it| Some(it.strip_prefix(port["name"].as_str()?)?.trim().to_owned()))
            .unwrap();
        proxies.extend([1, 2].map(|node| {
            Backend::echo(
                &endpoint,
                (scene.cluster.node_address(node), served.node_port(index)).into(),
            )
            .unwrap()
        }));
    }
    let status = scene.status("Gateway", "edge");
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

    scene.backend("web", "TCP", ([10, 1, 0, 3].into(), 8081));
    eventually_eq(|| scene.endpoints()[0].clone(), "tcp-18080 10.1.0.3:8081");
    eventually(|| {
        Some(scene.get(SERVICE))
            .filter(|it| it.condition("BackendsHealthy", "status") == "True")
            .ok_or("unhealthy".to_owned())
    });
    scene.assert_at_rest();
    let writes = scene.proxy.writes();
    scene.restart();
    scene.await_resync();
    assert_eq!(scene.proxy.writes(), writes);
}

fn allocated_ports_and_ips_outlast_every_edit(scene: &mut Scene) {
    scene.open();
    scene.gateway(listeners(&["TCP/18080"]));
    let first = scene.await_service(|it| !it.ips().is_empty());
    for ports in [&["TCP/18080", "TCP/18443"][..], &["TCP/18080", "UDP/18080"], &["TCP/18080"]] {
        scene.gateway(listeners(ports));
        let now = scene.await_ports(SERVICE, ports);
        assert_eq!(
            (now.node_port(0), &now.0["spec"]["clusterIP"], now.ips()),
            (first.node_port(0), &first.0["spec"]["clusterIP"], first.ips())
        );
        assert!(!ports.contains(&"UDP/18080") || now.node_port(1) == first.node_port(0));
    }
    scene.gateway(listeners(&["TCP/18053", "UDP/18053"]));
    let pair = scene.await_ports(SERVICE, &["TCP/18053", "UDP/18053"]);
    assert_eq!(pair.node_port(0), pair.node_port(1));
    scene.await_gateway("Programmed", "True");
    scene.assert_at_rest();
}

fn listeners_that_cannot_be_carried_are_refused(scene: &mut Scene) {
    scene.open();
    let mut spec = listeners(&["TCP/18080", "HTTP/18081", "TCP/18081", "UDP/18081"]);
    spec["listeners"][0]["allowedRoutes"] = json!({"kinds": [{"kind": "HTTPRoute"}]});
    scene.gateway(spec);
    scene.await_gateway("Accepted", "True ListenersNotValid");
    let (before, status) =
        (scene.await_ports(SERVICE, &["TCP/18080", "UDP/18081"]), scene.status("Gateway", "edge"));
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

    scene.backend("dns", "UDP", ([10, 1, 0, 2].into(), 5353));
    scene.put("UDPRoute", "dns", routes::to("dns"));
    eventually_eq(|| scene.endpoints().len(), 1);
    scene.gateway(listeners(&["HTTP/18081"]));
    scene.await_gateway("Accepted", "False ListenersNotValid");
    assert_eq!(scene.endpoints(), ["udp-18081 10.1.0.2:5353"]);
    let mut spec = listeners(&["TCP/18080"]);
    spec["addresses"] = json!([{"type": "Hostname", "value": "example.com"}]);
    scene.gateway(spec);
    scene.await_gateway("Accepted", "False UnsupportedAddress");
    assert_eq!(scene.get(SERVICE).0["spec"], before.0["spec"]);

    scene.gateway(json!({"addresses": [{"type": "NamedAddress", "value": "front"}]}));
    scene.await_gateway("Programmed", "False DependencyNotReady: trimtab.dev/address");
    let (_, ip) = scene.cloud.add_address("front");
    eventually_eq(|| scene.status("Gateway", "edge")["addresses"][0]["value"].clone(), json!(ip));
}

fn a_service_of_that_name_is_a_conflict(scene: &mut Scene) {
    scene.open();
    let theirs =
        scene.create(service(SERVICE).spec("loadBalancerClass", json!("example.com/foreign")));
    scene.gateway(listeners(&["TCP/18443"]));
    assert_mentions(&scene.await_gateway("Programmed", "False Conflict"), &[SERVICE]);
    assert_eq!(scene.get(SERVICE).0, theirs.0);
    scene.delete(SERVICE);
    scene.await_gateway("Programmed", "True");

    // One that the cache has not seen yet is as safe.
    scene.proxy.freeze_watches(Some("/services"));
    let unseen = scene
        .create(service("late-trimtab").spec("loadBalancerClass", json!("example.com/foreign")));
    let mut spec = listeners(&["TCP/18443"]);
    spec["gatewayClassName"] = json!("trimtab");
    scene.put("Gateway", "late", spec);
    eventually_eq(
        || scene.proxy.writes().iter().filter(|it| it.contains("late-trimtab")).count() > 1,
        true,
    );
    assert_eq!(scene.get("late-trimtab").0, unseen.0);
}

fn the_service_goes_only_with_its_gateway(scene: &mut Scene) {
    scene.open();
    scene.backend("web", "TCP", ([10, 1, 0, 1].into(), 8080));
    scene.put("TCPRoute", "web", routes::to("web"));
    scene.put("GatewayClass", "other", json!({"controllerName": "example.com/other"}));
    let is_gone = |scene: &Scene| {
        scene.cluster.kube.get(&scene.path(SERVICE)).is_none() && scene.endpoints().is_empty()
    };
    for is_deleted in [false, true] {
        scene.gateway(listeners(&["TCP/18080"]));
        let ip = scene.await_service(|it| !it.ips().is_empty()).ip();
        eventually_eq(|| scene.endpoints().len(), 1);
        scene.put("Gateway", "edge", json!({"gatewayClassName": "misspelt"}));
        scene.assert_at_rest();
        assert_eq!(scene.get(SERVICE).ips(), [ip]);
        if is_deleted {
            scene.cluster.kube.delete(&scene.at("Gateway", "edge"));
        } else {
            scene.put("Gateway", "edge", json!({"gatewayClassName": "other"}));
        }
        eventually_eq(|| is_gone(scene), true);
        scene.assert_nothing_left();
    }
}

fn missing_crds_give_one_line_and_services_go_on(scene: &mut Scene) {
    let definition = format!("{DEFINITIONS}/udproutes.{GROUP}");
    scene.open();
    scene.kill();
    scene.cluster.kube.delete(&definition);
    eventually_eq(|| scene.cluster.kube.get(&definition).is_none(), true);
    eventually_eq(
        || {
            Outcome::of(&mut scene.command(&["check", "--enable-gateway"]))
                .text
                .contains("[FAIL] Gateway API")
        },
        true,
    );
    scene.restart();
    scene.provision(service("web"));
    scene.gateway(listeners(&["TCP/18443"]));
    scene.assert_at_rest();
    scene.define_kinds();
    scene.await_gateway("Programmed", "True");
    let log = scene.controller().process.log();
    assert_eq!(
        log.lines()
            .filter(|line| line.contains("UDPRoute") && line.contains("kubectl apply"))
            .count(),
        1,
        "{log}"
    );
    assert_eq!(scene.cloud.ports(scene.get(SERVICE).ip()), ["TCP/18443"]);
    Outcome::of(&mut scene.command(&["check", "--enable-gateway"])).expect(0);
}
