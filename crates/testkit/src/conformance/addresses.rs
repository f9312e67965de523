//! Promise 1: an address is never lost by accident.

use crate::{Case, Cloud, Scene, assert_mentions, cases, eventually_eq, json, service};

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
        a_class_dropped_from_the_flags_costs_no_address,
    ]
}

fn retain_gives_the_address_to_the_next_service<C: Cloud>(scene: &mut Scene<C>) {
    let ip = scene.provision(service("web").annotated(POLICY, " retain ")).ip();
    scene.annotate("web", POLICY, None);
    scene.await_resync();
    scene.remove("web");
    assert_eq!(scene.cloud.ports(ip), [""; 0]);

    assert_ne!(scene.provision(service("other")).ip(), ip);
    assert_eq!(scene.provision(service("web")).ip(), ip);
    scene.annotate("web", POLICY, "Delete");
    scene.remove("web");
    scene.remove("other");
    scene.assert_nothing_left();
}

fn retain_holds_when_set_while_the_controller_is_down<C: Cloud>(scene: &mut Scene<C>) {
    let ip = scene.provision(service("web")).ip();
    scene.kill();
    scene.annotate("web", POLICY, "Retian");
    scene.delete("web");
    scene.start(&[]);
    scene.remove("web");
    assert_eq!(scene.provision(service("web")).ip(), ip);
}

fn the_default_policy_covers_a_change_of_type<C: Cloud>(scene: &mut Scene<C>) {
    scene.start(&["--default-deletion-policy=Retain"]);
    let ip = scene.provision(service("web")).ip();
    scene.edit("web", json!({"spec": {"type": "ClusterIP"}}));
    scene.await_that("web", |web| web.finalizers().is_empty());
    assert_eq!(scene.cloud.ports(ip), [""; 0]);
    assert!(!scene.cloud.resources().is_empty());
    scene.edit("web", json!({"spec": {"type": "LoadBalancer", "loadBalancerClass": scene.class}}));
    assert_eq!(scene.await_ports("web", &["TCP/18080"]).ip(), ip);
}

fn paused_changes_nothing_and_holds_deletion<C: Cloud>(scene: &mut Scene<C>) {
    let ip = scene.provision(service("web")).ip();
    let writes = scene.cloud.writes();
    scene.annotate("web", PAUSED, "true");
    scene.set_ports("web", &["TCP/18443"]);
    let web = scene.await_that("web", |web| web.message().contains("waiting: "));
    assert_eq!(
        (web.condition("Ready", "status"), web.condition("Ready", "reason")),
        ("Unknown", "Paused")
    );
    scene.delete("web");
    assert_eq!(scene.await_that("web", |web| web.message().contains("deletion waits")).ips(), [ip]);
    scene.assert_at_rest();
    assert_eq!(scene.cloud.writes(), writes);

    scene.annotate("web", PAUSED, None);
    scene.remove("web");
    scene.assert_nothing_left();
}

fn a_misspelt_pause_holds_deletion<C: Cloud>(scene: &mut Scene<C>) {
    let ip = scene.provision(service("web")).ip();
    let writes = scene.cloud.writes();
    scene.annotate("web", PAUSED, "ture");
    scene.delete("web");
    let web = scene.await_that("web", |web| web.message().contains("deletion waits"));
    assert_eq!((web.condition("Ready", "reason"), web.ips()), ("InvalidConfiguration", vec![ip]));
    assert_mentions(web.message(), &[PAUSED, r#""ture""#, "true, config, false"]);
    scene.assert_at_rest();
    assert_eq!(scene.cloud.writes(), writes);

    scene.annotate("web", PAUSED, "false");
    scene.remove("web");
    scene.assert_nothing_left();
}

fn the_paused_flag_creates_nothing<C: Cloud>(scene: &mut Scene<C>) {
    scene.start(&["--paused"]);
    scene.create(service("web"));
    let web = scene.await_reason("web", "Paused");
    assert_mentions(web.message(), &["--paused", "create "]);
    assert_eq!((web.finalizers().len(), scene.cloud.writes()), (0, 0));
}

fn a_pool_swap_keeps_the_address<C: Cloud>(scene: &mut Scene<C>) {
    const POOL: &str = "trimtab.dev/pool";
    let Some((blue, green)) = scene.cloud.add_pool("blue").zip(scene.cloud.add_pool("green"))
    else {
        scene.start(&[]);
        scene.create(service("web").annotated(POOL, "blue"));
        return assert_mentions(
            scene.await_reason("web", "InvalidConfiguration").message(),
            &[POOL],
        );
    };
    let ip = scene
        .provision(service("web").ports(&["TCP/18080", "TCP/18443"]).annotated(POOL, "blue"))
        .ip();
    scene.annotate("web", POOL, "gren");
    assert_mentions(
        scene.await_reason("web", "DependencyNotReady").message(),
        &["gren", r#"names: "green""#],
    );
    assert_eq!(scene.cloud.pools(ip), [blue.as_str(); 2]);

    scene.annotate("web", POOL, green.as_str());
    eventually_eq(|| scene.cloud.pools(ip), [green.as_str(); 2]);
    assert_eq!(scene.await_reason("web", "UpToDate").ips(), [ip]);
    scene.remove("web");
    scene.assert_nothing_left();
}

fn another_cluster_id_is_a_conflict<C: Cloud>(scene: &mut Scene<C>) {
    scene.start(&["--cluster-id=first"]);
    let ip = scene.provision(service("web")).ip();
    let writes = scene.cloud.writes();
    scene.annotate("web", PAUSED, "config");
    scene.start(&["--cluster-id=second"]);
    scene.await_resync();
    assert_eq!(scene.await_reason("web", "Paused").ips(), [ip]);
    scene.annotate("web", PAUSED, None);
    assert_mentions(scene.await_reason("web", "Conflict").message(), &["--cluster-id first"]);
    scene.assert_at_rest();
    scene.start(&["--cluster-id=first"]);
    assert_eq!(scene.await_reason("web", "UpToDate").ips(), [ip]);
    assert_eq!(scene.cloud.writes(), writes);
}

fn a_class_dropped_from_the_flags_costs_no_address<C: Cloud>(scene: &mut Scene<C>) {
    let before = scene.provision(service("web"));
    let other = format!("{}-other", scene.class);
    scene.start(&["--load-balancer-class", &other]);
    scene.provision(service("other").spec("loadBalancerClass", json!(other)));
    scene.await_resync();
    assert_eq!(scene.cloud.ports(before.ip()), ["TCP/18080"]);
    assert_eq!(scene.get("web").finalizers(), before.finalizers());
}

fn retain_is_marked_while_the_configuration_is_frozen<C: Cloud>(scene: &mut Scene<C>) {
    let ip = scene.provision(service("web")).ip();
    scene.edit(
        "web",
        json!({"metadata": {"annotations": {POLICY: "Retain", "trimtab.dev/scheme": "public"}}}),
    );
    scene.await_reason("web", "InvalidConfiguration");
    scene.edit("web", json!({"metadata": {"annotations": null}, "spec": {"type": "ClusterIP"}}));
    scene.remove("web");
    assert_eq!(scene.provision(service("web")).ip(), ip);
}

fn of_two_retained_addresses_the_internal_one_returns<C: Cloud>(scene: &mut Scene<C>) {
    let scheme = if C::HAS_INTERNAL { "internal" } else { "external" };
    scene.provision(service("web").annotated(POLICY, "Retain"));
    scene.remove("web");
    let last = scene
        .provision(
            service("web").annotated(POLICY, "Retain").annotated("trimtab.dev/scheme", scheme),
        )
        .ip();
    scene.remove("web");
    assert_eq!(scene.provision(service("web")).ip(), last);
}
