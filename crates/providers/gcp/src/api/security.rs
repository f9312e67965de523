//! The Network Security API, for client TLS policies. Its operations have no wait call.

use reqwest::Method;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use trimtab_core::cloud::{Access, CloudError, ErrorKind, optional};

use super::operations::{BETWEEN_WAITS, LONGEST_OPERATION};
use super::transport::{Call, Transport};
use crate::names::Path;

#[derive(Deserialize)]
struct Operation {
    name: Path,
    #[serde(default)]
    done: bool,
    error: Option<Status>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    code: u8,
    message: String,
}

impl Status {
    /// The codes are gRPC's.
    fn kind(&self) -> ErrorKind {
        match self.code {
            2 | 4 | 13 => ErrorKind::Uncertain,
            5 => ErrorKind::NotFound,
            7 | 16 => ErrorKind::Denied,
            8 => ErrorKind::Quota,
            10 | 14 => ErrorKind::Unavailable,
            _ => ErrorKind::Rejected,
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page<T> {
    client_tls_policies: Option<Vec<T>>,
    #[serde(default)]
    next_page_token: String,
}

#[derive(Clone)]
pub(crate) struct SecurityApi(Transport);

impl SecurityApi {
    pub(super) fn new(transport: Transport) -> Self {
        Self(transport)
    }

    /// Reads a policy that may not exist.
    pub(crate) async fn get<T: DeserializeOwned>(
        &self,
        path: &Path,
    ) -> Result<Option<T>, CloudError> {
        optional(self.read(path).await)
    }

    /// Reads a policy that must exist.
    pub(crate) async fn read<T: DeserializeOwned>(&self, path: &Path) -> Result<T, CloudError> {
        let call = Call::get("clientTlsPolicies.get", path);
        self.0.send(&call, Access::Read).await
    }

    /// Every policy of one location.
    pub(crate) async fn list<T: DeserializeOwned>(
        &self,
        collection: &Path,
    ) -> Result<Vec<T>, CloudError> {
        let first = Call::get("clientTlsPolicies.list", collection);
        let mut call = first.clone();
        let mut policies = Vec::new();
        loop {
            let page: Page<T> = self.0.send(&call, Access::Read).await?;
            policies.extend(page.client_tls_policies.unwrap_or_default());
            let next = first.clone().query("pageToken", &page.next_page_token);
            if page.next_page_token.is_empty() {
                return Ok(policies);
            }
            if next == call {
                return Err(call.unexpected_reply());
            }
            call = next;
        }
    }

    pub(crate) async fn create(
        &self,
        path: &Path,
        body: &impl Serialize,
    ) -> Result<(), CloudError> {
        let call = Call::new("clientTlsPolicies.create", Method::POST, &path.collection())
            .query("clientTlsPolicyId", path.name());
        self.write(&call.body(body)?).await
    }

    /// Sets the fields that `mask` names to their values in `body`.
    pub(crate) async fn patch(
        &self,
        path: &Path,
        mask: &[&str],
        body: &impl Serialize,
    ) -> Result<(), CloudError> {
        let call = Call::new("clientTlsPolicies.patch", Method::PATCH, path)
            .query("updateMask", mask.join(","));
        self.write(&call.body(body)?).await
    }

    /// Deletes a policy. One that is gone already counts as deleted.
    pub(crate) async fn delete(&self, path: &Path) -> Result<(), CloudError> {
        let call = Call::new("clientTlsPolicies.delete", Method::DELETE, path);
        optional(self.write(&call).await).map(drop)
    }

    async fn write(&self, call: &Call) -> Result<(), CloudError> {
        let began = Instant::now();
        let mut operation: Operation = self.0.send(call, Access::Write).await?;
        let poll = Call::get("operations.get", &operation.name);
        while !operation.done {
            if began.elapsed() > LONGEST_OPERATION {
                return Err(call.error(ErrorKind::Uncertain, "it has not ended in time"));
            }
            sleep((began.elapsed() / 4).max(BETWEEN_WAITS)).await;
            let reply = self.0.send(&poll, Access::Read).await;
            operation = reply.map_err(|error| error.with_kind(ErrorKind::Uncertain))?;
        }
        match operation.error {
            Some(status) => Err(call.error(status.kind(), &status.message)),
            None => Ok(()),
        }
    }
}
