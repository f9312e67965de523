//! Backends follow Nodes.

use std::net::IpAddr;

use crate::{Case, Cloud, Scene, cases, eventually, eventually_eq, json, service};

pub(super) fn cases<C: Cloud>() -> impl Iterator<Item = Case<C>> {
    cases![Alone: backends_follow_nodes_without_a_resync, backends_follow_while_frozen]
        .chain(cases![Shared: an_unfilled_node_cache_is_not_an_empty_cluster])
}

/// Where the cloud takes whole pools, Nodes change nothing, and there is nothing to wait for.
#[track_caller]
fn await_backends<C: Cloud>(scene: &Scene<C>, ip: IpAddr, numbers: &[u8]) {
    eventually_eq(|| scene.cloud.backends(ip).unwrap_or_else(|| numbers.to_vec()), numbers);
}

fn backends_follow_nodes_without_a_resync<C: Cloud>(scene: &mut Scene<C>) {
    scene.start(&["--resync=1h"]);
    let ip = scene.provision(service("web")).ip();
    await_backends(scene, ip, &[1, 2]);
    let kube = scene.cluster.kube.clone();
    let not_ready = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
    kube.merge("/api/v1/nodes/node-1/status", &not_ready);
    kube.merge("/api/v1/nodes/node-2", &json!({"spec": {"unschedulable": true}}));
    for number in [3, 4] {
        scene.cluster.add_node(number, &C::provider_id(number));
    }
    scene.set_ports("web", &["TCP/18443"]);
    await_backends(scene, ip, &[1, 2, 3, 4]);

    let exclusion = json!({"node.kubernetes.io/exclude-from-external-load-balancers": ""});
    kube.merge("/api/v1/nodes/node-3", &json!({"metadata": {"labels": exclusion}}));
    kube.delete("/api/v1/nodes/node-1");
    await_backends(scene, ip, &[2, 4]);
    assert_eq!(scene.await_ports("web", &["TCP/18443"]).ips(), [ip]);
}

fn backends_follow_while_frozen<C: Cloud>(scene: &mut Scene<C>) {
    let freezes = [
        ("invalid", "trimtab.dev/scheme", "public", "InvalidConfiguration"),
        ("paused", "trimtab.dev/paused", "config", "Paused"),
    ];
    let ips = freezes.map(|(name, key, value, reason)| {
        scene.provision(service(name));
        scene.annotate(name, key, value);
        scene.set_ports(name, &["TCP/18443"]);
        scene.await_reason(name, reason).ip()
    });
    scene.cluster.add_node(3, &C::provider_id(3));
    scene.await_resync();
    for ip in ips {
        await_backends(scene, ip, &[1, 2, 3]);
        assert_eq!(scene.cloud.ports(ip), ["TCP/18080"]);
    }
}

fn an_unfilled_node_cache_is_not_an_empty_cluster<C: Cloud>(scene: &mut Scene<C>) {
    scene.provision(service("web"));
    scene.kill();
    let writes = scene.cloud.writes();
    scene.proxy.refuse(Some("/nodes"));
    scene.start(&[]);
    eventually(|| {
        let log = scene.controller().process.log();
        (log.matches("cannot watch nodes").count() >= 2).then_some(()).ok_or(log)
    });
    assert_eq!(
        (scene.controller().get("/readyz").0, scene.controller().metric("trimtab_passes_total")),
        (503, 0.0)
    );
    scene.proxy.refuse(None);
    scene.await_resync();
    assert_eq!((scene.controller().get("/readyz").0, scene.cloud.writes()), (200, writes));
}
