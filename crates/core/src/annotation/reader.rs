use std::str::FromStr;

use super::{Annotation, Support, Syntax, common};
use crate::cluster::service::{Author, Service};
use crate::problem::{Problem, Problems};
use crate::provider::Profile;
use crate::reference::Reference;
use crate::text::{nearest, quoted};

/// Bounds the work that one value can cause.
const LONGEST_VALUE: usize = 8192;
/// More than this many unknown keys are counted rather than named.
const UNKNOWN_KEYS_NAMED: usize = 20;

/// Reads a Service's annotations and collects everything that is wrong with them.
///
/// An empty value counts as absent. A bad one is recorded and reads as `None`.
pub struct Reader<'a> {
    service: &'a Service,
    ignored: Vec<String>,
    problems: Problems,
    warnings: Vec<String>,
}

impl<'a> Reader<'a> {
    pub fn new(service: &'a Service) -> Self {
        let mut reader = Self {
            service,
            ignored: Vec::new(),
            problems: Problems::default(),
            warnings: Vec::new(),
        };
        let list = reader.get::<String>(&common::IGNORE).unwrap_or_default();
        reader.ignored = list.split([',', '\n']).map(bare_name).collect();
        reader
    }

    pub fn service(&self) -> &'a Service {
        self.service
    }

    /// The value that a user gave, or the table's default. A controller's output is not read.
    pub fn get<T: FromStr>(&mut self, annotation: &Annotation) -> Option<T> {
        self.parse(annotation, |text| text.parse().ok())
    }

    /// Like [`get`](Self::get), with a parser of the caller's.
    pub fn parse<T>(
        &mut self,
        annotation: &Annotation,
        parser: impl FnOnce(&str) -> Option<T>,
    ) -> Option<T> {
        let value = self.given(annotation).or(annotation.default)?;
        self.parse_value(annotation.key, annotation.syntax, value, parser)
    }

    /// Each given key of a family, what it has in place of `<…>`, and its value.
    pub fn parse_family<T>(
        &mut self,
        family: &Annotation,
        parser: impl Fn(&str) -> Option<T>,
    ) -> Vec<(&'a str, &'a str, T)> {
        let given = self
            .service
            .annotations
            .iter()
            .filter(|(_, it)| !it.value.is_empty());
        let parsed = given.filter_map(|(key, annotated)| {
            let member = family.member(key)?;
            Some((
                &**key,
                member,
                self.parse_value(key, family.syntax, &annotated.value, &parser)?,
            ))
        });
        parsed.collect()
    }

    fn parse_value<T>(
        &mut self,
        key: &str,
        syntax: Syntax,
        value: &str,
        parser: impl FnOnce(&str) -> Option<T>,
    ) -> Option<T> {
        if value.len() > LONGEST_VALUE {
            let value = quoted(value);
            self.reject(format!(
                "{key}: {value} is too long: use at most {LONGEST_VALUE} bytes"
            ));
            return None;
        }
        let parsed = syntax.normalise(value).and_then(|text| parser(&text));
        if parsed.is_none() {
            self.reject(format!(
                "{key}: {} is not allowed: use {syntax}",
                quoted(value)
            ));
        }
        parsed
    }

    pub fn reference(&mut self, annotation: &Annotation) -> Option<Reference> {
        self.get(annotation).map(|target| Reference {
            source: annotation.key,
            target,
        })
    }

    /// The text that a user gave, valid or not.
    pub fn given(&self, annotation: &Annotation) -> Option<&'a str> {
        let annotated = self.service.annotation(annotation)?;
        let is_input = annotation.support != Support::Output || annotated.author == Author::User;
        is_input.then_some(&annotated.value)
    }

    /// Records a fault that only an edit can fix. The message names field, value and fix.
    pub fn reject(&mut self, message: impl Into<String>) {
        self.problems.push(Problem::invalid(message));
    }

    /// Warns that a field or annotation has no effect, unless the user accepts that.
    pub fn not_honoured(&mut self, name: &str, why: &str) {
        if !self.is_ignored(name) {
            self.warnings.push(format!("{name} is not honoured: {why}"));
        }
    }

    /// Refuses to go on without a field or annotation, unless the user accepts that.
    pub fn cannot_do_without(&mut self, name: &str, why: &str) {
        if !self.is_ignored(name) {
            let ignore = common::IGNORE.key;
            self.reject(format!(
                "{name} cannot be honoured: {why}; to go on without it, add {} to {ignore}",
                name.trim_start_matches("spec.")
            ));
        }
    }

    /// Whether `trimtab.dev/ignore` lists it.
    pub fn is_ignored(&self, name: &str) -> bool {
        self.ignored.contains(&bare_name(name))
    }

    /// Names the keys that the table lacks or does not honour.
    pub(crate) fn check_keys(&mut self, profile: &Profile) {
        let table = || common::ALL.iter().chain(profile.annotations);
        let mut unknown = 0;
        for (key, annotated) in &self.service.annotations {
            match table().find(|annotation| annotation.member(key).is_some()) {
                Some(_) if annotated.value.is_empty() => {}
                Some(known) => match known.support {
                    Support::Warns => self.not_honoured(key, known.help),
                    Support::Blocks => self.cannot_do_without(key, known.help),
                    Support::Honoured
                    | Support::Output
                    | Support::OutputUnless(_)
                    | Support::Foreign => {}
                },
                None if !profile.has_prefix_of(key) || self.is_ignored(key) => {}
                None if unknown >= UNKNOWN_KEYS_NAMED => unknown += 1,
                None => {
                    unknown += 1;
                    let nearest = nearest(key, table().map(|annotation| annotation.key));
                    self.warnings
                        .push(format!("{key} is unknown: did you mean {nearest}?"));
                }
            }
        }
        if unknown > UNKNOWN_KEYS_NAMED {
            self.warnings.push(format!(
                "{} more keys are unknown",
                unknown - UNKNOWN_KEYS_NAMED
            ));
        }
    }

    /// The faults and the warnings.
    pub fn finish(self) -> (Problems, Vec<String>) {
        (self.problems, self.warnings)
    }
}

fn bare_name(name: &str) -> String {
    name.trim()
        .to_ascii_lowercase()
        .trim_start_matches("spec.")
        .to_owned()
}

impl Profile {
    pub(crate) fn has_prefix_of(&self, key: &str) -> bool {
        let key = key.to_ascii_lowercase();
        self.prefixes
            .iter()
            .chain([&common::PREFIX])
            .any(|prefix| key.starts_with(prefix))
    }

    pub(crate) fn outputs(&self, service: &Service) -> impl Iterator<Item = &'static Annotation> {
        common::ALL
            .iter()
            .chain(self.annotations)
            .copied()
            .filter(|annotation| match annotation.support {
                Support::OutputUnless(key) => !service.annotations.contains_key(key),
                support => support == Support::Output,
            })
    }
}
