//! Ownership marks in stored format 1: labels on an NLB, and a suffix on a listener's description.

use trimtab_core::text::quoted;
use trimtab_core::{ClusterId, Digest, Mark, Marking, ObjectName, Owner, Retention};

use crate::model::Labels;

const PREFIX: &str = "trimtab-";
const FORMAT: &str = "trimtab-format";
// The values start with a letter and a hyphen, since a label may not start with a digit.
const CLUSTER: &str = "trimtab-cluster";
const NAMESPACE: &str = "trimtab-namespace";
const SERVICE: &str = "trimtab-service";
const RETAIN: &str = "trimtab-retain";
/// Holds short digests of the keys from `trimtab.dev/labels`, to tell them from others' labels.
const USER_KEYS: &str = "trimtab-labels";

const LONGEST_LABEL: usize = 128;
const SHORT_DIGEST: usize = 6;
/// This many digests fit into one label.
const MOST_LABELS: usize = (LONGEST_LABEL - 1) / (SHORT_DIGEST + 1);

const OPENING: &str = "[trimtab";
const LONGEST_DESCRIPTION: usize = 255;
/// What the longest mark leaves of a listener's description.
pub(crate) const DESCRIPTION_ROOM: usize =
    LONGEST_DESCRIPTION - " [trimtab1:0123456789abcdef:012345]".len();

pub(crate) fn short_digest(text: &str) -> String {
    let mut digest = Digest::of(text).to_string();
    digest.truncate(SHORT_DIGEST);
    digest
}

/// Reads the mark from an NLB's labels.
pub(crate) fn of_labels(labels: &Labels) -> Marking {
    match labels.get(FORMAT).map(String::as_str) {
        None => Marking::Unmarked,
        Some("v1") => mark_in(labels).map_or(Marking::Unreadable, Marking::from),
        Some(_) => Marking::Unreadable,
    }
}

fn mark_in(labels: &Labels) -> Option<Mark> {
    let value = |key, prefix| labels.get(key)?.strip_prefix(prefix);
    let cluster = value(CLUSTER, "c-")?.parse().ok()?;
    let service = ObjectName::new(value(NAMESPACE, "n-")?, value(SERVICE, "s-")?);
    Some(Mark {
        owner: Owner::from_stored(cluster, service),
        retention: match labels.get(RETAIN).map(String::as_str) {
            None => Retention::None,
            Some("policy") => Retention::Policy,
            Some(_) => Retention::Pinned,
        },
    })
}

/// Splits an NLB's labels into those of `trimtab.dev/labels` and those of others.
pub(crate) fn split_labels(labels: &Labels) -> (Labels, Labels) {
    let is_users = |key: &str| {
        let digests = labels.get(USER_KEYS);
        digests.is_some_and(|digests| digests.contains(&short_digest(key)))
    };
    labels
        .clone()
        .into_iter()
        .filter(|(key, _)| !key.starts_with(PREFIX))
        .partition(|(key, _)| is_users(key))
}

pub(crate) fn join_labels(user: &Labels, foreign: &Labels, mark: Option<&Mark>) -> Labels {
    let mut labels = foreign.clone();
    labels.extend(user.clone());
    let Some(Mark { owner, retention }) = mark else {
        return labels;
    };
    let mut set = |key: &str, value: &str| {
        labels.insert(key.to_owned(), value.to_owned());
    };
    set(FORMAT, "v1");
    set(CLUSTER, &format!("c-{}", owner.cluster));
    set(NAMESPACE, &format!("n-{}", owner.object.namespace));
    set(SERVICE, &format!("s-{}", owner.object.name));
    if !user.is_empty() {
        let digests: Vec<String> = user.keys().map(|key| short_digest(key)).collect();
        set(USER_KEYS, &format!("k-{}", digests.join("-")));
    }
    match retention {
        Retention::None => {}
        Retention::Policy => set(RETAIN, "policy"),
        Retention::Pinned => set(RETAIN, "always"),
    }
    labels
}

/// Says what the API or the mark would not take of a user's labels.
pub(crate) fn label_faults(labels: &Labels) -> Vec<String> {
    let count = labels.len();
    if count > MOST_LABELS {
        return vec![format!(
            "{count} labels are too many: use at most {MOST_LABELS}"
        )];
    }
    let mut faults = Vec::new();
    for text in labels.keys().chain(labels.values()) {
        if !is_label_text(text) {
            faults.push(format!(
                "{} is not allowed: use 1 to {LONGEST_LABEL} letters, digits and *+!-_?, \
                 and no digit first",
                quoted(text)
            ));
        }
    }
    for key in labels.keys().filter(|key| key.starts_with(PREFIX)) {
        faults.push(format!(
            "{} is reserved: use a key that does not start with {PREFIX}",
            quoted(key)
        ));
    }
    faults
}

fn is_label_text(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "*+!-_?".contains(c);
    text.len() <= LONGEST_LABEL
        && text.starts_with(|c: char| !c.is_ascii_digit())
        && text.chars().all(is_allowed)
}

/// A listener's description, in the form `text [trimtab1:<owner>:<overruled name>] namespace/name`.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Description<'a> {
    /// The user's part.
    pub(crate) text: &'a str,
    /// It holds only the owner's digest.
    pub(crate) marking: Marking,
    /// The short digest of a name annotation that pointed at another NLB at take-over. Until the
    /// annotation changes, the listener stays where it is.
    pub(crate) overruled_name: Option<&'a str>,
    /// The owner's namespace and name, if there was room for them.
    pub(crate) service: Option<ObjectName>,
}

impl<'a> Description<'a> {
    pub(crate) fn parse(description: &'a str) -> Self {
        match description.rsplit_once(OPENING) {
            Some((text, suffix)) if suffix.starts_with(|c: char| c.is_ascii_digit()) => {
                Self::marked(text, suffix).unwrap_or(Self::new(text, Marking::Unreadable))
            }
            _ => Self::new(description, Marking::Unmarked),
        }
    }

    fn new(text: &'a str, marking: Marking) -> Self {
        Self {
            text: text.trim(),
            marking,
            overruled_name: None,
            service: None,
        }
    }

    fn marked(text: &'a str, suffix: &'a str) -> Option<Self> {
        let (mark, service) = suffix.strip_prefix("1:")?.split_once(']')?;
        let mut parts = mark.split(':');
        let marking = Marking::Object {
            digest: Digest::parse(parts.next()?)?,
            owner: None,
            retention: Retention::None,
        };
        let service = service.trim().split_once('/');
        Some(Self {
            overruled_name: parts.next(),
            service: service.map(|(namespace, name)| ObjectName::new(namespace, name)),
            ..Self::new(text, marking)
        })
    }

    /// The marking with its owner in full, if the description names one that is of this cluster.
    pub(crate) fn marking_in(&self, cluster: &ClusterId) -> Marking {
        let service = self.service.clone();
        match service.map(|service| Owner::from_stored(cluster.clone(), service)) {
            Some(owner) if self.marking.digest() == Some(owner.digest()) => Marking::from(Mark {
                owner,
                retention: Retention::None,
            }),
            _ => self.marking.clone(),
        }
    }
}

/// The Service's name follows the mark where there is room, so that `orphans` can tell its owner.
pub(crate) fn marked_description(text: &str, owner: &Owner, overruled: Option<&str>) -> String {
    let digest = owner.digest();
    let marked = match overruled {
        Some(name) => format!("{text} {OPENING}1:{digest}:{name}]"),
        None => format!("{text} {OPENING}1:{digest}]"),
    };
    let marked = marked.trim_start();
    let with_name = format!("{marked} {}", owner.object);
    if with_name.chars().count() <= LONGEST_DESCRIPTION {
        with_name
    } else {
        marked.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owner() -> Owner {
        Owner::from_stored("prod".parse().unwrap(), ObjectName::new("shop", "web"))
    }

    fn labels(pairs: &[(&str, &str)]) -> Labels {
        pairs
            .iter()
            .map(|(key, value)| (key.to_string(), value.to_string()))
            .collect()
    }

    #[test]
    fn format_1_of_labels_is_read_and_written() {
        let stored = labels(&[
            ("trimtab-format", "v1"),
            ("trimtab-cluster", "c-prod"),
            ("trimtab-namespace", "n-shop"),
            ("trimtab-service", "s-web"),
            ("trimtab-retain", "policy"),
            ("trimtab-labels", "k-ca8b22"),
            ("team", "edge"),
            ("billing", "theirs"),
        ]);
        let mark = Mark {
            owner: owner(),
            retention: Retention::Policy,
        };
        let (user, foreign) = split_labels(&stored);
        assert_eq!(of_labels(&stored), Marking::from(mark.clone()));
        assert_eq!(user, labels(&[("team", "edge")]));
        assert_eq!(join_labels(&user, &foreign, Some(&mark)), stored);
    }

    #[test]
    fn format_1_of_descriptions_is_read_and_written() {
        let stored = "my [trimtab] text [trimtab1:63bb647e76dc9d3c:abc123] shop/web";
        let read = Description::parse(stored);
        assert_eq!(read.text, "my [trimtab] text");
        assert_eq!(read.overruled_name, Some("abc123"));
        assert_eq!(read.marking_in(&owner().cluster).owner(), Some(&owner()));
        assert_eq!(read.marking_in(&"other".parse().unwrap()).owner(), None);
        assert_eq!(
            marked_description(read.text, &owner(), read.overruled_name),
            stored
        );
    }

    #[test]
    fn the_longest_description_has_room_for_the_mark() {
        let stored = marked_description(&"x".repeat(DESCRIPTION_ROOM), &owner(), Some("abc123"));
        assert_eq!(stored.len(), LONGEST_DESCRIPTION);
        let marking = Description::parse(&stored).marking;
        assert_eq!(marking.digest(), Some(owner().digest()));
    }

    #[test]
    fn a_later_format_is_not_taken_for_no_mark() {
        let later = labels(&[("trimtab-format", "v2")]);
        assert_eq!(of_labels(&later), Marking::Unreadable);
        let later = Description::parse("[trimtab2:x]");
        assert_eq!(later.marking, Marking::Unreadable);
    }
}
