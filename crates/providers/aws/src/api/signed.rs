//! Signed requests to EC2, ACM and IAM.
//!
//! For a dozen calls, the EC2 SDK would more than double the build and need 9 GB of memory.

use std::sync::Arc;
use std::time::SystemTime;

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    SignableBody, SignableRequest, SigningInstructions, SigningSettings, sign,
};
use aws_sigv4::sign::v4::SigningParams;
use serde::Deserialize;
use trimtab_core::cloud::{Access, CloudError, ErrorKind, RateLimiter, Reply};

use super::credentials::CredentialsCache;
use super::endpoint::Endpoint;
use super::errors;

/// The parameters of a call in AWS's query protocol.
#[derive(Clone, Default)]
pub(super) struct Parameters(Vec<(String, String)>);

impl Parameters {
    pub(super) fn add(&mut self, name: impl Into<String>, value: impl ToString) {
        self.0.push((name.into(), value.to_string()));
    }

    pub(super) fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.add(name, value);
        self
    }
}

/// The client of one service.
pub(crate) struct SignedClient {
    endpoint: Endpoint,
    http: reqwest::Client,
    credentials: Arc<CredentialsCache>,
    /// AWS throttles reads and writes apart.
    reads: RateLimiter,
    writes: RateLimiter,
}

impl SignedClient {
    pub(super) fn new(
        endpoint: Endpoint,
        http: reqwest::Client,
        credentials: Arc<CredentialsCache>,
        limiter: &RateLimiter,
    ) -> Self {
        Self {
            endpoint,
            http,
            credentials,
            reads: limiter.bucket(),
            writes: limiter.bucket(),
        }
    }

    pub(super) fn region(&self) -> &str {
        &self.endpoint.region
    }

    /// Makes a call in the query protocol, and returns the body of the reply.
    pub(super) async fn query(
        &self,
        version: &str,
        operation: &'static str,
        parameters: &Parameters,
    ) -> Result<String, CloudError> {
        let body = form_urlencoded::Serializer::new(String::new())
            .append_pair("Action", operation)
            .append_pair("Version", version)
            .extend_pairs(&parameters.0)
            .finish();
        let headers = [("content-type", "application/x-www-form-urlencoded")];
        self.post(operation, &headers, &body).await
    }

    pub(super) async fn post(
        &self,
        operation: &'static str,
        headers: &[(&str, &str)],
        body: &str,
    ) -> Result<String, CloudError> {
        let access = errors::access(operation);
        let limiter = match access {
            Access::Write => &self.writes,
            Access::Read | Access::Wait => &self.reads,
        };
        let attempt = || self.attempt(operation, headers, body);
        limiter.call(operation, access, attempt).await
    }

    async fn attempt(
        &self,
        operation: &str,
        headers: &[(&str, &str)],
        body: &str,
    ) -> Result<String, CloudError> {
        let credentials = self.credentials.get().await?;
        let signature = self.sign(credentials, headers, body).map_err(|error| {
            CloudError::new(
                ErrorKind::Rejected,
                format!("{operation}: cannot sign: {error}"),
            )
        })?;
        let mut request = self.http.post(self.endpoint.url.clone());
        for (name, value) in headers.iter().copied().chain(signature.headers()) {
            request = request.header(name, value);
        }

        let reply = Reply::to(operation, request.body(body.to_owned())).await?;
        if reply.status == 200 {
            return Ok(reply.body);
        }
        let refusal = Refusal::read(&reply.body).unwrap_or_default();
        let error = errors::from_reply(operation, reply.status, &refusal.code, &refusal.message);
        if error.kind() == ErrorKind::Denied {
            self.credentials.forget().await;
        }
        Err(error)
    }

    fn sign(
        &self,
        credentials: Credentials,
        headers: &[(&str, &str)],
        body: &str,
    ) -> Result<SigningInstructions, Box<dyn std::error::Error + Send + Sync>> {
        let identity = credentials.into();
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(&self.endpoint.region)
            .name(self.endpoint.service.name())
            .time(SystemTime::now())
            .settings(SigningSettings::default())
            .build()?;
        let request = SignableRequest::new(
            "POST",
            self.endpoint.url.as_str(),
            headers.iter().copied(),
            SignableBody::Bytes(body.as_bytes()),
        )?;
        let (instructions, _) = sign(request, &parameters.into())?.into_parts();
        Ok(instructions)
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Refusal {
    #[serde(alias = "__type")]
    code: String,
    #[serde(default, alias = "message")]
    message: String,
}

impl Refusal {
    /// Reads JSON, or the `Error` element at any depth of XML.
    fn read(body: &str) -> Option<Self> {
        if let Ok(refusal) = serde_json::from_str(body) {
            return Some(refusal);
        }
        let start = body.find("<Error>")?;
        let end = body.find("</Error>")? + "</Error>".len();
        quick_xml::de::from_str(body.get(start..end)?).ok()
    }
}
