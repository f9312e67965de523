//! Access tokens from the Application Default Credentials.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use google_cloud_auth::credentials::{Builder, CacheableResource, Credentials};
use reqwest::header::HeaderMap;
use tokio::time::timeout;
use trimtab_core::SetupError;
use trimtab_core::cloud::{CloudError, ErrorKind};

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const TOKEN_TIMEOUT: Duration = Duration::from_secs(15);
const NO_TOKEN: &str = "cannot get an access token: \
    check GOOGLE_APPLICATION_CREDENTIALS, or the pod's workload identity";

/// The library stops refreshing for good after one refusal. Credentials that have met one are
/// therefore dropped, and the next call loads them again.
pub(super) struct Tokens(Mutex<Option<Credentials>>);

impl Tokens {
    pub(super) fn new() -> Result<Self, SetupError> {
        Ok(Self(Mutex::new(Some(load()?))))
    }

    /// The headers that authorise a request.
    pub(super) async fn headers(&self) -> Result<HeaderMap, CloudError> {
        let credentials = self.credentials()?;
        match timeout(TOKEN_TIMEOUT, credentials.headers(Default::default())).await {
            Ok(Ok(CacheableResource::New { data, .. })) => Ok(data),
            Ok(Err(error)) if !error.is_transient() => {
                self.slot().take();
                Err(CloudError::new(ErrorKind::Denied, NO_TOKEN))
            }
            _ => Err(CloudError::new(ErrorKind::Unavailable, NO_TOKEN)),
        }
    }

    fn credentials(&self) -> Result<Credentials, CloudError> {
        let mut slot = self.slot();
        if let Some(credentials) = &*slot {
            return Ok(credentials.clone());
        }
        let credentials = load().map_err(|error| CloudError::new(ErrorKind::Denied, error.0))?;
        Ok(slot.insert(credentials).clone())
    }

    fn slot(&self) -> MutexGuard<'_, Option<Credentials>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The library's own message is left out, since it can quote the file, which holds a key.
fn load() -> Result<Credentials, SetupError> {
    let built = Builder::default().with_scopes([SCOPE]).build();
    built.map_err(|error| {
        let fault = if error.is_loading() {
            "cannot be read"
        } else {
            "are not valid"
        };
        SetupError(format!(
            "the Application Default Credentials {fault}: check GOOGLE_APPLICATION_CREDENTIALS"
        ))
    })
}
