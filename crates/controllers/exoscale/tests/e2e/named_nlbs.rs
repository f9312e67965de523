//! NLBs that a Service names.

use trimtab_testkit::{
    Case, Cloud, Manifest, assert_mentions, cases, eventually_eq, json, service,
};

use crate::cloud::{Exoscale, TestContext};
use crate::names::{ADD, DELETE, EXTERNAL, ID, LOAD_BALANCER, LOAD_BALANCER_ID, NAME};

pub fn cases() -> impl Iterator<Item = Case<Exoscale>> {
    cases![Shared:
        a_changed_name_moves_the_listeners,
        a_changed_id_moves_the_listeners,
        an_nlb_recreated_under_its_name_is_followed,
        services_share_one_nlb,
        missing_and_ambiguous_nlbs_create_nothing,
        a_name_in_use_is_a_conflict_without_a_write,
        external_protects_an_nlb_that_trimtab_made,
        external_protects_even_if_added_just_before_deletion,
        an_own_nlb_with_anothers_listener_is_retained,
        lost_annotations_lose_nothing,
        an_nlb_that_a_waiting_service_names_outlives_its_owner,
        a_listener_on_the_same_node_port_is_still_anothers,
        an_id_alone_takes_no_nlb,
        an_nlb_without_an_address_is_waited_for,
        a_restored_guest_is_told_of_the_cluster_id,
    ]
}

fn external(name: &str) -> Manifest {
    service(name).annotated(EXTERNAL, "True")
}

fn on_edge(name: &str) -> Manifest {
    external(name).annotated(NAME, "edge")
}

fn a_changed_name_moves_the_listeners(test: &mut TestContext) {
    let first = test.cloud.add_nlb("edge");
    let second = test.cloud.add_nlb("second");
    let untouched = test.cloud.nlb(first.ip);
    assert_eq!(test.provision(on_edge("web")).ip(), first.ip);
    test.annotate("web", NAME, "second");
    test.await_that("web", |web| {
        web.ips() == [second.ip] && web.annotation(LOAD_BALANCER_ID) == Some(&second.id)
    });
    assert_eq!(test.cloud.ports(second.ip), ["TCP/18080"]);
    assert_eq!(test.cloud.nlb(first.ip), untouched);
    assert_eq!(test.cloud.api.writes(), [ADD, ADD, DELETE]);
}

fn a_changed_id_moves_the_listeners(test: &mut TestContext) {
    let first = test.cloud.add_nlb("first");
    let second = test.cloud.add_nlb("second");
    let web = test.provision(external("web").annotated(ID, &first.id.to_uppercase()));
    assert_eq!(web.ip(), first.ip);
    test.annotate("web", ID, &*second.id);
    test.await_that("web", |web| web.ips() == [second.ip]);
    assert_eq!(test.cloud.ports(first.ip), [""; 0]);
}

fn an_nlb_recreated_under_its_name_is_followed(test: &mut TestContext) {
    let old = test.cloud.add_nlb("edge");
    test.provision(on_edge("web"));
    test.cloud.delete_load_balancer(old.ip);
    test.await_resync();
    let waiting = test.await_reason("web", "DependencyNotReady");
    assert!(waiting.ips().is_empty());
    let new = test.cloud.add_nlb("edge");
    test.await_that("web", |web| {
        web.ips() == [new.ip] && web.annotation(LOAD_BALANCER_ID) == Some(&new.id)
    });
}

fn services_share_one_nlb(test: &mut TestContext) {
    let ip = test.cloud.add_load_balancer("edge").unwrap();
    let theirs = test.cloud.listeners(ip);
    test.create(on_edge("http").ports(&["TCP/80", "TCP/81"]));
    test.create(on_edge("https").ports(&["TCP/443"]));
    test.start(&[]);
    test.await_ports("http", &["TCP/16443", "TCP/443", "TCP/80", "TCP/81"]);
    test.set_ports("http", &["TCP/80"]);
    test.await_ports("http", &["TCP/16443", "TCP/443", "TCP/80"]);

    test.set_ports("https", &["TCP/443", "TCP/80"]);
    let holder = format!("of {}/http", test.namespace);
    let conflict = test.await_reason("https", "Conflict");
    assert_mentions(conflict.message(), &["TCP/80", &holder]);
    test.remove("http");
    test.await_ports("https", &["TCP/16443", "TCP/443", "TCP/80"]);
    test.remove("https");
    assert_eq!(test.cloud.listeners(ip), theirs);
    assert_eq!(test.cloud.replies(409), 0, "writes to one NLB take turns");
}

fn missing_and_ambiguous_nlbs_create_nothing(test: &mut TestContext) {
    let twin = test.cloud.add_nlb("twin").id;
    let other_twin = test.cloud.add_nlb("twin").id;
    test.cloud.add_nlb("edge");
    test.start(&[]);
    test.create(external("typo").annotated(NAME, "egde"));
    let typo = test.await_reason("typo", "DependencyNotReady");
    assert_mentions(typo.message(), &["egde", r#"names: "edge""#]);

    test.create(external("neither"));
    test.create(on_edge("torn").annotated(ID, &twin));
    test.create(external("twin").annotated(NAME, "twin"));
    let by_id = external("both").annotated(ID, &twin);
    test.create(by_id.annotated(LOAD_BALANCER, "edge"));
    for (name, parts) in [
        ("neither", [NAME, ID]),
        ("torn", [NAME, ID]),
        ("twin", [&twin, &other_twin]),
        ("both", [LOAD_BALANCER, ID]),
    ] {
        let invalid = test.await_reason(name, "InvalidConfiguration");
        assert_mentions(invalid.message(), &parts);
    }
    assert_eq!(test.cloud.writes(), 0);
}

fn a_name_in_use_is_a_conflict_without_a_write(test: &mut TestContext) {
    let edge = test.cloud.add_nlb("edge");
    let serving = test.provision(service("renamed"));
    let writes = test.cloud.writes();
    test.create(service("new").annotated(NAME, "edge"));
    test.annotate("renamed", NAME, "edge");
    for name in ["new", "renamed"] {
        let conflict = test.await_reason(name, "Conflict");
        assert_mentions(conflict.message(), &[NAME, &edge.id, EXTERNAL]);
    }
    assert_eq!(test.get("renamed").ips(), serving.ips());
    assert_eq!(test.cloud.writes(), writes);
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
    assert_eq!(test.cloud.resources(), [test.cloud.nlb_id(ip)]);
}

fn external_protects_even_if_added_just_before_deletion(test: &mut TestContext) {
    let ip = test.provision(service("web")).ip();
    test.kill();
    test.annotate("web", EXTERNAL, "true");
    test.annotate("web", NAME, "a typo");
    test.delete("web");
    test.start(&[]);
    test.remove("web");
    assert_eq!(test.cloud.resources(), [test.cloud.nlb_id(ip)]);
}

fn an_own_nlb_with_anothers_listener_is_retained(test: &mut TestContext) {
    let ip = test.provision(service("web")).ip();
    test.cloud.add_listener(ip, "theirs", 6443, 6443);
    test.assert_at_rest();
    test.remove("web");
    assert_eq!(test.cloud.ports(ip), ["TCP/6443"]);
}

fn lost_annotations_lose_nothing(test: &mut TestContext) {
    test.cloud.add_nlb("edge");
    let own = test.provision(service("own"));
    let guest = test.provision(on_edge("guest"));
    test.kill();
    let writes = test.cloud.writes();
    let wipe = json!({"metadata": {"annotations": null, "finalizers": null}});
    test.edit("own", wipe.clone());
    test.edit("guest", wipe);
    test.start(&[]);
    for (name, before) in [("own", own), ("guest", guest)] {
        let id = test.cloud.nlb_id(before.ip());
        let after = test.await_that(name, |after| {
            after.annotation(LOAD_BALANCER_ID) == Some(&id)
        });
        assert_eq!(after.ips(), before.ips());
        assert_eq!(after.finalizers(), before.finalizers());
    }
    assert_eq!(test.cloud.writes(), writes);
}

fn an_nlb_that_a_waiting_service_names_outlives_its_owner(test: &mut TestContext) {
    let ip = test.provision(service("old").annotated(NAME, "edge")).ip();
    test.create(on_edge("new"));
    test.await_reason("new", "Conflict");
    test.remove("old");
    assert_eq!(test.await_reason("new", "UpToDate").ips(), [ip]);
}

fn a_listener_on_the_same_node_port_is_still_anothers(test: &mut TestContext) {
    let ip = test.cloud.add_nlb("edge").ip;
    let node_port = test.provision(on_edge("web")).node_port(0);
    test.cloud.add_listener(ip, "theirs", 80, node_port);
    let before = test.cloud.nlb(ip);
    let ports = json!([{"port": 80, "nodePort": node_port}]);
    test.edit("web", json!({"spec": {"ports": ports}}));
    assert_mentions(test.await_reason("web", "Conflict").message(), &["theirs"]);
    assert_eq!(test.cloud.nlb(ip), before);
}

fn an_id_alone_takes_no_nlb(test: &mut TestContext) {
    let precious = test.cloud.add_nlb("precious");
    test.start(&[]);
    test.create(service("web").annotated(ID, &precious.id));
    let conflict = test.await_reason("web", "Conflict");
    assert_mentions(conflict.message(), &["precious", EXTERNAL]);
    test.remove("web");
    assert_eq!(test.cloud.writes(), 0);
}

fn an_nlb_without_an_address_is_waited_for(test: &mut TestContext) {
    let edge = test.cloud.add_nlb("edge");
    let running = test.cloud.nlb(edge.ip);
    let creating = json!({"id": edge.id, "name": "edge", "state": "creating"});
    test.cloud.change_nlb(edge.ip, |nlb| *nlb = creating);
    test.start(&[]);
    test.create(on_edge("web"));
    let waiting = test.await_reason("web", "DependencyNotReady");
    assert!(waiting.ips().is_empty());
    test.cloud
        .with(|account| *account.nlb_mut(&edge.id).unwrap() = running);
    assert_eq!(test.await_reason("web", "UpToDate").ips(), [edge.ip]);
}

/// One Service borrows an NLB, and the other has pinned its own.
fn a_restored_guest_is_told_of_the_cluster_id(test: &mut TestContext) {
    test.cloud.add_nlb("edge");
    test.start(&["--cluster-id=first"]);
    test.provision(on_edge("guest"));
    let pinned = test.provision(service("pinned")).ip();
    test.annotate("pinned", EXTERNAL, "true");
    eventually_eq(
        || test.cloud.labels(pinned)["trimtab-retain"].take(),
        "always",
    );
    let writes = test.cloud.writes();

    test.start(&["--cluster-id=second"]);
    for name in ["guest", "pinned"] {
        let conflict = test.await_reason(name, "Conflict");
        assert_mentions(conflict.message(), &["--cluster-id"]);
    }
    assert_eq!(test.cloud.writes(), writes);
}
