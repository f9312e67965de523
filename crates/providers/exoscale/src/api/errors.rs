//! Sorts the API's refusals into the core's kinds. Bodies vary, so the status decides.

use std::time::Duration;

use serde_json::Value;
use trimtab_core::cloud::{CloudError, ErrorKind};

use super::model::{Operation, OperationState};

pub(super) fn of_reply(
    operation: &str,
    status: u16,
    retry_after: Option<Duration>,
    body: &str,
) -> CloudError {
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    let text = message(&json).unwrap_or_else(|| body.chars().take(200).collect());
    let retry_after =
        retry_after.or_else(|| Duration::try_from_secs_f64(json["retry_after"].as_f64()?).ok());
    let kind = match status {
        429 => ErrorKind::Throttled { retry_after },
        400..500 if is_about_quota(&text) => ErrorKind::Quota,
        401 | 403 => ErrorKind::Denied,
        404 => ErrorKind::NotFound,
        409 => ErrorKind::Busy,
        408 | 500.. => ErrorKind::Uncertain,
        _ => ErrorKind::Rejected,
    };
    explained(kind, operation, &format!("{status} {text}"))
}

/// `None` unless the operation has failed.
pub(super) fn of_operation(name: &str, operation: &Operation) -> Option<CloudError> {
    let (reason, text) = (
        operation.reason.as_deref(),
        operation.message.as_deref().unwrap_or_default(),
    );
    let kind = match (operation.state, reason) {
        (OperationState::Pending | OperationState::Success, _) => return None,
        (OperationState::Timeout, _) | (_, Some("partial" | "interrupted")) => ErrorKind::Uncertain,
        _ if is_about_quota(text) => ErrorKind::Quota,
        (_, Some("busy" | "conflict")) => ErrorKind::Busy,
        (_, Some("forbidden")) => ErrorKind::Denied,
        (_, Some("not-found")) => ErrorKind::NotFound,
        (_, Some("incorrect" | "unsupported")) => ErrorKind::Rejected,
        _ => ErrorKind::Unavailable,
    };
    Some(explained(
        kind,
        name,
        &format!(
            "the operation failed ({}) {text}",
            reason.unwrap_or("no reason")
        ),
    ))
}

fn is_about_quota(text: &str) -> bool {
    text.to_lowercase().contains("quota")
}

fn explained(kind: ErrorKind, operation: &str, answer: &str) -> CloudError {
    let advice = match kind {
        ErrorKind::Denied => {
            format!(": check the API key and secret, and that their IAM role allows {operation}")
        }
        ErrorKind::Quota => {
            ": the quota is used up, so raise it, or share an NLB between Services".to_owned()
        }
        _ => String::new(),
    };
    CloudError::new(kind, format!("{operation}: {}{advice}", answer.trim()))
}

fn message(body: &Value) -> Option<String> {
    let text = |value: &Value| {
        let keyed = || {
            ["message", "error", "detail", "title"]
                .into_iter()
                .find_map(|key| value[key].as_str())
        };
        value.as_str().or_else(keyed).map(str::to_owned)
    };
    let details = body["errors"].as_array().into_iter().flatten();
    let parts: Vec<_> = [body].into_iter().chain(details).filter_map(text).collect();
    (!parts.is_empty()).then(|| parts.join(": "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_body_gives_its_text() {
        for body in [
            r#"{"message": "bad port"}"#,
            r#"{"error": "bad port"}"#,
            r#"{"title": "Invalid", "errors": [{"location": "/port", "detail": "bad port"}]}"#,
            r#"{"message": "Invalid", "errors": ["bad port"]}"#,
            "bad port\n",
        ] {
            let error = of_reply("op", 400, None, body);
            assert!(error.to_string().ends_with("bad port"), "{error}");
            assert_eq!(error.kind(), ErrorKind::Rejected);
        }
    }

    #[test]
    fn a_throttled_reply_may_give_its_delay_in_the_body() {
        let error = of_reply(
            "op",
            429,
            None,
            r#"{"error": "slow down", "retry_after": 3}"#,
        );
        assert_eq!(
            error.kind(),
            ErrorKind::Throttled {
                retry_after: Some(Duration::from_secs(3))
            }
        );
    }
}
