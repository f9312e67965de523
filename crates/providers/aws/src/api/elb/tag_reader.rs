//! Reads tags. What reconciles ask for while one call is under way shares the next.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;
use trimtab_core::cloud::{CloudError, ReadQueues, optional};

use super::client::{ElbClient, send};
use crate::api::paging::Page;
use crate::tags::Tags;

const ARNS_PER_CALL: usize = 20;
const FORGET_AFTER: Duration = Duration::from_secs(900);

/// Tags by ARN, with `None` for a resource that was not found.
type Answers = BTreeMap<String, Option<Tags>>;

struct Reading {
    began: Instant,
    tags: Option<Tags>,
}

#[derive(Default)]
pub(super) struct TagReader {
    /// The ARNs that callers in the queues will ask for.
    waiting: Mutex<BTreeSet<String>>,
    known: Mutex<HashMap<String, Reading>>,
    queues: ReadQueues,
}

impl TagReader {
    pub(super) async fn read(
        &self,
        client: &ElbClient,
        arns: &[&str],
        as_of: Instant,
    ) -> Result<BTreeMap<String, Tags>, CloudError> {
        let asked = Instant::now();
        let arns: BTreeSet<String> = arns.iter().map(ToString::to_string).collect();
        self.waiting.lock().await.extend(arns.iter().cloned());
        let _turn = self.queues.enter().await;

        let (mut answers, missing) = self.sort_out(&arns, as_of, asked).await;
        let mut batches = Vec::from_iter(missing.chunks(ARNS_PER_CALL));
        while let Some(batch) = batches.pop() {
            let began = Instant::now();
            let found = match (describe(client, batch).await?, batch) {
                (Some(found), _) => found,
                (None, [gone]) => Answers::from([(gone.clone(), None)]),
                (None, _) => {
                    batches.extend(batch.chunks(batch.len().div_ceil(2)));
                    continue;
                }
            };
            answers.extend(found.clone());
            self.remember(began, found).await;
        }
        answers.retain(|arn, _| arns.contains(arn));
        Ok(answers
            .into_iter()
            .filter_map(|(arn, tags)| Some((arn, tags?)))
            .collect())
    }

    /// Returns what is known of `arns`, and the ARNs to read. Others' fill up the last call.
    async fn sort_out(
        &self,
        arns: &BTreeSet<String>,
        as_of: Instant,
        asked: Instant,
    ) -> (Answers, Vec<String>) {
        let known = self.known.lock().await;
        let fresh = |arn: &String| {
            let reading = known.get(arn)?;
            // Absence is never kept for later, since a new resource may just not be visible yet.
            let oldest = if reading.tags.is_some() { as_of } else { asked };
            (reading.began >= oldest).then_some(&reading.tags)
        };
        let mut answers = Answers::new();
        let mut missing = Vec::new();
        for arn in arns {
            match fresh(arn) {
                Some(tags) => {
                    answers.insert(arn.clone(), tags.clone());
                }
                None => missing.push(arn.clone()),
            }
        }

        let mut waiting = self.waiting.lock().await;
        waiting.retain(|arn| !arns.contains(arn));
        let room = missing.len().next_multiple_of(ARNS_PER_CALL) - missing.len();
        missing.extend(
            waiting
                .extract_if(.., |arn| fresh(arn).is_none())
                .take(room),
        );
        (answers, missing)
    }

    /// The other queue may have read the same resources later, and that reading stays.
    async fn remember(&self, began: Instant, found: Answers) {
        let mut known = self.known.lock().await;
        known.retain(|_, reading| reading.began.elapsed() < FORGET_AFTER);
        for (arn, tags) in found {
            if known.get(&arn).is_none_or(|reading| reading.began <= began) {
                known.insert(arn, Reading { began, tags });
            }
        }
    }
}

/// Returns `None` if one of the resources does not exist, since that fails the whole call.
async fn describe(client: &ElbClient, arns: &[String]) -> Result<Option<Answers>, CloudError> {
    let request = client
        .sdk
        .describe_tags()
        .set_resource_arns(Some(arns.to_vec()));
    let Some(reply) = optional(send!(client, "DescribeTags", request).await)? else {
        return Ok(None);
    };
    let mut answers = Answers::new();
    for description in Page::new(reply.tag_descriptions, None)?.items {
        let mut tags = Tags::default();
        for tag in description.tags.unwrap_or_default() {
            tags.0
                .insert(tag.key.unwrap_or_default(), tag.value.unwrap_or_default());
        }
        answers.insert(description.resource_arn.unwrap_or_default(), Some(tags));
    }
    Ok(Some(answers))
}
