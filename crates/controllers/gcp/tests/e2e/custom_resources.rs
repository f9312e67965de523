//! `BackendService` and `ClientTLSPolicy`. Every controller serves them, so these cases run alone.

use trimtab_simulator_gcp::{PROJECT, PROJECT_NUMBER};
use trimtab_testkit::{
    Case, Cloud, Service, Value, assert_mentions, cases, eventually, eventually_eq, json,
};

use crate::cloud::{Gcp, TestContext, text};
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
    if kind == BACKEND {
        "backendservices"
    } else {
        "clienttlspolicies"
    }
}

fn path(test: &TestContext, kind: &str, name: &str) -> String {
    format!(
        "{API}/namespaces/{}/{}/{name}",
        test.namespace,
        plural(kind)
    )
}

/// The controller starts first, and finds the CRDs when they come.
fn start(test: &mut TestContext) {
    mesh::start(test, &[]);
    for definition in DEFINITIONS.map(|yaml| serde_saphyr::from_str::<Value>(yaml).unwrap()) {
        let path = format!(
            "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{}",
            text(&definition["metadata"]["name"])
        );
        test.cluster.kube.apply(&path, &definition).unwrap();
    }
    for kind in [BACKEND, POLICY] {
        eventually(|| {
            test.cluster
                .kube
                .get(&format!("{API}/{}", plural(kind)))
                .ok_or("not served yet".to_owned())
        });
    }
}

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "gcp.trimtab.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn apply(test: &TestContext, kind: &str, name: &str, spec: Value) {
    test.cluster
        .kube
        .apply(&path(test, kind, name), &object(kind, name, spec))
        .unwrap();
}

fn annotate(test: &TestContext, kind: &str, name: &str, annotations: Value) {
    test.cluster.kube.merge(
        &path(test, kind, name),
        &json!({"metadata": {"annotations": annotations}}),
    );
}

#[track_caller]
fn await_reason(test: &TestContext, kind: &str, name: &str, reason: &str) -> Service {
    eventually(|| {
        let object = Service(test.cluster.kube.get(&path(test, kind, name)).unwrap());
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
fn remove(test: &TestContext, kind: &str, name: &str) {
    test.cluster.kube.delete(&path(test, kind, name));
    eventually_eq(|| test.cluster.kube.get(&path(test, kind, name)), None);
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

fn policy_of(test: &TestContext, name: &str) -> String {
    text(&test.cloud.get(&json!(global(name)))["securitySettings"]["clientTlsPolicy"])
}

fn a_headless_service_joins_a_mesh_backend_with_a_policy(test: &mut TestContext) {
    start(test);
    test.create(
        headless("web")
            .annotated(PORT_NAME, "grpc")
            .annotated(RATE, "800"),
    );
    apply(test, BACKEND, "web-5990", mesh_spec(json!({"name": "tls"})));
    test.await_that("web", |web| {
        web.annotation(mesh::EXPOSED) == Some(r#"{"exposed_ports":{"5990":{}}}"#)
    });
    make_groups(test, "web", &[5990], &["a", "b"]);
    assert_mentions(
        await_reason(test, BACKEND, "web-5990", "DependencyNotReady").message(),
        &[&format!("ClientTLSPolicy {}/tls", test.namespace)],
    );
    assert_eq!(test.cloud.writes(), 0);

    apply(test, POLICY, "tls", policy_spec("global"));
    let status = await_reason(test, BACKEND, "web-5990", "UpToDate").0["status"].clone();
    await_groups(
        test,
        &global("web-5990"),
        &["a/hand-web-5990", "b/hand-web-5990"],
    );
    let live = test.cloud.get(&json!(global("web-5990")));
    assert_eq!(
        (status["generatedId"].to_string(), &status["selfLink"]),
        (text(&live["id"]), &live["selfLink"])
    );
    let insert = test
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
        (
            &insert.request["securitySettings"]["clientTlsPolicy"],
            policy_of(test, "web-5990")
        ),
        (&json!(sent), sent.replace(PROJECT, PROJECT_NUMBER))
    );
    let reasons = || {
        test.events("web-5990")
            .iter()
            .map(|event| event.split(':').next().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    eventually_eq(reasons, ["DependencyNotReady", "Updating", "UpToDate"]);
    eventually_eq(
        || await_reason(test, BACKEND, "web-5990", "UpToDate").0["status"]["fingerprint"].clone(),
        live["fingerprint"].clone(),
    );
    assert_quiet(test, "networksecurity.get", 10);

    test.cluster.kube.delete(&path(test, POLICY, "tls"));
    assert_mentions(
        await_reason(test, POLICY, "tls", "DependencyNotReady").message(),
        &["web-5990"],
    );
    assert_eq!(test.cloud.api.with(|project| project.policies.len()), 1);
    test.remove("web");
    remove(test, BACKEND, "web-5990");
    remove(test, POLICY, "tls");
    test.assert_nothing_left();
    assert_eq!(test.cloud.api.with(|project| project.policies.len()), 0);
}

fn changes_and_drift_are_seen(test: &mut TestContext) {
    start(test);
    for (name, location) in [
        ("one", "global"),
        ("two", "global"),
        ("regional", "europe-west4"),
    ] {
        apply(test, POLICY, name, policy_spec(location));
        await_reason(test, POLICY, name, "UpToDate");
    }
    let two = format!("projects/{PROJECT}/locations/global/clientTlsPolicies/two");
    for (reference, name) in [
        (json!({"name": "one", "namespace": test.namespace}), "/one"),
        (json!({"external": two}), "/two"),
    ] {
        apply(test, BACKEND, "web", mesh_spec(reference));
        await_reason(test, BACKEND, "web", "UpToDate");
        assert!(policy_of(test, "web").ends_with(name));
    }
    test.cloud
        .change(&json!({"selfLink": global("web")}), |it| {
            (it["securitySettings"], it["portName"]) = (json!({}), json!("theirs"))
        });
    test.cloud
        .api
        .with(|project| project.policies.get_mut(&two).unwrap()["sni"] = json!("by-hand"));
    eventually_eq(
        || {
            (
                policy_of(test, "web").ends_with("/two"),
                test.cloud
                    .api
                    .with(|it| it.policies[&two].get("sni").is_none()),
            )
        },
        (true, true),
    );
    assert_eq!(test.cloud.get(&json!(global("web")))["portName"], "theirs");
    test.cluster.kube.delete(&path(test, POLICY, "two"));
    assert_mentions(
        await_reason(test, POLICY, "two", "DependencyNotReady").message(),
        &["the backend service \"web\""],
    );

    apply(test, BACKEND, "web", mesh_spec(json!({"name": "regional"})));
    assert_mentions(
        await_reason(test, BACKEND, "web", "CloudError").message(),
        &["locations/europe-west4/clientTlsPolicies/regional"],
    );
    for (spec, part) in [
        (
            mesh_spec(json!({"name": "one", "external": two})),
            "either name or external",
        ),
        (
            json!({"location": "europe-west4"}),
            "location cannot change",
        ),
    ] {
        let refusal = test
            .cluster
            .kube
            .apply(&path(test, BACKEND, "web"), &object(BACKEND, "web", spec))
            .unwrap_err();
        assert_mentions(&refusal.to_string(), &[part]);
    }
    remove(test, BACKEND, "web");
    ["one", "two", "regional"]
        .iter()
        .for_each(|name| remove(test, POLICY, name));
}

fn adoption_retention_and_pause_hold(test: &mut TestContext) {
    start(test);
    add_backend_service(test, &global("theirs"), "HTTP");
    let (spec, timeout) = (
        json!({"location": "global", "resourceID": "theirs", "timeoutSec": 10}),
        |test: &TestContext| test.cloud.get(&json!(global("theirs")))["timeoutSec"].clone(),
    );
    for _ in 0..2 {
        remove(test, BACKEND, "web");
        apply(test, BACKEND, "web", spec.clone());
        assert_mentions(
            await_reason(test, BACKEND, "web", "Conflict").message(),
            &["trimtab.dev/adopt"],
        );
    }
    annotate(
        test,
        BACKEND,
        "web",
        json!({"trimtab.dev/adopt": "true", "trimtab.dev/paused": "true"}),
    );
    await_reason(test, BACKEND, "web", "Paused");
    assert_eq!(test.cloud.writes(), 0);
    annotate(
        test,
        BACKEND,
        "web",
        json!({"trimtab.dev/paused": null, "trimtab.dev/deletion-policy": "Retain"}),
    );
    await_reason(test, BACKEND, "web", "UpToDate");

    apply(test, BACKEND, "rival", spec.clone());
    annotate(test, BACKEND, "rival", json!({"trimtab.dev/adopt": "true"}));
    assert_mentions(
        await_reason(test, BACKEND, "rival", "Conflict").message(),
        &["backendservice.web"],
    );
    // It owns nothing, so a misspelt pause has nothing to hold.
    annotate(
        test,
        BACKEND,
        "rival",
        json!({"trimtab.dev/paused": "ture"}),
    );
    remove(test, BACKEND, "rival");
    annotate(
        test,
        BACKEND,
        "web",
        json!({"trimtab.dev/deletion-policy": null}),
    );
    remove(test, BACKEND, "web");
    assert_eq!(timeout(test), 10);

    apply(test, BACKEND, "web", spec);
    await_reason(test, BACKEND, "web", "UpToDate");
    annotate(
        test,
        BACKEND,
        "web",
        json!({"trimtab.dev/deletion-policy": "Delete"}),
    );
    annotate(test, BACKEND, "web", json!({"trimtab.dev/paused": "ture"}));
    test.cluster.kube.delete(&path(test, BACKEND, "web"));
    // A deletion raises the generation, so this verdict is on the deleted object.
    assert_mentions(
        await_reason(test, BACKEND, "web", "InvalidConfiguration").message(),
        &["deletion waits", r#""ture""#],
    );
    assert_eq!(timeout(test), 10);
    annotate(test, BACKEND, "web", json!({"trimtab.dev/paused": null}));
    remove(test, BACKEND, "web");
    test.assert_nothing_left();
}
