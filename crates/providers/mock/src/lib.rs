//! A cloud that runs on one machine: a state file, and listeners that forward real traffic.
//!
//! ```text
//! address ◀── load balancer ◀── listener ──▶ pool
//!                                   └──────▶ health check (shared, or one per Service under Local)
//! ```
//!
//! The cloud itself is `format`, `state`, `write`, `store`, `forward` and `cloud`. The provider on
//! top of it is `resource`, `observe`, `succession`, `desire`, `health` and `provider`.

mod cloud;
mod desire;
mod faults;
mod format;
mod forward;
mod health;
mod observe;
mod options;
mod provider;
mod resource;
mod state;
mod store;
mod succession;
#[cfg(test)]
mod tests;
mod write;

pub use crate::options::Options;
pub use crate::provider::Mock;
