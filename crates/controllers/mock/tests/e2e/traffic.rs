//! Real packets through the mock.

use std::collections::BTreeSet;
use std::net::TcpListener;

use trimtab_testkit::echo::{Backend, ask_tcp, ask_udp};
use trimtab_testkit::{
    Case, Cloud, TestContext, assert_mentions, cases, eventually_eq, json, service,
};

use crate::cloud::Mock;
use crate::support::{await_answers, backend};

pub fn cases() -> impl Iterator<Item = Case<Mock>> {
    cases![Shared:
        tcp_and_udp_reach_every_node,
        a_node_that_fails_its_check_gets_nothing,
        under_local_only_nodes_with_a_pod_get_traffic,
        source_ranges_keep_others_out,
        ipv6_is_forwarded,
        client_affinity_keeps_one_node,
        a_port_that_cannot_be_bound_is_a_cloud_error,
    ]
    .chain(cases![Alone: a_node_selector_narrows_the_backends])
}

fn tcp_and_udp_reach_every_node(test: &mut TestContext<Mock>) {
    let web = test.provision(service("web").ports(&["TCP/18080", "UDP/18080"]));
    let _backends = [backend(test, &web, 1), backend(test, &web, 2)];
    for ask in [ask_tcp, ask_udp] {
        await_answers(ask, (web.ip(), 18080), &["node-1", "node-2"]);
    }
    test.start(&[]);
    await_answers(ask_tcp, (web.ip(), 18080), &["node-1", "node-2"]);
    test.remove("web");
    await_answers(ask_tcp, (web.ip(), 18080), &["nobody"]);
}

fn a_node_that_fails_its_check_gets_nothing(test: &mut TestContext<Mock>) {
    let web = test.provision(service("web"));
    assert_eq!(web.condition("BackendsHealthy", "status"), "False");
    assert_mentions(
        web.condition("BackendsHealthy", "message"),
        &[&web.node_port(0).to_string()],
    );
    let _backend = backend(test, &web, 2);
    await_answers(ask_tcp, (web.ip(), 18080), &["node-2"]);
    test.await_that("web", |web| {
        web.condition("BackendsHealthy", "status") == "True"
    });
}

fn under_local_only_nodes_with_a_pod_get_traffic(test: &mut TestContext<Mock>) {
    let local = service("web")
        .ports(&["TCP/18080", "UDP/18080"])
        .spec("externalTrafficPolicy", json!("Local"));
    let web = test.provision(local);
    let _backends = [1, 2].map(|node| {
        let health = (
            test.cluster.node_address(node),
            web.health_check_node_port(),
        );
        (
            backend(test, &web, node),
            Backend::health(health.into(), node == 1).unwrap(),
        )
    });
    for ask in [ask_tcp, ask_udp] {
        await_answers(ask, (web.ip(), 18080), &["node-1"]);
    }
}

fn source_ranges_keep_others_out(test: &mut TestContext<Mock>) {
    let web = test.provision(service("web").ports(&["TCP/18080", "UDP/18080"]));
    let _backends = [backend(test, &web, 1), backend(test, &web, 2)];
    // A family without a range is closed, not open.
    for (ranges, names) in [
        ("127.0.0.0/8", &["node-1", "node-2"][..]),
        ("2001:db8::/32", &["nobody"]),
    ] {
        test.annotate(
            "web",
            "service.beta.kubernetes.io/load-balancer-source-ranges",
            ranges,
        );
        test.await_resync();
        for ask in [ask_tcp, ask_udp] {
            await_answers(ask, (web.ip(), 18080), names);
        }
    }
}

fn ipv6_is_forwarded(test: &mut TestContext<Mock>) {
    let web = test.provision(
        service("web")
            .ports(&["TCP/18067", "UDP/18067"])
            .spec("ipFamilies", json!(["IPv6"])),
    );
    assert!(web.ip().is_ipv6());
    let _backends = [backend(test, &web, 1), backend(test, &web, 2)];
    for ask in [ask_tcp, ask_udp] {
        await_answers(ask, (web.ip(), 18067), &["node-1", "node-2"]);
    }
}

fn client_affinity_keeps_one_node(test: &mut TestContext<Mock>) {
    let web = test.provision(service("web"));
    let _backends = [backend(test, &web, 1), backend(test, &web, 2)];
    await_answers(ask_tcp, (web.ip(), 18080), &["node-1", "node-2"]);
    test.edit("web", json!({"spec": {"sessionAffinity": "ClientIP"}}));
    let answers = || {
        (0..6)
            .filter_map(|_| ask_tcp((web.ip(), 18080).into(), "hi").ok())
            .collect::<BTreeSet<_>>()
    };
    eventually_eq(|| answers().len(), 1);
}

fn a_port_that_cannot_be_bound_is_a_cloud_error(test: &mut TestContext<Mock>) {
    let ip = test.provision(service("web")).ip();
    let squatter = TcpListener::bind((ip, 18443)).unwrap();
    test.set_ports("web", &["TCP/18080", "TCP/18443"]);
    assert_mentions(
        test.await_reason("web", "CloudError").message(),
        &["18443", "free the port"],
    );
    assert_eq!(test.cloud.ports(ip), ["TCP/18080"]);
    drop(squatter);
    test.await_ports("web", &["TCP/18080", "TCP/18443"]);

    test.kill();
    let squatter = TcpListener::bind((ip, 18080)).unwrap();
    test.start(&[]);
    assert_mentions(test.await_reason("web", "CloudError").message(), &["18080"]);
    drop(squatter);
    test.await_reason("web", "UpToDate");
}

fn a_node_selector_narrows_the_backends(test: &mut TestContext<Mock>) {
    test.cluster.kube.merge(
        "/api/v1/nodes/node-2",
        &json!({"metadata": {"labels": {"tier": "edge"}}}),
    );
    let ip = test
        .provision(service("web").annotated("trimtab.dev/node-selector", "tier in (edge)"))
        .ip();
    assert_eq!(test.cloud.backends(ip), Some(vec![2]));
    test.cluster.kube.merge(
        "/api/v1/nodes/node-2",
        &json!({"metadata": {"labels": null}}),
    );
    assert_mentions(
        test.await_reason("web", "DependencyNotReady").message(),
        &["matches no Node"],
    );
    assert_eq!(test.cloud.backends(ip), Some(vec![2]));
}
