//! Computes all that trimtab says on a Service, as one set, from what exists.

use std::collections::BTreeMap;

use super::classes::{self, Goal};
use crate::cluster::service::{Author, Service};
use crate::ownership::{Observed, Retention};
use crate::plan::with_links;
use crate::problem::Reason;
use crate::provider::{Health, Profile};
use crate::resource::{Address, Resource, Role, Traffic};
use crate::text::{listed, shortened};

pub(crate) const READY: &str = "trimtab.dev/Ready";
pub(crate) const BACKENDS_HEALTHY: &str = "trimtab.dev/BackendsHealthy";
pub(crate) const WARNINGS: &str = "trimtab.dev/Warnings";
/// The API's limit, which the server does not enforce on Services.
pub const LONGEST_MESSAGE: usize = 32_768;

/// What the `Ready` condition says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Verdict {
    pub(crate) reason: Reason,
    pub(crate) message: String,
}

impl Verdict {
    pub(crate) fn status(&self) -> &'static str {
        match self.reason {
            Reason::UpToDate => "True",
            Reason::Paused => "Unknown",
            _ => "False",
        }
    }

    /// The text of the event for a pass that made these changes.
    pub(crate) fn note(&self, changes: &[String]) -> String {
        let lead = (changes.is_empty() || self.reason.is_problem()).then_some(&self.message);
        lead.into_iter()
            .chain(changes)
            .map(String::as_str)
            .collect::<Vec<_>>()
            .join("; ")
    }
}

/// A condition without its time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Statement {
    pub(crate) status: String,
    pub(crate) reason: String,
    pub(crate) message: String,
}

/// Everything of ours that a Service should carry.
#[derive(Clone, Debug, Default)]
pub(crate) struct Report {
    pub(crate) conditions: BTreeMap<String, Statement>,
    /// `None`: leave `status.loadBalancer` alone.
    pub(crate) addresses: Option<Vec<Address>>,
    pub(crate) annotations: BTreeMap<&'static str, String>,
    /// Whether `annotations` is the whole truth. If not, it only fills gaps: the IDs on the Service
    /// may be the user's wish, or the last lead to a resource.
    pub(crate) annotations_are_final: bool,
}

pub(crate) struct Reporter<'a> {
    pub(crate) profile: &'a Profile,
    pub(crate) service: &'a Service,
    pub(crate) goal: Goal,
    pub(crate) show_resources: bool,
    /// Whether finding nothing proves that the address in the status is gone, and not another owner's.
    pub(crate) is_resolved: bool,
}

impl Reporter<'_> {
    /// `existing` and `health` are `None` where they are not known, and the last word then stands.
    pub(crate) fn report<R: Resource>(
        &self,
        verdict: &Verdict,
        warnings: &[String],
        existing: Option<&[Observed<R>]>,
        health: Option<&Health>,
    ) -> Report {
        let mut report = Report::default();
        match existing.map(in_use) {
            Some(resources) => self.describe(&resources, verdict, health, &mut report),
            None => {
                let roles = self.profile.roles.iter().filter(|_| self.show_resources);
                for kind in roles.map(|role| role.0).chain([BACKENDS_HEALTHY]) {
                    self.repeat(kind, &mut report);
                }
            }
        }
        let record = match self.goal {
            Goal::Serve => classes::record(self.service, self.profile),
            Goal::TearDown => classes::recorded(self.service)
                .unwrap_or_default()
                .to_owned(),
        };
        let message = shortened(
            &verdict.message,
            LONGEST_MESSAGE.saturating_sub(record.len()),
        ) + &record;
        report.state(READY, verdict.status(), verdict.reason.as_str(), &message);
        if !warnings.is_empty() {
            report.state(WARNINGS, "True", "NotHonoured", &warnings.join("; "));
        }
        report
    }

    fn describe<R: Resource>(
        &self,
        resources: &[&R],
        verdict: &Verdict,
        health: Option<&Health>,
        report: &mut Report,
    ) {
        let mut roles: BTreeMap<Role, Vec<String>> = BTreeMap::new();
        for resource in resources.iter().filter(|_| self.show_resources) {
            roles
                .entry(resource.role())
                .or_default()
                .push(resource.label());
        }
        for (role, mut labels) in roles {
            labels.sort();
            labels.dedup();
            report.state(role.0, "True", self.profile.role_reason, &listed(labels));
        }
        if resources
            .iter()
            .any(|resource| resource.traffic().listens())
        {
            self.describe_health(health, report);
        }
        report.addresses = self.addresses(resources, verdict.reason);
        report.annotations = resources
            .iter()
            .flat_map(|resource| resource.outputs())
            .collect();
        report.annotations_are_final = verdict.reason == Reason::UpToDate;
    }

    fn describe_health(&self, health: Option<&Health>, report: &mut Report) {
        let (status, reason, message) = match health {
            None => return self.repeat(BACKENDS_HEALTHY, report),
            Some(Health::Passing) => (
                "True",
                "Passing",
                "every port has a backend that passes its check",
            ),
            Some(Health::Failing(cause)) => ("False", "NonePassing", cause.as_str()),
            Some(Health::Unknown) => ("Unknown", "NotChecked", "the cloud has no results yet"),
        };
        report.state(BACKENDS_HEALTHY, status, reason, message);
    }

    fn addresses<R: Resource>(&self, resources: &[&R], reason: Reason) -> Option<Vec<Address>> {
        let (mut listening, mut reserved, mut retired) = (Vec::new(), Vec::new(), Vec::new());
        for resource in resources {
            match resource.traffic() {
                Traffic::Listens(addresses) => listening.extend(addresses),
                Traffic::Reserves { address, .. } => reserved.extend(address),
                Traffic::Retired(address) => retired.push(address),
                Traffic::Supports => {}
            }
        }
        // An address stays while its listeners are being replaced, so that DNS records do too.
        listening.extend(
            reserved
                .into_iter()
                .filter(|address| self.service.shows(address)),
        );
        listening.retain(|address| !retired.contains(address));
        listening.sort();
        listening.dedup();
        let may_be_anothers =
            reason == Reason::Conflict || !self.is_resolved || !self.service.has_our_finalizer();
        let may_write = self.goal == Goal::Serve && !(listening.is_empty() && may_be_anothers);
        may_write.then_some(listening)
    }

    fn repeat(&self, kind: &str, report: &mut Report) {
        if let Some(last) = self.service.condition(kind) {
            report.state(kind, &last.status, &last.reason, &last.message);
        }
    }
}

impl Report {
    /// For a Service that is no longer ours.
    pub(crate) fn nothing() -> Self {
        Self {
            annotations_are_final: true,
            ..Self::default()
        }
    }

    fn state(&mut self, kind: &str, status: &str, reason: &str, message: &str) {
        let message = shortened(message, LONGEST_MESSAGE);
        let statement = Statement {
            status: status.to_owned(),
            reason: reason.to_owned(),
            message,
        };
        self.conditions.insert(kind.to_owned(), statement);
    }

    /// The annotations to set, and with `None` those to remove.
    pub(crate) fn annotation_changes(
        &self,
        service: &Service,
        profile: &Profile,
    ) -> BTreeMap<&'static str, Option<String>> {
        let change =
            |key: &'static str| match (service.annotations.get(key), self.annotations.get(key)) {
                (None, Some(value)) => Some((key, Some(value.clone()))),
                (old, _) if !self.annotations_are_final || old.is_some_and(|it| it.is_enforced) => {
                    None
                }
                (Some(old), Some(value)) if !old.value.eq_ignore_ascii_case(value) => {
                    Some((key, Some(value.clone())))
                }
                (Some(old), None) if old.author == Author::Controller => Some((key, None)),
                _ => None,
            };
        profile
            .outputs(service)
            .filter_map(|output| change(output.key))
            .collect()
    }
}

/// Leaves out what is merely retained, and the shared and borrowed resources that nothing links to.
pub(crate) fn in_use<R: Resource>(existing: &[Observed<R>]) -> Vec<&R> {
    let serves = existing
        .iter()
        .any(|found| found.resource.traffic().listens());
    let is_root = |found: &&Observed<R>| {
        found.ownership.is_own() && (found.ownership.retention() == Retention::None || !serves)
    };
    let roots = existing.iter().filter(is_root).collect();
    with_links(roots, existing)
        .into_iter()
        .map(|found| &found.resource)
        .collect()
}
