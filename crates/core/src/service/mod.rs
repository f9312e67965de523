//! Load balancers: what a Service asks for, and the [`Provider`](provider::Provider) that builds
//! it.

mod backend_services;
pub(crate) mod backends;
pub(crate) mod classes;
mod context;
pub(crate) mod exposure;
pub(crate) mod load_balancers;
pub(crate) mod migration;
pub(crate) mod outputs;
pub(crate) mod parse;
mod private_markers;
pub(crate) mod profile;
mod progress;
pub(crate) mod provider;
pub(crate) mod reader;
pub(crate) mod request;
mod rollback;
mod scheme;
pub(crate) mod selector;
mod stages;
pub mod testing;
mod vendor_objects;
pub(crate) mod weights;
