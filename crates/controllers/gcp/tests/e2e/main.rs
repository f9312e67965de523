//! The real `trimtab-gcp` against a real API server and the simulator.

#![allow(
    clippy::expect_used,
    clippy::unwrap_used,
    reason = "a panic is how a test fails"
)]

mod addresses;
mod api;
mod backends;
mod cloud;
mod custom_resources;
mod firewalls;
mod managed_negs;
mod mesh;
mod neg_forms;
mod negs;
mod settings;
mod take_over;
mod transitions;

use trimtab_testkit::{conformance, sweep};

fn main() -> std::process::ExitCode {
    let own = custom_resources::cases()
        .chain(negs::cases())
        .chain(neg_forms::cases())
        .chain(managed_negs::cases())
        .chain(api::cases())
        .chain(take_over::cases())
        .chain(addresses::cases())
        .chain(backends::cases())
        .chain(firewalls::cases())
        .chain(settings::cases());
    trimtab_testkit::run(
        transitions::cases()
            .chain(conformance::cases())
            .chain(own)
            .chain(sweep::cases()),
    )
}
