//! Finds target groups by the start of their names, which the API cannot.
//!
//! A region may hold thousands. One listing now and then, with the names that this process has made
//! since, says which to ask for, so a pass costs the same however many others there are.

use std::collections::BTreeSet;
use std::time::Duration;

use aws_sdk_elasticloadbalancingv2::types::TargetGroup;
use tokio::sync::Mutex;
use tokio::time::Instant;
use trimtab_core::cloud::{CloudError, SharedRead, optional};

use super::elb::{PAGE_SIZE, pages};
use super::{Api, send};
use crate::names::GROUP_PREFIXES;

/// How old an index may be, outside teardown.
const LIFE: Duration = Duration::from_secs(300);
const NAMES_PER_CALL: usize = 20;

#[derive(Default)]
pub(crate) struct GroupIndex {
    names: Mutex<BTreeSet<String>>,
    listing: SharedRead<()>,
}

impl GroupIndex {
    /// Called before the create, whose reply may be lost.
    pub(crate) async fn add(&self, name: &str) {
        self.names.lock().await.insert(name.to_owned());
    }

    pub(crate) async fn remove(&self, name: &str) {
        self.names.lock().await.remove(name);
    }
}

impl Api {
    /// The time from which an index serves, unless it has to be `fresh` as of then.
    pub(crate) fn index_time(as_of: Instant, is_fresh: bool) -> Instant {
        as_of
            .checked_sub(LIFE)
            .filter(|_| !is_fresh)
            .unwrap_or(as_of)
    }

    /// The groups as they are now, of those that an index made at `indexed` or later names.
    pub(crate) async fn groups(
        &self,
        prefixes: &[String],
        indexed: Instant,
    ) -> Result<Vec<TargetGroup>, CloudError> {
        self.group_index
            .listing
            .get(indexed, self.index_groups())
            .await?;
        let index = self.group_index.names.lock().await;
        let mut names = Vec::new();
        for prefix in prefixes {
            names.extend(
                index
                    .range(prefix.clone()..)
                    .take_while(|name| name.starts_with(prefix))
                    .cloned(),
            );
        }
        drop(index);

        let (mut groups, mut batches) = (Vec::new(), Vec::from_iter(names.chunks(NAMES_PER_CALL)));
        while let Some(batch) = batches.pop() {
            match (optional(self.groups_named(batch).await)?, batch) {
                (Some(found), _) => groups.extend(found),
                (None, [gone]) => self.group_index.remove(gone).await,
                // One that has gone fails the whole call.
                (None, _) => batches.extend(batch.chunks(1)),
            }
        }
        Ok(groups)
    }

    pub(crate) async fn groups_named(
        &self,
        names: &[String],
    ) -> Result<Vec<TargetGroup>, CloudError> {
        let request = self
            .elb
            .describe_target_groups()
            .set_names(Some(names.to_vec()));
        Ok(send!(self, "DescribeTargetGroups", request)
            .await?
            .target_groups
            .unwrap_or_default())
    }

    async fn index_groups(&self) -> Result<(), CloudError> {
        let names = pages(|marker| async {
            let request = self
                .elb
                .describe_target_groups()
                .page_size(PAGE_SIZE)
                .set_marker(marker);
            let reply = send!(self, "DescribeTargetGroups", request).await?;
            let names = reply
                .target_groups
                .into_iter()
                .flatten()
                .filter_map(|it| it.target_group_name);
            let names =
                names.filter(|name| GROUP_PREFIXES.iter().any(|prefix| name.starts_with(prefix)));
            Ok((Some(names.collect()), reply.next_marker))
        });
        let names: Vec<String> = names.await?;
        self.group_index.names.lock().await.extend(names);
        Ok(())
    }
}
