//! Load balancers that GKE's controller has built.

use trimtab_simulator_gcp::{Fault, NODE_TAG, PROJECT, in_region, instance_name, link, zone};
use trimtab_testkit::{
    Case, Cloud, Manifest, Service, Value, assert_mentions, cases, eventually, eventually_eq, json,
    service,
};

use crate::cloud::{Gcp, TYPE, TestContext, internal, path, text};

pub fn cases() -> impl Iterator<Item = Case<Gcp>> {
    cases![Alone:
        adoption_promotes_the_ip_and_cleans_up_later,
        an_edit_during_take_over_waits_for_the_promotion,
        what_cannot_be_adopted_is_left_whole,
    ]
    .chain(cases![Shared: beside_gke_a_service_moves_by_being_recreated])
}

/// GKE's hash, computed apart from the controller's.
fn gke_hash(text: &str) -> String {
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, text.as_bytes());
    digest.as_ref()[..8]
        .iter()
        .map(|byte| b"0123456789abcdefghijklmnopqrstuvwxyz"[usize::from(byte % 36)] as char)
        .collect()
}

fn group_objects(test: &TestContext) -> String {
    format!(
        "/apis/networking.gke.io/v1beta1/namespaces/{}/servicenetworkendpointgroups",
        test.namespace
    )
}

fn define_group_objects(test: &TestContext) {
    let name = "servicenetworkendpointgroups.networking.gke.io";
    let version = json!({"name": "v1beta1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": name},
        "spec": {"group": "networking.gke.io", "scope": "Namespaced", "versions": [version],
            "names": {"kind": "ServiceNetworkEndpointGroup", "plural": "servicenetworkendpointgroups"}},
    });
    test.cluster
        .kube
        .apply(
            &format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}"),
            &definition,
        )
        .unwrap();
    eventually(|| {
        test.cluster
            .kube
            .get(&group_objects(test))
            .ok_or("the kind is not served yet".to_owned())
    });
}

/// Leaves a Service and the cloud as GKE's controller does, with an ephemeral IP.
fn served_by_gke(test: &TestContext, manifest: Manifest, ip: &str) -> Service {
    serve_as_gke(test, test.create(manifest.without_class()), ip)
}

pub fn serve_web(test: &TestContext) {
    serve_as_gke(test, test.create(internal("web")), "10.0.200.1");
}

fn serve_as_gke(test: &TestContext, created: Service, ip: &str) -> Service {
    let (name, namespace, is_internal) = (
        text(&created.0["metadata"]["name"]),
        &test.namespace,
        created.annotation(TYPE).is_some(),
    );
    let system_uid = text(
        &test
            .cluster
            .kube
            .get("/api/v1/namespaces/kube-system")
            .unwrap()["metadata"]["uid"],
    );
    let hash = gke_hash(&system_uid);
    let suffix = gke_hash(&format!("{hash};{namespace};{name}"));
    let (base, shared) = (
        format!("k8s2-{hash}-{namespace}-{name}-{suffix}"),
        format!("k8s2-{hash}-l4-shared-hc"),
    );
    let described = |owner: &str| {
        json!({"networking.gke.io/service-name": owner, "networking.gke.io/api-version": "ga"})
            .to_string()
    };
    let (own, global) = (
        described(&format!("{namespace}/{name}")),
        format!("projects/{PROJECT}/global"),
    );
    let (network, subnet, scheme) = (
        link(&format!("{global}/networks/vpc")),
        link(&in_region("subnetworks/nodes")),
        if is_internal { "INTERNAL" } else { "EXTERNAL" },
    );
    let check = if is_internal {
        format!("{global}/healthChecks/{shared}")
    } else {
        in_region(&format!("healthChecks/{shared}"))
    };
    let backend = in_region(&format!("backendServices/{base}"));
    let firewall = |description: &str, port: &str, sources: &str| json!({"description": description, "network": network, "direction": "INGRESS", "targetTags": [NODE_TAG], "sourceRanges": [sources], "allowed": [{"IPProtocol": "tcp", "ports": [port]}]});
    let mut rule = json!({"description": own, "IPAddress": ip, "IPProtocol": "TCP", "networkTier": "PREMIUM", "loadBalancingScheme": scheme, "backendService": link(&backend)});
    let rule_name = if is_internal {
        (rule["ports"], rule["subnetwork"]) = (json!(["18080"]), json!(subnet));
        base.replace("k8s2-", "k8s2-tcp-")
    } else {
        rule["portRange"] = json!("18080-18443");
        format!("a{:.31}", created.uid().replace('-', ""))
    };
    test.cloud.api.with(|project| {
        let mut backends = Vec::new();
        for node in [1, 2] {
            let group = format!("projects/{PROJECT}/zones/{}/networkEndpointGroups/{base}", zone(node));
            let description = json!({"cluster-uid": system_uid, "namespace": namespace, "service-name": name, "port": "0"}).to_string();
            project.put(&group, json!({"description": description, "networkEndpointType": "GCE_VM_IP", "network": network, "subnetwork": subnet}));
            project.endpoints.insert(group.clone(), [(instance_name(node), None)].into());
            backends.push(json!({"group": link(&group), "balancingMode": "CONNECTION"}));
        }
        project.put(&check, json!({"description": described(""), "type": "HTTP", "httpHealthCheck": {"port": 10256}}));
        project.put(&format!("{global}/firewalls/{shared}-fw"), firewall(&described(""), "10256", "35.191.0.0/16"));
        project.put(&backend, json!({"description": own, "loadBalancingScheme": scheme, "protocol": "TCP", "healthChecks": [link(&check)], "backends": backends}));
        let mut clients = firewall(&own, "18080", "0.0.0.0/0");
        clients["destinationRanges"] = json!([ip]);
        project.put(&format!("{global}/firewalls/{base}"), clients);
        project.put(&in_region(&format!("forwardingRules/{rule_name}")), rule);
    });
    let finalizer = if is_internal {
        "gke.networking.io/l4-ilb-v2"
    } else {
        "gke.networking.io/l4-netlb-v3"
    };
    let metadata = json!({"finalizers": [finalizer], "annotations": {"service.kubernetes.io/backend-service": base, "service.kubernetes.io/healthcheck": shared}});
    let patch =
        json!({"metadata": metadata, "status": {"loadBalancer": {"ingress": [{"ip": ip}]}}});
    test.cluster
        .kube
        .acting_as("glbc")
        .merge(&format!("{}/status", test.path(&name)), &patch);
    test.get(&name)
}

fn netlb(name: &str) -> Manifest {
    service(name)
        .ports(&["TCP/18080", "TCP/18443"])
        .annotated("cloud.google.com/l4-rbs", "enabled")
}

fn ids(test: &TestContext) -> Vec<Value> {
    let kinds = [
        "forwardingRules",
        "backendServices",
        "networkEndpointGroups",
    ];
    kinds
        .iter()
        .flat_map(|kind| test.cloud.all(kind))
        .map(|resource| resource["id"].clone())
        .collect()
}

fn adoption_promotes_the_ip_and_cleans_up_later(test: &mut TestContext) {
    define_group_objects(test);
    let before = [
        ("ilb", served_by_gke(test, internal("ilb"), "10.0.200.1")),
        ("netlb", served_by_gke(test, netlb("netlb"), "203.0.113.1")),
    ];
    let owner =
        json!({"apiVersion": "v1", "kind": "Service", "name": "ilb", "uid": before[0].1.uid()});
    let metadata = json!({"name": "groups", "labels": {"networking.gke.io/service-port": "0"}, "finalizers": ["networking.gke.io/neg-finalizer"], "ownerReferences": [owner]});
    test.cluster.kube.create(&group_objects(test), &json!({"apiVersion": "networking.gke.io/v1beta1", "kind": "ServiceNetworkEndpointGroup", "metadata": metadata}));
    let untouched = ids(test);
    served_by_gke(test, internal("leaving"), "10.0.200.2");
    test.delete("leaving");

    test.cloud
        .api
        .with(|project| project.quotas.insert("addresses", 0));
    test.start(&["--default-class", "--cluster-id=not-the-uid"]);
    test.remove("leaving");
    test.cloud.api.with(|project| project.quotas.clear());
    for (name, before) in &before {
        let after = test.await_reason(name, "UpToDate");
        assert_eq!((after.ips(), after.warnings()), (before.ips(), ""));
        assert_eq!(
            after.annotation("service.kubernetes.io/backend-service"),
            before.annotation("service.kubernetes.io/backend-service")
        );
    }
    eventually_eq(
        || {
            test.cloud
                .resources()
                .iter()
                .filter(|it| it.contains("l4-shared-hc"))
                .count()
        },
        0,
    );
    test.assert_at_rest();
    assert_eq!(
        (ids(test), test.cloud.all("addresses").len()),
        (untouched, 2)
    );

    test.set_ports("ilb", &["UDP/53"]);
    assert_eq!(
        test.await_ports("ilb", &["UDP/53"]).ips(),
        before[0].1.ips()
    );
    test.remove("ilb");
    test.remove("netlb");
    test.assert_nothing_left();
    assert_eq!(
        test.cluster.kube.list(&group_objects(test))[0]["metadata"].get("finalizers"),
        None
    );
}

fn an_edit_during_take_over_waits_for_the_promotion(test: &mut TestContext) {
    let ip = served_by_gke(test, internal("web"), "10.0.200.1").ip();
    let copy = test.cloud.firewall(ip);
    let office = format!("{}-office", path(&copy["selfLink"]));
    let rule = json!({"description": copy["description"], "allowed": copy["allowed"]});
    test.cloud.api.with(|project| project.put(&office, rule));
    test.edit("web", json!({"metadata": {"annotations": null}}));
    test.set_ports("web", &["TCP/81"]);
    test.cloud
        .api
        .inject("addresses.insert", Fault::FailOperation("Internal error"));
    test.start(&["--default-class"]);
    assert_eq!(test.await_ports("web", &["TCP/81"]).ips(), [ip]);
    assert_mentions(test.get("web").warnings(), &["stays internal"]);
    test.remove("web");
    assert!(test.cloud.resources().len() == 1 && test.cloud.resources()[0].starts_with(&office));
}

fn what_cannot_be_adopted_is_left_whole(test: &mut TestContext) {
    let ip = served_by_gke(test, netlb("web"), "203.0.113.1").ip();
    let groups = json!([{"group": link(&format!("projects/{PROJECT}/zones/{}/instanceGroups/k8s-ig", zone(1)))}]);
    test.cloud
        .change(&test.cloud.backend_service(ip), |backend| {
            backend["backends"] = groups
        });
    test.edit(
        "web",
        json!({"metadata": {"finalizers": ["gke.networking.io/l4-netlb-v2"]}}),
    );
    test.start(&["--default-class"]);
    let web = test.await_reason("web", "Conflict");
    assert_mentions(web.message(), &["cannot take over", "trimtab.dev/address"]);
    assert_eq!((web.ips(), test.cloud.writes()), (vec![ip], 0));
}

/// The user reserves the IP first. GKE's controller then deletes all else that it made.
fn beside_gke_a_service_moves_by_being_recreated(test: &mut TestContext) {
    test.start(&[]);
    let ip = served_by_gke(test, netlb("web"), "203.0.113.1").ip();
    test.cloud.reserve("kept", &ip.to_string());
    test.cloud.api.with(|project| {
        project
            .resources
            .retain(|_, it| !text(&it["description"]).contains("service-name"))
    });
    test.edit("web", json!({"metadata": {"finalizers": null}}));
    test.remove("web");
    assert_eq!(
        test.provision(netlb("web").annotated("trimtab.dev/address", "hand-kept"))
            .ips(),
        [ip]
    );
}
