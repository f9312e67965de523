//! `list`: what the served objects say about themselves. It makes no call to the cloud.

use serde::Serialize;

use super::inspector::{Inspector, ObjectRef};
use crate::engine::reconciler::Reconciler;
use crate::engine::status::Summary;
use crate::k8s::object::Object;
use crate::model::problem::Reason;

/// One served object. Its JSON form is public interface.
#[derive(Debug, Serialize)]
pub struct Row {
    /// The object.
    #[serde(flatten)]
    pub object: ObjectRef,
    /// The addresses in its status.
    pub addresses: Vec<String>,
    /// The reason of its main condition, or `None` if no controller has said anything.
    pub reason: Option<Reason>,
    /// The health of its backends, or `None` if it reports none.
    pub backends: Option<BackendHealth>,
}

/// What an object's condition says about its backends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum BackendHealth {
    /// Every port has a backend that passes its check.
    Healthy,
    /// Some port has none.
    Unhealthy,
    /// The cloud has no results.
    Unknown,
}

impl BackendHealth {
    /// Reads the status of a `trimtab.dev/BackendsHealthy` condition.
    pub fn from_status(status: &str) -> Self {
        match status {
            "True" => Self::Healthy,
            "False" => Self::Unhealthy,
            _ => Self::Unknown,
        }
    }
}

impl Row {
    /// Takes in what another reconciler says about the same object. The graver reason stands.
    pub(super) fn merge(&mut self, other: Self) {
        self.reason = self.reason.min(other.reason);
        self.backends = self.backends.or(other.backends);
    }
}

impl<R: Reconciler> Inspector<R> {
    pub(super) fn list(&self) -> Vec<Row> {
        let objects = self.served_objects();
        objects
            .iter()
            .map(|(object, _)| Self::row(object))
            .collect()
    }

    fn row(object: &R::Object) -> Row {
        let health = R::REGISTRATION
            .health_condition
            .and_then(|kind| object.condition(kind));
        Row {
            object: Self::reference(&object.metadata().name),
            addresses: object
                .shown_addresses()
                .iter()
                .map(ToString::to_string)
                .collect(),
            reason: Summary::current(object, R::REGISTRATION).map(|summary| summary.reason),
            backends: health.map(|health| BackendHealth::from_status(&health.status)),
        }
    }
}
