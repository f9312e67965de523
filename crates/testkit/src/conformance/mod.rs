//! The scenarios that every provider passes, one module for each group of promises.

mod addresses;
mod checks;
mod commands;
mod crashes;
mod gates;
mod gateways;
mod nodes;
mod orphans;
mod ownership;
mod process;
mod rest;
mod shipping;
mod tenants;
mod transitions;

use crate::{Case, Cloud, Shape};

const TCP: Shape = Shape {
    tcp: true,
    udp: false,
    ipv4: true,
    ipv6: false,
    internal: false,
};
const FINALIZER: &str = "trimtab.dev/cleanup";

pub fn cases<C: Cloud>() -> impl Iterator<Item = Case<C>> {
    // The slowest first.
    process::cases()
        .chain(crashes::cases())
        .chain(transitions::cases())
        .chain(addresses::cases())
        .chain(ownership::cases())
        .chain(checks::cases())
        .chain(gates::cases())
        .chain(gateways::cases())
        .chain(rest::cases())
        .chain(tenants::cases())
        .chain(commands::cases())
        .chain(orphans::cases())
        .chain(shipping::cases())
        .chain(nodes::cases())
}
