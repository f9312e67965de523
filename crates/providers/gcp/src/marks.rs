//! Ownership marks, stored format 1.
//!
//! Every resource is created with the mark as a key of the JSON in its description. Addresses and
//! forwarding rules cannot change their description, so a label, where there is one, overrides it.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trimtab_core::text::quoted;
use trimtab_core::{ClusterId, Digest, Mark, Marking, Retention};

pub(crate) use crate::api::compute::Labels;
use crate::api::compute::OtherFields;
use crate::names::variant;

const FORMAT: u32 = 1;
const KEY: &str = "trimtab.dev/mark";
/// In a firewall rule's description: the target tags that are ours.
const TAGS: &str = "trimtab.dev/node-tags";
/// In a backend service's description: the optional fields that the Service has set.
const FIELDS: &str = "trimtab.dev/fields";
/// Holds the text that a person has written.
const NOTE: &str = "note";
const LABEL: &str = "trimtab-mark";
const RELEASED: &str = "released";
/// Short digests of the keys that came from `trimtab.dev/labels`, to tell them from others' labels.
const USER_KEYS: &str = "trimtab-labels";
const LONGEST_LABEL: usize = 63;
const DIGEST_LENGTH: usize = 5;
const MOST_LABELS: usize = LONGEST_LABEL / DIGEST_LENGTH;

#[derive(Deserialize, Serialize)]
struct StoredMark {
    format: u32,
    #[serde(flatten)]
    holder: Holder,
}

#[derive(Deserialize, Serialize)]
#[serde(untagged)]
enum Holder {
    Object(Mark),
    Cluster { cluster: ClusterId, shared: bool },
}

/// A resource's description as a JSON object, in which others may have keys too.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Description(OtherFields);

impl Description {
    /// Plain text is kept under the key `note`.
    pub(crate) fn parse(text: &str) -> Self {
        let mut description = Self::default();
        match serde_json::from_str(text) {
            Ok(keys) => description.0 = keys,
            Err(_) if text.is_empty() => {}
            Err(_) => description.set(NOTE, text),
        }
        description
    }

    /// The text under someone else's key.
    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.as_str()
    }

    pub(crate) fn note(&self) -> Option<&str> {
        self.get(NOTE)
    }

    pub(crate) fn with_note(mut self, note: &str) -> Self {
        self.set(NOTE, note);
        self
    }

    /// The text to store, which is plain again once nothing but a note is left.
    pub(crate) fn text(self) -> String {
        match (self.0.len(), self.note()) {
            (0, _) => String::new(),
            (1, Some(note)) if !note.trim_start().starts_with('{') => note.to_owned(),
            _ => self.into(),
        }
    }

    /// The same with this mark, or with none. What else it says stays.
    pub(crate) fn marked(self, mark: Option<&Mark>) -> Self {
        self.held_by(mark.cloned().map(Holder::Object))
    }

    /// The same, marked for all objects of a cluster.
    pub(crate) fn shared(self, cluster: &ClusterId) -> Self {
        self.held_by(Some(Holder::Cluster {
            cluster: cluster.clone(),
            shared: true,
        }))
    }

    /// Records which of a firewall rule's target tags are ours.
    pub(crate) fn with_own_tags(mut self, tags: &[String]) -> Self {
        if !tags.is_empty() {
            self.set(TAGS, tags);
        }
        self
    }

    /// `None` if the description does not say, and then all tags count as ours.
    pub(crate) fn own_tags(&self) -> Option<Vec<String>> {
        Vec::deserialize(self.0.get(TAGS)?).ok()
    }

    /// Records which optional fields of a backend service are ours.
    pub(crate) fn with_own_fields(mut self, fields: &[&str]) -> Self {
        if !fields.is_empty() {
            self.set(FIELDS, fields);
        }
        self
    }

    pub(crate) fn has_own_field(&self, field: &str) -> bool {
        let fields = self.0.get(FIELDS).and_then(Value::as_array);
        fields.is_some_and(|fields| fields.iter().any(|own| own == field))
    }

    fn held_by(mut self, holder: Option<Holder>) -> Self {
        self.0.remove(KEY);
        self.0.remove(TAGS);
        self.0.remove(FIELDS);
        if let Some(holder) = holder {
            let format = FORMAT;
            self.set(KEY, StoredMark { format, holder });
        }
        self
    }

    fn set(&mut self, key: &str, value: impl Serialize) {
        self.0.insert(key.to_owned(), json!(value));
    }

    fn marking(&self) -> Marking {
        let Some(stored) = self.0.get(KEY).filter(|stored| !stored.is_null()) else {
            return Marking::Unmarked;
        };
        let stored = StoredMark::deserialize(stored).ok();
        let stored = stored.filter(|stored| stored.format == FORMAT);
        match stored.map(|stored| stored.holder) {
            Some(Holder::Object(mark)) => mark.into(),
            Some(Holder::Cluster { cluster, shared }) if shared => Marking::Shared(cluster),
            _ => Marking::Unreadable,
        }
    }
}

impl From<Description> for String {
    fn from(description: Description) -> Self {
        Value::Object(description.0).to_string()
    }
}

/// Whose a resource is.
pub(crate) fn read(description: &Description, labels: &Labels) -> Marking {
    let described = description.marking();
    let Some(label) = labels.get(LABEL) else {
        return described;
    };
    if label == RELEASED {
        return Marking::Unmarked;
    }
    let Some((digest, retention)) = parse_label(label) else {
        return Marking::Unreadable;
    };
    let owner = described.owner().filter(|owner| owner.digest() == digest);
    Marking::Object {
        digest,
        owner: owner.cloned(),
        retention,
    }
}

fn parse_label(label: &str) -> Option<(Digest, Retention)> {
    let (digest, word) = label.strip_prefix("v1-")?.split_once('-')?;
    let retention = [Retention::None, Retention::Policy, Retention::Pinned]
        .into_iter()
        .find(|retention| retention_word(*retention) == word)?;
    Some((Digest::parse(digest)?, retention))
}

fn retention_word(retention: Retention) -> &'static str {
    match retention {
        Retention::None => "none",
        Retention::Policy => "policy",
        Retention::Pinned => "pinned",
    }
}

fn is_users(labels: &Labels, key: &str) -> bool {
    let digests = labels.get(USER_KEYS).map_or(&[][..], String::as_bytes);
    digests
        .chunks(DIGEST_LENGTH)
        .any(|digest| digest == variant(key).as_bytes())
}

/// The labels that came from `trimtab.dev/labels`.
pub(crate) fn user_labels(labels: &Labels) -> Labels {
    let mut user = labels.clone();
    user.retain(|key, _| is_users(labels, key));
    user
}

/// `old` with these user labels, and with a mark if `description` does not have that one already.
pub(crate) fn labels(
    old: &Labels,
    user: &Labels,
    description: &Description,
    mark: Option<&Mark>,
) -> Labels {
    let mut labels = old.clone();
    labels.retain(|key, _| key != LABEL && key != USER_KEYS && !is_users(old, key));
    labels.extend(user.clone());
    if mark.is_some() && !user.is_empty() {
        let digests = user.keys().map(|key| variant(key)).collect();
        labels.insert(USER_KEYS.to_owned(), digests);
    }
    if description.marking() != mark.cloned().map_or(Marking::Unmarked, Marking::from) {
        labels.insert(LABEL.to_owned(), label(mark));
    }
    labels
}

fn label(mark: Option<&Mark>) -> String {
    let Some(mark) = mark else {
        return RELEASED.to_owned();
    };
    let retention = retention_word(mark.retention);
    format!("v1-{}-{retention}", mark.owner.digest())
}

/// What the API, or the mark, would not take.
pub(crate) fn label_faults(labels: &Labels) -> Vec<String> {
    let count = labels.len();
    if count > MOST_LABELS {
        return vec![format!(
            "{count} labels are too many: use at most {MOST_LABELS}"
        )];
    }
    let mut faults = Vec::new();
    for (key, value) in labels {
        let starts_well =
            key.starts_with(|c: char| c.is_ascii_lowercase()) && !key.starts_with("trimtab-");
        if !(starts_well && fits_a_label(key) && fits_a_label(value)) {
            let label = quoted(&format!("{key}={value}"));
            faults.push(format!(
                "{label} is not allowed: use at most {LONGEST_LABEL} lower-case letters, digits, \
                 - and _, and start the key with a letter but not with trimtab-"
            ));
        }
    }
    faults
}

fn fits_a_label(text: &str) -> bool {
    let is_allowed = |c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '_');
    text.len() <= LONGEST_LABEL && text.chars().all(is_allowed)
}

#[cfg(test)]
mod tests {
    use trimtab_core::{ObjectName, Owner};

    use super::*;

    const STORED: &str = r#"{"note":"theirs","trimtab.dev/mark":
        {"cluster":"prod","format":1,"name":"web","namespace":"shop","retention":"none"}}"#;
    const SHARED: &str = r#"{"trimtab.dev/mark":{"cluster":"prod","format":1,"shared":true}}"#;

    fn mark(retention: Retention) -> Mark {
        let owner = Owner::from_stored("prod".parse().unwrap(), ObjectName::new("shop", "web"));
        Mark { owner, retention }
    }

    #[test]
    fn format_1_is_read_and_written() {
        let stored = Description::parse(STORED);
        let plain = mark(Retention::None);
        assert_eq!(Description::parse("theirs").marked(Some(&plain)), stored);
        assert_eq!(read(&stored, &Labels::new()), plain.into());

        let retained = mark(Retention::Policy);
        let none = Labels::new();
        let label = Labels::from([("trimtab-mark".into(), "v1-63bb647e76dc9d3c-policy".into())]);
        assert_eq!(labels(&none, &none, &stored, Some(&retained)), label);
        assert_eq!(read(&stored, &label), retained.into());

        let released = labels(&label, &none, &stored, None);
        assert_eq!(read(&stored, &released), Marking::Unmarked);
    }

    #[test]
    fn a_shared_mark_names_only_the_cluster() {
        let cluster = "prod".parse().unwrap();
        let stored = Description::parse(SHARED);
        assert_eq!(Description::default().shared(&cluster), stored);
        assert_eq!(read(&stored, &Labels::new()), Marking::Shared(cluster));
    }

    #[test]
    fn a_later_format_is_not_taken_for_no_mark() {
        let later = Description::parse(&STORED.replace(r#""format":1"#, r#""format":2"#));
        assert_eq!(read(&later, &Labels::new()), Marking::Unreadable);
    }
}
