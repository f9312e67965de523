//! The mock's "API": reads and single writes, each checked as a cloud would.

pub(crate) mod state;
mod store;

use std::collections::BTreeSet;
use std::fs::File;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use ipnet::IpNet;
use tokio::sync::Mutex;
use tokio::time::sleep;
use trimtab_core::SetupError;
use trimtab_core::cloud::{Access, CloudError, ErrorKind, RateLimiter};
use trimtab_core::request::IpFamily;
use trimtab_core::text::listed;

use self::state::{Entry, Spec, State};
use self::store::Store;
use crate::Options;
use crate::faults::{Call, Fault, Faults, ask};
use crate::forward::Forwarder;

pub(crate) struct Cloud {
    inner: Mutex<Inner>,
    address_pool: Vec<IpNet>,
    faults: Faults,
    fault_hook: Option<SocketAddr>,
    limiter: RateLimiter,
}

struct Inner {
    store: Store,
    /// Only the process that runs the controller forwards, and it holds this lock while it does.
    forwarding: Option<(Forwarder, Option<File>)>,
}

impl Cloud {
    pub(crate) fn open(options: Options, limiter: RateLimiter) -> Result<Self, SetupError> {
        let mut store = Store::new(options.state_file);
        store
            .load()
            .map_err(|fault| SetupError(format!("--state-file: {fault}")))?;
        let inner = Mutex::new(Inner {
            store,
            forwarding: None,
        });
        Ok(Self {
            inner,
            address_pool: options.address_pool,
            faults: options.faults,
            fault_hook: options.fault_hook,
            limiter,
        })
    }

    pub(crate) async fn start(&self) -> Result<(), SetupError> {
        let mut inner = self.inner.lock().await;
        let lock = inner.store.lock("run").await.map_err(SetupError)?;
        inner.forwarding = Some((Forwarder::default(), lock));
        inner
            .load()
            .await
            .map(drop)
            .map_err(|error| SetupError(error.to_string()))
    }

    pub(crate) fn families(&self) -> Vec<IpFamily> {
        self.address_pool
            .iter()
            .map(|net| IpFamily::of(net.addr()))
            .collect()
    }

    /// The IDs of listeners whose port could not be bound.
    pub(crate) async fn unbound(&self) -> BTreeSet<String> {
        let inner = self.inner.lock().await;
        inner
            .forwarding
            .iter()
            .flat_map(|(forwarder, _)| forwarder.faults().keys().cloned())
            .collect()
    }

    pub(crate) async fn read(&self) -> Result<Arc<State>, CloudError> {
        self.call(Call::Read, || async {
            self.inner.lock().await.load().await
        })
        .await
    }

    pub(crate) async fn create(&self, entry: Entry) -> Result<Entry, CloudError> {
        let create = |state: &mut State| {
            let is_twin = |other: &&Entry| {
                entry.shared_by.is_some()
                    && (&other.shared_by, &other.spec) == (&entry.shared_by, &entry.spec)
            };
            if let Some(twin) = state.resources.iter().find(is_twin) {
                return Ok(twin.clone());
            }
            let mut entry = entry.clone();
            entry.id = format!(
                "{}-{}",
                entry.spec.kind().replace(' ', "-"),
                state.revision.wrapping_add(1)
            );
            if let Spec::Address { ip, .. } = &mut entry.spec {
                *ip = self.free_address(state, IpFamily::of(*ip))?;
            }
            state.resources.push(entry.clone());
            Ok(entry)
        };
        self.write(Call::Create, create, |entry| Some(&entry.id))
            .await
    }

    pub(crate) async fn update(&self, id: &str, new: Entry) -> Result<Entry, CloudError> {
        let update = |state: &mut State| {
            let entry = state.resources.iter_mut().find(|entry| entry.id == id);
            let entry = entry
                .ok_or_else(|| CloudError::new(ErrorKind::NotFound, format!("{id} is gone")))?;
            let spec = match (&entry.spec, &new.spec) {
                (Spec::Listener(old), Spec::Listener(new)) if old.pool != new.pool => {
                    return Err(CloudError::new(
                        ErrorKind::Rejected,
                        "a listener's pool cannot be changed",
                    ));
                }
                (Spec::Address { .. }, _) => entry.spec.clone(),
                _ => new.spec.clone(),
            };
            let mut labels = std::mem::take(&mut entry.labels);
            labels.retain(|key, _| !entry.own_labels.contains(key));
            labels.extend(new.labels.clone());
            *entry = Entry {
                id: id.to_owned(),
                spec,
                labels,
                ..new.clone()
            };
            Ok(entry.clone())
        };
        self.write(Call::Update, update, |entry| Some(&entry.id))
            .await
    }

    pub(crate) async fn delete(&self, id: &str) -> Result<(), CloudError> {
        let delete = |state: &mut State| {
            state.resources.retain(|entry| entry.id != id);
            Ok(())
        };
        self.write(Call::Delete, delete, |()| None).await
    }

    fn free_address(&self, state: &State, family: IpFamily) -> Result<IpAddr, CloudError> {
        let taken = state.resources.iter().filter_map(|entry| match entry.spec {
            Spec::Address { ip, .. } => Some(ip),
            _ => None,
        });
        let taken: BTreeSet<_> = taken.collect();
        let pools = self
            .address_pool
            .iter()
            .filter(|net| IpFamily::of(net.addr()) == family);
        let mut hosts = pools.flat_map(IpNet::hosts);
        hosts
            .find(|ip| !ip.is_unspecified() && !taken.contains(ip))
            .ok_or_else(|| {
                let pool = listed(&self.address_pool);
                CloudError::new(
                    ErrorKind::Quota,
                    format!("--address-pool {pool} has no free {family} address"),
                )
            })
    }

    /// One transaction. It is saved only if the rules hold and `subject`, if a listener, is bound.
    async fn write<T>(
        &self,
        call: Call,
        change: impl Fn(&mut State) -> Result<T, CloudError>,
        context: fn(&T) -> Option<&String>,
    ) -> Result<T, CloudError> {
        let transaction =
            || async {
                let mut inner = self.inner.lock().await;
                let _lock = inner.store.lock("lock").await.map_err(unavailable)?;
                let before = inner.load().await?;
                let mut state = State::clone(&before);
                let outcome = change(&mut state)?;
                state
                    .check()
                    .map_err(|fault| CloudError::new(ErrorKind::Rejected, fault))?;
                let is_changed = state != *before;
                state.revision = state.revision.wrapping_add(1);
                let state = Arc::new(state);

                let unbound = inner.forward(&state).await.zip(context(&outcome)).and_then(
                    |(forwarder, id)| {
                        forwarder
                            .faults()
                            .get(id)
                            .map(|fault| CloudError::new(ErrorKind::Rejected, fault))
                    },
                );
                let saved = match unbound {
                    Some(error) => Err(error),
                    None if is_changed => inner.store.save(state).map_err(unavailable),
                    None => Ok(()),
                };
                if saved.is_err() {
                    inner.forward(&before).await;
                }
                saved.map(|()| outcome)
            };
        self.call(call, transaction).await
    }

    async fn call<T, F>(&self, call: Call, work: impl Fn() -> F) -> Result<T, CloudError>
    where
        F: Future<Output = Result<T, CloudError>>,
    {
        let (operation, access) = match call {
            Call::Read => ("read", Access::Read),
            Call::Create => ("create", Access::Write),
            Call::Update => ("update", Access::Write),
            Call::Delete => ("delete", Access::Write),
        };
        let attempt = || async {
            let (latency, fault) = self.faults.meet(call);
            if !latency.is_zero() {
                sleep(latency).await;
            }
            let fault = match self.fault_hook.filter(|_| access == Access::Write) {
                Some(hook) => ask(hook, operation).await,
                None => fault,
            };
            match fault {
                None => work().await,
                Some(Fault::Refuse(error)) => Err(error),
                Some(Fault::LoseReply) => {
                    let outcome = work().await;
                    // The hook may want the process dead before it goes on.
                    if let Some(hook) = self.fault_hook {
                        ask(hook, "").await;
                    }
                    outcome.and(Err(CloudError::new(
                        ErrorKind::Uncertain,
                        "the reply was lost",
                    )))
                }
            }
        };
        self.limiter.call(operation, access, attempt).await
    }
}

impl Inner {
    /// Edits by other processes take effect here.
    async fn load(&mut self) -> Result<Arc<State>, CloudError> {
        let state = self.store.load().map_err(unavailable)?;
        self.forward(&state).await;
        Ok(state)
    }

    async fn forward(&mut self, state: &Arc<State>) -> Option<&Forwarder> {
        let (forwarder, _) = self.forwarding.as_mut()?;
        forwarder.follow(state).await;
        Some(forwarder)
    }
}

fn unavailable(fault: String) -> CloudError {
    CloudError::new(ErrorKind::Unavailable, fault)
}
