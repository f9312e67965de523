//! Says on the Service how a pass ended.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::Controller;
use super::pass::SOON;
use super::worker::{Next, Worker};
use crate::annotation::common;
use crate::cluster::writer::{KubeError, Part};
use crate::cluster::{FINALIZER, patch};
use crate::identity::ObjectName;
use crate::ownership::Observed;
use crate::pass::classes::{self, Goal};
use crate::pass::report::{Report, Reporter, Verdict, in_use};
use crate::pass::survey::Findings;
use crate::plan::Plan;
use crate::problem::Reason;
use crate::provider::{Health, Provider};
use crate::request::parse::Pause;
use crate::resource::Resource;

const STATUS_ATTEMPTS: usize = 5;
/// What is missing or unhealthy is looked at again after this, and then ever less often.
const LOOK_AGAIN: Next = Next::Backoff(Duration::from_secs(2));

/// While a pod waits for the cloud to find it healthy.
const GATE_POLL: Duration = Duration::from_secs(3);

/// What a pass has to tell.
pub(super) struct Outcome {
    pub(super) goal: Goal,
    pub(super) began: Instant,
    pub(super) findings: Findings,
    /// The steps that it carried out.
    pub(super) changes: Vec<String>,
    /// What is left to do, if anything.
    pub(super) waiting: String,
    /// Overrides the usual delay for the verdict.
    pub(super) next: Option<Next>,
}

impl Outcome {
    pub(super) fn new(goal: Goal, began: Instant, findings: Findings) -> Self {
        Self {
            goal,
            began,
            findings,
            changes: Vec::new(),
            waiting: String::new(),
            next: None,
        }
    }

    fn verdict(&self, all_are_paused: bool) -> Verdict {
        let Findings {
            problems, pause, ..
        } = &self.findings;
        let (reason, message) = match (problems.reason(), self.goal) {
            _ if *pause != Pause::No => (Reason::Paused, self.pause_message(all_are_paused)),
            (Some(reason), _) => (reason, problems.to_string()),
            (None, Goal::TearDown) if self.waiting.is_empty() => (
                Reason::Deleting,
                "confirming that nothing is left".to_owned(),
            ),
            (None, Goal::TearDown) => (Reason::Deleting, self.waiting.clone()),
            (None, Goal::Serve) if self.waiting.is_empty() => (
                Reason::UpToDate,
                "the load balancer matches the Service".to_owned(),
            ),
            (None, Goal::Serve) => (Reason::Updating, self.waiting.clone()),
        };
        Verdict { reason, message }
    }

    fn pause_message(&self, all_are_paused: bool) -> String {
        let key = common::PAUSED.key;
        let mut parts = vec![match self.findings.pause {
            _ if all_are_paused => "nothing is changed while trimtab runs with --paused".to_owned(),
            Pause::Config => format!("only backends follow until {key} is removed"),
            _ => format!("nothing is changed until {key} is removed"),
        }];
        parts.extend((self.goal == Goal::TearDown).then(|| "deletion waits".to_owned()));
        parts.extend((!self.waiting.is_empty()).then(|| format!("waiting: {}", self.waiting)));
        parts.extend(
            self.findings
                .problems
                .reason()
                .map(|_| self.findings.problems.to_string()),
        );
        parts.join("; ")
    }
}

impl<P: Provider> Worker<P> {
    /// `existing` is `None` if the cloud could not be read.
    pub(super) async fn conclude(
        &mut self,
        outcome: Outcome,
        existing: Option<&[Observed<P::Resource>]>,
    ) -> Result<Next, KubeError> {
        let verdict = outcome.verdict(self.controller.settings.paused);
        let health = self.health(existing.unwrap_or_default()).await;
        let report = self.report(&outcome, &verdict, existing, health.as_ref());
        // Annotations go first, so that whoever waits for `Ready` finds them.
        let annotated = self.write_annotations(&report).await;
        let stated = self.write_status(&report).await;
        self.announce(&outcome, &verdict).await;
        annotated.and(stated)?;

        let pods_wait = self.open_gates(existing.unwrap_or_default()).await?;
        let poll = outcome
            .findings
            .look_again
            .into_iter()
            .chain(pods_wait.then_some(GATE_POLL))
            .min();
        let is_unhealthy = health.is_some_and(|health| health != Health::Passing);
        Ok(outcome
            .next
            .unwrap_or(match outcome.findings.problems.reason() {
                _ if existing.is_none() => SOON,
                Some(Reason::CloudError) => SOON,
                _ if let Some(delay) = poll => Next::Poll(delay),
                Some(Reason::DependencyNotReady | Reason::Conflict) => LOOK_AGAIN,
                _ if is_unhealthy => LOOK_AGAIN,
                _ => Next::Resync,
            }))
    }

    /// Returns whether any pod still waits.
    async fn open_gates(&self, existing: &[Observed<P::Resource>]) -> Result<bool, KubeError> {
        let (
            Controller {
                watches, writer, ..
            },
            service,
        ) = (&*self.controller, &self.owner.object);
        let (resources, mut any_waits) = (in_use(existing), false);
        for target in watches
            .endpoints(service)
            .targets
            .iter()
            .filter(|it| !it.is_terminating)
        {
            for gate in &target.awaited_gates {
                let pod = ObjectName {
                    name: target.pod.clone().unwrap_or_default(),
                    ..service.clone()
                };
                match (
                    P::passes_gate(service, &resources, target, gate),
                    watches.waiting_pod(&pod),
                ) {
                    (Some(true), Some(waiting)) => {
                        writer.open_gate(&pod, &waiting.uid, gate).await?
                    }
                    (passes, _) => any_waits |= passes == Some(false),
                }
            }
        }
        Ok(any_waits)
    }

    async fn health(&self, existing: &[Observed<P::Resource>]) -> Option<Health> {
        let resources =
            Some(in_use(existing)).filter(|all| all.iter().any(|it| it.traffic().listens()))?;
        let health = self.controller.provider.health(&resources).await;
        let log =
            |error: &_| tracing::warn!(service = %self.owner.object, "cannot read health: {error}");
        health.inspect_err(log).ok()
    }

    pub(super) fn report(
        &self,
        outcome: &Outcome,
        verdict: &Verdict,
        existing: Option<&[Observed<P::Resource>]>,
        health: Option<&Health>,
    ) -> Report {
        let reporter = Reporter {
            profile: P::PROFILE,
            service: &self.service,
            goal: outcome.goal,
            is_resolved: outcome.findings.is_resolved,
            show_resources: self.controller.settings.show_resources,
        };
        let mut report = reporter.report(verdict, &outcome.findings.warnings, existing, health);
        if self.memory.is_in_a_fight() {
            report.addresses = None;
        }
        report
    }

    /// One event for a pass that changed the cloud or the reason; none for a repeat.
    async fn announce(&mut self, outcome: &Outcome, verdict: &Verdict) {
        let metrics = &self.controller.metrics;
        metrics.pass_ended(verdict.reason, outcome.began.elapsed());
        if let Some(since) = self
            .memory
            .working_since
            .take_if(|_| verdict.reason == Reason::UpToDate)
        {
            metrics.became_ready(since.elapsed());
        }
        let last = self.memory.verdict.replace(verdict.clone());
        if verdict.reason.is_problem() && last.as_ref() != Some(verdict) {
            let reason = verdict.reason.as_str();
            tracing::warn!(service = %self.owner.object, reason, "{}", verdict.message);
        }
        if outcome.changes.is_empty() && last.is_some_and(|last| last.reason == verdict.reason) {
            return;
        }
        self.controller
            .writer
            .event(
                self.service.reference(),
                verdict.reason,
                &verdict.note(&outcome.changes),
            )
            .await;
    }

    /// Sets the finalizer if there is, or is about to be, anything to clean up. True if it wrote.
    pub(super) async fn hold_finalizer(
        &mut self,
        outcome: &Outcome,
        plan: &Plan<P::Resource>,
    ) -> Result<bool, KubeError> {
        let is_needed =
            !plan.is_empty() || plan.existing.iter().any(|found| found.ownership.is_own());
        if outcome.goal == Goal::TearDown || self.service.has_our_finalizer() || !is_needed {
            return Ok(false);
        }
        // It never stands without the record that says whose it is.
        let verdict = Verdict {
            reason: Reason::Updating,
            message: "starting".to_owned(),
        };
        let lacks_record =
            classes::recorded(&self.service) != Some(&classes::record(&self.service, P::PROFILE));
        let report = lacks_record.then(|| self.report(outcome, &verdict, None, None));
        let status =
            report.and_then(|report| patch::status(&self.service, &report, P::PROFILE.ip_mode));
        let change = patch::Metadata {
            add_finalizer: Some(FINALIZER),
            ..Default::default()
        };
        self.write(Part::Status, patch::together(status, &change))
            .await
            .map(|()| true)
    }

    /// Takes everything of ours off a Service that has nothing left in the cloud.
    pub(super) async fn let_go(&mut self) -> Result<Next, KubeError> {
        if Instant::now() < self.unsettled_until {
            return Ok(Next::At(self.unsettled_until));
        }
        let is_anothers = self.controller.watches.classes.is_anothers(&self.service);
        let vendor_is_gone = self.service.has_vendor_finalizer() && !is_anothers;
        if vendor_is_gone {
            self.controller
                .writer
                .remove_vendor_objects(&self.service)
                .await?;
        }
        let owns_status = self.service.spec.is_load_balancer && !is_anothers;
        let report = Report {
            addresses: owns_status.then(Vec::new),
            ..Report::nothing()
        };
        let status = patch::status(&self.service, &report, P::PROFILE.ip_mode);
        let mut change = patch::Metadata {
            annotations: report.annotation_changes(&self.service, P::PROFILE),
            remove_finalizers: self.service.finalizers.clone(),
            ..Default::default()
        };
        if self.service.has_vendor_finalizer() && is_anothers {
            change.annotations.clear();
            change.remove_finalizers.retain(|name| name == FINALIZER);
        }
        self.write(Part::Status, patch::together(status, &change))
            .await?;
        tracing::info!(service = %self.owner.object, "cleaned up");
        self.memory.verdict = None;
        Ok(Next::Resync)
    }

    async fn write_annotations(&mut self, report: &Report) -> Result<(), KubeError> {
        let annotations = report.annotation_changes(&self.service, P::PROFILE);
        let period = self.controller.settings.resync;
        if annotations.is_empty() || !self.memory.annotations.admit(period) {
            return Ok(());
        }
        self.write(
            Part::Metadata,
            patch::Metadata {
                annotations,
                ..Default::default()
            }
            .patch(),
        )
        .await
    }

    /// What exists is worth telling even if the Service has changed since, so this tries again.
    pub(super) async fn write_status(&mut self, report: &Report) -> Result<(), KubeError> {
        let reported_on = Arc::clone(&self.service);
        for _ in 0..STATUS_ATTEMPTS {
            let patch = patch::status(&self.service, report, P::PROFILE.ip_mode);
            match self.write(Part::Status, patch).await {
                Err(KubeError::Stale) => self.refresh().await?,
                result => return result,
            }
            if !reported_on.asks_the_same_as(&self.service) {
                break;
            }
        }
        Err(KubeError::Stale)
    }

    async fn write(&mut self, part: Part, patch: Option<Value>) -> Result<(), KubeError> {
        if let Some(patch) = patch {
            self.service = Arc::new(
                self.controller
                    .writer
                    .patch(&self.service, part, patch)
                    .await?,
            );
            self.is_ahead_of_watch = true;
        }
        Ok(())
    }
}
