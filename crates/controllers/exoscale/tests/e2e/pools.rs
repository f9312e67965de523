//! Choosing and swapping the instance pool.

use std::net::IpAddr;
use std::time::Duration;

use trimtab_simulator_exoscale::{Fault, VENDOR_ROLE};
use trimtab_testkit::{Case, Cloud, assert_mentions, cases, eventually_eq, json, service};

use crate::cloud::{EXTERNAL, Exoscale, ID, NAME, POOL_ID, Scene, key};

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

fn a_swap_keeps_the_nlb_whether_own_or_external(scene: &mut Scene) {
    let (old, new) = (scene.cloud.pool.clone(), scene.cloud.add_pool("new").unwrap());
    scene.cloud.add_nlb("edge");
    for (name, external) in [("own", "false"), ("guest", "true")] {
        let manifest = service(name).annotated(EXTERNAL, external).annotated(POOL_ID, &old);
        let before =
            scene.provision(manifest.annotated(NAME, if name == "own" { "own" } else { "edge" }));
        let writes = scene.cloud.writes();
        scene.annotate(name, POOL_ID, ABSENT);
        let waiting = scene.await_reason(name, "DependencyNotReady");
        assert_mentions(waiting.message(), &[ABSENT]);
        assert_eq!(
            (waiting.annotation(POOL_ID), scene.cloud.pools(before.ip())),
            (Some(ABSENT), vec![old.clone()])
        );

        scene.annotate(name, POOL_ID, &*new);
        let after = scene.await_reason(name, "UpToDate");
        assert_eq!((after.ips(), after.annotation(ID)), (before.ips(), before.annotation(ID)));
        assert_eq!(scene.cloud.pools(after.ip()), [&*new]);
        assert_eq!(scene.cloud.api.writes()[writes..], [DELETE, ADD]);
    }
}

/// Returns the writes that the attempt cost.
fn swap_and_roll_back(scene: &mut Scene, fault: Fault, cause: &str) -> Vec<String> {
    let (old, new) = (scene.cloud.pool.clone(), scene.cloud.add_pool("new").unwrap());
    let ip = scene.provision(service("web").ports(&["TCP/80", "TCP/443"])).ip();
    let before = scene.cloud.writes();
    scene.cloud.api.inject(ADD, fault);
    scene.annotate("web", POOL_ID, &*new);
    let web = scene.await_reason("web", "CloudError");
    assert_mentions(web.message(), &[cause, "rolled back"]);
    scene.assert_at_rest();
    scene.start(&[]);
    scene.await_resync();
    assert_eq!((web.ips(), web.annotation(POOL_ID)), (vec![ip], Some(&*new)));
    assert_eq!(scene.cloud.pools(ip), [&*old; 2]);
    let writes = scene.cloud.api.writes().split_off(before);

    scene.annotate("web", &key("service-strategy"), "source-hash");
    scene.await_reason("web", "UpToDate");
    assert_eq!(scene.cloud.pools(ip), [&*new; 2]);
    writes
}

fn a_refused_swap_is_rolled_back_once(scene: &mut Scene) {
    let writes = swap_and_roll_back(
        scene,
        Fault::Refuse(400, "pool has no public IP"),
        "pool has no public IP",
    );
    assert_eq!(writes, [DELETE, ADD, ADD], "only one port is cut");
}

fn a_swap_whose_operation_fails_is_rolled_back(scene: &mut Scene) {
    assert_eq!(
        swap_and_roll_back(scene, Fault::FailOperation("fault"), "fault"),
        [DELETE, ADD, DELETE, ADD]
    );
}

fn a_swap_whose_reply_is_lost_goes_through(scene: &mut Scene) {
    let new = scene.cloud.add_pool("new").unwrap();
    let ip = scene.provision(service("web")).ip();
    let writes = scene.cloud.writes();
    scene.cloud.api.inject(ADD, Fault::LoseReply);
    scene.annotate("web", POOL_ID, &*new);
    eventually_eq(|| scene.cloud.pools(ip), [&*new]);
    scene.await_reason("web", "UpToDate");
    assert_eq!(scene.cloud.api.writes()[writes..], [DELETE, ADD]);
}

fn sigterm_lets_a_swap_end(scene: &mut Scene) {
    let (old, new) = (scene.cloud.pool.clone(), scene.cloud.add_pool("new").unwrap());
    let ip = scene.provision(service("web").ports(&["TCP/80", "TCP/443"])).ip();
    scene.cloud.api.with(|account| account.operation_time = Duration::from_secs(2));
    scene.annotate("web", POOL_ID, &*new);
    eventually_eq(|| scene.cloud.api.count(DELETE), 1);
    scene.controller().process.terminate();
    assert!(scene.controller().await_exit().success());
    assert_eq!(scene.cloud.pools(ip), [old, new], "the open gap is closed, and no other is opened");
}

fn a_nodepool_is_found_by_name_and_followed(scene: &mut Scene) {
    let (first, second) = (scene.cloud.add_pool("a").unwrap(), scene.cloud.add_pool("b").unwrap());
    let own_id = scene.cloud.api.with(|account| account.add_nodepool("prod", "ingress", &first));
    let manifest = service("web").annotated(&nodepool(), "Ingress").annotated(POOL_ID, &own_id);
    let web = scene.provision(manifest.annotated(&key("sks-cluster-name"), "prod"));
    assert_eq!(
        (web.annotation(POOL_ID), scene.cloud.pools(web.ip())),
        (Some(&*first), vec![first.clone()])
    );

    scene.cloud.api.with(|account| {
        account.clusters[0]["nodepools"][0]["state"] = json!("deleting");
        account.add_nodepool("prod", "ingress", &second)
    });
    let after = scene.await_that("web", |web| web.annotation(POOL_ID) == Some(&second));
    assert_eq!((after.ips(), scene.cloud.pools(web.ip())), (web.ips(), vec![second]));
}

fn a_nodepool_name_that_repeats_needs_its_cluster(scene: &mut Scene) {
    const ALIAS: &str = "service.beta.kubernetes.io/exoscale-sks-cluster-name";
    let (prod, test) = (scene.cloud.add_pool("a").unwrap(), scene.cloud.add_pool("b").unwrap());
    scene.cloud.api.with(|account| account.add_nodepool("prod", "ingress", &prod));
    let ip = scene.provision(service("web").annotated(&nodepool(), "ingress")).ip();
    let twin = scene.cloud.api.with(|account| account.add_nodepool("test", "ingress", &test));
    assert_mentions(
        scene.await_reason("web", "InvalidConfiguration").message(),
        &[&twin, "sks-cluster-name"],
    );
    assert_eq!(scene.cloud.pools(ip), [prod]);

    scene.annotate("web", ALIAS, "test");
    scene.await_reason("web", "UpToDate");
    assert_eq!(scene.cloud.pools(ip), [test]);
    scene.annotate("web", &key("sks-cluster-name"), "prod");
    assert_mentions(
        scene.await_reason("web", "InvalidConfiguration").message(),
        &[ALIAS, "contradicts"],
    );
}

fn a_nodepools_id_is_no_pool_id(scene: &mut Scene) {
    let pool = scene.cloud.pool.clone();
    let id = scene.cloud.api.with(|account| account.add_nodepool("prod", "workers", &pool));
    let before = scene.provision(service("web"));
    let writes = scene.cloud.writes();
    scene.annotate("web", POOL_ID, &*id);
    let after = scene.await_reason("web", "DependencyNotReady");
    assert_mentions(after.message(), &[r#"SKS nodepool "workers""#, &nodepool()]);
    assert_eq!((after.ips(), scene.cloud.writes()), (before.ips(), writes));
}

fn several_pools_are_never_guessed_between(scene: &mut Scene) {
    let old = scene.cloud.pool.clone();
    let serving = scene.provision(service("serving"));
    scene.kill();
    let writes = scene.cloud.writes();
    let second = scene.cloud.api.with(|account| account.add_pool("second", [2]));
    scene.annotate("serving", POOL_ID, None);
    scene.start(&[]);
    scene.create(service("new"));
    assert_mentions(
        scene.await_reason("new", "InvalidConfiguration").message(),
        &[&old, &second, POOL_ID, &nodepool()],
    );
    let after = scene.await_that("serving", |it| it.annotation(POOL_ID) == Some(&old));
    assert_eq!((after.ips(), scene.cloud.writes()), (serving.ips(), writes));

    // A Node outside any pool is skipped.
    scene.cloud.api.with(|account| {
        account.instances.last_mut().unwrap().as_object_mut().unwrap().remove("manager")
    });
    scene.start(&[]);
    assert_eq!(scene.await_reason("new", "UpToDate").annotation(POOL_ID), Some(&*old));
}

fn the_vendors_role_proves_pools_or_names_the_permission(scene: &mut Scene) {
    let [in_sks, unprovable] = ["a", "b"].map(|name| scene.cloud.add_pool(name).unwrap());
    scene.cloud.api.with(|account| {
        account.role = Some(VENDOR_ROLE);
        account.add_nodepool("prod", "ingress", &in_sks)
    });
    let ip = scene.provision(service("web").annotated(POOL_ID, &scene.cloud.pool)).ip();
    scene.annotate("web", POOL_ID, &*unprovable);
    assert_mentions(
        scene.await_reason("web", "DependencyNotReady").message(),
        &["get-instance-pool"],
    );
    assert_eq!(scene.cloud.api.count(DELETE), 0);
    scene.annotate("web", POOL_ID, &*in_sks);
    scene.await_reason("web", "UpToDate");
    assert_eq!(scene.cloud.pools(ip), [in_sks]);
}

fn inference_looks_each_instance_up_once(scene: &mut Scene) {
    for number in 3..=6 {
        scene.cluster.add_node(number, &Exoscale::provider_id(number));
    }
    scene.cluster.add_node(7, &format!("exoscale://{ABSENT}"));
    scene.cluster.add_node(8, "other-cloud://8");
    let before = [scene.provision(service("a")), scene.provision(service("b"))];
    scene.await_resync();
    let lookups = |scene: &Scene| {
        (scene.cloud.api.count("list-instances"), scene.cloud.api.count("get-instance"))
    };
    assert_eq!(lookups(scene), (1, 1));

    scene.annotate("a", ID, None);
    scene.cluster.add_node(9, &Exoscale::provider_id(9));
    scene.await_that("a", |after| after.annotation(ID) == before[0].annotation(ID));
    scene.await_resync();
    assert_eq!((lookups(scene), scene.cloud.api.count("create-load-balancer")), ((1, 2), 2));
}

/// Returns the address and the new pool once the old listener's slow deletion has begun.
fn begin_swap(scene: &mut Scene, fault: Fault) -> (IpAddr, String) {
    let new = scene.cloud.add_pool("new").unwrap();
    let ip = scene.provision(service("web")).ip();
    scene.cloud.api.with(|account| account.operation_time = Duration::from_millis(1500));
    scene.cloud.api.inject(ADD, fault);
    scene.annotate("web", POOL_ID, &*new);
    eventually_eq(|| scene.cloud.api.count(DELETE), 1);
    scene.cloud.api.with(|account| account.operation_time = Duration::from_millis(50));
    (ip, new)
}

fn a_service_deleted_during_a_failing_swap_leaks_nothing(scene: &mut Scene) {
    begin_swap(scene, Fault::Refuse(400, "no"));
    scene.remove("web");
    scene.assert_nothing_left();
}

fn a_pool_that_vanishes_during_a_swap_brings_the_old_one_back(scene: &mut Scene) {
    let (ip, _) = begin_swap(scene, Fault::Refuse(503, "later"));
    scene.cloud.api.with(|account| account.pools.pop());
    scene.await_reason("web", "DependencyNotReady");
    eventually_eq(|| scene.cloud.pools(ip), [&*scene.cloud.pool]);
}

fn a_rollback_that_cannot_work_goes_forward(scene: &mut Scene) {
    let (ip, new) = begin_swap(scene, Fault::Refuse(400, "not yet"));
    scene.cloud.api.with(|account| account.pools.remove(0));
    eventually_eq(|| scene.cloud.pools(ip), [&*new]);
    scene.await_reason("web", "UpToDate");
}

fn a_pool_id_in_capitals_stays_the_users(scene: &mut Scene) {
    let pool = scene.cloud.add_pool("without Nodes").unwrap();
    let ip = scene.provision(service("web").annotated(POOL_ID, &pool.to_uppercase())).ip();
    scene.assert_at_rest();
    assert_eq!(scene.cloud.pools(ip), [pool]);
}
