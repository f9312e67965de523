//! The real `trimtab-mock` against a real API server.

#![allow(
    clippy::expect_used,
    clippy::unwrap_used,
    reason = "a panic is how a test fails"
)]

mod cloud;
mod gateways;
mod references;
mod state_file;
mod traffic;

use trimtab_testkit::{conformance, sweep};

fn main() -> std::process::ExitCode {
    let own = traffic::cases()
        .chain(gateways::cases())
        .chain(references::cases())
        .chain(state_file::cases());
    trimtab_testkit::run(conformance::cases().chain(own).chain(sweep::cases()))
}
