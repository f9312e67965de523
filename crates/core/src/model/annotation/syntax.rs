use std::collections::BTreeMap;
use std::fmt;

use jiff::SignedDuration;

use crate::model::problem::Problem;
use crate::text::{listed, quoted};

const LONGEST_REFERENCE: usize = 255;

/// The values that an annotation takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    /// Any text.
    Text {
        /// The most characters that it may have.
        longest: usize,
    },
    /// A name or an ID.
    Reference,
    /// One of these words, in any letter case.
    Choice(&'static [&'static str]),
    /// A whole number.
    Integer {
        /// The smallest value.
        min: u32,
        /// The largest value.
        max: u32,
    },
    /// A duration with units, as Go writes it, cut down to whole seconds.
    Seconds {
        /// The fewest seconds.
        min: u32,
        /// The most seconds.
        max: u32,
    },
    /// Text that has a parser of its own. The string describes it.
    Form(&'static str),
}

impl Syntax {
    /// `true` or `false`.
    pub const BOOLEAN: Self = Self::Choice(&["true", "false"]);

    /// The problem of a value that does not have this syntax.
    pub(crate) fn refusal(self, key: &str, value: &str) -> Problem {
        Problem::invalid(format!(
            "{key}: {} is not allowed: use {self}",
            quoted(value)
        ))
    }

    /// The one spelling of a valid value: the table's word, or a plain number.
    pub(crate) fn normalise(self, value: &str) -> Option<String> {
        let text = |longest| (value.chars().count() <= longest).then(|| value.to_owned());
        let within =
            |number: u32, min, max| (min..=max).contains(&number).then(|| number.to_string());
        match self {
            Self::Text { longest } => text(longest),
            Self::Reference => text(LONGEST_REFERENCE),
            Self::Form(_) => Some(value.to_owned()),
            Self::Choice(words) => words
                .iter()
                .find(|word| word.eq_ignore_ascii_case(value))
                .map(ToString::to_string),
            Self::Integer { min, max } => within(value.parse().ok()?, min, max),
            Self::Seconds { min, max } => {
                let duration: SignedDuration = value.to_ascii_lowercase().parse().ok()?;
                within(duration.as_secs().try_into().ok()?, min, max)
            }
        }
    }
}

impl fmt::Display for Syntax {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text { longest } => write!(f, "text of at most {longest} characters"),
            Self::Reference => write!(f, "a name or ID of at most {LONGEST_REFERENCE} characters"),
            Self::Choice(words) => write!(f, "one of {}", listed(*words)),
            Self::Integer { min, max } => write!(f, "a whole number from {min} to {max}"),
            Self::Seconds { min, max } => {
                write!(f, "a duration with its unit, from {min}s to {max}s")
            }
            Self::Form(form) => f.write_str(form),
        }
    }
}

/// Reads `key=value,…`. `None` if a pair lacks its key, or a key comes twice.
pub fn pairs(list: &str) -> Option<BTreeMap<String, String>> {
    let mut pairs = BTreeMap::new();
    for pair in list
        .split([',', '\n'])
        .filter(|pair| !pair.trim().is_empty())
    {
        let (key, value) = pair
            .split_once('=')
            .map(|(key, value)| (key.trim(), value.trim()))?;
        if key.is_empty() || pairs.insert(key.to_owned(), value.to_owned()).is_some() {
            return None;
        }
    }
    Some(pairs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_go_reads_them() {
        let seconds = |text| Syntax::Seconds { min: 5, max: 300 }.normalise(text);
        for (text, expected) in [
            ("10s", "10"),
            ("1m30s", "90"),
            ("7.5s", "7"),
            ("9000ms", "9"),
        ] {
            assert_eq!(seconds(text).as_deref(), Some(expected), "{text}");
        }
        for bad in ["10", "4.9s", "301s", "-10s", "1ä", "99999999999999999999h"] {
            assert_eq!(seconds(bad), None, "{bad}");
        }
    }

    #[test]
    fn choices_take_any_letter_case() {
        assert_eq!(Syntax::BOOLEAN.normalise("TRUE").as_deref(), Some("true"));
        assert_eq!(Syntax::BOOLEAN.normalise("yes"), None);
    }
}
