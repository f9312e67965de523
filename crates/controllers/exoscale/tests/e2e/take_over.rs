//! From the vendor's controller, and back to it.

use trimtab_simulator_exoscale::{Fault, VENDOR_ROLE};
use trimtab_testkit::{
    Case, Cloud, Manifest, Outcome, Service, assert_mentions, cases, json, service,
};

use crate::cloud::{EXTERNAL, Exoscale, ID, NAME, POOL_ID, TestContext, key, text};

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
fn served_by_vendor(test: &TestContext, manifest: Manifest) -> Service {
    serve_as_vendor(test, test.create(manifest.without_class()))
}

fn serve_as_vendor(test: &TestContext, created: Service) -> Service {
    let (name, uid, pool) = (
        text(&created.0["metadata"]["name"]),
        created.uid(),
        &test.cloud.pool,
    );
    let or_default = |key: &str, default| created.annotation(key).map_or(default, str::to_owned);
    let nlb = test.cloud.api.with(|account| {
        let id = account.add_nlb(&or_default(NAME, format!("k8s-{uid}")));
        for (index, port) in created.0["spec"]["ports"]
            .as_array()
            .unwrap()
            .iter()
            .enumerate()
        {
            let (number, is_udp) = (
                port["port"].as_u64().unwrap() as u16,
                port["protocol"] == "UDP",
            );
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
    let (vendor, path) = (
        test.cluster
            .kube
            .acting_as("exoscale-cloud-controller-manager"),
        test.path(&name),
    );
    vendor.merge_lists(&path, &json!({"metadata": {"finalizers": [VENDOR_FINALIZER], "annotations": {ID: nlb["id"], POOL_ID: pool}}}));
    vendor.merge(
        &format!("{path}/status"),
        &json!({"status": {"loadBalancer": {"ingress": [{"ip": nlb["ip"]}]}}}),
    );
    test.get(&name)
}

fn custom_names(name: &str) -> Manifest {
    service(name)
        .annotated(NAME, name)
        .annotated(&key("service-name"), "http")
}

fn adoption_keeps_the_address_and_cleans_up_later(test: &mut TestContext) {
    test.cloud
        .api
        .with(|account| account.role = Some(VENDOR_ROLE));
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
    let before = manifests.map(|(name, manifest)| (name, served_by_vendor(test, manifest)));
    test.edit("wiped", json!({"metadata": {"annotations": null}}));
    let resources = test.cloud.resources();
    served_by_vendor(test, service("leaving"));
    test.delete("leaving");

    test.start(&["--default-class"]);
    test.remove("leaving");
    for (name, before) in &before {
        let after = test.await_reason(name, "UpToDate");
        assert_eq!(
            (after.ips(), after.annotation(ID)),
            (before.ips(), before.annotation(ID))
        );
    }
    test.assert_at_rest();
    assert_eq!(test.cloud.resources(), resources);

    test.edit("named", json!({"spec": {"type": "ClusterIP"}}));
    test.await_that("named", |named| named.finalizers().is_empty());
    test.remove("plain");
    test.remove("local");
    test.remove("wiped");
    test.assert_nothing_left();
}

fn a_copy_never_gets_the_first_services_nlb(test: &mut TestContext) {
    // The first Services are paused, so their NLBs stay unmarked.
    let first = [service("plain"), custom_names("named")];
    let first = first
        .map(|manifest| served_by_vendor(test, manifest.annotated("trimtab.dev/paused", "true")));
    let nlbs = first.each_ref().map(|first| test.cloud.nlb(first.ip()));
    test.start(&["--default-class"]);
    for (first, reason) in first.iter().zip(["UpToDate", "Conflict"]) {
        let Manifest(mut copy) = service("copy").without_class();
        copy["metadata"]["annotations"] = first.0["metadata"]["annotations"].clone();
        copy["metadata"]["finalizers"] = json!([VENDOR_FINALIZER]);
        test.create(Manifest(copy).annotated("trimtab.dev/paused", "false"));
        assert!(
            !test
                .await_reason("copy", reason)
                .ips()
                .contains(&first.ip())
        );
        test.remove("copy");
    }
    assert_eq!(test.cloud.api.with(|account| account.nlbs.clone()), nlbs);
}

fn a_name_that_disagrees_warns_until_it_is_edited(test: &mut TestContext) {
    let before = served_by_vendor(test, custom_names("web").annotated(EXTERNAL, "true"));
    test.annotate("web", NAME, "other");
    let (_, third) = (test.cloud.add_nlb("other"), test.cloud.add_nlb("third").1);
    for _ in 0..2 {
        test.start(&["--default-class"]);
        test.await_resync();
        let web = test.await_reason("web", "UpToDate");
        assert_mentions(web.warnings(), &[r#""other" is not honoured"#]);
        assert_eq!(web.ips(), before.ips());
    }
    assert_eq!(test.cloud.api.writes(), ["update-load-balancer-service"]);
    for (external, name) in [(None, None), (Some("true"), Some("other"))] {
        test.edit(
            "web",
            json!({"metadata": {"annotations": {EXTERNAL: external, NAME: name}}}),
        );
        test.await_resync();
    }
    test.cloud.delete_listeners(before.ip());
    assert_eq!(test.await_ports("web", &["TCP/18080"]).ips(), before.ips());
    test.annotate("web", NAME, "third");
    test.await_that("web", |web| {
        web.ips() == [third] && web.warnings().is_empty()
    });
    assert_eq!(test.cloud.nlb(before.ip())["services"], json!([]));
}

fn the_way_back_leaves_what_the_vendor_needs(test: &mut TestContext) {
    let before = served_by_vendor(test, service("web"));
    let nlb = test.cloud.nlb(before.ip());
    test.start(&["--default-class"]);
    test.await_reason("web", "UpToDate");
    let own = test.provision(service("own").without_class());
    test.kill();
    let outcome = Outcome::of(&mut test.command(&["release", "--all", "--default-class"]));
    assert_eq!(outcome.code, Some(0), "{outcome:?}");

    let (web, mut after) = (test.get("web"), test.cloud.nlb(before.ip()));
    assert_eq!(
        (&web.0["status"], web.finalizers()),
        (&before.0["status"], vec![VENDOR_FINALIZER])
    );
    assert_eq!(
        web.0["metadata"]["annotations"],
        before.0["metadata"]["annotations"]
    );
    assert_eq!(
        (after.as_object_mut().unwrap().remove("labels"), after),
        (Some(json!({})), nlb)
    );
    let annotations = json!({ID: test.cloud.nlb(own.ip())["id"], POOL_ID: test.cloud.pool});
    assert_eq!(
        (
            &test.get("own").0["metadata"]["annotations"],
            test.get("own").ips()
        ),
        (&annotations, own.ips())
    );
}

/// The vendor's controller removes the listeners of a deleted Service, and spares an external NLB.
fn beside_the_vendor_a_service_moves_by_being_recreated(test: &mut TestContext) {
    test.start(&[]);
    let old = served_by_vendor(test, service("web"));
    test.annotate("web", EXTERNAL, "true");
    test.cloud.delete_listeners(old.ip());
    test.edit("web", json!({"metadata": {"finalizers": null}}));
    test.remove("web");
    let new = service("web")
        .annotated(EXTERNAL, "true")
        .annotated(ID, old.annotation(ID).unwrap());
    assert_eq!(test.provision(new).ips(), old.ips());
    assert_eq!(test.cloud.api.writes(), ["add-service-to-load-balancer"]);
}

fn an_nlb_that_cannot_be_proven_is_not_replaced(test: &mut TestContext) {
    let before = served_by_vendor(test, custom_names("web"));
    test.edit("web", json!({"metadata": {"annotations": null}}));
    test.start(&["--default-class"]);
    let after = test.await_reason("web", "Conflict");
    assert_mentions(after.message(), &[before.annotation(ID).unwrap(), EXTERNAL]);
    assert_eq!((after.ips(), test.cloud.writes()), (before.ips(), 0));
}

fn a_frozen_take_over_is_cleaned_up_despite_a_failure(test: &mut TestContext) {
    served_by_vendor(
        test,
        custom_names("web").spec("loadBalancerSourceRanges", json!(["10.0.0.0/8"])),
    );
    test.set_ports("web", &["TCP/81"]);
    test.start(&["--default-class"]);
    test.await_reason("web", "InvalidConfiguration");
    test.cloud
        .api
        .inject("delete-load-balancer", Fault::FailOperation("fault"));
    test.remove("web");
    test.assert_nothing_left();
}

fn a_service_that_went_to_the_vendor_is_left_to_it(test: &mut TestContext) {
    let ours = test.provision(service("web")).ip();
    test.kill();
    for kind in ["ClusterIP", "LoadBalancer"] {
        test.edit("web", json!({"spec": {"type": kind}}));
    }
    let theirs = serve_as_vendor(test, test.get("web"));
    test.start(&[]);
    let web = test.await_that("web", |web| web.finalizers() == [VENDOR_FINALIZER]);
    assert_eq!(
        (web.ips(), web.annotation(ID)),
        (theirs.ips(), theirs.annotation(ID))
    );
    assert_eq!(
        (test.cloud.nlb(ours), test.cloud.ports(web.ip()).len()),
        (json!(null), 1)
    );
}

pub fn serve_web(test: &TestContext) {
    serve_as_vendor(test, test.create(service("web")));
}
