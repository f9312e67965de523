//! A real Kubernetes API server for tests and the demo, and the suite that every provider passes.

#![allow(
    clippy::expect_used,
    clippy::panic,
    clippy::unwrap_used,
    reason = "a panic is how a test fails"
)]

mod admission;
mod chart;
mod cloud;
mod cluster;
pub mod conformance;
mod context;
mod controller;
pub mod echo;
pub mod gateways;
mod harness;
mod kube;
pub mod migration;
mod moto;
mod process;
mod proxy;
mod service;
pub mod sweep;
pub mod tools;
pub mod traffic;
mod values;

use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use cloud::{Cloud, Shape, Tapped};
pub use cluster::Cluster;
pub use context::TestContext;
pub use controller::{Controller, Outcome};
pub use harness::{Case, Isolation, run};
pub use kube::Kube;
pub use moto::Moto;
pub use process::Process;
pub use reqwest::Method;
pub use serde_json::{Value, json};
pub use service::{Manifest, Service, service, stand_in};
pub use trimtab_simulator_kit::{Fault, Tap};

/// Generous, since it only bounds how long a failing test takes.
const PATIENCE: Duration = Duration::from_secs(90);

/// Tests are plain blocking code; what has to be asynchronous runs here.
pub static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()
        .expect("a runtime")
});

/// Tries until `attempt` gives `Ok`, and otherwise fails with its last complaint.
#[track_caller]
pub fn eventually<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let began = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(complaint) if began.elapsed() > PATIENCE => panic!("gave up waiting: {complaint}"),
            Err(_) => std::thread::sleep((began.elapsed() / 10).max(Duration::from_millis(50))),
        }
    }
}

/// Waits until `actual` gives `expected`.
#[track_caller]
pub fn eventually_eq<A, E>(mut actual: impl FnMut() -> A, expected: E)
where
    A: PartialEq<E> + std::fmt::Debug,
    E: std::fmt::Debug,
{
    eventually(|| match actual() {
        actual if actual == expected => Ok(()),
        actual => Err(format!("expected {expected:?}, have {actual:?}")),
    });
}

/// Waits until `counter` has stood still for a second.
#[track_caller]
pub fn await_standstill<T: PartialEq + std::fmt::Debug>(mut counter: impl FnMut() -> T) {
    eventually(|| {
        let before = counter();
        std::thread::sleep(Duration::from_secs(1));
        match counter() {
            after if after == before => Ok(()),
            after => Err(format!("it still counts, from {before:?} to {after:?}")),
        }
    });
}

/// Fails unless `text` holds every one of `parts`.
#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in {text:?}");
    }
}
