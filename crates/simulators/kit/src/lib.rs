//! What the cloud simulators share: a server on the loopback address, a call log and faults.
//!
//! A simulator works on plain JSON and shares no type with the provider that it tests.

#![warn(missing_docs)]

mod data_plane;
mod exchange;
mod fault;
mod server;
mod simulator;
mod state;
mod world;

pub use axum::http::HeaderMap;

pub use crate::data_plane::{
    CheckTiming, HealthChecks, Hop, Host, Network, Packet, Probe, Route, TIME_SCALE, scaled,
};
pub use crate::exchange::{Exchange, TRAFFIC_VARIABLE};
pub use crate::fault::{Fault, Tap, Weather};
pub use crate::simulator::Simulator;
pub use crate::world::{Answer, Request, World};
