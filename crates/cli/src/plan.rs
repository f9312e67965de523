//! `plan`: what `run` would do.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use serde::Serialize;
use trimtab_core::engine::{FieldChange, Preview, Step, Verb};
use trimtab_core::{ObjectName, Provider};

use crate::flags::{Common, Format, Output};
use crate::screen::{self, BOLD, DIM, GREEN, PLAIN, Page, RED, YELLOW};
use crate::session::Session;
use crate::{dry_run, manifest};

const CHANGES: u8 = 2;

/// Its JSON form is public interface.
#[derive(Serialize)]
struct Report {
    objects: Vec<Preview>,
    /// The file's Services that this controller would leave alone.
    skipped: Vec<ObjectName>,
}

pub(crate) async fn plan<P: Provider<Options: Args>>(
    common: Common<P::Options>,
    file: Option<PathBuf>,
    Output { output }: Output,
) -> anyhow::Result<ExitCode> {
    let manifests = file.as_deref().map(manifest::read).transpose()?;
    let report = screen::progress("Reading the cluster and the cloud", async {
        let (console, site) = Session::<P>::console(common).await?;
        if site.serves_gateways {
            let mut note = Page::default();
            note.line(
                "",
                &[(
                    YELLOW,
                    &"A Gateway is planned only as far as its Service exists.",
                )],
            );
            note.print_aside();
        }
        let Some(manifests) = manifests else {
            return anyhow::Ok(Report {
                objects: console.plan(None).await,
                skipped: Vec::new(),
            });
        };
        let applied = dry_run::apply_all(&site.client, manifests).await?;
        let services: Vec<_> = applied.iter().map(|it| it.service.clone()).collect();
        let mut report = Report {
            objects: console.plan(Some(&services)).await,
            skipped: Vec::new(),
        };
        for it in applied {
            match report
                .objects
                .iter_mut()
                .find(|preview| preview.name == it.name)
            {
                Some(preview) => preview.warnings.extend(it.caveats),
                None => report.skipped.push(it.name),
            }
        }
        Ok(report)
    })
    .await?;
    match output {
        Format::Text => report.page().print()?,
        Format::Json => screen::print_json(&report)?,
    }
    Ok(match report.steps().next() {
        _ if report.objects.iter().any(|it| !it.problems.is_empty()) => ExitCode::FAILURE,
        Some(_) => ExitCode::from(CHANGES),
        None => ExitCode::SUCCESS,
    })
}

impl Report {
    /// Those that `run` would carry out now.
    fn steps(&self) -> impl Iterator<Item = &Step> {
        self.objects
            .iter()
            .filter(|it| !it.paused)
            .flat_map(|it| &it.steps)
    }

    fn page(&self) -> Page {
        let mut page = Page::default();
        for Preview {
            kind,
            name,
            steps,
            paused,
            problems,
            warnings,
        } in &self.objects
        {
            if steps.is_empty() && problems.is_empty() && warnings.is_empty() {
                continue;
            }
            let pause = if *paused {
                "(paused: these steps wait)"
            } else {
                ""
            };
            page.line("", &[(BOLD, kind), (BOLD, name), (YELLOW, &pause)]);
            steps.iter().for_each(|step| show(step, &mut page));
            page.findings("  ", problems, warnings);
            page.gap();
        }
        for name in &self.skipped {
            page.line(
                "",
                &[(
                    DIM,
                    &format!("Skipped {name}: it is no load balancer of a served class."),
                )],
            );
        }
        page.line("", &[(BOLD, &self.summary())]);
        page
    }

    fn summary(&self) -> String {
        let count = |holds: &dyn Fn(&Step) -> bool| self.steps().filter(|step| holds(step)).count();
        let [create, update, replace, delete] =
            [Verb::Create, Verb::Update, Verb::Replace, Verb::Delete]
                .map(|verb| count(&|step| step.action == verb));
        let totals = match create + update + replace + delete {
            0 => "No changes.".to_owned(),
            _ => format!(
                "Plan: {create} to create, {update} to update, {replace} to replace, {delete} to delete."
            ),
        };
        let notes = [
            (
                count(&|step| step.interrupts_traffic),
                "Steps that interrupt traffic",
            ),
            (
                count(&|step| step.changes_address),
                "Steps that change the address",
            ),
            (
                self.objects.iter().map(|it| it.problems.len()).sum(),
                "Problems",
            ),
        ];
        let notes = notes
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, what)| format!(" {what}: {count}."));
        totals + &notes.collect::<String>()
    }
}

fn show(step: &Step, page: &mut Page) {
    let (colour, verb) = match step.action {
        Verb::Create => (GREEN, "+ create"),
        Verb::Update => (YELLOW, "~ update"),
        Verb::Replace => (RED, "± replace"),
        Verb::Delete => (RED, "- delete"),
    };
    let mark = |holds, text| if holds { text } else { "" };
    let existing = step
        .existing
        .as_ref()
        .map(|label| format!("· {label}"))
        .unwrap_or_default();
    page.line(
        "  ",
        &[
            (colour, &verb),
            (PLAIN, &step.resource),
            (DIM, &existing),
            (
                RED.bold(),
                &mark(step.interrupts_traffic, "[interrupts traffic]"),
            ),
            (
                RED.bold(),
                &mark(step.changes_address, "[changes the address]"),
            ),
        ],
    );
    for FieldChange {
        field,
        old,
        new,
        forces_replacement,
    } in &step.fields
    {
        let old = old
            .as_ref()
            .map(|old| format!("{old:?} →"))
            .unwrap_or_default();
        let new = new
            .as_ref()
            .map_or("(known after apply)".to_owned(), |new| format!("{new:?}"));
        let forces = mark(*forces_replacement, "(forces replacement)");
        page.line(
            "      ",
            &[(PLAIN, &format!("{field}: {old} {new}")), (RED, &forces)],
        );
    }
    if step.action == Verb::Replace && step.fields.iter().all(|it| !it.forces_replacement) {
        page.line("      ", &[(RED, &"(forced by a change to what it uses)")]);
    }
}
