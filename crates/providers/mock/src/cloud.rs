//! The mock's API: reads and single writes, each checked as a cloud would check it.

use std::collections::BTreeSet;
use std::fs::File;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use ipnet::IpNet;
use tokio::sync::Mutex;
use tokio::time::sleep;
use trimtab_core::cloud::{Access, CloudError, ErrorKind, RateLimiter};
use trimtab_core::text::listed;
use trimtab_core::{Candidate, IpFamily, SetupError};

use crate::faults::{Call, Fault, Faults, ask_hook};
use crate::format::{Document, Entry, Spec};
use crate::forward::Forwarder;
use crate::options::Options;
use crate::state::State;
use crate::store::{Lock, Store};

pub(crate) struct Cloud {
    inner: Mutex<Inner>,
    address_pool: Vec<IpNet>,
    faults: Faults,
    fault_hook: Option<SocketAddr>,
    limiter: RateLimiter,
}

struct Inner {
    store: Store,
    /// Only the process that runs the controller forwards.
    forwarder: Option<Forwarder>,
    run_lock: Option<File>,
}

/// Steers which free IP a new address gets.
#[derive(Clone, Debug, Default)]
pub(crate) struct IpPreference {
    /// These are tried first.
    pub(crate) preferred: BTreeSet<IpAddr>,
    /// These are taken only if no other is free.
    pub(crate) avoided: BTreeSet<IpAddr>,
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
            address_pool: options.address_pool,
            faults: options.faults,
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

    pub(crate) async fn create(
        &self,
        new: Entry,
        preference: &IpPreference,
    ) -> Result<Entry, CloudError> {
        let create = |document: &mut Document| {
            let is_twin = |other: &&Entry| {
                new.shared_by.is_some()
                    && other.shared_by == new.shared_by
                    && other.spec == new.spec
            };
            if let Some(twin) = document.resources.iter().find(is_twin) {
                return Ok(twin.clone());
            }
            let mut entry = new.clone();
            let kind = entry.kind().as_str().replace(' ', "-");
            entry.id = format!("{kind}-{}", document.revision.wrapping_add(1));
            if let Spec::Address { ip, .. } = &mut entry.spec {
                *ip = self.free_ip(document, IpFamily::of(*ip), preference)?;
            }
            document.resources.push(entry.clone());
            Ok(entry)
        };
        self.write(Call::Create, create, |entry| Some(&entry.id))
            .await
    }

    pub(crate) async fn update(&self, id: &str, new: Entry) -> Result<Entry, CloudError> {
        let update = |document: &mut Document| {
            let mut entries = document.resources.iter_mut();
            let Some(entry) = entries.find(|entry| entry.id == id) else {
                let message = format!("{id} is gone");
                return Err(CloudError::new(ErrorKind::NotFound, message));
            };
            *entry = updated(entry, new.clone());
            Ok(entry.clone())
        };
        self.write(Call::Update, update, |entry| Some(&entry.id))
            .await
    }

    pub(crate) async fn delete(&self, id: &str) -> Result<(), CloudError> {
        let delete = |document: &mut Document| {
            document.resources.retain(|entry| entry.id != id);
            Ok(())
        };
        self.write(Call::Delete, delete, |()| None).await
    }

    fn free_ip(
        &self,
        document: &Document,
        family: IpFamily,
        preference: &IpPreference,
    ) -> Result<IpAddr, CloudError> {
        let taken: BTreeSet<IpAddr> = document.resources.iter().filter_map(Entry::ip).collect();
        let ranges = self
            .address_pool
            .iter()
            .filter(|range| IpFamily::of(range.addr()) == family);
        let is_in_pool = |ip: &IpAddr| ranges.clone().any(|range| range.contains(ip));

        let preferred = preference.preferred.iter().copied().filter(is_in_pool);
        let hosts = ranges.clone().flat_map(IpNet::hosts);
        let unclaimed = hosts.clone().filter(|ip| !preference.avoided.contains(ip));
        let mut candidates = preferred.chain(unclaimed).chain(hosts);
        let free = candidates.find(|ip| !ip.is_unspecified() && !taken.contains(ip));
        free.ok_or_else(|| {
            let pool = listed(&self.address_pool);
            let message = format!("--address-pool {pool} has no free {family} address");
            CloudError::new(ErrorKind::Quota, message)
        })
    }

    /// Runs one transaction. `written_id` picks the entry that must be bound if it is a listener.
    async fn write<T>(
        &self,
        call: Call,
        change: impl Fn(&mut Document) -> Result<T, CloudError>,
        written_id: fn(&T) -> Option<&String>,
    ) -> Result<T, CloudError> {
        let transaction = || async {
            let mut inner = self.inner.lock().await;
            let _lock = inner.store.lock(Lock::Write).await.map_err(unavailable)?;
            let before = inner.load().await?;
            let mut document = before.document().clone();
            let outcome = change(&mut document)?;
            let committed = inner.commit(&before, document, written_id(&outcome)).await;
            if committed.is_err() {
                inner.forward(&before).await;
            }
            committed.map(|()| outcome)
        };
        self.call(call, transaction).await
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
        let (latency, injected) = self.faults.meet(call);
        if !latency.is_zero() {
            sleep(latency).await;
        }
        match self.fault_hook {
            Some(hook) if call != Call::Read => ask_hook(hook, call.as_str()).await,
            _ => injected,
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

    /// Saves the document, unless it breaks a rule or the written listener cannot be bound.
    async fn commit(
        &mut self,
        before: &State,
        mut document: Document,
        written_id: Option<&String>,
    ) -> Result<(), CloudError> {
        let is_changed = document != *before.document();
        document.revision = document.revision.wrapping_add(1);
        let state = Arc::new(State::new(document).map_err(rejected)?);
        self.forward(&state).await;
        if let Some(forwarder) = &self.forwarder
            && let Some(error) = written_id.and_then(|id| forwarder.bind_errors().get(id))
        {
            return Err(rejected(error.clone()));
        }
        if is_changed {
            self.store.save(state).map_err(unavailable)?;
        }
        Ok(())
    }
}

/// An update keeps the ID, the IP of an address, and the labels that others have set.
fn updated(old: &Entry, mut new: Entry) -> Entry {
    new.id.clone_from(&old.id);
    if let Spec::Address { .. } = old.spec {
        new.spec = old.spec.clone();
    }
    for (key, value) in &old.labels {
        if !old.own_labels.contains(key) && !new.labels.contains_key(key) {
            new.labels.insert(key.clone(), value.clone());
        }
    }
    new
}

fn unavailable(message: String) -> CloudError {
    CloudError::new(ErrorKind::Unavailable, message)
}

fn rejected(message: String) -> CloudError {
    CloudError::new(ErrorKind::Rejected, message)
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU16;
    use std::time::Duration;

    use tokio::time::Instant;
    use trimtab_core::cloud::Fence;
    use trimtab_core::{Metrics, Scheme};

    use super::*;

    fn cloud(faults: &Faults) -> Cloud {
        let options = Options {
            state_file: None,
            address_pool: vec!["127.0.10.0/29".parse().unwrap()],
            fault_hook: None,
            faults: faults.clone(),
        };
        let limiter = RateLimiter::new(NonZeroU16::MIN, Fence::open(), Metrics::default());
        Cloud::open(options, limiter).unwrap()
    }

    fn address() -> Entry {
        let spec = Spec::Address {
            ip: [0; 4].into(),
            scheme: Scheme::External,
        };
        Entry::new("web".to_owned(), spec)
    }

    #[tokio::test(start_paused = true)]
    async fn calls_are_slowed_refused_and_left_unanswered() {
        let faults = Faults::recording();
        let cloud = cloud(&faults);
        faults.set_latency(Duration::from_secs(5));
        let full = CloudError::new(ErrorKind::Quota, "full");
        faults.inject(Call::Create, Fault::Refuse(full));
        faults.inject(Call::Create, Fault::LoseReply);

        let began = Instant::now();
        for (kind, stored) in [(ErrorKind::Quota, 0), (ErrorKind::Uncertain, 1)] {
            let created = cloud.create(address(), &IpPreference::default()).await;
            assert_eq!(created.unwrap_err().kind(), kind);
            assert_eq!(cloud.read().await.unwrap().entries().len(), stored);
        }
        assert_eq!(
            faults.calls(),
            [Call::Create, Call::Read, Call::Create, Call::Read]
        );
        assert_eq!(began.elapsed(), Duration::from_secs(20));
    }

    #[tokio::test]
    async fn preferred_ips_go_first_and_avoided_ones_last() {
        let cloud = cloud(&Faults::default());
        let ip = |host: u8| IpAddr::from([127, 0, 10, host]);
        let outside_the_pool = ip(99);
        let preference = IpPreference {
            preferred: [ip(5), outside_the_pool].into(),
            avoided: [ip(1), ip(3)].into(),
        };
        for host in [5, 2, 4, 6, 1, 3] {
            let created = cloud.create(address(), &preference).await.unwrap();
            assert_eq!(created.ip(), Some(ip(host)));
        }
    }
}
