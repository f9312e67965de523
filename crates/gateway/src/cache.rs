//! Watched copies of everything that a round reads.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::kind::Kind;
use futures::future::{BoxFuture, join_all};
use futures::{FutureExt, StreamExt};
use kube::api::{DynamicObject, ListParams};
use kube::runtime::WatchStreamExt;
use kube::runtime::reflector::{ObjectRef, Store, store};
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::timeout;
use trimtab_core::ObjectName;
use trimtab_core::text::{listed, with_causes};

use crate::api::*;
use crate::slices::SERVICE_LABEL;

const DEADLINE: Duration = Duration::from_secs(15);
const RELEASE: &str =
    "https://github.com/kubernetes-sigs/gateway-api/releases/download/v1.6.1/standard-install.yaml";

#[derive(Debug, thiserror::Error)]
pub enum KindError {
    #[error(
        "the cluster lacks v1 of {0}: install Gateway API 1.6 with `kubectl apply --server-side -f {RELEASE}`"
    )]
    Missing(String),
    #[error("cannot list {0}: {1}")]
    Unreadable(&'static str, String),
}

/// Whether the Gateway API's CRDs are installed.
pub async fn find_kinds(client: &Client) -> Result<(), KindError> {
    let mut missing = Vec::new();
    for kind in [CLASS, GATEWAY, TCP_ROUTE, UDP_ROUTE, GRANT] {
        let api = Api::<DynamicObject>::all_with(client.clone(), &resource(kind));
        match timeout(DEADLINE, api.list_metadata(&ListParams::default().limit(1))).await {
            Ok(Ok(_)) => {}
            Ok(Err(kube::Error::Api(status))) if status.code == 404 => missing.push(kind.kind),
            Ok(Err(kube::Error::Api(status))) => {
                return Err(KindError::Unreadable(kind.plural, status.message));
            }
            Ok(Err(error)) => return Err(KindError::Unreadable(kind.plural, with_causes(&error))),
            Err(elapsed) => return Err(KindError::Unreadable(kind.plural, elapsed.to_string())),
        }
    }
    if missing.is_empty() {
        Ok(())
    } else {
        Err(KindError::Missing(listed(missing)))
    }
}

/// The objects of one kind.
pub(crate) struct KindStore {
    kind: Kind,
    store: Store<DynamicObject>,
    is_filled: Arc<AtomicBool>,
}

impl KindStore {
    fn watch<'a>(kind: Kind, client: &Client, changes: &'a Notify) -> (Self, BoxFuture<'a, ()>) {
        let (writer, is_filled) = (
            store::Writer::new(resource(kind)),
            Arc::<AtomicBool>::default(),
        );
        let shelf = Self {
            kind,
            store: writer.as_reader(),
            is_filled: Arc::clone(&is_filled),
        };
        let api = Api::<DynamicObject>::all_with(client.clone(), &resource(kind));
        let events = watcher(api, watcher::Config::default().page_size(100)).default_backoff();
        let watch = events
            .modify(move |object| trim(kind, object))
            .reflect(writer)
            .for_each(move |event| {
                match event {
                    Ok(Event::InitDone) => is_filled.store(true, Ordering::Relaxed),
                    // Only Gateways that have parameters need that CRD.
                    Err(watcher::Error::InitialListFailed(kube::Error::Api(status)))
                        if status.code == 404 && kind.kind == PARAMETERS.kind =>
                    {
                        is_filled.store(true, Ordering::Relaxed)
                    }
                    Err(error) => {
                        tracing::warn!("cannot watch {}: {}", kind.plural, with_causes(&error))
                    }
                    Ok(_) => {}
                }
                changes.notify_one();
                std::future::ready(())
            });
        (shelf, watch.boxed())
    }

    /// An empty namespace stands for none.
    pub(crate) fn get(
        &self,
        ObjectName { namespace, name }: &ObjectName,
    ) -> Option<Arc<DynamicObject>> {
        let reference = ObjectRef::new_with(name, resource(self.kind));
        self.store.get(&if namespace.is_empty() {
            reference
        } else {
            reference.within(namespace)
        })
    }

    pub(crate) fn all(&self) -> Vec<Arc<DynamicObject>> {
        self.store.state()
    }

    /// One that its CRD's schema should have refused is passed over.
    fn parsed<S: DeserializeOwned>(&self) -> Vec<Object<S>> {
        let parse = |it: Arc<DynamicObject>| {
            Some(Object {
                kind: self.kind,
                name: name_of(&it.metadata),
                metadata: it.metadata.clone(),
                spec: S::deserialize(&it.data["spec"]).ok()?,
                status: it.data["status"].clone(),
            })
        };
        self.all().into_iter().filter_map(parse).collect()
    }
}

/// Only what a Gateway owns is compared field by field.
fn trim(kind: Kind, object: &mut DynamicObject) {
    if owning_gateway(&object.metadata).is_none() {
        (object.metadata.managed_fields, object.metadata.annotations) = (None, None);
        if kind.kind == Kind::SERVICE.kind {
            object.data.get_mut("status").map(Value::take);
        }
    }
}

pub(crate) struct Cache([KindStore; 9]);

/// What one round works from.
pub(crate) struct Snapshot<'a> {
    pub(crate) classes: Vec<Class>,
    pub(crate) gateways: Vec<Gateway>,
    /// Oldest first.
    pub(crate) routes: Vec<Route>,
    pub(crate) grants: Vec<Grant>,
    pub(crate) parameters: &'a KindStore,
    pub(crate) namespaces: &'a KindStore,
    pub(crate) services: &'a KindStore,
    /// By their Service.
    pub(crate) slices: BTreeMap<ObjectName, Vec<Arc<DynamicObject>>>,
}

impl Cache {
    /// The future keeps it up to date, and announces each change.
    pub(crate) fn watch<'a>(client: &Client, changes: &'a Notify) -> (Self, impl Future + use<'a>) {
        let mut watches = Vec::new();
        let shelves = [
            CLASS,
            GATEWAY,
            TCP_ROUTE,
            UDP_ROUTE,
            GRANT,
            PARAMETERS,
            NAMESPACE,
            Kind::SERVICE,
            SLICE,
        ]
        .map(|kind| {
            let (shelf, watch) = KindStore::watch(kind, client, changes);
            watches.push(watch);
            shelf
        });
        (Self(shelves), join_all(watches))
    }

    /// `None` until every first list has ended: an unfilled cache must not pass for an empty cluster.
    pub(crate) fn snapshot(&self) -> Option<Snapshot<'_>> {
        if !self
            .0
            .iter()
            .all(|shelf| shelf.is_filled.load(Ordering::Relaxed))
        {
            return None;
        }
        let [
            classes,
            gateways,
            tcp_routes,
            udp_routes,
            grants,
            parameters,
            namespaces,
            services,
            all_slices,
        ] = &self.0;
        let mut routes: Vec<Route> = tcp_routes
            .parsed()
            .into_iter()
            .chain(udp_routes.parsed())
            .collect();
        routes
            .sort_by_cached_key(|it| (it.metadata.creation_timestamp.clone(), it.name.to_string()));
        let mut slices = BTreeMap::<_, Vec<_>>::new();
        for slice in all_slices.all() {
            let name = label(&slice.metadata, SERVICE_LABEL)
                .unwrap_or_default()
                .to_owned();
            slices
                .entry(ObjectName {
                    name,
                    ..name_of(&slice.metadata)
                })
                .or_default()
                .push(slice);
        }
        Some(Snapshot {
            classes: classes.parsed(),
            gateways: gateways.parsed(),
            routes,
            grants: grants.parsed(),
            parameters,
            namespaces,
            services,
            slices,
        })
    }
}
