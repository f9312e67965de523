//! What several groups of cases need.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;
use std::process::Command;

use trimtab_testkit::echo::Backend;
use trimtab_testkit::{Service, TestContext, Value, eventually_eq, json};

use crate::cloud::Mock;

pub type Ask = fn(SocketAddr, &str) -> io::Result<String>;

/// Answers on a Node, at the Service's first node port.
pub fn backend(test: &TestContext<Mock>, service: &Service, node: u8) -> Backend {
    let address = (test.cluster.node_address(node), service.node_port(0));
    Backend::echo(&format!("node-{node}"), address.into()).unwrap()
}

/// Waits until six requests in a row are answered by exactly these backends.
#[track_caller]
pub fn await_answers(ask: Ask, address: impl Into<SocketAddr>, names: &[&str]) {
    let address = address.into();
    let answerer = |_| match ask(address, "hi") {
        Ok(reply) => reply.replace(": hi", ""),
        Err(_) => "nobody".to_owned(),
    };
    let answerers = || Vec::from_iter(BTreeSet::from_iter((0..6).map(answerer)));
    eventually_eq(answerers, names);
}

/// The same command, under a limit such as `-n 1024`. That is both its soft and its hard limit.
pub fn under_ulimit(limit: &str, command: &Command) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell
        .args(["-c", &format!(r#"ulimit {limit} && exec "$0" "$@""#)])
        .arg(command.get_program())
        .args(command.get_args())
        .current_dir(command.get_current_dir().unwrap())
        .env_clear();
    for (key, value) in command.get_envs() {
        shell.env(key, value.unwrap());
    }
    shell
}

/// Creates a Service from a backup, under a new UID. Its status is restored if the backup has one.
pub fn restore(test: &TestContext<Mock>, backup: &Value) {
    let name = backup["metadata"]["name"].as_str().unwrap();
    let mut manifest = backup.clone();
    for field in ["uid", "resourceVersion", "managedFields"] {
        manifest["metadata"][field] = Value::Null;
    }
    for field in ["clusterIP", "clusterIPs"] {
        manifest["spec"][field] = Value::Null;
    }
    let kube = &test.cluster.kube;
    kube.create(test.path("").trim_end_matches('/'), &manifest);
    if let Some(status) = backup.get("status") {
        let path = format!("{}/status", test.path(name));
        kube.merge(&path, &json!({"status": status}));
    }
}
