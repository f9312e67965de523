//! Tag look-ups. What passes ask for while one call is under way shares the next.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;
use trimtab_core::cloud::{CloudError, optional};

use super::{Api, send};
use crate::marks::Tags;

const ARNS_PER_CALL: usize = 20;
const FORGET_AFTER: Duration = Duration::from_secs(900);

#[derive(Default)]
pub(super) struct TagReader {
    waiting: Mutex<BTreeSet<String>>,
    /// When each read began, and `None` for what was not found.
    known: Mutex<HashMap<String, (Instant, Option<Tags>)>>,
}

impl Api {
    /// From reads that began at `as_of` or later. What does not exist is left out.
    pub(crate) async fn tags<'a>(
        &self,
        arns: impl IntoIterator<Item = &'a str>,
        as_of: Instant,
    ) -> Result<BTreeMap<String, Tags>, CloudError> {
        let (asked, arns) =
            (Instant::now(), BTreeSet::from_iter(arns.into_iter().map(str::to_owned)));
        self.tags.waiting.lock().await.extend(arns.iter().cloned());
        let mut known = self.tags.known.lock().await;
        // Absence is never kept for later: a new resource may just not be visible yet.
        let is_fresh = |(read, tags): &(Instant, Option<Tags>)| {
            *read >= if tags.is_some() { as_of } else { asked }
        };
        let mut missing: Vec<_> =
            arns.iter().filter(|arn| !known.get(*arn).is_some_and(is_fresh)).cloned().collect();
        let mut waiting = self.tags.waiting.lock().await;
        waiting.retain(|arn| !arns.contains(arn));
        let room = missing.len().next_multiple_of(ARNS_PER_CALL) - missing.len();
        let riders = waiting.extract_if(.., |arn| !known.get(arn).is_some_and(is_fresh));
        missing.extend(riders.take(room));
        drop(waiting);

        let mut batches = Vec::from_iter(missing.chunks(ARNS_PER_CALL));
        while let Some(batch) = batches.pop() {
            let (began, request) =
                (Instant::now(), self.elb.describe_tags().set_resource_arns(Some(batch.to_vec())));
            let found = optional(send!(self, "DescribeTags", request).await)?;
            known.retain(|_, (read, _)| read.elapsed() < FORGET_AFTER);
            match (found, batch) {
                (Some(found), _) => {
                    known.extend(found.tag_descriptions.into_iter().flatten().filter_map(|it| {
                        let tags = it.tags.into_iter().flatten();
                        let tags =
                            tags.filter_map(|tag| Some((tag.key?, tag.value.unwrap_or_default())));
                        Some((it.resource_arn?, (began, Some(Tags(tags.collect())))))
                    }))
                }
                (None, [gone]) => drop(known.insert(gone.clone(), (began, None))),
                // One that has gone fails the whole call.
                (None, _) => batches.extend(batch.chunks(batch.len().div_ceil(2))),
            }
        }
        Ok(arns
            .into_iter()
            .filter_map(|arn| known.get(&arn)?.1.clone().map(|tags| (arn, tags)))
            .collect())
    }
}
