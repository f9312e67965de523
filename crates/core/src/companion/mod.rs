//! Reconcilers that run beside the one for load balancers, on the same plan, apply and report.
//!
//! A [`Companion`] says what exists and what is wanted for one Kubernetes object. The core watches,
//! holds the finalizer, orders and retries the steps, and keeps one condition and the events.

mod object;
mod pass;
mod rehearsal;
mod runner;
mod task;
mod terms;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Map, Value};
use tokio::time::Instant;

pub use self::object::{Kind, Object};
pub(crate) use self::rehearsal::Rehearsal;
pub use self::runner::{Cluster, Runner};
pub use crate::apply::Operations;
use crate::borrowing::Borrowing;
pub use crate::cluster::FINALIZER;
use crate::cluster::node::Node;
pub use crate::cluster::writer::KubeError;
use crate::identity::{ClusterId, ObjectName};
use crate::ownership::{Desired, Observed};
use crate::problem::{Problem, Problems};
use crate::request::DeletionPolicy;

#[async_trait]
pub trait Companion: Operations + 'static {
    const CHARTER: &'static Charter;

    /// What [`survey`](Self::survey) hands on to [`conclude`](Self::conclude).
    type Notes: Send + Sync;

    /// An object out of scope is left alone, whatever it carries.
    fn is_in_scope(&self, _object: &Object) -> bool {
        true
    }

    /// Whether the object asks for anything. One with the finalizer is looked at in any case.
    fn is_asked_by(&self, object: &Object) -> bool;

    /// Other kinds whose changes call for a pass.
    fn related(&self) -> Vec<Related> {
        Vec::new()
    }

    /// Reads, and writes nothing. An error means that what exists is not known.
    async fn survey(
        &self,
        visit: &Visit<'_>,
    ) -> Result<Draft<Self::Resource, Self::Notes>, Problems>;

    /// What to say on the object. `is_settled`: everything that was wanted has been done.
    async fn conclude(
        &self,
        visit: &Visit<'_>,
        notes: Self::Notes,
        existing: &[Observed<Self::Resource>],
        is_settled: bool,
    ) -> Conclusion;
}

/// The fixed facts about a companion.
#[derive(Debug)]
pub struct Charter {
    pub kind: Kind,
    /// Put before the object's name in marks, so that objects of two kinds never share an owner.
    pub owner_prefix: &'static str,
    pub condition: &'static str,
    /// The condition's message when all is well.
    pub settled: &'static str,
    pub finalizer: &'static str,
    /// Those of the controllers that it replaces, removed along with its own.
    pub inherited_finalizers: &'static [&'static str],
    pub follows_nodes: bool,
}

pub struct Related {
    pub kind: Kind,
    /// Whom a change concerns; `None` for every object.
    pub concerns: fn(&Object) -> Option<ObjectName>,
}

/// One pass over one object.
pub struct Visit<'a> {
    pub object: &'a Object,
    pub cluster_id: &'a ClusterId,
    pub cluster: &'a Cluster,
    pub nodes: &'a [Arc<Node>],
    /// A read of the cloud that began at this time or later is fresh enough.
    pub as_of: Instant,
    /// It is being deleted, or no longer asks for anything.
    pub is_leaving: bool,
    pub is_paused: bool,
    /// `None`: the mark in the cloud decides.
    pub deletion_policy: Option<DeletionPolicy>,
    borrowing: &'a Borrowing,
}

impl Visit<'_> {
    /// The problem, if `--allow-borrow` keeps the object's namespace from the resource of this name.
    pub fn refusal_to_lend(&self, name: &str) -> Option<Problem> {
        self.borrowing
            .refusal(&self.object.name().namespace, &[name.to_owned()])
    }
}

/// To set, and with `None` to remove.
pub type Annotations = BTreeMap<&'static str, Option<String>>;

pub struct Draft<R, N> {
    pub existing: Vec<Observed<R>>,
    pub desired: Vec<Desired<R>>,
    /// With any of these, what is wanted is still made, but nothing is deleted.
    pub problems: Problems,
    /// Written with the finalizer, before the first write to the cloud.
    pub first: Annotations,
    pub notes: N,
}

#[derive(Debug, Default)]
pub struct Conclusion {
    pub annotations: Annotations,
    /// Fields of `status` beside the conditions. `null` removes one.
    pub status: Map<String, Value>,
    /// Something is being waited for that gives no event.
    pub look_again: bool,
}
