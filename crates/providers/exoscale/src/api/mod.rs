//! The client for the Exoscale API, version 2.

mod errors;
pub(crate) mod model;
mod operation;
mod signing;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use reqwest::header::{AUTHORIZATION, CONTENT_TYPE};
use reqwest::{Method, Url};
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::{Mutex, OnceCell};
use tokio::time::Instant;
use trimtab_core::cloud::{
    Access, CloudError, ErrorKind, RateLimiter, Reply, SharedRead, optional,
};
use trimtab_core::text::{listed, quoted};
use uuid::Uuid;

use self::model::{Nlb, Zone};
use crate::inventory::{Inventory, MarkedNlb};
use crate::setup::Setup;

const SIGNATURE_LIFE: Duration = Duration::from_secs(600);

/// One request. Paths hold only fixed words and UUIDs, never a user's text.
pub(crate) struct Call {
    /// The name that IAM knows it by.
    operation: &'static str,
    method: Method,
    path: String,
    body: Option<Value>,
}

impl Call {
    pub(crate) fn get(operation: &'static str, path: impl Into<String>) -> Self {
        Self {
            operation,
            method: Method::GET,
            path: path.into(),
            body: None,
        }
    }

    pub(crate) fn post(operation: &'static str, path: impl Into<String>, body: Value) -> Self {
        Self {
            operation,
            method: Method::POST,
            path: path.into(),
            body: Some(body),
        }
    }

    pub(crate) fn put(operation: &'static str, path: impl Into<String>, body: Value) -> Self {
        Self {
            operation,
            method: Method::PUT,
            path: path.into(),
            body: Some(body),
        }
    }

    pub(crate) fn delete(operation: &'static str, path: impl Into<String>) -> Self {
        Self {
            operation,
            method: Method::DELETE,
            path: path.into(),
            body: None,
        }
    }
}

pub(crate) struct Api {
    setup: Setup,
    limiter: RateLimiter,
    endpoint: OnceCell<Url>,
    zones: SharedRead<Vec<Zone>>,
    inventory: SharedRead<Inventory>,
    /// Pending operations take turns at being asked about.
    operation_turn: Mutex<Instant>,
}

impl Api {
    pub(crate) fn new(setup: Setup, limiter: RateLimiter) -> Self {
        Self {
            setup,
            limiter,
            endpoint: OnceCell::new(),
            zones: SharedRead::default(),
            inventory: SharedRead::default(),
            operation_turn: Mutex::new(Instant::now()),
        }
    }

    /// Every NLB of the zone, from a list that began at `as_of` or later.
    pub(crate) async fn inventory(&self, as_of: Instant) -> Result<Arc<Inventory>, CloudError> {
        let list = async {
            let call = Call::get("list-load-balancers", "load-balancer");
            self.list(&call, "load-balancers").await.map(Inventory::new)
        };
        self.inventory.get(as_of, list).await
    }

    pub(crate) async fn nlb(&self, id: Uuid) -> Result<Option<Arc<MarkedNlb>>, CloudError> {
        let nlb: Option<Nlb> = self
            .find(&Call::get(
                "get-load-balancer",
                format!("load-balancer/{id}"),
            ))
            .await?;
        Ok(nlb.map(|nlb| Arc::new(MarkedNlb::new(nlb))))
    }

    /// `None` for a 404.
    pub(crate) async fn find<T: DeserializeOwned>(
        &self,
        call: &Call,
    ) -> Result<Option<T>, CloudError> {
        let endpoint = self.endpoint().await?;
        optional(self.send(endpoint, call).await)?
            .map(|body| parse(call, &body))
            .transpose()
    }

    pub(crate) async fn list<T: DeserializeOwned>(
        &self,
        call: &Call,
        key: &str,
    ) -> Result<Vec<T>, CloudError> {
        items(call, key, &self.send(self.endpoint().await?, call).await?)
    }

    async fn endpoint(&self) -> Result<&Url, CloudError> {
        if let Some(endpoint) = self.endpoint.get() {
            return Ok(endpoint);
        }
        let call = Call::get("list-zones", "zone");
        let list = async {
            items(
                &call,
                "zones",
                &self.send(&self.setup.first_endpoint, &call).await?,
            )
        };
        let zones = self
            .zones
            .get(Instant::now(), list)
            .await
            .map_err(|error| {
                let advice = "check that EXOSCALE_API_ENDPOINT is right and ends in /v2";
                CloudError::new(error.kind(), format!("{error}: {advice}"))
            })?;
        let zone = zones.iter().find(|zone| zone.name == self.setup.zone);
        let endpoint = zone
            .and_then(|zone| zone.api_endpoint.as_ref()?.parse().ok())
            .ok_or_else(|| {
                let (asked, known) = (
                    quoted(&self.setup.zone),
                    listed(zones.iter().map(|zone| &zone.name)),
                );
                CloudError::new(
                    ErrorKind::Rejected,
                    format!("EXOSCALE_API_ZONE: {asked} is no zone: use one of {known}"),
                )
            })?;
        Ok(self.endpoint.get_or_init(async || endpoint).await)
    }

    async fn send(&self, endpoint: &Url, call: &Call) -> Result<String, CloudError> {
        let mut url = endpoint.clone();
        url.set_path(&format!(
            "{}/{}",
            endpoint.path().trim_end_matches('/'),
            call.path
        ));
        let body = call.body.as_ref().map(Value::to_string).unwrap_or_default();
        let access = if call.method == Method::GET {
            Access::Read
        } else {
            Access::Write
        };
        let attempt = || async {
            let credentials = self.setup.credentials.current();
            let mut request = self.setup.http.request(call.method.clone(), url.clone());
            // The list of zones is public, and IAM may refuse a signed request for it.
            if call.operation != "list-zones" {
                let expires = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() + SIGNATURE_LIFE;
                let method = call.method.as_str();
                let header = signing::authorization(
                    &credentials,
                    method,
                    url.path(),
                    &body,
                    expires.as_secs(),
                );
                request = request.header(AUTHORIZATION, header);
            }
            if call.body.is_some() {
                request = request
                    .header(CONTENT_TYPE, "application/json")
                    .body(body.clone());
            }
            match Reply::to(call.operation, request).await? {
                Reply {
                    status: 200..300,
                    body,
                    ..
                } => Ok(body),
                Reply {
                    status,
                    retry_after,
                    body,
                } => Err(errors::of_reply(
                    call.operation,
                    status,
                    retry_after,
                    &credentials.redact(&body),
                )),
            }
        };
        self.limiter.call(call.operation, access, attempt).await
    }
}

fn parse<'a, T: serde::Deserialize<'a>>(call: &Call, body: &'a str) -> Result<T, CloudError> {
    serde_json::from_str(body).map_err(|error| unreadable(call, error))
}

/// A reply without the list is an error: taken for an empty list, it would mean "nothing exists".
fn items<T: DeserializeOwned>(call: &Call, key: &str, body: &str) -> Result<Vec<T>, CloudError> {
    let reply: HashMap<&str, &RawValue> = parse(call, body)?;
    parse(
        call,
        reply
            .get(key)
            .ok_or_else(|| unreadable(call, format!("it lacks {key}")))?
            .get(),
    )
}

fn unreadable(call: &Call, fault: impl std::fmt::Display) -> CloudError {
    CloudError::new(
        ErrorKind::Uncertain,
        format!("{}: cannot read the reply: {fault}", call.operation),
    )
}
