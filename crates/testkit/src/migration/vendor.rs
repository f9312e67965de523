//! Runs the stand-ins for a vendor's controllers, as an informer and a work queue would.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use reqwest::Method;

use crate::{Kube, Service, Value, json};

const POLL: Duration = Duration::from_millis(200);

/// One controller of a vendor's, which acts as its source does.
pub trait StandIn: Send {
    /// Whether its event handler queues a Service that has changed.
    fn is_woken(&self, old: Option<&Service>, new: &Service) -> bool;

    /// Handles a Service from its queue. One that fails stays in the queue.
    fn sync(&mut self, service: &Service) -> Result<(), String>;

    /// Does what other loops of the same process do.
    fn tick(&mut self) {}

    /// Forgets what it has cached.
    fn restart(&mut self) {}
}

/// The stand-ins, which run until the last clone of this is dropped.
#[derive(Clone)]
pub struct Vendor(Arc<Mutex<State>>);

struct State {
    kube: Kube,
    /// The path of the namespace's Services.
    collection: String,
    seen: BTreeMap<String, Service>,
    /// Each stand-in, with the names in its queue.
    workers: Vec<(Box<dyn StandIn>, BTreeSet<String>)>,
    is_stalled: bool,
}

impl Vendor {
    pub(super) fn start(kube: &Kube, namespace: &str, stand_ins: Vec<Box<dyn StandIn>>) -> Self {
        let with_queue = |stand_in| (stand_in, BTreeSet::new());
        let state = Arc::new(Mutex::new(State {
            kube: kube.clone(),
            collection: format!("/api/v1/namespaces/{namespace}/services"),
            seen: BTreeMap::new(),
            workers: stand_ins.into_iter().map(with_queue).collect(),
            is_stalled: false,
        }));
        let weak = Arc::downgrade(&state);
        thread::spawn(move || {
            while let Some(state) = weak.upgrade() {
                Self(state).poll();
                thread::sleep(POLL);
            }
        });
        Self(state)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("a stand-in that has not failed")
    }

    /// Has them look now, so that they cannot miss a state that lasts only for a moment.
    pub fn poll(&self) {
        let mut state = self.lock();
        state.watch();
        if !state.is_stalled {
            state.work();
        }
    }

    /// While they are stalled, their queues fill but nothing is taken from them.
    pub fn set_stalled(&self, is_stalled: bool) {
        self.lock().is_stalled = is_stalled;
    }

    /// Runs a retry that has been pending since an earlier failure. No event handler is asked.
    pub fn retry(&self, name: &str) {
        for (_, queue) in &mut self.lock().workers {
            queue.insert(name.to_owned());
        }
        self.poll();
    }

    /// Runs a sync that read the Service a while ago, and has been held up since.
    pub fn sync_late(&self, stale: &Service) {
        for (stand_in, _) in &mut self.lock().workers {
            stand_in.sync(stale).unwrap();
        }
    }

    /// A new process sees every Service as new.
    pub fn restart(&self) {
        let mut state = self.lock();
        state.seen.clear();
        for (stand_in, _) in &mut state.workers {
            stand_in.restart();
        }
    }
}

impl State {
    fn watch(&mut self) {
        // The server is gone if the test has just ended.
        let listed = self
            .kube
            .send(Method::GET, &self.collection, "application/json", None);
        let Ok((200, list)) = listed else { return };
        let mut current = BTreeMap::new();
        for item in list["items"].as_array().unwrap() {
            let new = Service(item.clone());
            let old = self.seen.get(new.name());
            for (stand_in, queue) in &mut self.workers {
                if old.is_none_or(|old| old.0 != new.0) && stand_in.is_woken(old, &new) {
                    queue.insert(new.name().to_owned());
                }
            }
            current.insert(new.name().to_owned(), new);
        }
        self.seen = current;
    }

    fn work(&mut self) {
        for (stand_in, queue) in &mut self.workers {
            queue.retain(|name| {
                let service = self.seen.get(name);
                service.is_some_and(|service| stand_in.sync(service).is_err())
            });
            stand_in.tick();
        }
    }
}

/// A stand-in's writes to Services. As in the vendors' code, none has a precondition.
#[derive(Clone)]
pub struct VendorClient(pub Kube);

impl VendorClient {
    fn patch(&self, service: &Service, subresource: &str, patch: &Value) -> Result<(), String> {
        let namespace = service.0["metadata"]["namespace"].as_str().unwrap();
        let name = service.name();
        let path = format!("/api/v1/namespaces/{namespace}/services/{name}{subresource}");
        let kind = "application/strategic-merge-patch+json";
        match self.0.send(Method::PATCH, &path, kind, Some(patch)) {
            Ok((200 | 404, _)) => Ok(()),
            failure => Err(format!("{failure:?}")),
        }
    }

    pub fn add_finalizer(&self, service: &Service, name: &str) -> Result<(), String> {
        self.patch(service, "", &json!({"metadata": {"finalizers": [name]}}))
    }

    pub fn remove_finalizer(&self, service: &Service, name: &str) -> Result<(), String> {
        if !service.finalizers().contains(&name) {
            return Ok(());
        }
        let metadata = json!({"$deleteFromPrimitiveList/finalizers": [name]});
        self.patch(service, "", &json!({"metadata": metadata}))
    }

    /// A value of `null` removes the key.
    pub fn annotate(&self, service: &Service, annotations: Value) -> Result<(), String> {
        let patch = json!({"metadata": {"annotations": annotations}});
        self.patch(service, "", &patch)
    }

    /// Writes nothing if the Service had this status when it was read. `null` clears the status.
    pub fn set_ingress(&self, service: &Service, ingress: Value) -> Result<(), String> {
        if service.0["status"]["loadBalancer"]["ingress"] == ingress {
            return Ok(());
        }
        let status = json!({"loadBalancer": {"ingress": ingress}});
        self.patch(service, "/status", &json!({"status": status}))
    }
}

impl Service {
    pub fn name(&self) -> &str {
        self.0["metadata"]["name"].as_str().unwrap()
    }

    pub fn class(&self) -> Option<&str> {
        self.0["spec"]["loadBalancerClass"].as_str()
    }

    pub fn is_load_balancer(&self) -> bool {
        self.0["spec"]["type"] == "LoadBalancer"
    }

    pub fn is_deleting(&self) -> bool {
        !self.0["metadata"]["deletionTimestamp"].is_null()
    }

    /// Whether the spec or an annotation differs, which is what wakes most controllers.
    pub fn asks_otherwise_than(&self, other: &Self) -> bool {
        self.0["spec"] != other.0["spec"]
            || self.0["metadata"]["annotations"] != other.0["metadata"]["annotations"]
    }
}
