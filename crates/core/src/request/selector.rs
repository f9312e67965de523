//! Label selectors in the text form that kubectl takes.

use std::collections::{BTreeMap, BTreeSet};

use kube::core::{Expression, Selector, SelectorExt};

#[derive(Clone, Debug)]
pub(crate) struct NodeSelector(Selector);

impl NodeSelector {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let mut in_set = false;
        let terms = text.split(|c| {
            in_set = c == '(' || (in_set && c != ')');
            c == ',' && !in_set
        });
        terms.map(expression).collect::<Option<_>>().map(Self)
    }

    pub(crate) fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.matches(labels)
    }
}

fn expression(term: &str) -> Option<Expression> {
    let term = term.trim();
    if let Some((head, values)) = term.split_once('(') {
        let values: BTreeSet<_> =
            values.strip_suffix(')')?.split(',').map(value).collect::<Option<_>>()?;
        return match head.split_whitespace().collect::<Vec<_>>()[..] {
            [name, "in"] => Some(Expression::In(key(name)?, values)),
            [name, "notin"] => Some(Expression::NotIn(key(name)?, values)),
            _ => None,
        };
    }
    if let Some((name, text)) = term.split_once("!=") {
        return Some(Expression::NotEqual(key(name)?, value(text)?));
    }
    if let Some((name, text)) = term.split_once("==").or_else(|| term.split_once('=')) {
        return Some(Expression::Equal(key(name)?, value(text)?));
    }
    match term.strip_prefix('!') {
        Some(name) => Some(Expression::DoesNotExist(key(name)?)),
        None => Some(Expression::Exists(key(term)?)),
    }
}

fn key(text: &str) -> Option<String> {
    word(text, "-_./").filter(|key| !key.is_empty())
}

fn value(text: &str) -> Option<String> {
    word(text, "-_.")
}

fn word(text: &str, punctuation: &str) -> Option<String> {
    let text = text.trim();
    let allowed = |c: char| c.is_ascii_alphanumeric() || punctuation.contains(c);
    text.chars().all(allowed).then(|| text.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_kubectl_is_understood() {
        let labels =
            BTreeMap::from([("tier".into(), "edge".into()), ("a.b/zone".into(), "b".into())]);
        let matches = |text| NodeSelector::parse(text).map(|selector| selector.matches(&labels));
        for text in ["tier", "!gpu", "tier = edge", "tier==edge, a.b/zone in (a, b)", "gpu!=yes"] {
            assert_eq!(matches(text), Some(true), "{text}");
        }
        for text in ["!tier", "tier=core", "tier,a.b/zone notin (b)"] {
            assert_eq!(matches(text), Some(false), "{text}");
        }
        for text in ["tier: edge", "tier in (a", "=edge", "tier,", "tier on (a)"] {
            assert_eq!(matches(text), None, "{text}");
        }
    }
}
