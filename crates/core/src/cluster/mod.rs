//! The edge to Kubernetes: API objects come in as small domain types, and patches go out.

pub(crate) mod endpoints;
pub(crate) mod gates;
pub(crate) mod node;
pub(crate) mod patch;
pub(crate) mod service;
pub(crate) mod watch;
pub(crate) mod writer;

pub const FINALIZER: &str = "trimtab.dev/cleanup";
pub(crate) const FIELD_MANAGER: &str = "trimtab";
/// Applies what a user has written on a Gateway, and puts it back whenever it is changed.
pub const GATEWAY_MANAGER: &str = "trimtab-gateway";
