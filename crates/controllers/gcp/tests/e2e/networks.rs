//! Internal IPs, which are unique only within a network.

use trimtab_simulator_gcp::{in_region, link};
use trimtab_testkit::{Case, Cloud, assert_mentions, cases, json};

use crate::cloud::{ADDRESSES, Gcp, TestContext, await_verdict, global, internal};

pub fn cases() -> impl Iterator<Item = Case<Gcp>> {
    cases![Shared:
        the_same_ip_in_another_network_is_no_conflict,
        a_free_internal_ip_is_reserved,
        an_internal_ip_that_is_in_use_is_not_taken,
        a_selector_for_another_network_blocks,
    ]
}

fn the_same_ip_in_another_network_is_no_conflict(test: &mut TestContext) {
    let network = link(&global("networks/other"));
    let subnet = in_region("subnetworks/other");
    test.cloud.put(&subnet, json!({"network": network}));
    let address = json!({
        "address": "10.0.0.9",
        "addressType": "INTERNAL",
        "subnetwork": link(&subnet),
    });
    test.cloud.put(&in_region("addresses/hand-alien"), address);
    let rule = json!({
        "IPAddress": "10.0.0.9",
        "IPProtocol": "TCP",
        "ports": ["18080"],
        "loadBalancingScheme": "INTERNAL",
        "network": network,
        "subnetwork": link(&subnet),
    });
    test.cloud
        .put(&in_region("forwardingRules/hand-alien"), rule);
    let ip = test.cloud.reserve("ours", "10.0.0.9");

    test.start(&[]);
    test.create(internal("web").spec("loadBalancerIP", json!(ip)));
    let web = await_verdict(test, "web");
    assert_eq!(web.ips(), [ip], "{}", web.message());
    assert_eq!(web.condition("Address", "message"), "hand-ours");
    test.assert_at_rest();

    test.annotate("web", ADDRESSES, "hand-alien");
    let web = test.await_reason("web", "InvalidConfiguration");
    assert_mentions(web.message(), &["hand-alien", "another network"]);
    test.remove("web");
    test.assert_nothing_left();
}

fn a_free_internal_ip_is_reserved(test: &mut TestContext) {
    test.start(&[]);
    test.create(internal("web").spec("loadBalancerIP", json!("10.0.7.7")));
    let web = await_verdict(test, "web");
    assert_eq!(
        Vec::from_iter(web.addresses()),
        ["10.0.7.7"],
        "{}",
        web.message()
    );
    test.assert_at_rest();
    assert_eq!(test.get("web").warnings(), "");

    test.edit("web", json!({"spec": {"loadBalancerIP": "10.0.7.8"}}));
    test.await_that("web", |web| web.addresses().eq(["10.0.7.8"]));
    test.await_ports("web", &["TCP/18080"]);
    assert_eq!(test.cloud.all("addresses").len(), 1);

    test.edit("web", json!({"spec": {"loadBalancerIP": "10.9.7.8"}}));
    let web = test.await_reason("web", "DependencyNotReady");
    assert_mentions(web.message(), &["10.9.7.8", "no reserved address"]);
    test.remove("web");
    test.assert_nothing_left();
}

fn an_internal_ip_that_is_in_use_is_not_taken(test: &mut TestContext) {
    let rule = json!({
        "description": r#"{"networking.gke.io/service-name":"bank/payroll"}"#,
        "IPAddress": "10.0.7.7",
        "loadBalancingScheme": "INTERNAL",
        "ports": ["443"],
    });
    test.cloud
        .put(&in_region("forwardingRules/hand-payroll"), rule);
    test.start(&[]);
    test.create(internal("web").spec("loadBalancerIP", json!("10.0.7.7")));
    let web = test.await_reason("web", "Conflict");
    assert_mentions(web.message(), &["in use", "another namespace"]);
    assert!(!web.message().contains("payroll"), "{}", web.message());
    assert_eq!(test.cloud.writes(), 0);
}

fn a_selector_for_another_network_blocks(test: &mut TestContext) {
    test.start(&[]);
    test.create(internal("web").spec("selector", json!({"networking.gke.io/network": "dmz"})));
    let web = await_verdict(test, "web");
    assert_mentions(web.message(), &["networking.gke.io/network", "dmz"]);
    assert_eq!(test.cloud.writes(), 0);
}
