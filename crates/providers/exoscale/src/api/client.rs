//! Sends signed requests to the zone's endpoint.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use reqwest::header::{AUTHORIZATION, CONTENT_TYPE};
use reqwest::{Method, Url};
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;
use tokio::time::Instant;
use trimtab_core::cloud::{
    Access, CloudError, ErrorKind, RateLimiter, Reply, SharedRead, optional,
};
use trimtab_core::text::{listed, quoted};
use uuid::Uuid;

use super::call::Call;
use super::polling::Polling;
use super::{errors, signing};
use crate::iam;
use crate::inventory::{Inventory, MarkedNlb};
use crate::model::{Nlb, Zone};
use crate::setup::Setup;

const SIGNATURE_LIFE: Duration = Duration::from_secs(600);

pub(crate) struct Api {
    setup: Setup,
    limiter: RateLimiter,
    endpoint: OnceCell<Url>,
    zones: SharedRead<Vec<Zone>>,
    inventory: SharedRead<Inventory>,
    pub(super) polling: Polling,
}

impl Api {
    pub(crate) fn new(setup: Setup, limiter: RateLimiter) -> Self {
        Self {
            setup,
            limiter,
            endpoint: OnceCell::new(),
            zones: SharedRead::default(),
            inventory: SharedRead::default(),
            polling: Polling::default(),
        }
    }

    pub(crate) fn zone(&self) -> &str {
        &self.setup.zone
    }

    /// Every NLB of the zone, from a list that began at `as_of` or later.
    pub(crate) async fn inventory(&self, as_of: Instant) -> Result<Arc<Inventory>, CloudError> {
        let list = async {
            let call = Call::get(iam::LIST_NLBS, "load-balancer");
            self.list(&call, "load-balancers").await.map(Inventory::new)
        };
        self.inventory.get(as_of, list).await
    }

    /// Reads one NLB past the list, which may lag.
    pub(crate) async fn nlb(&self, id: Uuid) -> Result<Option<Arc<MarkedNlb>>, CloudError> {
        let call = Call::get(iam::GET_NLB, format!("load-balancer/{id}"));
        let nlb = self.find::<Nlb>(&call).await?;
        Ok(nlb.map(MarkedNlb::new).map(Arc::new))
    }

    pub(crate) async fn request<T: DeserializeOwned>(&self, call: &Call) -> Result<T, CloudError> {
        let reply = self.send(self.endpoint().await?, call).await?;
        call.parse(&reply)
    }

    /// Returns `None` if the resource does not exist.
    pub(crate) async fn find<T: DeserializeOwned>(
        &self,
        call: &Call,
    ) -> Result<Option<T>, CloudError> {
        // A 404 for the list of zones says nothing about the resource.
        self.endpoint().await?;
        optional(self.request(call).await)
    }

    pub(crate) async fn list<T: DeserializeOwned>(
        &self,
        call: &Call,
        key: &str,
    ) -> Result<Vec<T>, CloudError> {
        let reply = self.send(self.endpoint().await?, call).await?;
        call.parse_list(&reply, key)
    }

    async fn endpoint(&self) -> Result<&Url, CloudError> {
        if let Some(endpoint) = self.endpoint.get() {
            return Ok(endpoint);
        }
        // The read is shared so that, in an outage, the callers do not each wait for their own.
        let zones = self.zones.get(Instant::now(), self.list_zones()).await?;
        let zone = zones.iter().find(|zone| zone.name == self.zone());
        let Some(endpoint) = zone.and_then(|zone| zone.api_endpoint.as_ref()?.parse().ok()) else {
            let message = format!(
                "EXOSCALE_API_ZONE: {} is not a zone: use one of {}",
                quoted(self.zone()),
                listed(zones.iter().map(|zone| &zone.name))
            );
            return Err(CloudError::new(ErrorKind::Rejected, message));
        };
        Ok(self.endpoint.get_or_init(async || endpoint).await)
    }

    async fn list_zones(&self) -> Result<Vec<Zone>, CloudError> {
        const ADVICE: &str = "check that EXOSCALE_API_ENDPOINT is right and ends in /v2";
        let call = Call::get(iam::LIST_ZONES, "zone");
        let reply = self.send(&self.setup.first_endpoint, &call).await;
        reply
            .and_then(|reply| call.parse_list(&reply, "zones"))
            .map_err(|error| CloudError::new(error.kind(), format!("{error}: {ADVICE}")))
    }

    async fn send(&self, endpoint: &Url, call: &Call) -> Result<String, CloudError> {
        let mut url = endpoint.clone();
        let base = endpoint.path().trim_end_matches('/');
        url.set_path(&format!("{base}/{}", call.path));
        let access = if call.method == Method::GET {
            Access::Read
        } else {
            Access::Write
        };
        self.limiter
            .call(call.action.name, access, || self.send_once(&url, call))
            .await
    }

    async fn send_once(&self, url: &Url, call: &Call) -> Result<String, CloudError> {
        let credentials = self.setup.credentials.current();
        let mut request = self.setup.http.request(call.method.clone(), url.clone());
        // The list of zones is public, and IAM may refuse a signed request for it.
        if call.action != iam::LIST_ZONES {
            let expires = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() + SIGNATURE_LIFE;
            let authorization = signing::authorization(
                &credentials,
                call.method.as_str(),
                url.path(),
                &call.body,
                expires.as_secs(),
            );
            request = request.header(AUTHORIZATION, authorization);
        }
        if !call.body.is_empty() {
            request = request
                .header(CONTENT_TYPE, "application/json")
                .body(call.body.clone());
        }

        let mut reply = Reply::to(call.action.name, request).await?;
        if (200..300).contains(&reply.status) {
            return Ok(reply.body);
        }
        reply.body = credentials.redact(&reply.body);
        Err(errors::of_reply(call.action, &reply))
    }
}
