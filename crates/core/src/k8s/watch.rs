//! Keeps a cache up to date, by a list and then a watch.
//!
//! A watch resumes from a version, and that is sound only while the server's history is the one
//! that we have seen. A restore of etcd rewinds it, and the server then sends nothing and no error.
//! So a watch resumes only after a clean end, and only if the server has reached our version. In
//! every other case the kind is listed again.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use backon::{BackoffBuilder, ExponentialBuilder};
use futures::StreamExt;
use kube::Resource;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::core::Request;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::cache::{Cache, Presence, Sink, Trimmed};
use super::client::{KubeClient, KubeError};
use super::decode::{Head, HeadMetadata};
use super::metadata::Version;
use super::permission::Permission;

/// The server ends a watch after this long.
const WATCH_SECONDS: u32 = 290;
/// A watch that outlasts its end by this much is on a dead connection.
const WATCH_GRACE: Duration = Duration::from_secs(15);
/// Watches begin at least this far apart, in case the server ends each at once.
const WATCH_SPACING: Duration = Duration::from_secs(1);
/// How often a kind whose CRD is missing is asked for again.
const KIND_POLL: Duration = Duration::from_secs(5);
const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(400))
    .with_max_delay(Duration::from_secs(8))
    .with_jitter()
    .without_max_times();

/// A cache of any kind.
#[async_trait]
pub(super) trait Watched: Send + Sync {
    /// Lists the kind once.
    async fn fill(&self, client: &KubeClient) -> Result<(), KubeError>;
    /// Keeps the cache up to date until the future is dropped.
    async fn run(&self, client: &KubeClient);
    /// Has this cache's list and watch fill another cache of the same kind too.
    fn share_with(&self, cache: Arc<dyn Sink>);
    async fn filled(&self);
    fn is_filled(&self) -> bool;
    fn presence(&self) -> Presence;
    fn permission(&self) -> Permission;
}

#[async_trait]
impl<T: Trimmed> Watched for Cache<T> {
    async fn fill(&self, client: &KubeClient) -> Result<(), KubeError> {
        self.list(client).await.map(drop)
    }

    async fn run(&self, client: &KubeClient) {
        let mut delays = RETRIES.build();
        loop {
            let outcome = match self.list(client).await {
                Ok(Some(version)) => {
                    delays = RETRIES.build();
                    self.follow(client, version).await
                }
                Ok(None) => {
                    sleep(KIND_POLL).await;
                    continue;
                }
                Err(error) => Err(error),
            };
            if let Err(error) = outcome {
                tracing::warn!("cannot watch {}: {error}", T::Api::plural(&()));
            }
            sleep(delays.next().unwrap_or(KIND_POLL)).await;
        }
    }

    fn share_with(&self, cache: Arc<dyn Sink>) {
        self.add_sharer(cache);
    }

    async fn filled(&self) {
        Cache::filled(self).await;
    }

    fn is_filled(&self) -> bool {
        Cache::is_filled(self)
    }

    fn presence(&self) -> Presence {
        self.presence
    }

    fn permission(&self) -> Permission {
        Permission::on::<T::Api>(&["list", "watch"])
    }
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: HeadMetadata,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

impl<T: Trimmed> Cache<T> {
    fn requests() -> Request {
        Request::new(T::Api::url_path(&(), None))
    }

    async fn read_page(client: &KubeClient, params: &ListParams) -> Result<String, KubeError> {
        let request = Self::requests().list(params)?;
        client.call(client.client.request_text(request)).await
    }

    /// Returns the version of the list, or `None` for an optional kind that is not served.
    async fn list(&self, client: &KubeClient) -> Result<Option<Version>, KubeError> {
        let mut unlisted = self.names();
        let mut params = ListParams::default().limit(T::PAGE_SIZE);
        loop {
            let json = match Self::read_page(client, &params).await {
                Err(KubeError::Gone) if self.presence == Presence::Optional => {
                    self.end_list(&self.names());
                    return Ok(None);
                }
                reply => reply?,
            };
            let page: Page<'_> = serde_json::from_str(&json)?;
            for item in page.items.into_iter().flatten() {
                let head: Head = serde_json::from_str(item.get())?;
                let name = head.metadata.name();
                self.put_listed(&name, item);
                unlisted.remove(&name);
            }
            if page.metadata.r#continue.is_empty() {
                self.end_list(&unlisted);
                return Ok(Some(Version(page.metadata.resource_version)));
            }
            params = params.continue_token(&page.metadata.r#continue);
        }
    }

    /// Watches for as long as it is sound to resume.
    async fn follow(&self, client: &KubeClient, mut version: Version) -> Result<(), KubeError> {
        let patience = Duration::from_secs(WATCH_SECONDS.into()) + WATCH_GRACE;
        loop {
            let began = Instant::now();
            let Ok(ended) = timeout(patience, self.watch(client, &mut version)).await else {
                return Err(KubeError::Failed("the watch has gone silent".to_owned()));
            };
            if ended? == WatchEnd::Expired {
                return Ok(());
            }
            sleep_until(began + WATCH_SPACING).await;

            let json = Self::read_page(client, &ListParams::default().limit(1)).await?;
            let list: Head = serde_json::from_str(&json)?;
            if Version(list.metadata.resource_version).is_older_than(&version) {
                let why = "the server has gone back to an earlier state";
                return Err(KubeError::Failed(why.to_owned()));
            }
        }
    }

    /// Runs one watch, and moves `version` on with each event.
    async fn watch(
        &self,
        client: &KubeClient,
        version: &mut Version,
    ) -> Result<WatchEnd, KubeError> {
        let params = WatchParams::default().timeout(WATCH_SECONDS);
        let request = Self::requests().watch(&params, &version.0)?;
        let events = client
            .client
            .request_events::<Box<RawValue>>(request)
            .await?;
        let mut events = pin!(events);
        while let Some(event) = events.next().await {
            let (json, exists) = match event? {
                WatchEvent::Added(json) | WatchEvent::Modified(json) => (json, true),
                WatchEvent::Deleted(json) => (json, false),
                WatchEvent::Bookmark(bookmark) => {
                    *version = Version(bookmark.metadata.resource_version);
                    continue;
                }
                WatchEvent::Error(status) if status.code == 410 => return Ok(WatchEnd::Expired),
                WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
            };
            let head: Head = serde_json::from_str(json.get())?;
            let name = head.metadata.name();
            *version = Version(head.metadata.resource_version);
            self.put_watched(&name, version, exists.then_some(&*json));
        }
        Ok(WatchEnd::Clean)
    }
}

#[derive(PartialEq, Eq)]
enum WatchEnd {
    Clean,
    /// The server no longer has the events since our version.
    Expired,
}
