//! An address is never lost by accident.

use crate::{
    Case, Cloud, Manifest, TestContext, assert_mentions, cases, eventually_eq, json, service,
};

const POLICY: &str = "trimtab.dev/deletion-policy";
const PAUSED: &str = "trimtab.dev/paused";

pub(super) fn cases<C: Cloud>() -> impl Iterator<Item = Case<C>> {
    cases![Shared:
        retain_gives_the_address_to_the_next_service,
        retain_holds_when_set_while_the_controller_is_down,
        the_default_policy_covers_a_change_of_type,
        retain_is_marked_while_the_configuration_is_frozen,
        of_two_retained_addresses_the_internal_one_returns,
        paused_changes_nothing_and_holds_deletion,
        a_misspelt_pause_holds_deletion,
        the_paused_flag_creates_nothing,
        a_pool_swap_keeps_the_address,
        another_cluster_id_is_a_conflict,
        a_restored_service_keeps_its_address,
        a_restore_under_another_cluster_id_is_a_conflict,
        a_class_dropped_from_the_flags_costs_no_address,
    ]
}

fn retain_gives_the_address_to_the_next_service<C: Cloud>(test: &mut TestContext<C>) {
    let ip = test
        .provision(service("web").annotated(POLICY, " retain "))
        .ip();
    test.annotate("web", POLICY, None);
    test.await_resync();
    test.remove("web");
    assert_eq!(test.cloud.ports(ip), [""; 0]);

    assert_ne!(test.provision(service("other")).ip(), ip);
    assert_eq!(test.provision(service("web")).ip(), ip);
    test.annotate("web", POLICY, "Delete");
    test.remove("web");
    test.remove("other");
    test.assert_nothing_left();
}

fn retain_holds_when_set_while_the_controller_is_down<C: Cloud>(test: &mut TestContext<C>) {
    let ip = test.provision(service("web")).ip();
    test.kill();
    test.annotate("web", POLICY, "Retian");
    test.delete("web");
    test.start(&[]);
    test.remove("web");
    assert_eq!(test.provision(service("web")).ip(), ip);
}

fn the_default_policy_covers_a_change_of_type<C: Cloud>(test: &mut TestContext<C>) {
    test.start(&["--default-deletion-policy=Retain"]);
    let ip = test.provision(service("web")).ip();
    test.edit("web", json!({"spec": {"type": "ClusterIP"}}));
    test.await_that("web", |web| web.finalizers().is_empty());
    assert_eq!(test.cloud.ports(ip), [""; 0]);
    assert!(!test.cloud.resources().is_empty());
    test.edit(
        "web",
        json!({"spec": {"type": "LoadBalancer", "loadBalancerClass": test.class}}),
    );
    assert_eq!(test.await_ports("web", &["TCP/18080"]).ip(), ip);
}

fn paused_changes_nothing_and_holds_deletion<C: Cloud>(test: &mut TestContext<C>) {
    let ip = test.provision(service("web")).ip();
    let writes = test.cloud.writes();
    test.annotate("web", PAUSED, "true");
    test.set_ports("web", &["TCP/18443"]);
    let web = test.await_that("web", |web| web.message().contains("waiting: "));
    assert_eq!(
        (
            web.condition("Ready", "status"),
            web.condition("Ready", "reason")
        ),
        ("Unknown", "Paused")
    );
    test.delete("web");
    assert_eq!(
        test.await_that("web", |web| web.message().contains("deletion waits"))
            .ips(),
        [ip]
    );
    test.assert_at_rest();
    assert_eq!(test.cloud.writes(), writes);

    test.annotate("web", PAUSED, None);
    test.remove("web");
    test.assert_nothing_left();
}

fn a_misspelt_pause_holds_deletion<C: Cloud>(test: &mut TestContext<C>) {
    let ip = test.provision(service("web")).ip();
    let writes = test.cloud.writes();
    test.annotate("web", PAUSED, "ture");
    test.delete("web");
    let web = test.await_that("web", |web| web.message().contains("deletion waits"));
    assert_eq!(
        (web.condition("Ready", "reason"), web.ips()),
        ("InvalidConfiguration", vec![ip])
    );
    assert_mentions(web.message(), &[PAUSED, r#""ture""#, "true, config, false"]);
    test.assert_at_rest();
    assert_eq!(test.cloud.writes(), writes);

    test.annotate("web", PAUSED, "false");
    test.remove("web");
    test.assert_nothing_left();
}

fn the_paused_flag_creates_nothing<C: Cloud>(test: &mut TestContext<C>) {
    test.start(&["--paused"]);
    test.create(service("web"));
    let web = test.await_reason("web", "Paused");
    assert_mentions(web.message(), &["--paused", "create "]);
    assert_eq!((web.finalizers().len(), test.cloud.writes()), (0, 0));
}

fn a_pool_swap_keeps_the_address<C: Cloud>(test: &mut TestContext<C>) {
    const POOL: &str = "trimtab.dev/pool";
    let Some((blue, green)) = test
        .cloud
        .add_pool("blue")
        .zip(test.cloud.add_pool("green"))
    else {
        return test.skip("the cloud has no pools");
    };
    let ip = test
        .provision(
            service("web")
                .ports(&["TCP/18080", "TCP/18443"])
                .annotated(POOL, "blue"),
        )
        .ip();
    test.annotate("web", POOL, "gren");
    assert_mentions(
        test.await_reason("web", "DependencyNotReady").message(),
        &["gren", r#"names: "green""#],
    );
    assert_eq!(test.cloud.pools(ip), [blue.as_str(); 2]);

    test.annotate("web", POOL, green.as_str());
    eventually_eq(|| test.cloud.pools(ip), [green.as_str(); 2]);
    assert_eq!(test.await_reason("web", "UpToDate").ips(), [ip]);
    test.remove("web");
    test.assert_nothing_left();
}

fn another_cluster_id_is_a_conflict<C: Cloud>(test: &mut TestContext<C>) {
    test.start(&["--cluster-id=first"]);
    let ip = test.provision(service("web")).ip();
    let writes = test.cloud.writes();
    test.annotate("web", PAUSED, "config");
    test.start(&["--cluster-id=second"]);
    test.await_resync();
    assert_eq!(test.await_reason("web", "Paused").ips(), [ip]);
    test.annotate("web", PAUSED, None);
    assert_mentions(
        test.await_reason("web", "Conflict").message(),
        &["--cluster-id first"],
    );
    test.assert_at_rest();
    test.start(&["--cluster-id=first"]);
    assert_eq!(test.await_reason("web", "UpToDate").ips(), [ip]);
    assert_eq!(test.cloud.writes(), writes);
}

fn a_class_dropped_from_the_flags_costs_no_address<C: Cloud>(test: &mut TestContext<C>) {
    let before = test.provision(service("web"));
    let other = format!("{}-other", test.class);
    test.start(&["--load-balancer-class", &other]);
    test.provision(service("other").spec("loadBalancerClass", json!(other)));
    test.await_resync();
    assert_eq!(test.cloud.ports(before.ip()), ["TCP/18080"]);
    assert_eq!(test.get("web").finalizers(), before.finalizers());
}

fn retain_is_marked_while_the_configuration_is_frozen<C: Cloud>(test: &mut TestContext<C>) {
    let ip = test.provision(service("web")).ip();
    test.edit(
        "web",
        json!({"metadata": {"annotations": {POLICY: "Retain", "trimtab.dev/scheme": "public"}}}),
    );
    test.await_reason("web", "InvalidConfiguration");
    test.edit(
        "web",
        json!({"metadata": {"annotations": null}, "spec": {"type": "ClusterIP"}}),
    );
    test.remove("web");
    assert_eq!(test.provision(service("web")).ip(), ip);
}

fn of_two_retained_addresses_the_internal_one_returns<C: Cloud>(test: &mut TestContext<C>) {
    if !C::HAS_INTERNAL {
        return test.skip("the cloud has no internal load balancers");
    }
    test.provision(service("web").annotated(POLICY, "Retain"));
    test.remove("web");
    let last = test
        .provision(
            service("web")
                .annotated(POLICY, "Retain")
                .annotated("trimtab.dev/scheme", "internal"),
        )
        .ip();
    test.remove("web");
    assert_eq!(test.provision(service("web")).ip(), last);
}

/// Takes a Service away as the loss of its cluster would, and returns what a backup holds of it.
fn lose<C: Cloud>(test: &mut TestContext<C>, name: &str) -> Manifest {
    test.kill();
    let saved = test.get(name).0;
    test.edit(name, json!({"metadata": {"finalizers": null}}));
    test.remove(name);
    let Manifest(mut backup) = service(name);
    for field in ["annotations", "finalizers"] {
        backup["metadata"][field] = saved["metadata"][field].clone();
    }
    Manifest(backup)
}

fn a_restored_service_keeps_its_address<C: Cloud>(test: &mut TestContext<C>) {
    let ip = test.provision(service("web")).ip();
    let backup = lose(test, "web");
    test.provision(backup);
    assert_eq!(test.await_ports("web", &["TCP/18080"]).ips(), [ip]);
    test.assert_at_rest();
}

fn a_restore_under_another_cluster_id_is_a_conflict<C: Cloud>(test: &mut TestContext<C>) {
    test.start(&["--cluster-id=first"]);
    let ip = test.provision(service("web")).ip();
    let backup = lose(test, "web");
    let writes = test.cloud.writes();
    test.create(backup);
    test.start(&["--cluster-id=second"]);
    let web = test.await_reason("web", "Conflict");
    assert_mentions(web.message(), &["--cluster-id first"]);
    assert_eq!(test.cloud.writes(), writes);

    test.start(&["--cluster-id=first"]);
    assert_eq!(test.await_reason("web", "UpToDate").ips(), [ip]);
}
