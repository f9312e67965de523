//! Gateways. Every case runs alone, since a controller serves all Gateways of its cloud.

mod commands;
mod fixture;
mod listeners;
mod metadata;
mod ownership;
mod patches;
mod routes;
mod status;

use trimtab_testkit::Case;

use crate::cloud::Mock;

pub fn cases() -> impl Iterator<Item = Case<Mock>> {
    listeners::cases()
        .chain(routes::cases())
        .chain(ownership::cases())
        .chain(metadata::cases())
        .chain(patches::cases())
        .chain(status::cases())
        .chain(commands::cases())
}
