//! The terms of one pass over an object, and the plan that follows from them.

use std::sync::Arc;

use tokio::time::Instant;

use super::{Companion, Object, Runner, Visit};
use crate::annotation::{Annotation, common};
use crate::cluster::node::Node;
use crate::ownership::{Desired, Observed};
use crate::plan::retention::Policy;
use crate::plan::{Plan, Unlisted};
use crate::problem::{Problem, Problems};
use crate::request::DeletionPolicy;
use crate::request::parse::{Pause, misspelt_pause};
use crate::resource::Resource;
use crate::text::quoted;

pub(super) struct Terms {
    pub(super) is_leaving: bool,
    pub(super) pause: Pause,
    /// Faults in the annotations that hold for every kind.
    pub(super) problems: Problems,
    /// Holds back a deletion, if that would change the cloud.
    hold: Option<Problem>,
    policy: Policy,
    nodes: Vec<Arc<Node>>,
}

impl Terms {
    pub(super) fn of(companion: &impl Companion, object: &Object, runner: &Runner) -> Self {
        let is_leaving = object.is_deleting() || !companion.is_asked_by(object);
        let (pause, policy, problems) = controls(object, runner);
        let problems = if is_leaving {
            Problems::default()
        } else {
            problems
        };
        let hold = misspelt_pause(object.annotation(common::PAUSED.key).filter(|_| is_leaving));
        let nodes = runner.watches.nodes.borrow().clone();
        Self {
            is_leaving,
            pause,
            problems,
            hold,
            policy,
            nodes,
        }
    }

    pub(super) fn visit<'a>(
        &'a self,
        object: &'a Object,
        runner: &'a Runner,
        as_of: Instant,
    ) -> Visit<'a> {
        let Policy { explicit, default } = self.policy;
        Visit {
            object,
            cluster_id: &runner.settings.cluster,
            cluster: &runner.cluster,
            nodes: &self.nodes,
            as_of,
            is_leaving: self.is_leaving,
            is_paused: self.pause != Pause::No,
            deletion_policy: explicit.or(Some(default).filter(|it| *it == DeletionPolicy::Retain)),
            borrowing: &runner.settings.borrowing,
        }
    }

    /// The plan, and in words all that there is to do, whether or not it is frozen.
    pub(super) fn plan<R: Resource>(
        &self,
        existing: Vec<Observed<R>>,
        mut desired: Vec<Desired<R>>,
        problems: &mut Problems,
    ) -> (Plan<R>, String) {
        self.policy.apply(&existing, &mut desired);
        let mut plan = Plan::new(
            existing,
            desired,
            if problems.is_empty() {
                Unlisted::Delete
            } else {
                Unlisted::Keep
            },
        );
        plan.delete_last();
        let headlines = plan.headlines();
        if !self.problems.is_empty() || self.pause == Pause::Config {
            plan.freeze();
        }
        if let Some(hold) = self.hold.clone().filter(|_| !plan.is_empty()) {
            problems.push(hold);
            plan = Plan::idle(plan.existing);
        }
        (plan, headlines)
    }
}

/// The two `trimtab.dev/` annotations that hold for every kind.
fn controls(object: &Object, runner: &Runner) -> (Pause, Policy, Problems) {
    let mut problems = Problems::default();
    let mut word = |annotation: &Annotation| {
        let value = object.annotation(annotation.key)?;
        let word = annotation.syntax.normalise(value);
        let (key, syntax) = (annotation.key, annotation.syntax);
        problems.extend(word.is_none().then(|| {
            Problem::invalid(format!(
                "{key}: {} is not allowed: use {syntax}",
                quoted(value)
            ))
        }));
        Some(word.unwrap_or_default())
    };
    let asked = Pause::of(word(&common::PAUSED).as_deref());
    let pause = if runner.settings.paused {
        Pause::Everything
    } else {
        asked
    };
    // A misspelt policy must not cost the resource.
    let explicit =
        word(&common::DELETION_POLICY).map(|word| word.parse().unwrap_or(DeletionPolicy::Retain));
    (
        pause,
        Policy {
            explicit,
            default: runner.settings.default_policy,
        },
        problems,
    )
}
