//! Computes an object's conditions as one set, from what exists, so that none goes stale.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use super::context::Goal;
use super::controls::Pause;
use super::evaluation::Findings;
use super::migration::split_controller;
use super::reconciler::{Reconciler, Registration};
use super::record::Record;
use super::settings::Settings;
use crate::k8s::condition::{ConditionStatus, condition};
use crate::k8s::object::Object;
use crate::model::annotation::common::PAUSED;
use crate::model::health::HealthSummary;
use crate::model::problem::Reason;
use crate::model::resource::{Resource, Role};
use crate::text::listed;

/// What the main condition says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Summary {
    pub(crate) reason: Reason,
    pub(crate) message: String,
}

impl Summary {
    /// What the object says now, if a controller has said anything.
    pub(crate) fn of(object: &impl Object, registration: &Registration) -> Option<Self> {
        let condition = object.condition(registration.condition)?;
        let (message, _) = split_controller(&condition.message);
        Some(Self {
            reason: Reason::parse(&condition.reason)?,
            message: message.to_owned(),
        })
    }

    /// Like [`of`](Self::of), but never about a request that the object no longer makes.
    pub(crate) fn current(object: &impl Object, registration: &Registration) -> Option<Self> {
        let described = Record::of(object, registration).request;
        if described.is_some_and(|request| request != object.request_digest()) {
            return Some(Self {
                reason: Reason::Updating,
                message: "no controller has seen its latest edit yet".to_owned(),
            });
        }
        Self::of(object, registration)
    }

    pub(super) fn under_way(goal: Goal, message: String) -> Self {
        let reason = match goal {
            Goal::Serve => Reason::Updating,
            Goal::TearDown => Reason::Deleting,
        };
        Self { reason, message }
    }

    pub(super) fn conclude<R: Reconciler>(
        goal: Goal,
        findings: &Findings<R>,
        settings: &Settings,
    ) -> Self {
        if findings.pause != Pause::No {
            return Self {
                reason: Reason::Paused,
                message: pause_message(goal, findings, settings),
            };
        }
        if let Some(reason) = findings.problems.reason() {
            let message = findings.problems.to_string();
            return Self { reason, message };
        }
        match (&findings.waiting, goal) {
            (Some(waiting), _) => Self::under_way(goal, waiting.clone()),
            (None, Goal::TearDown) => {
                Self::under_way(goal, "confirming that nothing is left".to_owned())
            }
            (None, Goal::Serve) => Self {
                reason: Reason::UpToDate,
                message: R::REGISTRATION.up_to_date.to_owned(),
            },
        }
    }

    /// The text of the event for a reconcile that has made these changes.
    pub(super) fn event_note(&self, changes: &[String]) -> String {
        let mut parts = changes.to_vec();
        if changes.is_empty() || self.reason.is_problem() {
            parts.insert(0, self.message.clone());
        }
        parts.join("; ")
    }

    fn status(&self) -> ConditionStatus {
        match self.reason {
            Reason::UpToDate => ConditionStatus::True,
            Reason::Paused => ConditionStatus::Unknown,
            _ => ConditionStatus::False,
        }
    }
}

fn pause_message<R: Reconciler>(goal: Goal, findings: &Findings<R>, settings: &Settings) -> String {
    let key = PAUSED.key;
    let mut parts = vec![match findings.pause {
        _ if settings.paused => "nothing is changed while trimtab runs with --paused".to_owned(),
        Pause::Config => format!("only backends follow until {key} is removed"),
        Pause::Everything | Pause::No => format!("nothing is changed until {key} is removed"),
    }];
    if goal == Goal::TearDown {
        parts.push("deletion waits".to_owned());
    }
    if let Some(waiting) = &findings.waiting {
        parts.push(format!("waiting: {waiting}"));
    }
    if !findings.problems.is_empty() {
        parts.push(findings.problems.to_string());
    }
    parts.join("; ")
}

/// All that an object's conditions are made from.
pub(super) struct Conditions<'a, R> {
    pub(super) registration: &'a Registration,
    pub(super) summary: &'a Summary,
    pub(super) warnings: &'a [String],
    /// The resources in use. If they are not known, what the object says about them stands.
    pub(super) resources: Option<&'a [&'a R]>,
    /// If it is not known, what the object says about it stands.
    pub(super) health: Option<&'a HealthSummary>,
    pub(super) show_resources: bool,
}

impl<R: Resource> Conditions<'_, R> {
    pub(super) fn for_object(&self, object: &impl Object) -> Vec<Condition> {
        let mut all = self.main_and_warnings();
        all.extend(self.health(object));
        if self.show_resources {
            all.extend(self.roles(object));
        }
        all
    }

    fn main_and_warnings(&self) -> Vec<Condition> {
        let mut all = Vec::new();
        let mut message = self.summary.message.clone();
        if !self.warnings.is_empty() {
            let warnings = self.warnings.join("; ");
            match self.registration.warnings_condition {
                Some(kind) => all.push(condition(
                    kind,
                    ConditionStatus::True,
                    "NotHonoured",
                    &warnings,
                )),
                None => message = format!("{message}; {warnings}"),
            }
        }
        let reason = self.summary.reason.as_str();
        all.push(condition(
            self.registration.condition,
            self.summary.status(),
            reason,
            &message,
        ));
        all
    }

    fn health(&self, object: &impl Object) -> Option<Condition> {
        let kind = self.registration.health_condition?;
        let listens = |resources: &[&R]| {
            resources
                .iter()
                .any(|resource| resource.traffic().listens())
        };
        if self.resources.is_some_and(|resources| !listens(resources)) {
            return None;
        }
        let (status, reason, message) = match self.health {
            None => return object.condition(kind).cloned(),
            Some(HealthSummary::Passing) => (
                ConditionStatus::True,
                "Passing",
                "every port has a backend that passes its check",
            ),
            Some(HealthSummary::Failing(cause)) => {
                (ConditionStatus::False, "NonePassing", cause.as_str())
            }
            Some(HealthSummary::Unknown) => (
                ConditionStatus::Unknown,
                "NotChecked",
                "the cloud has no results yet",
            ),
        };
        Some(condition(kind, status, reason, message))
    }

    fn roles(&self, object: &impl Object) -> Vec<Condition> {
        let Some(resources) = self.resources else {
            let roles = self.registration.roles.iter();
            return roles
                .filter_map(|role| object.condition(role.0).cloned())
                .collect();
        };
        let mut labels: BTreeMap<Role, BTreeSet<String>> = BTreeMap::new();
        for resource in resources {
            if let Some(role) = resource.role() {
                labels.entry(role).or_default().insert(resource.label());
            }
        }
        let reason = self.registration.role_reason;
        labels
            .into_iter()
            .map(|(role, labels)| condition(role.0, ConditionStatus::True, reason, &listed(labels)))
            .collect()
    }
}
