//! A strict simulator of the parts of the Exoscale API that load balancing needs.
//!
//! Where the real API's behaviour is not documented, it takes the harsher reading: one operation
//! at a time on an NLB, no duplicate port or name, no deletion of an NLB that has services, no
//! empty strings, no unknown fields, and a delay before a new NLB is listed.

mod account;
mod auth;
mod routes;
mod validate;
mod writes;

use std::io;

pub use trimtab_simulator_kit::{Exchange, Fault, Weather};

pub use crate::account::{Account, VENDOR_ROLE, instance_id};

pub const KEY: &str = "EXO0123456789abcdef01234567";
pub const SECRET: &str = "made-up-secret-for-tests";
pub const ZONE: &str = "de-fra-1";

pub type Simulator = trimtab_simulator_kit::Simulator<Account>;

pub fn start() -> io::Result<Simulator> {
    Simulator::start(Account::new)
}

/// The variables that point a controller at the simulator, and at nothing else.
pub fn environment(simulator: &Simulator) -> Vec<(String, String)> {
    let url = simulator.url();
    let variables = [
        ("EXOSCALE_API_KEY", KEY),
        ("EXOSCALE_API_SECRET", SECRET),
        ("EXOSCALE_API_ZONE", ZONE),
        (
            "EXOSCALE_API_ENDPOINT",
            &format!("{url}{}", routes::FIRST_ENDPOINT),
        ),
        ("TRIMTAB_METADATA_ENDPOINT", url),
    ];
    variables
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .into()
}
