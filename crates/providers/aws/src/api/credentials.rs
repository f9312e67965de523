//! The credentials for signed requests, from the SDK's standard chain.

use std::time::{Duration, SystemTime};

use aws_config::SdkConfig;
use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use tokio::sync::Mutex;
use trimtab_core::SetupError;
use trimtab_core::cloud::{CloudError, ErrorKind};
use trimtab_core::text::with_causes;

const RENEW_BEFORE_EXPIRY: Duration = Duration::from_secs(60);
const ADVICE: &str = "give the pod an IAM role, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";

pub(crate) struct CredentialsCache {
    provider: SharedCredentialsProvider,
    cached: Mutex<Option<Credentials>>,
}

impl CredentialsCache {
    pub(super) fn new(config: &SdkConfig) -> Result<Self, SetupError> {
        let provider = config.credentials_provider();
        Ok(Self {
            provider: provider.ok_or(SetupError(format!("found no credentials: {ADVICE}")))?,
            cached: Mutex::default(),
        })
    }

    pub(super) async fn get(&self) -> Result<Credentials, CloudError> {
        let mut cached = self.cached.lock().await;
        let deadline = SystemTime::now() + RENEW_BEFORE_EXPIRY;
        if let Some(credentials) = &*cached
            && credentials.expiry().is_none_or(|end| deadline < end)
        {
            return Ok(credentials.clone());
        }
        let fresh = self.provider.provide_credentials().await.map_err(failure)?;
        Ok(cached.insert(fresh).clone())
    }

    /// Has the next call ask the source again, since refused credentials may have been rotated.
    pub(super) async fn forget(&self) {
        *self.cached.lock().await = None;
    }
}

/// A source that is set up and fails is an outage. Only a missing or bad set-up is a refusal.
fn failure(error: CredentialsError) -> CloudError {
    let cause = with_causes(&error);
    match error {
        CredentialsError::CredentialsNotLoaded(_) | CredentialsError::InvalidConfiguration(_) => {
            CloudError::new(ErrorKind::Denied, format!("{cause}: {ADVICE}"))
        }
        _ => CloudError::new(
            ErrorKind::Unavailable,
            format!("cannot get credentials: {cause}"),
        ),
    }
}
