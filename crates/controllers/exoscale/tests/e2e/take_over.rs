//! From the vendor's controller, and back to it.

use trimtab_simulator_exoscale::{Fault, VENDOR_ROLE};
use trimtab_testkit::{
    Case, Cloud, Manifest, Outcome, Service, assert_mentions, cases, json, service,
};

use crate::cloud::{EXTERNAL, Exoscale, ID, NAME, POOL_ID, Scene, key, text};

const VENDOR_FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";

pub fn cases() -> impl Iterator<Item = Case<Exoscale>> {
    cases![Alone:
        adoption_keeps_the_address_and_cleans_up_later,
        a_copy_never_gets_the_first_services_nlb,
        a_name_that_disagrees_warns_until_it_is_edited,
        an_nlb_that_cannot_be_proven_is_not_replaced,
        a_frozen_take_over_is_cleaned_up_despite_a_failure,
        the_way_back_leaves_what_the_vendor_needs,
    ]
    .chain(cases![Shared: a_service_that_went_to_the_vendor_is_left_to_it, beside_the_vendor_a_service_moves_by_being_recreated])
}

/// Leaves a Service and the cloud as the vendor's controller does.
fn served_by_vendor(scene: &Scene, manifest: Manifest) -> Service {
    serve_as_vendor(scene, scene.create(manifest.without_class()))
}

fn serve_as_vendor(scene: &Scene, created: Service) -> Service {
    let (name, uid, pool) =
        (text(&created.0["metadata"]["name"]), created.uid(), &scene.cloud.pool);
    let or_default = |key: &str, default| created.annotation(key).map_or(default, str::to_owned);
    let nlb = scene.cloud.api.with(|account| {
        let id = account.add_nlb(&or_default(NAME, format!("k8s-{uid}")));
        for (index, port) in created.0["spec"]["ports"].as_array().unwrap().iter().enumerate() {
            let (number, is_udp) =
                (port["port"].as_u64().unwrap() as u16, port["protocol"] == "UDP");
            let listener = or_default(
                &key("service-name"),
                format!("{uid}-{number}{}", if is_udp { "-udp" } else { "" }),
            );
            account.add_service(&id, &listener, (number, created.node_port(index)), pool);
            account.services_mut(&id).unwrap()[index]["protocol"] =
                json!(text(&port["protocol"]).to_lowercase());
        }
        account.nlb_mut(&id).cloned().unwrap()
    });
    let (vendor, path) =
        (scene.cluster.kube.acting_as("exoscale-cloud-controller-manager"), scene.path(&name));
    vendor.merge_lists(&path, &json!({"metadata": {"finalizers": [VENDOR_FINALIZER], "annotations": {ID: nlb["id"], POOL_ID: pool}}}));
    vendor.merge(
        &format!("{path}/status"),
        &json!({"status": {"loadBalancer": {"ingress": [{"ip": nlb["ip"]}]}}}),
    );
    scene.get(&name)
}

fn custom_names(name: &str) -> Manifest {
    service(name).annotated(NAME, name).annotated(&key("service-name"), "http")
}

fn adoption_keeps_the_address_and_cleans_up_later(scene: &mut Scene) {
    scene.cloud.api.with(|account| account.role = Some(VENDOR_ROLE));
    let manifests = [
        ("plain", service("plain")),
        ("named", custom_names("named")),
        ("wiped", service("wiped").annotated(NAME, "custom")),
        (
            "local",
            service("local")
                .ports(&["TCP/80", "UDP/80", "TCP/443"])
                .spec("externalTrafficPolicy", json!("Local")),
        ),
    ];
    let before = manifests.map(|(name, manifest)| (name, served_by_vendor(scene, manifest)));
    scene.edit("wiped", json!({"metadata": {"annotations": null}}));
    let resources = scene.cloud.resources();
    served_by_vendor(scene, service("leaving"));
    scene.delete("leaving");

    scene.start(&["--default-class"]);
    scene.remove("leaving");
    for (name, before) in &before {
        let after = scene.await_reason(name, "UpToDate");
        assert_eq!((after.ips(), after.annotation(ID)), (before.ips(), before.annotation(ID)));
    }
    scene.assert_at_rest();
    assert_eq!(scene.cloud.resources(), resources);

    scene.edit("named", json!({"spec": {"type": "ClusterIP"}}));
    scene.await_that("named", |named| named.finalizers().is_empty());
    scene.remove("plain");
    scene.remove("local");
    scene.remove("wiped");
    scene.assert_nothing_left();
}

fn a_copy_never_gets_the_first_services_nlb(scene: &mut Scene) {
    // The first Services are paused, so their NLBs stay unmarked.
    let first = [service("plain"), custom_names("named")];
    let first = first
        .map(|manifest| served_by_vendor(scene, manifest.annotated("trimtab.dev/paused", "true")));
    let nlbs = first.each_ref().map(|first| scene.cloud.nlb(first.ip()));
    scene.start(&["--default-class"]);
    for (first, reason) in first.iter().zip(["UpToDate", "Conflict"]) {
        let Manifest(mut copy) = service("copy").without_class();
        copy["metadata"]["annotations"] = first.0["metadata"]["annotations"].clone();
        copy["metadata"]["finalizers"] = json!([VENDOR_FINALIZER]);
        scene.create(Manifest(copy).annotated("trimtab.dev/paused", "false"));
        assert!(!scene.await_reason("copy", reason).ips().contains(&first.ip()));
        scene.remove("copy");
    }
    assert_eq!(scene.cloud.api.with(|account| account.nlbs.clone()), nlbs);
}

fn a_name_that_disagrees_warns_until_it_is_edited(scene: &mut Scene) {
    let before = served_by_vendor(scene, custom_names("web").annotated(EXTERNAL, "true"));
    scene.annotate("web", NAME, "other");
    let (_, third) = (scene.cloud.add_nlb("other"), scene.cloud.add_nlb("third").1);
    for _ in 0..2 {
        scene.start(&["--default-class"]);
        scene.await_resync();
        let web = scene.await_reason("web", "UpToDate");
        assert_mentions(web.warnings(), &[r#""other" is not honoured"#]);
        assert_eq!(web.ips(), before.ips());
    }
    assert_eq!(scene.cloud.api.writes(), ["update-load-balancer-service"]);
    for (external, name) in [(None, None), (Some("true"), Some("other"))] {
        scene.edit("web", json!({"metadata": {"annotations": {EXTERNAL: external, NAME: name}}}));
        scene.await_resync();
    }
    scene.cloud.delete_listeners(before.ip());
    assert_eq!(scene.await_ports("web", &["TCP/18080"]).ips(), before.ips());
    scene.annotate("web", NAME, "third");
    scene.await_that("web", |web| web.ips() == [third] && web.warnings().is_empty());
    assert_eq!(scene.cloud.nlb(before.ip())["services"], json!([]));
}

fn the_way_back_leaves_what_the_vendor_needs(scene: &mut Scene) {
    let before = served_by_vendor(scene, service("web"));
    let nlb = scene.cloud.nlb(before.ip());
    scene.start(&["--default-class"]);
    scene.await_reason("web", "UpToDate");
    let own = scene.provision(service("own").without_class());
    scene.kill();
    let outcome = Outcome::of(&mut scene.command(&["release", "--all", "--default-class"]));
    assert_eq!(outcome.code, Some(0), "{outcome:?}");

    let (web, mut after) = (scene.get("web"), scene.cloud.nlb(before.ip()));
    assert_eq!((&web.0["status"], web.finalizers()), (&before.0["status"], vec![VENDOR_FINALIZER]));
    assert_eq!(web.0["metadata"]["annotations"], before.0["metadata"]["annotations"]);
    assert_eq!((after.as_object_mut().unwrap().remove("labels"), after), (Some(json!({})), nlb));
    let annotations = json!({ID: scene.cloud.nlb(own.ip())["id"], POOL_ID: scene.cloud.pool});
    assert_eq!(
        (&scene.get("own").0["metadata"]["annotations"], scene.get("own").ips()),
        (&annotations, own.ips())
    );
}

/// The vendor's controller removes the listeners of a deleted Service, and spares an external NLB.
fn beside_the_vendor_a_service_moves_by_being_recreated(scene: &mut Scene) {
    scene.start(&[]);
    let old = served_by_vendor(scene, service("web"));
    scene.annotate("web", EXTERNAL, "true");
    scene.cloud.delete_listeners(old.ip());
    scene.edit("web", json!({"metadata": {"finalizers": null}}));
    scene.remove("web");
    let new = service("web").annotated(EXTERNAL, "true").annotated(ID, old.annotation(ID).unwrap());
    assert_eq!(scene.provision(new).ips(), old.ips());
    assert_eq!(scene.cloud.api.writes(), ["add-service-to-load-balancer"]);
}

fn an_nlb_that_cannot_be_proven_is_not_replaced(scene: &mut Scene) {
    let before = served_by_vendor(scene, custom_names("web"));
    scene.edit("web", json!({"metadata": {"annotations": null}}));
    scene.start(&["--default-class"]);
    let after = scene.await_reason("web", "Conflict");
    assert_mentions(after.message(), &[before.annotation(ID).unwrap(), EXTERNAL]);
    assert_eq!((after.ips(), scene.cloud.writes()), (before.ips(), 0));
}

fn a_frozen_take_over_is_cleaned_up_despite_a_failure(scene: &mut Scene) {
    served_by_vendor(
        scene,
        custom_names("web").spec("loadBalancerSourceRanges", json!(["10.0.0.0/8"])),
    );
    scene.set_ports("web", &["TCP/81"]);
    scene.start(&["--default-class"]);
    scene.await_reason("web", "InvalidConfiguration");
    scene.cloud.api.inject("delete-load-balancer", Fault::FailOperation("fault"));
    scene.remove("web");
    scene.assert_nothing_left();
}

fn a_service_that_went_to_the_vendor_is_left_to_it(scene: &mut Scene) {
    let ours = scene.provision(service("web")).ip();
    scene.kill();
    for kind in ["ClusterIP", "LoadBalancer"] {
        scene.edit("web", json!({"spec": {"type": kind}}));
    }
    let theirs = serve_as_vendor(scene, scene.get("web"));
    scene.start(&[]);
    let web = scene.await_that("web", |web| web.finalizers() == [VENDOR_FINALIZER]);
    assert_eq!((web.ips(), web.annotation(ID)), (theirs.ips(), theirs.annotation(ID)));
    assert_eq!((scene.cloud.nlb(ours), scene.cloud.ports(web.ip()).len()), (json!(null), 1));
}

pub fn serve_web(scene: &Scene) {
    serve_as_vendor(scene, scene.create(service("web")));
}
