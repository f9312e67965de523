//! One wording of a plan, for logs, events, conditions and tests.

use std::fmt;

use super::{Action, ObservedIndex, Plan, Step, StepIndex};
use crate::model::field::Change;
use crate::model::resource::{Resource, Traffic};
use crate::text::listed;

impl<R: Resource> Plan<R> {
    /// The verb and the resource, such as `create listener TCP/80`.
    pub(crate) fn headline(&self, step: StepIndex) -> String {
        match &self.steps[step].action {
            Action::Create {
                desired,
                replaces: None,
            } => {
                format!("create {}", desired.resource.key())
            }
            Action::Create { desired, .. } => format!("replace {}", desired.resource.key()),
            Action::Update { desired, .. } => format!("update {}", desired.resource.key()),
            Action::Delete { existing, .. } => {
                format!("delete {}", self.existing[*existing].resource.key())
            }
        }
    }

    pub(crate) fn headlines(&self) -> String {
        listed(self.changes().map(|step| self.headline(step)))
    }

    /// The headline, the fields that change, and what it costs.
    pub(crate) fn line(&self, step: StepIndex) -> String {
        let (differences, removed) = match &self.steps[step].action {
            Action::Create { replaces: None, .. } => (&[][..], None),
            Action::Create {
                replaces: Some(old),
                ..
            } => (&old.differences[..], Some(old.existing)),
            Action::Update { differences, .. } => (&differences[..], None),
            Action::Delete { existing, .. } => (&[][..], Some(*existing)),
        };
        let mut line = self.headline(step);
        if !differences.is_empty() {
            line = format!("{line} ({})", listed(differences));
        }
        match removed.and_then(|existing| self.cost(existing)) {
            Some(cost) => format!("{line} [{cost}]"),
            None if self.is_disruptive_update(step) => format!("{line} [interrupts traffic]"),
            None => line,
        }
    }

    pub(super) fn is_disruptive_update(&self, step: StepIndex) -> bool {
        let Action::Update { differences, .. } = &self.steps[step].action else {
            return false;
        };
        differences
            .iter()
            .any(|difference| difference.change == Change::Disruptive)
    }

    fn cost(&self, removed: ObservedIndex) -> Option<&'static str> {
        match self.existing[removed].resource.traffic() {
            Traffic::Reserves {
                address: Some(_), ..
            } => Some("gives up the address"),
            _ => self.interrupts(removed).then_some("interrupts traffic"),
        }
    }

    /// Whether it is a listener that goes with no successor, or before it.
    pub(super) fn interrupts(&self, removed: ObservedIndex) -> bool {
        let makes_way = |step: &Step<R>| matches!(&step.action, Action::Delete { existing, makes_way_for } if *existing == removed && !makes_way_for.is_empty());
        self.existing[removed].resource.traffic().carries()
            && (!self.is_replaced(removed) || self.steps.iter().any(makes_way))
    }

    fn is_replaced(&self, existing: ObservedIndex) -> bool {
        self.steps.iter().any(|step| {
            matches!(&step.action, Action::Create { replaces: Some(old), .. } if old.existing == existing)
        })
    }

    /// The steps that a reader wants to see: a replacement counts once.
    pub(crate) fn changes(&self) -> impl Iterator<Item = StepIndex> {
        (0..self.steps.len()).filter(|step| {
            !matches!(self.steps[*step].action, Action::Delete { existing, .. } if self.is_replaced(existing))
        })
    }
}

impl<R: Resource> fmt::Display for Plan<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.changes()
            .try_for_each(|step| writeln!(f, "{}", self.line(step)))
    }
}
