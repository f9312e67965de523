//! A plan as plain data, for the verb `plan`. Its JSON form is public interface.

use std::collections::BTreeSet;

use serde::Serialize;

use super::order::listened_on;
use super::{Action, ObservedIndex, Plan, StepIndex};
use crate::model::field::{Change, Difference};
use crate::model::resource::{Resource, Traffic};

/// What a step does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verb {
    /// It makes a new resource.
    Create,
    /// It changes a resource in place.
    Update,
    /// It makes a new resource in place of an old one.
    Replace,
    /// It deletes a resource.
    Delete,
}

/// One step of a plan.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    /// What it does.
    pub action: Verb,
    /// The resource's place in the object's graph.
    pub resource: String,
    /// The name and ID of what exists.
    pub existing: Option<String>,
    /// The values that it sets or changes.
    pub fields: Vec<FieldChange>,
    /// Whether connections fail while it runs.
    pub interrupts_traffic: bool,
    /// Whether clients must use another address afterwards.
    pub changes_address: bool,
    /// As the controller logs it.
    pub summary: String,
}

/// One value that a step sets or changes.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FieldChange {
    /// The field's name.
    pub field: &'static str,
    /// The value so far, or `None` for a new resource.
    pub old: Option<String>,
    /// `None`: known after apply.
    pub new: Option<String>,
    /// The members that a set gains.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub added: Vec<String>,
    /// The members that a set loses.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub removed: Vec<String>,
    /// Whether the change needs a new resource.
    pub forces_replacement: bool,
}

impl From<&Difference> for FieldChange {
    fn from(difference: &Difference) -> Self {
        let members = difference.member_changes().unwrap_or_default();
        Self {
            field: difference.field,
            old: difference.old.text(),
            new: difference.new.text(),
            added: members.added,
            removed: members.removed,
            forces_replacement: difference.change == Change::Replace,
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
            interrupts_traffic: self.is_disruptive_update(step)
                || removed.is_some_and(|old| self.interrupts(old)),
            changes_address: retires || removed.is_some_and(|old| self.leaves_address(old)),
            summary: self.line(step),
        }
    }

    /// An address that is borrowed or retained is not deleted, but is left when its listeners move.
    fn leaves_address(&self, removed: ObservedIndex) -> bool {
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
            Traffic::Retired(_) | Traffic::Attaches | Traffic::Standalone | Traffic::Supports => {
                false
            }
        }
    }
}

/// The fields of a new resource that say something.
fn settings(resource: &impl Resource) -> Vec<FieldChange> {
    let mut settings = Vec::new();
    for field in resource.fields() {
        let value = field.value.text();
        if !matches!(value.as_deref(), Some("" | "false")) {
            settings.push(FieldChange {
                field: field.name,
                new: value,
                ..FieldChange::default()
            });
        }
    }
    settings
}
