//! Promise 3: nothing stays leaked or doubled.

use super::FINALIZER;
use crate::{Case, Cloud, Scene, cases, eventually, eventually_eq, json, service};

pub(super) fn cases<C: Cloud>() -> impl Iterator<Item = Case<C>> {
    cases![Shared:
        a_crash_during_creation_doubles_nothing,
        a_service_deleted_while_the_controller_is_down_is_cleaned_up,
        a_type_changed_while_the_controller_is_down_is_cleaned_up,
        a_class_changed_while_the_controller_is_down_is_cleaned_up,
        what_is_gone_already_counts_as_deleted,
        a_stale_copy_of_a_deleted_service_creates_nothing,
        a_lost_finalizer_is_put_back,
        services_that_come_and_go_at_once_leave_nothing,
    ]
}

fn a_crash_during_creation_doubles_nothing<C: Cloud>(scene: &mut Scene<C>) {
    scene.provision(service("clean"));
    let (resources, writes) = (scene.cloud.resources().len(), scene.cloud.writes());
    scene.remove("clean");
    scene.kill();
    scene.create(service("web"));
    // A crash as soon as the cloud has seen one write, and again after a second.
    for _ in 0..2.min(writes) {
        let before = scene.cloud.writes();
        scene.start(&[]);
        eventually(|| {
            let is_done = scene.cloud.resources().len() == resources;
            (is_done || scene.cloud.writes() > before).then_some(()).ok_or("no write".to_owned())
        });
        scene.kill();
    }
    scene.start(&[]);
    scene.await_ports("web", &["TCP/18080"]);
    assert_eq!(scene.cloud.resources().len(), resources);
    scene.remove("web");
    scene.assert_nothing_left();
}

fn a_service_deleted_while_the_controller_is_down_is_cleaned_up<C: Cloud>(scene: &mut Scene<C>) {
    scene.provision(service("web"));
    scene.kill();
    scene.delete("web");
    assert_eq!(scene.get("web").finalizers(), [FINALIZER]);
    scene.start(&[]);
    scene.remove("web");
    scene.assert_nothing_left();
}

fn a_type_changed_while_the_controller_is_down_is_cleaned_up<C: Cloud>(scene: &mut Scene<C>) {
    let scheme = if C::HAS_INTERNAL { "internal" } else { "external" };
    scene.provision(service("web").annotated("trimtab.dev/scheme", scheme));
    scene.provision(service("other"));
    scene.kill();
    scene.edit("web", json!({"spec": {"type": "ClusterIP"}, "metadata": {"annotations": null}}));
    scene.start(&[]);
    let web = scene.await_that("web", |web| web.finalizers().is_empty());
    assert_eq!((web.condition_types().len(), web.0["metadata"].get("annotations")), (0, None));
    scene.remove("other");
    scene.assert_nothing_left();
}

fn a_class_changed_while_the_controller_is_down_is_cleaned_up<C: Cloud>(scene: &mut Scene<C>) {
    scene.provision(service("web"));
    scene.kill();
    scene.edit("web", json!({"spec": {"type": "ClusterIP"}, "metadata": {"annotations": null}}));
    scene.edit(
        "web",
        json!({"spec": {"type": "LoadBalancer", "loadBalancerClass": "example.com/foreign"}}),
    );
    let theirs = json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}});
    scene.cluster.kube.merge(&format!("{}/status", scene.path("web")), &theirs);
    scene.start(&[]);
    let web = scene.await_that("web", |web| web.finalizers().is_empty());
    assert_eq!((web.condition_types().len(), web.ip().to_string()), (0, "192.0.2.1".to_owned()));
    scene.assert_nothing_left();
}

fn what_is_gone_already_counts_as_deleted<C: Cloud>(scene: &mut Scene<C>) {
    scene.start(&["--resync=1h"]);
    let ip = scene.provision(service("web")).ip();
    scene.cloud.delete_load_balancer(ip);
    scene.remove("web");
    scene.assert_nothing_left();
}

fn a_stale_copy_of_a_deleted_service_creates_nothing<C: Cloud>(scene: &mut Scene<C>) {
    let ip = scene.provision(service("web")).ip();
    scene.assert_at_rest();
    scene.proxy.freeze_watches(Some("/services"));
    scene.edit("web", json!({"metadata": {"finalizers": null}}));
    scene.remove("web");
    let writes = scene.cloud.writes();
    scene.cloud.delete_load_balancer(ip);

    // Each resync now finds work for a Service that only the cache still has.
    let reads = scene.controller().metric("trimtab_cloud_calls_total");
    let began = std::time::Instant::now();
    eventually(|| {
        let has_read = scene.controller().metric("trimtab_cloud_calls_total") >= reads + 4.0;
        (has_read && began.elapsed().as_secs() >= 2).then_some(()).ok_or("no resync".to_owned())
    });
    assert_eq!(scene.cloud.writes(), writes);
    assert!(scene.cluster.kube.get(&scene.path("web")).is_none());

    // A successor inherits what remains.
    scene.create(service("web").ports(&["TCP/18443"]));
    scene.proxy.freeze_watches(None);
    scene.await_ports("web", &["TCP/18443"]);
    scene.remove("web");
    scene.assert_nothing_left();
}

fn a_lost_finalizer_is_put_back<C: Cloud>(scene: &mut Scene<C>) {
    scene.provision(service("web"));
    scene.edit("web", json!({"metadata": {"finalizers": null}}));
    scene.await_that("web", |web| web.finalizers() == [FINALIZER]);
}

fn services_that_come_and_go_at_once_leave_nothing<C: Cloud>(scene: &mut Scene<C>) {
    scene.start(&[]);
    for round in 0..3 {
        let names = [format!("a{round}"), format!("b{round}")];
        names.iter().for_each(|name| drop(scene.create(service(name))));
        names.iter().for_each(|name| drop(scene.await_ports(name, &["TCP/18080"])));
        names.iter().for_each(|name| scene.delete(name));
    }
    eventually_eq(|| scene.cluster.kube.list(scene.path("").trim_end_matches('/')).len(), 0);
    scene.assert_nothing_left();
}
