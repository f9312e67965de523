use std::time::Duration;

use crate::model::problem::{Problem, Problems};
use crate::text::one_line;

const LONGEST_MESSAGE: usize = 1000;

/// A failed cloud call. The kind decides what happens next; the message is for people.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct CloudError {
    kind: ErrorKind,
    status: Option<u16>,
    code: Option<Box<str>>,
    message: String,
}

/// What a failed call means for the next step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// Refused for its rate. The limiter slows down and sends it again.
    Throttled {
        /// How long the cloud has asked us to wait, if it has said.
        retry_after: Option<Duration>,
    },
    /// Refused because the resource is in the middle of something. The limiter sends it again.
    Busy,
    /// It had no effect, and may work later.
    Unavailable,
    /// It may have taken effect. Nothing is created again before the settling time has passed.
    Uncertain,
    /// The resource does not exist.
    NotFound,
    /// The credentials are wrong or lack a permission.
    Denied,
    /// A quota of the account is used up.
    Quota,
    /// The cloud will not do this as asked.
    Rejected,
}

impl CloudError {
    /// `message` must hold no secret, and nothing that differs each time, such as a request ID.
    pub fn new(kind: ErrorKind, message: impl AsRef<str>) -> Self {
        Self {
            kind,
            status: None,
            code: None,
            message: one_line(message.as_ref(), LONGEST_MESSAGE),
        }
    }

    /// Adds the HTTP status and the API's own error code, for callers that tell refusals apart.
    pub fn with_reply(self, status: u16, code: &str) -> Self {
        Self {
            status: Some(status),
            code: Some(code.into()),
            ..self
        }
    }

    /// The same failure under another kind, for a caller that knows better what it means.
    pub fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// The HTTP status, if the API replied.
    pub fn status(&self) -> Option<u16> {
        self.status
    }

    /// The API's own error code, if it gave one.
    pub fn code(&self) -> Option<&str> {
        self.code.as_deref()
    }

    /// What the failure means for the next step.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

/// `None` for what does not exist.
pub fn optional<T>(result: Result<T, CloudError>) -> Result<Option<T>, CloudError> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

impl ErrorKind {
    pub(crate) fn outcome(self) -> &'static str {
        match self {
            Self::Throttled { .. } => "throttled",
            Self::Busy => "busy",
            Self::Unavailable => "unavailable",
            Self::Uncertain => "uncertain",
            Self::NotFound => "not_found",
            Self::Denied => "denied",
            Self::Quota => "quota",
            Self::Rejected => "rejected",
        }
    }

    /// Whether the cloud has said no, so that only a person is likely to change the outcome.
    pub(crate) fn is_refusal(self) -> bool {
        matches!(self, Self::Denied | Self::Quota | Self::Rejected)
    }
}

impl From<CloudError> for Problem {
    fn from(error: CloudError) -> Self {
        Self::cloud(error.to_string())
    }
}

impl From<CloudError> for Problems {
    fn from(error: CloudError) -> Self {
        Problem::from(error).into()
    }
}

/// A flag, file or credential that the provider cannot start with, in one line that names the fix.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(pub String);
