//! What trimtab must remember about an object across restarts.
//!
//! A Service's status has no field for that but its conditions, so the record is the JSON in a
//! condition of its own. Unlike an annotation, the status survives `kubectl replace`, and the
//! object's users cannot write it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde::{Deserialize, Serialize};

use crate::k8s::condition::{ConditionStatus, condition};
use crate::model::identity::{ClusterId, Digest};
use crate::model::problem::Problem;

/// The reason of the condition, which gives the version of the JSON in its message.
const FORMAT: &str = "Format2";
/// How long a change that the cloud has refused is held, since each new attempt cuts traffic again.
const HOLD_AFTER_REFUSAL: Duration = Duration::from_hours(1);
/// How long a change is held after errors that may pass, for each round of them in turn.
const HOLDS_AFTER_ERRORS: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_mins(1))
    .with_max_delay(HOLD_AFTER_REFUSAL)
    .without_max_times();

/// The stored state of one object under one reconciler.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// The controller that serves the object, where several could.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) controller: Option<ControllerId>,
    /// The cluster ID in the marks of its resources. It is set before the first write to the cloud.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<ClusterId>,
    /// The request that the other conditions describe.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) request: Option<Digest>,
    /// The [leads](crate::Resource::leads) to every resource that may exist.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub leads: BTreeSet<String>,
    /// The last request that the cloud matched, which a rollback goes back to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) applied: Option<AppliedRequest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) hold: Option<Hold>,
    /// Format 1, which stored no record, has served the object. This stands until `cluster` is set.
    #[serde(rename = "inferred", skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_inferred: bool,
}

/// Tells trimtab's controllers apart.
/// They all use one finalizer, and a change of type wipes the class.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ControllerId {
    pub(crate) cloud: String,
    /// `None` for a Service without a class.
    pub(crate) class: Option<String>,
}

/// The parts of a request that a rollback puts back.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct AppliedRequest {
    /// In the form `TCP/80`.
    pub(crate) ports: Vec<String>,
    /// The annotations that its user had written.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) given: BTreeMap<String, String>,
}

/// Keeps a change that was rolled back from cutting traffic again and again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Hold {
    /// It applies only while the object asks for this.
    pub(crate) request: Digest,
    /// What the cloud said.
    pub(crate) failure: String,
    /// When the change is tried again, in seconds since 1970. Without this, only an edit ends it.
    pub(crate) until: Option<i64>,
    /// How many holds this request has had before.
    pub(crate) round: u32,
}

impl Record {
    /// Whether trimtab may have written to the cloud for the object.
    pub fn was_served(&self) -> bool {
        self.cluster.is_some() || self.is_inferred
    }

    /// A record that cannot be read counts as another controller's, so nothing is torn down on it.
    pub fn from_condition(condition: &Condition) -> Self {
        let record = serde_json::from_str(&condition.message).ok();
        record
            .filter(|_| condition.reason == FORMAT)
            .unwrap_or_else(|| Self {
                controller: Some(ControllerId::default()),
                ..Self::default()
            })
    }

    pub(super) fn to_condition(&self, kind: &str) -> Condition {
        Condition {
            // JSON must not be cut short, and the server sets no limit for Services.
            message: serde_json::to_string(self).unwrap_or_default(),
            ..condition(kind, ConditionStatus::True, FORMAT, "")
        }
    }

    /// The hold, if it applies to this request now.
    pub(crate) fn active_hold(&self, request: Digest) -> Option<&Hold> {
        let hold = self.hold.as_ref().filter(|hold| hold.request == request)?;
        (hold.remaining() != Some(Duration::ZERO)).then_some(hold)
    }

    pub(super) fn start_hold(&mut self, request: Digest, failure: String, is_refusal: bool) {
        let earlier = self.hold.as_ref().filter(|hold| hold.request == request);
        let round = earlier.map_or(0, |hold| hold.round.saturating_add(1));
        let length = if is_refusal {
            HOLD_AFTER_REFUSAL
        } else {
            let mut lengths = HOLDS_AFTER_ERRORS.build();
            lengths.nth(round as usize).unwrap_or(HOLD_AFTER_REFUSAL)
        };
        let until = Timestamp::now().checked_add(length).ok();
        self.hold = Some(Hold {
            request,
            failure,
            until: until.map(Timestamp::as_second),
            round,
        });
    }
}

impl Hold {
    fn end(&self) -> Option<Timestamp> {
        Timestamp::from_second(self.until?).ok()
    }

    /// Returns `None` for a hold that only an edit ends.
    pub(super) fn remaining(&self) -> Option<Duration> {
        let remaining = self.end()?.duration_since(Timestamp::now());
        Some(remaining.try_into().unwrap_or_default())
    }

    pub(super) fn problem(&self) -> Problem {
        let or_later = self.end().map(|end| format!(", or at {end}"));
        Problem::cloud(format!(
            "{}; the change is rolled back, and is tried again after the next edit{}",
            self.failure,
            or_later.unwrap_or_default()
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn minutes_held(record: &mut Record, request: &str, is_refusal: bool) -> u64 {
        let request = Digest::of(request);
        record.start_hold(request, "no".to_owned(), is_refusal);
        let remaining = record.active_hold(request).unwrap().remaining().unwrap();
        remaining.as_secs().div_ceil(60)
    }

    #[test]
    fn holds_after_passing_errors_double_until_the_request_changes() {
        let mut record = Record::default();
        let lengths = [(); 8].map(|()| minutes_held(&mut record, "first", false));
        assert_eq!(lengths, [1, 2, 4, 8, 16, 32, 60, 60]);
        assert!(record.active_hold(Digest::of("second")).is_none());
        assert_eq!(minutes_held(&mut record, "second", false), 1);
        assert_eq!(minutes_held(&mut record, "third", true), 60);
    }

    #[test]
    fn format_2_is_read_and_written() {
        let stored = concat!(
            r#"{"controller":{"cloud":"mock","class":null},"cluster":"prod","#,
            r#""request":"ba7816bf8f01cfea","leads":["a"],"#,
            r#""applied":{"ports":["TCP/80"],"given":{"k":"v"}},"#,
            r#""hold":{"request":"ba7816bf8f01cfea","failure":"no","until":1,"round":0}}"#,
        );
        let stored = condition("Record", ConditionStatus::True, "Format2", stored);
        let record = Record::from_condition(&stored);
        assert_eq!(record.to_condition("Record").message, stored.message);
        assert!(record.was_served());
        assert!(record.active_hold(Digest::of("abc")).is_none());
    }

    #[test]
    fn a_later_format_is_not_taken_for_no_record() {
        let later = condition("Record", ConditionStatus::True, "Format3", "{}");
        assert!(Record::from_condition(&later).controller.is_some());
    }
}
