//! Services with a class, beside a vendor's controller that keeps running, as on SKS.

use trimtab_testkit::{Case, Cloud, Outcome, Service, assert_mentions, cases, json, service};

use crate::cloud::{Exoscale, TestContext};
use crate::names::{ADD, EXTERNAL, ID, LOAD_BALANCER, LOAD_BALANCER_ID, POOL_ID};
use crate::vendor;

pub fn cases() -> impl Iterator<Item = Case<Exoscale>> {
    cases![Shared:
        a_pending_retry_of_the_vendor_finds_nothing_to_delete,
        a_service_moves_in_place_with_its_address_node_port_and_pool,
        a_service_moves_by_being_recreated,
        a_service_with_a_class_can_go_back_on_its_address,
        a_service_that_went_to_the_vendor_is_left_to_it,
    ]
}

fn serve_as_vendor(test: &TestContext, service: &Service) -> Service {
    vendor::serve(test, &test.cloud.api, &test.cloud.pool, service)
}

fn a_pending_retry_of_the_vendor_finds_nothing_to_delete(test: &mut TestContext) {
    let web = test.provision(service("web").annotated("trimtab.dev/deletion-policy", "Retain"));
    vendor::clean_up(test, &test.cloud.api, "web");
    assert_eq!(test.cloud.ports(web.ip()), ["TCP/18080"]);
    let id = web.annotation(LOAD_BALANCER_ID).unwrap();
    assert_eq!(id, test.cloud.nlb_id(web.ip()));

    // An ID that comes from a manifest stays, so its risk is named.
    test.annotate("web", ID, id);
    let warned = test.await_that("web", |web| !web.warnings().is_empty());
    assert_mentions(warned.warnings(), &[ID, "remove the annotation"]);
    assert_eq!(warned.annotation(ID), Some(id));
}

/// The steps are those of the documentation. A second pool has come since the vendor inferred one.
fn a_service_moves_in_place_with_its_address_node_port_and_pool(test: &mut TestContext) {
    let before = serve_as_vendor(test, &test.create(service("web").without_class()));
    test.cloud.add_node_pool("second", [2]);
    test.start(&[]);

    let mut manifest = service("web").annotated(EXTERNAL, "true").0;
    manifest["spec"]["loadBalancerClass"] = json!(test.class);
    let mut plan = test.command(&["plan", "-f", "-"]);
    let preview = Outcome::given(&mut plan, &manifest.to_string()).expect(2);
    assert_mentions(&preview, &["0 to create", "0 to delete"]);

    let protect_and_leave = json!({
        "metadata": {"annotations": {EXTERNAL: "true"}},
        "spec": {"type": "NodePort"},
    });
    test.edit("web", protect_and_leave);
    vendor::clean_up(test, &test.cloud.api, "web");
    assert_eq!(test.cloud.ports(before.ip()), [""; 0]);
    let spec = json!({"type": "LoadBalancer", "loadBalancerClass": test.class});
    test.edit("web", json!({"spec": spec}));

    let after = test.await_ports("web", &["TCP/18080"]);
    assert_eq!(after.ips(), before.ips());
    assert_eq!(after.node_port(0), before.node_port(0));
    assert_eq!(test.cloud.pools(after.ip()), [&*test.cloud.pool]);
    assert_eq!(test.cloud.api.writes(), [ADD]);

    // The vendor's ID is withdrawn, and the Service finds its NLB without it.
    vendor::clean_up(test, &test.cloud.api, "web");
    assert_eq!(test.cloud.ports(after.ip()), ["TCP/18080"]);
    test.kill();
    test.cloud.delete_listeners(after.ip());
    test.start(&[]);
    assert_eq!(test.await_ports("web", &["TCP/18080"]).ips(), before.ips());
    test.remove("web");
    assert_eq!(test.cloud.resources(), [before.annotation(ID).unwrap()]);
}

fn a_service_moves_by_being_recreated(test: &mut TestContext) {
    let old = serve_as_vendor(test, &test.create(service("web").without_class()));
    test.cloud.add_node_pool("second", [2]);
    test.start(&[]);
    test.annotate("web", EXTERNAL, "true");
    test.delete("web");
    vendor::clean_up(test, &test.cloud.api, "web");
    test.remove("web");

    let new = service("web")
        .annotated(LOAD_BALANCER, old.annotation(ID).unwrap())
        .annotated(POOL_ID, old.annotation(POOL_ID).unwrap());
    assert_eq!(test.provision(new).ips(), old.ips());
    assert_eq!(test.cloud.api.writes(), [ADD]);
}

fn a_service_with_a_class_can_go_back_on_its_address(test: &mut TestContext) {
    let ip = test.provision(service("web")).ip();
    let id = test.cloud.nlb_id(ip);
    test.annotate("web", EXTERNAL, "true");
    test.edit("web", json!({"spec": {"type": "NodePort"}}));
    test.await_that("web", |web| web.finalizers().is_empty());
    test.annotate("web", ID, &*id);
    test.edit("web", json!({"spec": {"type": "LoadBalancer"}}));

    // The vendor's controller now finds an empty NLB by its ID, and trimtab leaves both alone.
    test.provision(service("other"));
    test.assert_at_rest();
    assert_eq!(test.cloud.nlb(ip)["services"], json!([]));
    assert_eq!(test.get("web").annotation(ID), Some(&*id));
    assert_eq!(test.get("web").conditions().count(), 0);
}

fn a_service_that_went_to_the_vendor_is_left_to_it(test: &mut TestContext) {
    let ours = test.provision(service("web")).ip();
    test.kill();
    // The vendor's controller cannot make an NLB under a name that is in use.
    test.cloud
        .change_nlb(ours, |nlb| nlb["name"] = json!("renamed"));
    for kind in ["ClusterIP", "LoadBalancer"] {
        test.edit("web", json!({"spec": {"type": kind}}));
    }
    let theirs = serve_as_vendor(test, &test.get("web"));
    test.start(&[]);
    let web = test.await_that("web", |web| web.finalizers() == [vendor::FINALIZER]);
    assert_eq!(web.ips(), theirs.ips());
    assert_eq!(web.annotation(ID), theirs.annotation(ID));
    assert_eq!(test.cloud.ports(web.ip()), ["TCP/18080"]);
    assert!(test.cloud.nlb(ours).is_null());
}
