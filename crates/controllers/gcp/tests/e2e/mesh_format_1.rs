//! Starts on what format 1 stored for attachments, managed groups and custom resources.
//!
//! Each fixture is what the first release left in Kubernetes and in the cloud, under the cluster ID
//! `prod`. GKE's groups name the cluster's UID, so they are made anew.

use trimtab_testkit::{Case, Cloud, Value, cases, json};

use crate::cloud::{Gcp, TestContext, list, path, text};
use crate::mesh::*;
use crate::objects::*;

const CLUSTER_ID: &str = "--cluster-id=prod";
const RECORD: &str = "gcp.trimtab.dev/attachments";

pub fn cases() -> impl Iterator<Item = Case<Gcp>> {
    cases![Alone: attachments_and_custom_resources_are_kept, managed_groups_are_kept]
}

/// Runs the steps in the fixture's namespace, once its objects and resources exist.
fn with_fixture(test: &mut TestContext, fixture: &str, steps: impl FnOnce(&mut TestContext)) {
    let fixture: Value = fixture.parse().unwrap();
    let kube = test.cluster.kube.clone();
    let namespace = text(&fixture["namespace"]);
    kube.create(
        "/api/v1/namespaces",
        &json!({"metadata": {"name": namespace}}),
    );
    for (path, object) in fixture["objects"].as_object().unwrap() {
        let (collection, _) = path.rsplit_once('/').unwrap();
        kube.create(collection, object);
        let status = json!({"status": object["status"]});
        kube.acting_as("trimtab")
            .merge(&format!("{path}/status"), &status);
        let managers = json!({"managedFields": object["metadata"]["managedFields"]});
        kube.merge(path, &json!({"metadata": managers}));
    }
    test.cloud.api.with(|project| {
        for resource in list(&fixture["resources"]) {
            project
                .resources
                .insert(path(&resource["selfLink"]), resource);
        }
        for policy in list(&fixture["policies"]) {
            project.policies.insert(text(&policy["name"]), policy);
        }
        for (group, members) in fixture["endpoints"].as_object().unwrap() {
            let members = list(members)
                .into_iter()
                .map(|member| (text(&member), None));
            project.endpoints.insert(group.clone(), members.collect());
        }
    });
    test.in_namespace(&namespace, steps);
}

/// Waits until the Service has today's marks and record, and has lost the old record.
#[track_caller]
fn await_migration(test: &TestContext, name: &str) {
    test.await_that(name, |service| service.annotation(RECORD).is_none());
    await_reason(test, name, "UpToDate");
}

fn attachments_and_custom_resources_are_kept(test: &mut TestContext) {
    let _cleanup = install(test);
    with_fixture(test, include_str!("fixtures/format-1-mesh.json"), |test| {
        for name in ["web", "gone"] {
            add_groups(test, name, 5990, &["a", "b"]);
        }
        let status = test.get("web").annotation(STATUS).map(str::to_owned);
        // This one has stopped asking while no controller ran, and is paused across the upgrade.
        test.annotate("gone", LONG, None);
        test.annotate("gone", PAUSED, "true");
        start(test, &[CLUSTER_ID]);
        await_reason(test, "gone", "Paused");
        test.annotate("gone", PAUSED, None);
        await_migration(test, "web");
        test.await_that("gone", |gone| gone.finalizers().is_empty());
        assert_quiet(test, "networksecurity.get");
        assert_eq!(groups_in(test, &global("web-5990")), BOTH);
        assert_eq!(test.get("web").annotation(STATUS), status.as_deref());
        BACKEND.await_reason(test, "web-5990", "UpToDate");
        POLICY.await_reason(test, "tls", "UpToDate");
        let mut writes = test.cloud.api.writes();
        writes.retain(|write| !write.ends_with(".patch"));
        assert_eq!(writes, [""; 0]);

        set_annotations(test, "web", json!({PORT_NAME: null, RATE: null}));
        let web = test.await_that("web", |web| web.finalizers().is_empty());
        assert_eq!(web.annotation(EXPOSED), None);
        assert_eq!(backends(test, &global("web-5990")).len(), 0);
        BACKEND.remove(test, "web-5990");
        POLICY.remove(test, "tls");
        test.assert_nothing_left();
        assert_eq!(policies(test).len(), 0);
    });
}

fn managed_groups_are_kept(test: &mut TestContext) {
    with_fixture(
        test,
        include_str!("fixtures/format-1-groups.json"),
        |test| {
            let groups = test.cloud.resources();
            let attached = groups_in(test, SHARED);
            assert_eq!(attached.len(), 2);
            place(test, "web", &[(1, 1)]);
            start(test, &[CLUSTER_ID, "--manage-negs"]);
            await_migration(test, "web");
            assert_quiet(test, GET);
            assert_eq!(test.cloud.api.writes(), [PATCH]);
            assert_eq!(test.cloud.resources(), groups);
            assert_eq!(groups_in(test, SHARED), attached);
            assert_eq!(endpoints(test), ["node-1 10.9.0.1 9000"]);

            test.remove("web");
            test.assert_nothing_left();
            assert_eq!(backends(test, SHARED).len(), 0);
        },
    );
}
