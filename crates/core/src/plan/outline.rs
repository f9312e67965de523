//! A plan as plain data, for the verb `plan`. Its JSON form is public interface.

use std::collections::BTreeSet;

use serde::Serialize;

use super::order::listened_on;
use super::{Action, Difference, FoundIndex, Plan, StepIndex};
use crate::resource::{Change, Resource, Traffic};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verb {
    Create,
    Update,
    Replace,
    Delete,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    pub action: Verb,
    pub resource: String,
    /// The name and ID of what exists.
    pub existing: Option<String>,
    pub fields: Vec<FieldChange>,
    pub interrupts_traffic: bool,
    pub changes_address: bool,
    /// As the controller logs it.
    pub summary: String,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FieldChange {
    pub field: &'static str,
    pub old: Option<String>,
    /// `None`: known after apply.
    pub new: Option<String>,
    pub forces_replacement: bool,
}

impl From<&Difference> for FieldChange {
    fn from(
        Difference {
            field,
            old,
            new,
            change,
        }: &Difference,
    ) -> Self {
        Self {
            field,
            old: old.clone(),
            new: new.clone(),
            forces_replacement: *change == Change::Replace,
        }
    }
}

impl<R: Resource> Plan<R> {
    /// Every step stands after those that it waits for.
    pub(crate) fn outline(&self) -> Vec<Step> {
        let (mut listed, mut waiting) = (BTreeSet::new(), Vec::from_iter(0..self.steps.len()));
        let (shown, mut outline) = (BTreeSet::from_iter(self.changes()), Vec::new());
        while !waiting.is_empty() {
            let mut round: Vec<_> = waiting
                .extract_if(.., |step| self.steps[*step].after.is_subset(&listed))
                .collect();
            if round.is_empty() {
                round.append(&mut waiting);
            }
            round.sort_by_cached_key(|step| self.headline(*step));
            outline.extend(
                round
                    .iter()
                    .filter(|step| shown.contains(step))
                    .map(|step| self.step(*step)),
            );
            listed.extend(round);
        }
        outline
    }

    fn step(&self, step: StepIndex) -> Step {
        let changed = |all: &[Difference]| all.iter().map(FieldChange::from).collect();
        let (action, resource, old, fields) = match &self.steps[step].action {
            Action::Create {
                desired,
                replaces: None,
            } => (
                Verb::Create,
                &desired.resource,
                None,
                settings(&desired.resource),
            ),
            Action::Create {
                desired,
                replaces: Some(old),
            } => (
                Verb::Replace,
                &desired.resource,
                Some(old.existing),
                changed(&old.differences),
            ),
            Action::Update {
                existing,
                desired,
                differences,
            } => (
                Verb::Update,
                &desired.resource,
                Some(*existing),
                changed(differences),
            ),
            Action::Delete { existing, .. } => (
                Verb::Delete,
                &self.existing[*existing].resource,
                Some(*existing),
                Vec::new(),
            ),
        };
        let removed = old.filter(|_| action != Verb::Update);
        let retires = matches!(resource.traffic(), Traffic::Retired(_))
            && old.is_some_and(|old| self.existing[old].resource.traffic().reserves());
        Step {
            action,
            resource: resource.key().to_string(),
            existing: old.map(|old| self.existing[old].resource.label()),
            fields,
            interrupts_traffic: removed.is_some_and(|old| self.interrupts(old)),
            changes_address: retires || removed.is_some_and(|old| self.leaves_address(old)),
            summary: self.line(step),
        }
    }

    /// An address that is borrowed or retained is not deleted, but is left when its listeners move.
    fn leaves_address(&self, removed: FoundIndex) -> bool {
        let created = self.steps.iter().filter_map(|step| match &step.action {
            Action::Create { desired, .. } => Some(&desired.resource),
            Action::Update { .. } | Action::Delete { .. } => None,
        });
        let all = created.chain(self.standing.values().map(|found| &found.resource));
        let listeners: Vec<_> = all.filter(|it| it.traffic().listens()).collect();
        match self.existing[removed].resource.traffic() {
            Traffic::Reserves { address, .. } => address.is_some(),
            Traffic::Listens(addresses) => {
                let is_left = |address| {
                    listeners
                        .iter()
                        .all(|it| !listened_on(*it).contains(address))
                };
                !listeners.is_empty() && addresses.iter().any(is_left)
            }
            Traffic::Retired(_) | Traffic::Supports => false,
        }
    }
}

/// The fields of a new resource that say something.
fn settings(resource: &impl Resource) -> Vec<FieldChange> {
    let set = resource
        .fields()
        .into_iter()
        .filter(|it| !matches!(it.value.as_deref(), Some("" | "false")));
    set.map(|it| FieldChange {
        field: it.name,
        old: None,
        new: it.value,
        forces_replacement: false,
    })
    .collect()
}
