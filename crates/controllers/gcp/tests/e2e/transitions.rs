//! From any state to any other, a Service ends as one that was created in that state.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use trimtab_simulator_gcp::KINDS;
use trimtab_testkit::{
    Case, Cloud, Manifest, Service, Shape, Value, cases, eventually_eq, json, service,
};

use crate::cloud::{Gcp, LOAD_BALANCER_ROLE, SUBNET, TYPE, TestContext, permissions, text};

pub fn cases() -> impl Iterator<Item = Case<Gcp>> {
    cases![Shared: between_all_states_with_ipv4_first, between_all_states_with_ipv6_first]
}

fn between_all_states_with_ipv4_first(test: &mut TestContext) {
    tour(test, false);
}

/// Kubernetes does not let the first family change.
fn between_all_states_with_ipv6_first(test: &mut TestContext) {
    tour(test, true);
}

fn states(ipv6_first: bool) -> Vec<Shape> {
    let mut states = Vec::new();
    for internal in [true, false] {
        for (tcp, udp) in [(true, false), (false, true), (true, true)] {
            for dual in [false, true] {
                states.push(Shape {
                    tcp,
                    udp,
                    internal,
                    ipv4: dual || !ipv6_first,
                    ipv6: dual || ipv6_first,
                });
            }
        }
    }
    states
}

/// A walk that takes every step from one state to another exactly once.
fn walk(states: usize) -> Vec<usize> {
    let mut exits: Vec<Vec<_>> = (0..states)
        .map(|from| (0..states).filter(|to| *to != from).collect())
        .collect();
    let mut stack = vec![0];
    let mut walk = Vec::new();
    while let Some(&here) = stack.last() {
        match exits[here].pop() {
            Some(next) => stack.push(next),
            None => walk.extend(stack.pop()),
        }
    }
    assert_eq!(walk.len(), states * (states - 1) + 1);
    walk
}

fn ports(shape: Shape) -> Vec<&'static str> {
    [(shape.tcp, "TCP/443"), (shape.udp, "UDP/443")]
        .into_iter()
        .filter_map(|(has, port)| has.then_some(port))
        .collect()
}

fn request(shape: Shape, ipv6_first: bool) -> Value {
    let order = if ipv6_first {
        ["IPv6", "IPv4"]
    } else {
        ["IPv4", "IPv6"]
    };
    let is_dual = shape.ipv4 && shape.ipv6;
    let manifest = service("web")
        .ports(&ports(shape))
        .spec("ipFamilies", json!(order[..1 + usize::from(is_dual)]));
    let manifest = manifest.spec(
        "ipFamilyPolicy",
        json!(if is_dual {
            "RequireDualStack"
        } else {
            "SingleStack"
        }),
    );
    let mut request = manifest
        .annotated(
            TYPE,
            if shape.internal {
                "Internal"
            } else {
                "External"
            },
        )
        .0;
    request["metadata"]["annotations"][SUBNET] = json!(shape.internal.then_some("inner"));
    request
}

/// The conditions, annotations and cloud resources, without what differs from run to run.
fn picture(test: &TestContext, web: &Service) -> Vec<String> {
    let conditions = web.conditions().map(|condition| {
        ["type", "status", "reason", "message"]
            .map(|field| text(&condition[field]))
            .join(" ")
    });
    let mut lines: Vec<_> = conditions
        .filter(|line| !line.starts_with("example.com") && !line.starts_with("trimtab.dev/Record"))
        .collect();
    lines.push(web.0["metadata"]["annotations"].to_string());
    for mut resource in KINDS.iter().flat_map(|kind| test.cloud.all(kind)) {
        resource
            .as_object_mut()
            .unwrap()
            .retain(|field, _| field != "id" && !field.to_lowercase().ends_with("fingerprint"));
        if let Some(backends) = resource.get_mut("backends").and_then(Value::as_array_mut) {
            backends.sort_by_key(Value::to_string);
        }
        lines.push(web.ips().iter().fold(resource.to_string(), |line, ip| {
            line.replace(&format!("\"{ip}"), "\"IP")
        }));
    }
    lines.sort();
    lines
}

/// Waits until the Service is ready, with exactly the conditions of this state.
fn await_state(test: &TestContext, shape: Shape) -> Service {
    let expected = [Gcp::roles(shape), vec!["BackendsHealthy", "Ready"]].concat();
    test.await_that("web", |web| {
        let rules: Vec<_> = web
            .ips()
            .into_iter()
            .flat_map(|ip| test.cloud.rules(ip))
            .collect();
        web.condition("Ready", "status") == "True"
            && web.ips().len() == usize::from(shape.ipv4) + usize::from(shape.ipv6)
            && web
                .ips()
                .iter()
                .all(|ip| test.cloud.ports(*ip) == ports(shape))
            && rules
                .iter()
                .all(|rule| (rule["loadBalancingScheme"] == "INTERNAL") == shape.internal)
            && expected
                .iter()
                .all(|kind| web.condition(kind, "status") == "True")
            && web
                .condition_types()
                .iter()
                .all(|kind| expected.contains(&kind.as_str()) || kind == "example.com/Seen")
    })
}

fn tour(test: &mut TestContext, ipv6_first: bool) {
    test.cloud.api.with(|project| {
        project.operation_time = Duration::from_millis(2);
        project.page_size = 500;
        project.permissions = Some(permissions(&[LOAD_BALANCER_ROLE]));
    });
    test.start(&[]);
    let states = states(ipv6_first);
    let create = |test: &TestContext, shape| {
        let mut request = request(shape, ipv6_first);
        request["metadata"]["annotations"]
            .as_object_mut()
            .unwrap()
            .retain(|_, value| !value.is_null());
        test.create(Manifest(request));
        await_state(test, shape)
    };
    let mut pictures = BTreeMap::new();
    for (index, shape) in states.iter().enumerate() {
        pictures.insert(index, picture(test, &create(test, *shape)));
        test.remove("web");
        test.assert_nothing_left();
    }

    let walk = walk(states.len());
    let mut ips: Vec<IpAddr> = create(test, states[walk[0]]).ips();
    let foreign = json!({
        "type": "example.com/Seen",
        "status": "True",
        "reason": "Seen",
        "message": "",
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    });
    test.cluster.kube.merge_lists(
        &format!("{}/status", test.path("web")),
        &json!({"status": {"conditions": [foreign]}}),
    );
    for step in walk.windows(2) {
        let from = states[step[0]];
        let to = states[step[1]];
        test.edit("web", request(to, ipv6_first));
        let web = await_state(test, to);
        eventually_eq(
            || picture(test, &test.get("web")),
            pictures[&step[1]].clone(),
        );
        assert_eq!(web.condition("example.com/Seen", "status"), "True");
        let before = std::mem::replace(&mut ips, web.ips());
        let kept =
            |old: &IpAddr| ips.contains(old) || ips.iter().all(|ip| ip.is_ipv4() != old.is_ipv4());
        assert!(
            from.internal != to.internal || before.iter().all(kept),
            "{from:?} → {to:?}: {before:?} → {ips:?}"
        );
    }
}
