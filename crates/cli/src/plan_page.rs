//! The output of `plan`.

use serde::Serialize;
use trimtab_core::commands::{FieldChange, ObjectRef, Preview, Step, Verb};

use crate::screen::{BOLD, DIM, GREEN, PLAIN, Page, RED, YELLOW};

const FIELD_INDENT: &str = "      ";

/// Its JSON form is public interface.
#[derive(Serialize)]
pub(crate) struct Report {
    pub(crate) objects: Vec<Preview>,
    /// The file's objects that this controller would leave alone.
    pub(crate) skipped: Vec<ObjectRef>,
}

impl Report {
    /// The steps that `run` would carry out now.
    pub(crate) fn steps(&self) -> impl Iterator<Item = &Step> {
        let running = self.objects.iter().filter(|preview| !preview.paused);
        running.flat_map(|preview| &preview.steps)
    }

    pub(crate) fn problem_count(&self) -> usize {
        self.objects
            .iter()
            .map(|preview| preview.problems.len())
            .sum()
    }

    pub(crate) fn page(&self) -> Page {
        let mut page = Page::default();
        for preview in &self.objects {
            show_preview(preview, &mut page);
        }
        for object in &self.skipped {
            let why = match object.kind.as_str() {
                "Service" => "it is no load balancer of a served class",
                _ => "this controller does not serve it",
            };
            page.line("", &[(DIM, &format!("Skipped {}: {why}.", object.name))]);
        }
        page.line("", &[(BOLD, &self.summary())]);
        page
    }

    fn summary(&self) -> String {
        let count = |verb| self.steps().filter(|step| step.action == verb).count();
        let mut summary = match self.steps().next() {
            None => "No changes.".to_owned(),
            Some(_) => format!(
                "Plan: {} to create, {} to update, {} to replace, {} to delete.",
                count(Verb::Create),
                count(Verb::Update),
                count(Verb::Replace),
                count(Verb::Delete)
            ),
        };
        let interruptions = self.steps().filter(|step| step.interrupts_traffic).count();
        let address_changes = self.steps().filter(|step| step.changes_address).count();
        for (what, count) in [
            ("Steps that interrupt traffic", interruptions),
            ("Steps that change the address", address_changes),
            ("Problems", self.problem_count()),
        ] {
            if count > 0 {
                summary += &format!(" {what}: {count}.");
            }
        }
        summary
    }
}

fn show_preview(preview: &Preview, page: &mut Page) {
    if preview.steps.is_empty() && preview.problems.is_empty() && preview.warnings.is_empty() {
        return;
    }
    let pause = text_if(preview.paused, "(paused: these steps wait)");
    page.line(
        "",
        &[
            (BOLD, &preview.object.kind),
            (BOLD, &preview.object.name),
            (YELLOW, &pause),
        ],
    );
    for step in &preview.steps {
        show_step(step, page);
    }
    page.findings("  ", &preview.problems, &preview.warnings);
    page.gap();
}

fn show_step(step: &Step, page: &mut Page) {
    let (colour, verb) = match step.action {
        Verb::Create => (GREEN, "+ create"),
        Verb::Update => (YELLOW, "~ update"),
        Verb::Replace => (RED, "± replace"),
        Verb::Delete => (RED, "- delete"),
    };
    let existing = step.existing.as_ref().map(|label| format!("· {label}"));
    page.line(
        "  ",
        &[
            (colour, &verb),
            (PLAIN, &step.resource),
            (DIM, &existing.unwrap_or_default()),
            (
                RED.bold(),
                &text_if(step.interrupts_traffic, "[interrupts traffic]"),
            ),
            (
                RED.bold(),
                &text_if(step.changes_address, "[changes the address]"),
            ),
            (RED, &step.lost_addresses.join(", ")),
        ],
    );
    for change in &step.fields {
        let values = format!("{}: {}", change.field, values(change));
        let forces = text_if(change.forces_replacement, "(forces replacement)");
        page.line(FIELD_INDENT, &[(PLAIN, &values), (RED, &forces)]);
    }
    if step.action == Verb::Replace && !step.fields.iter().any(|change| change.forces_replacement) {
        page.line(
            FIELD_INDENT,
            &[(RED, &"(forced by a change to what it uses)")],
        );
    }
}

/// A set shows what it gains and loses, and anything else its old and new value.
fn values(change: &FieldChange) -> String {
    let added = change.added.iter().map(|member| format!("+{member:?}"));
    let removed = change.removed.iter().map(|member| format!("-{member:?}"));
    let members: Vec<String> = added.chain(removed).collect();
    if !members.is_empty() {
        return members.join(" ");
    }
    let new = match &change.new {
        Some(new) => format!("{new:?}"),
        None => "(known after apply)".to_owned(),
    };
    match &change.old {
        Some(old) => format!("{old:?} → {new}"),
        None => new,
    }
}

fn text_if(holds: bool, text: &str) -> &str {
    if holds { text } else { "" }
}
