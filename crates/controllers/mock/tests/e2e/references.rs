//! Named addresses and load balancers.

use trimtab_testkit::{Case, Scene, assert_mentions, cases, json, service};

use crate::cloud::Mock;

const ADDRESS: &str = "trimtab.dev/address";

pub fn cases() -> impl Iterator<Item = Case<Mock>> {
    cases![Shared:
        a_static_address_is_used_and_never_released,
        an_own_address_that_is_named_is_retained,
        a_load_balancer_with_anothers_listener_is_retained,
        a_full_address_pool_is_named,
    ]
}

fn a_static_address_is_used_and_never_released(scene: &mut Scene<Mock>) {
    let (id, ip) = scene.cloud.add_address("front");
    for reference in ["front", &id, &ip.to_string()] {
        assert_eq!(scene.provision(service("web").annotated(ADDRESS, reference)).ips(), [ip]);
        scene.remove("web");
        scene.assert_nothing_left();
    }
    scene.provision(service("web").spec("loadBalancerIP", json!(ip)));
    scene.create(service("second").annotated(ADDRESS, "front"));
    assert_mentions(scene.await_reason("second", "Conflict").message(), &["/web"]);
    scene.annotate("second", "trimtab.dev/scheme", "internal");
    assert_mentions(
        scene.await_reason("second", "InvalidConfiguration").message(),
        &[ADDRESS, "trimtab.dev/scheme"],
    );
}

fn an_own_address_that_is_named_is_retained(scene: &mut Scene<Mock>) {
    let ip = scene.provision(service("web")).ip();
    scene.annotate("web", ADDRESS, &*ip.to_string());
    scene.await_resync();
    scene.annotate("web", ADDRESS, None);
    scene.annotate("web", "trimtab.dev/deletion-policy", "Delete");
    scene.remove("web");
    assert_eq!(scene.provision(service("heir").annotated(ADDRESS, &ip.to_string())).ips(), [ip]);
}

fn a_load_balancer_with_anothers_listener_is_retained(scene: &mut Scene<Mock>) {
    let ip = scene.provision(service("web")).ip();
    let name = format!("{}.web", scene.namespace);
    scene.provision(
        service("guest").ports(&["TCP/18443"]).annotated("trimtab.dev/load-balancer", &name),
    );
    scene.remove("web");
    scene.assert_at_rest();
    assert_eq!(scene.await_ports("guest", &["TCP/18443"]).ips(), [ip]);
}

fn a_full_address_pool_is_named(scene: &mut Scene<Mock>) {
    let only = scene.cluster.address(0, 250);
    scene.start(&[&format!("--address-pool={only}/32")]);
    let first = scene.provision(service("first").spec("ipFamilyPolicy", json!("PreferDualStack")));
    assert_mentions(first.warnings(), &["--address-pool has no IPv6"]);
    scene.create(service("second"));
    assert_mentions(
        scene.await_reason("second", "CloudError").message(),
        &["--address-pool", "no free IPv4"],
    );
    scene.remove("first");
    assert_eq!(scene.await_reason("second", "UpToDate").ip(), only);
}
