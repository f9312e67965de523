//! NLBs that a Service names.

use trimtab_testkit::{Case, Cloud, Manifest, assert_mentions, cases, json, service};

use crate::cloud::{EXTERNAL, Exoscale, ID, NAME, TestContext, text};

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

fn a_changed_name_moves_the_listeners(test: &mut TestContext) {
    let ((_, first), (id, second)) = (test.cloud.add_nlb("first"), test.cloud.add_nlb("second"));
    let untouched = test.cloud.nlb(first);
    assert_eq!(
        test.provision(external("web").annotated(NAME, "first"))
            .ip(),
        first
    );
    test.annotate("web", NAME, "second");
    let web = test.await_that("web", |web| {
        web.ips() == [second] && web.annotation(ID) == Some(&id)
    });
    assert_eq!(
        (test.cloud.ports(web.ip()), test.cloud.nlb(first)),
        (vec!["TCP/18080".to_owned()], untouched)
    );
    let (add, delete) = (
        "add-service-to-load-balancer",
        "delete-load-balancer-service",
    );
    assert_eq!(test.cloud.api.writes(), [add, add, delete]);
}

fn a_changed_id_moves_the_listeners(test: &mut TestContext) {
    let ((id, first), (next, second)) = (test.cloud.add_nlb("first"), test.cloud.add_nlb("second"));
    assert_eq!(
        test.provision(external("web").annotated(ID, &id.to_uppercase()))
            .ip(),
        first
    );
    test.annotate("web", ID, &*next);
    test.await_that("web", |web| web.ips() == [second]);
    assert_eq!(test.cloud.ports(first), [""; 0]);
}

fn an_nlb_recreated_under_its_name_is_followed(test: &mut TestContext) {
    let (_, old) = test.cloud.add_nlb("edge");
    test.provision(external("web").annotated(NAME, "edge"));
    test.cloud.delete_load_balancer(old);
    assert!(
        test.await_reason("web", "DependencyNotReady")
            .ips()
            .is_empty()
    );
    let (id, new) = test.cloud.add_nlb("edge");
    test.await_that("web", |web| {
        web.ips() == [new] && web.annotation(ID) == Some(&id)
    });
}

fn services_share_one_nlb(test: &mut TestContext) {
    let ip = test.cloud.add_load_balancer("edge").unwrap();
    let theirs = test.cloud.listeners(ip);
    test.create(
        external("http")
            .ports(&["TCP/80", "TCP/81"])
            .annotated(NAME, "edge"),
    );
    test.create(
        external("https")
            .ports(&["TCP/443"])
            .annotated(NAME, "edge"),
    );
    test.start(&[]);
    test.await_ports("http", &["TCP/16443", "TCP/443", "TCP/80", "TCP/81"]);
    test.set_ports("http", &["TCP/80"]);
    test.await_ports("http", &["TCP/16443", "TCP/443", "TCP/80"]);

    test.set_ports("https", &["TCP/443", "TCP/80"]);
    let holder = format!("of Service {}/http", test.namespace);
    assert_mentions(
        test.await_reason("https", "Conflict").message(),
        &["TCP/80", &holder],
    );
    test.remove("http");
    test.await_ports("https", &["TCP/16443", "TCP/443", "TCP/80"]);
    test.remove("https");
    assert_eq!(test.cloud.listeners(ip), theirs);
    assert!(
        test.cloud.api.calls().iter().all(|call| call.status != 409),
        "writes to one NLB take turns"
    );
}

fn missing_and_ambiguous_nlbs_create_nothing(test: &mut TestContext) {
    let twins = [test.cloud.add_nlb("twin").0, test.cloud.add_nlb("twin").0];
    test.cloud.add_nlb("edge");
    test.start(&[]);
    for (manifest, reason, parts) in [
        (external("neither"), "InvalidConfiguration", [NAME, ID]),
        (
            external("typo").annotated(NAME, "egde"),
            "DependencyNotReady",
            ["egde", r#"names: "edge""#],
        ),
        (
            external("torn")
                .annotated(ID, &twins[0])
                .annotated(NAME, "edge"),
            "InvalidConfiguration",
            [ID, NAME],
        ),
        (
            external("twin").annotated(NAME, "twin"),
            "InvalidConfiguration",
            [&twins[0], &twins[1]],
        ),
        (
            external("both")
                .annotated(ID, &twins[0])
                .annotated("trimtab.dev/load-balancer", "edge"),
            "InvalidConfiguration",
            [ID, "trimtab.dev/load-balancer"],
        ),
    ] {
        let name = text(&test.create(manifest).0["metadata"]["name"]);
        assert_mentions(test.await_reason(&name, reason).message(), &parts);
    }
    assert_eq!(test.cloud.writes(), 0);
}

fn external_protects_an_nlb_that_trimtab_made(test: &mut TestContext) {
    let ip = test.provision(service("web")).ip();
    test.annotate("web", EXTERNAL, "true");
    test.assert_at_rest();
    test.annotate("web", EXTERNAL, None);
    test.annotate("web", "trimtab.dev/deletion-policy", "Delete");
    test.await_resync();
    assert_eq!(test.await_ports("web", &["TCP/18080"]).ips(), [ip]);
    test.remove("web");
    assert_eq!(test.cloud.resources(), [text(&test.cloud.nlb(ip)["id"])]);
}

fn external_protects_even_if_added_just_before_deletion(test: &mut TestContext) {
    let ip = test.provision(service("web")).ip();
    test.kill();
    test.edit(
        "web",
        json!({"metadata": {"annotations": {EXTERNAL: "true", NAME: "a typo"}}}),
    );
    test.delete("web");
    test.start(&[]);
    test.remove("web");
    assert_eq!(test.cloud.resources(), [text(&test.cloud.nlb(ip)["id"])]);
}

fn an_own_nlb_with_anothers_listener_is_retained(test: &mut TestContext) {
    let web = test.provision(service("web"));
    let pool = test.cloud.pool.clone();
    test.cloud.api.with(|account| {
        account.add_service(web.annotation(ID).unwrap(), "theirs", (6443, 6443), &pool)
    });
    test.assert_at_rest();
    test.remove("web");
    assert_eq!(test.cloud.ports(web.ip()), ["TCP/6443"]);
}

fn lost_annotations_lose_nothing(test: &mut TestContext) {
    test.cloud.add_nlb("edge");
    let before = [
        test.provision(service("own")),
        test.provision(external("guest").annotated(NAME, "edge")),
    ];
    test.kill();
    let writes = test.cloud.writes();
    for name in ["own", "guest"] {
        test.edit(
            name,
            json!({"metadata": {"annotations": null, "finalizers": null}}),
        );
    }
    test.start(&[]);
    for (name, before) in ["own", "guest"].into_iter().zip(before) {
        let after = test.await_that(name, |after| after.annotation(ID) == before.annotation(ID));
        assert_eq!(
            (after.ips(), after.finalizers()),
            (before.ips(), before.finalizers())
        );
    }
    assert_eq!(test.cloud.writes(), writes);
}

fn an_id_alone_takes_no_nlb(test: &mut TestContext) {
    let (id, _) = test.cloud.add_nlb("precious");
    test.start(&[]);
    test.create(service("web").annotated(ID, &id));
    assert_mentions(
        test.await_reason("web", "Conflict").message(),
        &["precious", EXTERNAL],
    );
    test.remove("web");
    assert_eq!(test.cloud.writes(), 0);
}

fn an_nlb_without_an_address_is_waited_for(test: &mut TestContext) {
    let (id, ip) = test.cloud.add_nlb("edge");
    let running = test.cloud.nlb(ip);
    test.cloud.change_nlb(ip, |nlb| {
        *nlb = json!({"id": id, "name": "edge", "state": "creating"})
    });
    test.start(&[]);
    test.create(external("web").annotated(NAME, "edge"));
    assert!(
        test.await_reason("web", "DependencyNotReady")
            .ips()
            .is_empty()
    );
    test.cloud
        .api
        .with(|account| *account.nlb_mut(&id).unwrap() = running);
    assert_eq!(test.await_reason("web", "UpToDate").ips(), [ip]);
}

fn an_nlb_that_a_waiting_service_names_outlives_its_owner(test: &mut TestContext) {
    let ip = test.provision(service("old").annotated(NAME, "edge")).ip();
    test.create(external("new").annotated(NAME, "edge"));
    test.await_reason("new", "Conflict");
    test.remove("old");
    assert_eq!(test.await_reason("new", "UpToDate").ips(), [ip]);
}

fn a_listener_on_the_same_node_port_is_still_anothers(test: &mut TestContext) {
    let (id, ip) = test.cloud.add_nlb("edge");
    let web = test.provision(external("web").annotated(NAME, "edge"));
    let (pool, node_port) = (test.cloud.pool.clone(), web.node_port(0));
    test.cloud
        .api
        .with(|account| account.add_service(&id, "another cluster's", (80, node_port), &pool));
    let before = test.cloud.nlb(ip);
    test.edit(
        "web",
        json!({"spec": {"ports": [{"port": 80, "nodePort": node_port}]}}),
    );
    assert_mentions(
        test.await_reason("web", "Conflict").message(),
        &["another cluster's"],
    );
    assert_eq!(test.cloud.nlb(ip), before);
}
