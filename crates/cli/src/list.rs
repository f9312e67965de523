//! `list`: one row for each served object.

use std::process::ExitCode;

use clap::Args;
use serde_json::json;
use trimtab_core::commands::{BackendHealth, Row};
use trimtab_core::{Provider, Reason};
use trimtab_gateway::Gateways;

use crate::flags::{Common, Format, Lookup, Output};
use crate::screen;
use crate::session::Session;

const HEADINGS: [&str; 6] = ["NAMESPACE", "KIND", "NAME", "ADDRESS", "REASON", "BACKENDS"];
const NOTHING: &str = "<none>";
const COLUMN_GAP: usize = 3;

pub(crate) async fn list<P: Provider<Options: Args>>(
    common: Common<P::Options>,
    lookup: &Lookup,
    output: Output,
) -> anyhow::Result<ExitCode> {
    let session = Session::<P>::open(common).await?;
    let (commands, gateways) = session.commands_and_gateways().await?;
    let mut rows = commands.list();
    rows.extend(gateways.iter().flat_map(Gateways::list));
    rows.sort_by(|a, b| a.object.cmp(&b.object));
    rows.retain(|row| lookup.covers(&row.object.name.namespace));
    match output.format {
        Format::Json => screen::print_json(&json!({"objects": rows}))?,
        Format::Text if rows.is_empty() => screen::print("No object is served.\n")?,
        Format::Text => screen::print(&table(&rows))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn table(rows: &[Row]) -> String {
    let mut lines = vec![HEADINGS.map(str::to_owned)];
    lines.extend(rows.iter().map(cells));
    let width = |column: usize| {
        lines
            .iter()
            .map(|cells| cells[column].len())
            .max()
            .unwrap_or_default()
    };
    let widths: Vec<usize> = (0..HEADINGS.len())
        .map(|column| width(column) + COLUMN_GAP)
        .collect();
    let mut table = String::new();
    for cells in &lines {
        let padded = cells
            .iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{cell:width$}"));
        table.extend([padded.collect::<String>().trim_end(), "\n"]);
    }
    table
}

fn cells(row: &Row) -> [String; HEADINGS.len()] {
    let backends = match row.backends {
        Some(BackendHealth::Healthy) => "healthy",
        Some(BackendHealth::Unhealthy) => "unhealthy",
        Some(BackendHealth::Unknown) => "unknown",
        None => NOTHING,
    };
    let addresses = row.addresses.join(",");
    [
        row.object.name.namespace.as_str(),
        &row.object.kind,
        &row.object.name.name,
        if addresses.is_empty() {
            NOTHING
        } else {
            &addresses
        },
        row.reason.map_or(NOTHING, Reason::as_str),
        backends,
    ]
    .map(str::to_owned)
}
