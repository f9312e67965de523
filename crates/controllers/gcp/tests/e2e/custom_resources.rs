//! `BackendService` and `ClientTLSPolicy`. Every controller serves them, so these cases run alone.

use trimtab_simulator_gcp::{PROJECT, PROJECT_NUMBER};
use trimtab_testkit::{
    Case, Cloud, Service, Value, assert_mentions, cases, eventually, eventually_eq, json,
};

use crate::cloud::{Gcp, Scene, text};
use crate::mesh::{
    self, CHECK, PORT_NAME, RATE, add_backend_service, assert_quiet, await_groups, global,
    headless, make_groups,
};

const BACKEND: &str = "BackendService";
const POLICY: &str = "ClientTLSPolicy";
const API: &str = "/apis/gcp.trimtab.dev/v1alpha1";
const DEFINITIONS: [&str; 2] = [
    include_str!("../../../../../deploy/crds/backendservices.gcp.trimtab.dev.yaml"),
    include_str!("../../../../../deploy/crds/clienttlspolicies.gcp.trimtab.dev.yaml"),
];

pub fn cases() -> impl Iterator<Item = Case<Gcp>> {
    cases![Alone: a_headless_service_joins_a_mesh_backend_with_a_policy, changes_and_drift_are_seen, adoption_retention_and_pause_hold]
}

fn plural(kind: &str) -> &'static str {
    if kind == BACKEND { "backendservices" } else { "clienttlspolicies" }
}

fn path(scene: &Scene, kind: &str, name: &str) -> String {
    format!("{API}/namespaces/{}/{}/{name}", scene.namespace, plural(kind))
}

/// The controller starts first, and finds the CRDs when they come.
fn start(scene: &mut Scene) {
    mesh::start(scene, &[]);
    for definition in DEFINITIONS.map(|yaml| serde_saphyr::from_str::<Value>(yaml).unwrap()) {
        let path = format!(
            "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{}",
            text(&definition["metadata"]["name"])
        );
        scene.cluster.kube.apply(&path, &definition).unwrap();
    }
    for kind in [BACKEND, POLICY] {
        eventually(|| {
            scene
                .cluster
                .kube
                .get(&format!("{API}/{}", plural(kind)))
                .ok_or("not served yet".to_owned())
        });
    }
}

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "gcp.trimtab.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn apply(scene: &Scene, kind: &str, name: &str, spec: Value) {
    scene.cluster.kube.apply(&path(scene, kind, name), &object(kind, name, spec)).unwrap();
}

fn annotate(scene: &Scene, kind: &str, name: &str, annotations: Value) {
    scene
        .cluster
        .kube
        .merge(&path(scene, kind, name), &json!({"metadata": {"annotations": annotations}}));
}

#[track_caller]
fn await_reason(scene: &Scene, kind: &str, name: &str, reason: &str) -> Service {
    eventually(|| {
        let object = Service(scene.cluster.kube.get(&path(scene, kind, name)).unwrap());
        let is_current =
            object.0["status"]["observedGeneration"] == object.0["metadata"]["generation"];
        if is_current && object.condition("Ready", "reason") == reason {
            Ok(object)
        } else {
            Err(object.0["status"].to_string())
        }
    })
}

#[track_caller]
fn remove(scene: &Scene, kind: &str, name: &str) {
    scene.cluster.kube.delete(&path(scene, kind, name));
    eventually_eq(|| scene.cluster.kube.get(&path(scene, kind, name)), None);
}

fn mesh_spec(policy: Value) -> Value {
    json!({
        "location": "global", "loadBalancingScheme": "INTERNAL_SELF_MANAGED", "timeoutSec": 10, "connectionDrainingTimeoutSec": 0,
        "healthChecks": [{"healthCheckRef": {"external": CHECK}}],
        "securitySettings": {"clientTLSPolicyRef": policy, "subjectAltNames": ["spiffe://example.com/ns/test/sa/web"]},
    })
}

fn policy_spec(location: &str) -> Value {
    let source =
        json!({"certificateProviderInstance": {"pluginInstance": "google_cloud_private_spiffe"}});
    json!({"location": location, "clientCertificate": source, "serverValidationCa": [source]})
}

fn policy_of(scene: &Scene, name: &str) -> String {
    text(&scene.cloud.get(&json!(global(name)))["securitySettings"]["clientTlsPolicy"])
}

fn a_headless_service_joins_a_mesh_backend_with_a_policy(scene: &mut Scene) {
    start(scene);
    scene.create(headless("web").annotated(PORT_NAME, "grpc").annotated(RATE, "800"));
    apply(scene, BACKEND, "web-5990", mesh_spec(json!({"name": "tls"})));
    scene.await_that("web", |web| {
        web.annotation(mesh::EXPOSED) == Some(r#"{"exposed_ports":{"5990":{}}}"#)
    });
    make_groups(scene, "web", &[5990], &["a", "b"]);
    assert_mentions(
        await_reason(scene, BACKEND, "web-5990", "DependencyNotReady").message(),
        &[&format!("ClientTLSPolicy {}/tls", scene.namespace)],
    );
    assert_eq!(scene.cloud.writes(), 0);

    apply(scene, POLICY, "tls", policy_spec("global"));
    let status = await_reason(scene, BACKEND, "web-5990", "UpToDate").0["status"].clone();
    await_groups(scene, &global("web-5990"), &["a/hand-web-5990", "b/hand-web-5990"]);
    let live = scene.cloud.get(&json!(global("web-5990")));
    assert_eq!(
        (status["generatedId"].to_string(), &status["selfLink"]),
        (text(&live["id"]), &live["selfLink"])
    );
    let insert = scene
        .cloud
        .api
        .calls()
        .into_iter()
        .find(|call| call.operation == "backendServices.insert")
        .unwrap();
    let sent = format!(
        "//networksecurity.googleapis.com/projects/{PROJECT}/locations/global/clientTlsPolicies/tls"
    );
    assert_eq!(
        (&insert.request["securitySettings"]["clientTlsPolicy"], policy_of(scene, "web-5990")),
        (&json!(sent), sent.replace(PROJECT, PROJECT_NUMBER))
    );
    let reasons = || {
        scene
            .events("web-5990")
            .iter()
            .map(|event| event.split(':').next().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    eventually_eq(reasons, ["DependencyNotReady", "Updating", "UpToDate"]);
    eventually_eq(
        || await_reason(scene, BACKEND, "web-5990", "UpToDate").0["status"]["fingerprint"].clone(),
        live["fingerprint"].clone(),
    );
    assert_quiet(scene, "networksecurity.get", 10);

    scene.cluster.kube.delete(&path(scene, POLICY, "tls"));
    assert_mentions(
        await_reason(scene, POLICY, "tls", "DependencyNotReady").message(),
        &["web-5990"],
    );
    assert_eq!(scene.cloud.api.with(|project| project.policies.len()), 1);
    scene.remove("web");
    remove(scene, BACKEND, "web-5990");
    remove(scene, POLICY, "tls");
    scene.assert_nothing_left();
    assert_eq!(scene.cloud.api.with(|project| project.policies.len()), 0);
}

fn changes_and_drift_are_seen(scene: &mut Scene) {
    start(scene);
    for (name, location) in [("one", "global"), ("two", "global"), ("regional", "europe-west4")] {
        apply(scene, POLICY, name, policy_spec(location));
        await_reason(scene, POLICY, name, "UpToDate");
    }
    let two = format!("projects/{PROJECT}/locations/global/clientTlsPolicies/two");
    for (reference, name) in [
        (json!({"name": "one", "namespace": scene.namespace}), "/one"),
        (json!({"external": two}), "/two"),
    ] {
        apply(scene, BACKEND, "web", mesh_spec(reference));
        await_reason(scene, BACKEND, "web", "UpToDate");
        assert!(policy_of(scene, "web").ends_with(name));
    }
    scene.cloud.change(&json!({"selfLink": global("web")}), |it| {
        (it["securitySettings"], it["portName"]) = (json!({}), json!("theirs"))
    });
    scene
        .cloud
        .api
        .with(|project| project.policies.get_mut(&two).unwrap()["sni"] = json!("by-hand"));
    eventually_eq(
        || {
            (
                policy_of(scene, "web").ends_with("/two"),
                scene.cloud.api.with(|it| it.policies[&two].get("sni").is_none()),
            )
        },
        (true, true),
    );
    assert_eq!(scene.cloud.get(&json!(global("web")))["portName"], "theirs");
    scene.cluster.kube.delete(&path(scene, POLICY, "two"));
    assert_mentions(
        await_reason(scene, POLICY, "two", "DependencyNotReady").message(),
        &["the backend service \"web\""],
    );

    apply(scene, BACKEND, "web", mesh_spec(json!({"name": "regional"})));
    assert_mentions(
        await_reason(scene, BACKEND, "web", "CloudError").message(),
        &["locations/europe-west4/clientTlsPolicies/regional"],
    );
    for (spec, part) in [
        (mesh_spec(json!({"name": "one", "external": two})), "either name or external"),
        (json!({"location": "europe-west4"}), "location cannot change"),
    ] {
        let refusal = scene
            .cluster
            .kube
            .apply(&path(scene, BACKEND, "web"), &object(BACKEND, "web", spec))
            .unwrap_err();
        assert_mentions(&refusal.to_string(), &[part]);
    }
    remove(scene, BACKEND, "web");
    ["one", "two", "regional"].iter().for_each(|name| remove(scene, POLICY, name));
}

fn adoption_retention_and_pause_hold(scene: &mut Scene) {
    start(scene);
    add_backend_service(scene, &global("theirs"), "HTTP");
    let (spec, timeout) = (
        json!({"location": "global", "resourceID": "theirs", "timeoutSec": 10}),
        |scene: &Scene| scene.cloud.get(&json!(global("theirs")))["timeoutSec"].clone(),
    );
    for _ in 0..2 {
        remove(scene, BACKEND, "web");
        apply(scene, BACKEND, "web", spec.clone());
        assert_mentions(
            await_reason(scene, BACKEND, "web", "Conflict").message(),
            &["trimtab.dev/adopt"],
        );
    }
    annotate(
        scene,
        BACKEND,
        "web",
        json!({"trimtab.dev/adopt": "true", "trimtab.dev/paused": "true"}),
    );
    await_reason(scene, BACKEND, "web", "Paused");
    assert_eq!(scene.cloud.writes(), 0);
    annotate(
        scene,
        BACKEND,
        "web",
        json!({"trimtab.dev/paused": null, "trimtab.dev/deletion-policy": "Retain"}),
    );
    await_reason(scene, BACKEND, "web", "UpToDate");

    apply(scene, BACKEND, "rival", spec.clone());
    annotate(scene, BACKEND, "rival", json!({"trimtab.dev/adopt": "true"}));
    assert_mentions(
        await_reason(scene, BACKEND, "rival", "Conflict").message(),
        &["backendservice.web"],
    );
    // It owns nothing, so a misspelt pause has nothing to hold.
    annotate(scene, BACKEND, "rival", json!({"trimtab.dev/paused": "ture"}));
    remove(scene, BACKEND, "rival");
    annotate(scene, BACKEND, "web", json!({"trimtab.dev/deletion-policy": null}));
    remove(scene, BACKEND, "web");
    assert_eq!(timeout(scene), 10);

    apply(scene, BACKEND, "web", spec);
    await_reason(scene, BACKEND, "web", "UpToDate");
    annotate(scene, BACKEND, "web", json!({"trimtab.dev/deletion-policy": "Delete"}));
    annotate(scene, BACKEND, "web", json!({"trimtab.dev/paused": "ture"}));
    scene.cluster.kube.delete(&path(scene, BACKEND, "web"));
    // A deletion raises the generation, so this verdict is on the deleted object.
    assert_mentions(
        await_reason(scene, BACKEND, "web", "InvalidConfiguration").message(),
        &["deletion waits", r#""ture""#],
    );
    assert_eq!(timeout(scene), 10);
    annotate(scene, BACKEND, "web", json!({"trimtab.dev/paused": null}));
    remove(scene, BACKEND, "web");
    scene.assert_nothing_left();
}
