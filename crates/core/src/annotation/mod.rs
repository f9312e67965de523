//! Annotations, declared once in a table that feeds the parser, the hints and the reference page.

pub mod common;
mod reader;
mod syntax;

pub use reader::Reader;
pub use syntax::{Syntax, pairs};

/// One row of a provider's table.
#[derive(Debug, PartialEq, Eq)]
pub struct Annotation {
    /// One that ends in `<…>` stands for a family of keys, such as `attributes.<port>`.
    pub key: &'static str,
    pub syntax: Syntax,
    /// Parsed like a value that a user gave.
    pub default: Option<&'static str>,
    pub support: Support,
    /// For one that is not honoured: why, and what to do instead.
    pub help: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Support {
    Honoured,
    /// Read when a user wrote it, and written by trimtab.
    Output,
    /// An output, except on a Service with this other key: another controller then writes it.
    OutputUnless(&'static str),
    /// Another controller's, and passed over in silence.
    Foreign,
    /// Not honoured, and harmless to leave out.
    Warns,
    /// Not honoured, and leaving it out would expose or misbuild something.
    Blocks,
}

impl Annotation {
    pub const fn new(key: &'static str, syntax: Syntax, help: &'static str) -> Self {
        Self {
            key,
            syntax,
            default: None,
            support: Support::Honoured,
            help,
        }
    }

    pub const fn or(self, default: &'static str) -> Self {
        Self {
            default: Some(default),
            ..self
        }
    }

    pub const fn support(self, support: Support) -> Self {
        Self { support, ..self }
    }

    /// What `key` has in place of `<…>`, or nothing for a plain key. `None` if it is another key.
    fn member<'k>(&self, key: &'k str) -> Option<&'k str> {
        match self.key.split_once('<') {
            Some((stem, _)) => key.strip_prefix(stem),
            None => (self.key == key).then_some(""),
        }
    }
}
