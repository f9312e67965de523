//! The custom resources `BackendService` and `ClientTLSPolicy`. Each object is one cloud resource.

mod backend_service;
mod crds;
mod policy;
mod remote;
mod specs;

pub(crate) use self::backend_service::BackendServices;
pub use self::crds::custom_resource_definitions;
pub(crate) use self::policy::Policies;
pub(crate) use self::specs::BACKEND_SERVICE;
