//! What the tests of NEG attachment and of the custom resources share.

use std::thread::sleep;
use std::time::Duration;

use trimtab_simulator_gcp::{PROJECT, REGION, link};
use trimtab_testkit::{Manifest, Outcome, Service, Value, eventually_eq, json, service};

use crate::cloud::{TestContext, apply_slice, list, path, text};

pub const ATTACHED: &str = "NEGsAttached";
pub const LONG: &str = "controller.autoneg.dev/neg";
pub const STATUS: &str = "controller.autoneg.dev/neg-status";
pub const EXPOSED: &str = "cloud.google.com/neg";
pub const GROUP_STATUS: &str = "cloud.google.com/neg-status";
pub const RATE: &str = "controller.autoneg.dev/max-rate-per-endpoint";
pub const PORT_NAME: &str = "controller.autoneg.dev/port-name";
pub const BACKEND_SERVICE: &str = "controller.autoneg.dev/backend-service";
pub const PAUSED: &str = "trimtab.dev/paused";
pub const MARK: &str = "trimtab.dev/mark";
pub const CHECK: &str = "projects/made-up/global/healthChecks/hand-check";
/// The backend service that most tests attach to.
pub const SHARED: &str = "projects/made-up/global/backendServices/hand-be";
pub const GET: &str = "backendServices.get";
pub const PATCH: &str = "backendServices.patch";
/// The groups that [`attach`] makes for `web`.
pub const BOTH: [&str; 2] = ["a/hand-web-5990", "b/hand-web-5990"];

/// Attachment for the test's namespace, and for a second one with the suffix `b`.
pub fn flags(test: &TestContext) -> Vec<String> {
    let namespaces = format!("--namespaces={0},{0}-b", test.namespace);
    vec!["--enable-autoneg".to_owned(), namespaces]
}

pub fn start(test: &mut TestContext, more_flags: &[&str]) {
    let own = flags(test);
    let own = Vec::from_iter(own.iter().map(String::as_str));
    test.start(&[&own, more_flags].concat());
}

/// Starts the controller beside the empty backend service [`SHARED`].
pub fn set_up(test: &mut TestContext, more_flags: &[&str]) {
    add_backend_service(test, SHARED, "HTTP");
    start(test, more_flags);
}

/// Runs a command with the controller's flags.
pub fn run(test: &TestContext, arguments: &[&str]) -> Outcome {
    Outcome::of(test.command(arguments).args(flags(test)))
}

/// Runs `plan -f` on these objects.
pub fn plan_file(test: &TestContext, objects: &[Value]) -> Outcome {
    let file = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    std::fs::write(test.file("objects.json"), file.to_string()).unwrap();
    run(test, &["plan", "-f", "objects.json"])
}

/// Removes an object without its controller's consent.
pub fn force_delete(test: &TestContext, path: &str) {
    test.cluster.kube.delete(path);
    let patch = json!({"metadata": {"finalizers": null}});
    test.cluster.kube.merge(path, &patch);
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

/// Sends `grpc` to the backend service that the template names.
pub fn short_form(name: &str) -> Manifest {
    headless(name)
        .annotated(PORT_NAME, "grpc")
        .annotated(RATE, "800")
}

/// The long form's value that sends 5990 to these entries.
pub fn targets(entries: Value) -> String {
    json!({"backend_services": {"5990": entries}}).to_string()
}

/// Exposes 5990, and sends it to these entries.
pub fn long_form(name: &str, entries: Value) -> Manifest {
    headless(name)
        .annotated(EXPOSED, r#"{"exposed_ports":{"5990":{}}}"#)
        .annotated(LONG, &targets(entries))
}

pub fn at_rate(backend_service: &str) -> Value {
    json!([{"name": backend_service, "max_rate_per_endpoint": 100}])
}

/// Creates a Service with groups in two zones, and waits until they are attached.
#[track_caller]
pub fn attach(test: &TestContext, name: &str, entries: Value) {
    test.create(long_form(name, entries));
    make_groups(test, name, &[5990], &["a", "b"]);
    await_reason(test, name, "UpToDate");
}

pub fn set_annotations(test: &TestContext, name: &str, annotations: Value) {
    test.edit(name, json!({"metadata": {"annotations": annotations}}));
}

pub fn global(name: &str) -> String {
    format!("projects/{PROJECT}/global/backendServices/{name}")
}

pub fn group(zone: &str, name: &str) -> String {
    format!("projects/{PROJECT}/zones/{REGION}-{zone}/networkEndpointGroups/{name}")
}

pub fn live(test: &TestContext, path: &str) -> Value {
    test.cloud.get(&json!(path))
}

pub fn change(test: &TestContext, path: &str, change: impl FnOnce(&mut Value)) {
    test.cloud.change(&json!({"selfLink": path}), change);
}

pub fn add_backend_service(test: &TestContext, path: &str, protocol: &str) {
    test.cloud.put(CHECK, json!({"type": "HTTP"}));
    let backend_service = json!({
        "loadBalancingScheme": "INTERNAL_SELF_MANAGED",
        "protocol": protocol,
        "healthChecks": [link(CHECK)],
    });
    test.cloud.put(path, backend_service);
}

/// Attaches a group as autoneg does, with no mark.
pub fn add_backend(test: &TestContext, path: &str, group: &str) {
    let mut all = backends(test, path);
    all.push(json!({"group": link(group), "balancingMode": "RATE", "maxRatePerEndpoint": 100}));
    change(test, path, |service| service["backends"] = json!(all));
}

/// The part of GKE's and autoneg's statuses that names the groups `hand-<service>-<port>`.
pub fn group_status(name: &str, ports: &[u16], zones: &[&str]) -> Value {
    let zones = Vec::from_iter(zones.iter().map(|zone| format!("{REGION}-{zone}")));
    let mut status = json!({"zones": zones});
    for port in ports {
        status["network_endpoint_groups"][port.to_string()] = json!(format!("hand-{name}-{port}"));
    }
    status
}

/// What autoneg writes once the groups of port 5990 are in `hand-be`.
pub fn autonegs_status(name: &str, zones: &[&str]) -> Value {
    let mut status = group_status(name, &[5990], zones);
    let entry = json!({"name": "hand-be", "max_rate_per_endpoint": 100.0});
    status["backend_services"] = json!({"5990": {"hand-be": entry}});
    status
}

/// Makes the group `hand-<service>-<port>` in each zone, as GKE's controller does.
pub fn add_groups(test: &TestContext, name: &str, port: u16, zones: &[&str]) {
    let system = test.cluster.kube.get("/api/v1/namespaces/kube-system");
    let description = json!({
        "cluster-uid": system.unwrap()["metadata"]["uid"],
        "namespace": test.namespace,
        "service-name": name,
        "port": port.to_string(),
    });
    let resource = json!({
        "networkEndpointType": "GCE_VM_IP_PORT",
        "description": description.to_string(),
    });
    for zone in zones {
        let path = group(zone, &format!("hand-{name}-{port}"));
        test.cloud.put(&path, resource.clone());
    }
}

/// Does what GKE's controller does: it makes the groups, and writes their status.
pub fn make_groups(test: &TestContext, name: &str, ports: &[u16], zones: &[&str]) {
    for port in ports {
        add_groups(test, name, *port, zones);
    }
    let mut status = group_status(name, ports, zones);
    status["network_endpoint_groups"]["0"] = json!("an-l4-group");
    let patch = json!({"metadata": {"annotations": {GROUP_STATUS: status.to_string()}}});
    let gke = test.cluster.kube.acting_as("glbc");
    gke.merge(&test.path(name), &patch);
}

/// An endpoint of the pod `pod-<number>` at `10.9.0.<number>`.
pub fn pod(number: u8, node: u8, conditions: Value) -> Value {
    json!({
        "addresses": [format!("10.9.0.{number}")],
        "nodeName": format!("node-{node}"),
        "conditions": conditions,
        "targetRef": {"kind": "Pod", "name": format!("pod-{number}")},
    })
}

/// Gives a Service these ready pods, each as its number and its Node's number.
pub fn place(test: &TestContext, service: &str, pods: &[(u8, u8)]) {
    let ready = |(number, node): &(u8, u8)| pod(*number, *node, json!({}));
    apply_slice(test, service, pods.iter().map(ready).collect());
}

/// The endpoints of all groups, each as `<instance> <IP> <port>`.
pub fn endpoints(test: &TestContext) -> Vec<String> {
    let mut all = Vec::new();
    for group in test.cloud.all("networkEndpointGroups") {
        let group = path(&group["selfLink"]);
        all.extend(test.cloud.api.with(|project| project.members(&group)));
    }
    all
}

pub fn backends(test: &TestContext, path: &str) -> Vec<Value> {
    list(&live(test, path)["backends"])
}

/// Names a group as `<zone letter>/<name>`.
pub fn short_name(group: &Value) -> String {
    let zone_prefix = format!("projects/{PROJECT}/zones/{REGION}-");
    let rest = path(group).replace(&zone_prefix, "");
    rest.replace("/networkEndpointGroups", "")
}

pub fn is_marked(resource: &Value) -> bool {
    text(&resource["description"]).contains(MARK)
}

/// The short names of a backend service's groups, sorted.
pub fn groups_in(test: &TestContext, path: &str) -> Vec<String> {
    let backends = backends(test, path);
    let mut groups = Vec::from_iter(backends.iter().map(|backend| short_name(&backend["group"])));
    groups.sort();
    groups
}

#[track_caller]
pub fn await_groups(test: &TestContext, path: &str, expected: &[&str]) {
    eventually_eq(|| groups_in(test, path), expected);
}

#[track_caller]
pub fn await_reason(test: &TestContext, name: &str, reason: &str) -> Service {
    test.await_that(name, |service| {
        service.condition(ATTACHED, "reason") == reason
    })
}

/// Waits for this reason, and a message with all of `parts`.
#[track_caller]
pub fn await_problem(test: &TestContext, name: &str, reason: &str, parts: &[&str]) -> Service {
    test.await_that(name, |service| {
        let message = service.condition(ATTACHED, "message");
        service.condition(ATTACHED, "reason") == reason
            && parts.iter().all(|part| message.contains(part))
    })
}

/// Asks for resyncs until `read` has been called again, and gives their writes time to arrive.
#[track_caller]
pub fn resync(test: &mut TestContext, read: &str) {
    let before = test.cloud.api.count(read);
    let has_read = || {
        test.controller().process.hang_up();
        sleep(Duration::from_millis(300));
        test.cloud.api.count(read) > before
    };
    eventually_eq(has_read, true);
}

/// Fails on any write during three resyncs, in each of which `read` is called.
#[track_caller]
pub fn assert_quiet(test: &mut TestContext, read: &str) {
    resync(test, read);
    resync(test, read);
    let cloud_writes = test.cloud.api.writes();
    let kubernetes_writes = test.proxy.writes();
    for _ in 0..3 {
        resync(test, read);
    }
    assert_eq!(test.cloud.api.writes(), cloud_writes);
    assert_eq!(test.proxy.writes(), kubernetes_writes);
}
