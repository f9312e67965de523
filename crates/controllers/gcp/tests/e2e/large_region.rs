//! In a region with much else, an edit reads only what concerns its Service.

use trimtab_simulator_gcp::{Exchange, KINDS};
use trimtab_testkit::{Case, Cloud, assert_mentions, await_standstill, cases, json, service};

use crate::cloud::{Gcp, TestContext, global};

pub fn cases() -> impl Iterator<Item = Case<Gcp>> {
    cases![Shared:
        an_edit_lists_no_whole_kind,
        an_edit_sees_anothers_rule_on_its_address,
        the_last_user_of_the_shared_check_takes_it_along,
    ]
}

fn fill_region(test: &TestContext) {
    test.cloud.api.with(|project| project.page_size = 500);
    for number in 0..500 {
        let check = json!({"type": "TCP", "tcpHealthCheck": {"port": 80}});
        test.cloud
            .put(&global(&format!("healthChecks/other-{number}")), check);
    }
}

/// Returns with the Services `web` and `api` at rest.
fn prepare(test: &mut TestContext) {
    fill_region(test);
    test.provision(service("web"));
    test.provision(service("api"));
    test.assert_at_rest();
    // The last resync may still be reading.
    await_standstill(|| test.cloud.api.calls().len());
}

fn lists_a_whole_kind(call: &Exchange) -> bool {
    let is_list = !call.is_write && KINDS.iter().any(|kind| call.path.ends_with(kind));
    is_list && call.query.iter().all(|(name, _)| name != "filter")
}

fn an_edit_lists_no_whole_kind(test: &mut TestContext) {
    prepare(test);
    let resources = test.cloud.resources().len();
    let known = test.cloud.api.calls().len();
    test.set_ports("web", &["TCP/18080", "TCP/18443"]);
    test.await_ports("web", &["TCP/18080", "TCP/18443"]);
    let mut calls = test.cloud.api.calls_after(known);
    calls.retain(lists_a_whole_kind);
    assert_eq!(calls.len(), 0, "{calls:?}");
    assert_eq!(test.cloud.resources().len(), resources);

    // The shared check stays for the other Service, although no excerpt shows that one.
    let shared = test.cloud.health_check(test.get("api").ip());
    test.edit("web", json!({"spec": {"externalTrafficPolicy": "Local"}}));
    test.assert_at_rest();
    assert_ne!(test.cloud.health_check(test.get("web").ip()), shared);
    assert_eq!(test.cloud.health_check(test.get("api").ip()), shared);
    let calls = test.cloud.api.calls_after(known);
    assert!(
        calls
            .iter()
            .all(|call| call.operation != "firewalls.delete")
    );

    test.remove("web");
    test.remove("api");
    assert_eq!(test.cloud.all("firewalls").len(), 0);
}

fn an_edit_sees_anothers_rule_on_its_address(test: &mut TestContext) {
    prepare(test);
    let ip = test.get("web").ip();
    let own = test.cloud.rules(ip).remove(0);
    let theirs = json!({
        "IPAddress": ip,
        "IPProtocol": "TCP",
        "ports": ["18443"],
        "loadBalancingScheme": own["loadBalancingScheme"],
        "backendService": test.cloud.backend_service(test.get("api").ip())["selfLink"],
    });
    let own_path = crate::cloud::path(&own["selfLink"]);
    let (collection, _) = own_path.rsplit_once('/').unwrap();
    test.cloud.put(&format!("{collection}/theirs"), theirs);
    let writes = test.cloud.writes();
    test.set_ports("web", &["TCP/18080", "TCP/18443"]);
    assert_mentions(test.await_reason("web", "Conflict").message(), &["theirs"]);
    assert_eq!(test.cloud.writes(), writes);
}

fn the_last_user_of_the_shared_check_takes_it_along(test: &mut TestContext) {
    fill_region(test);
    test.provision(service("web").spec("externalTrafficPolicy", json!("Local")));
    test.assert_at_rest();
    let resources = test.cloud.resources().len();
    for policy in ["Cluster", "Local"] {
        test.edit("web", json!({"spec": {"externalTrafficPolicy": policy}}));
        test.assert_at_rest();
    }
    assert_eq!(test.cloud.resources().len(), resources);
}
