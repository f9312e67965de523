//! The one cache, which holds small copies of the objects of one kind.

use std::collections::BTreeSet;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use kube::Resource;
use serde_json::value::RawValue;
use tokio::sync::watch;

use super::client::ApiObject;
use super::decode::decode;
use super::metadata::Version;
use super::name_map::NameMap;
use crate::model::identity::ObjectName;

/// The part of an API object that is worth keeping. A change to anything else wakes nobody.
pub trait Trimmed: PartialEq + Send + Sync + 'static {
    /// The object as the API server sends it.
    type Api: ApiObject;

    /// Whole objects are held a page at a time, so this bounds the memory that a list takes.
    const PAGE_SIZE: u32 = 50;

    /// The version that it is a copy of, for a kind that trimtab also writes.
    fn version(&self) -> Option<&Version> {
        None
    }
}

/// An object has appeared, changed or gone.
pub struct Update<'a, T> {
    /// The object's name.
    pub name: &'a ObjectName,
    /// What the cache held before.
    pub old: Option<&'a Arc<T>>,
    /// What the cache holds now.
    pub new: Option<&'a Arc<T>>,
}

impl<T> Update<'_, T> {
    /// The object as it was and as it is, as far as it existed.
    pub fn both(&self) -> impl Iterator<Item = &Arc<T>> {
        self.old.into_iter().chain(self.new)
    }
}

/// Whether the controller can work without a kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    /// The process is not ready until the kind has been listed.
    Required,
    /// The kind's CRD may be missing, in which case there are no such objects.
    Optional,
}

type Trim<T> = Box<dyn Fn(<T as Trimmed>::Api) -> Option<T> + Send + Sync>;
type Subscriber<T> = Box<dyn Fn(&Update<'_, T>) + Send + Sync>;

/// The objects of one kind. [`Cluster::watch`](crate::Cluster::watch) keeps it up to date.
pub struct Cache<T: Trimmed> {
    objects: RwLock<NameMap<Arc<T>>>,
    subscribers: RwLock<Vec<Subscriber<T>>>,
    trim: Trim<T>,
    /// The other caches of this kind, which this one's watch fills too.
    sharers: RwLock<Vec<Arc<dyn Sink>>>,
    pub(super) presence: Presence,
    /// An unfilled cache must never pass for an empty cluster.
    is_filled: watch::Sender<bool>,
}

impl<T: Trimmed> Cache<T> {
    /// `trim` returns `None` for an object that is of no interest, which then takes no memory.
    pub fn new(
        presence: Presence,
        trim: impl Fn(T::Api) -> Option<T> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            objects: RwLock::default(),
            subscribers: RwLock::default(),
            trim: Box::new(trim),
            sharers: RwLock::default(),
            presence,
            is_filled: watch::Sender::new(false),
        })
    }

    /// The latest copy that is known.
    pub fn get(&self, name: &ObjectName) -> Option<Arc<T>> {
        read(&self.objects).get(name).cloned()
    }

    /// Every object, in the order of their namespaces and names.
    pub fn all(&self) -> Vec<Arc<T>> {
        let objects = read(&self.objects);
        objects
            .iter()
            .map(|(_, _, object)| Arc::clone(object))
            .collect()
    }

    /// The objects that pass a test, with their names.
    pub fn select(&self, test: impl Fn(&T) -> bool) -> Vec<(ObjectName, Arc<T>)> {
        read(&self.objects)
            .iter()
            .filter(|(_, _, object)| test(object))
            .map(|(namespace, name, object)| (ObjectName::new(namespace, name), Arc::clone(object)))
            .collect()
    }

    /// The objects of one namespace that pass a test.
    pub fn in_namespace(&self, namespace: &str, test: impl Fn(&T) -> bool) -> Vec<Arc<T>> {
        let named = self.select_in(namespace, test);
        named.into_iter().map(|(_, object)| object).collect()
    }

    /// The objects of one namespace that pass a test, with their names.
    pub fn select_in(
        &self,
        namespace: &str,
        test: impl Fn(&T) -> bool,
    ) -> Vec<(ObjectName, Arc<T>)> {
        read(&self.objects)
            .in_namespace(namespace)
            .filter(|(_, object)| test(object))
            .map(|(name, object)| (ObjectName::new(namespace, name), Arc::clone(object)))
            .collect()
    }

    /// Calls `subscriber` after every change from now on. It must return quickly.
    pub fn subscribe(&self, subscriber: impl Fn(&Update<'_, T>) + Send + Sync + 'static) {
        write(&self.subscribers).push(Box::new(subscriber));
    }

    /// Whether the first list has ended.
    pub fn is_filled(&self) -> bool {
        *self.is_filled.borrow()
    }

    /// Waits until the first list has ended.
    pub async fn filled(&self) {
        // The sender lives in `self`, so the wait cannot fail.
        let _ = self
            .is_filled
            .subscribe()
            .wait_for(|is_filled| *is_filled)
            .await;
    }

    /// Takes an object in place of the cluster's own, or none, for a command that plans a change.
    pub fn assume(&self, name: &ObjectName, object: Option<T::Api>) {
        let trimmed = object.and_then(|object| self.trim(object));
        self.put(name, trimmed.map(Arc::new));
    }

    pub(crate) fn trim(&self, object: T::Api) -> Option<T> {
        (self.trim)(object)
    }

    /// Stores what a list has shown, or removes the object.
    pub(crate) fn put(&self, name: &ObjectName, new: Option<Arc<T>>) {
        let old = match &new {
            Some(new) => write(&self.objects).insert(name, Arc::clone(new)),
            None => write(&self.objects).remove(name),
        };
        if old != new {
            let update = Update {
                name,
                old: old.as_ref(),
                new: new.as_ref(),
            };
            for subscriber in read(&self.subscribers).iter() {
                subscriber(&update);
            }
        }
    }

    /// Stores what a watch has shown, unless the reply to one of our own calls has overtaken it.
    fn put_unless_outdated(&self, name: &ObjectName, version: &Version, new: Option<Arc<T>>) {
        let known = self.get(name);
        let known = known.as_ref().and_then(|object| object.version());
        if known.is_none_or(|known| !version.is_older_than(known)) {
            self.put(name, new);
        }
    }

    /// Stores the reply to one of our own calls, so that the next reconcile does not wait for the
    /// watch.
    pub(crate) fn put_reply(&self, name: &ObjectName, object: &Arc<T>) {
        // An object that the watch has seen go must not come back.
        if let (Some(version), Some(_)) = (object.version(), self.get(name)) {
            self.put_unless_outdated(name, version, Some(Arc::clone(object)));
        }
    }

    /// Has this cache's watch fill another cache of the same kind too.
    pub(super) fn add_sharer(&self, cache: Arc<dyn Sink>) {
        let mut sharers = write(&self.sharers);
        if !sharers.iter().any(|known| Arc::ptr_eq(known, &cache)) {
            sharers.push(cache);
        }
    }

    /// An object that cannot be read still exists, so its last readable copy stands.
    fn decode_or_keep(&self, name: &ObjectName, json: &RawValue) -> Option<Arc<T>> {
        match decode(json.get()) {
            Ok(object) => self.trim(object).map(Arc::new),
            Err(error) => {
                let kind = T::Api::kind(&());
                tracing::warn!(
                    "cannot read the {kind} {name}, so its change is passed over: {error}"
                );
                self.get(name)
            }
        }
    }
}

/// Takes what a list and a watch show, for a cache and for those that share its watch.
pub(super) trait Sink: Send + Sync {
    fn names(&self) -> BTreeSet<ObjectName>;
    fn put_listed(&self, name: &ObjectName, json: &RawValue);
    /// `json` is `None` for an object that is gone.
    fn put_watched(&self, name: &ObjectName, version: &Version, json: Option<&RawValue>);
    /// Ends a list. What was deleted while nothing watched gives no event, and is removed here.
    fn end_list(&self, unlisted: &BTreeSet<ObjectName>);
}

impl<T: Trimmed> Sink for Cache<T> {
    fn names(&self) -> BTreeSet<ObjectName> {
        let own = self.select(|_| true).into_iter();
        let mut names = BTreeSet::from_iter(own.map(|(name, _)| name));
        for sharer in read(&self.sharers).iter() {
            names.extend(sharer.names());
        }
        names
    }

    fn put_listed(&self, name: &ObjectName, json: &RawValue) {
        self.put(name, self.decode_or_keep(name, json));
        for sharer in read(&self.sharers).iter() {
            sharer.put_listed(name, json);
        }
    }

    fn put_watched(&self, name: &ObjectName, version: &Version, json: Option<&RawValue>) {
        let object = json.and_then(|json| self.decode_or_keep(name, json));
        self.put_unless_outdated(name, version, object);
        for sharer in read(&self.sharers).iter() {
            sharer.put_watched(name, version, json);
        }
    }

    fn end_list(&self, unlisted: &BTreeSet<ObjectName>) {
        for name in unlisted {
            self.put(name, None);
        }
        for sharer in read(&self.sharers).iter() {
            sharer.end_list(unlisted);
        }
        self.is_filled.send_replace(true);
    }
}

fn read<T>(lock: &RwLock<T>) -> RwLockReadGuard<'_, T> {
    lock.read().unwrap_or_else(PoisonError::into_inner)
}

fn write<T>(lock: &RwLock<T>) -> RwLockWriteGuard<'_, T> {
    lock.write().unwrap_or_else(PoisonError::into_inner)
}
