//! From the vendor's controller, and back to it.

use trimtab_simulator_exoscale::VENDOR_ROLE;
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
        the_way_back_leaves_what_the_vendor_needs,
    ]
    .chain(cases![Shared: beside_the_vendor_a_service_moves_by_being_recreated])
}

/// Leaves a Service and the cloud as the vendor's controller does.
fn served_by_vendor(scene: &Scene, manifest: Manifest) -> Service {
    let created = scene.create(manifest.without_class());
    let (name, uid, pool) =
        (text(&created.0["metadata"]["name"]), created.uid(), &scene.cloud.pool);
    let or_default = |key: &str, default| created.annotation(key).map_or(default, str::to_owned);
    let nlb = scene.cloud.api.with(|account| {
        let id = account.add_nlb(&or_default(NAME, format!("k8s-{uid}")));
        let listener = or_default(&key("service-name"), format!("{uid}-18080"));
        account.add_service(&id, &listener, (18080, created.node_port(0)), pool);
        account.nlb_mut(&id).cloned().unwrap()
    });
    let (vendor, path) =
        (scene.cluster.kube.acting_as("exoscale-cloud-controller-manager"), scene.path(&name));
    vendor.merge(&path, &json!({"metadata": {"finalizers": [VENDOR_FINALIZER], "annotations": {ID: nlb["id"], POOL_ID: pool}}}));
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
        ("wiped", service("wiped")),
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
