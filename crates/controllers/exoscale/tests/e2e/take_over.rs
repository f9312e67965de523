//! Services without a class, which come from the vendor's controller and go back to it.

use trimtab_simulator_exoscale::{Fault, Role};
use trimtab_testkit::{
    Case, Cloud, Manifest, Outcome, Service, assert_mentions, cases, eventually_eq, json, service,
};

use crate::cloud::{Exoscale, TestContext};
use crate::names::{EXTERNAL, ID, LISTENER_NAME, LOAD_BALANCER, NAME, POOL_ID, UPDATE};
use crate::vendor;

pub fn cases() -> impl Iterator<Item = Case<Exoscale>> {
    cases![Alone:
        adoption_keeps_the_address_and_cleans_up_later,
        a_copy_never_gets_the_first_services_nlb,
        a_name_that_disagrees_warns_until_it_is_edited,
        an_nlb_that_cannot_be_proven_is_not_replaced,
        a_frozen_take_over_is_cleaned_up_despite_a_failure,
        the_way_back_leaves_what_the_vendor_needs,
        release_warns_only_about_what_the_vendor_would_delete,
    ]
}

fn served_by_vendor(test: &TestContext, manifest: Manifest) -> Service {
    let created = test.create(manifest.without_class());
    vendor::serve(test, &test.cloud.api, &test.cloud.pool, &created)
}

fn custom_names(name: &str) -> Manifest {
    service(name)
        .annotated(NAME, name)
        .annotated(LISTENER_NAME, "http")
}

fn release_all(test: &mut TestContext) -> String {
    test.kill();
    Outcome::of(&mut test.command(&["release", "--all", "--default-class"])).expect(0)
}

fn adoption_keeps_the_address_and_cleans_up_later(test: &mut TestContext) {
    test.cloud.set_role(Role::of_vendor());
    let local = service("local")
        .ports(&["TCP/80", "UDP/80", "TCP/443"])
        .spec("externalTrafficPolicy", json!("Local"));
    let manifests = [
        ("plain", service("plain")),
        ("named", custom_names("named")),
        ("wiped", service("wiped").annotated(NAME, "custom")),
        ("local", local),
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
        assert_eq!(after.ips(), before.ips());
        assert_eq!(after.annotation(ID), before.annotation(ID));
    }
    test.assert_at_rest();
    assert_eq!(test.cloud.resources(), resources);

    test.edit("named", json!({"spec": {"type": "ClusterIP"}}));
    test.await_that("named", |named| named.finalizers().is_empty());
    for name in ["plain", "local", "wiped"] {
        test.remove(name);
    }
    test.assert_nothing_left();
}

fn a_copy_never_gets_the_first_services_nlb(test: &mut TestContext) {
    const PAUSED: &str = "trimtab.dev/paused";
    // The first Services are paused, so their NLBs stay unmarked.
    let plain = served_by_vendor(test, service("plain").annotated(PAUSED, "true"));
    let named = served_by_vendor(test, custom_names("named").annotated(PAUSED, "true"));
    let nlbs = test.cloud.with(|account| account.nlbs.clone());
    test.start(&["--default-class"]);
    for (first, reason) in [(plain, "UpToDate"), (named, "Conflict")] {
        let Manifest(mut copy) = service("copy").without_class();
        copy["metadata"]["annotations"] = first.0["metadata"]["annotations"].clone();
        copy["metadata"]["finalizers"] = json!([vendor::FINALIZER]);
        test.create(Manifest(copy).annotated(PAUSED, "false"));
        let copy = test.await_reason("copy", reason);
        assert!(!copy.ips().contains(&first.ip()));
        test.remove("copy");
    }
    assert_eq!(test.cloud.with(|account| account.nlbs.clone()), nlbs);
}

fn a_name_that_disagrees_warns_until_it_is_edited(test: &mut TestContext) {
    let ip = served_by_vendor(test, custom_names("web").annotated(EXTERNAL, "true")).ip();
    test.annotate("web", NAME, "other");
    test.cloud.add_nlb("other");
    let third = test.cloud.add_nlb("third");
    for _ in 0..2 {
        test.start(&["--default-class"]);
        test.await_resync();
        let web = test.await_reason("web", "UpToDate");
        assert_mentions(web.warnings(), &[r#""other" is not honoured"#]);
        assert_eq!(web.ips(), [ip]);
    }
    assert_eq!(test.cloud.api.writes(), [UPDATE]);

    // Neither lost annotations nor a lost listener let the name win.
    for (external, name) in [(None, None), (Some("true"), Some("other"))] {
        let annotations = json!({EXTERNAL: external, NAME: name});
        test.edit("web", json!({"metadata": {"annotations": annotations}}));
        test.await_resync();
    }
    test.cloud.delete_listeners(ip);
    test.await_resync();
    assert_eq!(test.await_ports("web", &["TCP/18080"]).ips(), [ip]);

    test.annotate("web", NAME, "third");
    test.await_that("web", |web| {
        web.ips() == [third.ip] && web.warnings().is_empty()
    });
    eventually_eq(|| test.cloud.ports(ip), [""; 0]);
}

fn an_nlb_that_cannot_be_proven_is_not_replaced(test: &mut TestContext) {
    let before = served_by_vendor(test, custom_names("web"));
    test.edit("web", json!({"metadata": {"annotations": null}}));
    test.start(&["--default-class"]);
    let after = test.await_reason("web", "Conflict");
    assert_mentions(after.message(), &[before.annotation(ID).unwrap(), EXTERNAL]);
    assert_eq!(after.ips(), before.ips());
    assert_eq!(test.cloud.writes(), 0);
}

fn a_frozen_take_over_is_cleaned_up_despite_a_failure(test: &mut TestContext) {
    let blocked = custom_names("web").spec("loadBalancerSourceRanges", json!(["10.0.0.0/8"]));
    served_by_vendor(test, blocked);
    test.set_ports("web", &["TCP/81"]);
    test.start(&["--default-class"]);
    test.await_reason("web", "InvalidConfiguration");
    let fault = Fault::FailOperation("fault");
    test.cloud.api.inject("delete-load-balancer", fault);
    test.remove("web");
    test.assert_nothing_left();
}

fn the_way_back_leaves_what_the_vendor_needs(test: &mut TestContext) {
    let before = served_by_vendor(test, service("web"));
    let mut nlb = test.cloud.nlb(before.ip());
    test.start(&["--default-class"]);
    test.await_reason("web", "UpToDate");
    let own_ip = test.provision(service("own").without_class()).ip();
    release_all(test);

    let web = test.get("web");
    assert_eq!(web.0["status"], before.0["status"]);
    assert_eq!(web.finalizers(), [vendor::FINALIZER]);
    for key in [ID, POOL_ID] {
        assert_eq!(web.annotation(key), before.annotation(key));
    }
    nlb["labels"] = json!({});
    assert_eq!(test.cloud.nlb(before.ip()), nlb);

    let own = test.get("own");
    assert_eq!(own.ips(), [own_ip]);
    assert_eq!(own.annotation(ID).unwrap(), test.cloud.nlb_id(own_ip));
    assert_eq!(own.annotation(POOL_ID).unwrap(), test.cloud.pool);
}

fn release_warns_only_about_what_the_vendor_would_delete(test: &mut TestContext) {
    test.cloud.add_nlb("spared");
    test.cloud.add_nlb("endangered");
    test.start(&["--default-class"]);
    let external = service("a").annotated(EXTERNAL, "true");
    test.provision(external.annotated(NAME, "spared").without_class());
    let named = service("b").annotated(LOAD_BALANCER, "endangered");
    test.provision(named.without_class());
    let output = release_all(test);
    assert_mentions(&output, &["endangered"]);
    assert!(!output.contains("spared"), "{output}");
}
