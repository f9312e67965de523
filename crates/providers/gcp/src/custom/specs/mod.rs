//! The objects' fields, named as Config Connector names them. The CRDs are generated from these.

pub(super) mod backend_service;
pub(super) mod common;
pub(super) mod health_check;
pub(super) mod policy;
