//! A strict simulator of the parts of the Exoscale API that load balancing needs.
//!
//! Where the real API's behaviour is not documented, it takes the harsher reading:
//!
//! - An NLB takes one operation at a time, whose effect can show before it has ended.
//! - The names of NLBs are unique, and so are the names and ports of one NLB's services.
//! - An NLB that has services cannot be deleted.
//! - Empty strings and unknown fields are refused.
//! - A new NLB is missing from lists for a while.

mod account;
mod auth;
mod data_plane;
mod operations;
mod reads;
mod refusal;
mod role;
mod routes;
mod validate;
mod writes;

use std::io;

pub use trimtab_simulator_kit::{Exchange, Fault, Weather};

pub use crate::account::{Account, KEY, SECRET, ZONE, instance_id};
pub use crate::role::Role;

pub type Simulator = trimtab_simulator_kit::Simulator<Account>;

pub fn start() -> io::Result<Simulator> {
    Simulator::start(Account::new)
}

/// The variables that point a controller at the simulator, and at nothing else.
pub fn environment(simulator: &Simulator) -> Vec<(String, String)> {
    let url = simulator.url();
    let endpoint = format!("{url}{}", reads::FIRST_ENDPOINT);
    let variables = [
        ("EXOSCALE_API_KEY", KEY),
        ("EXOSCALE_API_SECRET", SECRET),
        ("EXOSCALE_API_ZONE", ZONE),
        ("EXOSCALE_API_ENDPOINT", &endpoint),
        ("TRIMTAB_METADATA_ENDPOINT", url),
    ];
    variables
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .into()
}
