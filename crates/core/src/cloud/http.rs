//! The transport that HTTP APIs share.

use std::time::{Duration, SystemTime};

use reqwest::header::RETRY_AFTER;
use reqwest::{Client, ClientBuilder, RequestBuilder, redirect};

use super::error::{CloudError, ErrorKind, SetupError};

use crate::text::with_causes;

const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
const DEADLINE: Duration = Duration::from_secs(30);

/// A client with deadlines. It follows no redirect, so credentials go only where they were sent.
pub fn http_client() -> Result<Client, SetupError> {
    http_client_from(Client::builder())
}

/// Like [`http_client`], for a caller that has settings of its own, such as the roots to trust.
pub fn http_client_from(builder: ClientBuilder) -> Result<Client, SetupError> {
    builder
        .user_agent(concat!("trimtab/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_DEADLINE)
        .timeout(DEADLINE)
        .redirect(redirect::Policy::none())
        .build()
        .map_err(|error| SetupError(format!("cannot set up HTTPS: {}", with_causes(&error))))
}

/// A whole reply, of any status.
#[derive(Debug)]
pub struct Reply {
    /// The HTTP status.
    pub status: u16,
    /// The value of the `Retry-After` header.
    pub retry_after: Option<Duration>,
    /// The whole body.
    pub body: String,
}

impl Reply {
    /// Sends the request. Only a failure to connect proves that it had no effect.
    pub async fn to(operation: &str, request: RequestBuilder) -> Result<Self, CloudError> {
        let failed = |error: reqwest::Error| {
            let kind = if error.is_connect() {
                ErrorKind::Unavailable
            } else {
                ErrorKind::Uncertain
            };
            let host = error
                .url()
                .and_then(|url| url.host_str())
                .unwrap_or("the API")
                .to_owned();
            CloudError::new(
                kind,
                format!(
                    "{operation}: no reply from {host}: {}",
                    with_causes(&error.without_url())
                ),
            )
        };
        let response = request.send().await.map_err(failed)?;
        let retry_after = response
            .headers()
            .get(RETRY_AFTER)
            .and_then(|value| delay(value.to_str().ok()?));
        Ok(Self {
            status: response.status().as_u16(),
            retry_after,
            body: response.text().await.map_err(failed)?,
        })
    }
}

fn delay(retry_after: &str) -> Option<Duration> {
    let until_date = || {
        httpdate::parse_http_date(retry_after)
            .ok()?
            .duration_since(SystemTime::now())
            .ok()
    };
    retry_after
        .trim()
        .parse()
        .ok()
        .map(Duration::from_secs)
        .or_else(until_date)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        assert_eq!(delay("7"), Some(Duration::from_secs(7)));
        let in_an_hour = httpdate::fmt_http_date(SystemTime::now() + Duration::from_hours(1));
        assert!(delay(&in_an_hour).unwrap() > Duration::from_mins(50));
        assert_eq!(delay("soon"), None);
    }
}
