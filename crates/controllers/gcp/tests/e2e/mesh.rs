//! What the tests of NEG attachment and of the custom resources share.

use trimtab_simulator_gcp::{PROJECT, REGION, link};
use trimtab_testkit::{Manifest, Service, Value, eventually_eq, json, service};

use crate::cloud::{TestContext, list, text};

pub const ATTACHED: &str = "NEGsAttached";
pub const LONG: &str = "controller.autoneg.dev/neg";
pub const STATUS: &str = "controller.autoneg.dev/neg-status";
pub const EXPOSED: &str = "cloud.google.com/neg";
pub const GROUP_STATUS: &str = "cloud.google.com/neg-status";
pub const RATE: &str = "controller.autoneg.dev/max-rate-per-endpoint";
pub const PORT_NAME: &str = "controller.autoneg.dev/port-name";
pub const CHECK: &str = "projects/made-up/global/healthChecks/hand-check";

pub fn start(test: &mut TestContext, flags: &[&str]) {
    test.cloud
        .api
        .with(|project| project.put(CHECK, json!({"type": "HTTP"})));
    test.start(
        &[
            &[
                "--enable-autoneg",
                &format!("--namespaces={}", test.namespace),
            ],
            flags,
        ]
        .concat(),
    );
}

/// With the ports `http` 8080 and `grpc` 5990.
pub fn headless(name: &str) -> Manifest {
    let ports = json!([{"name": "http", "port": 8080}, {"name": "grpc", "port": 5990}]);
    service(name)
        .without_class()
        .spec("type", json!("ClusterIP"))
        .spec("clusterIP", json!("None"))
        .spec("ports", ports)
}

/// Exposes 5990, and sends it to these entries.
pub fn long_form(name: &str, entries: Value) -> Manifest {
    headless(name)
        .annotated(EXPOSED, r#"{"exposed_ports":{"5990":{}}}"#)
        .annotated(
            LONG,
            &json!({"backend_services": {"5990": entries}}).to_string(),
        )
}

pub fn global(name: &str) -> String {
    format!("projects/{PROJECT}/global/backendServices/{name}")
}

pub fn group(zone: &str, name: &str) -> String {
    format!("projects/{PROJECT}/zones/{REGION}-{zone}/networkEndpointGroups/{name}")
}

pub fn add_backend_service(test: &TestContext, path: &str, protocol: &str) {
    let service = json!({"loadBalancingScheme": "INTERNAL_SELF_MANAGED", "protocol": protocol, "healthChecks": [link(CHECK)]});
    test.cloud.api.with(|project| project.put(path, service));
}

/// Does what GKE's controller does: a group `hand-<service>-<port>` in each zone, and the status.
pub fn make_groups(test: &TestContext, name: &str, ports: &[u16], zones: &[&str]) {
    let mut status = json!({"network_endpoint_groups": {"0": "an-l4-group"}, "zones": Vec::from_iter(zones.iter().map(|zone| format!("{REGION}-{zone}")))});
    for port in ports {
        let neg = format!("hand-{name}-{port}");
        zones.iter().for_each(|zone| {
            test.cloud.api.with(|it| {
                it.put(
                    &group(zone, &neg),
                    json!({"networkEndpointType": "GCE_VM_IP_PORT"}),
                )
            })
        });
        status["network_endpoint_groups"][port.to_string()] = json!(neg);
    }
    test.cluster.kube.acting_as("glbc").merge(
        &test.path(name),
        &json!({"metadata": {"annotations": {GROUP_STATUS: status.to_string()}}}),
    );
}

pub fn backends(test: &TestContext, path: &str) -> Vec<Value> {
    list(&test.cloud.get(&json!(path))["backends"])
}

/// Waits for exactly these groups, each as `<zone letter>/<name>`.
#[track_caller]
pub fn await_groups(test: &TestContext, path: &str, expected: &[&str]) {
    let short = |backend: &Value| {
        text(&backend["group"])
            .split(&format!("{REGION}-"))
            .nth(1)
            .unwrap()
            .replace("/networkEndpointGroups", "")
    };
    let groups = || {
        let mut groups: Vec<_> = backends(test, path).iter().map(short).collect();
        groups.sort();
        groups
    };
    eventually_eq(groups, expected);
}

#[track_caller]
pub fn await_reason(test: &TestContext, name: &str, reason: &str) -> Service {
    test.await_that(name, |service| {
        service.condition(ATTACHED, "reason") == reason
    })
}

/// Waits for this many more resyncs, in each of which `operation` is called, and fails on any write.
#[track_caller]
pub fn assert_quiet(test: &TestContext, operation: &str, resyncs: u32) {
    let pass = |resyncs| {
        let (began, before) = (std::time::Instant::now(), test.cloud.api.count(operation));
        eventually_eq(
            || {
                began.elapsed().as_secs_f32() > resyncs as f32 + 0.1
                    && test.cloud.api.count(operation) >= before + resyncs as usize
            },
            true,
        );
    };
    pass(1);
    let before = (test.cloud.api.writes(), test.proxy.writes());
    pass(resyncs);
    assert_eq!((test.cloud.api.writes(), test.proxy.writes()), before);
}
