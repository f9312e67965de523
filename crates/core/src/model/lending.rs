//! Which existing resources the objects of a namespace may use.

use std::str::FromStr;

use wildmatch::WildMatch;

use super::ownership::Marking;
use super::problem::Problem;
use crate::text::quoted;

/// A resource that an object wants to use although it is not the object's own.
#[derive(Clone, Debug)]
pub struct Loan {
    /// What a rule can match it by: its name first, then its ID or address.
    pub names: Vec<String>,
    /// Whose it is.
    pub marking: Marking,
}

/// Whose a resource is, as seen from the object that wants to use it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Holder {
    /// The object itself, so nothing is borrowed.
    Borrower,
    /// Another object of the borrower's namespace and cluster.
    SameNamespace,
    /// No object has marked it.
    Nobody,
    /// Another namespace or cluster, or a mark that does not say.
    Other,
}

/// One `NAMESPACE=NAME` of `--allow-borrow`. `*` stands for any text, and `?` for any character.
#[derive(Clone, Debug)]
pub struct BorrowRule {
    namespace: WildMatch,
    name: WildMatch,
}

impl FromStr for BorrowRule {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const ADVICE: &str = "use NAMESPACE=NAME, such as team-*=edge-*";
        let pattern = |part: &str| match part.trim() {
            "" => Err(ADVICE),
            part => Ok(WildMatch::new_case_insensitive(part)),
        };
        let (namespace, name) = text.split_once('=').ok_or(ADVICE)?;
        Ok(Self {
            namespace: pattern(namespace)?,
            name: pattern(name)?,
        })
    }
}

/// The operator's rules. Without any, a namespace may use its own resources and unmarked ones.
#[derive(Clone, Debug, Default)]
pub struct Lending(pub Vec<BorrowRule>);

impl Lending {
    pub(crate) fn allows(&self, namespace: &str, names: &[String], holder: Holder) -> bool {
        match holder {
            Holder::Borrower => true,
            Holder::SameNamespace | Holder::Nobody if self.0.is_empty() => true,
            _ => self.0.iter().any(|rule| {
                rule.namespace.matches(namespace)
                    && names.iter().any(|name| rule.name.matches(name))
            }),
        }
    }

    /// `name` must be what the user gave, since the message must not reveal another name.
    pub(crate) fn refusal(&self, namespace: &str, name: &str) -> Problem {
        let mut why = "no rule allows it";
        let mut caution = "";
        if self.0.is_empty() {
            why = "it is another namespace's or another cluster's";
            caution = " (rules replace the defaults, so every other loan then needs one too)";
        }
        let rule = quoted(&format!("{namespace}={name}"));
        let name = quoted(name);
        Problem::invalid(format!(
            "the namespace {namespace} may not use {name}, since {why}: \
             name another, or have the rule {rule} added to trimtab's --allow-borrow{caution}"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(rules: &[&str], namespace: &str, name: &str, holder: Holder) -> bool {
        let rules = rules.iter().map(|rule| rule.parse().unwrap());
        let names = [name.to_owned(), "id".to_owned()];
        Lending(rules.collect()).allows(namespace, &names, holder)
    }

    #[test]
    fn by_default_only_what_others_hold_is_refused() {
        assert!(allows(&[], "a", "edge", Holder::Nobody));
        assert!(allows(&[], "a", "edge", Holder::SameNamespace));
        assert!(!allows(&[], "a", "edge", Holder::Other));
    }

    #[test]
    fn rules_replace_the_defaults() {
        let rules = ["team-? = Edge-*", "ops=id"];
        assert!(allows(&rules, "team-a", "edge-1", Holder::Other));
        assert!(allows(&rules, "ops", "anything", Holder::Other));
        assert!(allows(&rules, "other", "its-own", Holder::Borrower));
        assert!(!allows(&rules, "team-ab", "edge-1", Holder::Nobody));
        assert!(!allows(
            &rules,
            "team-a",
            "my-edge-1",
            Holder::SameNamespace
        ));
    }

    #[test]
    fn a_rule_needs_both_parts() {
        for rule in ["edge", "=edge", "ops= "] {
            assert!(rule.parse::<BorrowRule>().is_err(), "{rule}");
        }
    }
}
