//! The reconciler that every trimtab controller shares. It names no cloud.
//!
//! ```text
//! Service, Nodes
//!    │ parse     pure    request, Provider::parse    a validated request, or all its errors
//!    │ observe   reads   Provider::{observe,resolve} what exists and whose it is
//!    │ desire    pure    Provider::desire            what should exist
//!    │ plan      pure    plan                        the steps between the two, in order
//!    │ apply     writes  apply                       independent steps at once
//!    ▼ report    pure    pass::report                status, conditions, annotations
//! ```
//!
//! A new cloud implements [`Provider`] and [`Resource`], and nothing else.

pub mod annotation;
mod apply;
mod borrowing;
pub mod cloud;
mod cluster;
pub mod companion;
mod controller;
mod fence;
mod identity;
mod inspection;
mod metrics;
mod ownership;
mod pass;
mod plan;
mod problem;
mod provider;
mod reference;
pub mod request;
mod resource;
pub mod text;
mod verbs;

pub use cluster::endpoints::{Endpoints, PodTarget};
pub use cluster::node::{KUBE_PROXY_PORT, Node, NodeLabels};
pub use cluster::service::{Annotated, Author, Port, Protocol, Service};
pub use fence::Fence;
pub use identity::{ClusterId, Digest, InvalidClusterId, ObjectName, Owner};
pub use inspection::{Backend, CompetingController, Permission};
pub use metrics::Metrics;
pub use ownership::{Desired, Mark, Observed, Ownership, Proof, Retention};
pub use problem::{Problem, Problems, Reason};
pub use provider::{
    Capabilities, DesireInput, DesiredState, Health, IpMode, PodTargets, Profile, Provider,
    ServiceContext, SetupError, VendorObjects, still_borrowed,
};
pub use reference::{Candidate, Reference};
pub use resource::{Address, Change, Field, Key, Link, Resource, Role, Traffic};

/// What `trimtab-cli` drives. Providers need none of it, and it carries no compatibility promise.
#[doc(hidden)]
pub mod engine {
    pub use crate::borrowing::{BorrowRule, Borrowing};
    pub use crate::cluster::GATEWAY_MANAGER;
    pub use crate::cluster::watch::Watches;
    pub use crate::controller::{Controller, Settings};
    pub use crate::pass::classes::Classes;
    pub use crate::pass::report::LONGEST_MESSAGE;
    pub use crate::plan::outline::{FieldChange, Step, Verb};
    pub use crate::verbs::describe::{Branch, Description};
    pub use crate::verbs::orphans::{Fate, Leftover, Orphan};
    pub use crate::verbs::preview::Preview;
    pub use crate::verbs::release::Released;
    pub use crate::verbs::{Console, VerbError};
}
