//! Makes conditions, and keeps their times and their length right.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use crate::text::shortened;

/// The API's limit on a message, which the server does not enforce on Services.
pub const LONGEST_MESSAGE: usize = 32_768;

/// The status of a condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConditionStatus {
    /// It holds.
    True,
    /// It does not hold.
    False,
    /// Whether it holds is not known.
    Unknown,
}

impl ConditionStatus {
    /// The API's word for it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::True => "True",
            Self::False => "False",
            Self::Unknown => "Unknown",
        }
    }
}

/// A condition that has come to be just now.
pub fn condition(kind: &str, status: ConditionStatus, reason: &str, message: &str) -> Condition {
    Condition {
        type_: kind.to_owned(),
        status: status.as_str().to_owned(),
        reason: reason.to_owned(),
        message: shortened(message, LONGEST_MESSAGE),
        last_transition_time: Time(Timestamp::now()),
        observed_generation: None,
    }
}

/// Gives `new` the time of the condition before it, unless its status has changed.
pub fn keep_transition_time(mut new: Condition, old: &[Condition]) -> Condition {
    let unchanged = old
        .iter()
        .find(|old| old.type_ == new.type_ && old.status == new.status);
    if let Some(old) = unchanged {
        new.last_transition_time = old.last_transition_time.clone();
    }
    new
}
