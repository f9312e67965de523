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
mod firewalls;
mod format_1;
mod ipv6;
mod networks;
mod routes;
mod settings;
mod setup;
mod take_over;
mod transitions;
mod vendor;

use trimtab_testkit::{conformance, sweep, traffic};

fn main() -> std::process::ExitCode {
    let cases = transitions::cases()
        .chain(conformance::cases())
        .chain(addresses::cases())
        .chain(api::cases())
        .chain(backends::cases())
        .chain(firewalls::cases())
        .chain(format_1::cases())
        .chain(ipv6::cases())
        .chain(networks::cases())
        .chain(settings::cases())
        .chain(setup::cases())
        .chain(take_over::cases())
        .chain(traffic::cases(Vec::new()))
        .chain(sweep::cases());
    trimtab_testkit::run(cases)
}
