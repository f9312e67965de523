//! Static addresses, subnets and tiers.

use std::net::IpAddr;

use trimtab_simulator_gcp::{Fault, PROJECT, in_region};
use trimtab_testkit::{Case, Cloud, assert_mentions, cases, json, service};

use crate::cloud::{ADDRESS, ADDRESSES, Gcp, SUBNET, TYPE, TestContext, global, internal, text};

const TIER: &str = "cloud.google.com/network-tier";
const OLD_SUBNET: &str = "networking.gke.io/internal-load-balancer-subnet";

pub fn cases() -> impl Iterator<Item = Case<Gcp>> {
    cases![Shared:
        a_reserved_address_is_found_by_ip_or_name_and_kept,
        a_status_ip_copied_into_the_spec_warns_and_leaks_nothing,
        an_own_address_that_is_named_is_retained,
        services_share_an_address_with_disjoint_ports,
        a_conflict_does_not_name_another_namespace,
        a_rule_lends_an_address_to_another_namespace,
        an_internal_address_is_shared_only_if_reserved_for_it,
        bad_references_delete_nothing_that_serves,
        a_tier_or_subnet_changes_only_when_asked,
        a_port_change_outlasts_a_failed_operation,
        a_borrowed_address_outlasts_its_rule_and_annotations,
    ]
}

fn a_reserved_address_is_found_by_ip_or_name_and_kept(test: &mut TestContext) {
    let ip = test.cloud.reserve("any", "10.0.22.8");
    let reserved = test.cloud.all("addresses");
    let by_ip = internal("web").spec("loadBalancerIP", json!(ip));
    let no_reference = json!({
        "metadata": {"annotations": {ADDRESSES: null, ADDRESS: null}},
        "spec": {"loadBalancerIP": null},
    });
    for manifest in [
        by_ip.clone(),
        internal("web").annotated(ADDRESSES, " hand-any "),
        by_ip.annotated(ADDRESS, "hand-any"),
    ] {
        assert_eq!(test.provision(manifest).ips(), [ip]);
        test.edit("web", no_reference.clone());
        let warning = "stays on the address hand-any";
        let web = test.await_that("web", |web| web.warnings().contains(warning));
        assert_eq!(web.ips(), [ip]);
        test.remove("web");
        test.assert_nothing_left();
        assert_eq!(test.cloud.all("addresses"), reserved);
    }
}

fn a_status_ip_copied_into_the_spec_warns_and_leaks_nothing(test: &mut TestContext) {
    let ip = test.provision(service("web")).ip();
    test.edit("web", json!({"spec": {"loadBalancerIP": ip}}));
    let warning = "is not an address of yours";
    let web = test.await_that("web", |web| web.warnings().contains(warning));
    assert_eq!(web.condition("Ready", "status"), "True");
    assert_eq!(web.ips(), [ip]);
    test.remove("web");

    test.create(service("web").spec("loadBalancerIP", json!(ip)));
    let web = test.await_reason("web", "DependencyNotReady");
    assert_mentions(web.message(), &[&ip.to_string(), "no reserved address"]);
    test.assert_nothing_left();
}

fn an_own_address_that_is_named_is_retained(test: &mut TestContext) {
    let ip = test.provision(service("web")).ip();
    test.annotate("web", ADDRESS, &*ip.to_string());
    test.assert_at_rest();
    test.remove("web");
    assert_eq!(test.cloud.resources().len(), 1);
    let heir = service("heir").annotated(ADDRESS, &ip.to_string());
    assert_eq!(test.provision(heir).ips(), [ip]);
}

fn services_share_an_address_with_disjoint_ports(test: &mut TestContext) {
    let ip = test.cloud.reserve("front", "203.0.113.10");
    let on_it = |name, ports| {
        service(name)
            .ports(ports)
            .annotated(ADDRESSES, "hand-front")
    };
    let web = test.provision(on_it("web", &["TCP/80", "TCP/443"]));
    let between = test.provision(on_it("between", &["TCP/100", "UDP/443"]));
    assert_eq!([web.ips(), between.ips()], [[ip], [ip]]);

    test.create(on_it("rival", &["TCP/443"]));
    let rival = test.await_reason("rival", "Conflict");
    let holder = format!("{}/web", test.namespace);
    assert_mentions(rival.message(), &["TCP 443", &holder]);
    test.remove("web");
    test.await_ports("rival", &["TCP/100", "TCP/443", "UDP/443"]);
}

fn a_conflict_does_not_name_another_namespace(test: &mut TestContext) {
    test.cloud.reserve("front", "203.0.113.10");
    test.provision(service("payroll").annotated(ADDRESS, "hand-front"));
    let other = test.add_namespace("other");
    test.in_namespace(&other, |test| {
        test.create(service("web").annotated(ADDRESS, "hand-front"));
        let web = test.await_reason("web", "Conflict");
        assert!(!web.message().contains("payroll"), "{}", web.message());
        assert_mentions(web.message(), &["TCP 18080", "another namespace"]);
    });
}

fn a_rule_lends_an_address_to_another_namespace(test: &mut TestContext) {
    let ip = test.provision(service("owner")).ip();
    let other = test.add_namespace("other");
    test.start(&[&format!("--allow-borrow={other}={ip}")]);
    let both = ["TCP/18080", "TCP/81"];
    test.in_namespace(&other, |test| {
        let guest = service("guest").ports(&["TCP/81"]);
        test.create(guest.annotated(ADDRESS, &ip.to_string()));
        test.await_ports("guest", &both);

        // Without the rule, as after an upgrade, what serves goes on serving.
        test.start(&[]);
        let guest = test.await_reason("guest", "InvalidConfiguration");
        assert_mentions(guest.message(), &["--allow-borrow"]);
        assert_eq!(guest.ips(), [ip]);
    });
    assert_eq!(test.cloud.ports(ip), both);
}

fn an_internal_address_is_shared_only_if_reserved_for_it(test: &mut TestContext) {
    let ip = test.cloud.reserve("inside", "10.0.0.9");
    let on_it = |name| internal(name).annotated(ADDRESSES, "hand-inside");
    test.provision(on_it("first"));
    test.create(on_it("second").ports(&["TCP/81"]));
    let second = test.await_reason("second", "Conflict");
    assert_mentions(second.message(), &["/first", "SHARED_LOADBALANCER_VIP"]);

    test.cloud
        .change(&test.cloud.all("addresses")[0], |address| {
            address["purpose"] = json!("SHARED_LOADBALANCER_VIP");
        });
    test.await_resync();
    let second = test.await_ports("second", &["TCP/18080", "TCP/81"]);
    assert_eq!(second.ips(), [ip]);
}

fn bad_references_delete_nothing_that_serves(test: &mut TestContext) {
    const INVALID: &str = "InvalidConfiguration";
    const MISSING: &str = "DependencyNotReady";
    let cloud = &test.cloud;
    cloud.reserve("outside", "203.0.113.10");
    cloud.reserve("one", "10.0.0.1");
    cloud.reserve("two", "10.0.0.2");
    let far = format!("projects/{PROJECT}/regions/us-east1/addresses/hand-far");
    cloud.put(&far, json!({"address": "203.0.113.11"}));
    let everywhere = global("addresses/hand-global");
    cloud.put(&everywhere, json!({"address": "203.0.113.12"}));
    let dns = json!({"address": "10.0.0.3", "addressType": "INTERNAL", "purpose": "DNS_RESOLVER"});
    cloud.put(&in_region("addresses/hand-dns"), dns);

    let ip = test.provision(internal("web")).ip();
    let writes = test.cloud.writes();
    for (key, value, reason, part) in [
        (ADDRESSES, "hand-onw", MISSING, r#"names: "hand-one""#),
        (ADDRESSES, "hand-outside", INVALID, "is external"),
        (ADDRESSES, "hand-far", INVALID, "is in us-east1"),
        (ADDRESSES, "hand-global", INVALID, "is global"),
        (ADDRESSES, "hand-dns", INVALID, "another purpose"),
        (ADDRESSES, "hand-one,hand-two", INVALID, "contradicts"),
        (ADDRESSES, "a,b,c", INVALID, "one or two names"),
        (SUBNET, "iner", MISSING, r#"names: "inner""#),
        (SUBNET, "../networks/vpc", INVALID, "the name of a subnet"),
        ("trimtab.dev/scheme", "external", INVALID, TYPE),
        (TYPE, "Interal", INVALID, "one of Internal, External"),
    ] {
        test.edit("web", json!({"metadata": {"annotations": null}}));
        let annotations = json!({TYPE: "Internal", key: value});
        test.edit("web", json!({"metadata": {"annotations": annotations}}));
        let web = test.await_that("web", |web| web.message().contains(part));
        assert_eq!(web.condition("Ready", "reason"), reason, "{value}");
        assert_eq!(web.ips(), [ip]);
        assert_mentions(web.message(), &[key]);
    }
    assert_eq!(test.cloud.writes(), writes);
}

fn a_tier_or_subnet_changes_only_when_asked(test: &mut TestContext) {
    for (manifest, key, [old, new], field) in [
        (service("web"), TIER, ["Standard", "Premium"], "networkTier"),
        (
            internal("web"),
            OLD_SUBNET,
            ["plain", "inner"],
            "subnetwork",
        ),
    ] {
        let assert_rule_has = |test: &TestContext, ip: IpAddr, value: &str| {
            let actual = text(&test.cloud.rules(ip)[0][field]).to_lowercase();
            assert!(actual.ends_with(&value.to_lowercase()), "{actual}");
        };
        let first = test.provision(manifest.annotated(key, old)).ip();
        test.annotate("web", key, None);
        test.await_resync();
        assert_eq!(test.get("web").ips(), [first]);
        assert_rule_has(test, first, old);

        test.annotate("web", key, new);
        let moved = test.await_that("web", |web| web.ips().len() == 1 && web.ip() != first);
        assert_rule_has(test, moved.ip(), new);
        test.remove("web");
        test.assert_nothing_left();
    }
}

fn a_port_change_outlasts_a_failed_operation(test: &mut TestContext) {
    let ip = test.provision(internal("web").ports(&["TCP/80"])).ip();
    for port in ["TCP/8080", "UDP/53"] {
        let failure = Fault::FailOperation("Internal error");
        test.cloud.api.inject("forwardingRules.insert", failure);
        test.set_ports("web", &[port]);
        assert_eq!(test.await_ports("web", &[port]).ips(), [ip]);
    }
    assert_eq!(test.cloud.api.count("forwardingRules.insert"), 5);
}

fn a_borrowed_address_outlasts_its_rule_and_annotations(test: &mut TestContext) {
    let ip = test.cloud.reserve("inside", "10.0.0.9");
    test.provision(internal("web").annotated(ADDRESSES, "hand-inside"));
    test.kill();
    test.edit("web", json!({"metadata": {"annotations": null}}));
    test.cloud.delete_listeners(ip);
    test.start(&[]);
    assert_eq!(test.await_ports("web", &["TCP/18080"]).ips(), [ip]);
}
