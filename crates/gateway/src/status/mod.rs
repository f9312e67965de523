//! The status of classes, Gateways, routes and ListenerSets, as the Gateway API specifies it.

pub(crate) mod class;
pub(crate) mod conditions;
pub(crate) mod gateway;
pub(crate) mod route;
