//! Static addresses, subnets and tiers.

use trimtab_simulator_gcp::{Fault, PROJECT, in_region};
use trimtab_testkit::{Case, Cloud, assert_mentions, cases, json, service};

use crate::cloud::{Gcp, SUBNET, TYPE, TestContext, internal, text};

const NAMES: &str = "networking.gke.io/load-balancer-ip-addresses";
const ADDRESS: &str = "trimtab.dev/address";
const TIER: &str = "cloud.google.com/network-tier";

pub fn cases() -> impl Iterator<Item = Case<Gcp>> {
    cases![Shared:
        a_reserved_address_is_found_by_ip_or_name_and_kept,
        a_status_ip_copied_into_the_spec_warns_and_leaks_nothing,
        an_own_address_that_is_named_is_retained,
        services_share_an_address_with_disjoint_ports,
        an_internal_address_is_shared_only_if_reserved_for_it,
        bad_references_delete_nothing_that_serves,
        a_tier_or_subnet_changes_only_when_asked,
        the_ip_survives_a_failed_insert,
        a_borrowed_address_outlasts_its_rule_and_annotations,
        an_edit_that_cannot_be_honoured_costs_no_ipv6_address,
        a_missing_ipv6_range_is_served_in_part_or_refused,
    ]
}

fn a_reserved_address_is_found_by_ip_or_name_and_kept(test: &mut TestContext) {
    let ip = test.cloud.reserve("any", "10.0.22.8");
    let reserved = test.cloud.all("addresses");
    let by_ip = internal("web").spec("loadBalancerIP", json!(ip));
    for manifest in [
        by_ip.clone(),
        internal("web").annotated(NAMES, " hand-any "),
        by_ip.annotated(ADDRESS, "hand-any"),
    ] {
        assert_eq!(test.provision(manifest).ips(), [ip]);
        test.edit("web", json!({"metadata": {"annotations": {NAMES: null, ADDRESS: null}}, "spec": {"loadBalancerIP": null}}));
        assert_eq!(
            test.await_that("web", |web| web
                .warnings()
                .contains("stays on the address hand-any"))
                .ips(),
            [ip]
        );
        test.remove("web");
        test.assert_nothing_left();
        assert_eq!(test.cloud.all("addresses"), reserved);
    }
}

fn a_status_ip_copied_into_the_spec_warns_and_leaks_nothing(test: &mut TestContext) {
    let ip = test.provision(service("web")).ip();
    test.edit("web", json!({"spec": {"loadBalancerIP": ip}}));
    let web = test.await_that("web", |web| {
        web.warnings().contains("is not an address of yours")
    });
    assert_eq!(
        (web.condition("Ready", "status"), web.ips()),
        ("True", vec![ip])
    );
    test.remove("web");
    test.create(service("web").spec("loadBalancerIP", json!(ip)));
    assert_mentions(
        test.await_reason("web", "DependencyNotReady").message(),
        &[&ip.to_string(), "no reserved address"],
    );
    test.assert_nothing_left();
}

fn an_own_address_that_is_named_is_retained(test: &mut TestContext) {
    let ip = test.provision(service("web")).ip();
    test.annotate("web", ADDRESS, &*ip.to_string());
    test.assert_at_rest();
    test.remove("web");
    assert_eq!(test.cloud.resources().len(), 1);
    assert_eq!(
        test.provision(service("heir").annotated(ADDRESS, &ip.to_string()))
            .ips(),
        [ip]
    );
}

fn services_share_an_address_with_disjoint_ports(test: &mut TestContext) {
    let ip = test.cloud.reserve("front", "203.0.113.10");
    for (name, ports) in [
        ("web", &["TCP/80", "TCP/443"][..]),
        ("between", &["TCP/100", "UDP/443"]),
    ] {
        assert_eq!(
            test.provision(service(name).ports(ports).annotated(NAMES, "hand-front"))
                .ips(),
            [ip]
        );
    }
    test.create(
        service("rival")
            .ports(&["TCP/443"])
            .annotated(NAMES, "hand-front"),
    );
    assert_mentions(
        test.await_reason("rival", "Conflict").message(),
        &["TCP 443", &format!("{}/web", test.namespace)],
    );
    test.remove("web");
    test.await_ports("rival", &["TCP/100", "TCP/443", "UDP/443"]);
}

fn an_internal_address_is_shared_only_if_reserved_for_it(test: &mut TestContext) {
    let ip = test.cloud.reserve("inside", "10.0.0.9");
    test.provision(internal("first").annotated(NAMES, "hand-inside"));
    test.create(
        internal("second")
            .ports(&["TCP/81"])
            .annotated(NAMES, "hand-inside"),
    );
    assert_mentions(
        test.await_reason("second", "Conflict").message(),
        &["/first", "SHARED_LOADBALANCER_VIP"],
    );
    test.cloud
        .change(&test.cloud.all("addresses")[0], |address| {
            address["purpose"] = json!("SHARED_LOADBALANCER_VIP")
        });
    assert_eq!(
        test.await_ports("second", &["TCP/18080", "TCP/81"]).ips(),
        [ip]
    );
}

fn bad_references_delete_nothing_that_serves(test: &mut TestContext) {
    test.cloud.reserve("outside", "203.0.113.10");
    test.cloud.reserve("one", "10.0.0.1");
    test.cloud.reserve("two", "10.0.0.2");
    test.cloud.api.with(|project| {
        project.put(
            &format!("projects/{PROJECT}/regions/us-east1/addresses/hand-far"),
            json!({"address": "203.0.113.11"}),
        );
        project.put(
            &format!("projects/{PROJECT}/global/addresses/hand-global"),
            json!({"address": "203.0.113.12"}),
        );
        project.put(
            &in_region("addresses/hand-dns"),
            json!({"address": "10.0.0.3", "addressType": "INTERNAL", "purpose": "DNS_RESOLVER"}),
        );
    });
    let ip = test.provision(internal("web")).ip();
    let writes = test.cloud.writes();
    for (key, value, reason, part) in [
        (
            NAMES,
            "hand-onw",
            "DependencyNotReady",
            r#"names: "hand-one""#,
        ),
        (NAMES, "hand-outside", "InvalidConfiguration", "is external"),
        (NAMES, "hand-far", "InvalidConfiguration", "is in us-east1"),
        (NAMES, "hand-global", "InvalidConfiguration", "is global"),
        (NAMES, "hand-dns", "InvalidConfiguration", "another purpose"),
        (
            NAMES,
            "hand-one,hand-two",
            "InvalidConfiguration",
            "contradicts",
        ),
        (NAMES, "a,b,c", "InvalidConfiguration", "one or two names"),
        (SUBNET, "iner", "DependencyNotReady", r#"names: "inner""#),
        (
            SUBNET,
            "../../global/networks/vpc",
            "InvalidConfiguration",
            "the name of a subnet",
        ),
        (
            "trimtab.dev/scheme",
            "external",
            "InvalidConfiguration",
            TYPE,
        ),
        (
            "networking.gke.io/ip-collection-v6",
            "mine",
            "InvalidConfiguration",
            "cannot be honoured",
        ),
        (
            TYPE,
            "Interal",
            "InvalidConfiguration",
            "one of Internal, External",
        ),
    ] {
        test.edit("web", json!({"metadata": {"annotations": null}}));
        test.edit(
            "web",
            json!({"metadata": {"annotations": {TYPE: "Internal", key: value}}}),
        );
        let web = test.await_that("web", |web| web.message().contains(part));
        assert_eq!(
            (web.condition("Ready", "reason"), web.ips()),
            (reason, vec![ip]),
            "{value}"
        );
        assert_mentions(web.message(), &[key]);
    }
    assert_eq!(test.cloud.writes(), writes);
}

fn a_tier_or_subnet_changes_only_when_asked(test: &mut TestContext) {
    for (manifest, key, values, field) in [
        (service("web"), TIER, ["Standard", "Premium"], "networkTier"),
        (
            internal("web"),
            "networking.gke.io/internal-load-balancer-subnet",
            ["plain", "inner"],
            "subnetwork",
        ),
    ] {
        let has = |test: &TestContext, ip, value: &str| {
            text(&test.cloud.rules(ip)[0][field])
                .to_lowercase()
                .ends_with(&value.to_lowercase())
        };
        let first = test.provision(manifest.annotated(key, values[0])).ip();
        test.annotate("web", key, None);
        test.await_resync();
        assert!(test.get("web").ips() == [first] && has(test, first, values[0]));
        test.annotate("web", key, values[1]);
        let second = test
            .await_that("web", |web| web.ips().len() == 1 && web.ip() != first)
            .ip();
        assert!(has(test, second, values[1]));
        test.remove("web");
        test.assert_nothing_left();
    }
}

fn the_ip_survives_a_failed_insert(test: &mut TestContext) {
    let ip = test.provision(internal("web")).ip();
    test.cloud.api.inject(
        "forwardingRules.insert",
        Fault::FailOperation("Internal error"),
    );
    test.set_ports("web", &["UDP/53"]);
    assert_mentions(
        test.await_reason("web", "CloudError").message(),
        &["Internal error", "rolled back"],
    );
    test.assert_at_rest();
    assert_eq!(
        (test.get("web").ips(), test.cloud.ports(ip)),
        (vec![ip], vec!["TCP/18080".to_owned()])
    );
    test.set_ports("web", &["UDP/54"]);
    assert_eq!(test.await_ports("web", &["UDP/54"]).ips(), [ip]);
}

fn a_missing_ipv6_range_is_served_in_part_or_refused(test: &mut TestContext) {
    let web = test.provision(internal("web").spec("ipFamilyPolicy", json!("PreferDualStack")));
    assert_mentions(
        web.warnings(),
        &["nodes has no internal IPv6 range", SUBNET],
    );
    test.edit(
        "web",
        json!({"spec": {"ipFamilyPolicy": "RequireDualStack"}}),
    );
    assert_eq!(
        test.await_reason("web", "InvalidConfiguration").ips(),
        web.ips()
    );
}

fn a_borrowed_address_outlasts_its_rule_and_annotations(test: &mut TestContext) {
    let ip = test.cloud.reserve("inside", "10.0.0.9");
    test.provision(internal("web").annotated(NAMES, "hand-inside"));
    test.kill();
    test.edit("web", json!({"metadata": {"annotations": null}}));
    test.cloud.delete_listeners(ip);
    test.start(&[]);
    assert_eq!(test.await_ports("web", &["TCP/18080"]).ips(), [ip]);
}

fn an_edit_that_cannot_be_honoured_costs_no_ipv6_address(test: &mut TestContext) {
    let ips = test
        .provision(service("web").spec("ipFamilyPolicy", json!("PreferDualStack")))
        .ips();
    test.annotate("web", SUBNET, "plain");
    assert_eq!(
        (
            ips.len(),
            test.await_reason("web", "InvalidConfiguration").ips()
        ),
        (2, ips)
    );
}
