//! Ownership marks, stored format 1.
//!
//! Every resource is created with the mark as a key of the JSON in its description. Addresses and
//! forwarding rules cannot change their description, so a label, where there is one, overrides it.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use trimtab_core::text::quoted;
use trimtab_core::{ClusterId, Digest, Mark, Owner, Retention};

use crate::names::variant;

pub(crate) type Labels = BTreeMap<String, String>;

const KEY: &str = "trimtab.dev/mark";
/// In a firewall rule's description: the target tags that are ours.
const TAGS: &str = "trimtab.dev/node-tags";
const LABEL: &str = "trimtab-mark";
const RELEASED: &str = "released";
/// Short digests of the keys that came from `trimtab.dev/labels`, to tell them from others' labels.
const USER_KEYS: &str = "trimtab-labels";
const LONGEST_LABEL: usize = 63;
const DIGEST_LENGTH: usize = 5;
const MOST_LABELS: usize = LONGEST_LABEL / DIGEST_LENGTH;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Marking {
    Unmarked,
    /// A label has room only for the owner's digest.
    Service {
        digest: Digest,
        owner: Option<Owner>,
        retention: Retention,
    },
    Shared(ClusterId),
    /// By a later release, or damaged. It is nobody's to adopt.
    Unreadable,
}

impl Marking {
    pub(crate) fn read(description: &Value, labels: &Labels) -> Self {
        let described = Self::of_description(&description[KEY]);
        let Some(label) = labels.get(LABEL) else {
            return described;
        };
        let owner = described.owner().cloned();
        let read = || {
            let (digest, retention) = label.strip_prefix("v1-")?.split_once('-')?;
            let (digest, retention) = (
                Digest::parse(digest)?,
                Retention::deserialize(&json!(retention)).ok()?,
            );
            Some(Self::Service {
                digest,
                retention,
                owner: owner.filter(|owner| owner.digest() == digest),
            })
        };
        if label == RELEASED {
            Self::Unmarked
        } else {
            read().unwrap_or(Self::Unreadable)
        }
    }

    fn of_description(mark: &Value) -> Self {
        let read = || {
            if mark["shared"] == true {
                return mark["cluster"].as_str()?.parse().ok().map(Self::Shared);
            }
            let Mark { owner, retention } = Mark::deserialize(mark).ok()?;
            Some(Self::Service {
                digest: owner.digest(),
                owner: Some(owner),
                retention,
            })
        };
        match mark {
            Value::Null => Self::Unmarked,
            _ => read()
                .filter(|_| mark["format"] == 1)
                .unwrap_or(Self::Unreadable),
        }
    }

    pub(crate) fn owner(&self) -> Option<&Owner> {
        if let Self::Service { owner, .. } = self {
            owner.as_ref()
        } else {
            None
        }
    }
}

/// A description as a JSON object. Plain text is kept under the key `note`.
pub(crate) fn parse_description(text: &str) -> Value {
    let plain = || Map::from_iter((!text.is_empty()).then(|| ("note".to_owned(), json!(text))));
    Value::Object(serde_json::from_str(text).unwrap_or_else(|_| plain()))
}

/// `old` with the mark, or without. What else it says stays.
pub(crate) fn description(
    old: &str,
    mark: Option<&Mark>,
    is_shared: bool,
    tags: &[String],
) -> String {
    let mut description = parse_description(old);
    if let Some(keys) = description.as_object_mut() {
        keys.retain(|key, _| key != KEY && key != TAGS);
    }
    if let Some(mark) = mark {
        description[KEY] = if is_shared {
            json!({"cluster": mark.owner.cluster, "shared": true})
        } else {
            json!(mark)
        };
        description[KEY]["format"] = json!(1);
        if !tags.is_empty() {
            description[TAGS] = json!(tags);
        }
    }
    description.to_string()
}

/// `None` if the description does not say, and then all tags count as ours.
pub(crate) fn own_tags(description: &Value) -> Option<Vec<String>> {
    Vec::deserialize(description.get(TAGS)?).ok()
}

fn is_users(labels: &Labels, key: &str) -> bool {
    let digests = labels.get(USER_KEYS).map_or(&[][..], String::as_bytes);
    digests
        .chunks(DIGEST_LENGTH)
        .any(|digest| digest == variant(key).as_bytes())
}

/// The labels that came from `trimtab.dev/labels`.
pub(crate) fn user_labels(labels: &Labels) -> Labels {
    labels
        .clone()
        .into_iter()
        .filter(|(key, _)| is_users(labels, key))
        .collect()
}

/// `old` with these user labels, and with a mark if `description` does not have that one already.
pub(crate) fn labels(
    old: &Labels,
    user: &Labels,
    description: &Value,
    mark: Option<&Mark>,
) -> Labels {
    let mut labels = old.clone();
    labels.retain(|key, _| key != LABEL && key != USER_KEYS && !is_users(old, key));
    labels.extend(user.clone());
    if mark.is_some() && !user.is_empty() {
        labels.insert(
            USER_KEYS.to_owned(),
            user.keys().map(|key| variant(key)).collect(),
        );
    }
    let label = match (mark, Marking::of_description(&description[KEY])) {
        (None, Marking::Unmarked) => None,
        (None, _) => Some(RELEASED.to_owned()),
        (
            Some(mark),
            Marking::Service {
                digest, retention, ..
            },
        ) if (digest, retention) == (mark.owner.digest(), mark.retention) => None,
        (Some(mark), _) => Some(format!(
            "v1-{}-{}",
            mark.owner.digest(),
            json!(mark.retention).as_str().unwrap_or_default()
        )),
    };
    labels.extend(label.map(|label| (LABEL.to_owned(), label)));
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
    let is_plain = |text: &str| {
        text.len() <= LONGEST_LABEL
            && text
                .chars()
                .all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '_'))
    };
    let is_good = |key: &str, value: &str| {
        is_plain(key)
            && is_plain(value)
            && key.starts_with(|c: char| c.is_ascii_lowercase())
            && !key.starts_with("trimtab-")
    };
    let fault = |(key, value)| {
        format!(
            "{} is not allowed: use at most {LONGEST_LABEL} lower-case letters, digits, - and _, and start the key with a letter but not with trimtab-",
            quoted(&format!("{key}={value}"))
        )
    };
    labels
        .iter()
        .filter(|(key, value)| !is_good(key, value))
        .map(fault)
        .collect()
}

#[cfg(test)]
mod tests {
    use trimtab_core::ObjectName;

    use super::*;

    const STORED: &str = r#"{"note":"theirs","trimtab.dev/mark":{"cluster":"prod","format":1,"name":"web","namespace":"shop","retention":"none"}}"#;

    fn mark(retention: Retention) -> Mark {
        let service = ObjectName {
            namespace: "shop".into(),
            name: "web".into(),
        };
        Mark {
            owner: Owner {
                cluster: "prod".parse().unwrap(),
                object: service,
            },
            retention,
        }
    }

    fn marking(retention: Retention) -> Marking {
        let Mark { owner, retention } = mark(retention);
        Marking::Service {
            digest: owner.digest(),
            owner: Some(owner),
            retention,
        }
    }

    #[test]
    fn format_1_is_read_and_written() {
        let stored = parse_description(STORED);
        assert_eq!(
            parse_description(&description(
                "theirs",
                Some(&mark(Retention::None)),
                false,
                &[]
            )),
            stored
        );
        assert_eq!(
            Marking::read(&stored, &Labels::new()),
            marking(Retention::None)
        );

        let label = Labels::from([("trimtab-mark".into(), "v1-63bb647e76dc9d3c-policy".into())]);
        assert_eq!(
            labels(
                &Labels::new(),
                &Labels::new(),
                &stored,
                Some(&mark(Retention::Policy))
            ),
            label
        );
        assert_eq!(Marking::read(&stored, &label), marking(Retention::Policy));
        assert_eq!(
            Marking::read(&stored, &labels(&label, &Labels::new(), &stored, None)),
            Marking::Unmarked
        );
    }

    #[test]
    fn a_later_format_is_not_taken_for_no_mark() {
        let later = parse_description(&STORED.replace(r#""format":1"#, r#""format":2"#));
        assert_eq!(Marking::read(&later, &Labels::new()), Marking::Unreadable);
    }
}
