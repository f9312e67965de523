//! NLBs that a Service names.

use trimtab_testkit::{Case, Cloud, Manifest, assert_mentions, cases, json, service};

use crate::cloud::{EXTERNAL, Exoscale, ID, NAME, Scene, text};

pub fn cases() -> impl Iterator<Item = Case<Exoscale>> {
    cases![Shared:
        a_changed_name_moves_the_listeners,
        a_changed_id_moves_the_listeners,
        an_nlb_recreated_under_its_name_is_followed,
        services_share_one_nlb,
        missing_and_ambiguous_nlbs_create_nothing,
        external_protects_an_nlb_that_trimtab_made,
        external_protects_even_if_added_just_before_deletion,
        an_own_nlb_with_anothers_listener_is_retained,
        lost_annotations_lose_nothing,
        an_nlb_that_a_waiting_service_names_outlives_its_owner,
        a_listener_on_the_same_node_port_is_still_anothers,
        an_id_alone_takes_no_nlb,
        an_nlb_without_an_address_is_waited_for,
    ]
}

fn external(name: &str) -> Manifest {
    service(name).annotated(EXTERNAL, "True")
}

fn a_changed_name_moves_the_listeners(scene: &mut Scene) {
    let ((_, first), (id, second)) = (scene.cloud.add_nlb("first"), scene.cloud.add_nlb("second"));
    let untouched = scene.cloud.nlb(first);
    assert_eq!(scene.provision(external("web").annotated(NAME, "first")).ip(), first);
    scene.annotate("web", NAME, "second");
    let web =
        scene.await_that("web", |web| web.ips() == [second] && web.annotation(ID) == Some(&id));
    assert_eq!(
        (scene.cloud.ports(web.ip()), scene.cloud.nlb(first)),
        (vec!["TCP/18080".to_owned()], untouched)
    );
    let (add, delete) = ("add-service-to-load-balancer", "delete-load-balancer-service");
    assert_eq!(scene.cloud.api.writes(), [add, add, delete]);
}

fn a_changed_id_moves_the_listeners(scene: &mut Scene) {
    let ((id, first), (next, second)) =
        (scene.cloud.add_nlb("first"), scene.cloud.add_nlb("second"));
    assert_eq!(scene.provision(external("web").annotated(ID, &id.to_uppercase())).ip(), first);
    scene.annotate("web", ID, &*next);
    scene.await_that("web", |web| web.ips() == [second]);
    assert_eq!(scene.cloud.ports(first), [""; 0]);
}

fn an_nlb_recreated_under_its_name_is_followed(scene: &mut Scene) {
    let (_, old) = scene.cloud.add_nlb("edge");
    scene.provision(external("web").annotated(NAME, "edge"));
    scene.cloud.delete_load_balancer(old);
    assert!(scene.await_reason("web", "DependencyNotReady").ips().is_empty());
    let (id, new) = scene.cloud.add_nlb("edge");
    scene.await_that("web", |web| web.ips() == [new] && web.annotation(ID) == Some(&id));
}

fn services_share_one_nlb(scene: &mut Scene) {
    let ip = scene.cloud.add_load_balancer("edge").unwrap();
    let theirs = scene.cloud.listeners(ip);
    scene.create(external("http").ports(&["TCP/80", "TCP/81"]).annotated(NAME, "edge"));
    scene.create(external("https").ports(&["TCP/443"]).annotated(NAME, "edge"));
    scene.start(&[]);
    scene.await_ports("http", &["TCP/16443", "TCP/443", "TCP/80", "TCP/81"]);
    scene.set_ports("http", &["TCP/80"]);
    scene.await_ports("http", &["TCP/16443", "TCP/443", "TCP/80"]);

    scene.set_ports("https", &["TCP/443", "TCP/80"]);
    let holder = format!("of Service {}/http", scene.namespace);
    assert_mentions(scene.await_reason("https", "Conflict").message(), &["TCP/80", &holder]);
    scene.remove("http");
    scene.await_ports("https", &["TCP/16443", "TCP/443", "TCP/80"]);
    scene.remove("https");
    assert_eq!(scene.cloud.listeners(ip), theirs);
    assert!(
        scene.cloud.api.calls().iter().all(|call| call.status != 409),
        "writes to one NLB take turns"
    );
}

fn missing_and_ambiguous_nlbs_create_nothing(scene: &mut Scene) {
    let twins = [scene.cloud.add_nlb("twin").0, scene.cloud.add_nlb("twin").0];
    scene.cloud.add_nlb("edge");
    scene.start(&[]);
    for (manifest, reason, parts) in [
        (external("neither"), "InvalidConfiguration", [NAME, ID]),
        (
            external("typo").annotated(NAME, "egde"),
            "DependencyNotReady",
            ["egde", r#"names: "edge""#],
        ),
        (
            external("torn").annotated(ID, &twins[0]).annotated(NAME, "edge"),
            "InvalidConfiguration",
            [ID, NAME],
        ),
        (external("twin").annotated(NAME, "twin"), "InvalidConfiguration", [&twins[0], &twins[1]]),
        (
            external("both")
                .annotated(ID, &twins[0])
                .annotated("trimtab.dev/load-balancer", "edge"),
            "InvalidConfiguration",
            [ID, "trimtab.dev/load-balancer"],
        ),
    ] {
        let name = text(&scene.create(manifest).0["metadata"]["name"]);
        assert_mentions(scene.await_reason(&name, reason).message(), &parts);
    }
    assert_eq!(scene.cloud.writes(), 0);
}

fn external_protects_an_nlb_that_trimtab_made(scene: &mut Scene) {
    let ip = scene.provision(service("web")).ip();
    scene.annotate("web", EXTERNAL, "true");
    scene.assert_at_rest();
    scene.annotate("web", EXTERNAL, None);
    scene.annotate("web", "trimtab.dev/deletion-policy", "Delete");
    scene.await_resync();
    assert_eq!(scene.await_ports("web", &["TCP/18080"]).ips(), [ip]);
    scene.remove("web");
    assert_eq!(scene.cloud.resources(), [text(&scene.cloud.nlb(ip)["id"])]);
}

fn external_protects_even_if_added_just_before_deletion(scene: &mut Scene) {
    let ip = scene.provision(service("web")).ip();
    scene.kill();
    scene.edit("web", json!({"metadata": {"annotations": {EXTERNAL: "true", NAME: "a typo"}}}));
    scene.delete("web");
    scene.start(&[]);
    scene.remove("web");
    assert_eq!(scene.cloud.resources(), [text(&scene.cloud.nlb(ip)["id"])]);
}

fn an_own_nlb_with_anothers_listener_is_retained(scene: &mut Scene) {
    let web = scene.provision(service("web"));
    let pool = scene.cloud.pool.clone();
    scene.cloud.api.with(|account| {
        account.add_service(web.annotation(ID).unwrap(), "theirs", (6443, 6443), &pool)
    });
    scene.assert_at_rest();
    scene.remove("web");
    assert_eq!(scene.cloud.ports(web.ip()), ["TCP/6443"]);
}

fn lost_annotations_lose_nothing(scene: &mut Scene) {
    scene.cloud.add_nlb("edge");
    let before = [
        scene.provision(service("own")),
        scene.provision(external("guest").annotated(NAME, "edge")),
    ];
    scene.kill();
    let writes = scene.cloud.writes();
    for name in ["own", "guest"] {
        scene.edit(name, json!({"metadata": {"annotations": null, "finalizers": null}}));
    }
    scene.start(&[]);
    for (name, before) in ["own", "guest"].into_iter().zip(before) {
        let after = scene.await_that(name, |after| after.annotation(ID) == before.annotation(ID));
        assert_eq!((after.ips(), after.finalizers()), (before.ips(), before.finalizers()));
    }
    assert_eq!(scene.cloud.writes(), writes);
}

fn an_id_alone_takes_no_nlb(scene: &mut Scene) {
    let (id, _) = scene.cloud.add_nlb("precious");
    scene.start(&[]);
    scene.create(service("web").annotated(ID, &id));
    assert_mentions(scene.await_reason("web", "Conflict").message(), &["precious", EXTERNAL]);
    scene.remove("web");
    assert_eq!(scene.cloud.writes(), 0);
}

fn an_nlb_without_an_address_is_waited_for(scene: &mut Scene) {
    let (id, ip) = scene.cloud.add_nlb("edge");
    let running = scene.cloud.nlb(ip);
    scene.cloud.change_nlb(ip, |nlb| *nlb = json!({"id": id, "name": "edge", "state": "creating"}));
    scene.start(&[]);
    scene.create(external("web").annotated(NAME, "edge"));
    assert!(scene.await_reason("web", "DependencyNotReady").ips().is_empty());
    scene.cloud.api.with(|account| *account.nlb_mut(&id).unwrap() = running);
    assert_eq!(scene.await_reason("web", "UpToDate").ips(), [ip]);
}

fn an_nlb_that_a_waiting_service_names_outlives_its_owner(scene: &mut Scene) {
    let ip = scene.provision(service("old").annotated(NAME, "edge")).ip();
    scene.create(external("new").annotated(NAME, "edge"));
    scene.await_reason("new", "Conflict");
    scene.remove("old");
    assert_eq!(scene.await_reason("new", "UpToDate").ips(), [ip]);
}

fn a_listener_on_the_same_node_port_is_still_anothers(scene: &mut Scene) {
    let (id, ip) = scene.cloud.add_nlb("edge");
    let web = scene.provision(external("web").annotated(NAME, "edge"));
    let (pool, node_port) = (scene.cloud.pool.clone(), web.node_port(0));
    scene
        .cloud
        .api
        .with(|account| account.add_service(&id, "another cluster's", (80, node_port), &pool));
    let before = scene.cloud.nlb(ip);
    scene.edit("web", json!({"spec": {"ports": [{"port": 80, "nodePort": node_port}]}}));
    assert_mentions(scene.await_reason("web", "Conflict").message(), &["another cluster's"]);
    assert_eq!(scene.cloud.nlb(ip), before);
}
