//! Sets of ports.

use std::fmt;
use std::ops::RangeInclusive;

use trimtab_core::text::listed;

/// A set of ports, with neighbours joined, so that every spelling of one set compares equal.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Ports(Vec<RangeInclusive<u16>>);

impl Ports {
    pub(crate) fn all() -> Self {
        Self(vec![1..=u16::MAX])
    }

    pub(crate) fn of(ranges: impl IntoIterator<Item = RangeInclusive<u16>>) -> Self {
        let mut ranges = Vec::from_iter(ranges);
        ranges.sort_by_key(|range| *range.start());
        let mut joined: Vec<RangeInclusive<u16>> = Vec::new();
        for range in ranges {
            match joined.last_mut() {
                Some(last) if *range.start() <= last.end().saturating_add(1) => {
                    *last = *last.start()..=*last.end().max(range.end())
                }
                _ => joined.push(range),
            }
        }
        Self(joined)
    }

    /// From texts such as `80` and `80-82`. None at all means all ports.
    pub(crate) fn read<'a>(texts: impl IntoIterator<Item = &'a str>) -> Self {
        let range = |text: &str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            Some(first.parse().ok()?..=last.parse().ok()?)
        };
        let ports = Self::of(texts.into_iter().filter_map(range));
        if ports.0.is_empty() {
            Self::all()
        } else {
            ports
        }
    }

    pub(crate) fn each(&self) -> impl Iterator<Item = u16> {
        self.0.clone().into_iter().flatten()
    }

    /// One range from the lowest to the highest.
    pub(crate) fn span(&self) -> Self {
        Self::of(
            self.0
                .first()
                .zip(self.0.last())
                .map(|(first, last)| *first.start()..=*last.end()),
        )
    }

    pub(crate) fn union(&self, other: &Self) -> Self {
        Self::of(self.0.iter().chain(&other.0).cloned())
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().any(|own| {
            let mut theirs = other.0.iter();
            theirs.any(|range| own.start() <= range.end() && range.start() <= own.end())
        })
    }

    pub(crate) fn texts(&self) -> Vec<String> {
        let text = |range: &RangeInclusive<u16>| match (range.start(), range.end()) {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        };
        self.0.iter().map(text).collect()
    }
}

impl fmt::Display for Ports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&listed(self.texts()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_set_are_equal() {
        assert_eq!(
            Ports::read(["443", "81", "80-80", "82", "65535"]).to_string(),
            "80-82, 443, 65535"
        );
        assert_eq!(Ports::read([]), Ports::all());
        assert!(
            Ports::read(["80", "443"])
                .span()
                .overlaps(&Ports::read(["81"]))
        );
        assert!(!Ports::read(["80", "443"]).overlaps(&Ports::read(["81"])));
    }
}
