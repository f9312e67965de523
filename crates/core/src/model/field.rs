//! The values of a resource that trimtab manages, in a form that the planner can compare.

use std::collections::BTreeSet;
use std::fmt;

use crate::text::{listed, quoted};

/// A longer list of members is cut, and the rest is counted.
const MEMBERS_SHOWN: usize = 5;

/// What it takes to change a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// An update of backend membership. That is routine, so the object stays ready meanwhile.
    Backends,
    /// An update.
    InPlace,
    /// An update during which connections can fail. The plan marks it.
    Disruptive,
    /// An update that the cloud refuses while any other resource holds this one.
    WhileUnused,
    /// A new resource.
    Replace,
}

/// A managed value, normalised so that equal values mean that there is nothing to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub(crate) name: &'static str,
    pub(crate) value: FieldValue,
    pub(crate) change: Change,
}

impl Field {
    /// A field with one value.
    pub fn new(name: &'static str, value: impl ToString, change: Change) -> Self {
        Self::output(name, Some(value), change)
    }

    /// A field that holds another resource's output, which is `None` until that resource exists.
    pub fn output(name: &'static str, value: Option<impl ToString>, change: Change) -> Self {
        let value = match value {
            Some(value) => FieldValue::Scalar(value.to_string()),
            None => FieldValue::Unknown,
        };
        Self {
            name,
            value,
            change,
        }
    }

    /// A field with any number of members, whose order does not matter.
    pub fn set(
        name: &'static str,
        members: impl IntoIterator<Item = impl ToString>,
        change: Change,
    ) -> Self {
        let members = members.into_iter().map(|member| member.to_string());
        let value = FieldValue::Set(members.collect());
        Self {
            name,
            value,
            change,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum FieldValue {
    /// The value is known only once an earlier step has run.
    Unknown,
    Scalar(String),
    Set(BTreeSet<String>),
}

impl FieldValue {
    pub(crate) fn text(&self) -> Option<String> {
        match self {
            Self::Unknown => None,
            Self::Scalar(text) => Some(text.clone()),
            Self::Set(members) => Some(listed(members)),
        }
    }
}

/// A field whose value is not as desired.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Difference {
    pub(crate) field: &'static str,
    pub(crate) old: FieldValue,
    pub(crate) new: FieldValue,
    pub(crate) change: Change,
}

/// The members that a set gains and loses.
#[derive(Debug, Default)]
pub(crate) struct MemberChanges {
    pub(crate) added: Vec<String>,
    pub(crate) removed: Vec<String>,
}

impl Difference {
    /// Matches fields by name. A field that is not desired is not managed, and is left as it is.
    pub(crate) fn between(observed: &[Field], desired: Vec<Field>) -> Vec<Self> {
        let mut differences = Vec::new();
        for field in desired {
            let old = observed
                .iter()
                .find(|old| old.name == field.name)
                .map_or(&FieldValue::Unknown, |old| &old.value);
            if *old != field.value {
                differences.push(Self {
                    field: field.name,
                    old: old.clone(),
                    new: field.value,
                    change: field.change,
                });
            }
        }
        differences
    }

    /// Returns `None` unless the field is a set.
    pub(crate) fn member_changes(&self) -> Option<MemberChanges> {
        let (FieldValue::Set(old), FieldValue::Set(new)) = (&self.old, &self.new) else {
            return None;
        };
        Some(MemberChanges {
            added: new.difference(old).cloned().collect(),
            removed: old.difference(new).cloned().collect(),
        })
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.field)?;
        if let Some(changes) = self.member_changes() {
            write!(f, "{changes}")?;
        } else {
            let old = self.old.text().as_deref().map(quoted);
            let new = self.new.text().as_deref().map(quoted);
            let old = old.as_deref().unwrap_or("nothing");
            let new = new.as_deref().unwrap_or("known after apply");
            write!(f, "{old} → {new}")?;
        }
        if self.change == Change::Replace {
            f.write_str(", forces it")?;
        }
        Ok(())
    }
}

impl fmt::Display for MemberChanges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = Vec::new();
        for (sign, members) in [('+', &self.added), ('-', &self.removed)] {
            for member in members.iter().take(MEMBERS_SHOWN) {
                parts.push(format!("{sign}{}", quoted(member)));
            }
            if members.len() > MEMBERS_SHOWN {
                parts.push(format!("{sign}{} more", members.len() - MEMBERS_SHOWN));
            }
        }
        f.write_str(&parts.join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn differences(observed: &[Field], desired: Vec<Field>) -> Vec<String> {
        let all = Difference::between(observed, desired);
        all.iter().map(Difference::to_string).collect()
    }

    #[test]
    fn fields_match_by_name_and_only_the_desired_ones_count() {
        let field = |name, value| Field::new(name, value, Change::InPlace);
        let observed = [field("unmanaged", 0), field("b", 2), field("a", 1)];
        let desired = vec![field("a", 1), field("b", 3)];
        assert_eq!(differences(&observed, desired), [r#"b: "2" → "3""#]);
    }

    #[test]
    fn a_set_shows_what_it_gains_and_loses() {
        let targets = |hosts: std::ops::Range<u8>| {
            let targets = hosts.map(|host| format!("10.0.0.{host}:80"));
            Field::set("targets", targets, Change::Backends)
        };
        assert_eq!(
            differences(&[targets(10..20)], vec![targets(11..21)]),
            [r#"targets: +"10.0.0.20:80" -"10.0.0.10:80""#]
        );
        let many = differences(&[targets(10..20)], vec![targets(10..11)]);
        assert!(many[0].ends_with("-4 more"), "{many:?}");
    }
}
