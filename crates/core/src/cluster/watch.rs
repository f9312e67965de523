//! Watches that keep small copies of the Services that concern us, the Nodes, and where pods are.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1 as api;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client};
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, watch};

use super::endpoints::{Endpoints, PodTarget, Slices};
use super::gates::{self, Gates, Waiting};
use super::node::Node;
use super::service::Service;
use crate::identity::ObjectName;
use crate::pass::classes::Classes;
use crate::provider::Profile;
use crate::text::with_causes;

/// Full objects are held a page at a time, so this bounds peak memory.
pub(crate) const PAGE_SIZE: u32 = 50;
/// A Node, with its list of images, is the size of many Services.
const NODE_PAGE_SIZE: u32 = 20;

/// `None` once the Service is gone or no longer concerns us.
pub(crate) type ServiceSlot = Option<Arc<Service>>;

#[derive(Debug)]
struct Channels {
    service: watch::Sender<ServiceSlot>,
    pods_moved: watch::Sender<()>,
}

/// What one Service's task listens to.
pub(crate) struct Subscription {
    pub(crate) service: watch::Receiver<ServiceSlot>,
    /// Fires when the Service's backends depend on its pods, and those have changed.
    pub(crate) pods_moved: watch::Receiver<()>,
}

/// Runs on every replica, so that a standby takes over with warm caches.
#[derive(Debug)]
pub struct Watches {
    profile: &'static Profile,
    pub(crate) classes: Classes,
    services: Mutex<BTreeMap<ObjectName, Channels>>,
    slices: Mutex<Slices>,
    gates: Mutex<Gates>,
    /// Woken when a Service is added to `services`.
    pub(crate) arrivals: Notify,
    /// Sorted by name.
    pub(crate) nodes: watch::Sender<Vec<Arc<Node>>>,
    filled: watch::Sender<Filled>,
    last_failure: watch::Sender<String>,
}

/// Which first lists have ended. An unfilled cache must never pass for an empty cluster.
#[derive(Clone, Copy, Debug, Default)]
struct Filled {
    services: bool,
    nodes: bool,
    slices: bool,
    pods: bool,
}

impl Filled {
    fn all(&self) -> bool {
        self.services && self.nodes && self.slices && self.pods
    }
}

impl Watches {
    pub fn new(profile: &'static Profile, classes: Classes) -> Self {
        Self {
            profile,
            classes,
            services: Mutex::default(),
            slices: Mutex::new(Slices::new(profile.pod_targets.is_some())),
            gates: Mutex::default(),
            arrivals: Notify::new(),
            nodes: watch::Sender::default(),
            filled: watch::Sender::default(),
            last_failure: watch::Sender::default(),
        }
    }

    /// Runs until it is dropped.
    pub async fn run(&self, client: Client) {
        tokio::join!(
            self.watch_services(client.clone()),
            self.watch_nodes(client.clone()),
            self.watch_slices(client.clone()),
            self.watch_pods(client)
        );
    }

    pub fn is_filled(&self) -> bool {
        self.filled.borrow().all()
    }

    pub async fn filled(&self) {
        // The sender lives in `self`, so the wait cannot fail.
        let _ = self.filled.subscribe().wait_for(Filled::all).await;
    }

    /// Lists everything once, for a verb that must not wait for a cluster that does not answer.
    pub async fn fill(&self, client: Client) -> Result<(), String> {
        let mut failure = self.last_failure.subscribe();
        tokio::select! {
            () = self.filled() => return Ok(()),
            () = self.run(client) => {}
            _ = failure.changed() => {}
        }
        Err(failure.borrow().clone())
    }

    pub fn names(&self) -> Vec<ObjectName> {
        self.services().keys().cloned().collect()
    }

    pub(crate) fn served(&self) -> Vec<Arc<Service>> {
        self.services()
            .values()
            .filter_map(|channels| channels.service.borrow().clone())
            .collect()
    }

    pub(crate) fn endpoints(&self, service: &ObjectName) -> Endpoints {
        self.slices().of(service, &self.gates())
    }

    pub(crate) fn waiting_pod(&self, name: &ObjectName) -> Option<Waiting> {
        self.gates().get(name).cloned()
    }

    /// Hands out each Service that nobody is following, and forgets those that are gone.
    pub(crate) fn claim(&self) -> Vec<Subscription> {
        let mut services = self.services();
        services.retain(|_, it| it.service.borrow().is_some() || !it.service.is_closed());
        let unclaimed = services
            .values()
            .filter(|channels| channels.service.is_closed());
        unclaimed
            .map(|it| Subscription {
                service: it.service.subscribe(),
                pods_moved: it.pods_moved.subscribe(),
            })
            .collect()
    }

    fn services(&self) -> MutexGuard<'_, BTreeMap<ObjectName, Channels>> {
        self.services.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn slices(&self) -> MutexGuard<'_, Slices> {
        self.slices.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn gates(&self) -> MutexGuard<'_, Gates> {
        self.gates.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn watch_services(&self, client: Client) {
        let mut events = pin!(self.events::<api::Service>(client, PAGE_SIZE));
        let mut not_yet_listed = BTreeSet::new();
        while let Some(event) = events.next().await {
            match event {
                Event::Init => not_yet_listed = self.names().into_iter().collect(),
                Event::InitApply(service) | Event::Apply(service) => {
                    let service = Service::from_api(service, self.profile);
                    let name = service.name.clone();
                    not_yet_listed.remove(&name);
                    let concerns_us = self.classes.goal(&service, self.profile).is_some();
                    self.store(name, concerns_us.then(|| Arc::new(service)));
                }
                Event::Delete(service) => {
                    self.store(Service::from_api(service, self.profile).name, None)
                }
                Event::InitDone => {
                    // What was deleted while the watch was down gives no event.
                    std::mem::take(&mut not_yet_listed)
                        .into_iter()
                        .for_each(|it| self.store(it, None));
                    self.filled.send_modify(|filled| filled.services = true);
                }
            }
        }
    }

    pub(crate) fn store(&self, name: ObjectName, service: ServiceSlot) {
        let mut services = self.services();
        match services.get(&name).map(|channels| &channels.service) {
            Some(slot) if service.is_none() && slot.is_closed() => drop(services.remove(&name)),
            Some(slot) => drop(slot.send_replace(service)),
            None if service.is_none() => {}
            None => {
                services.insert(
                    name,
                    Channels {
                        service: watch::Sender::new(service),
                        pods_moved: watch::Sender::default(),
                    },
                );
                self.arrivals.notify_one();
            }
        }
    }

    async fn watch_slices(&self, client: Client) {
        if !self.profile.capabilities.needs_endpoints {
            return self.filled.send_modify(|filled| filled.slices = true);
        }
        let mut events = pin!(self.events::<EndpointSlice>(client, PAGE_SIZE));
        let empty = || Slices::new(self.profile.pod_targets.is_some());
        let mut listed = empty();
        while let Some(event) = events.next().await {
            let moved = match event {
                Event::Init => {
                    listed = empty();
                    continue;
                }
                Event::InitApply(slice) => {
                    listed.put(slice, true);
                    continue;
                }
                Event::InitDone => {
                    *self.slices() = std::mem::replace(&mut listed, empty());
                    self.filled.send_modify(|filled| filled.slices = true);
                    self.names()
                }
                Event::Apply(slice) => Vec::from_iter(self.slices().put(slice, true)),
                Event::Delete(slice) => Vec::from_iter(self.slices().put(slice, false)),
            };
            self.pods_moved(&moved);
        }
    }

    async fn watch_pods(&self, client: Client) {
        let Some(targets) = &self.profile.pod_targets else {
            return self.filled.send_modify(|filled| filled.pods = true);
        };
        let mut events = pin!(self.events::<api::Pod>(client, PAGE_SIZE));
        let mut listed = Gates::new();
        let read = |pod| gates::waiting(pod, targets.gate_prefixes);
        while let Some(event) = events.next().await {
            match event {
                Event::Init => listed.clear(),
                Event::InitApply(pod) => {
                    let (name, waiting) = read(pod);
                    listed.extend(waiting.map(|waiting| (name, waiting)));
                }
                Event::InitDone => {
                    *self.gates() = std::mem::take(&mut listed);
                    self.filled.send_modify(|filled| filled.pods = true);
                    self.pods_moved(&self.names());
                }
                Event::Apply(pod) => match read(pod) {
                    (name, None) => drop(self.gates().remove(&name)),
                    (name, Some(waiting)) => self.pod_waits(name, waiting),
                },
                Event::Delete(pod) => drop(self.gates().remove(&read(pod).0)),
            }
        }
    }

    /// Its EndpointSlice does not change when its containers become ready behind a closed gate.
    fn pod_waits(&self, pod: ObjectName, waiting: Waiting) {
        if self.gates().insert(pod.clone(), waiting.clone()) == Some(waiting) {
            return;
        }
        let mut services = self.names();
        services.retain(|service| {
            let is_it = |target: &PodTarget| target.pod.as_ref() == Some(&pod.name);
            service.namespace == pod.namespace && self.endpoints(service).targets.iter().any(is_it)
        });
        let all = self.services();
        services
            .iter()
            .filter_map(|name| all.get(name))
            .for_each(|it| it.pods_moved.send_replace(()));
    }

    fn pods_moved(&self, names: &[ObjectName]) {
        let follows_pods = |service: &Arc<Service>| match &self.profile.pod_targets {
            Some(targets) => (targets.are_wanted_by)(service),
            None => service.spec.local_traffic,
        };
        let services = self.services();
        for channels in names.iter().filter_map(|name| services.get(name)) {
            if channels.service.borrow().as_ref().is_some_and(follows_pods) {
                channels.pods_moved.send_replace(());
            }
        }
    }

    async fn watch_nodes(&self, client: Client) {
        let mut events = pin!(self.events::<api::Node>(client, NODE_PAGE_SIZE));
        let (mut nodes, mut listed) = (BTreeMap::new(), BTreeMap::new());
        let entry = |node| Node::from_api(node).map(|node| (node.name.clone(), Arc::new(node)));
        while let Some(event) = events.next().await {
            match event {
                Event::Init => listed.clear(),
                Event::InitApply(node) => listed.extend(entry(node)),
                Event::InitDone => {
                    nodes = std::mem::take(&mut listed);
                    self.publish(&nodes);
                    self.filled.send_modify(|filled| filled.nodes = true);
                }
                Event::Apply(node) => {
                    let name = node.metadata.name.clone().unwrap_or_default();
                    let new = entry(node);
                    if nodes.get(&name) != new.as_ref().map(|(_, node)| node) {
                        nodes.remove(&name);
                        nodes.extend(new);
                        self.publish(&nodes);
                    }
                }
                Event::Delete(node) => {
                    nodes.remove(&node.metadata.name.unwrap_or_default());
                    self.publish(&nodes);
                }
            }
        }
    }

    fn publish(&self, nodes: &BTreeMap<String, Arc<Node>>) {
        let is_quiet_change = |(old, new): (&Arc<Node>, &Arc<Node>)| {
            old == new
                || Node {
                    leaving: true,
                    ..Node::clone(old)
                } == **new
        };
        self.nodes.send_if_modified(|published| {
            let old = std::mem::replace(published, nodes.values().cloned().collect());
            old.len() != published.len() || !old.iter().zip(&*published).all(is_quiet_change)
        });
    }

    fn events<K>(&self, client: Client, page_size: u32) -> impl Stream<Item = Event<K>>
    where
        K: kube::Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
    {
        let config = watcher::Config::default().page_size(page_size);
        let note = |error: &watcher::Error| {
            let failure = format!("cannot watch {}: {}", K::plural(&()), with_causes(error));
            tracing::warn!("{failure}");
            self.last_failure.send_replace(failure);
        };
        let events = watcher(Api::<K>::all(client), config).default_backoff();
        events.filter_map(move |event| std::future::ready(event.inspect_err(note).ok()))
    }
}
