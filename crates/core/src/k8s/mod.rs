//! The edge to Kubernetes: API objects come in as small domain types, and patches go out.

pub(crate) mod backend_service;
pub(crate) mod cache;
pub(crate) mod client;
pub(crate) mod cluster;
pub(crate) mod condition;
pub(crate) mod custom;
pub(crate) mod decode;
pub(crate) mod endpoints;
pub(crate) mod gateway_backends;
mod interner;
pub(crate) mod labels;
pub(crate) mod metadata;
mod name_map;
pub(crate) mod node;
pub(crate) mod object;
pub(crate) mod patch;
pub(crate) mod permission;
pub(crate) mod pod;
pub(crate) mod service;
mod watch;

/// The finalizer on Services with a load balancer, and on custom resources.
pub const FINALIZER: &str = "trimtab.dev/cleanup";
/// Any cloud controller puts it on each Service without a class, whoever builds the load balancer,
/// and wipes the status as it leaves.
pub const CLEANUP_FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";

/// The field manager of everything that the engine writes.
pub(crate) const FIELD_MANAGER: &str = "trimtab";

/// The field manager that applies what a user has written on a Gateway to its Service.
pub const GATEWAY_MANAGER: &str = "trimtab-gateway";
