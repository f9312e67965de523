//! The real `trimtab-exoscale` against a real API server and the simulator.

#![allow(
    clippy::expect_used,
    clippy::unwrap_used,
    reason = "a panic is how a test fails"
)]

mod annotations;
mod cloud;
mod failover;
mod faults;
mod named_nlbs;
mod pools;
mod setup;
mod take_over;

use trimtab_testkit::{conformance, sweep};

fn main() -> std::process::ExitCode {
    let own = faults::cases()
        .chain(failover::cases())
        .chain(take_over::cases())
        .chain(pools::cases())
        .chain(named_nlbs::cases())
        .chain(annotations::cases())
        .chain(setup::cases());
    trimtab_testkit::run(conformance::cases().chain(own).chain(sweep::cases()))
}
