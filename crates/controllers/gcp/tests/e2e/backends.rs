//! Endpoint groups and health checks.

use std::time::Duration;

use trimtab_simulator_gcp::{Fault, PROJECT, in_region, link};
use trimtab_testkit::{Case, Cloud, Value, assert_mentions, cases, eventually_eq, json, service};

use crate::cloud::{Gcp, TestContext, apply_slice, internal};

const ATTACH: &str = "networkEndpointGroups.attachNetworkEndpoints";
const DETACH: &str = "networkEndpointGroups.detachNetworkEndpoints";

pub fn cases() -> impl Iterator<Item = Case<Gcp>> {
    cases![Shared:
        under_local_backends_follow_pods,
        the_shared_check_goes_with_its_last_user,
        a_shared_check_that_is_in_use_elsewhere_stays,
        failing_backends_name_the_likely_cause,
        anothers_rule_keeps_the_backend_service,
    ]
    .chain(cases![Alone: a_node_whose_instance_is_gone_holds_nothing_up, a_repeated_attach_costs_no_service_its_node, a_large_cluster_gets_a_stable_subset, groups_follow_new_zones_and_subnets])
}

/// Gives `web` one pod on each of these Nodes.
fn place_pods(test: &TestContext, pods: &[(u8, Value)]) {
    let endpoints = pods.iter().map(|(node, conditions)| json!({"addresses": [format!("10.9.0.{node}")], "nodeName": format!("node-{node}"), "conditions": conditions}));
    apply_slice(test, "web", endpoints.collect());
}

fn under_local_backends_follow_pods(test: &mut TestContext) {
    test.start(&["--resync=1h"]);
    let web = test.provision(service("web").spec("externalTrafficPolicy", json!("Local")));
    let check = test
        .cloud
        .get(&test.cloud.backend_service(web.ip())["healthChecks"][0]);
    assert_eq!(
        [
            &check["httpHealthCheck"]["port"],
            &check["checkIntervalSec"],
            &check["unhealthyThreshold"]
        ],
        [web.health_check_node_port(), 3, 2]
    );
    assert_eq!(
        (
            test.cloud.all("networkEndpointGroups").len(),
            test.cloud.backends(web.ip())
        ),
        (2, Some(vec![]))
    );
    assert_mentions(
        web.condition("BackendsHealthy", "message"),
        &["no Node has a pod"],
    );

    let (ready, terminating) = (
        json!({}),
        json!({"ready": false, "serving": true, "terminating": true}),
    );
    for (pods, backends) in [
        (vec![(1, ready.clone())], vec![1]),
        (vec![(1, terminating), (2, ready.clone())], vec![1, 2]),
        (vec![(2, ready.clone())], vec![2]),
        // The first Node is still draining, and is attached again before the second is detached.
        (vec![(1, ready)], vec![1]),
    ] {
        place_pods(test, &pods);
        eventually_eq(|| test.cloud.backends(web.ip()), Some(backends));
    }
    let calls: Vec<_> = test
        .cloud
        .api
        .calls()
        .into_iter()
        .map(|call| call.operation)
        .collect();
    let last = |operation| calls.iter().rposition(|it| it == operation).unwrap();
    assert!(calls[last(ATTACH)..last(DETACH)].contains(&"operations.wait".to_owned()));
    assert_eq!(
        test.get("web").condition("Ready", "lastTransitionTime"),
        web.condition("Ready", "lastTransitionTime")
    );
}

fn the_shared_check_goes_with_its_last_user(test: &mut TestContext) {
    for manifest in [internal("a"), internal("b"), service("c")] {
        test.create(manifest);
    }
    test.start(&[]);
    ["a", "b", "c"]
        .iter()
        .for_each(|name| drop(test.await_reason(name, "UpToDate")));
    assert_eq!(
        (
            test.cloud.api.count("healthChecks.insert"),
            test.cloud.api.count("firewalls.insert")
        ),
        (2, 4)
    );
    let counts = |test: &TestContext| {
        (
            test.cloud.all("healthChecks").len(),
            test.cloud.all("firewalls").len(),
        )
    };
    for (name, left) in [("a", (2, 3)), ("b", (1, 2)), ("c", (0, 0))] {
        test.remove(name);
        assert_eq!(counts(test), left);
    }
}

fn a_shared_check_that_is_in_use_elsewhere_stays(test: &mut TestContext) {
    let ip = test.provision(internal("web")).ip();
    let checks = test.cloud.backend_service(ip)["healthChecks"].clone();
    test.cloud.api.with(|project| {
        project.refuses_late = true;
        project.put(
            &format!("projects/{PROJECT}/regions/us-east1/backendServices/hand-far"),
            json!({"healthChecks": checks}),
        );
    });
    test.remove("web");
    assert_eq!(
        (
            test.cloud.resources().len(),
            test.cloud.api.count("healthChecks.delete")
        ),
        (1, 1)
    );
}

fn failing_backends_name_the_likely_cause(test: &mut TestContext) {
    test.start(&["--node-tags=wrong"]);
    let web = test.provision(service("web"));
    assert_mentions(
        web.condition("BackendsHealthy", "message"),
        &["port 10256", "the Nodes' tag"],
    );
    test.start(&[]);
    test.await_that("web", |web| {
        web.condition("BackendsHealthy", "status") == "True"
    });
    assert_eq!(test.cloud.firewall(web.ip())["targetTags"], json!(["node"]));
}

fn a_large_cluster_gets_a_stable_subset(test: &mut TestContext) {
    let add = |test: &TestContext, number: u8| {
        test.cloud.api.with(|project| {
            project.add_instance(number.into(), &link(&in_region("subnetworks/nodes")))
        });
        test.cluster.add_node(number, &Gcp::provider_id(number));
    };
    (3..=45).for_each(|number| add(test, number));
    let (inner, outer) = (
        test.provision(internal("inner")).ip(),
        test.provision(service("web")).ip(),
    );
    let members = test.cloud.backends(inner).unwrap();
    assert_eq!(
        (members.len(), test.cloud.backends(outer).unwrap().len()),
        (24, 9)
    );
    place_pods(
        test,
        &Vec::from_iter((1..=12).map(|node| (node, json!({})))),
    );
    eventually_eq(|| test.cloud.backends(outer).unwrap().len(), 12);
    test.assert_at_rest();

    let writes = test.cloud.writes();
    add(test, 46);
    let leaver = members
        .iter()
        .find(|node| !test.cloud.backends(outer).unwrap().contains(node))
        .unwrap();
    test.cluster
        .kube
        .delete(&format!("/api/v1/nodes/node-{leaver}"));
    test.assert_at_rest();
    assert_eq!(test.cloud.api.writes()[writes..], [ATTACH, DETACH]);
    assert_eq!(test.cloud.backends(inner).unwrap().len(), 24);
}

fn groups_follow_new_zones_and_subnets(test: &mut TestContext) {
    let ip = test.provision(internal("web")).ip();
    test.cloud
        .api
        .with(|project| project.add_instance(4, &link(&in_region("subnetworks/plain"))));
    let labels = json!({"cloud.google.com/gke-node-pool-subnet": "plain"});
    test.cluster.kube.create("/api/v1/nodes", &json!({"metadata": {"name": "node-4", "labels": labels}, "spec": {"providerID": Gcp::provider_id(4)}}));
    test.cluster.add_node(3, &Gcp::provider_id(3));
    test.cluster.add_node(5, "other-cloud://5");
    eventually_eq(|| test.cloud.backends(ip), Some(vec![1, 2, 3, 4]));
    let web = test.await_that("web", |web| {
        web.warnings().contains("node-5")
            && web
                .condition("NetworkEndpointGroups", "message")
                .contains("europe-west4-c/")
    });
    assert_eq!(
        web.condition("NetworkEndpointGroups", "message")
            .split(", ")
            .count(),
        4
    );
    test.await_that("web", |web| {
        web.annotation("cloud.google.com/neg-status")
            .unwrap()
            .contains("europe-west4-c")
    });
    test.remove("web");
    test.assert_nothing_left();
}

fn anothers_rule_keeps_the_backend_service(test: &mut TestContext) {
    let ip = test.provision(service("web")).ip();
    let backend = test.cloud.backend_service(ip);
    let theirs = json!({"IPAddress": "203.0.113.9", "IPProtocol": "TCP", "backendService": backend["selfLink"]});
    test.cloud
        .api
        .with(|project| project.put(&in_region("forwardingRules/hand-theirs"), theirs));
    test.set_ports("web", &["UDP/53"]);
    assert_mentions(
        test.await_reason("web", "Conflict").message(),
        &["hand-theirs"],
    );
    assert_eq!(test.cloud.ports(ip), ["TCP/18080"]);
    test.remove("web");
    assert_eq!(
        (
            test.cloud.get(&backend["selfLink"]),
            test.cloud.all("addresses").len()
        ),
        (backend, 0)
    );
}

fn a_node_whose_instance_is_gone_holds_nothing_up(test: &mut TestContext) {
    // Both are in the first Node's zone, and the cloud has no instance 10.
    [4, 10]
        .into_iter()
        .for_each(|number| test.cluster.add_node(number, &Gcp::provider_id(number)));
    let web = test.provision(internal("web"));
    assert_mentions(web.warnings(), &["node-10"]);
    assert_eq!(test.cloud.backends(web.ip()), Some(vec![1, 2, 4]));
}

fn a_repeated_attach_costs_no_service_its_node(test: &mut TestContext) {
    let ips = ["web", "other"].map(|name| test.provision(internal(name)).ip());
    test.await_resync();
    let attaches = test.cloud.api.count(ATTACH);
    test.cloud
        .api
        .inject(ATTACH, Fault::StaleReads(Duration::from_secs(3)));
    test.cluster.add_node(4, &Gcp::provider_id(4));
    eventually_eq(|| test.cloud.api.count(ATTACH) > attaches + ips.len(), true);
    test.assert_at_rest();

    let later = test.provision(internal("later"));
    for ip in [ips[0], ips[1], later.ip()] {
        eventually_eq(|| test.cloud.backends(ip), Some(vec![1, 2, 4]));
    }
    assert_eq!(test.cloud.api.count(DETACH), 0);
}
