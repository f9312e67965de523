//! References to cloud resources by name or ID, resolved the same way on every cloud.

use std::fmt;
use std::net::IpAddr;

use super::lending::Loan;
use super::ownership::Marking;
use super::problem::Problem;
use crate::text::{by_likeness, listed, quoted};

const NAMES_SUGGESTED: usize = 5;

/// A name or ID that a user gave, and the annotation or field that holds it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    /// The annotation or field that holds it.
    pub source: &'static str,
    /// The name or ID.
    pub target: String,
}

/// Something that a [`Reference`] can point at.
pub trait Candidate {
    /// The ID that the cloud has given it.
    fn id(&self) -> &str;

    /// Its name, which need not be unique.
    fn name(&self) -> &str;

    /// Its IP, for an address that users may also name that way.
    fn ip(&self) -> Option<IpAddr> {
        None
    }
}

/// A candidate that can be some object's, so that the lending rules apply to it.
pub trait Lendable: Candidate {
    /// Whose it is.
    fn marking(&self) -> Marking;

    /// What the lending rules are asked about it.
    fn loan(&self) -> Loan {
        let mut names = vec![self.name().to_owned(), self.id().to_owned()];
        names.extend(self.ip().as_ref().map(IpAddr::to_string));
        Loan {
            names,
            marking: self.marking(),
        }
    }
}

impl Reference {
    /// Finds the one candidate with this ID or IP, else with this name, else with this name in
    /// another letter case.
    ///
    /// The problem suggests similar names. For resources that can be another namespace's, use
    /// [`Context::borrow`](crate::Context::borrow), which reveals none of those.
    pub fn resolve<'a, C: Candidate>(
        &self,
        kind: &str,
        candidates: impl IntoIterator<Item = &'a C>,
    ) -> Result<&'a C, Problem> {
        let candidates: Vec<&C> = candidates.into_iter().collect();
        match self.best_matches(&candidates)[..] {
            [] => Err(self.missing(kind, &candidates)),
            [only] => Ok(only),
            ref several => Err(self.ambiguous(kind, several)),
        }
    }

    pub(crate) fn best_matches<'a, C: Candidate>(&self, candidates: &[&'a C]) -> Vec<&'a C> {
        let ip = self.target.parse::<IpAddr>().ok();
        let tests: [&dyn Fn(&C) -> bool; 4] = [
            &|candidate| ip.is_some() && candidate.ip() == ip,
            &|candidate| candidate.id().eq_ignore_ascii_case(&self.target),
            &|candidate| candidate.name() == self.target,
            &|candidate| candidate.name().eq_ignore_ascii_case(&self.target),
        ];
        for test in tests {
            let mut matches = candidates.to_vec();
            matches.retain(|candidate| test(candidate));
            if !matches.is_empty() {
                return matches;
            }
        }
        Vec::new()
    }

    fn missing<C: Candidate>(&self, kind: &str, candidates: &[&C]) -> Problem {
        let mut message = format!("{self} matches no {kind}: create it, or correct the value");
        let names = candidates.iter().map(|candidate| candidate.name());
        let similar = by_likeness(&self.target, names);
        if !similar.is_empty() {
            let names = listed(similar.into_iter().take(NAMES_SUGGESTED).map(quoted));
            message += &format!(" (nearest names: {names})");
        }
        Problem::missing(message)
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
    use crate::model::problem::Reason;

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
