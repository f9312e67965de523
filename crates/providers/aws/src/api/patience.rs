//! Waits for AWS, whose reads lag behind its writes and which has no call to wait with.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use trimtab_core::cloud::{CloudError, ErrorKind};

/// How long a new resource may be missing from reads.
const VISIBILITY_PATIENCE: Duration = Duration::from_secs(20);
/// The pauses grow slowly, so that a wait overshoots by at most a sixteenth.
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_factor(1.0625)
    .with_max_delay(Duration::from_secs(5))
    .without_max_times();

/// Repeats `attempt` while it fails in this way and `patience` lasts.
pub(crate) async fn retry_while<T, F>(
    kind: ErrorKind,
    patience: Duration,
    attempt: impl Fn() -> F,
) -> Result<T, CloudError>
where
    F: Future<Output = Result<T, CloudError>>,
{
    let began = tokio::time::Instant::now();
    attempt
        .retry(PAUSES)
        .sleep(tokio::time::sleep)
        .when(|error| error.kind() == kind && began.elapsed() < patience)
        .await
}

/// Repeats a read of something that was just made, until it shows.
pub(crate) async fn once_visible<T, F>(attempt: impl Fn() -> F) -> Result<T, CloudError>
where
    F: Future<Output = Result<T, CloudError>>,
{
    retry_while(ErrorKind::NotFound, VISIBILITY_PATIENCE, attempt).await
}

pub(crate) fn not_visible(what: &str) -> CloudError {
    CloudError::new(
        ErrorKind::NotFound,
        format!("{what} does not show in a read"),
    )
}
