//! After any edit, the Service shows exactly what exists.

use super::{FINALIZER, TCP};
use crate::{Case, Cloud, Scene, Shape, assert_mentions, cases, eventually_eq, json, service};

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

fn a_service_gets_a_load_balancer_and_gives_it_back<C: Cloud>(scene: &mut Scene<C>) {
    scene.provision(service("web"));
    let web = scene.await_shape("web", TCP);
    assert_eq!(web.finalizers(), [FINALIZER]);
    assert_eq!(scene.cloud.ports(web.ip()), ["TCP/18080"]);
    assert_mentions(&scene.proxy.writes()[0], &[FINALIZER]);
    eventually_eq(|| scene.events("web").len(), 1);
    assert_mentions(&scene.events("web")[0], &["UpToDate: create "]);
    scene.remove("web");
    scene.assert_nothing_left();
}

fn tcp_becomes_udp_and_then_both<C: Cloud>(scene: &mut Scene<C>) {
    let ip = scene.provision(service("dns")).ip();
    scene.set_ports("dns", &["UDP/18080"]);
    scene.await_ports("dns", &["UDP/18080"]);
    assert_eq!(scene.await_shape("dns", Shape { tcp: false, udp: true, ..TCP }).ips(), [ip]);
    // One node port for both, as a new Service would get.
    let node_port = scene.get("dns").node_port(0);
    let port = |protocol: &str| json!({"name": protocol.to_lowercase(), "protocol": protocol, "port": 18080, "nodePort": node_port});
    scene.edit("dns", json!({"spec": {"ports": [port("TCP"), port("UDP")]}}));
    scene.await_ports("dns", &["TCP/18080", "UDP/18080"]);
    assert_eq!(scene.await_shape("dns", Shape { udp: true, ..TCP }).ips(), [ip]);
    scene.assert_at_rest();
    scene.remove("dns");
    scene.assert_nothing_left();
}

fn ports_come_and_go<C: Cloud>(scene: &mut Scene<C>) {
    let ip = scene.provision(service("web")).ip();
    let resources = scene.cloud.resources().len();
    for ports in [&["TCP/18080", "TCP/18443"][..], &["TCP/18443"]] {
        scene.set_ports("web", ports);
        scene.await_ports("web", ports);
        assert_eq!(scene.await_shape("web", TCP).ips(), [ip]);
    }
    eventually_eq(|| scene.cloud.resources().len(), resources);
}

fn ipv4_becomes_dual_stack_and_then_ipv6<C: Cloud>(scene: &mut Scene<C>) {
    let ip = scene.provision(service("web").ports(&["TCP/18066"])).ip();
    scene.edit("web", json!({"spec": {"ipFamilyPolicy": "PreferDualStack"}}));
    if !C::HAS_IPV6 {
        let web = scene.await_that("web", |web| web.warnings().contains("spec.ipFamilies"));
        assert_eq!((web.condition("Ready", "status"), web.ips()), ("True", vec![ip]));
        scene.edit("web", json!({"spec": {"ipFamilyPolicy": "RequireDualStack"}}));
        assert_mentions(
            scene.await_reason("web", "InvalidConfiguration").message(),
            &["IPv6", "PreferDualStack"],
        );
        return assert_eq!(scene.cloud.ports(ip), ["TCP/18066"]);
    }
    scene.await_resync();
    let both = scene.await_shape("web", Shape { ipv6: true, ..TCP }).ips();
    let ipv6 = both[usize::from(!C::HAS_HOSTNAMES)];
    assert!(both[0] == ip && (C::HAS_HOSTNAMES || ipv6.is_ipv6()), "{both:?}");

    // The first family changes only by way of ExternalName. The controller misses that step.
    scene.kill();
    scene.edit("web", json!({"spec": {"type": "ExternalName", "externalName": "example.com"}}));
    let spec = json!({"type": "LoadBalancer", "externalName": null, "ipFamilies": ["IPv6"], "loadBalancerClass": scene.class});
    scene.edit("web", json!({"spec": spec}));
    scene.start(&[]);
    scene.await_resync();
    assert_eq!(scene.await_shape("web", Shape { ipv4: false, ipv6: true, ..TCP }).ips(), [ipv6]);
    assert_eq!(scene.cloud.ports(ip).len(), usize::from(C::HAS_HOSTNAMES));
    scene.remove("web");
    scene.assert_nothing_left();
}

fn internal_becomes_external_only_when_asked<C: Cloud>(scene: &mut Scene<C>) {
    const SCHEME: &str = "trimtab.dev/scheme";
    scene.start(&[]);
    scene.create(service("web").annotated(SCHEME, "internal"));
    if !C::HAS_INTERNAL {
        assert_mentions(
            scene.await_reason("web", "InvalidConfiguration").message(),
            &[SCHEME, "internal"],
        );
        return assert_eq!(scene.cloud.writes(), 0);
    }
    let internal = scene.await_shape("web", Shape { internal: true, ..TCP }).ip();
    let resources = scene.cloud.resources().len();
    scene.annotate("web", SCHEME, None);
    let web = scene.await_that("web", |web| web.warnings().contains("stays internal"));
    assert_eq!((web.condition("Ready", "status"), web.ips()), ("True", vec![internal]));

    scene.annotate("web", SCHEME, "External");
    scene.await_that("web", |web| web.ips().len() == 1 && web.ip() != internal);
    scene.await_shape("web", TCP);
    eventually_eq(|| scene.cloud.resources().len(), resources);
    scene.remove("web");
    scene.assert_nothing_left();
}

fn cluster_becomes_local_and_back<C: Cloud>(scene: &mut Scene<C>) {
    let ip = scene.provision(service("web")).ip();
    let resources = scene.cloud.resources().len();
    for policy in ["Local", "Cluster"] {
        let writes = scene.cloud.writes();
        scene.edit("web", json!({"spec": {"externalTrafficPolicy": policy}}));
        scene.assert_at_rest();
        assert!(scene.cloud.writes() > writes, "the health check follows the policy");
        assert_eq!(scene.await_shape("web", TCP).ips(), [ip]);
        assert_eq!(scene.cloud.resources().len(), resources);
    }
}

fn resource_conditions_can_be_turned_off<C: Cloud>(scene: &mut Scene<C>) {
    let before = scene.provision(service("web"));
    scene.start(&["--enable-l4lb-svc-conditions=false"]);
    let after =
        scene.await_that("web", |web| web.condition_types() == ["BackendsHealthy", "Ready"]);
    assert_eq!(
        after.condition("Ready", "lastTransitionTime"),
        before.condition("Ready", "lastTransitionTime")
    );
}
