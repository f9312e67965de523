//! Kubernetes labels, kept small because there is a set for every Node.

use std::collections::BTreeMap;

/// Lines of `key=value`, which take a quarter of a map's memory.
///
/// Kubernetes allows neither separator in a label.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels(Box<str>);

impl Labels {
    /// The value of a label.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter()
            .find(|(known, _)| *known == key)
            .map(|(_, value)| value)
    }

    /// Every key with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.lines().filter_map(|line| line.split_once('='))
    }

    /// Whether there is no label.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether these labels, taken as a Service's selector, pick a pod. An empty one picks none.
    pub(crate) fn selects(&self, pod: &Self) -> bool {
        !self.is_empty() && self.iter().all(|(key, value)| pod.get(key) == Some(value))
    }

    /// The keys that only one of the two has, or whose values differ.
    pub(crate) fn keys_differing_from<'a>(
        &'a self,
        other: &'a Self,
    ) -> impl Iterator<Item = &'a str> {
        self.iter()
            .chain(other.iter())
            .map(|(key, _)| key)
            .filter(|key| self.get(key) != other.get(key))
    }
}

impl From<BTreeMap<String, String>> for Labels {
    fn from(labels: BTreeMap<String, String>) -> Self {
        let mut lines = String::new();
        for (key, value) in &labels {
            lines.extend([key, "=", value, "\n"]);
        }
        Self(lines.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_is_found_by_its_whole_key() {
        let pairs = [("tier-x", "edge"), ("tier2", ""), ("tiers", "b")];
        let pairs = pairs.map(|(key, value)| (key.to_owned(), value.to_owned()));
        let labels = Labels::from(BTreeMap::from(pairs));
        assert_eq!(labels.get("tier"), None);
        assert_eq!(labels.get("tier-x"), Some("edge"));
        assert_eq!(labels.get("tier2"), Some(""));
    }
}
