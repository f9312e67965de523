//! `describe`: the tree of resources behind an object.

use std::process::ExitCode;

use anyhow::Context;
use clap::Args;
use trimtab_core::commands::{Branch, Description};
use trimtab_core::text::listed;
use trimtab_core::{Provider, Reason};
use trimtab_gateway::Gateways;

use crate::flags::{Common, Format, Lookup, Output};
use crate::gateways;
use crate::names::TypedName;
use crate::screen::{self, BOLD, DIM, GREEN, PLAIN, Page, RED, YELLOW};
use crate::session::Session;

pub(crate) async fn describe<P: Provider<Options: Args>>(
    common: Common<P::Options>,
    lookup: &Lookup,
    name: &TypedName,
    output: Output,
) -> anyhow::Result<ExitCode> {
    let read = async {
        let session = Session::<P>::open(common).await?;
        let (commands, gateways) = session.commands_and_gateways().await?;
        let object = session.resolve(name, lookup, &commands, gateways.as_ref());
        let description = match &gateways {
            Some(gateways) if object.kind == Gateways::kind().kind => {
                gateways::describe(gateways, &commands, &object.name).await
            }
            _ => commands.describe(&object).await.map_err(Into::into),
        };
        description.with_context(|| format!("cannot describe {}", object.name))
    };
    let description = screen::progress(screen::READING, read).await?;
    match output.format {
        Format::Text => page(&description).print()?,
        Format::Json => screen::print_json(&description)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn page(description: &Description) -> Page {
    let mut page = Page::default();
    let object = &description.object;
    page.line(
        "",
        &[
            (BOLD, &object.kind),
            (BOLD, &object.name),
            (PLAIN, &listed(&description.addresses)),
        ],
    );
    match description.reason.zip(description.message.as_ref()) {
        Some((reason, message)) => {
            let colour = if reason == Reason::UpToDate {
                GREEN
            } else {
                YELLOW
            };
            page.line(
                "",
                &[(colour, &format!("{}:", reason.as_str())), (PLAIN, message)],
            );
        }
        None => page.line("", &[(YELLOW, &"No controller has said anything yet.")]),
    }

    page.gap();
    for root in &description.resources {
        draw(root, &Indent::default(), &mut page);
    }
    if description.resources.is_empty() {
        page.line("", &[(PLAIN, &"Nothing exists in the cloud.")]);
    }

    let mut notes = Page::default();
    if let Some(cause) = &description.unhealthy {
        notes.line("", &[(RED, &"No healthy backend:"), (PLAIN, cause)]);
    }
    for step in &description.pending {
        notes.line("", &[(YELLOW, &"Pending:"), (PLAIN, step)]);
    }
    notes.findings("", &description.problems, &description.warnings);
    page.paragraph(notes);
    page
}

/// What stands before the lines of one branch.
#[derive(Default)]
struct Indent {
    own_line: String,
    lines_below: String,
}

impl Indent {
    fn child(&self, is_last: bool) -> Self {
        let (own_line, lines_below) = if is_last {
            ("└─ ", "   ")
        } else {
            ("├─ ", "│  ")
        };
        Self {
            own_line: format!("{}{own_line}", self.lines_below),
            lines_below: format!("{}{lines_below}", self.lines_below),
        }
    }
}

fn draw(branch: &Branch, indent: &Indent, page: &mut Page) {
    let details = format!("· {} · {}", branch.label, branch.ownership);
    page.line(
        &indent.own_line,
        &[
            (PLAIN, &branch.resource),
            (BOLD, &listed(&branch.address)),
            (DIM, &details),
        ],
    );
    let mut remaining = branch.backends.len() + branch.children.len();
    for backend in &branch.backends {
        remaining -= 1;
        let (colour, word) = match backend.healthy {
            Some(true) => (GREEN, "healthy"),
            Some(false) => (RED, "unhealthy"),
            None => (DIM, "not checked"),
        };
        page.line(
            &indent.child(remaining == 0).own_line,
            &[(PLAIN, &backend.name), (colour, &word)],
        );
    }
    for child in &branch.children {
        remaining -= 1;
        draw(child, &indent.child(remaining == 0), page);
    }
}
