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

/// Text that is built line by line, and printed at once.
#[derive(Default)]
pub(crate) struct Page(String);

impl Page {
    /// The parts are joined by spaces. They may come from users, and cannot steer the terminal.
    pub(crate) fn line(&mut self, indent: &str, parts: &[(Style, &dyn Display)]) {
        let texts = parts
            .iter()
            .map(|(style, text)| (style, one_line(&text.to_string(), usize::MAX)));
        let styled = texts
            .filter(|(_, text)| !text.is_empty())
            .map(|(style, text)| format!("{style}{text}{style:#}"));
        self.0
            .extend([indent, &styled.collect::<Vec<_>>().join(" "), "\n"]);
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

    /// Beside JSON, or before a question.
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
