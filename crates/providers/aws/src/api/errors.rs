//! What AWS's error codes mean for the next step.

use trimtab_core::cloud::{Access, CloudError, ErrorKind};

/// EC2's code for a rule that exists already.
pub(super) const DUPLICATE_RULE: &str = "InvalidPermission.Duplicate";
/// EC2's code for a rule that does not exist.
pub(super) const MISSING_RULE: &str = "InvalidPermission.NotFound";

const BAD_CREDENTIALS: [&str; 7] = [
    "AuthFailure",
    "ExpiredToken",
    "IncompleteSignature",
    "InvalidClientTokenId",
    "RequestExpired",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
];
/// EC2 ends a denial with a blob that differs each time.
const ENCODED_DETAIL: &str = "Encoded authorization failure message";

pub(super) fn access(operation: &str) -> Access {
    if operation.starts_with("Describe") || operation.starts_with("Get") {
        Access::Read
    } else {
        Access::Write
    }
}

pub(super) fn from_reply(operation: &str, status: u16, code: &str, message: &str) -> CloudError {
    if BAD_CREDENTIALS.contains(&code) {
        // AWS's message quotes the signed request, session token included, so it is left out.
        let message = format!("{operation}: {code}: check the AWS credentials and the clock");
        return CloudError::new(ErrorKind::Denied, message).with_reply(status, code);
    }
    let kind = kind(operation, status, code);
    let advice = match kind {
        ErrorKind::Denied => ": allow it in the IAM policy",
        ErrorKind::Quota => ": free some, or have the quota raised",
        _ => "",
    };
    let detail = message.split(ENCODED_DETAIL).next().unwrap_or_default();
    let detail = detail.trim_end_matches(['.', ' ']);
    let message = match code {
        "" => format!("{operation}: HTTP {status}: {detail}{advice}"),
        code => format!("{operation}: {code}: {detail}{advice}"),
    };
    CloudError::new(kind, message).with_reply(status, code)
}

fn kind(operation: &str, status: u16, code: &str) -> ErrorKind {
    const THROTTLED: ErrorKind = ErrorKind::Throttled { retry_after: None };
    let is_read = access(operation) == Access::Read;
    match code {
        "Throttling" | "ThrottlingException" | "RequestLimitExceeded" => THROTTLED,
        _ if status == 429 => THROTTLED,
        "ResourceInUse" | "DependencyViolation" | "PriorRequestNotComplete" => ErrorKind::Busy,
        "LoadBalancerNotFound" | "TargetGroupNotFound" | "ListenerNotFound" => ErrorKind::NotFound,
        "InvalidGroup.NotFound" | MISSING_RULE => ErrorKind::NotFound,
        "ResourceNotFoundException" | "NoSuchEntity" | "SSLPolicyNotFound" if is_read => {
            ErrorKind::NotFound
        }
        _ if status == 403 || code.starts_with("AccessDenied") => ErrorKind::Denied,
        _ if code.starts_with("TooMany") || code.ends_with("LimitExceeded") => ErrorKind::Quota,
        _ if status == 503 => ErrorKind::Unavailable,
        _ if (400..500).contains(&status) => ErrorKind::Rejected,
        _ => ErrorKind::Uncertain,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_holds_no_token() {
        let message = "x-amz-security-token:secret";
        let error = from_reply("DescribeTags", 403, "SignatureDoesNotMatch", message);
        assert_eq!(error.kind(), ErrorKind::Denied);
        assert!(!error.to_string().contains("secret"));
    }

    #[test]
    fn a_refusal_holds_nothing_that_differs_each_time() {
        let message = "Not authorized. Encoded authorization failure message: 4GIOHl";
        assert_eq!(
            from_reply("CreateTags", 403, "UnauthorizedOperation", message).to_string(),
            "CreateTags: UnauthorizedOperation: Not authorized: allow it in the IAM policy"
        );
    }
}
