//! The real `trimtab-aws` against a real API server and moto, with only the documented IAM policy.

#![allow(
    clippy::expect_used,
    clippy::unwrap_used,
    reason = "a panic is how a test fails"
)]

mod api;
mod balancers;
mod cloud;
mod listeners;
mod security;
mod take_over;
mod targets;

use trimtab_testkit::{conformance, sweep};

fn main() -> std::process::ExitCode {
    let own = targets::cases()
        .chain(balancers::cases())
        .chain(listeners::cases())
        .chain(security::cases())
        .chain(take_over::cases())
        .chain(api::cases());
    trimtab_testkit::run(conformance::cases().chain(own).chain(sweep::cases()))
}
