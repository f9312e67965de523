use std::time::Duration;

use crate::text::one_line;

const LONGEST_MESSAGE: usize = 1000;

/// A failed cloud call. The kind decides what happens next; the message is for people.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct CloudError {
    kind: ErrorKind,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// Refused for its rate. The limiter slows down and sends it again.
    Throttled {
        retry_after: Option<Duration>,
    },
    /// Refused because the resource is in the middle of something. The limiter sends it again.
    Busy,
    /// It had no effect, and may work later.
    Unavailable,
    /// It may have taken effect. Nothing is created again before the settling time has passed.
    Uncertain,
    NotFound,
    /// The credentials are wrong or lack a permission.
    Denied,
    Quota,
    /// The cloud will not do this as asked.
    Rejected,
}

impl CloudError {
    /// `message` must hold no secret, and nothing that differs each time, such as a request ID.
    pub fn new(kind: ErrorKind, message: impl AsRef<str>) -> Self {
        Self {
            kind,
            message: one_line(message.as_ref(), LONGEST_MESSAGE),
        }
    }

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

    /// Whether only a person is likely to end it, so that retrying often is of no use.
    pub(crate) fn needs_a_person(self) -> bool {
        matches!(self, Self::Denied | Self::Quota | Self::Rejected)
    }
}
