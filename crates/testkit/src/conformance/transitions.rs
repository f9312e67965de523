//! After any edit, the Service shows exactly what exists.

use super::{FINALIZER, TCP};
use crate::{
    Case, Cloud, Shape, TestContext, assert_mentions, cases, eventually_eq, json, service,
};

pub(super) fn cases<C: Cloud>() -> impl Iterator<Item = Case<C>> {
    cases![Shared:
        a_service_gets_a_load_balancer_and_gives_it_back,
        tcp_becomes_udp_and_then_both,
        ports_come_and_go,
        ipv4_becomes_dual_stack_and_then_ipv6,
        internal_becomes_external_only_when_asked,
        cluster_becomes_local_and_back,
        resource_conditions_can_be_turned_off,
    ]
}

fn a_service_gets_a_load_balancer_and_gives_it_back<C: Cloud>(test: &mut TestContext<C>) {
    test.provision(service("web"));
    let web = test.await_shape("web", TCP);
    assert_eq!(web.finalizers(), [FINALIZER]);
    assert_eq!(test.cloud.ports(web.ip()), ["TCP/18080"]);
    assert_mentions(&test.proxy.writes()[0], &[FINALIZER]);
    eventually_eq(|| test.events("web").len(), 1);
    assert_mentions(&test.events("web")[0], &["UpToDate: create "]);
    test.remove("web");
    test.assert_nothing_left();
}

fn tcp_becomes_udp_and_then_both<C: Cloud>(test: &mut TestContext<C>) {
    let ip = test.provision(service("dns")).ip();
    test.set_ports("dns", &["UDP/18080"]);
    test.await_ports("dns", &["UDP/18080"]);
    assert_eq!(
        test.await_shape(
            "dns",
            Shape {
                tcp: false,
                udp: true,
                ..TCP
            }
        )
        .ips(),
        [ip]
    );
    // One node port for both, as a new Service would get.
    let node_port = test.get("dns").node_port(0);
    let port = |protocol: &str| {
        let name = protocol.to_lowercase();
        json!({"name": name, "protocol": protocol, "port": 18080, "nodePort": node_port})
    };
    test.edit(
        "dns",
        json!({"spec": {"ports": [port("TCP"), port("UDP")]}}),
    );
    test.await_ports("dns", &["TCP/18080", "UDP/18080"]);
    assert_eq!(
        test.await_shape("dns", Shape { udp: true, ..TCP }).ips(),
        [ip]
    );
    test.assert_at_rest();
    test.remove("dns");
    test.assert_nothing_left();
}

fn ports_come_and_go<C: Cloud>(test: &mut TestContext<C>) {
    let ip = test.provision(service("web")).ip();
    let resources = test.cloud.resources().len();
    for ports in [&["TCP/18080", "TCP/18443"][..], &["TCP/18443"]] {
        test.set_ports("web", ports);
        test.await_ports("web", ports);
        assert_eq!(test.await_shape("web", TCP).ips(), [ip]);
    }
    eventually_eq(|| test.cloud.resources().len(), resources);
}

fn ipv4_becomes_dual_stack_and_then_ipv6<C: Cloud>(test: &mut TestContext<C>) {
    let ip = test.provision(service("web").ports(&["TCP/18066"])).ip();
    test.edit(
        "web",
        json!({"spec": {"ipFamilyPolicy": "PreferDualStack"}}),
    );
    if !C::HAS_IPV6 {
        let web = test.await_that("web", |web| web.warnings().contains("spec.ipFamilies"));
        assert_eq!(
            (web.condition("Ready", "status"), web.ips()),
            ("True", vec![ip])
        );
        test.edit(
            "web",
            json!({"spec": {"ipFamilyPolicy": "RequireDualStack"}}),
        );
        assert_mentions(
            test.await_reason("web", "InvalidConfiguration").message(),
            &["IPv6", "PreferDualStack"],
        );
        return assert_eq!(test.cloud.ports(ip), ["TCP/18066"]);
    }
    test.await_resync();
    let both = test.await_shape("web", Shape { ipv6: true, ..TCP }).ips();
    let ipv6 = both[usize::from(!C::HAS_HOSTNAMES)];
    assert!(
        both[0] == ip && (C::HAS_HOSTNAMES || ipv6.is_ipv6()),
        "{both:?}"
    );

    // The first family changes only by way of ExternalName. The controller misses that step.
    test.kill();
    test.edit(
        "web",
        json!({"spec": {"type": "ExternalName", "externalName": "example.com"}}),
    );
    let spec = json!({
        "type": "LoadBalancer",
        "externalName": null,
        "ipFamilies": ["IPv6"],
        "loadBalancerClass": test.class,
    });
    test.edit("web", json!({"spec": spec}));
    test.start(&[]);
    test.await_resync();
    assert_eq!(
        test.await_shape(
            "web",
            Shape {
                ipv4: false,
                ipv6: true,
                ..TCP
            }
        )
        .ips(),
        [ipv6]
    );
    assert_eq!(test.cloud.ports(ip).len(), usize::from(C::HAS_HOSTNAMES));
    test.remove("web");
    test.assert_nothing_left();
}

fn internal_becomes_external_only_when_asked<C: Cloud>(test: &mut TestContext<C>) {
    const SCHEME: &str = "trimtab.dev/scheme";
    test.start(&[]);
    test.create(service("web").annotated(SCHEME, "internal"));
    if !C::HAS_INTERNAL {
        assert_mentions(
            test.await_reason("web", "InvalidConfiguration").message(),
            &[SCHEME, "internal"],
        );
        return assert_eq!(test.cloud.writes(), 0);
    }
    let internal = test
        .await_shape(
            "web",
            Shape {
                internal: true,
                ..TCP
            },
        )
        .ip();
    let resources = test.cloud.resources().len();
    test.annotate("web", SCHEME, None);
    let web = test.await_that("web", |web| web.warnings().contains("stays internal"));
    assert_eq!(
        (web.condition("Ready", "status"), web.ips()),
        ("True", vec![internal])
    );

    test.annotate("web", SCHEME, "External");
    test.await_that("web", |web| web.ips().len() == 1 && web.ip() != internal);
    test.await_shape("web", TCP);
    eventually_eq(|| test.cloud.resources().len(), resources);
    test.remove("web");
    test.assert_nothing_left();
}

fn cluster_becomes_local_and_back<C: Cloud>(test: &mut TestContext<C>) {
    let ip = test.provision(service("web")).ip();
    let resources = test.cloud.resources().len();
    for policy in ["Local", "Cluster"] {
        let writes = test.cloud.writes();
        test.edit("web", json!({"spec": {"externalTrafficPolicy": policy}}));
        test.assert_at_rest();
        assert!(
            test.cloud.writes() > writes,
            "the health check follows the policy"
        );
        assert_eq!(test.await_shape("web", TCP).ips(), [ip]);
        assert_eq!(test.cloud.resources().len(), resources);
    }
}

fn resource_conditions_can_be_turned_off<C: Cloud>(test: &mut TestContext<C>) {
    let before = test.provision(service("web"));
    test.start(&["--enable-l4lb-svc-conditions=false"]);
    let after = test.await_that("web", |web| {
        web.condition_types() == ["BackendsHealthy", "Ready"]
    });
    assert_eq!(
        after.condition("Ready", "lastTransitionTime"),
        before.condition("Ready", "lastTransitionTime")
    );
}
