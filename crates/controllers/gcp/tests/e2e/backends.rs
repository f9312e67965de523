//! Endpoint groups and health checks.

use std::time::Duration;

use trimtab_simulator_gcp::{Fault, PROJECT, in_region, link};
use trimtab_testkit::{Case, Cloud, Value, assert_mentions, cases, eventually_eq, json, service};

use crate::cloud::{Gcp, Scene, apply_slice, internal};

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
fn place_pods(scene: &Scene, pods: &[(u8, Value)]) {
    let endpoints = pods.iter().map(|(node, conditions)| json!({"addresses": [format!("10.9.0.{node}")], "nodeName": format!("node-{node}"), "conditions": conditions}));
    apply_slice(scene, "web", endpoints.collect());
}

fn under_local_backends_follow_pods(scene: &mut Scene) {
    scene.start(&["--resync=1h"]);
    let web = scene.provision(service("web").spec("externalTrafficPolicy", json!("Local")));
    let check = scene.cloud.get(&scene.cloud.backend_service(web.ip())["healthChecks"][0]);
    assert_eq!(
        [
            &check["httpHealthCheck"]["port"],
            &check["checkIntervalSec"],
            &check["unhealthyThreshold"]
        ],
        [web.health_check_node_port(), 3, 2]
    );
    assert_eq!(
        (scene.cloud.all("networkEndpointGroups").len(), scene.cloud.backends(web.ip())),
        (2, Some(vec![]))
    );
    assert_mentions(web.condition("BackendsHealthy", "message"), &["no Node has a pod"]);

    let (ready, terminating) =
        (json!({}), json!({"ready": false, "serving": true, "terminating": true}));
    for (pods, backends) in [
        (vec![(1, ready.clone())], vec![1]),
        (vec![(1, terminating), (2, ready.clone())], vec![1, 2]),
        (vec![(2, ready.clone())], vec![2]),
        // The first Node is still draining, and is attached again before the second is detached.
        (vec![(1, ready)], vec![1]),
    ] {
        place_pods(scene, &pods);
        eventually_eq(|| scene.cloud.backends(web.ip()), Some(backends));
    }
    let calls: Vec<_> = scene.cloud.api.calls().into_iter().map(|call| call.operation).collect();
    let last = |operation| calls.iter().rposition(|it| it == operation).unwrap();
    assert!(calls[last(ATTACH)..last(DETACH)].contains(&"operations.wait".to_owned()));
    assert_eq!(
        scene.get("web").condition("Ready", "lastTransitionTime"),
        web.condition("Ready", "lastTransitionTime")
    );
}

fn the_shared_check_goes_with_its_last_user(scene: &mut Scene) {
    for manifest in [internal("a"), internal("b"), service("c")] {
        scene.create(manifest);
    }
    scene.start(&[]);
    ["a", "b", "c"].iter().for_each(|name| drop(scene.await_reason(name, "UpToDate")));
    assert_eq!(
        (scene.cloud.api.count("healthChecks.insert"), scene.cloud.api.count("firewalls.insert")),
        (2, 4)
    );
    let counts =
        |scene: &Scene| (scene.cloud.all("healthChecks").len(), scene.cloud.all("firewalls").len());
    for (name, left) in [("a", (2, 3)), ("b", (1, 2)), ("c", (0, 0))] {
        scene.remove(name);
        assert_eq!(counts(scene), left);
    }
}

fn a_shared_check_that_is_in_use_elsewhere_stays(scene: &mut Scene) {
    let ip = scene.provision(internal("web")).ip();
    let checks = scene.cloud.backend_service(ip)["healthChecks"].clone();
    scene.cloud.api.with(|project| {
        project.refuses_late = true;
        project.put(
            &format!("projects/{PROJECT}/regions/us-east1/backendServices/hand-far"),
            json!({"healthChecks": checks}),
        );
    });
    scene.remove("web");
    assert_eq!(
        (scene.cloud.resources().len(), scene.cloud.api.count("healthChecks.delete")),
        (1, 1)
    );
}

fn failing_backends_name_the_likely_cause(scene: &mut Scene) {
    scene.start(&["--node-tags=wrong"]);
    let web = scene.provision(service("web"));
    assert_mentions(web.condition("BackendsHealthy", "message"), &["port 10256", "the Nodes' tag"]);
    scene.start(&[]);
    scene.await_that("web", |web| web.condition("BackendsHealthy", "status") == "True");
    assert_eq!(scene.cloud.firewall(web.ip())["targetTags"], json!(["node"]));
}

fn a_large_cluster_gets_a_stable_subset(scene: &mut Scene) {
    let add = |scene: &Scene, number: u8| {
        scene.cloud.api.with(|project| {
            project.add_instance(number.into(), &link(&in_region("subnetworks/nodes")))
        });
        scene.cluster.add_node(number, &Gcp::provider_id(number));
    };
    (3..=45).for_each(|number| add(scene, number));
    let (inner, outer) =
        (scene.provision(internal("inner")).ip(), scene.provision(service("web")).ip());
    let members = scene.cloud.backends(inner).unwrap();
    assert_eq!((members.len(), scene.cloud.backends(outer).unwrap().len()), (24, 9));
    place_pods(scene, &Vec::from_iter((1..=12).map(|node| (node, json!({})))));
    eventually_eq(|| scene.cloud.backends(outer).unwrap().len(), 12);
    scene.assert_at_rest();

    let writes = scene.cloud.writes();
    add(scene, 46);
    let leaver =
        members.iter().find(|node| !scene.cloud.backends(outer).unwrap().contains(node)).unwrap();
    scene.cluster.kube.delete(&format!("/api/v1/nodes/node-{leaver}"));
    scene.assert_at_rest();
    assert_eq!(scene.cloud.api.writes()[writes..], [ATTACH, DETACH]);
    assert_eq!(scene.cloud.backends(inner).unwrap().len(), 24);
}

fn groups_follow_new_zones_and_subnets(scene: &mut Scene) {
    let ip = scene.provision(internal("web")).ip();
    scene.cloud.api.with(|project| project.add_instance(4, &link(&in_region("subnetworks/plain"))));
    let labels = json!({"cloud.google.com/gke-node-pool-subnet": "plain"});
    scene.cluster.kube.create("/api/v1/nodes", &json!({"metadata": {"name": "node-4", "labels": labels}, "spec": {"providerID": Gcp::provider_id(4)}}));
    scene.cluster.add_node(3, &Gcp::provider_id(3));
    scene.cluster.add_node(5, "other-cloud://5");
    eventually_eq(|| scene.cloud.backends(ip), Some(vec![1, 2, 3, 4]));
    let web = scene.await_that("web", |web| {
        web.warnings().contains("node-5")
            && web.condition("NetworkEndpointGroups", "message").contains("europe-west4-c/")
    });
    assert_eq!(web.condition("NetworkEndpointGroups", "message").split(", ").count(), 4);
    scene.await_that("web", |web| {
        web.annotation("cloud.google.com/neg-status").unwrap().contains("europe-west4-c")
    });
    scene.remove("web");
    scene.assert_nothing_left();
}

fn anothers_rule_keeps_the_backend_service(scene: &mut Scene) {
    let ip = scene.provision(service("web")).ip();
    let backend = scene.cloud.backend_service(ip);
    let theirs = json!({"IPAddress": "203.0.113.9", "IPProtocol": "TCP", "backendService": backend["selfLink"]});
    scene.cloud.api.with(|project| project.put(&in_region("forwardingRules/hand-theirs"), theirs));
    scene.set_ports("web", &["UDP/53"]);
    assert_mentions(scene.await_reason("web", "Conflict").message(), &["hand-theirs"]);
    assert_eq!(scene.cloud.ports(ip), ["TCP/18080"]);
    scene.remove("web");
    assert_eq!(
        (scene.cloud.get(&backend["selfLink"]), scene.cloud.all("addresses").len()),
        (backend, 0)
    );
}

fn a_node_whose_instance_is_gone_holds_nothing_up(scene: &mut Scene) {
    // Both are in the first Node's zone, and the cloud has no instance 10.
    [4, 10]
        .into_iter()
        .for_each(|number| scene.cluster.add_node(number, &Gcp::provider_id(number)));
    let web = scene.provision(internal("web"));
    assert_mentions(web.warnings(), &["node-10"]);
    assert_eq!(scene.cloud.backends(web.ip()), Some(vec![1, 2, 4]));
}

fn a_repeated_attach_costs_no_service_its_node(scene: &mut Scene) {
    let ips = ["web", "other"].map(|name| scene.provision(internal(name)).ip());
    scene.await_resync();
    let attaches = scene.cloud.api.count(ATTACH);
    scene.cloud.api.inject(ATTACH, Fault::StaleReads(Duration::from_secs(3)));
    scene.cluster.add_node(4, &Gcp::provider_id(4));
    eventually_eq(|| scene.cloud.api.count(ATTACH) > attaches + ips.len(), true);
    scene.assert_at_rest();

    let later = scene.provision(internal("later"));
    for ip in [ips[0], ips[1], later.ip()] {
        eventually_eq(|| scene.cloud.backends(ip), Some(vec![1, 2, 4]));
    }
    assert_eq!(scene.cloud.api.count(DETACH), 0);
}
