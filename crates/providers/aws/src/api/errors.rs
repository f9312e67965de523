use aws_sdk_elasticloadbalancingv2::error::{ProvideErrorMetadata, SdkError};
use trimtab_core::cloud::{CloudError, ErrorKind};
use trimtab_core::text::with_causes;

const BAD_CREDENTIALS: [&str; 7] = [
    "AuthFailure",
    "ExpiredToken",
    "IncompleteSignature",
    "InvalidClientTokenId",
    "RequestExpired",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
];
pub(super) const CREDENTIALS_ADVICE: &str =
    "give the pod an IAM role, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";

pub(super) fn of_sdk<E>(operation: &str, error: &SdkError<E>) -> CloudError
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    let failed = |kind, advice: &str| {
        CloudError::new(kind, format!("{operation}: {}{advice}", with_causes(error)))
    };
    match error {
        SdkError::ServiceError(reply) => of_reply(
            operation,
            reply.raw().status().as_u16(),
            error.code().unwrap_or_default(),
            error.message().unwrap_or_default(),
        ),
        SdkError::ConstructionFailure(_) => failed(ErrorKind::Rejected, ""),
        SdkError::DispatchFailure(failure)
            if failure.is_other() && with_causes(error).contains("credential") =>
        {
            failed(ErrorKind::Denied, &format!(": {CREDENTIALS_ADVICE}"))
        }
        _ => failed(ErrorKind::Uncertain, ""),
    }
}

pub(super) fn of_reply(operation: &str, status: u16, code: &str, message: &str) -> CloudError {
    let is_lookup = operation.starts_with("Describe") || operation.starts_with("Get");
    let (kind, advice) = match code {
        "Throttling" | "ThrottlingException" | "RequestLimitExceeded" => {
            (ErrorKind::Throttled { retry_after: None }, "")
        }
        _ if status == 429 => (ErrorKind::Throttled { retry_after: None }, ""),
        "ResourceInUse" | "DependencyViolation" | "PriorRequestNotComplete" => {
            (ErrorKind::Busy, "")
        }
        "LoadBalancerNotFound"
        | "TargetGroupNotFound"
        | "ListenerNotFound"
        | "InvalidGroup.NotFound"
        | "InvalidPermission.NotFound" => (ErrorKind::NotFound, ""),
        "ResourceNotFoundException" | "NoSuchEntity" | "SSLPolicyNotFound" if is_lookup => {
            (ErrorKind::NotFound, "")
        }
        // The message of such a refusal quotes the signed request, session token included.
        _ if BAD_CREDENTIALS.contains(&code) => {
            return CloudError::new(
                ErrorKind::Denied,
                format!("{operation}: {code}: check the AWS credentials and the clock"),
            );
        }
        _ if status == 403 || code.starts_with("AccessDenied") => {
            (ErrorKind::Denied, ": allow it in the IAM policy")
        }
        _ if code.starts_with("TooMany") || code.ends_with("LimitExceeded") => {
            (ErrorKind::Quota, ": free some, or have the quota raised")
        }
        _ if status == 503 => (ErrorKind::Unavailable, ""),
        _ if !(400..500).contains(&status) => (ErrorKind::Uncertain, ""),
        _ => (ErrorKind::Rejected, ""),
    };
    // EC2 appends a blob that differs each time.
    let message = message
        .split("Encoded authorization failure message")
        .next()
        .unwrap_or_default();
    let code = if code.is_empty() {
        format!("HTTP {status}")
    } else {
        code.to_owned()
    };
    CloudError::new(
        kind,
        format!(
            "{operation}: {code}: {}{advice}",
            message.trim_end_matches(['.', ' '])
        ),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_holds_no_token_and_nothing_that_differs_each_time() {
        let signed = of_reply(
            "DescribeTags",
            403,
            "SignatureDoesNotMatch",
            "x-amz-security-token:secret",
        );
        assert!(signed.kind() == ErrorKind::Denied && !signed.to_string().contains("secret"));
        let message = "Not authorized. Encoded authorization failure message: 4GIOHl";
        assert_eq!(
            of_reply("CreateTags", 403, "UnauthorizedOperation", message).to_string(),
            "CreateTags: UnauthorizedOperation: Not authorized: allow it in the IAM policy"
        );
    }
}
