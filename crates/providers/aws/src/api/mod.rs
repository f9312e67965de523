//! The clients: the SDK for Elastic Load Balancing, and signed requests for the rest.
//!
//! The SDK's own retries are off, so that every attempt passes the [`RateLimiter`].

mod certificates;
pub(crate) mod ec2;
mod elb;
mod errors;
mod group_index;
mod signed;
mod tags;

use std::sync::Arc;
use std::time::Duration;

use aws_config::BehaviorVersion;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_elasticloadbalancingv2::Client;
use aws_sdk_elasticloadbalancingv2::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_elasticloadbalancingv2::types::{Listener, LoadBalancer};
use tokio::time::{Instant, sleep};
use trimtab_core::SetupError;
use trimtab_core::cloud::{Access, CloudError, ErrorKind, RateLimiter, SharedRead, SharedReads};

use self::group_index::GroupIndex;
use self::signed::Signer;
use self::tags::TagReader;

/// Sends a request of the SDK through the limiter: `send!(api, "DeleteListener", request)`.
macro_rules! send {
    ($api:expr, $operation:literal, $request:expr) => {
        async {
            let request = $request;
            $api.call($operation, || Box::pin(request.clone().send()))
                .await
        }
    };
}
pub(crate) use send;

pub(crate) struct Api {
    pub(crate) elb: Client,
    signer: Signer,
    limiter: RateLimiter,
    vpc_id: Option<String>,
    balancers: SharedRead<Vec<LoadBalancer>>,
    listeners: SharedReads<String, Vec<Listener>>,
    pub(crate) group_index: GroupIndex,
    tags: TagReader,
    ec2: ec2::Snapshots,
}

impl Api {
    pub(crate) async fn connect(
        vpc_id: Option<String>,
        limiter: RateLimiter,
    ) -> Result<Self, SetupError> {
        let deadlines = TimeoutConfig::builder()
            .connect_timeout(Duration::from_secs(5))
            .operation_attempt_timeout(Duration::from_secs(30));
        let config = aws_config::defaults(BehaviorVersion::latest())
            .timeout_config(deadlines.build())
            .load()
            .await;
        let signer = Signer::new(&config)?;
        let elb = aws_sdk_elasticloadbalancingv2::config::Builder::from(&config)
            .retry_config(RetryConfig::disabled());
        Ok(Self {
            elb: Client::from_conf(elb.build()),
            signer,
            limiter,
            vpc_id,
            balancers: SharedRead::default(),
            listeners: SharedReads::default(),
            group_index: GroupIndex::default(),
            tags: TagReader::default(),
            ec2: ec2::Snapshots::default(),
        })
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
        let attempt = || async {
            send()
                .await
                .map_err(|error| errors::of_sdk(operation, &error))
        };
        self.limiter
            .call(operation, access(operation), attempt)
            .await
    }

    /// Load balancers of every type, oldest first, from a list that began at `as_of` or later.
    pub(crate) async fn balancers(
        &self,
        as_of: Instant,
    ) -> Result<Arc<Vec<LoadBalancer>>, CloudError> {
        self.balancers.get(as_of, self.list_balancers()).await
    }

    pub(crate) async fn listeners(
        &self,
        balancer: &str,
        as_of: Instant,
    ) -> Result<Arc<Vec<Listener>>, CloudError> {
        self.listeners
            .get(balancer.to_owned(), as_of, self.list_listeners(balancer))
            .await
    }
}

fn access(operation: &str) -> Access {
    if operation.starts_with("Describe") || operation.starts_with("Get") {
        Access::Read
    } else {
        Access::Write
    }
}

/// Repeats `attempt`, ever less often, while it fails in this way and `patience` lasts.
pub(crate) async fn despite<T, F>(
    kind: ErrorKind,
    patience: Duration,
    attempt: impl Fn() -> F,
) -> Result<T, CloudError>
where
    F: Future<Output = Result<T, CloudError>>,
{
    let began = Instant::now();
    loop {
        match attempt().await {
            Err(error) if error.kind() == kind && began.elapsed() < patience => {
                sleep(
                    (began.elapsed() / 16)
                        .clamp(Duration::from_millis(100), Duration::from_secs(5)),
                )
                .await;
            }
            result => return result,
        }
    }
}

/// For a call about something that was just made, which may not be visible yet.
pub(crate) async fn once_visible<T, F>(attempt: impl Fn() -> F) -> Result<T, CloudError>
where
    F: Future<Output = Result<T, CloudError>>,
{
    despite(ErrorKind::NotFound, Duration::from_secs(20), attempt).await
}

pub(crate) fn not_visible(what: &str) -> CloudError {
    CloudError::new(
        ErrorKind::NotFound,
        format!("{what} does not show in a read"),
    )
}
