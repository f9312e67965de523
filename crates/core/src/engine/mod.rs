//! The one loop that serves every kind of object, and the safety rules that hold for all of them.
//!
//! The [`Controller`](controller::Controller) gives each object a worker. A worker has its
//! [`Reconciler`](reconciler::Reconciler) evaluate the object, applies the plan, publishes the
//! status, and asks the scheduler when to do that again.

pub(crate) mod context;
pub(crate) mod controller;
pub(crate) mod controls;
pub(crate) mod evaluation;
pub(crate) mod gates;
mod interference;
mod migration;
pub(crate) mod reconciler;
pub(crate) mod record;
mod scheduler;
pub(crate) mod settings;
mod shared;
mod shared_use;
pub(crate) mod status;
pub(crate) mod teardown;
pub(crate) mod triggers;
mod worker;
