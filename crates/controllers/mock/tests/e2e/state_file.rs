use std::fs;

use trimtab_testkit::{Case, Cloud, Outcome, Scene, cases, service};

use crate::cloud::Mock;

pub fn cases() -> impl Iterator<Item = Case<Mock>> {
    cases![Shared: a_damaged_file_is_refused_and_left, a_second_process_is_refused, format_1_opens_whole]
}

fn a_damaged_file_is_refused_and_left(scene: &mut Scene<Mock>) {
    let dangling = r#"{"version": 1, "resources": [{"id": "a", "spec": {"kind": "loadBalancer", "address": "b"}}]}"#;
    for (content, fault) in [
        ("", "damaged"),
        (r#"{"version": 1, "resources": ["#, "damaged"),
        (r#"{"version": 1, "resuorces": []}"#, "resuorces"),
        (r#"{"version": 2, "more": true}"#, "version 2"),
        (dangling, r#"needs the address "b""#),
    ] {
        fs::write(&scene.cloud.file, content).unwrap();
        Outcome::of(&mut scene.command(&["run"])).assert_refused(&["state.json", fault]);
        assert_eq!(fs::read_to_string(&scene.cloud.file).unwrap(), content);
    }
}

fn a_second_process_is_refused(scene: &mut Scene<Mock>) {
    scene.provision(service("web"));
    Outcome::of(scene.command(&["run"]).env("RUST_LOG", "off"))
        .assert_refused(&["locked by another process"]);
}

/// A Service finds all of its resources in a stored file, and changes only what follows the cluster.
fn format_1_opens_whole(scene: &mut Scene<Mock>) {
    let ip = scene.cluster.address(0, 251);
    let stored = include_str!("format-1.json")
        .replace("shop", &scene.namespace)
        .replace("127.0.10.1", &ip.to_string());
    fs::write(&scene.cloud.file, format!("\u{feff}{}", stored.replace('\n', "\r\n"))).unwrap();
    scene.start(&["--cluster-id=prod"]);
    assert_eq!(scene.provision(service("web")).ip(), ip);
    assert_eq!(
        scene.cloud.resources(),
        ["address-1", "pool-2", "health-check-3", "load-balancer-4", "listener-5"]
    );
    scene.remove("web");
    assert_eq!(scene.cloud.resources(), ["address-1"]);
}
