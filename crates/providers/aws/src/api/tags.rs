//! Tag look-ups. What passes ask for while one call is under way shares the next.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;
use trimtab_core::cloud::{CloudError, ReadQueues, optional};

use super::{Api, send};
use crate::marks::Tags;

const ARNS_PER_CALL: usize = 20;
const FORGET_AFTER: Duration = Duration::from_secs(900);

#[derive(Default)]
pub(super) struct TagReader {
    waiting: Mutex<BTreeSet<String>>,
    /// When each read began, and `None` for what was not found.
    known: Mutex<HashMap<String, (Instant, Option<Tags>)>>,
    lanes: ReadQueues,
}

impl TagReader {
    /// The other lane may have read the same resources later.
    async fn learn(&self, began: Instant, found: Vec<(String, Option<Tags>)>) {
        let mut known = self.known.lock().await;
        known.retain(|_, (read, _)| read.elapsed() < FORGET_AFTER);
        for (arn, tags) in found {
            if known.get(&arn).is_none_or(|(read, _)| *read <= began) {
                known.insert(arn, (began, tags));
            }
        }
    }
}

impl Api {
    /// From reads that began at `as_of` or later. What does not exist is left out.
    pub(crate) async fn tags<'a>(
        &self,
        arns: impl IntoIterator<Item = &'a str>,
        as_of: Instant,
    ) -> Result<BTreeMap<String, Tags>, CloudError> {
        let (asked, arns) = (
            Instant::now(),
            BTreeSet::from_iter(arns.into_iter().map(str::to_owned)),
        );
        self.tags.waiting.lock().await.extend(arns.iter().cloned());
        let _turn = self.tags.lanes.enter().await;
        let known = self.tags.known.lock().await;
        // Absence is never kept for later: a new resource may just not be visible yet.
        let is_fresh = |(read, tags): &(Instant, Option<Tags>)| {
            *read >= if tags.is_some() { as_of } else { asked }
        };
        let mut missing: Vec<_> = arns
            .iter()
            .filter(|arn| !known.get(*arn).is_some_and(is_fresh))
            .cloned()
            .collect();
        // Taken now, since the other lane may forget them meanwhile.
        let mut answer: BTreeMap<_, _> = arns
            .iter()
            .filter_map(|arn| Some((arn.clone(), known.get(arn)?.1.clone())))
            .collect();
        let mut waiting = self.tags.waiting.lock().await;
        waiting.retain(|arn| !arns.contains(arn));
        let room = missing.len().next_multiple_of(ARNS_PER_CALL) - missing.len();
        let riders = waiting.extract_if(.., |arn| !known.get(arn).is_some_and(is_fresh));
        missing.extend(riders.take(room));
        drop((waiting, known));

        let mut batches = Vec::from_iter(missing.chunks(ARNS_PER_CALL));
        while let Some(batch) = batches.pop() {
            let (began, request) = (
                Instant::now(),
                self.elb
                    .describe_tags()
                    .set_resource_arns(Some(batch.to_vec())),
            );
            let found: Vec<_> = match (optional(send!(self, "DescribeTags", request).await)?, batch)
            {
                (Some(found), _) => {
                    let described = found
                        .tag_descriptions
                        .into_iter()
                        .flatten()
                        .filter_map(|it| {
                            let tags = it.tags.into_iter().flatten();
                            let tags = tags
                                .filter_map(|tag| Some((tag.key?, tag.value.unwrap_or_default())));
                            Some((it.resource_arn?, Some(Tags(tags.collect()))))
                        });
                    described.collect()
                }
                (None, [gone]) => vec![(gone.clone(), None)],
                // One that has gone fails the whole call.
                (None, _) => {
                    batches.extend(batch.chunks(batch.len().div_ceil(2)));
                    continue;
                }
            };
            answer.extend(found.iter().filter(|(arn, _)| arns.contains(arn)).cloned());
            self.tags.learn(began, found).await;
        }
        Ok(answer
            .into_iter()
            .filter_map(|(arn, tags)| Some((arn, tags?)))
            .collect())
    }
}
