//! Sorts the API's refusals into the core's kinds. Bodies vary, so the status decides.

use std::time::Duration;

use serde::Deserialize;
use trimtab_core::cloud::{CloudError, ErrorKind, Reply};

use crate::iam::Action;
use crate::model::{FailureReason, Operation, OperationState, word};

/// How many characters are shown of a body that is not JSON.
const LONGEST_PLAIN_BODY: usize = 200;

/// The fields of all the forms of error that the API is known to send.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ErrorBody {
    message: Option<String>,
    error: Option<String>,
    detail: Option<String>,
    title: Option<String>,
    errors: Option<Vec<ErrorDetail>>,
    /// In seconds.
    retry_after: Option<f64>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum ErrorDetail {
    Text(String),
    Nested(ErrorBody),
}

impl ErrorBody {
    fn texts(self) -> Vec<String> {
        let headline = self.message.or(self.error).or(self.detail).or(self.title);
        let mut texts = Vec::from_iter(headline);
        for detail in self.errors.unwrap_or_default() {
            match detail {
                ErrorDetail::Text(text) => texts.push(text),
                ErrorDetail::Nested(body) => texts.extend(body.texts()),
            }
        }
        texts
    }
}

pub(super) fn of_reply(action: Action, reply: &Reply) -> CloudError {
    let body: ErrorBody = serde_json::from_str(&reply.body).unwrap_or_default();
    let delay_in_body = body
        .retry_after
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let kind = match reply.status {
        401 | 403 => ErrorKind::Denied,
        404 => ErrorKind::NotFound,
        409 => ErrorKind::Busy,
        429 => ErrorKind::Throttled {
            retry_after: reply.retry_after.or(delay_in_body),
        },
        408 | 500.. => ErrorKind::Uncertain,
        _ => ErrorKind::Rejected,
    };
    let mut text = body.texts().join(": ");
    if text.is_empty() {
        text = reply.body.chars().take(LONGEST_PLAIN_BODY).collect();
    }
    explained(kind, action, &format!("{} {text}", reply.status))
}

/// Returns an error if the operation has ended in any other way than by success.
pub(super) fn check(action: Action, operation: &Operation) -> Result<(), CloudError> {
    let kind = match (operation.state, operation.reason) {
        (OperationState::Pending | OperationState::Success, _) => return Ok(()),
        (OperationState::Timeout, _) => ErrorKind::Uncertain,
        (_, Some(FailureReason::Partial | FailureReason::Interrupted)) => ErrorKind::Uncertain,
        (_, Some(FailureReason::Busy | FailureReason::Conflict)) => ErrorKind::Busy,
        (_, Some(FailureReason::Forbidden)) => ErrorKind::Denied,
        (_, Some(FailureReason::NotFound)) => ErrorKind::NotFound,
        (_, Some(FailureReason::Incorrect | FailureReason::Unsupported)) => ErrorKind::Rejected,
        _ => ErrorKind::Unavailable,
    };
    let reason = operation.reason.as_ref().map(word);
    let reason = reason.as_deref().unwrap_or("no reason");
    let message = operation.message.as_deref().unwrap_or_default();
    let answer = format!("the operation failed ({reason}) {message}");
    Err(explained(kind, action, &answer))
}

fn explained(kind: ErrorKind, Action { name, .. }: Action, answer: &str) -> CloudError {
    let mut message = format!("{name}: {}", answer.trim());
    if kind == ErrorKind::Denied {
        message += ": check the API key and secret, and that their IAM role allows ";
        message += name;
    }
    CloudError::new(kind, message)
}

/// Returns `None` if the key may not make the call.
pub(crate) fn if_allowed<T>(result: Result<T, CloudError>) -> Result<Option<T>, CloudError> {
    match result {
        Err(error) if error.kind() == ErrorKind::Denied => Ok(None),
        result => result.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::iam;

    fn error(status: u16, body: &str) -> CloudError {
        let reply = Reply {
            status,
            retry_after: None,
            body: body.to_owned(),
        };
        of_reply(iam::ADD_LISTENER, &reply)
    }

    #[test]
    fn every_form_of_body_gives_its_text() {
        for body in [
            r#"{"message": "bad port"}"#,
            r#"{"error": "bad port"}"#,
            r#"{"title": "Invalid", "errors": [{"location": "/port", "detail": "bad port"}]}"#,
            r#"{"message": "Invalid", "errors": ["bad port"]}"#,
            "bad port\n",
        ] {
            let error = error(400, body);
            assert!(error.to_string().ends_with("bad port"), "{error}");
            assert_eq!(error.kind(), ErrorKind::Rejected);
        }
    }

    #[test]
    fn a_throttled_reply_may_give_its_delay_in_the_body() {
        let error = error(429, r#"{"error": "slow down", "retry_after": 3}"#);
        let retry_after = Some(Duration::from_secs(3));
        assert_eq!(error.kind(), ErrorKind::Throttled { retry_after });
    }

    #[test]
    fn a_name_that_the_message_repeats_does_not_decide_the_kind() {
        let error = error(409, r#"{"message": "quota-service is being updated"}"#);
        assert_eq!(error.kind(), ErrorKind::Busy);
    }
}
