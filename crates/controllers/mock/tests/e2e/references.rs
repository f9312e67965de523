//! Named addresses and load balancers.

use trimtab_testkit::{Case, TestContext, assert_mentions, cases, json, service};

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

fn a_static_address_is_used_and_never_released(test: &mut TestContext<Mock>) {
    let (id, ip) = test.cloud.add_address("front");
    for reference in ["front", &id, &ip.to_string()] {
        let web = test.provision(service("web").annotated(ADDRESS, reference));
        assert_eq!(web.ips(), [ip]);
        test.remove("web");
        test.assert_nothing_left();
    }
    test.provision(service("web").spec("loadBalancerIP", json!(ip)));
    test.create(service("second").annotated(ADDRESS, "front"));
    assert_mentions(test.await_reason("second", "Conflict").message(), &["/web"]);
    test.annotate("second", "trimtab.dev/scheme", "internal");
    let second = test.await_reason("second", "InvalidConfiguration");
    assert_mentions(second.message(), &[ADDRESS, "trimtab.dev/scheme"]);
}

fn an_own_address_that_is_named_is_retained(test: &mut TestContext<Mock>) {
    let ip = test.provision(service("web")).ip();
    test.annotate("web", ADDRESS, &*ip.to_string());
    test.await_resync();
    test.annotate("web", ADDRESS, None);
    test.annotate("web", "trimtab.dev/deletion-policy", "Delete");
    test.remove("web");
    let heir = test.provision(service("heir").annotated(ADDRESS, &ip.to_string()));
    assert_eq!(heir.ips(), [ip]);
}

fn a_load_balancer_with_anothers_listener_is_retained(test: &mut TestContext<Mock>) {
    let ip = test.provision(service("web")).ip();
    let name = format!("{}.web", test.namespace);
    test.provision(
        service("guest")
            .ports(&["TCP/18443"])
            .annotated("trimtab.dev/load-balancer", &name),
    );
    test.remove("web");
    test.assert_at_rest();
    assert_eq!(test.await_ports("guest", &["TCP/18443"]).ips(), [ip]);
}

fn a_full_address_pool_is_named(test: &mut TestContext<Mock>) {
    let only = test.cluster.address(0, 250);
    test.start(&[&format!("--address-pool={only}/32")]);
    let first = test.provision(service("first").spec("ipFamilyPolicy", json!("PreferDualStack")));
    assert_mentions(first.warnings(), &["--address-pool has no IPv6"]);
    test.create(service("second"));
    assert_mentions(
        test.await_reason("second", "CloudError").message(),
        &["--address-pool", "no free IPv4"],
    );
    test.remove("first");
    assert_eq!(test.await_reason("second", "UpToDate").ip(), only);
}
