//! One pass over one Service, from the survey to the verdict.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::publish::Outcome;
use super::worker::{Next, Occasion, Worker};
use crate::apply::{Applied, Applier, OperationsOf};
use crate::cloud::{ErrorKind, Priority};
use crate::cluster::writer::KubeError;
use crate::pass::classes::Goal;
use crate::pass::report::Verdict;
use crate::pass::survey::{Findings, Survey, Surveyor};
use crate::plan::{Plan, Unlisted};
use crate::problem::{Problem, Reason};
use crate::provider::{Provider, ServiceContext};
use crate::request::parse::Pause;
use crate::resource::Resource;

/// Progress is shown at most this often.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
/// First delays of a retry: when waiting may help, and when it takes a person.
pub(super) const SOON: Next = Next::Backoff(Duration::from_millis(500));
const LATER: Next = Next::Backoff(Duration::from_secs(5));

impl<P: Provider> Worker<P> {
    pub(super) async fn pass(&mut self, occasion: Occasion) -> Result<Next, KubeError> {
        let began = Instant::now();
        let Some(goal) = self
            .controller
            .watches
            .classes
            .goal(&self.service, P::PROFILE)
        else {
            return Ok(Next::Resync);
        };
        if goal == Goal::TearDown {
            self.memory.give_up_rollback();
        }
        let as_of = self
            .last_write
            .map_or(occasion.as_of, |write| write.max(occasion.as_of));
        let Survey { plan, mut findings } = self.survey(goal, as_of).await;
        if self.controller.settings.paused {
            findings.pause = Pause::Everything;
        }
        let mut outcome = Outcome::new(goal, began, findings);
        let Some(plan) = plan else {
            return self.conclude(outcome, None).await;
        };

        if outcome.findings.pause == Pause::Everything {
            outcome.waiting = plan.headlines();
        } else if goal == Goal::Serve && self.memory.is_in_a_fight() {
            outcome.findings.problems.push(Problem::conflict(
                "another controller keeps rewriting status.loadBalancer, so trimtab has stopped \
                 writing: stop that controller, or create the Service with trimtab's loadBalancerClass",
            ));
        } else if let Some(busy) = plan.existing.iter().find(|found| found.busy) {
            self.hold_finalizer(&outcome, &plan).await?;
            outcome.waiting = format!("the cloud is still working on {}", busy.resource.key());
            outcome.next = Some(SOON);
        } else if !plan.is_empty() {
            // A resync's snapshot is good enough to find work, but not to act on.
            if occasion.priority == Priority::Routine {
                return Ok(Next::At(Instant::now()));
            }
            return self.change(plan, as_of, outcome).await;
        } else if goal == Goal::TearDown && is_unhindered(&outcome.findings) {
            return self.let_go().await;
        } else {
            self.memory.displaced.clear();
            self.hold_finalizer(&outcome, &plan).await?;
        }
        self.conclude(outcome, Some(&plan.existing)).await
    }

    async fn survey(&mut self, goal: Goal, as_of: Instant) -> Survey<P::Resource> {
        let nodes = self.nodes.borrow_and_update().clone();
        let controller = &*self.controller;
        let context = ServiceContext {
            service: &self.service,
            owner: &self.owner,
            as_of,
            is_leaving: goal == Goal::TearDown,
            may_adopt: !controller.watches.classes.is_anothers(&self.service),
            endpoints: &controller.watches.endpoints(&self.owner.object),
            system_uid: controller.settings.system_uid.as_deref(),
            watches: &controller.watches,
        };
        let surveyor = Surveyor {
            provider: &*controller.provider,
            context: &context,
            goal,
            nodes: &nodes,
            settings: &controller.settings,
            is_preview: false,
            hold: self.memory.held_by(&self.service),
            displaced: &self.memory.displaced,
            is_contested: &|key| controller.shared_use.is_contested(key),
        };
        surveyor.survey().await
    }

    async fn change(
        &mut self,
        plan: Plan<P::Resource>,
        as_of: Instant,
        mut outcome: Outcome,
    ) -> Result<Next, KubeError> {
        if plan.creates() && Instant::now() < self.unsettled_until {
            return Ok(Next::At(self.unsettled_until));
        }
        // The cache may lag, so the cloud is written only for a Service that was just seen live.
        let planned_for = Arc::clone(&self.service);
        if !self.hold_finalizer(&outcome, &plan).await? {
            self.refresh().await?;
            let lost_finalizer = planned_for.finalizers != self.service.finalizers;
            if lost_finalizer || !planned_for.asks_the_same_as(&self.service) {
                return Ok(Next::Again);
            }
        }
        let controller = Arc::clone(&self.controller);
        let Some(declaration) = controller.shared_use.declare(plan.shared_keys(), as_of) else {
            return Ok(Next::Again);
        };
        let applied = self.apply(&plan, &outcome).await;
        drop(declaration);
        self.last_write = Some(Instant::now());

        outcome.changes = applied.changes(&plan);
        let problems = applied.problems(&plan);
        if !planned_for.asks_the_same_as(&self.service) {
            outcome.waiting = "the Service was edited meanwhile".to_owned();
            outcome.next = Some(Next::Again);
        }
        let Applied {
            existing,
            failures,
            displaced,
            ..
        } = applied;
        let is_uncertain = failures
            .iter()
            .any(|(_, error)| error.kind() == ErrorKind::Uncertain);
        if is_uncertain {
            self.unsettled_until = Instant::now() + P::PROFILE.settling_time;
        }
        if failures.is_empty() {
            self.memory.displaced.clear();
            if outcome.goal == Goal::TearDown {
                // Only a fresh read may release the finalizer.
                outcome.next = Some(Next::Again);
            }
        } else if self.is_rollback(&plan) {
            // The rollback itself failed. If it never can work, only going forward brings traffic back.
            let is_hopeless = |kind| matches!(kind, ErrorKind::NotFound | ErrorKind::Rejected);
            if failures.iter().any(|(_, error)| is_hopeless(error.kind())) {
                self.memory.give_up_rollback();
            }
            outcome.next = Some(SOON);
        } else if self
            .memory
            .must_roll_back(displaced, &existing, is_uncertain)
        {
            self.memory.hold(&problems.to_string(), &planned_for);
            return Ok(Next::Again);
        } else {
            let needs_a_person = failures
                .iter()
                .all(|(_, error)| error.kind().needs_a_person());
            outcome.next = Some(if needs_a_person { LATER } else { SOON });
        }
        outcome.findings.problems.extend(problems);
        self.conclude(outcome, Some(&existing)).await
    }

    fn is_rollback(&self, plan: &Plan<P::Resource>) -> bool {
        plan.unlisted == Unlisted::Keep && !self.memory.displaced.is_empty()
    }

    /// Applies the plan, and meanwhile shows on the Service how far it has got.
    async fn apply(&mut self, plan: &Plan<P::Resource>, outcome: &Outcome) -> Applied<P::Resource> {
        let (controller, owner) = (Arc::clone(&self.controller), self.owner.clone());
        let is_rollback = self.is_rollback(plan);
        let never = CancellationToken::new();
        let applier = Applier {
            operations: &OperationsOf(&*controller.provider),
            owner: &owner,
            lanes: &controller.lanes,
            stop: if is_rollback {
                &never
            } else {
                &controller.stop
            },
        };
        // A retry keeps its error in view, rather than flickering through `Updating`.
        let is_retry = self.memory.retries > 0 && self.memory.reason() == Some(Reason::CloudError);
        let is_quiet = plan.is_routine() || is_retry || !is_unhindered(&outcome.findings);
        let reason = if outcome.goal == Goal::Serve {
            Reason::Updating
        } else {
            Reason::Deleting
        };
        let verdict = Verdict {
            reason,
            message: format!("under way: {}", plan.headlines()),
        };
        if !plan.is_routine() {
            self.memory.working_since.get_or_insert(outcome.began);
        }

        let (progress, mut shown) = watch::channel(plan.existing.clone());
        let mut finished = shown.clone();
        let show_progress = async {
            if is_quiet {
                return;
            }
            loop {
                let existing = shown.borrow_and_update().clone();
                let report = self.report(outcome, &verdict, Some(&existing), None);
                if self.write_status(&report).await.is_err() {
                    return;
                }
                tokio::select! {
                    biased;
                    () = async { while finished.changed().await.is_ok() {} } => return,
                    _ = async { tokio::join!(sleep(PROGRESS_INTERVAL), shown.changed()) } => {}
                }
            }
        };
        tokio::join!(applier.apply(plan, progress), show_progress).0
    }
}

fn is_unhindered(findings: &Findings) -> bool {
    findings.problems.is_empty() && findings.pause == Pause::No
}
