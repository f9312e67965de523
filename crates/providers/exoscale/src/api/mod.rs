//! The client for the Exoscale API, version 2.

mod call;
mod client;
mod errors;
mod operation;
mod polling;
mod signing;

pub(crate) use self::call::Call;
pub(crate) use self::client::Api;
pub(crate) use self::errors::if_allowed;
