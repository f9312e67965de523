//! Every relative link leads to a file, and to a heading if it names one.

use regex::Regex;

use super::page::{Page, assert_no_faults};
use crate::cargo;

/// Returns the anchor that GitHub gives a heading.
fn anchor(line: &str) -> Option<String> {
    let title = line.strip_prefix('#')?.trim_start_matches('#').trim();
    let mut anchor = title.to_lowercase().replace(' ', "-");
    anchor.retain(|character| character.is_alphanumeric() || "-_".contains(character));
    Some(anchor)
}

fn resolves(page: &Page, link: &str) -> bool {
    let (file, fragment) = link.split_once('#').unwrap_or((link, ""));
    let has_heading = |page: &Page| {
        let mut anchors = page.prose.iter().filter_map(|line| anchor(line));
        anchors.any(|anchor| anchor == fragment)
    };
    if file.is_empty() {
        return has_heading(page);
    }
    let target = page.path.with_file_name("").join(file);
    if fragment.is_empty() {
        return target.exists();
    }
    target.is_file() && has_heading(&Page::read(target))
}

fn broken_links(page: &Page) -> Vec<String> {
    let code_span = Regex::new("`[^`]*`").unwrap();
    let link = Regex::new(r"\]\(([^)\s]+)\)").unwrap();
    let mut broken = Vec::new();
    for line in &page.prose {
        for found in link.captures_iter(&code_span.replace_all(line, "")) {
            let target = &found[1];
            if !target.contains("://") && !resolves(page, target) {
                broken.push(target.to_owned());
            }
        }
    }
    broken
}

#[test]
fn links_resolve() {
    assert_no_faults(broken_links);
}

#[test]
fn a_missing_file_or_heading_is_found() {
    let text = "
## The `plan` command
[a](#the-plan-command) [b](#plan) [c](README.md#trimtab) [d](README.md#absent) [e](absent.md)
[f](https://example.com/absent.md) `[g](absent.md)` [h](deploy/chart)
";
    let page = Page::parse(cargo::root().join("page.md"), text);
    let expected = ["#plan", "README.md#absent", "absent.md"];
    assert_eq!(broken_links(&page), expected);
}
