//! Which namespaces may use an NLB or a pool, and what a refused Service can do to others.

use trimtab_testkit::{Case, Cloud, Manifest, assert_mentions, cases, json, service};

use crate::cloud::{Exoscale, TestContext};
use crate::names::{
    EXTERNAL, ID, LISTENER_NAME, LOAD_BALANCER, LOAD_BALANCER_ID, NAME, NODEPOOL, POOL, POOL_ID,
};
use crate::vendor;

const SECRET: &str = "payroll";

pub fn cases() -> impl Iterator<Item = Case<Exoscale>> {
    cases![Shared:
        another_namespaces_nlb_is_refused_by_any_name_and_never_revealed,
        a_rule_lends_an_nlb_and_a_guest_keeps_serving_without_it,
        a_refused_service_does_not_pin_an_nlb,
        an_owner_and_its_guest_deleted_together_leave_nothing,
        a_conflict_reveals_nothing_of_another_namespace,
        a_guest_cannot_claim_its_host_or_anothers_listener,
        rules_cover_named_pools,
    ]
}

fn guest(name: &str) -> Manifest {
    service(name).ports(&["TCP/18443"])
}

fn another_namespaces_nlb_is_refused_by_any_name_and_never_revealed(test: &mut TestContext) {
    let victim = test.provision(service("web").annotated(NAME, SECRET));
    let id = test.cloud.nlb_id(victim.ip());
    let writes = test.cloud.writes();
    let other = test.add_namespace("other");
    test.in_namespace(&other, |test| {
        for (name, key) in [("a", LOAD_BALANCER), ("b", ID), ("c", LOAD_BALANCER_ID)] {
            test.create(guest(name).annotated(EXTERNAL, "true").annotated(key, &id));
            let refused = test.await_reason(name, "InvalidConfiguration");
            assert_mentions(refused.message(), &["may not use", "--allow-borrow"]);
            assert!(!refused.message().contains(SECRET), "{}", refused.message());
        }
        test.create(guest("guess").annotated(LOAD_BALANCER, "payrol"));
        let guess = test.await_reason("guess", "DependencyNotReady");
        assert!(!guess.message().contains(SECRET), "{}", guess.message());
    });
    assert_eq!(test.cloud.writes(), writes);
}

fn a_rule_lends_an_nlb_and_a_guest_keeps_serving_without_it(test: &mut TestContext) {
    let other = test.add_namespace("other");
    test.start(&["--allow-borrow", &format!("{other}=edge")]);
    let ip = test.provision(service("web").annotated(NAME, "edge")).ip();
    test.in_namespace(&other, |test| {
        let guest = test.provision(guest("guest").annotated(LOAD_BALANCER, "edge"));
        assert_eq!(guest.ips(), [ip]);
        test.start(&[]);
        let refused = test.await_reason("guest", "InvalidConfiguration");
        assert_mentions(refused.message(), &[&format!("{other}=edge")]);
        assert_eq!(refused.ips(), [ip]);
        assert_eq!(test.cloud.ports(ip), ["TCP/18080", "TCP/18443"]);
        test.remove("guest");
    });
    test.remove("web");
    test.assert_nothing_left();
}

fn a_refused_service_does_not_pin_an_nlb(test: &mut TestContext) {
    test.start(&["--allow-borrow=nobody=nothing"]);
    test.provision(service("web").annotated(NAME, "edge"));
    test.create(guest("guest").annotated(LOAD_BALANCER, "edge"));
    test.await_reason("guest", "InvalidConfiguration");
    test.remove("web");
    test.assert_nothing_left();
}

fn an_owner_and_its_guest_deleted_together_leave_nothing(test: &mut TestContext) {
    for order in [["web", "guest"], ["guest", "web"]] {
        test.provision(service("web").annotated(NAME, "edge"));
        test.provision(guest("guest").annotated(LOAD_BALANCER, "edge"));
        for name in order {
            test.delete(name);
        }
        for name in order {
            test.remove(name);
        }
        test.assert_nothing_left();
    }
}

fn a_conflict_reveals_nothing_of_another_namespace(test: &mut TestContext) {
    test.cloud.add_nlb("edge");
    let holder = service(SECRET).annotated(LISTENER_NAME, SECRET);
    test.provision(holder.annotated(LOAD_BALANCER, "edge"));
    let named = test.provision(service("payroll-api").annotated(NAME, "taken"));
    let id = test.cloud.nlb_id(named.ip());
    let other = test.add_namespace("other");
    test.in_namespace(&other, |test| {
        test.create(service("port").annotated(LOAD_BALANCER, "edge"));
        test.create(service("name").annotated(NAME, "taken"));
        for name in ["port", "name"] {
            let conflict = test.await_reason(name, "Conflict");
            let message = conflict.message();
            assert!(!message.contains(SECRET), "{message}");
            assert!(!message.contains(&id), "{message}");
            assert_mentions(message, &["another namespace"]);
        }
    });
}

/// A listener's name, a node port and the vendor's finalizer prove nothing, since users write them.
fn a_guest_cannot_claim_its_host_or_anothers_listener(test: &mut TestContext) {
    for (name, shares_node_port) in [("first", false), ("second", true)] {
        let ip = test.cloud.add_nlb(name).ip;
        let guest = test.provision(service(name).annotated(LOAD_BALANCER, name));
        let target_port = if shares_node_port {
            guest.node_port(0)
        } else {
            6443
        };
        test.cloud.add_listener(ip, "theirs", 6443, target_port);
        let theirs = test.cloud.listeners(ip).split_off(1);

        let metadata = json!({
            "annotations": {LOAD_BALANCER: null, LISTENER_NAME: "theirs"},
            "finalizers": [guest.finalizers()[0], vendor::FINALIZER],
        });
        test.edit(name, json!({"metadata": metadata}));
        test.await_resync();
        test.remove(name);
        assert_eq!(test.cloud.listeners(ip), theirs);
    }
}

fn rules_cover_named_pools(test: &mut TestContext) {
    let database = test.cloud.add_spare_pool("database");
    let nodepool = test.cloud.add_nodepool("prod", "storage", &database);
    let lent = test.cloud.add_spare_pool("pool of ingress");
    test.cloud.add_nodepool("prod", "ingress", &lent);
    test.start(&["--allow-borrow", &format!("{}=ingress", test.namespace)]);

    for (name, key, value) in [
        ("a", POOL, "database"),
        ("b", POOL, "storage"),
        ("c", POOL, &database),
        ("d", POOL, &nodepool),
        ("e", POOL_ID, &database),
        ("f", NODEPOOL, "storage"),
    ] {
        test.create(service(name).annotated(key, value));
        let refused = test.await_reason(name, "InvalidConfiguration");
        assert_mentions(refused.message(), &[key, value, "--allow-borrow"]);
    }
    test.create(service("guess").annotated(POOL, "databse"));
    let guess = test.await_reason("guess", "DependencyNotReady");
    assert!(!guess.message().contains("database"), "{}", guess.message());
    assert_eq!(test.cloud.writes(), 0);

    // A rule for a nodepool covers its instance pool, and the Nodes' only pool needs no rule.
    test.provision(service("by-name").annotated(NODEPOOL, "ingress"));
    test.provision(service("by-id").annotated(POOL_ID, &lent));
    test.provision(service("nodes").annotated(POOL_ID, &test.cloud.pool));
    test.assert_at_rest();
    test.await_reason("by-id", "UpToDate");
}
