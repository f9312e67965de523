//! Ownership marks: labels on an NLB, and a suffix on a listener's description. Stored format 1.

use std::collections::BTreeMap;

use trimtab_core::text::quoted;
use trimtab_core::{ClusterId, Digest, Mark, ObjectName, Owner, Retention};

pub(crate) type Labels = BTreeMap<String, String>;

const PREFIX: &str = "trimtab-";
const FORMAT: &str = "trimtab-format";
// Values start with a letter and a hyphen, since a label may not start with a digit.
const CLUSTER: &str = "trimtab-cluster";
const NAMESPACE: &str = "trimtab-namespace";
const SERVICE: &str = "trimtab-service";
const RETAIN: &str = "trimtab-retain";
/// Short digests of the keys that came from `trimtab.dev/labels`, to tell them from others' labels.
const USER_KEYS: &str = "trimtab-labels";

const LONGEST_LABEL: usize = 128;
const SHORT_DIGEST: usize = 6;
/// As many digests as fit into one label.
const MOST_LABELS: usize = (LONGEST_LABEL - 1) / (SHORT_DIGEST + 1);

const OPENING: &str = "[trimtab";
const LONGEST_DESCRIPTION: usize = 255;
/// What the longest suffix leaves of a description.
pub(crate) const DESCRIPTION_ROOM: usize =
    LONGEST_DESCRIPTION - " [trimtab1:0123456789abcdef:012345]".len();

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Marking<T> {
    Unmarked,
    By(T),
    /// By a later release, or damaged. It is nobody's to adopt.
    Unreadable,
}

impl<T> Marking<T> {
    pub(crate) fn mark(&self) -> Option<&T> {
        if let Self::By(mark) = self {
            Some(mark)
        } else {
            None
        }
    }
}

pub(crate) fn short_digest(text: &str) -> String {
    Digest::of(text)
        .to_string()
        .chars()
        .take(SHORT_DIGEST)
        .collect()
}

pub(crate) fn of_labels(labels: &Labels) -> Marking<Mark> {
    let value = |key, lead| labels.get(key)?.strip_prefix(lead);
    let mark = || {
        let service = ObjectName {
            namespace: value(NAMESPACE, "n-")?.into(),
            name: value(SERVICE, "s-")?.into(),
        };
        let retention = match labels.get(RETAIN).map(String::as_str) {
            None => Retention::None,
            Some("policy") => Retention::Policy,
            Some(_) => Retention::Pinned,
        };
        Some(Mark {
            owner: Owner {
                cluster: value(CLUSTER, "c-")?.parse().ok()?,
                object: service,
            },
            retention,
        })
    };
    match labels.get(FORMAT).map(String::as_str) {
        None => Marking::Unmarked,
        Some("v1") => mark().map_or(Marking::Unreadable, Marking::By),
        Some(_) => Marking::Unreadable,
    }
}

/// Splits an NLB's labels into those of `trimtab.dev/labels` and those of others.
pub(crate) fn split_labels(labels: &Labels) -> (Labels, Labels) {
    let ours = labels.get(USER_KEYS).map_or("", String::as_str);
    let plain = labels
        .clone()
        .into_iter()
        .filter(|(key, _)| !key.starts_with(PREFIX));
    plain
        .partition(|(key, _)| !ours.is_empty() && ours.split('-').any(|it| it == short_digest(key)))
}

pub(crate) fn join_labels(user: &Labels, foreign: &Labels, mark: Option<&Mark>) -> Labels {
    let mut labels = foreign.clone();
    labels.extend(user.clone());
    let Some(Mark { owner, retention }) = mark else {
        return labels;
    };
    let digests: String = user
        .keys()
        .map(|key| format!("-{}", short_digest(key)))
        .collect();
    let ours = [
        (FORMAT, Some("v1".to_owned())),
        (CLUSTER, Some(format!("c-{}", owner.cluster))),
        (NAMESPACE, Some(format!("n-{}", owner.object.namespace))),
        (SERVICE, Some(format!("s-{}", owner.object.name))),
        (USER_KEYS, (!user.is_empty()).then(|| format!("k{digests}"))),
        (
            RETAIN,
            match retention {
                Retention::None => None,
                Retention::Policy => Some("policy".to_owned()),
                Retention::Pinned => Some("always".to_owned()),
            },
        ),
    ];
    labels.extend(
        ours.into_iter()
            .filter_map(|(key, value)| Some((key.to_owned(), value?))),
    );
    labels
}

/// What the API, or the mark, would not take.
pub(crate) fn label_faults(labels: &Labels) -> Vec<String> {
    if labels.len() > MOST_LABELS {
        return vec![format!(
            "{} labels are too many: use at most {MOST_LABELS}",
            labels.len()
        )];
    }
    let is_allowed = |text: &&String| {
        text.len() <= LONGEST_LABEL
            && text.starts_with(|c: char| !c.is_ascii_digit())
            && text
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "*+!-_?".contains(c))
    };
    let bad = labels.keys().chain(labels.values()).filter(|text| !is_allowed(text)).map(|text| {
        format!(
            "{} is not allowed: use 1 to {LONGEST_LABEL} letters, digits and *+!-_?, and no digit first",
            quoted(text)
        )
    });
    let reserved = labels.keys().filter(|key| key.starts_with(PREFIX));
    bad.chain(reserved.map(|key| {
        format!(
            "{} is reserved: use a key that does not start with {PREFIX}",
            quoted(key)
        )
    }))
    .collect()
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ListenerMark {
    pub(crate) owner: Digest,
    /// The short digest of a name annotation that pointed elsewhere at take-over. Until the
    /// annotation changes, the listener stays where it is.
    pub(crate) overruled_name: Option<String>,
}

/// The user's part of a description, and the mark.
pub(crate) fn split_description(description: &str) -> (&str, Marking<ListenerMark>) {
    let Some((text, suffix)) = description.rsplit_once(OPENING) else {
        return (description.trim(), Marking::Unmarked);
    };
    let mark = || {
        let mut parts = suffix.strip_prefix("1:")?.split_once(']')?.0.split(':');
        let owner = Digest::parse(parts.next()?)?;
        Some(ListenerMark {
            owner,
            overruled_name: parts.next().map(str::to_owned),
        })
    };
    match mark() {
        Some(mark) => (text.trim(), Marking::By(mark)),
        None if suffix.starts_with(|c: char| c.is_ascii_digit()) => {
            (text.trim(), Marking::Unreadable)
        }
        None => (description.trim(), Marking::Unmarked),
    }
}

/// The Service's name follows the mark where there is room, so that `orphans` can tell whose it was.
pub(crate) fn signed(description: String, service: &ObjectName) -> String {
    let signed = format!("{description} {service}");
    if signed.chars().count() <= LONGEST_DESCRIPTION {
        signed
    } else {
        description
    }
}

/// The owner of a listener, if it is signed and of this cluster.
pub(crate) fn signer(description: &str, cluster: &ClusterId) -> Option<Owner> {
    let (namespace, name) = description.rsplit_once("] ")?.1.trim().split_once('/')?;
    let owner = Owner {
        cluster: cluster.clone(),
        object: ObjectName {
            namespace: namespace.into(),
            name: name.into(),
        },
    };
    (split_description(description).1.mark()?.owner == owner.digest()).then_some(owner)
}

pub(crate) fn join_description(text: &str, mark: Option<&ListenerMark>) -> String {
    let Some(ListenerMark {
        owner,
        overruled_name,
    }) = mark
    else {
        return text.to_owned();
    };
    let overruled = overruled_name
        .as_ref()
        .map(|digest| format!(":{digest}"))
        .unwrap_or_default();
    format!("{text} {OPENING}1:{owner}{overruled}]")
        .trim_start()
        .to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owner() -> Owner {
        let service = ObjectName {
            namespace: "shop".into(),
            name: "web".into(),
        };
        Owner {
            cluster: "prod".parse().unwrap(),
            object: service,
        }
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
        assert_eq!(of_labels(&stored), Marking::By(mark.clone()));
        assert_eq!(user, labels(&[("team", "edge")]));
        assert_eq!(join_labels(&user, &foreign, Some(&mark)), stored);
    }

    #[test]
    fn format_1_of_descriptions_is_read_and_written() {
        let stored = "my [trimtab] text [trimtab1:63bb647e76dc9d3c:abc123]";
        let mark = ListenerMark {
            owner: owner().digest(),
            overruled_name: Some("abc123".into()),
        };
        assert_eq!(
            split_description(stored),
            ("my [trimtab] text", Marking::By(mark.clone()))
        );
        assert_eq!(join_description("my [trimtab] text", Some(&mark)), stored);
        assert_eq!(
            join_description(&"x".repeat(DESCRIPTION_ROOM), Some(&mark)).len(),
            255
        );
    }

    #[test]
    fn a_later_format_is_not_taken_for_no_mark() {
        assert_eq!(
            of_labels(&labels(&[("trimtab-format", "v2")])),
            Marking::Unreadable
        );
        assert_eq!(split_description("[trimtab2:x]").1, Marking::Unreadable);
    }
}
