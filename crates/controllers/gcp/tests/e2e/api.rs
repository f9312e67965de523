//! The API as it is, and setting up against it.

use std::time::Duration;

use trimtab_simulator_gcp::{Fault, REFRESH_TOKEN, Weather};
use trimtab_testkit::{Case, Cloud, Outcome, assert_mentions, cases, eventually_eq, json, service};

use crate::cloud::{Gcp, TestContext, path};

pub fn cases() -> impl Iterator<Item = Case<Gcp>> {
    cases![Shared:
        a_lost_reply_is_asked_for_again_under_its_id,
        passing_refusals_are_waited_out,
        an_expired_operation_is_settled_by_reading,
        a_policy_is_not_taken_for_a_fingerprint,
        a_fingerprint_that_lags_is_waited_for,
        a_name_that_another_holds_is_a_conflict,
        on_compute_engine_it_needs_no_flags,
        bad_configuration_gives_one_line_without_the_secret,
    ]
}

fn never_failed(test: &TestContext) -> bool {
    test.events("web")
        .iter()
        .all(|event| event.starts_with("UpToDate"))
}

fn a_lost_reply_is_asked_for_again_under_its_id(test: &mut TestContext) {
    test.cloud.api.inject("addresses.insert", Fault::LoseReply);
    test.provision(service("web"));
    let inserts: Vec<_> = test
        .cloud
        .api
        .calls()
        .into_iter()
        .filter(|call| call.operation == "addresses.insert")
        .collect();
    assert_eq!(
        (
            inserts.len(),
            &inserts[0].query,
            test.cloud.all("addresses").len()
        ),
        (2, &inserts[1].query, 1)
    );
    assert!(never_failed(test));
}

fn passing_refusals_are_waited_out(test: &mut TestContext) {
    let api = &test.cloud.api;
    api.inject(
        "backendServices.insert",
        Fault::Refuse(400, "The resource is not ready"),
    );
    api.inject(
        "forwardingRules.insert",
        Fault::Refuse(403, "Rate Limit Exceeded"),
    );
    api.inject(
        "backendServices.patch",
        Fault::Refuse(412, "Invalid fingerprint."),
    );
    let ip = test.provision(service("web")).ip();
    test.cloud.api.set_weather(Weather {
        calls_per_second: Some(8),
        ..Weather::default()
    });
    test.edit("web", json!({"spec": {"sessionAffinity": "ClientIP"}}));
    eventually_eq(
        || test.cloud.backend_service(ip)["sessionAffinity"].clone(),
        json!("CLIENT_IP"),
    );
    test.await_reason("web", "UpToDate");
    assert!(never_failed(test) && test.controller().metric("trimtab_cloud_throttled_total") >= 1.0);
}

fn a_fingerprint_that_lags_is_waited_for(test: &mut TestContext) {
    test.start(&["--resync=1h"]);
    test.provision(service("web"));
    let api = &test.cloud.api;
    (0..3).for_each(|_| {
        api.inject(
            "backendServices.patch",
            Fault::Refuse(412, "Invalid fingerprint."),
        )
    });
    test.set_ports("web", &["UDP/18080"]);
    test.await_ports("web", &["UDP/18080"]);
    let calls = test.cloud.api.calls();
    let patches = Vec::from_iter(
        calls
            .iter()
            .filter(|it| it.operation == "backendServices.patch"),
    );
    let span = patches[3]
        .arrived
        .duration_since(patches[0].arrived)
        .unwrap();
    assert!(
        span > Duration::from_secs(1) && never_failed(test),
        "{span:?}"
    );
}

fn an_expired_operation_is_settled_by_reading(test: &mut TestContext) {
    test.cloud.api.inject(
        "operations.wait",
        Fault::Refuse(404, "The operation was not found"),
    );
    test.provision(service("web"));
    let mut inserts: Vec<_> = test
        .cloud
        .api
        .calls()
        .into_iter()
        .filter(|call| call.is_write)
        .map(|call| (call.path, call.request.to_string()))
        .collect();
    inserts.sort();
    assert!(
        inserts.windows(2).all(|pair| pair[0] != pair[1]),
        "nothing is sent twice"
    );
}

fn a_policy_is_not_taken_for_a_fingerprint(test: &mut TestContext) {
    test.start(&["--resync=1h"]);
    test.provision(service("web"));
    test.cloud.api.inject(
        "backendServices.patch",
        Fault::Refuse(412, "Constraint constraints/x violated"),
    );
    test.edit("web", json!({"spec": {"sessionAffinity": "ClientIP"}}));
    assert_mentions(
        test.await_reason("web", "CloudError").message(),
        &["organisation policy"],
    );
}

fn a_name_that_another_holds_is_a_conflict(test: &mut TestContext) {
    let ip = test.provision(service("web")).ip();
    let mut theirs = test.cloud.backend_service(ip);
    test.remove("web");
    let mark = json!({"trimtab.dev/mark": {"format": 1, "cluster": "other", "namespace": "their", "name": "web", "retention": "none"}});
    theirs = json!({"selfLink": theirs["selfLink"], "description": mark.to_string()});
    test.cloud
        .api
        .with(|project| project.put(&path(&theirs["selfLink"]), theirs.clone()));
    let writes = test.cloud.writes();
    test.create(service("web"));
    assert_mentions(
        test.await_reason("web", "Conflict").message(),
        &["their/web in cluster other"],
    );
    test.remove("web");
    assert_eq!(
        (test.cloud.writes(), test.cloud.resources().len()),
        (writes, 1)
    );
}

fn on_compute_engine_it_needs_no_flags(test: &mut TestContext) {
    let mut command = test.command(&["run"]);
    for variable in [
        "GOOGLE_APPLICATION_CREDENTIALS",
        "TRIMTAB_PROJECT",
        "TRIMTAB_REGION",
        "TRIMTAB_SUBNETWORK",
    ] {
        command.env_remove(variable);
    }
    test.start_with(&mut command);
    test.provision(service("web"));
    assert!(
        test.cloud
            .api
            .calls()
            .iter()
            .all(|call| call.path != "/token")
    );
}

fn bad_configuration_gives_one_line_without_the_secret(test: &mut TestContext) {
    let good = std::fs::read_to_string(test.file("credentials.json")).unwrap();
    std::fs::write(test.file("cut.json"), &good[..good.len() - 2]).unwrap();
    std::fs::write(
        test.file("revoked.json"),
        good.replace(REFRESH_TOKEN, "made-up-and-revoked"),
    )
    .unwrap();
    for (variable, value, parts) in [
        (
            "GOOGLE_APPLICATION_CREDENTIALS",
            "absent.json",
            &["GOOGLE_APPLICATION_CREDENTIALS", "cannot be read"][..],
        ),
        (
            "GOOGLE_APPLICATION_CREDENTIALS",
            "cut.json",
            &["are not valid"],
        ),
        (
            "GOOGLE_APPLICATION_CREDENTIALS",
            "revoked.json",
            &["access token"],
        ),
        (
            "TRIMTAB_SUBNETWORK",
            "absent",
            &["subnetworks/absent does not exist"],
        ),
        ("TRIMTAB_NETWORK", "other", &["contradicts --network"]),
        ("TRIMTAB_REGION", "a/b", &["--region", "lower-case"]),
        (
            "TRIMTAB_COMPUTE_ENDPOINT",
            "example.com",
            &["--compute-endpoint", "use a URL"],
        ),
    ] {
        let outcome = Outcome::of(test.command(&["run"]).env(variable, value));
        outcome.assert_refused(parts);
        assert!(!outcome.text.contains("made-up-"), "{outcome:?}");
    }
    Outcome::of(
        test.command(&["run", "--network=vpc"])
            .env_remove("TRIMTAB_SUBNETWORK"),
    )
    .assert_refused(&["pass --subnetwork", "nodes, inner, plain"]);
}
