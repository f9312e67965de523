//! The engine that every trimtab controller shares. It names no cloud.
//!
//! ```text
//! object, Nodes, endpoints
//!    │ parse     pure    a validated request, or all of its faults at once
//!    │ observe   reads   what exists, and whose it is
//!    │ desire    pure    the resources that should exist, and their dependencies
//!    │ plan      pure    create, update, replace and delete, in dependency order
//!    │ apply     writes  independent steps at once
//!    ▼ report    pure    status, conditions and events, from what now exists
//! ```
//!
//! A new cloud implements [`Provider`], [`CloudWriter`] and [`Resource`]. To serve another kind of
//! object, a provider [registers](Provider::register) a [`Reconciler`].
//!
//! Each module imports only those above it:
//!
//! | Module | Holds |
//! |---|---|
//! | `text`, `model` | Owners, marks, resources, fields and problems |
//! | `metrics`, `cloud` | Typed errors, the rate limiter, shared reads and the fence |
//! | `plan` | The difference between observed and desired, in order |
//! | `apply` | Single writes, under keyed locks |
//! | `k8s` | One client, one generic cache, and trimmed objects |
//! | `engine` | Reconcilers, workers, the scheduler, status and readiness gates |
//! | `service` | Load balancers as a reconciler, on any provider |
//! | `commands` | Everything that is not `run` |

#![deny(missing_docs)]

mod apply;
pub mod cloud;
pub mod commands;
mod engine;
mod k8s;
mod keyed_locks;
mod metrics;
mod model;
mod plan;
mod service;
pub mod text;

pub use apply::CloudWriter;
pub use cloud::SetupError;
pub use engine::context::{Context, Goal};
pub use engine::controller::Controller;
pub use engine::gates::IN_LOAD_BALANCER;
pub use engine::reconciler::{
    GateRules, Parsed, Reconciler, Registration, Registry, Report, Scope, Status,
};
pub use engine::record::Record;
pub use engine::settings::Settings;
pub use engine::triggers::{NodeChange, Triggers};
pub use k8s::cache::{Cache, Presence, Trimmed, Update};
pub use k8s::client::{ApiObject, KubeClient, KubeError};
pub use k8s::cluster::{Caches, Cluster, ListError};
pub use k8s::condition::{ConditionStatus, LONGEST_MESSAGE, condition, keep_transition_time};
pub use k8s::custom::{Custom, CustomKind, CustomStatus};
pub use k8s::endpoints::{EndpointSlice, Endpoints, PodTarget, SERVICE_LABEL};
pub use k8s::gateway_backends::{GatewayBackend, GatewayBackends};
pub use k8s::labels::Labels;
pub use k8s::metadata::{Annotated, Author, LAST_APPLIED, Metadata, MetadataFilter, Version};
pub use k8s::node::{EXCLUSION_LABEL, Eligibility, KUBE_PROXY_PORT, Node};
pub use k8s::object::{Object, Patching};
pub use k8s::permission::Permission;
pub use k8s::pod::GatedPod;
pub use k8s::service::{Service, ServiceStatus};
pub use k8s::{CLEANUP_FINALIZER, FINALIZER, GATEWAY_MANAGER};
pub use metrics::Metrics;
pub use model::annotation;
pub use model::field::{Change, Field};
pub use model::health::{Backend, BackendGroup, Health, HealthSummary, PodGroup};
pub use model::identity::{ClusterId, Digest, InvalidClusterId, ObjectName, Owner, OwnerKind};
pub use model::lending::{BorrowRule, Lending, Loan};
pub use model::network::{Address, IpFamily, Port, Protocol, Scheme, Sources};
pub use model::ownership::{DeletionPolicy, Mark, Marking, Ownership, Proof, Retention};
pub use model::problem::{Problem, Problems, Reason};
pub use model::reference::{Candidate, Lendable, Reference};
pub use model::resource::{Key, Link, Resource, Role, Traffic};
pub use model::state::{Annotations, Desired, DesiredState, Followed, Guests, Observed};
pub use service::backends::Backends;
pub use service::classes::{Classes, Classless};
pub use service::exposure::RANGES_FIELD;
pub use service::load_balancers::{BACKENDS_HEALTHY, READY, WARNINGS, metadata_filter, register};
pub use service::migration::{
    Departure, Edits, Handover, Migration, Move, Party, Progress, Route, VendorController,
};
pub use service::profile::{Capabilities, IpMode, Profile, TlsAnnotations, Vendor, VendorObjects};
pub use service::provider::{
    CompetingController, DesireInput, Provider, ServiceContext, still_borrowed,
};
pub use service::reader::Reader;
pub use service::request::{Request, Share, Split, TrafficPolicy};
pub use service::selector::NodeSelector;
pub use service::testing;
pub use service::weights::Weights;
