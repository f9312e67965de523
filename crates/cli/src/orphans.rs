//! `orphans`: lists what objects have left behind, and deletes it on request.

use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::Args;
use serde_json::json;
use trimtab_core::Provider;
use trimtab_core::commands::{Commands, Fate, Leftover, Orphan};

use crate::flags::{Common, Format, Lookup, OrphansFlags, Output};
use crate::screen::{self, BOLD, DIM, GREEN, PLAIN, Page, RED, YELLOW};
use crate::session::Session;

pub(crate) async fn orphans<P: Provider<Options: Args>>(
    common: Common<P::Options>,
    lookup: &Lookup,
    flags: OrphansFlags,
    output: Output,
) -> anyhow::Result<ExitCode> {
    let read = async {
        let commands = Session::<P>::open(common).await?.commands().await?;
        let orphans = commands
            .orphans()
            .await
            .context("cannot tell what is orphaned")?;
        anyhow::Ok((commands, orphans))
    };
    let (commands, mut orphans) = screen::progress(screen::READING, read).await?;
    orphans.retain(|orphan| lookup.covers(&orphan.object.name.namespace));
    match output.format {
        Format::Text => page(&orphans).print()?,
        Format::Json if flags.delete && !flags.yes => page(&orphans).print_aside(),
        Format::Json => {}
    }

    let mut failures = Vec::new();
    if flags.delete && leftovers(&orphans).any(Leftover::is_deletable) {
        ensure!(
            flags.yes || screen::confirm("Delete them? Their addresses cannot be got back."),
            "nothing is deleted: answer yes, or pass --yes"
        );
        failures = delete(&commands, &mut orphans).await;
        if output.format == Format::Text {
            screen::print(&format!("Deleted: {}.\n", count(&orphans, Fate::Deleted)))?;
        }
    }
    if output.format == Format::Json {
        screen::print_json(&json!({"orphans": orphans}))?;
    }
    ensure!(failures.is_empty(), failures.join("; "));
    Ok(ExitCode::SUCCESS)
}

/// Returns what has failed.
async fn delete(commands: &Commands, orphans: &mut [Orphan]) -> Vec<String> {
    let mut failures = Vec::new();
    for orphan in orphans {
        if !orphan.resources.iter().any(Leftover::is_deletable) {
            continue;
        }
        let name = orphan.object.name.clone();
        let activity = format!("Deleting what {name} left");
        if let Err(error) = screen::progress(&activity, commands.delete(orphan)).await {
            failures.push(format!("{name}: {error}"));
        }
    }
    failures
}

fn leftovers(orphans: &[Orphan]) -> impl Iterator<Item = &Leftover> {
    orphans.iter().flat_map(|orphan| &orphan.resources)
}

fn count(orphans: &[Orphan], fate: Fate) -> usize {
    leftovers(orphans)
        .filter(|leftover| leftover.fate == fate)
        .count()
}

fn page(orphans: &[Orphan]) -> Page {
    let mut page = Page::default();
    for orphan in orphans {
        page.line(
            "",
            &[
                (BOLD, &orphan.object.kind),
                (BOLD, &orphan.object.name),
                (PLAIN, &"is gone"),
            ],
        );
        for leftover in &orphan.resources {
            let (colour, word) = match leftover.fate {
                Fate::Orphaned | Fate::Deleted => (RED, "orphaned"),
                Fate::Shared => (YELLOW, "shared, goes with its last user"),
                Fate::Retained => (GREEN, "retained"),
            };
            let label = format!("· {} ·", leftover.label);
            page.line(
                "  ",
                &[(PLAIN, &leftover.resource), (DIM, &label), (colour, &word)],
            );
        }
        page.findings("  ", &[], &orphan.problems);
        page.gap();
    }
    let orphaned = count(orphans, Fate::Orphaned);
    let retained = count(orphans, Fate::Retained);
    page.line(
        "",
        &[(
            BOLD,
            &format!("Orphaned: {orphaned}. Retained: {retained}."),
        )],
    );
    page
}
