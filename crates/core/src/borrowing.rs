//! The operator's limit on what the Services of a namespace may borrow.

use std::str::FromStr;

use wildmatch::WildMatch;

use crate::ownership::{Desired, Ownership};
use crate::problem::{Problem, Problems};
use crate::resource::Resource;
use crate::text::quoted;

/// One `NAMESPACE=NAME`, where `*` and `?` stand for any text and any character.
#[derive(Clone, Debug)]
pub struct BorrowRule {
    namespace: WildMatch,
    name: WildMatch,
}

impl FromStr for BorrowRule {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let glob = |part: &str| {
            Some(part.trim())
                .filter(|it| !it.is_empty())
                .map(WildMatch::new_case_insensitive)
        };
        let rule = text
            .split_once('=')
            .and_then(|(namespace, name)| glob(namespace).zip(glob(name)));
        let (namespace, name) = rule.ok_or("use NAMESPACE=NAME, such as team-*=edge-*")?;
        Ok(Self { namespace, name })
    }
}

/// Without a rule, everything is allowed.
#[derive(Clone, Debug, Default)]
pub struct Borrowing(pub Vec<BorrowRule>);

impl Borrowing {
    /// `names` all stand for one resource, and the first is shown.
    pub(crate) fn refusal(&self, namespace: &str, names: &[String]) -> Option<Problem> {
        let allows = |rule: &BorrowRule| {
            rule.namespace.matches(namespace) && names.iter().any(|name| rule.name.matches(name))
        };
        let name = quoted(
            names
                .first()
                .filter(|_| !self.0.is_empty() && !self.0.iter().any(allows))?,
        );
        Some(Problem::invalid(format!(
            "the namespace {namespace} may not use {name}: name another, or have it added to trimtab's --allow-borrow"
        )))
    }

    /// What a borrowed resource itself stands on, such as its address, comes with it.
    pub(crate) fn refusals<R: Resource>(
        &self,
        namespace: &str,
        desired: &[Desired<R>],
    ) -> Problems {
        let borrowed = || {
            desired
                .iter()
                .filter(|it| it.ownership == Ownership::Borrowed)
                .map(|it| &it.resource)
        };
        let is_part = |part: &R| {
            borrowed()
                .filter(|it| !it.borrowed_as().is_empty())
                .flat_map(R::links)
                .any(|link| link.target == part.key())
        };
        borrowed()
            .filter(|it| !is_part(it))
            .filter_map(|it| self.refusal(namespace, &it.borrowed_as()))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_rule_must_match_both_the_namespace_and_a_name() {
        let rules = Borrowing(
            ["team-? = Edge-*", "ops=*"]
                .map(|rule| rule.parse().unwrap())
                .into(),
        );
        let allows = |namespace, names: [&str; 2]| {
            rules
                .refusal(namespace, &names.map(str::to_owned))
                .is_none()
        };
        assert!(
            allows("team-a", ["edge-1", "id"])
                && allows("team-a", ["x", "edge-"])
                && allows("ops", ["x", "y"])
        );
        assert!(!allows("team-ab", ["edge-1", "id"]) && !allows("team-a", ["my-edge-1", "id"]));
        assert!(
            ["edge", "=edge", "ops= "]
                .iter()
                .all(|rule| rule.parse::<BorrowRule>().is_err())
        );
    }
}
