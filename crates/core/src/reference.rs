//! References to cloud resources by name or ID, resolved the same way on every cloud.

use std::fmt;

use crate::problem::Problem;
use crate::text::{by_likeness, listed, quoted};

const NAMES_SUGGESTED: usize = 5;

/// A name or ID that a user gave, and the annotation or field that holds it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    pub source: &'static str,
    pub target: String,
}

/// Something that a [`Reference`] can point at.
pub trait Candidate {
    fn id(&self) -> &str;
    fn name(&self) -> &str;
}

impl Reference {
    /// The one candidate with this ID, else with this name, else with this name in another letter case.
    pub fn resolve<'a, C: Candidate>(
        &self,
        kind: &str,
        candidates: impl IntoIterator<Item = &'a C>,
    ) -> Result<&'a C, Problem> {
        let candidates: Vec<&C> = candidates.into_iter().collect();
        let tests: [&dyn Fn(&C) -> bool; 3] = [
            &|candidate| candidate.id().eq_ignore_ascii_case(&self.target),
            &|candidate| candidate.name() == self.target,
            &|candidate| candidate.name().eq_ignore_ascii_case(&self.target),
        ];
        for test in tests {
            let matches: Vec<&C> = candidates.iter().copied().filter(|c| test(c)).collect();
            match matches[..] {
                [] => {}
                [only] => return Ok(only),
                _ => return Err(self.ambiguous(kind, &matches)),
            }
        }
        let near = by_likeness(
            &self.target,
            candidates.iter().map(|candidate| candidate.name()),
        );
        let hint = if near.is_empty() {
            "create it, or correct the value".to_owned()
        } else {
            let names = listed(near.into_iter().take(NAMES_SUGGESTED).map(quoted));
            format!("create it, or correct the value (nearest names: {names})")
        };
        Err(Problem::missing(format!(
            "{self} matches no {kind}: {hint}"
        )))
    }

    fn ambiguous<C: Candidate>(&self, kind: &str, matches: &[&C]) -> Problem {
        let mut ids: Vec<_> = matches.iter().map(|candidate| candidate.id()).collect();
        ids.sort_unstable();
        Problem::invalid(format!(
            "{self} matches more than one {kind}: use one of the IDs {}",
            listed(ids)
        ))
    }

    /// The problem of two references that must point at the same thing and do not.
    pub fn contradicts(&self, other: &Self) -> Problem {
        Problem::invalid(format!("{self} contradicts {other}: remove one of them"))
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.source, quoted(&self.target))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Reason;

    impl Candidate for (&str, &str) {
        fn id(&self) -> &str {
            self.0
        }
        fn name(&self) -> &str {
            self.1
        }
    }

    fn resolve(target: &str) -> Result<&'static str, Problem> {
        let all = [
            ("a1", "web"),
            ("a2", "Web"),
            ("a3", "twin"),
            ("a4", "twin"),
            ("a5", "edge"),
        ];
        let reference = Reference {
            source: "key",
            target: target.into(),
        };
        reference.resolve("pool", &all).map(|found| found.0)
    }

    #[test]
    fn an_id_or_an_exact_name_wins_over_another_letter_case() {
        assert_eq!(resolve("A3"), Ok("a3"));
        assert_eq!(resolve("Web"), Ok("a2"));
        assert_eq!(resolve("EDGE"), Ok("a5"));
    }

    #[test]
    fn several_matches_list_their_ids() {
        let problem = resolve("twin").unwrap_err();
        assert_eq!(problem.reason, Reason::InvalidConfiguration);
        assert!(problem.message.ends_with("a3, a4"), "{problem:?}");
    }

    #[test]
    fn no_match_lists_near_names() {
        let problem = resolve("egde").unwrap_err();
        assert_eq!(problem.reason, Reason::DependencyNotReady);
        assert!(
            problem.message.contains(r#"nearest names: "edge""#),
            "{problem:?}"
        );
    }
}
