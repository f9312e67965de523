//! The mock's API: reads and single writes, each checked as a cloud would check it.

use std::collections::BTreeSet;
use std::fs::File;
use std::net::SocketAddr;
use std::sync::Arc;

use ipnet::IpNet;
use tokio::sync::{Mutex, oneshot};
use tokio::task::yield_now;
use trimtab_core::cloud::{Access, CloudError, ErrorKind, RateLimiter};
use trimtab_core::{IpFamily, SetupError};

use crate::faults::{Call, Fault, ask_hook};
use crate::format::Entry;
use crate::forward::Forwarder;
use crate::options::Options;
use crate::state::State;
use crate::store::{Lock, Store};
use crate::write::Write;

pub(crate) struct Cloud {
    inner: Mutex<Inner>,
    queue: Mutex<Vec<Queued>>,
    address_pool: Vec<IpNet>,
    fault_hook: Option<SocketAddr>,
    limiter: RateLimiter,
}

struct Inner {
    store: Store,
    /// Only the process that runs the controller forwards.
    forwarder: Option<Forwarder>,
    run_lock: Option<File>,
}

/// A write that waits for the next transaction.
struct Queued {
    write: Write,
    reply: oneshot::Sender<Result<Entry, CloudError>>,
}

impl Cloud {
    pub(crate) fn open(options: Options, limiter: RateLimiter) -> Result<Self, SetupError> {
        let mut store = Store::new(options.state_file);
        if let Err(fault) = store.load() {
            return Err(SetupError(format!("--state-file: {fault}")));
        }
        Ok(Self {
            inner: Mutex::new(Inner {
                store,
                forwarder: None,
                run_lock: None,
            }),
            queue: Mutex::default(),
            address_pool: options.address_pool,
            fault_hook: options.fault_hook,
            limiter,
        })
    }

    /// Begins to forward traffic.
    pub(crate) async fn start(&self) -> Result<(), SetupError> {
        let mut inner = self.inner.lock().await;
        inner.run_lock = inner.store.lock(Lock::Run).await.map_err(SetupError)?;
        inner.forwarder = Some(Forwarder::new());
        match inner.load().await {
            Ok(_) => Ok(()),
            Err(error) => Err(SetupError(error.to_string())),
        }
    }

    /// The families of which it has addresses to hand out.
    pub(crate) fn families(&self) -> Vec<IpFamily> {
        let ranges = self.address_pool.iter();
        ranges.map(|range| IpFamily::of(range.addr())).collect()
    }

    /// The IDs of the listeners whose ports could not be bound.
    pub(crate) async fn unbound(&self) -> BTreeSet<String> {
        match &self.inner.lock().await.forwarder {
            Some(forwarder) => forwarder.bind_errors().keys().cloned().collect(),
            None => BTreeSet::new(),
        }
    }

    pub(crate) async fn read(&self) -> Result<Arc<State>, CloudError> {
        let load = || async { self.inner.lock().await.load().await };
        self.call(Call::Read, load).await
    }

    /// Returns the entry as it is stored.
    pub(crate) async fn write(&self, write: Write) -> Result<Entry, CloudError> {
        let call = match write {
            Write::Create(..) => Call::Create,
            Write::Update(_) => Call::Update,
            Write::Delete(_) => Call::Delete,
        };
        self.call(call, || self.enqueue(write.clone())).await
    }

    /// Each transaction rewrites the whole file, so writes that arrive together share one.
    async fn enqueue(&self, write: Write) -> Result<Entry, CloudError> {
        let (reply, mut replied) = oneshot::channel();
        self.queue.lock().await.push(Queued { write, reply });
        yield_now().await;
        let outcome = tokio::select! {
            biased;
            outcome = &mut replied => outcome,
            mut inner = self.inner.lock() => {
                self.commit_queue(&mut inner).await;
                drop(inner);
                replied.await
            }
        };
        let cut_off = CloudError::new(ErrorKind::Uncertain, "the write was cut off");
        outcome.unwrap_or(Err(cut_off))
    }

    async fn commit_queue(&self, inner: &mut Inner) {
        let mut queue = std::mem::take(&mut *self.queue.lock().await);
        queue.retain(|queued| !queued.reply.is_closed());
        let _lock = match inner.store.lock(Lock::Write).await {
            Ok(lock) => lock,
            Err(fault) => {
                for queued in queue {
                    queued.answer(Err(unavailable(fault.clone())));
                }
                return;
            }
        };

        let writes = Vec::from_iter(queue.iter().map(|queued| &queued.write));
        if writes.len() > 1
            && let Ok(entries) = inner.transact(&writes, &self.address_pool).await
        {
            for (queued, entry) in queue.into_iter().zip(entries) {
                queued.answer(Ok(entry));
            }
            return;
        }
        // Taken one by one, a bad write fails no other.
        for queued in queue {
            let outcome = inner.transact(&[&queued.write], &self.address_pool).await;
            queued.answer(outcome.map(|mut entries| entries.remove(0)));
        }
    }

    /// Sends a call through the rate limiter, and lets it meet the faults that a test has set.
    async fn call<T, F>(&self, call: Call, work: impl Fn() -> F) -> Result<T, CloudError>
    where
        F: Future<Output = Result<T, CloudError>>,
    {
        let access = match call {
            Call::Read => Access::Read,
            Call::Create | Call::Update | Call::Delete => Access::Write,
        };
        let attempt = || async {
            match self.fault_for(call).await {
                None => work().await,
                Some(Fault::Refuse(error)) => Err(error),
                Some(Fault::LoseReply) => {
                    let outcome = work().await;
                    // The hook may want to kill the process before it goes on.
                    if let Some(hook) = self.fault_hook {
                        ask_hook(hook, "").await;
                    }
                    outcome?;
                    Err(CloudError::new(ErrorKind::Uncertain, "the reply was lost"))
                }
            }
        };
        self.limiter.call(call.as_str(), access, attempt).await
    }

    async fn fault_for(&self, call: Call) -> Option<Fault> {
        match self.fault_hook {
            Some(hook) if call != Call::Read => ask_hook(hook, call.as_str()).await,
            _ => None,
        }
    }
}

impl Inner {
    /// Edits by other processes take effect here.
    async fn load(&mut self) -> Result<Arc<State>, CloudError> {
        let state = self.store.load().map_err(unavailable)?;
        self.forward(&state).await;
        Ok(state)
    }

    async fn forward(&mut self, state: &Arc<State>) {
        if let Some(forwarder) = &mut self.forwarder {
            forwarder.follow(state).await;
        }
    }

    /// Saves all of the writes or none. The caller must hold [`Lock::Write`].
    async fn transact(
        &mut self,
        writes: &[&Write],
        address_pool: &[IpNet],
    ) -> Result<Vec<Entry>, CloudError> {
        let before = self.load().await?;
        let mut document = before.document().clone();
        let mut written = Vec::new();
        for write in writes {
            written.push(write.apply(&mut document, address_pool)?);
        }
        let is_changed = document.revision != before.document().revision;
        let state = Arc::new(State::new(document).map_err(rejected)?);

        self.forward(&state).await;
        let saved = match self.bind_error(&written) {
            Some(error) => Err(error),
            None if is_changed => self.store.save(state).map_err(unavailable),
            None => Ok(()),
        };
        if saved.is_err() {
            self.forward(&before).await;
        }
        saved.map(|()| written)
    }

    /// Why a listener among these entries could not be bound.
    fn bind_error(&self, entries: &[Entry]) -> Option<CloudError> {
        let errors = self.forwarder.as_ref()?.bind_errors();
        let error = entries.iter().find_map(|entry| errors.get(&entry.id))?;
        Some(rejected(error.clone()))
    }
}

impl Queued {
    fn answer(self, outcome: Result<Entry, CloudError>) {
        // The caller may have given up meanwhile.
        let _ = self.reply.send(outcome);
    }
}

fn unavailable(message: String) -> CloudError {
    CloudError::new(ErrorKind::Unavailable, message)
}

fn rejected(message: String) -> CloudError {
    CloudError::new(ErrorKind::Rejected, message)
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;
    use std::num::NonZeroU16;

    use futures::future::join_all;
    use trimtab_core::cloud::Fence;
    use trimtab_core::{Candidate, Metrics, Scheme};

    use super::*;
    use crate::format::Spec;
    use crate::write::IpPreference;

    fn cloud() -> Cloud {
        let options = Options {
            state_file: None,
            address_pool: vec!["127.0.10.0/29".parse().unwrap()],
            fault_hook: None,
        };
        let limiter = RateLimiter::new(NonZeroU16::MAX, Fence::open(), Metrics::default());
        Cloud::open(options, limiter).unwrap()
    }

    fn create_address(preference: &IpPreference) -> Write {
        let spec = Spec::Address {
            ip: [0; 4].into(),
            scheme: Scheme::External,
        };
        Write::Create(Entry::new("web".to_owned(), spec), preference.clone())
    }

    #[tokio::test]
    async fn a_bad_write_fails_no_other_that_arrives_with_it() {
        let cloud = cloud();
        let good = create_address(&IpPreference::default());
        let dangling = Spec::LoadBalancer {
            address: "absent".to_owned(),
        };
        let bad = Write::Create(
            Entry::new("web".to_owned(), dangling),
            IpPreference::default(),
        );
        let writes = [good.clone(), bad, good].map(|write| cloud.write(write));
        let outcomes = join_all(writes).await;
        assert_eq!(
            Vec::from_iter(outcomes.iter().map(Result::is_ok)),
            [true, false, true]
        );
        assert_eq!(cloud.read().await.unwrap().document().revision, 2);
    }

    #[tokio::test]
    async fn preferred_ips_go_first_and_avoided_ones_last() {
        let cloud = cloud();
        let ip = |host: u8| IpAddr::from([127, 0, 10, host]);
        let outside_the_pool = ip(99);
        let preference = IpPreference {
            preferred: [ip(5), outside_the_pool].into(),
            avoided: [ip(1), ip(3)].into(),
        };
        for host in [5, 2, 4, 6, 1, 3] {
            let created = cloud.write(create_address(&preference)).await.unwrap();
            assert_eq!(created.ip(), Some(ip(host)));
        }
    }
}
