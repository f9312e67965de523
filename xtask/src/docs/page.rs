//! Splits a page into prose and code blocks.

use std::fmt::Display;
use std::fs;
use std::path::PathBuf;

use crate::{cargo, markdown};

pub struct Page {
    pub path: PathBuf,
    /// The lines outside code blocks.
    pub prose: Vec<String>,
    pub blocks: Vec<CodeBlock>,
}

pub struct CodeBlock {
    pub language: String,
    pub text: String,
}

impl Page {
    pub fn read(path: PathBuf) -> Self {
        let text = fs::read_to_string(&path).unwrap();
        Self::parse(path, &text)
    }

    pub fn parse(path: PathBuf, text: &str) -> Self {
        let mut prose = Vec::new();
        let mut blocks = Vec::new();
        let mut lines = text.lines();
        while let Some(line) = lines.next() {
            let Some((indent, language)) = opening_fence(line) else {
                prose.push(line.to_owned());
                continue;
            };
            let mut text = String::new();
            for line in lines.by_ref().take_while(|line| line.trim() != "```") {
                text.push_str(line.strip_prefix(indent).unwrap_or(line));
                text.push('\n');
            }
            let language = language.to_owned();
            blocks.push(CodeBlock { language, text });
        }
        Self {
            path,
            prose,
            blocks,
        }
    }

    /// Returns the text of the code spans in the prose.
    pub fn spans(&self) -> impl Iterator<Item = &str> {
        let lines = self.prose.iter();
        lines.flat_map(|line| line.split('`').skip(1).step_by(2))
    }

    /// Returns the lines of the shell blocks, with continued lines joined and comments removed.
    pub fn shell_lines(&self) -> Vec<String> {
        let mut commands = Vec::new();
        for block in self.blocks.iter().filter(|block| block.is_shell()) {
            for line in block.text.replace("\\\n", " ").lines() {
                let (command, _) = line.split_once("# ").unwrap_or((line, ""));
                commands.push(command.to_owned());
            }
        }
        commands
    }

    /// The changelog also speaks of what no longer exists.
    pub fn is_history(&self) -> bool {
        self.path.ends_with("CHANGELOG.md")
    }
}

impl CodeBlock {
    pub fn is_shell(&self) -> bool {
        matches!(self.language.as_str(), "sh" | "bash" | "console")
    }
}

/// Returns the indentation and the language.
fn opening_fence(line: &str) -> Option<(&str, &str)> {
    line.split_once("```")
        .filter(|(indent, _)| indent.trim().is_empty())
}

/// Fails with every fault that `check` finds on any page.
#[track_caller]
pub fn assert_no_faults<F: Display>(mut check: impl FnMut(&Page) -> Vec<F>) {
    let mut report = String::new();
    for page in markdown::pages().unwrap().into_iter().map(Page::read) {
        let path = page.path.strip_prefix(cargo::root()).unwrap();
        for fault in check(&page) {
            report.push_str(&format!("\n{}: {fault}", path.display()));
        }
    }
    assert!(report.is_empty(), "{report}");
}
