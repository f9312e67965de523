//! A call can fail at once or inside its operation, in two shapes. Both become one [`Refusal`].

use std::time::Duration;

use serde_json::Value;
use trimtab_core::cloud::{CloudError, ErrorKind};

use super::json::{items, number, text};

#[derive(Debug)]
pub(crate) struct Refusal {
    pub(crate) cause: Cause,
    pub(crate) error: CloudError,
}

/// The refusals that a write answers in a way of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    AlreadyExists,
    InUse,
    StaleFingerprint,
    Other,
}

impl From<CloudError> for Refusal {
    fn from(error: CloudError) -> Self {
        Self {
            cause: Cause::Other,
            error,
        }
    }
}

impl From<Refusal> for CloudError {
    fn from(refusal: Refusal) -> Self {
        refusal.error
    }
}

pub(super) fn of_reply(
    operation: &str,
    status: u16,
    retry_after: Option<Duration>,
    body: &str,
) -> Refusal {
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    let message = json["error"]["message"]
        .as_str()
        .map_or_else(|| body.chars().take(200).collect(), str::to_owned);
    let refusal = classify(
        operation,
        status,
        text(&json["error"]["errors"][0]["reason"]),
        &message,
        retry_after,
    );
    match status {
        408 | 500.. => CloudError::new(ErrorKind::Uncertain, refusal.error.to_string()).into(),
        _ => refusal,
    }
}

/// `None` if the finished operation has succeeded.
pub(super) fn of_operation(name: &str, operation: &Value) -> Option<Refusal> {
    let first = items(&operation["error"]["errors"]).next()?;
    Some(classify(
        name,
        number(&operation["httpErrorStatusCode"]),
        text(&first["code"]),
        text(&first["message"]),
        None,
    ))
}

/// `reason` is `lowerCamel` in a reply and `UPPER_SNAKE` in an operation.
fn classify(
    operation: &str,
    status: u16,
    reason: &str,
    message: &str,
    retry_after: Option<Duration>,
) -> Refusal {
    let reason = reason.replace('_', "").to_lowercase();
    let (kind, cause, advice) = match (status, reason.as_str()) {
        (429, _) => (ErrorKind::Throttled { retry_after }, Cause::Other, ""),
        (_, reason) if reason.contains("ratelimit") || reason.contains("rateexceeded") => {
            (ErrorKind::Throttled { retry_after }, Cause::Other, "")
        }
        (_, "quotaexceeded") => (
            ErrorKind::Quota,
            Cause::Other,
            ": the quota is used up, so raise it or free some",
        ),
        (_, "resourcenotready") => (ErrorKind::Busy, Cause::Other, ""),
        (_, "resourceinusebyanotherresource") => (ErrorKind::Rejected, Cause::InUse, ""),
        (_, "alreadyexists" | "resourcealreadyexists") => {
            (ErrorKind::Rejected, Cause::AlreadyExists, "")
        }
        (412, _) if message.contains("Constraint") => (
            ErrorKind::Rejected,
            Cause::Other,
            ": an organisation policy forbids this",
        ),
        (412, _) if message.to_lowercase().contains("fingerprint") => {
            (ErrorKind::Rejected, Cause::StaleFingerprint, "")
        }
        (401 | 403, _) => (
            ErrorKind::Denied,
            Cause::Other,
            ": check the credentials and their IAM role",
        ),
        (404, _) => (ErrorKind::NotFound, Cause::Other, ""),
        (400..500, _) => (ErrorKind::Rejected, Cause::Other, ""),
        _ => (ErrorKind::Unavailable, Cause::Other, ""),
    };
    Refusal {
        cause,
        error: CloudError::new(
            kind,
            format!(
                "{operation}: {status} {}{advice}",
                message.trim_end_matches('.')
            ),
        ),
    }
}
