//! Choosing and swapping the instance pool.

use std::net::IpAddr;
use std::time::Duration;

use trimtab_simulator_exoscale::{Fault, VENDOR_ROLE};
use trimtab_testkit::{Case, Cloud, assert_mentions, cases, eventually_eq, json, service};

use crate::cloud::{EXTERNAL, Exoscale, ID, NAME, POOL_ID, TestContext, key};

const ABSENT: &str = "99999999-9999-9999-9999-999999999999";
const ADD: &str = "add-service-to-load-balancer";
const DELETE: &str = "delete-load-balancer-service";

pub fn cases() -> impl Iterator<Item = Case<Exoscale>> {
    cases![Shared:
        a_swap_keeps_the_nlb_whether_own_or_external,
        a_refused_swap_is_rolled_back_once,
        a_swap_whose_operation_fails_is_rolled_back,
        a_swap_whose_reply_is_lost_goes_through,
        sigterm_lets_a_swap_end,
        a_service_deleted_during_a_failing_swap_leaks_nothing,
        a_pool_that_vanishes_during_a_swap_brings_the_old_one_back,
        a_rollback_that_cannot_work_goes_forward,
        a_pool_id_in_capitals_stays_the_users,
        a_nodepool_is_found_by_name_and_followed,
        a_nodepool_name_that_repeats_needs_its_cluster,
        a_nodepools_id_is_no_pool_id,
        several_pools_are_never_guessed_between,
        the_vendors_role_proves_pools_or_names_the_permission,
    ]
    .chain(cases![Alone: inference_looks_each_instance_up_once])
}

fn nodepool() -> String {
    key("service-sks-nodepool-name")
}

fn a_swap_keeps_the_nlb_whether_own_or_external(test: &mut TestContext) {
    let (old, new) = (test.cloud.pool.clone(), test.cloud.add_pool("new").unwrap());
    test.cloud.add_nlb("edge");
    for (name, external) in [("own", "false"), ("guest", "true")] {
        let manifest = service(name)
            .annotated(EXTERNAL, external)
            .annotated(POOL_ID, &old);
        let before =
            test.provision(manifest.annotated(NAME, if name == "own" { "own" } else { "edge" }));
        let writes = test.cloud.writes();
        test.annotate(name, POOL_ID, ABSENT);
        let waiting = test.await_reason(name, "DependencyNotReady");
        assert_mentions(waiting.message(), &[ABSENT]);
        assert_eq!(
            (waiting.annotation(POOL_ID), test.cloud.pools(before.ip())),
            (Some(ABSENT), vec![old.clone()])
        );

        test.annotate(name, POOL_ID, &*new);
        let after = test.await_reason(name, "UpToDate");
        assert_eq!(
            (after.ips(), after.annotation(ID)),
            (before.ips(), before.annotation(ID))
        );
        assert_eq!(test.cloud.pools(after.ip()), [&*new]);
        assert_eq!(test.cloud.api.writes()[writes..], [DELETE, ADD]);
    }
}

/// Returns the writes that the attempt cost.
fn swap_and_roll_back(test: &mut TestContext, fault: Fault, cause: &str) -> Vec<String> {
    let (old, new) = (test.cloud.pool.clone(), test.cloud.add_pool("new").unwrap());
    let ip = test
        .provision(service("web").ports(&["TCP/80", "TCP/443"]))
        .ip();
    let before = test.cloud.writes();
    test.cloud.api.inject(ADD, fault);
    test.annotate("web", POOL_ID, &*new);
    let web = test.await_reason("web", "CloudError");
    assert_mentions(web.message(), &[cause, "rolled back"]);
    test.assert_at_rest();
    test.start(&[]);
    test.await_resync();
    assert_eq!(
        (web.ips(), web.annotation(POOL_ID)),
        (vec![ip], Some(&*new))
    );
    assert_eq!(test.cloud.pools(ip), [&*old; 2]);
    let writes = test.cloud.api.writes().split_off(before);

    test.annotate("web", &key("service-strategy"), "source-hash");
    test.await_reason("web", "UpToDate");
    assert_eq!(test.cloud.pools(ip), [&*new; 2]);
    writes
}

fn a_refused_swap_is_rolled_back_once(test: &mut TestContext) {
    let writes = swap_and_roll_back(
        test,
        Fault::Refuse(400, "pool has no public IP"),
        "pool has no public IP",
    );
    assert_eq!(writes, [DELETE, ADD, ADD], "only one port is cut");
}

fn a_swap_whose_operation_fails_is_rolled_back(test: &mut TestContext) {
    assert_eq!(
        swap_and_roll_back(test, Fault::FailOperation("fault"), "fault"),
        [DELETE, ADD, DELETE, ADD]
    );
}

fn a_swap_whose_reply_is_lost_goes_through(test: &mut TestContext) {
    let new = test.cloud.add_pool("new").unwrap();
    let ip = test.provision(service("web")).ip();
    let writes = test.cloud.writes();
    test.cloud.api.inject(ADD, Fault::LoseReply);
    test.annotate("web", POOL_ID, &*new);
    eventually_eq(|| test.cloud.pools(ip), [&*new]);
    test.await_reason("web", "UpToDate");
    assert_eq!(test.cloud.api.writes()[writes..], [DELETE, ADD]);
}

fn sigterm_lets_a_swap_end(test: &mut TestContext) {
    let (old, new) = (test.cloud.pool.clone(), test.cloud.add_pool("new").unwrap());
    let ip = test
        .provision(service("web").ports(&["TCP/80", "TCP/443"]))
        .ip();
    test.cloud
        .api
        .with(|account| account.operation_time = Duration::from_secs(2));
    test.annotate("web", POOL_ID, &*new);
    eventually_eq(|| test.cloud.api.count(DELETE), 1);
    test.controller().process.terminate();
    assert!(test.controller().await_exit().success());
    assert_eq!(
        test.cloud.pools(ip),
        [old, new],
        "the open gap is closed, and no other is opened"
    );
}

fn a_nodepool_is_found_by_name_and_followed(test: &mut TestContext) {
    let (first, second) = (
        test.cloud.add_pool("a").unwrap(),
        test.cloud.add_pool("b").unwrap(),
    );
    let own_id = test
        .cloud
        .api
        .with(|account| account.add_nodepool("prod", "ingress", &first));
    let manifest = service("web")
        .annotated(&nodepool(), "Ingress")
        .annotated(POOL_ID, &own_id);
    let web = test.provision(manifest.annotated(&key("sks-cluster-name"), "prod"));
    assert_eq!(
        (web.annotation(POOL_ID), test.cloud.pools(web.ip())),
        (Some(&*first), vec![first.clone()])
    );

    test.cloud.api.with(|account| {
        account.clusters[0]["nodepools"][0]["state"] = json!("deleting");
        account.add_nodepool("prod", "ingress", &second)
    });
    let after = test.await_that("web", |web| web.annotation(POOL_ID) == Some(&second));
    assert_eq!(
        (after.ips(), test.cloud.pools(web.ip())),
        (web.ips(), vec![second])
    );
}

fn a_nodepool_name_that_repeats_needs_its_cluster(test: &mut TestContext) {
    const ALIAS: &str = "service.beta.kubernetes.io/exoscale-sks-cluster-name";
    let (prod, staging) = (
        test.cloud.add_pool("a").unwrap(),
        test.cloud.add_pool("b").unwrap(),
    );
    test.cloud
        .api
        .with(|account| account.add_nodepool("prod", "ingress", &prod));
    let ip = test
        .provision(service("web").annotated(&nodepool(), "ingress"))
        .ip();
    let twin = test
        .cloud
        .api
        .with(|account| account.add_nodepool("test", "ingress", &staging));
    assert_mentions(
        test.await_reason("web", "InvalidConfiguration").message(),
        &[&twin, "sks-cluster-name"],
    );
    assert_eq!(test.cloud.pools(ip), [prod]);

    test.annotate("web", ALIAS, "test");
    test.await_reason("web", "UpToDate");
    assert_eq!(test.cloud.pools(ip), [staging]);
    test.annotate("web", &key("sks-cluster-name"), "prod");
    assert_mentions(
        test.await_reason("web", "InvalidConfiguration").message(),
        &[ALIAS, "contradicts"],
    );
}

fn a_nodepools_id_is_no_pool_id(test: &mut TestContext) {
    let pool = test.cloud.pool.clone();
    let id = test
        .cloud
        .api
        .with(|account| account.add_nodepool("prod", "workers", &pool));
    let before = test.provision(service("web"));
    let writes = test.cloud.writes();
    test.annotate("web", POOL_ID, &*id);
    let after = test.await_reason("web", "DependencyNotReady");
    assert_mentions(after.message(), &[r#"SKS nodepool "workers""#, &nodepool()]);
    assert_eq!((after.ips(), test.cloud.writes()), (before.ips(), writes));
}

fn several_pools_are_never_guessed_between(test: &mut TestContext) {
    let old = test.cloud.pool.clone();
    let serving = test.provision(service("serving"));
    test.kill();
    let writes = test.cloud.writes();
    let second = test
        .cloud
        .api
        .with(|account| account.add_pool("second", [2]));
    test.annotate("serving", POOL_ID, None);
    test.start(&[]);
    test.create(service("new"));
    assert_mentions(
        test.await_reason("new", "InvalidConfiguration").message(),
        &[&old, &second, POOL_ID, &nodepool()],
    );
    let after = test.await_that("serving", |it| it.annotation(POOL_ID) == Some(&old));
    assert_eq!((after.ips(), test.cloud.writes()), (serving.ips(), writes));

    // A Node outside any pool is skipped.
    test.cloud.api.with(|account| {
        account
            .instances
            .last_mut()
            .unwrap()
            .as_object_mut()
            .unwrap()
            .remove("manager")
    });
    test.start(&[]);
    assert_eq!(
        test.await_reason("new", "UpToDate").annotation(POOL_ID),
        Some(&*old)
    );
}

fn the_vendors_role_proves_pools_or_names_the_permission(test: &mut TestContext) {
    let [in_sks, unprovable] = ["a", "b"].map(|name| test.cloud.add_pool(name).unwrap());
    test.cloud.api.with(|account| {
        account.role = Some(VENDOR_ROLE);
        account.add_nodepool("prod", "ingress", &in_sks)
    });
    let ip = test
        .provision(service("web").annotated(POOL_ID, &test.cloud.pool))
        .ip();
    test.annotate("web", POOL_ID, &*unprovable);
    assert_mentions(
        test.await_reason("web", "DependencyNotReady").message(),
        &["get-instance-pool"],
    );
    assert_eq!(test.cloud.api.count(DELETE), 0);
    test.annotate("web", POOL_ID, &*in_sks);
    test.await_reason("web", "UpToDate");
    assert_eq!(test.cloud.pools(ip), [in_sks]);
}

fn inference_looks_each_instance_up_once(test: &mut TestContext) {
    for number in 3..=6 {
        test.cluster
            .add_node(number, &Exoscale::provider_id(number));
    }
    test.cluster.add_node(7, &format!("exoscale://{ABSENT}"));
    test.cluster.add_node(8, "other-cloud://8");
    let before = [test.provision(service("a")), test.provision(service("b"))];
    test.await_resync();
    let lookups = |test: &TestContext| {
        (
            test.cloud.api.count("list-instances"),
            test.cloud.api.count("get-instance"),
        )
    };
    assert_eq!(lookups(test), (1, 1));

    test.annotate("a", ID, None);
    test.cluster.add_node(9, &Exoscale::provider_id(9));
    test.await_that("a", |after| {
        after.annotation(ID) == before[0].annotation(ID)
    });
    test.await_resync();
    assert_eq!(
        (lookups(test), test.cloud.api.count("create-load-balancer")),
        ((1, 2), 2)
    );
}

/// Returns the address and the new pool once the old listener's slow deletion has begun.
fn begin_swap(test: &mut TestContext, fault: Fault) -> (IpAddr, String) {
    let new = test.cloud.add_pool("new").unwrap();
    let ip = test.provision(service("web")).ip();
    test.cloud
        .api
        .with(|account| account.operation_time = Duration::from_millis(1500));
    test.cloud.api.inject(ADD, fault);
    test.annotate("web", POOL_ID, &*new);
    eventually_eq(|| test.cloud.api.count(DELETE), 1);
    test.cloud
        .api
        .with(|account| account.operation_time = Duration::from_millis(50));
    (ip, new)
}

fn a_service_deleted_during_a_failing_swap_leaks_nothing(test: &mut TestContext) {
    begin_swap(test, Fault::Refuse(400, "no"));
    test.remove("web");
    test.assert_nothing_left();
}

fn a_pool_that_vanishes_during_a_swap_brings_the_old_one_back(test: &mut TestContext) {
    let (ip, _) = begin_swap(test, Fault::Refuse(503, "later"));
    test.cloud.api.with(|account| account.pools.pop());
    test.await_reason("web", "DependencyNotReady");
    eventually_eq(|| test.cloud.pools(ip), [&*test.cloud.pool]);
}

fn a_rollback_that_cannot_work_goes_forward(test: &mut TestContext) {
    let (ip, new) = begin_swap(test, Fault::Refuse(400, "not yet"));
    test.cloud.api.with(|account| account.pools.remove(0));
    eventually_eq(|| test.cloud.pools(ip), [&*new]);
    test.await_reason("web", "UpToDate");
}

fn a_pool_id_in_capitals_stays_the_users(test: &mut TestContext) {
    let pool = test.cloud.add_pool("without Nodes").unwrap();
    let ip = test
        .provision(service("web").annotated(POOL_ID, &pool.to_uppercase()))
        .ip();
    test.assert_at_rest();
    assert_eq!(test.cloud.pools(ip), [pool]);
}
