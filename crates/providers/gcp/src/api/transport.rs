//! Sends one request through the limiter, and decodes its reply.

use std::sync::Arc;
use std::time::Duration;

use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE};
use reqwest::{Method, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;
use trimtab_core::SetupError;
use trimtab_core::cloud::{Access, CloudError, ErrorKind, RateLimiter, Reply, http_client};

use super::auth::Tokens;
use super::errors;
use super::slots::Slots;
use crate::names::Path;

/// The server ends a wait for an operation after two minutes.
const WAIT_TIMEOUT: Duration = Duration::from_secs(150);

/// One request.
#[derive(Clone, PartialEq)]
pub(super) struct Call {
    /// The method's name in the API's description, for messages and metrics.
    pub(super) operation: &'static str,
    method: Method,
    path: Path,
    query: Vec<(&'static str, String)>,
    body: String,
}

impl Call {
    pub(super) fn new(operation: &'static str, method: Method, path: &Path) -> Self {
        Self {
            operation,
            method,
            path: path.clone(),
            query: Vec::new(),
            body: String::new(),
        }
    }

    pub(super) fn get(operation: &'static str, path: &Path) -> Self {
        Self::new(operation, Method::GET, path)
    }

    pub(super) fn query(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.query.push((name, value.into()));
        self
    }

    pub(super) fn body(mut self, body: &impl Serialize) -> Result<Self, CloudError> {
        self.body = serde_json::to_string(body)
            .map_err(|error| self.error(ErrorKind::Rejected, &error.to_string()))?;
        Ok(self)
    }

    /// A failure of this call that the API did not report itself.
    pub(super) fn error(&self, kind: ErrorKind, message: &str) -> CloudError {
        CloudError::new(kind, format!("{}: {message}", self.operation))
    }

    /// A proxy or a wrong endpoint can answer anything with 200, which proves nothing.
    pub(super) fn unexpected_reply(&self) -> CloudError {
        let message = "the reply is not what Google's API sends: check the endpoint and any proxy";
        self.error(ErrorKind::Uncertain, message)
    }
}

#[derive(Clone)]
pub(super) struct Transport {
    endpoint: Url,
    /// What comes before a resource's path.
    base: &'static str,
    http: reqwest::Client,
    tokens: Arc<Tokens>,
    limiter: RateLimiter,
    /// The limiter bounds other calls, but not those that last as long as an operation.
    pub(super) waits: Arc<Slots>,
}

impl Transport {
    pub(super) fn new(
        endpoint: Url,
        base: &'static str,
        limiter: RateLimiter,
    ) -> Result<Self, SetupError> {
        Ok(Self {
            endpoint,
            base,
            http: http_client()?,
            tokens: Arc::new(Tokens::new()?),
            limiter,
            waits: Arc::default(),
        })
    }

    /// The same connections, credentials and limiter, for another API.
    pub(super) fn at(&self, endpoint: Url, base: &'static str) -> Self {
        Self {
            endpoint,
            base,
            ..self.clone()
        }
    }

    pub(super) async fn send<T: DeserializeOwned>(
        &self,
        call: &Call,
        access: Access,
    ) -> Result<T, CloudError> {
        // Boxed, so that a call takes little memory until the limiter lets it through.
        let attempt = || Box::pin(self.attempt(call, access));
        self.limiter.call(call.operation, access, attempt).await
    }

    async fn attempt<T: DeserializeOwned>(
        &self,
        call: &Call,
        access: Access,
    ) -> Result<T, CloudError> {
        let mut request = self
            .http
            .request(call.method.clone(), self.url(call))
            .headers(self.tokens.headers().await?);
        if call.method != Method::GET {
            request = request
                .header(CONTENT_TYPE, "application/json")
                .header(CONTENT_LENGTH, call.body.len())
                .body(call.body.clone());
        }
        if access == Access::Wait {
            request = request.timeout(WAIT_TIMEOUT);
        }
        let reply = Reply::to(call.operation, request).await?;
        if !(200..300).contains(&reply.status) {
            return Err(errors::of_reply(call.operation, &reply));
        }
        serde_json::from_str(&reply.body).map_err(|error| {
            tracing::debug!(operation = call.operation, %error, "cannot decode a reply");
            call.unexpected_reply()
        })
    }

    fn url(&self, call: &Call) -> Url {
        let mut url = self.endpoint.clone();
        url.set_path(&format!("{}/{}", self.base, call.path));
        url.set_query(None);
        for (name, value) in &call.query {
            url.query_pairs_mut().append_pair(name, value);
        }
        url
    }
}
