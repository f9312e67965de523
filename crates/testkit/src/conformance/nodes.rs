//! Backends follow Nodes.

use std::net::IpAddr;

use crate::{Case, Cloud, TestContext, cases, eventually, eventually_eq, json, service};

pub(super) fn cases<C: Cloud>() -> impl Iterator<Item = Case<C>> {
    cases![Alone:
        backends_follow_nodes_without_a_resync,
        backends_follow_while_frozen,
        backends_stay_until_they_have_a_successor,
    ]
    .chain(cases![Shared: an_unfilled_node_cache_is_not_an_empty_cluster])
}

const WHOLE_POOLS: &str = "the cloud takes whole pools, not single Nodes";

#[track_caller]
fn await_backends<C: Cloud>(test: &TestContext<C>, ip: IpAddr, numbers: &[u8]) {
    eventually_eq(|| test.cloud.backends(ip), Some(numbers.to_vec()));
}

fn backends_follow_nodes_without_a_resync<C: Cloud>(test: &mut TestContext<C>) {
    let ip = test.provision(service("web")).ip();
    if test.cloud.backends(ip).is_none() {
        return test.skip(WHOLE_POOLS);
    }
    await_backends(test, ip, &[1, 2]);
    let kube = test.cluster.kube.clone();
    let not_ready = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
    kube.merge("/api/v1/nodes/node-1/status", &not_ready);
    kube.merge(
        "/api/v1/nodes/node-2",
        &json!({"spec": {"unschedulable": true}}),
    );
    for number in [3, 4] {
        test.cluster.add_node(number, &C::provider_id(number));
    }
    test.set_ports("web", &["TCP/18443"]);
    await_backends(test, ip, &[1, 2, 3, 4]);

    let exclusion = json!({"node.kubernetes.io/exclude-from-external-load-balancers": ""});
    kube.merge(
        "/api/v1/nodes/node-3",
        &json!({"metadata": {"labels": exclusion}}),
    );
    kube.delete("/api/v1/nodes/node-1");
    await_backends(test, ip, &[2, 4]);
    assert_eq!(test.await_ports("web", &["TCP/18443"]).ips(), [ip]);
}

fn backends_follow_while_frozen<C: Cloud>(test: &mut TestContext<C>) {
    let freezes = [
        (
            "invalid",
            "trimtab.dev/scheme",
            "public",
            "InvalidConfiguration",
        ),
        ("paused", "trimtab.dev/paused", "config", "Paused"),
    ];
    let ips = freezes.map(|(name, key, value, reason)| {
        test.provision(service(name));
        test.annotate(name, key, value);
        test.set_ports(name, &["TCP/18443"]);
        test.await_reason(name, reason).ip()
    });
    if test.cloud.backends(ips[0]).is_none() {
        return test.skip(WHOLE_POOLS);
    }
    test.cluster.add_node(3, &C::provider_id(3));
    for ip in ips {
        await_backends(test, ip, &[1, 2, 3]);
        assert_eq!(test.cloud.ports(ip), ["TCP/18080"]);
    }
}

fn an_unfilled_node_cache_is_not_an_empty_cluster<C: Cloud>(test: &mut TestContext<C>) {
    test.provision(service("web"));
    test.kill();
    let writes = test.cloud.writes();
    test.proxy.refuse(Some("/nodes"));
    test.start(&[]);
    eventually(|| {
        let log = test.controller().process.log();
        (log.matches("cannot watch nodes").count() >= 2)
            .then_some(())
            .ok_or(log)
    });
    assert_eq!(
        (
            test.controller().get("/readyz").0,
            test.controller().metric("trimtab_passes_total")
        ),
        (503, 0.0)
    );
    test.proxy.refuse(None);
    test.await_resync();
    assert_eq!(
        (test.controller().get("/readyz").0, test.cloud.writes()),
        (200, writes)
    );
}

fn backends_stay_until_they_have_a_successor<C: Cloud>(test: &mut TestContext<C>) {
    let ip = test.provision(service("web")).ip();
    if test.cloud.backends(ip).is_none() {
        return test.skip(WHOLE_POOLS);
    }
    // With the controller down, it sees both Nodes go at once.
    test.kill();
    test.cluster.kube.delete("/api/v1/nodes");
    test.start(&[]);
    test.await_resync();
    assert_eq!(test.cloud.backends(ip), Some(vec![1, 2]));

    test.cluster.add_node(3, &C::provider_id(3));
    await_backends(test, ip, &[3]);
}
