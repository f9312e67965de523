//! Annotations that hold lists.

use trimtab_core::annotation::Annotation;
use trimtab_core::{Port, Reader, Reference, Service};

pub(crate) fn words(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', '\n'])
        .map(str::trim)
        .filter(|word| !word.is_empty())
}

/// The list is empty if the annotation is absent, or if `parser` refuses one of its words.
pub(super) fn parse_list<T>(
    annotation: &Annotation,
    reader: &mut Reader,
    parser: impl Fn(&str) -> Option<T>,
) -> Vec<T> {
    let parse_all = |list: &str| words(list).map(&parser).collect();
    reader.parse(annotation, parse_all).unwrap_or_default()
}

pub(super) fn references(annotation: &Annotation, reader: &mut Reader) -> Vec<Reference> {
    let list = reader.reference(annotation);
    list.as_ref().map(split).unwrap_or_default()
}

pub(super) fn split(list: &Reference) -> Vec<Reference> {
    let reference = |word: &str| Reference {
        source: list.source,
        target: word.to_owned(),
    };
    words(&list.target).map(reference).collect()
}

/// The Service's port with this name or number.
pub(crate) fn find_port<'a>(service: &'a Service, word: &str) -> Option<&'a Port> {
    service.ports().iter().find(|port| {
        port.number.to_string() == word || service.port_name(port).eq_ignore_ascii_case(word)
    })
}

/// The members of a family such as `key.<port>`, each with its key and the number of its port.
pub(super) fn parse_by_port<'a, T>(
    family: &Annotation,
    reader: &mut Reader<'a>,
    parser: impl Fn(&str) -> Option<T>,
) -> Vec<(&'a str, u16, T)> {
    let mut members = Vec::new();
    for (key, word, value) in reader.parse_family(family, parser) {
        match find_port(reader.service(), word).filter(|_| !word.is_empty()) {
            Some(port) => members.push((key, port.number, value)),
            None => reader.not_honoured(key, "the Service has no such port"),
        }
    }
    members
}
