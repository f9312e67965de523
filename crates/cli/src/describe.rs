//! `describe`: the tree behind a Service.

use std::process::ExitCode;

use anyhow::Context;
use clap::Args;
use trimtab_core::engine::{Branch, Description};
use trimtab_core::text::listed;
use trimtab_core::{Backend, ObjectName, Provider, Reason};

use crate::flags::{Common, Format, Output};
use crate::screen::{self, BOLD, DIM, GREEN, PLAIN, Page, RED, YELLOW};
use crate::session::Session;

pub(crate) async fn describe<P: Provider<Options: Args>>(
    common: Common<P::Options>,
    name: ObjectName,
    Output { output }: Output,
) -> anyhow::Result<ExitCode> {
    let description = screen::progress("Reading the cluster and the cloud", async {
        let (console, _) = Session::<P>::console(common).await?;
        console
            .describe(&name)
            .await
            .with_context(|| format!("cannot describe {name}"))
    })
    .await?;
    match output {
        Format::Text => page(&description).print()?,
        Format::Json => screen::print_json(&description)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn page(it: &Description) -> Page {
    let mut page = Page::default();
    page.line(
        "",
        &[
            (BOLD, &"Service"),
            (BOLD, &it.name),
            (PLAIN, &listed(&it.addresses)),
        ],
    );
    match it.reason.as_ref().zip(it.message.as_ref()) {
        Some((reason, message)) => {
            let colour = if reason == Reason::UpToDate.as_str() {
                GREEN
            } else {
                YELLOW
            };
            page.line("", &[(colour, &format!("{reason}:")), (PLAIN, message)]);
        }
        None => page.line("", &[(YELLOW, &"No controller has said anything yet.")]),
    }
    page.gap();
    it.resources
        .iter()
        .for_each(|root| draw(root, ("", ""), &mut page));
    if it.resources.is_empty() {
        page.line("", &[(PLAIN, &"Nothing exists in the cloud.")]);
    }
    if it.unhealthy.is_some() || it.pending.len() + it.problems.len() + it.warnings.len() > 0 {
        page.gap();
    }
    if let Some(cause) = &it.unhealthy {
        page.line("", &[(RED, &"No healthy backend:"), (PLAIN, cause)]);
    }
    for step in &it.pending {
        page.line("", &[(YELLOW, &"Pending:"), (PLAIN, step)]);
    }
    page.findings("", &it.problems, &it.warnings);
    page
}

/// `first` starts the branch's own line, and `rest` those below it.
fn draw(branch: &Branch, (first, rest): (&str, &str), page: &mut Page) {
    let Branch {
        resource,
        label,
        ownership,
        address,
        backends,
        children,
    } = branch;
    page.line(
        first,
        &[
            (PLAIN, resource),
            (BOLD, &listed(address)),
            (DIM, &format!("· {label} · {ownership}")),
        ],
    );
    let limbs = |position: usize| match position + 1 == backends.len() + children.len() {
        true => (format!("{rest}└─ "), format!("{rest}   ")),
        false => (format!("{rest}├─ "), format!("{rest}│  ")),
    };
    for (position, Backend { name, healthy }) in backends.iter().enumerate() {
        let (colour, word) = match healthy {
            Some(true) => (GREEN, "healthy"),
            Some(false) => (RED, "unhealthy"),
            None => (DIM, "not checked"),
        };
        page.line(&limbs(position).0, &[(PLAIN, name), (colour, &word)]);
    }
    for (position, child) in children.iter().enumerate() {
        let (first, rest) = limbs(backends.len() + position);
        draw(child, (&first, &rest), page);
    }
}
