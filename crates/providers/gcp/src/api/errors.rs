//! A call can fail at once or inside its operation, in two shapes. Both become one [`CloudError`].

use std::time::Duration;

use serde::Deserialize;
use trimtab_core::cloud::{CloudError, ErrorKind, Reply};

const LONGEST_QUOTE: usize = 200;

/// The refusals that a caller answers in a way of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    AlreadyExists,
    /// Another resource refers to the one that was to be deleted.
    InUse,
    /// A fingerprint is stale, or an organisation policy forbids the write.
    ConditionNotMet,
    /// The credentials are good, but their role lacks a permission.
    Forbidden,
}

impl Cause {
    pub(crate) fn of(error: &CloudError) -> Option<Self> {
        match (error.status()?, error.code()?) {
            (_, "alreadyexists" | "resourcealreadyexists") => Some(Self::AlreadyExists),
            (_, "resourceinusebyanotherresource") => Some(Self::InUse),
            (412, _) => Some(Self::ConditionNotMet),
            (403, _) if error.kind() == ErrorKind::Denied => Some(Self::Forbidden),
            _ => None,
        }
    }
}

#[derive(Deserialize)]
struct ErrorReply {
    error: ErrorBody,
}

#[derive(Deserialize)]
struct ErrorBody {
    message: String,
    #[serde(default)]
    errors: Vec<ErrorDetail>,
}

#[derive(Deserialize)]
struct ErrorDetail {
    #[serde(default)]
    reason: String,
}

/// A failure as the API states it.
pub(super) struct Failure<'a> {
    pub(super) status: u16,
    /// It is `lowerCamel` in a reply, and `UPPER_SNAKE` in an operation.
    pub(super) code: &'a str,
    pub(super) message: &'a str,
    pub(super) retry_after: Option<Duration>,
}

impl Failure<'_> {
    pub(super) fn of(&self, operation: &str) -> CloudError {
        let code = self.code.replace('_', "").to_lowercase();
        let kind = self.kind(&code);
        let advice = match kind {
            ErrorKind::Quota => ": the quota is used up, so raise it or free some",
            ErrorKind::Denied => ": check the credentials and their IAM role",
            _ => "",
        };
        let status = self.status;
        let message = self.message.trim_end_matches('.');
        CloudError::new(kind, format!("{operation}: {status} {message}{advice}"))
            .with_reply(status, &code)
    }

    fn kind(&self, code: &str) -> ErrorKind {
        let throttled = ErrorKind::Throttled {
            retry_after: self.retry_after,
        };
        match (self.status, code) {
            (429, _) => throttled,
            _ if code.contains("ratelimit") || code.contains("rateexceeded") => throttled,
            (_, "quotaexceeded") => ErrorKind::Quota,
            (_, "resourcenotready") => ErrorKind::Busy,
            (401 | 403, _) => ErrorKind::Denied,
            (404, _) => ErrorKind::NotFound,
            (400..500, _) => ErrorKind::Rejected,
            _ => ErrorKind::Unavailable,
        }
    }
}

pub(super) fn of_reply(operation: &str, reply: &Reply) -> CloudError {
    let body = match serde_json::from_str::<ErrorReply>(&reply.body) {
        Ok(reply) => reply.error,
        Err(_) => ErrorBody {
            message: reply.body.chars().take(LONGEST_QUOTE).collect(),
            errors: Vec::new(),
        },
    };
    let failure = Failure {
        status: reply.status,
        code: body.errors.first().map_or("", |detail| &detail.reason),
        message: &body.message,
        retry_after: reply.retry_after,
    };
    match reply.status {
        408 | 500.. => failure.of(operation).with_kind(ErrorKind::Uncertain),
        _ => failure.of(operation),
    }
}
