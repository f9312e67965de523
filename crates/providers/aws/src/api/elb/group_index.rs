//! Finds target groups by the start of their names, which the API cannot.
//!
//! A region may hold thousands. One listing now and then, with the names that this process has made
//! since, says which to ask for, so a reconcile costs the same however many others there are.

use std::collections::BTreeSet;
use std::time::Duration;

use aws_sdk_elasticloadbalancingv2::types::TargetGroup;
use tokio::sync::Mutex;
use tokio::time::Instant;
use trimtab_core::cloud::{CloudError, SharedRead, optional};

use super::client::{ElbClient, PAGE_SIZE, send};
use crate::api::paging::{Page, all_pages};
use crate::names::GROUP_PREFIXES;

/// How old an index may be, outside a teardown.
const INDEX_LIFE: Duration = Duration::from_secs(300);
const NAMES_PER_CALL: usize = 20;

/// The earliest time at which an index may have been made to serve a reconcile.
pub(crate) fn index_time(as_of: Instant) -> Instant {
    as_of.checked_sub(INDEX_LIFE).unwrap_or(as_of)
}

#[derive(Default)]
pub(crate) struct GroupIndex {
    names: Mutex<BTreeSet<String>>,
    listing: SharedRead<()>,
}

impl GroupIndex {
    /// Call this before the create, whose reply may be lost.
    pub(crate) async fn add(&self, name: &str) {
        self.names.lock().await.insert(name.to_owned());
    }

    pub(crate) async fn remove(&self, name: &str) {
        self.names.lock().await.remove(name);
    }

    pub(super) async fn find(
        &self,
        client: &ElbClient,
        prefixes: &[String],
        indexed: Instant,
    ) -> Result<Vec<TargetGroup>, CloudError> {
        self.listing.get(indexed, self.refill(client)).await?;
        let names = self.names_with(prefixes).await;
        let mut groups = Vec::new();
        let mut batches = Vec::from_iter(names.chunks(NAMES_PER_CALL));
        while let Some(batch) = batches.pop() {
            match (read_groups(client, batch).await?, batch) {
                (Some(found), _) => groups.extend(found),
                (None, [gone]) => self.remove(gone).await,
                (None, _) => batches.extend(batch.chunks(1)),
            }
        }
        Ok(groups)
    }

    async fn names_with(&self, prefixes: &[String]) -> Vec<String> {
        let index = self.names.lock().await;
        let mut names = Vec::new();
        for prefix in prefixes {
            let from_prefix = index.range(prefix.clone()..);
            names.extend(
                from_prefix
                    .take_while(|name| name.starts_with(prefix))
                    .cloned(),
            );
        }
        names
    }

    async fn refill(&self, client: &ElbClient) -> Result<(), CloudError> {
        let request = client.sdk.describe_target_groups().page_size(PAGE_SIZE);
        let names = all_pages(|marker| async {
            let request = request.clone().set_marker(marker);
            let reply = send!(client, "DescribeTargetGroups", request).await?;
            Page::new(
                reply.target_groups.map(names_of_interest),
                reply.next_marker,
            )
        })
        .await?;
        self.names.lock().await.extend(names);
        Ok(())
    }
}

fn names_of_interest(groups: Vec<TargetGroup>) -> Vec<String> {
    groups
        .into_iter()
        .filter_map(|group| group.target_group_name)
        .filter(|name| GROUP_PREFIXES.iter().any(|prefix| name.starts_with(prefix)))
        .collect()
}

/// Returns `None` if one of the groups does not exist, since that fails the whole call.
pub(super) async fn read_groups(
    client: &ElbClient,
    names: &[String],
) -> Result<Option<Vec<TargetGroup>>, CloudError> {
    let request = client
        .sdk
        .describe_target_groups()
        .set_names(Some(names.to_vec()));
    match optional(send!(client, "DescribeTargetGroups", request).await)? {
        Some(reply) => Ok(Some(Page::new(reply.target_groups, None)?.items)),
        None => Ok(None),
    }
}
