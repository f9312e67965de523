//! The types that every other layer shares. Nothing here calls Kubernetes or a cloud.

pub mod annotation;
pub(crate) mod field;
pub(crate) mod health;
pub(crate) mod identity;
pub(crate) mod lending;
pub(crate) mod network;
pub(crate) mod ownership;
pub(crate) mod problem;
pub(crate) mod reference;
pub(crate) mod resource;
pub(crate) mod state;
