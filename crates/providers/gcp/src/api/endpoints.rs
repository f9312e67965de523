//! The endpoints of network endpoint groups.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use reqwest::Method;
use serde::Serialize;
use tokio::time::{Instant, timeout};
use trimtab_core::cloud::{Access, CloudError, ErrorKind, optional};

use super::Api;
use super::compute::{EndpointWithHealth, NetworkEndpoint};
use super::operations::Operation;
use super::transport::Call;
use crate::names::Path;

const ENDPOINTS_IN_A_CALL: usize = 500;
/// A detach is watched for this long, in case it is refused. After that it is left to drain.
const DETACH_WAIT: Duration = Duration::from_secs(1);
/// How long a drain that an earlier process has begun is expected to go on.
const INHERITED_DRAIN: Duration = Duration::from_secs(60);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ListRequest {
    health_status: &'static str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Batch<'a> {
    network_endpoints: &'a [NetworkEndpoint],
}

/// An endpoint that the API would not attach.
#[derive(Clone, Debug)]
pub(crate) struct RefusedEndpoint {
    pub(crate) endpoint: NetworkEndpoint,
    pub(crate) error: CloudError,
}

/// A detach whose operation still runs. It lasts as long as its endpoints' connections drain.
#[derive(Clone)]
struct Drain {
    operation: Path,
    endpoints: Vec<NetworkEndpoint>,
}

/// The drains of each group. A list does not always show that an endpoint is draining.
#[derive(Default)]
pub(super) struct Drains {
    by_group: Mutex<HashMap<Path, Vec<Drain>>>,
    first_read: OnceLock<Instant>,
}

impl Drains {
    fn lock(&self) -> MutexGuard<'_, HashMap<Path, Vec<Drain>>> {
        self.by_group.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn forget(&self, group: &Path) {
        self.lock().remove(group);
    }

    fn edit(&self, group: &Path, edit: impl FnOnce(&mut Vec<Drain>)) {
        let mut groups = self.lock();
        edit(groups.entry(group.clone()).or_default());
        groups.retain(|_, drains| !drains.is_empty());
    }
}

impl Api {
    /// A group's endpoints, with their health.
    ///
    /// Those that are draining are left out, since they need attaching again if they are wanted.
    pub(crate) async fn endpoints(
        &self,
        group: &Path,
    ) -> Result<Vec<EndpointWithHealth>, CloudError> {
        let draining = self.draining(group).await?;
        let operation = "networkEndpointGroups.listNetworkEndpoints";
        let request = ListRequest {
            health_status: "SHOW",
        };
        let call = Call::new(operation, Method::POST, &group.join("listNetworkEndpoints"));
        let mut endpoints: Vec<EndpointWithHealth> = self.items(&call.body(&request)?).await?;
        endpoints.retain(|listed| {
            let is_listed = |sent: &NetworkEndpoint| sent.names(&listed.network_endpoint);
            !listed.is_draining() && !draining.iter().any(is_listed)
        });
        Ok(endpoints)
    }

    /// Attaches all that the API will take, and returns the others.
    ///
    /// One bad endpoint fails its whole batch, so a refused batch is halved until it is found.
    pub(crate) async fn attach_endpoints(
        &self,
        group: &Path,
        endpoints: &[NetworkEndpoint],
    ) -> Result<Vec<RefusedEndpoint>, CloudError> {
        let attach = async |batch: &[NetworkEndpoint]| {
            let operation = "networkEndpointGroups.attachNetworkEndpoints";
            let path = group.join("attachNetworkEndpoints");
            self.write(&batch_call(operation, &path, batch)?).await
        };
        let mut refused = Vec::new();
        let mut batches: Vec<_> = endpoints.chunks(ENDPOINTS_IN_A_CALL).collect();
        while let Some(batch) = batches.pop() {
            match attach(batch).await {
                Ok(()) => self.end_drains(group, batch),
                Err(error) => refused.extend(halve(batch, error, &mut batches)?),
            }
        }
        Ok(refused)
    }

    /// Detaches endpoints without waiting for their connections to drain.
    ///
    /// One that is refused keeps no other attached, and is reported when the others are done.
    pub(crate) async fn detach_endpoints(
        &self,
        group: &Path,
        endpoints: &[NetworkEndpoint],
    ) -> Result<(), CloudError> {
        let mut refused = Vec::new();
        let mut batches: Vec<_> = endpoints.chunks(ENDPOINTS_IN_A_CALL).collect();
        while let Some(batch) = batches.pop() {
            if let Err(error) = self.detach(group, batch).await {
                refused.extend(halve(batch, error, &mut batches)?);
            }
        }
        // The likely cause passes by itself: an earlier process has begun to drain the endpoint.
        match refused.pop() {
            Some(refused) => Err(refused.error.with_kind(ErrorKind::Unavailable)),
            None => Ok(()),
        }
    }

    async fn detach(&self, group: &Path, batch: &[NetworkEndpoint]) -> Result<(), CloudError> {
        let operation = "networkEndpointGroups.detachNetworkEndpoints";
        let call = batch_call(operation, &group.join("detachNetworkEndpoints"), batch)?;
        let operation = self.start(&call).await?;
        let drain = Drain {
            operation: operation.self_link.clone(),
            endpoints: batch.to_vec(),
        };
        match timeout(DETACH_WAIT, self.finish(&call, operation)).await {
            Ok(outcome) => outcome,
            Err(_) => {
                self.drains.edit(group, |drains| drains.push(drain));
                Ok(())
            }
        }
    }

    /// The endpoints whose detach has not ended yet.
    async fn draining(&self, group: &Path) -> Result<Vec<NetworkEndpoint>, CloudError> {
        let drains = self.drains.lock().get(group).cloned();
        let mut draining = Vec::new();
        for drain in drains.unwrap_or_default() {
            let call = Call::get("operations.get", &drain.operation);
            let reply = self.transport.send::<Operation>(&call, Access::Read).await;
            if optional(reply)?.is_some_and(|operation| !operation.is_done()) {
                draining.extend(drain.endpoints);
            } else {
                self.drains.edit(group, |drains| {
                    drains.retain(|other| other.operation != drain.operation);
                });
            }
        }
        Ok(draining)
    }

    /// Whether a detach from this group was still under way when its endpoints were last read.
    pub(crate) fn has_drain(&self, group: &Path) -> bool {
        self.drains.lock().contains_key(group)
    }

    /// Whether one of these endpoints may be draining after a detach by an earlier process.
    ///
    /// Such an endpoint can look attached and merely unhealthy, and then vanishes.
    pub(crate) fn may_hide_a_drain(&self, endpoints: &[EndpointWithHealth]) -> bool {
        let first_read = self.drains.first_read.get_or_init(Instant::now);
        let mut healths = endpoints.iter().flat_map(|endpoint| &endpoint.healths);
        first_read.elapsed() < INHERITED_DRAIN && healths.any(|health| !health.is_healthy())
    }

    /// Whether this process is draining an endpoint.
    pub(crate) fn is_draining(&self, group: &Path, endpoint: &NetworkEndpoint) -> bool {
        let groups = self.drains.lock();
        let mut drains = groups.get(group).into_iter().flatten();
        drains.any(|drain| drain.endpoints.contains(endpoint))
    }

    fn end_drains(&self, group: &Path, attached: &[NetworkEndpoint]) {
        self.drains.edit(group, |drains| {
            for drain in drains {
                drain.endpoints.retain(|sent| !attached.contains(sent));
            }
        });
    }
}

fn batch_call(
    operation: &'static str,
    path: &Path,
    network_endpoints: &[NetworkEndpoint],
) -> Result<Call, CloudError> {
    Call::new(operation, Method::POST, path).body(&Batch { network_endpoints })
}

/// Queues the halves of a refused batch, or returns its only endpoint.
fn halve<'a>(
    batch: &'a [NetworkEndpoint],
    error: CloudError,
    queue: &mut Vec<&'a [NetworkEndpoint]>,
) -> Result<Option<RefusedEndpoint>, CloudError> {
    if error.kind() != ErrorKind::Rejected {
        return Err(error);
    }
    if let [endpoint] = batch {
        let endpoint = endpoint.clone();
        return Ok(Some(RefusedEndpoint { endpoint, error }));
    }
    let (first, second) = batch.split_at(batch.len() / 2);
    queue.extend([first, second]);
    Ok(None)
}
