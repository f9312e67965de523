//! Output for people and programs. Colour and progress are for a terminal only.

use std::fmt::Display;
use std::io::{ErrorKind, IsTerminal, Write};

use anstyle::{AnsiColor, Style};
use anyhow::Context;
use serde::Serialize;
use trimtab_core::Problem;
use trimtab_core::text::one_line;

pub(crate) const PLAIN: Style = Style::new();
pub(crate) const BOLD: Style = Style::new().bold();
pub(crate) const DIM: Style = Style::new().dimmed();
pub(crate) const GREEN: Style = AnsiColor::Green.on_default();
pub(crate) const YELLOW: Style = AnsiColor::Yellow.on_default();
pub(crate) const RED: Style = AnsiColor::Red.on_default();

pub(crate) const READING: &str = "Reading the cluster and the cloud";

/// Text that is built line by line, and printed at once.
#[derive(Default)]
pub(crate) struct Page(String);

impl Page {
    /// The parts are joined by spaces. They may come from users, and cannot steer the terminal.
    pub(crate) fn line(&mut self, indent: &str, parts: &[(Style, &dyn Display)]) {
        let mut words = Vec::new();
        for (style, part) in parts {
            let text = one_line(&part.to_string(), usize::MAX);
            if !text.is_empty() {
                words.push(format!("{style}{text}{style:#}"));
            }
        }
        self.0.extend([indent, &words.join(" "), "\n"]);
    }

    /// Adds another page after an empty line, unless it is empty.
    pub(crate) fn paragraph(&mut self, other: Self) {
        if !other.0.is_empty() {
            self.gap();
            self.0 += &other.0;
        }
    }

    pub(crate) fn gap(&mut self) {
        self.0.push('\n');
    }

    pub(crate) fn findings(&mut self, indent: &str, problems: &[Problem], warnings: &[String]) {
        for Problem { reason, message } in problems {
            self.line(
                indent,
                &[(RED, &format!("{}:", reason.as_str())), (PLAIN, message)],
            );
        }
        for warning in warnings {
            self.line(indent, &[(YELLOW, &"Warning:"), (PLAIN, warning)]);
        }
    }

    pub(crate) fn print(&self) -> anyhow::Result<()> {
        print(&self.0)
    }

    /// Prints to standard error, as beside JSON.
    pub(crate) fn print_aside(&self) {
        // There is nowhere left to report a closed standard error.
        let _ = anstream::stderr().write_all(self.0.as_bytes());
    }
}

/// A closed pipe is the reader's choice, and no error.
pub(crate) fn print(text: &str) -> anyhow::Result<()> {
    match anstream::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the output"),
    }
}

pub(crate) fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    print(&(serde_json::to_string_pretty(value)? + "\n"))
}

/// Says what is being waited for, and takes that back when it is over.
pub(crate) async fn progress<T>(what: &str, work: impl Future<Output = T>) -> T {
    let say = |text: String| {
        if std::io::stderr().is_terminal() {
            let _ = write!(std::io::stderr(), "{text}");
        }
    };
    say(format!("{what}…"));
    let outcome = work.await;
    say(format!("\r{:width$}\r", "", width = what.len() + 1));
    outcome
}

/// Asks on standard error, and returns whether the answer is yes.
pub(crate) fn confirm(question: &str) -> bool {
    let mut answer = String::new();
    let asked = writeln!(std::io::stderr(), "{question} [yes/no]");
    let is_answered = asked
        .and_then(|()| std::io::stdin().read_line(&mut answer))
        .is_ok();
    is_answered && matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
}
