//! Keeps the output that pages quote equal to the snapshots of the end-to-end tests.
//!
//! A page asks for that with `<!-- snapshot: PATH -->` on the line above a code block. A first line
//! of the block that starts with `$ ` shows the command, and stays.

use std::fs;

use anyhow::Context;

use super::file::GeneratedFile;
use crate::{cargo, markdown};

const MARKER: &str = "<!-- snapshot: ";
const FENCE: &str = "```";

pub fn quotes() -> anyhow::Result<Vec<GeneratedFile>> {
    let read_snapshot = |path: &str| {
        fs::read_to_string(cargo::root().join(path)).with_context(|| format!("cannot read {path}"))
    };
    markdown::pages()?
        .iter()
        .map(|path| GeneratedFile::edited(path, |page| refresh(page, read_snapshot)))
        .collect()
}

fn refresh(
    page: &str,
    read_snapshot: impl Fn(&str) -> anyhow::Result<String>,
) -> anyhow::Result<String> {
    let mut refreshed = String::new();
    let mut lines = page.split_inclusive('\n').peekable();
    while let Some(line) = lines.next() {
        refreshed.push_str(line);
        let Some(rest) = line.strip_prefix(MARKER) else {
            continue;
        };
        let path = rest.trim_end().trim_end_matches("-->").trim_end();
        let opening = lines.next_if(|line| line.starts_with(FENCE));
        refreshed.push_str(opening.with_context(|| format!("no code block follows {path}"))?);
        if let Some(command) = lines.next_if(|line| line.starts_with("$ ")) {
            refreshed.push_str(command);
        }
        refreshed.push_str(read_snapshot(path)?.trim_end());
        refreshed.push('\n');
        let closing = lines.find(|line| line.starts_with(FENCE));
        refreshed.push_str(closing.with_context(|| format!("the block of {path} has no end"))?);
    }
    Ok(refreshed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_output_in_a_marked_block_is_replaced() {
        let page = |output: &str| {
            format!(
                "```\nold\n```\n<!-- snapshot: a.txt -->\n```text\n$ plan\n{output}\n```\nEnd\n"
            )
        };
        let refreshed = refresh(&page("old\nlines"), |path| Ok(format!("from {path}\n")));
        assert_eq!(refreshed.unwrap(), page("from a.txt"));
    }
}
