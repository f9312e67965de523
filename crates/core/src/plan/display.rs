//! One wording of a plan, for logs, events, conditions and tests.

use std::fmt;

use super::Plan;
use super::step::{Action, StepIndex};
use crate::model::field::{Change, Difference};
use crate::model::resource::{Resource, Traffic};
use crate::text::listed;

impl<R: Resource> Plan<R> {
    /// The verb and the resource, such as `create listener TCP/80`.
    pub(crate) fn headline(&self, step: StepIndex) -> String {
        match &self.steps[step].action {
            Action::Create {
                desired,
                replaces: None,
            } => format!("create {}", desired.resource.key()),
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
        let mut line = self.headline(step);
        let differences = self.steps[step].differences();
        if !differences.is_empty() {
            line += &format!(" ({})", listed(differences));
        }
        if self.gives_up_address(step) {
            line += " [gives up the address]";
        } else if self.interrupts(step) {
            line += " [interrupts traffic]";
        }
        line
    }

    /// Whether the step's line has a mark.
    pub(crate) fn costs_traffic(&self, step: StepIndex) -> bool {
        self.gives_up_address(step) || self.interrupts(step)
    }

    pub(super) fn gives_up_address(&self, step: StepIndex) -> bool {
        let removed = self.steps[step].removed();
        let traffic = removed.map(|index| self.existing[index].resource.traffic());
        matches!(
            traffic,
            Some(Traffic::Reserves {
                address: Some(_),
                ..
            })
        )
    }

    /// Whether it is a disruptive update, or removes a listener that has no successor yet.
    pub(super) fn interrupts(&self, step: StepIndex) -> bool {
        let carries = |index: usize| self.existing[index].resource.traffic().carries();
        let is_disruptive = |difference: &Difference| difference.change == Change::Disruptive;
        let step = &self.steps[step];
        let is_cut = match &step.action {
            Action::Create { replaces, .. } => replaces
                .as_ref()
                .is_some_and(|old| old.deletes_first && carries(old.existing)),
            Action::Update { .. } => false,
            Action::Delete {
                existing,
                is_in_the_way,
                is_replaced,
            } => carries(*existing) && (*is_in_the_way || !is_replaced),
        };
        is_cut || step.differences().iter().any(is_disruptive)
    }

    /// Whether a reader wants to see the step. A replacement is shown once, by its create.
    pub(super) fn is_shown(&self, step: StepIndex) -> bool {
        !matches!(self.steps[step].action, Action::Delete { is_replaced, .. } if is_replaced)
    }

    pub(crate) fn changes(&self) -> impl Iterator<Item = StepIndex> {
        (0..self.steps.len()).filter(|step| self.is_shown(*step))
    }
}

impl<R: Resource> fmt::Display for Plan<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for step in self.changes() {
            writeln!(f, "{}", self.line(step))?;
        }
        Ok(())
    }
}
