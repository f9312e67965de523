//! Load balancers that GKE's controller has built.

use trimtab_simulator_gcp::{Fault, NODE_TAG, PROJECT, in_region, instance_name, link, zone};
use trimtab_testkit::{
    Case, Cloud, Manifest, Service, Value, assert_mentions, cases, eventually, eventually_eq, json,
    service,
};

use crate::cloud::{Gcp, Scene, TYPE, internal, path, text};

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

fn group_objects(scene: &Scene) -> String {
    format!(
        "/apis/networking.gke.io/v1beta1/namespaces/{}/servicenetworkendpointgroups",
        scene.namespace
    )
}

fn define_group_objects(scene: &Scene) {
    let name = "servicenetworkendpointgroups.networking.gke.io";
    let version = json!({"name": "v1beta1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": name},
        "spec": {"group": "networking.gke.io", "scope": "Namespaced", "versions": [version],
            "names": {"kind": "ServiceNetworkEndpointGroup", "plural": "servicenetworkendpointgroups"}},
    });
    scene
        .cluster
        .kube
        .apply(
            &format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}"),
            &definition,
        )
        .unwrap();
    eventually(|| {
        scene.cluster.kube.get(&group_objects(scene)).ok_or("the kind is not served yet".to_owned())
    });
}

/// Leaves a Service and the cloud as GKE's controller does, with an ephemeral IP.
fn served_by_gke(scene: &Scene, manifest: Manifest, ip: &str) -> Service {
    serve_as_gke(scene, scene.create(manifest.without_class()), ip)
}

pub fn serve_web(scene: &Scene) {
    serve_as_gke(scene, scene.create(internal("web")), "10.0.200.1");
}

fn serve_as_gke(scene: &Scene, created: Service, ip: &str) -> Service {
    let (name, namespace, is_internal) = (
        text(&created.0["metadata"]["name"]),
        &scene.namespace,
        created.annotation(TYPE).is_some(),
    );
    let system_uid =
        text(&scene.cluster.kube.get("/api/v1/namespaces/kube-system").unwrap()["metadata"]["uid"]);
    let hash = gke_hash(&system_uid);
    let suffix = gke_hash(&format!("{hash};{namespace};{name}"));
    let (base, shared) =
        (format!("k8s2-{hash}-{namespace}-{name}-{suffix}"), format!("k8s2-{hash}-l4-shared-hc"));
    let described = |owner: &str| {
        json!({"networking.gke.io/service-name": owner, "networking.gke.io/api-version": "ga"})
            .to_string()
    };
    let (own, global) =
        (described(&format!("{namespace}/{name}")), format!("projects/{PROJECT}/global"));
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
    scene.cloud.api.with(|project| {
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
    let finalizer =
        if is_internal { "gke.networking.io/l4-ilb-v2" } else { "gke.networking.io/l4-netlb-v3" };
    let metadata = json!({"finalizers": [finalizer], "annotations": {"service.kubernetes.io/backend-service": base, "service.kubernetes.io/healthcheck": shared}});
    let patch =
        json!({"metadata": metadata, "status": {"loadBalancer": {"ingress": [{"ip": ip}]}}});
    scene.cluster.kube.acting_as("glbc").merge(&format!("{}/status", scene.path(&name)), &patch);
    scene.get(&name)
}

fn netlb(name: &str) -> Manifest {
    service(name).ports(&["TCP/18080", "TCP/18443"]).annotated("cloud.google.com/l4-rbs", "enabled")
}

fn ids(scene: &Scene) -> Vec<Value> {
    let kinds = ["forwardingRules", "backendServices", "networkEndpointGroups"];
    kinds
        .iter()
        .flat_map(|kind| scene.cloud.all(kind))
        .map(|resource| resource["id"].clone())
        .collect()
}

fn adoption_promotes_the_ip_and_cleans_up_later(scene: &mut Scene) {
    define_group_objects(scene);
    let before = [
        ("ilb", served_by_gke(scene, internal("ilb"), "10.0.200.1")),
        ("netlb", served_by_gke(scene, netlb("netlb"), "203.0.113.1")),
    ];
    let owner =
        json!({"apiVersion": "v1", "kind": "Service", "name": "ilb", "uid": before[0].1.uid()});
    let metadata = json!({"name": "groups", "labels": {"networking.gke.io/service-port": "0"}, "finalizers": ["networking.gke.io/neg-finalizer"], "ownerReferences": [owner]});
    scene.cluster.kube.create(&group_objects(scene), &json!({"apiVersion": "networking.gke.io/v1beta1", "kind": "ServiceNetworkEndpointGroup", "metadata": metadata}));
    let untouched = ids(scene);
    served_by_gke(scene, internal("leaving"), "10.0.200.2");
    scene.delete("leaving");

    scene.cloud.api.with(|project| project.quotas.insert("addresses", 0));
    scene.start(&["--default-class", "--cluster-id=not-the-uid"]);
    scene.remove("leaving");
    scene.cloud.api.with(|project| project.quotas.clear());
    for (name, before) in &before {
        let after = scene.await_reason(name, "UpToDate");
        assert_eq!((after.ips(), after.warnings()), (before.ips(), ""));
        assert_eq!(
            after.annotation("service.kubernetes.io/backend-service"),
            before.annotation("service.kubernetes.io/backend-service")
        );
    }
    eventually_eq(
        || scene.cloud.resources().iter().filter(|it| it.contains("l4-shared-hc")).count(),
        0,
    );
    scene.assert_at_rest();
    assert_eq!((ids(scene), scene.cloud.all("addresses").len()), (untouched, 2));

    scene.set_ports("ilb", &["UDP/53"]);
    assert_eq!(scene.await_ports("ilb", &["UDP/53"]).ips(), before[0].1.ips());
    scene.remove("ilb");
    scene.remove("netlb");
    scene.assert_nothing_left();
    assert_eq!(
        scene.cluster.kube.list(&group_objects(scene))[0]["metadata"].get("finalizers"),
        None
    );
}

fn an_edit_during_take_over_waits_for_the_promotion(scene: &mut Scene) {
    let ip = served_by_gke(scene, internal("web"), "10.0.200.1").ip();
    let copy = scene.cloud.firewall(ip);
    let office = format!("{}-office", path(&copy["selfLink"]));
    let rule = json!({"description": copy["description"], "allowed": copy["allowed"]});
    scene.cloud.api.with(|project| project.put(&office, rule));
    scene.edit("web", json!({"metadata": {"annotations": null}}));
    scene.set_ports("web", &["TCP/81"]);
    scene.cloud.api.inject("addresses.insert", Fault::FailOperation("Internal error"));
    scene.start(&["--default-class"]);
    assert_eq!(scene.await_ports("web", &["TCP/81"]).ips(), [ip]);
    assert_mentions(scene.get("web").warnings(), &["stays internal"]);
    scene.remove("web");
    assert!(scene.cloud.resources().len() == 1 && scene.cloud.resources()[0].starts_with(&office));
}

fn what_cannot_be_adopted_is_left_whole(scene: &mut Scene) {
    let ip = served_by_gke(scene, netlb("web"), "203.0.113.1").ip();
    let groups = json!([{"group": link(&format!("projects/{PROJECT}/zones/{}/instanceGroups/k8s-ig", zone(1)))}]);
    scene.cloud.change(&scene.cloud.backend_service(ip), |backend| backend["backends"] = groups);
    scene.edit("web", json!({"metadata": {"finalizers": ["gke.networking.io/l4-netlb-v2"]}}));
    scene.start(&["--default-class"]);
    let web = scene.await_reason("web", "Conflict");
    assert_mentions(web.message(), &["cannot take over", "trimtab.dev/address"]);
    assert_eq!((web.ips(), scene.cloud.writes()), (vec![ip], 0));
}

/// The user reserves the IP first. GKE's controller then deletes all else that it made.
fn beside_gke_a_service_moves_by_being_recreated(scene: &mut Scene) {
    scene.start(&[]);
    let ip = served_by_gke(scene, netlb("web"), "203.0.113.1").ip();
    scene.cloud.reserve("kept", &ip.to_string());
    scene.cloud.api.with(|project| {
        project.resources.retain(|_, it| !text(&it["description"]).contains("service-name"))
    });
    scene.edit("web", json!({"metadata": {"finalizers": null}}));
    scene.remove("web");
    assert_eq!(
        scene.provision(netlb("web").annotated("trimtab.dev/address", "hand-kept")).ips(),
        [ip]
    );
}
