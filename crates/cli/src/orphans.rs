//! `orphans`: lists, and on request deletes, what Services have left behind.

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::Args;
use serde_json::json;
use trimtab_core::Provider;
use trimtab_core::engine::{Fate, Leftover, Orphan};

use crate::flags::{Common, Format, OrphansFlags, Output};
use crate::screen::{self, BOLD, DIM, GREEN, PLAIN, Page, RED, YELLOW};
use crate::session::Session;

pub(crate) async fn orphans<P: Provider<Options: Args>>(
    common: Common<P::Options>,
    flags: OrphansFlags,
    Output { output }: Output,
) -> anyhow::Result<ExitCode> {
    let (console, mut orphans) = screen::progress("Reading the cluster and the cloud", async {
        let (console, _) = Session::<P>::console(common).await?;
        let orphans = console
            .orphans()
            .await
            .context("cannot tell what is orphaned")?;
        anyhow::Ok((console, orphans))
    })
    .await?;
    match output {
        Format::Text => page(&orphans).print()?,
        Format::Json if flags.delete && !flags.yes => page(&orphans).print_aside(),
        Format::Json => {}
    }

    let deletes = flags.delete && leftovers(&orphans).any(Leftover::is_deletable);
    ensure!(
        !deletes || flags.yes || is_confirmed(),
        "nothing is deleted: answer yes, or pass --yes"
    );
    let mut failures = Vec::new();
    for orphan in orphans
        .iter_mut()
        .filter(|it| deletes && it.resources.iter().any(Leftover::is_deletable))
    {
        if let Err(error) = screen::progress(
            &format!("Deleting what {} left", orphan.name),
            console.delete(orphan),
        )
        .await
        {
            failures.push(format!("{}: {error}", orphan.name));
        }
    }
    match output {
        Format::Text if deletes => {
            let deleted = leftovers(&orphans)
                .filter(|it| it.fate == Fate::Deleted)
                .count();
            screen::print(&format!("Deleted: {deleted}.\n"))?;
        }
        Format::Text => {}
        Format::Json => screen::print_json(&json!({"orphans": orphans}))?,
    }
    ensure!(failures.is_empty(), failures.join("; "));
    Ok(ExitCode::SUCCESS)
}

fn leftovers(orphans: &[Orphan]) -> impl Iterator<Item = &Leftover> {
    orphans.iter().flat_map(|orphan| &orphan.resources)
}

fn is_confirmed() -> bool {
    let mut answer = String::new();
    let asked = writeln!(
        std::io::stderr(),
        "Delete them? Their addresses cannot be got back. [yes/no]"
    );
    asked
        .and_then(|()| std::io::stdin().read_line(&mut answer))
        .is_ok()
        && ["y", "yes"].contains(&&*answer.trim().to_lowercase())
}

fn page(orphans: &[Orphan]) -> Page {
    let mut page = Page::default();
    for Orphan {
        name,
        resources,
        problems,
    } in orphans
    {
        page.line("", &[(BOLD, &"Service"), (BOLD, name), (PLAIN, &"is gone")]);
        for Leftover {
            resource,
            label,
            fate,
        } in resources
        {
            let (colour, word) = match fate {
                Fate::Orphaned | Fate::Deleted => (RED, "orphaned"),
                Fate::Shared => (YELLOW, "shared, goes with its last user"),
                Fate::Retained => (GREEN, "retained"),
            };
            page.line(
                "  ",
                &[
                    (PLAIN, resource),
                    (DIM, &format!("· {label} ·")),
                    (colour, &word),
                ],
            );
        }
        page.findings("  ", &[], problems);
        page.gap();
    }
    let count = |fate| leftovers(orphans).filter(|it| it.fate == fate).count();
    page.line(
        "",
        &[(
            BOLD,
            &format!(
                "Orphaned: {}. Retained: {}.",
                count(Fate::Orphaned),
                count(Fate::Retained)
            ),
        )],
    );
    page
}
