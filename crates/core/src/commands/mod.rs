//! The commands other than `run`. They evaluate an object exactly as the controller does, and
//! work on every reconciler that is registered.

mod describe;
mod inspector;
mod list;
mod migrate;
mod orphans;
mod plan;
mod registry;
mod release;
mod rollouts;
mod tree;

pub use describe::Description;
pub use inspector::{CommandError, ObjectRef};
pub use list::{BackendHealth, Row};
pub use migrate::{Migrator, MoveStep, Moved, Proposal};
pub use orphans::{Fate, Leftover, Orphan};
pub use plan::Preview;
pub use registry::Commands;
pub use release::Released;
pub use tree::Branch;

pub use crate::plan::outline::{FieldChange, Step, Verb};
