//! One port's connections, shared among several targets by weight.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::time::Duration;

use trimtab_testkit::echo::{Backend, ask_tcp, ask_udp};
use trimtab_testkit::{Case, Cloud, Service, TestContext, cases, json, service};

use crate::cloud::Mock;
use crate::support::{Ask, await_answers};

const WEIGHTS: &str = "trimtab.dev/weights";
const TARGETS: [&str; 3] = ["blue", "green", "old"];
const PORT: u16 = 18080;

pub fn cases() -> impl Iterator<Item = Case<Mock>> {
    cases![Shared:
        weights_split_1000_tcp_connections,
        weights_split_1000_udp_flows,
        a_target_without_pods_loses_its_share,
        a_target_whose_weight_drops_to_0_keeps_its_flows,
    ]
}

/// Serves a Service whose port `main` has these weights.
fn provision(test: &mut TestContext<Mock>, protocol: &str, weights: &str) -> Service {
    let names = ["main"].into_iter().chain(TARGETS);
    let port = |(name, number)| json!({"name": name, "protocol": protocol, "port": number});
    let ports = names.zip(PORT..).map(port).collect();
    test.provision(
        service("web")
            .spec("ports", ports)
            .annotated(WEIGHTS, weights),
    )
}

/// Answers with the name of each of these targets, on both Nodes.
fn start_pods(test: &TestContext<Mock>, web: &Service, names: &[&str]) -> Vec<Backend> {
    let mut backends = Vec::new();
    for (index, name) in (1..).zip(TARGETS) {
        if names.contains(&name) {
            for node in [1, 2] {
                let address = (test.cluster.node_address(node), web.node_port(index));
                backends.push(Backend::echo(name, address.into()).unwrap());
            }
        }
    }
    backends
}

/// How many requests each target has answered.
fn count_answers(ask: Ask, web: &Service, requests: usize) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for _ in 0..requests {
        let reply = ask((web.ip(), PORT).into(), "hi").unwrap_or("nobody".to_owned());
        *counts.entry(reply.replace(": hi", "")).or_default() += 1;
    }
    counts
}

fn assert_splits_70_30_0(test: &mut TestContext<Mock>, protocol: &str, ask: Ask) {
    let web = provision(test, protocol, "main=blue:70+green:30+old:0");
    assert_eq!(test.cloud.ports(web.ip()), [format!("{protocol}/{PORT}")]);
    let _pods = start_pods(test, &web, &TARGETS);
    await_answers(ask, (web.ip(), PORT), &["blue", "green"]);

    let counts = count_answers(ask, &web, 1000);
    assert!(counts["blue"].abs_diff(700) <= 50, "{counts:?}");
    assert!(counts["green"].abs_diff(300) <= 50, "{counts:?}");
    assert_eq!(counts.get("old"), None);
}

fn weights_split_1000_tcp_connections(test: &mut TestContext<Mock>) {
    assert_splits_70_30_0(test, "TCP", ask_tcp);
}

fn weights_split_1000_udp_flows(test: &mut TestContext<Mock>) {
    assert_splits_70_30_0(test, "UDP", ask_udp);
}

fn a_target_without_pods_loses_its_share(test: &mut TestContext<Mock>) {
    let web = provision(test, "TCP", "main=blue:1+green:1+old:0");
    let _pods = start_pods(test, &web, &["blue", "old"]);
    await_answers(ask_tcp, (web.ip(), PORT), &["blue", "nobody"]);
    let counts = count_answers(ask_tcp, &web, 100);
    assert!(counts["nobody"].abs_diff(50) <= 5, "{counts:?}");
}

fn a_target_whose_weight_drops_to_0_keeps_its_flows(test: &mut TestContext<Mock>) {
    let web = provision(test, "UDP", "main=blue:1+green:0+old:0");
    let address = SocketAddr::new(web.ip(), PORT);
    let _pods = start_pods(test, &web, &TARGETS);
    let client = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let timeout = Duration::from_secs(5);
    client.set_read_timeout(Some(timeout)).unwrap();
    let ask_on_one_flow = || {
        let mut reply = [0; 64];
        client.send_to(b"hi", address).unwrap();
        let length = client.recv(&mut reply).unwrap();
        String::from_utf8_lossy(&reply[..length]).into_owned()
    };
    assert_eq!(ask_on_one_flow(), "blue: hi");

    let resources = test.cloud.resources();
    test.annotate("web", WEIGHTS, "main=blue:0+green:1+old:0");
    await_answers(ask_udp, address, &["green"]);
    assert_eq!(ask_on_one_flow(), "blue: hi");
    assert_eq!(test.cloud.resources(), resources);
}
