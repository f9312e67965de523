//! One reconciler, as the commands see it.

use std::fmt;
use std::sync::Arc;

use kube::Resource;
use serde::Serialize;
use tokio::time::Instant;

use crate::cloud::CloudError;
use crate::engine::context::Goal;
use crate::engine::evaluation::Evaluator;
use crate::engine::reconciler::{Reconciler, goal};
use crate::engine::settings::Settings;
use crate::k8s::cache::Trimmed;
use crate::k8s::client::KubeError;
use crate::k8s::cluster::Cluster;
use crate::k8s::object::Object;
use crate::model::identity::ObjectName;
use crate::model::problem::{Problem, Problems};

/// An object of any kind. Its JSON form is public interface.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct ObjectRef {
    /// Its namespace and name.
    #[serde(flatten)]
    pub name: ObjectName,
    /// Its kind, such as `Service`.
    pub kind: String,
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

/// Why a command has failed for one object.
#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    /// No reconciler has anything to do with it.
    #[error("it is not served by this controller: check --load-balancer-class and --default-class")]
    NotServed,
    /// It cannot be released while it is being torn down.
    #[error(
        "its resources are due to be deleted, and would be left behind: run the controller first"
    )]
    Leaving,
    /// Something is wrong with it or its resources.
    #[error("{0}")]
    Hindered(Problems),
    /// A call to Kubernetes has failed.
    #[error(transparent)]
    Kubernetes(#[from] KubeError),
    /// A call to the cloud has failed.
    #[error(transparent)]
    Cloud(#[from] CloudError),
}

impl From<Problem> for CommandError {
    fn from(problem: Problem) -> Self {
        Self::Hindered(problem.into())
    }
}

impl From<Problems> for CommandError {
    fn from(problems: Problems) -> Self {
        Self::Hindered(problems)
    }
}

pub(super) struct Inspector<R> {
    pub(super) reconciler: R,
    pub(super) settings: Settings,
    pub(super) cluster: Arc<Cluster>,
    /// All evaluations share the reads of the cloud that have begun since this time.
    pub(super) opened: Instant,
}

impl<R: Reconciler> Inspector<R> {
    pub(super) fn evaluator(&self) -> Evaluator<'_, R> {
        Evaluator {
            reconciler: &self.reconciler,
            settings: &self.settings,
            caches: &self.cluster.caches,
        }
    }

    pub(super) fn reference(name: &ObjectName) -> ObjectRef {
        ObjectRef {
            kind: <R::Object as Trimmed>::Api::kind(&()).into_owned(),
            name: name.clone(),
        }
    }

    /// The objects that are the reconciler's business.
    pub(super) fn served_objects(&self) -> Vec<(Arc<R::Object>, Goal)> {
        let objects = self.reconciler.cache().all().into_iter();
        objects
            .filter_map(|object| self.with_goal(object))
            .collect()
    }

    /// Returns `None` unless the object is the reconciler's business.
    pub(super) fn find(&self, object: &ObjectRef) -> Option<(Arc<R::Object>, Goal)> {
        let found = self.reconciler.cache().get(&object.name)?;
        if Self::reference(&found.metadata().name) != *object {
            return None;
        }
        self.with_goal(found)
    }

    fn with_goal(&self, object: Arc<R::Object>) -> Option<(Arc<R::Object>, Goal)> {
        let goal = goal(&self.reconciler, &object)?;
        Some((object, goal))
    }
}
