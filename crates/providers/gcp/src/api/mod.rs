//! The client for the Compute and Network Security APIs, both version 1.

mod errors;
pub(crate) mod json;

use std::time::Duration;

use google_cloud_auth::credentials::{Builder, CacheableResource, Credentials};
use reqwest::header::{CONTENT_TYPE, HeaderMap};
use reqwest::{Method, Url};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};
use trimtab_core::SetupError;
use trimtab_core::cloud::{Access, CloudError, ErrorKind, RateLimiter, Reply, optional};
use uuid::Uuid;

pub(crate) use self::errors::{Cause, Refusal};
use self::json::{items, text};
use crate::names::Path;

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const TOKEN_PATIENCE: Duration = Duration::from_secs(15);
/// The server ends a wait after two minutes.
const WAIT_PATIENCE: Duration = Duration::from_secs(150);
const LONGEST_OPERATION: Duration = Duration::from_secs(600);
/// A wait may return unfinished at once, so they are spaced out.
const BETWEEN_WAITS: Duration = Duration::from_millis(200);
const ATTEMPTS: u32 = 5;
/// It doubles, so that the attempts outlast a read that lags or another writer's burst.
const AFTER_CONFLICT: Duration = Duration::from_millis(200);
const ENDPOINTS_IN_A_CALL: usize = 500;

/// One request. `operation` is the method's name in the API's description.
#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub(crate) operation: &'static str,
    pub(crate) method: &'a Method,
    pub(crate) path: &'a Path,
    pub(crate) body: Option<&'a Value>,
}

impl<'a> Call<'a> {
    pub(crate) fn get(operation: &'static str, path: &'a Path) -> Self {
        Self {
            operation,
            method: &Method::GET,
            path,
            body: None,
        }
    }

    pub(crate) fn patch(operation: &'static str, path: &'a Path, body: &'a Value) -> Self {
        Self {
            operation,
            method: &Method::PATCH,
            path,
            body: Some(body),
        }
    }

    pub(crate) fn post(operation: &'static str, path: &'a Path, body: &'a Value) -> Self {
        Self {
            operation,
            method: &Method::POST,
            path,
            body: Some(body),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Api {
    endpoint: Url,
    /// What comes before a resource's path.
    base: &'static str,
    http: reqwest::Client,
    credentials: Credentials,
    limiter: RateLimiter,
}

impl Api {
    pub(crate) fn new(endpoint: Url, limiter: RateLimiter) -> Result<Self, SetupError> {
        // The library's own words can quote the file, which holds a key.
        let credentials = Builder::default().with_scopes([SCOPE]).build().map_err(|error| {
            let fault = if error.is_loading() { "cannot be read" } else { "are not valid" };
            SetupError(format!(
                "the Application Default Credentials {fault}: check GOOGLE_APPLICATION_CREDENTIALS"
            ))
        })?;
        Ok(Self {
            endpoint,
            base: "/compute/v1",
            http: trimtab_core::cloud::http_client()?,
            credentials,
            limiter,
        })
    }

    /// A client for another API, with the same credentials.
    pub(crate) fn beside(&self, endpoint: Url, base: &'static str) -> Self {
        Self {
            endpoint,
            base,
            ..self.clone()
        }
    }

    /// A write to an API whose operations have no wait call.
    pub(crate) async fn write_and_poll(
        &self,
        call: Call<'_>,
        query: Option<(&str, &str)>,
    ) -> Result<(), CloudError> {
        let (began, mut operation) = (Instant::now(), self.send(call, Access::Write, query).await?);
        let path = json::path(&operation["name"]);
        while operation["done"] != true {
            if began.elapsed() > LONGEST_OPERATION {
                return Err(CloudError::new(
                    ErrorKind::Uncertain,
                    format!("{}: it has not ended in time", call.operation),
                ));
            }
            sleep((began.elapsed() / 4).max(BETWEEN_WAITS)).await;
            operation = self
                .read(Call::get("operations.get", &path))
                .await
                .map_err(|it| CloudError::new(ErrorKind::Uncertain, it.to_string()))?;
        }
        let failed = |error: &Value| {
            CloudError::new(
                ErrorKind::Rejected,
                format!("{}: {}", call.operation, text(&error["message"])),
            )
        };
        operation
            .get("error")
            .map_or(Ok(()), |error| Err(failed(error)))
    }

    /// `None` for a 404.
    pub(crate) async fn get(
        &self,
        operation: &'static str,
        path: &Path,
    ) -> Result<Option<Value>, CloudError> {
        optional(self.read(Call::get(operation, path)).await)
    }

    pub(crate) async fn read(&self, call: Call<'_>) -> Result<Value, CloudError> {
        Ok(self.send(call, Access::Read, None).await?)
    }

    /// Every item of every page, each passed through `keep`. An aggregated list is flattened.
    pub(crate) async fn list<T>(
        &self,
        call: Call<'_>,
        keep: impl Fn(&Value) -> Option<T>,
    ) -> Result<Vec<T>, CloudError> {
        let (mut all, mut token) = (Vec::new(), None::<String>);
        loop {
            let page = self
                .send(
                    call,
                    Access::Read,
                    token.as_deref().map(|token| ("pageToken", token)),
                )
                .await?;
            if items(&page["unreachables"]).next().is_some() {
                let message = format!("{}: cannot reach {}", call.operation, page["unreachables"]);
                return Err(CloudError::new(ErrorKind::Unavailable, message));
            }
            let scopes = page["items"]
                .as_object()
                .into_iter()
                .flat_map(|scopes| scopes.values());
            let aggregated = scopes.flat_map(|scope| items(&scope[call.path.name()]));
            all.extend(items(&page["items"]).chain(aggregated).filter_map(&keep));
            match text(&page["nextPageToken"]) {
                "" => return Ok(all),
                next => token = Some(next.to_owned()),
            }
        }
    }

    /// Reads the resource and lets `write` write on that, again if someone else wrote in between.
    pub(crate) async fn with_fingerprint<F>(
        &self,
        get: &'static str,
        path: &Path,
        write: impl Fn(Value) -> F,
    ) -> Result<(), CloudError>
    where
        F: Future<Output = Result<(), Refusal>>,
    {
        let mut attempt = 1;
        loop {
            match write(self.read(Call::get(get, path)).await?).await {
                Err(refusal) if refusal.cause == Cause::StaleFingerprint && attempt < ATTEMPTS => {
                    sleep(AFTER_CONFLICT * 2u32.pow(attempt - 1)).await;
                    attempt += 1
                }
                outcome => return Ok(outcome?),
            }
        }
    }

    /// What is gone already counts as deleted.
    pub(crate) async fn delete(&self, operation: &'static str, path: &Path) -> Result<(), Refusal> {
        match self
            .write(Call {
                operation,
                method: &Method::DELETE,
                path,
                body: None,
            })
            .await
        {
            Err(refusal) if refusal.error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }

    /// A group's endpoints, with their health.
    pub(crate) async fn endpoints<T>(
        &self,
        group: &Path,
        keep: impl Fn(&Value) -> Option<T>,
    ) -> Result<Vec<T>, CloudError> {
        let (list, body) = (
            group.join("listNetworkEndpoints"),
            json!({"healthStatus": "SHOW"}),
        );
        // A detached endpoint stays listed while it drains, and needs attaching again if it is wanted back.
        let is_draining = |endpoint: &Value| {
            items(&endpoint["healths"])
                .any(|it| it["healthState"] == "DRAINING" || it["ipv6HealthState"] == "DRAINING")
        };
        let call = Call::post("networkEndpointGroups.listNetworkEndpoints", &list, &body);
        self.list(call, |endpoint| {
            keep(endpoint).filter(|_| !is_draining(endpoint))
        })
        .await
    }

    /// Attaches before it detaches.
    pub(crate) async fn move_endpoints(
        &self,
        group: &Path,
        attach: Vec<Value>,
        detach: Vec<Value>,
    ) -> Result<(), CloudError> {
        for (operation, verb, endpoints) in [
            (
                "networkEndpointGroups.attachNetworkEndpoints",
                "attachNetworkEndpoints",
                attach,
            ),
            (
                "networkEndpointGroups.detachNetworkEndpoints",
                "detachNetworkEndpoints",
                detach,
            ),
        ] {
            for batch in endpoints.chunks(ENDPOINTS_IN_A_CALL) {
                self.write(Call::post(
                    operation,
                    &group.join(verb),
                    &json!({"networkEndpoints": batch}),
                ))
                .await?;
            }
        }
        Ok(())
    }

    /// Sends a write, and waits until its operation has ended.
    pub(crate) async fn write(&self, call: Call<'_>) -> Result<(), Refusal> {
        let (mut attempt, mut request_id) = (1, Uuid::new_v4().to_string());
        loop {
            let outcome = match self
                .send(call, Access::Write, Some(("requestId", &request_id)))
                .await
            {
                // The same ID again makes the server answer with the first operation, if there was one.
                Err(lost) if lost.error.kind() == ErrorKind::Uncertain && attempt < ATTEMPTS => {
                    None
                }
                Err(refusal) => Some(Err(refusal)),
                Ok(operation) => Some(self.finish(call.operation, operation).await),
            };
            match outcome {
                None => {}
                Some(Err(refusal))
                    if attempt < ATTEMPTS
                        && matches!(
                            refusal.error.kind(),
                            ErrorKind::Busy | ErrorKind::Throttled { .. }
                        ) =>
                {
                    request_id = Uuid::new_v4().to_string();
                }
                Some(outcome) => return outcome,
            }
            sleep(BETWEEN_WAITS * 2u32.pow(attempt - 1)).await;
            attempt += 1;
        }
    }

    async fn finish(&self, name: &'static str, mut operation: Value) -> Result<(), Refusal> {
        let (began, path) = (
            Instant::now(),
            json::path(&operation["selfLink"]).join("wait"),
        );
        let uncertain = |why: &str| CloudError::new(ErrorKind::Uncertain, format!("{name}: {why}"));
        while operation["status"] != "DONE" {
            if began.elapsed() > LONGEST_OPERATION {
                return Err(uncertain("it has not ended in time").into());
            }
            let (asked, call) = (
                Instant::now(),
                Call {
                    operation: "operations.wait",
                    method: &Method::POST,
                    path: &path,
                    body: None,
                },
            );
            // Operations expire, so even a 404 says nothing of the outcome. The next pass reads it.
            operation = self
                .send(call, Access::Wait, None)
                .await
                .map_err(|it| uncertain(&format!("it is under way, but {}", it.error)))?;
            if operation["status"] != "DONE" {
                tokio::time::sleep_until(asked + BETWEEN_WAITS).await;
            }
        }
        errors::of_operation(name, &operation).map_or(Ok(()), Err)
    }

    async fn send(
        &self,
        call: Call<'_>,
        access: Access,
        query: Option<(&str, &str)>,
    ) -> Result<Value, Refusal> {
        let mut url = self.endpoint.clone();
        url.set_path(&format!("{}/{}", self.base, call.path));
        url.set_query(None);
        if let Some((name, value)) = query {
            url.query_pairs_mut().append_pair(name, value);
        }
        // The limiter sees only the kind of a refusal. Its cause comes out beside it.
        let cause = std::sync::OnceLock::new();
        let attempt = || async {
            let mut request = self
                .http
                .request(call.method.clone(), url.clone())
                .headers(self.authorization().await?);
            if call.method != Method::GET {
                let body = call.body.map(Value::to_string).unwrap_or_default();
                request = request
                    .header(CONTENT_TYPE, "application/json")
                    .header("Content-Length", body.len())
                    .body(body);
            }
            if access == Access::Wait {
                request = request.timeout(WAIT_PATIENCE);
            }
            match Reply::to(call.operation, request).await? {
                Reply {
                    status: 200..300,
                    body,
                    ..
                } => serde_json::from_str(&body)
                    .ok()
                    .filter(Value::is_object)
                    .ok_or_else(|| {
                        CloudError::new(
                            ErrorKind::Uncertain,
                            format!("{}: the reply is not JSON", call.operation),
                        )
                    }),
                Reply {
                    status,
                    retry_after,
                    body,
                } => {
                    let refusal = errors::of_reply(call.operation, status, retry_after, &body);
                    if refusal.cause != Cause::Other {
                        cause.get_or_init(|| refusal.cause);
                    }
                    Err(refusal.error)
                }
            }
        };
        let result = self.limiter.call(call.operation, access, attempt).await;
        result.map_err(|error| Refusal {
            cause: cause.get().copied().unwrap_or(Cause::Other),
            error,
        })
    }

    async fn authorization(&self) -> Result<HeaderMap, CloudError> {
        let failed = |kind| {
            CloudError::new(
                kind,
                "cannot get an access token: check GOOGLE_APPLICATION_CREDENTIALS, or the pod's workload identity",
            )
        };
        match timeout(TOKEN_PATIENCE, self.credentials.headers(Default::default())).await {
            Ok(Ok(CacheableResource::New { data, .. })) => Ok(data),
            Ok(Err(error)) if !error.is_transient() => Err(failed(ErrorKind::Denied)),
            _ => Err(failed(ErrorKind::Unavailable)),
        }
    }
}
