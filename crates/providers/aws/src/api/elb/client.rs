//! Sends the SDK's requests through the limiter of their class.

use std::sync::Arc;

use aws_config::SdkConfig;
use aws_config::retry::RetryConfig;
use aws_sdk_elasticloadbalancingv2::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_elasticloadbalancingv2::{Client, config};
use trimtab_core::cloud::{Access, CloudError, ErrorKind, RateLimiter};
use trimtab_core::text::with_causes;

use crate::api::credentials::CredentialsCache;
use crate::api::errors;

/// The largest page that the API gives.
pub(super) const PAGE_SIZE: i32 = 400;

/// Sends a request that the SDK has built: `send!(client, "DeleteListener", request).await`.
///
/// It is a macro because the SDK's builders share no trait.
macro_rules! send {
    ($client:expr, $operation:literal, $request:expr) => {
        async {
            let request = $request;
            $client
                .call($operation, || Box::pin(request.clone().send()))
                .await
        }
    };
}
pub(crate) use send;

pub(crate) struct ElbClient {
    pub(crate) sdk: Client,
    credentials: Arc<CredentialsCache>,
    // Elastic Load Balancing has a token bucket for each of these classes of call, and one for all.
    reads: RateLimiter,
    registrations: RateLimiter,
    costly_writes: RateLimiter,
    other_writes: RateLimiter,
}

impl ElbClient {
    pub(super) fn new(
        config: &SdkConfig,
        credentials: Arc<CredentialsCache>,
        limiter: &RateLimiter,
    ) -> Self {
        let config = config::Builder::from(config).retry_config(RetryConfig::disabled());
        let account = limiter.bucket_refilled_at(10.0);
        Self {
            sdk: Client::from_conf(config.build()),
            credentials,
            reads: account.inner_bucket_refilled_at(10.0),
            registrations: account.inner_bucket_refilled_at(4.0),
            costly_writes: account.inner_bucket_refilled_at(0.2),
            other_writes: account.inner_bucket_refilled_at(3.0),
        }
    }

    pub(crate) async fn call<T, E, F>(
        &self,
        operation: &'static str,
        send: impl Fn() -> F,
    ) -> Result<T, CloudError>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
        F: Future<Output = Result<T, SdkError<E>>>,
    {
        let access = errors::access(operation);
        let limiter = match operation {
            "RegisterTargets" | "DeregisterTargets" => &self.registrations,
            "CreateLoadBalancer" | "SetSubnets" => &self.costly_writes,
            _ if access == Access::Read => &self.reads,
            _ => &self.other_writes,
        };
        let attempt = || async {
            let (error, was_held_back) = match send().await {
                Ok(reply) => return Ok(reply),
                Err(error) => (failure(operation, &error), was_held_back(&error)),
            };
            // The SDK has no typed error for missing credentials, but their source does.
            if was_held_back {
                self.credentials.get().await?;
            }
            Err(error)
        };
        limiter.call(operation, access, attempt).await
    }
}

/// Whether the request failed for another cause than the network or a reply.
fn was_held_back<E>(error: &SdkError<E>) -> bool {
    matches!(error, SdkError::DispatchFailure(failure) if failure.is_other())
}

fn failure<E>(operation: &str, error: &SdkError<E>) -> CloudError
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    let kind = match error {
        SdkError::ServiceError(reply) => {
            let status = reply.raw().status().as_u16();
            let code = error.code().unwrap_or_default();
            let message = error.message().unwrap_or_default();
            return errors::from_reply(operation, status, code, message);
        }
        SdkError::ConstructionFailure(_) => ErrorKind::Rejected,
        _ => ErrorKind::Uncertain,
    };
    CloudError::new(kind, format!("{operation}: {}", with_causes(error)))
}
