//! Load balancers that GKE's controller has built, and moving between the two controllers.

use trimtab_simulator_gcp::{Fault, PROJECT, link, zone};
use trimtab_testkit::migration::CLEANUP_FINALIZER;
use trimtab_testkit::{
    Case, Cloud, Manifest, Outcome, Service, Value, assert_mentions, cases, eventually, json,
    service,
};

use crate::cloud::{ADDRESSES, Gcp, TestContext, await_verdict, internal, path, text};
use crate::vendor::served_by_gke;

const BACKEND_SERVICE: &str = "service.kubernetes.io/backend-service";
const BACKEND_SERVICE_BASED: &str = "cloud.google.com/l4-rbs";

pub fn cases() -> impl Iterator<Item = Case<Gcp>> {
    let alone = cases![Alone:
        adoption_promotes_the_ip_and_deletes_nothing,
        a_service_that_is_being_deleted_needs_no_address,
        an_edit_during_take_over_waits_for_the_promotion,
        an_ephemeral_ipv6_address_is_promoted,
        what_cannot_be_adopted_is_left_whole,
        a_deleted_target_pool_service_says_why_it_stays,
    ];
    alone.chain(cases![Shared:
        beside_gke_a_service_moves_by_being_recreated,
        release_warns_of_an_address_that_gke_would_not_use,
        a_neg_status_that_gke_removes_is_not_put_back,
    ])
}

pub fn group_objects(test: &TestContext) -> String {
    let namespace = &test.namespace;
    format!("/apis/networking.gke.io/v1beta1/namespaces/{namespace}/servicenetworkendpointgroups")
}

pub fn define_group_objects(test: &TestContext) {
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let name = "servicenetworkendpointgroups.networking.gke.io";
    let kind = "ServiceNetworkEndpointGroup";
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": name},
        "spec": {
            "group": "networking.gke.io",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": "servicenetworkendpointgroups"},
            "versions": [{
                "name": "v1beta1",
                "served": true,
                "storage": true,
                "schema": {"openAPIV3Schema": schema},
            }],
        },
    });
    let kube = &test.cluster.kube;
    let path = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}");
    kube.apply(&path, &definition).unwrap();
    let collection = group_objects(test);
    eventually(|| kube.get(&collection).ok_or("it is not served".to_owned()));
}

/// Adds the object by which GKE tracks a Service's groups.
fn add_group_object(test: &TestContext, owner: &Service) {
    define_group_objects(test);
    let object = json!({
        "apiVersion": "networking.gke.io/v1beta1",
        "kind": "ServiceNetworkEndpointGroup",
        "metadata": {
            "name": "groups",
            "labels": {"networking.gke.io/service-port": "0"},
            "finalizers": ["networking.gke.io/neg-finalizer"],
            "ownerReferences": [{
                "apiVersion": "v1",
                "kind": "Service",
                "name": owner.0["metadata"]["name"],
                "uid": owner.uid(),
            }],
        },
    });
    test.cluster.kube.create(&group_objects(test), &object);
}

fn netlb(name: &str) -> Manifest {
    service(name)
        .ports(&["TCP/18080", "TCP/18443"])
        .annotated(BACKEND_SERVICE_BASED, "enabled")
}

fn adoption_promotes_the_ip_and_deletes_nothing(test: &mut TestContext) {
    let ilb = served_by_gke(test, internal("ilb"), "10.0.200.1");
    let netlb = served_by_gke(test, netlb("netlb"), "203.0.113.1");
    add_group_object(test, &ilb);
    let gkes = test.cloud.resources();

    test.start(&["--default-class", "--cluster-id=not-the-uid"]);
    for (name, before) in [("ilb", &ilb), ("netlb", &netlb)] {
        let after = test.await_reason(name, "UpToDate");
        assert_eq!(after.ips(), before.ips());
        assert_eq!(after.warnings(), "");
        let backend_service = before.annotation(BACKEND_SERVICE);
        assert_eq!(after.annotation(BACKEND_SERVICE), backend_service);
    }
    test.assert_at_rest();
    let resources = test.cloud.resources();
    for resource in &gkes {
        assert!(resources.contains(resource), "{resource} is gone");
    }
    assert_eq!(test.cloud.all("addresses").len(), 2);

    test.set_ports("ilb", &["UDP/53"]);
    assert_eq!(test.await_ports("ilb", &["UDP/53"]).ips(), ilb.ips());
    test.remove("ilb");
    test.remove("netlb");
    test.assert_nothing_left();
    let objects = test.cluster.kube.list(&group_objects(test));
    assert_eq!(objects[0]["metadata"].get("finalizers"), None);
}

fn a_service_that_is_being_deleted_needs_no_address(test: &mut TestContext) {
    served_by_gke(test, internal("web"), "10.0.200.2");
    test.delete("web");
    test.cloud.set_quota("addresses", 0);
    test.start(&["--default-class"]);
    test.remove("web");
    test.assert_nothing_left();
}

fn an_edit_during_take_over_waits_for_the_promotion(test: &mut TestContext) {
    let ip = served_by_gke(test, internal("web"), "10.0.200.1").ip();
    let original = test.cloud.firewall(ip);
    let office = format!("{}-office", path(&original["selfLink"]));
    let copy = json!({"description": original["description"], "allowed": original["allowed"]});
    test.cloud.put(&office, copy);
    test.edit("web", json!({"metadata": {"annotations": null}}));
    test.set_ports("web", &["TCP/81"]);
    let failure = Fault::FailOperation("Internal error");
    test.cloud.api.inject("addresses.insert", failure);

    test.start(&["--default-class"]);
    assert_eq!(test.await_ports("web", &["TCP/81"]).ips(), [ip]);
    assert_mentions(test.get("web").warnings(), &["stays internal"]);
    test.remove("web");
    let left = test.cloud.resources();
    assert!(left.len() == 1 && left[0].starts_with(&office), "{left:?}");
}

fn an_ephemeral_ipv6_address_is_promoted(test: &mut TestContext) {
    let manifest = netlb("web").spec("ipFamilies", json!(["IPv6"]));
    let ip = served_by_gke(test, manifest, "2001:db8:7::").ip();
    test.cloud.change(&test.cloud.firewall(ip), |rule| {
        rule["sourceRanges"] = json!(["::/0"]);
    });
    test.start(&["--default-class"]);
    let web = await_verdict(test, "web");
    assert_eq!(
        web.condition("Ready", "reason"),
        "UpToDate",
        "{}",
        web.message()
    );
    assert_eq!(test.cloud.all("addresses")[0]["address"], json!(ip));
}

fn what_cannot_be_adopted_is_left_whole(test: &mut TestContext) {
    let ip = served_by_gke(test, netlb("web"), "203.0.113.1").ip();
    let group = format!("projects/{PROJECT}/zones/{}/instanceGroups/k8s-ig", zone(1));
    test.cloud
        .change(&test.cloud.backend_service(ip), |service| {
            service["backends"] = json!([{"group": link(&group)}]);
        });
    let finalizers = json!(["gke.networking.io/l4-netlb-v2"]);
    test.edit("web", json!({"metadata": {"finalizers": finalizers}}));
    test.start(&["--default-class"]);
    let web = test.await_reason("web", "Conflict");
    assert_mentions(
        web.message(),
        &[
            "cannot take over: move the Service with `migrate",
            "trimtab.dev/address",
        ],
    );
    assert_eq!(web.ips(), [ip]);
    assert_eq!(test.cloud.writes(), 0);
}

fn a_deleted_target_pool_service_says_why_it_stays(test: &mut TestContext) {
    let ip = served_by_gke(test, service("web"), "203.0.113.1").ip();
    let mut rule = test.cloud.rules(ip).remove(0);
    rule.as_object_mut().unwrap().remove("backendService");
    rule["target"] = json!(text(&rule["selfLink"]).replace("forwardingRules", "targetPools"));
    remove_what_gke_made(test);
    test.cloud.put(&path(&rule["selfLink"]), rule.clone());
    test.edit(
        "web",
        json!({"metadata": {"finalizers": [CLEANUP_FINALIZER]}}),
    );
    test.start(&["--default-class"]);
    test.await_reason("web", "Conflict");

    test.delete("web");
    test.await_resync();
    let web = test.get("web");
    assert_mentions(web.message(), &["only GKE's controller", CLEANUP_FINALIZER]);
    assert_eq!(web.ips(), [ip]);
    assert_eq!(test.cloud.writes(), 0);

    test.cloud.delete(&rule);
    test.controller().process.hang_up();
    test.remove("web");
}

fn remove_what_gke_made(test: &TestContext) {
    let is_gkes = |resource: &Value| text(&resource["description"]).contains("service-name");
    test.cloud.api.with(|project| {
        project.resources.retain(|_, resource| !is_gkes(resource));
    });
}

/// The user reserves the IP first. GKE's controller then deletes all else that it made.
fn beside_gke_a_service_moves_by_being_recreated(test: &mut TestContext) {
    test.start(&[]);
    let ip = served_by_gke(test, netlb("web"), "203.0.113.1").ip();
    test.cloud.reserve("kept", &ip.to_string());
    remove_what_gke_made(test);
    test.edit("web", json!({"metadata": {"finalizers": null}}));
    test.remove("web");
    let moved = netlb("web").annotated("trimtab.dev/address", "hand-kept");
    assert_eq!(test.provision(moved).ips(), [ip]);
}

fn release_warns_of_an_address_that_gke_would_not_use(test: &mut TestContext) {
    test.cloud.reserve("ignored", "203.0.113.1");
    test.cloud.reserve("used", "203.0.113.2");
    test.provision(service("old").annotated(ADDRESSES, "hand-ignored"));
    test.provision(netlb("new").annotated(ADDRESSES, "hand-used"));
    test.kill();
    let release = |name: &str| {
        let reference = format!("{}/{name}", test.namespace);
        Outcome::of(&mut test.command(&["release", &reference])).text
    };
    assert_mentions(&release("old"), &["hand-ignored"]);
    let output = release("new");
    assert!(!output.contains("hand-used hand-used"), "{output}");
}

fn a_neg_status_that_gke_removes_is_not_put_back(test: &mut TestContext) {
    const STATUS: &str = "cloud.google.com/neg-status";
    assert!(test.provision(service("web")).annotation(STATUS).is_some());
    let removal = json!({"metadata": {"annotations": {STATUS: null}}});
    let gke = test.cluster.kube.acting_as("glbc");
    gke.merge(&test.path("web"), &removal);
    test.assert_at_rest();
    assert_eq!(test.get("web").annotation(STATUS), None);
}
