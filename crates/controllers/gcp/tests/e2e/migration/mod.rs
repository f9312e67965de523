//! `migrate`, beside GKE's running controllers.

mod gke;

use std::net::IpAddr;
use std::sync::Arc;

use trimtab_simulator_gcp::{KINDS, in_region};
use trimtab_testkit::migration::{
    self, Kind, Migratable, Mover, ServiceController, StandIn, VendorClient,
};
use trimtab_testkit::{Case, Cloud, assert_mentions, cases, json, service};

use self::gke::{
    BACKEND_SERVICE_BASED, INTERNAL_CLASS, L4Controller, LEGACY_INTERNAL_CLASS, LegacyBalancer,
};
use crate::cloud::{ADDRESS, ADDRESSES, Gcp, TYPE, TestContext, text};

pub fn cases() -> impl Iterator<Item = Case<Gcp>> {
    migration::cases().chain(cases![Shared:
        only_the_forwarding_rule_is_built_during_the_cut,
        the_older_controller_keeps_an_address_that_only_an_annotation_named,
        a_reserved_address_stays_its_users,
        an_address_that_gke_would_release_is_refused,
        a_failure_to_reserve_the_address_cuts_nothing,
        a_service_without_node_ports_gets_none,
    ])
}

impl Migratable for Gcp {
    const REBUILDS: bool = true;

    fn stand_ins(test: &TestContext) -> Vec<Box<dyn StandIn>> {
        let kube = &test.cluster.kube;
        let system = kube.get("/api/v1/namespaces/kube-system").unwrap();
        let newer = L4Controller {
            cloud: Arc::clone(&test.cloud),
            client: VendorClient(kube.acting_as("glbc")),
            system_uid: text(&system["metadata"]["uid"]),
            garbage: Vec::new(),
        };
        let client = VendorClient(kube.acting_as("cloud-controller-manager"));
        let balancer = LegacyBalancer {
            cloud: Arc::clone(&test.cloud),
            client: client.clone(),
        };
        vec![
            Box::new(newer),
            Box::new(ServiceController { client, balancer }),
        ]
    }

    fn kinds() -> Vec<Kind> {
        vec![
            Kind {
                name: "external",
                ask: |web| {
                    web.without_class()
                        .annotated(BACKEND_SERVICE_BASED, "enabled")
                },
            },
            Kind {
                name: "internal",
                ask: |web| web.without_class().annotated(TYPE, "Internal"),
            },
            Kind {
                name: "internal_by_class",
                ask: |web| web.spec("loadBalancerClass", json!(INTERNAL_CLASS)),
            },
            Kind {
                name: "target_pool",
                ask: |web| web.without_class(),
            },
            Kind {
                name: "instance_groups",
                ask: |web| web.spec("loadBalancerClass", json!(LEGACY_INTERNAL_CLASS)),
            },
        ]
    }

    /// An address keeps its name and description for life, so a label says that it is released.
    fn marked(&self) -> Vec<String> {
        let mut marked = Vec::new();
        for resource in KINDS.iter().flat_map(|kind| self.all(kind)) {
            let name = text(&resource["name"]);
            if name.starts_with("tt1-") && !resource["labels"].to_string().contains("released") {
                marked.push(name);
            }
        }
        marked
    }

    fn release_address(&self, ip: IpAddr) {
        let addresses = self.all("addresses");
        if let Some(address) = addresses.iter().find(|found| found["address"] == json!(ip)) {
            self.delete(address);
        }
    }
}

fn only_the_forwarding_rule_is_built_during_the_cut(test: &mut TestContext) {
    let mover = Mover::start(test);
    let web = mover.serve_by_vendor(service("web").without_class());
    mover.vendor.set_stalled(true);
    mover.run(&["web", "--yes", "--timeout=3s"]).expect(1);
    assert!(!mover.test.get("web").is_load_balancer());
    let built_ahead = mover.test.cloud.writes();

    mover.vendor.set_stalled(false);
    mover.migrate(&web, "trimtab");
    let during_the_cut = mover.test.cloud.api.writes().split_off(built_ahead);
    assert_eq!(during_the_cut, ["forwardingRules.insert"]);

    // The address was ephemeral, so it still goes with the Service.
    mover.test.remove("web");
    mover.test.assert_nothing_left();
}

fn the_older_controller_keeps_an_address_that_only_an_annotation_named(test: &mut TestContext) {
    test.cloud.reserve("web", "203.0.113.9");
    let mut mover = Mover::start(test);
    let web = mover.serve_by_trimtab(service("web").annotated(ADDRESSES, "hand-web"));
    assert_mentions(
        &mover.migrate(&web, "vendor"),
        &["loadBalancerIP: 203.0.113.9"],
    );
    assert!(mover.test.cloud.rules(web.ip())[0]["target"].is_string());
}

fn a_reserved_address_stays_its_users(test: &mut TestContext) {
    let ip = test.cloud.reserve("web", "203.0.113.9");
    let reserved = test.cloud.all("addresses");
    let mover = Mover::start(test);
    let web = mover.serve_by_vendor(
        service("web")
            .without_class()
            .spec("loadBalancerIP", json!(ip)),
    );
    assert_mentions(&mover.migrate(&web, "trimtab"), &[ADDRESS, "hand-web"]);
    mover.test.remove("web");
    assert_eq!(mover.test.cloud.all("addresses"), reserved);
}

fn an_address_that_gke_would_release_is_refused(test: &mut TestContext) {
    let mover = Mover::start(test);
    let web = mover.serve_by_vendor(service("web").without_class());
    let cloud = &mover.test.cloud;

    // GKE's older controller ignores this, and trimtab would follow it.
    cloud.reserve("other", "203.0.113.9");
    mover.test.annotate("web", ADDRESSES, "hand-other");
    mover.assert_refused(&["web", "--yes"], &["would not keep the address"]);
    mover.test.annotate("web", ADDRESSES, None);

    let name = text(&cloud.rules(web.ip())[0]["name"]);
    let address = json!({"address": web.ip(), "addressType": "EXTERNAL"});
    cloud.put(&in_region(&format!("addresses/{name}")), address);
    mover.assert_refused(&["web", "--yes"], &[&name, "deletes"]);
}

fn a_failure_to_reserve_the_address_cuts_nothing(test: &mut TestContext) {
    test.cloud.set_quota("addresses", 0);
    let mover = Mover::start(test);
    let web = mover.serve_by_vendor(service("web").without_class());
    assert_mentions(&mover.run(&["web", "--yes"]).expect(1), &["uota"]);
    assert_eq!(mover.test.get("web").0["spec"], web.0["spec"]);
    mover.migrate(&web, "vendor");
    assert!(!mover.take_cut());
    assert_eq!(mover.test.cloud.marked(), [""; 0]);
}

fn a_service_without_node_ports_gets_none(test: &mut TestContext) {
    let mover = Mover::start(test);
    let manifest = service("web")
        .without_class()
        .spec("allocateLoadBalancerNodePorts", json!(false));
    let web = mover.serve_by_vendor(manifest);
    mover.migrate(&web, "trimtab");
    assert!(mover.test.get("web").0["spec"]["ports"][0]["nodePort"].is_null());
}
