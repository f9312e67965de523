//! Signed requests to EC2, ACM and IAM.
//!
//! For a dozen calls, the EC2 SDK would more than double the build and need 9 GB of memory.

use std::time::{Duration, SystemTime};

use aws_config::SdkConfig;
use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use aws_types::service_config::ServiceConfigKey;
use reqwest::Url;
use serde::Deserialize;
use tokio::sync::Mutex;
use trimtab_core::SetupError;
use trimtab_core::cloud::{CloudError, ErrorKind, Reply, http_client};
use trimtab_core::text::{quoted, with_causes};

use super::{Api, access, errors};

const RENEW_BEFORE_EXPIRY: Duration = Duration::from_secs(60);

pub(super) struct Endpoint {
    service: &'static str,
    region: String,
    url: Url,
}

pub(super) struct Signer {
    http: reqwest::Client,
    provider: SharedCredentialsProvider,
    credentials: Mutex<Option<Credentials>>,
    pub(super) ec2: Endpoint,
    pub(super) acm: Endpoint,
    pub(super) iam: Endpoint,
}

impl Endpoint {
    /// By the SDK's settings: the service's own endpoint, the one for all, else the region's.
    fn new(config: &SdkConfig, service: &'static str, region: &str) -> Result<Self, SetupError> {
        let key = ServiceConfigKey::builder()
            .service_id(service)
            .env("AWS_ENDPOINT_URL")
            .profile("endpoint_url");
        let own = config
            .service_config()
            .zip(key.build().ok())
            .and_then(|(all, key)| all.load_config(key));
        let fips = if config.use_fips() == Some(true) {
            "-fips"
        } else {
            ""
        };
        let domain = match (
            region.starts_with("cn-"),
            config.use_dual_stack() == Some(true),
        ) {
            (true, _) => "amazonaws.com.cn",
            (false, true) if service != "iam" => "api.aws",
            (false, _) => "amazonaws.com",
        };
        let (host, region) = match service {
            "iam" if region.starts_with("cn-") => ("iam.cn-north-1".to_owned(), "cn-north-1"),
            "iam" if region.starts_with("us-gov-") => ("iam.us-gov".to_owned(), "us-gov-west-1"),
            "iam" => (format!("iam{fips}"), "us-east-1"),
            _ => (format!("{service}{fips}.{region}"), region),
        };
        let url = own
            .or(config.endpoint_url().map(str::to_owned))
            .unwrap_or(format!("https://{host}.{domain}"));
        let parsed = Url::parse(&url)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = parsed.ok_or_else(|| {
            SetupError(format!(
                "AWS_ENDPOINT_URL: {} is not allowed: use a URL that starts with https://",
                quoted(&url)
            ))
        })?;
        Ok(Self {
            service,
            region: region.to_owned(),
            url,
        })
    }

    pub(super) fn region(&self) -> &str {
        &self.region
    }
}

impl Signer {
    pub(super) fn new(config: &SdkConfig) -> Result<Self, SetupError> {
        let region = config.region().map_or("", AsRef::as_ref);
        if region.is_empty()
            || !region
                .chars()
                .all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'))
        {
            return Err(SetupError(format!(
                "AWS_REGION: {} is no region: use one such as eu-west-1",
                quoted(region)
            )));
        }
        let no_credentials = || {
            SetupError(format!(
                "found no credentials: {}",
                errors::CREDENTIALS_ADVICE
            ))
        };
        Ok(Self {
            http: http_client()?,
            provider: config.credentials_provider().ok_or_else(no_credentials)?,
            credentials: Mutex::default(),
            ec2: Endpoint::new(config, "ec2", region)?,
            acm: Endpoint::new(config, "acm", region)?,
            iam: Endpoint::new(config, "iam", region)?,
        })
    }

    async fn credentials(&self) -> Result<Credentials, CloudError> {
        let mut cached = self.credentials.lock().await;
        let lasts = |it: &Credentials| {
            it.expiry()
                .is_none_or(|end| SystemTime::now() + RENEW_BEFORE_EXPIRY < end)
        };
        if let Some(credentials) = cached.clone().filter(lasts) {
            return Ok(credentials);
        }
        let fresh = self.provider.provide_credentials().await.map_err(|error| {
            CloudError::new(
                ErrorKind::Denied,
                format!("{}: {}", with_causes(&error), errors::CREDENTIALS_ADVICE),
            )
        })?;
        Ok(cached.insert(fresh).clone())
    }

    async fn send(
        &self,
        to: &Endpoint,
        operation: &str,
        headers: &[(&str, &str)],
        body: &str,
    ) -> Result<String, CloudError> {
        let unsigned = |why: String| {
            CloudError::new(
                ErrorKind::Rejected,
                format!("{operation}: cannot sign: {why}"),
            )
        };
        let identity = self.credentials().await?.into();
        let params = SigningParams::builder()
            .identity(&identity)
            .region(&to.region)
            .name(to.service);
        let params = params
            .time(SystemTime::now())
            .settings(SigningSettings::default())
            .build();
        let params = params.map_err(|error| unsigned(error.to_string()))?.into();
        let signable = SignableRequest::new(
            "POST",
            to.url.as_str(),
            headers.iter().copied(),
            SignableBody::Bytes(body.as_bytes()),
        );
        let signed = signable.and_then(|request| sign(request, &params));
        let (signature, _) = signed
            .map_err(|error| unsigned(error.to_string()))?
            .into_parts();

        let mut request = self.http.post(to.url.clone()).body(body.to_owned());
        for (name, value) in headers.iter().copied().chain(signature.headers()) {
            request = request.header(name, value);
        }
        match Reply::to(operation, request).await? {
            Reply {
                status: 200, body, ..
            } => Ok(body),
            Reply { status, body, .. } => {
                let Refusal { code, message } = Refusal::read(&body).unwrap_or_default();
                let error = errors::of_reply(operation, status, &code, &message);
                if error.kind() == ErrorKind::Denied {
                    // They may have been rotated.
                    *self.credentials.lock().await = None;
                }
                Err(error)
            }
        }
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
    /// JSON, or XML at any depth.
    fn read(body: &str) -> Option<Self> {
        let element = || body.get(body.find("<Error>")?..body.find("</Error>")? + "</Error>".len());
        serde_json::from_str(body)
            .ok()
            .or_else(|| quick_xml::de::from_str(element()?).ok())
    }
}

impl Api {
    pub(super) async fn post(
        &self,
        to: &Endpoint,
        operation: &'static str,
        headers: &[(&str, &str)],
        body: &str,
    ) -> Result<String, CloudError> {
        self.limiter
            .call(operation, access(operation), || {
                self.signer.send(to, operation, headers, body)
            })
            .await
    }

    /// A call in the query protocol.
    pub(super) async fn query(
        &self,
        to: &Endpoint,
        version: &str,
        operation: &'static str,
        parameters: &[(String, String)],
    ) -> Result<String, CloudError> {
        let body = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("Action", operation), ("Version", version)])
            .extend_pairs(parameters)
            .finish();
        self.post(
            to,
            operation,
            &[("content-type", "application/x-www-form-urlencoded")],
            &body,
        )
        .await
    }
}
