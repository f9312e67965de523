//! Which objects are due for a reconcile, and which a change concerns.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;
use trimtab_core::ObjectName;

use crate::api::RouteKind;

/// An object that is reconciled.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key {
    Class(String),
    Gateway(ObjectName),
    ListenerSet(ObjectName),
    Route(RouteKind, ObjectName),
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Class(name) => write!(f, "GatewayClass {name}"),
            Self::Gateway(name) => write!(f, "Gateway {name}"),
            Self::ListenerSet(name) => write!(f, "ListenerSet {name}"),
            Self::Route(kind, name) => write!(f, "{} {name}", kind.name()),
        }
    }
}

/// Something that a reconcile can read.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Topic {
    Class(String),
    Gateway(ObjectName),
    GatewaysOfClass(String),
    GrantsInNamespace(String),
    ListenerSet(ObjectName),
    Namespace(String),
    Parameters(ObjectName),
    RoutesOfGateway(ObjectName),
    Service(ObjectName),
    SlicesOfService(ObjectName),
}

/// First in, first out. A key is never in it twice, and is never handed out twice at once.
#[derive(Default)]
pub(crate) struct Queue {
    state: Mutex<State>,
    pushes: Notify,
}

#[derive(Default)]
struct State {
    /// The keys that are due and not running.
    ready: VecDeque<Key>,
    due: BTreeSet<Key>,
    running: BTreeSet<Key>,
    /// What each key's last reconcile has read, and the reverse.
    topics: BTreeMap<Key, BTreeSet<Topic>>,
    readers: BTreeMap<Topic, BTreeSet<Key>>,
}

impl State {
    fn push(&mut self, key: Key) {
        if self.due.insert(key.clone()) && !self.running.contains(&key) {
            self.ready.push_back(key);
        }
    }

    fn forget_reads(&mut self, key: &Key) {
        for topic in self.topics.remove(key).unwrap_or_default() {
            let readers = self.readers.entry(topic.clone()).or_default();
            readers.remove(key);
            if readers.is_empty() {
                self.readers.remove(&topic);
            }
        }
    }
}

impl Queue {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn push(&self, key: Key) {
        self.lock().push(key);
        self.pushes.notify_one();
    }

    /// Pushes every key that has read the topic.
    pub(crate) fn announce(&self, topic: &Topic) {
        let readers = self.lock().readers.get(topic).cloned();
        for key in readers.unwrap_or_default() {
            self.push(key);
        }
    }

    pub(crate) fn note_read(&self, key: &Key, topic: Topic) {
        let mut state = self.lock();
        let topics = state.topics.entry(key.clone()).or_default();
        if topics.insert(topic.clone()) {
            state.readers.entry(topic).or_default().insert(key.clone());
        }
    }

    /// Keeps an object that is gone from taking memory.
    pub(crate) fn forget_reads(&self, key: &Key) {
        self.lock().forget_reads(key);
    }

    /// Hands out the next key, until [`finish`](Self::finish) is called for it.
    pub(crate) fn start(&self) -> Option<Key> {
        let mut state = self.lock();
        let key = state.ready.pop_front()?;
        state.due.remove(&key);
        state.running.insert(key.clone());
        state.forget_reads(&key);
        Some(key)
    }

    pub(crate) fn finish(&self, key: &Key) {
        let mut state = self.lock();
        state.running.remove(key);
        if state.due.contains(key) {
            state.ready.push_back(key.clone());
        }
    }

    /// Waits for a push. One that has come since the last wait counts.
    pub(crate) async fn pushed(&self) {
        self.pushes.notified().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key() -> Key {
        Key::Gateway(ObjectName::new("shop", "edge"))
    }

    fn service(name: &str) -> Topic {
        Topic::Service(ObjectName::new("shop", name))
    }

    fn reconcile_reading(queue: &Queue, topic: Topic) {
        assert_eq!(queue.start(), Some(key()));
        queue.note_read(&key(), topic);
        queue.finish(&key());
    }

    #[test]
    fn a_change_wakes_only_whose_last_reconcile_has_read_it() {
        let queue = Queue::default();
        queue.push(key());
        reconcile_reading(&queue, service("blue"));
        queue.announce(&service("green"));
        assert_eq!(queue.start(), None);

        queue.announce(&service("blue"));
        reconcile_reading(&queue, service("green"));
        queue.announce(&service("blue"));
        assert_eq!(queue.start(), None);
    }

    #[test]
    fn changes_during_a_reconcile_give_one_more_after_it() {
        let queue = Queue::default();
        queue.push(key());
        assert_eq!(queue.start(), Some(key()));
        queue.push(key());
        queue.push(key());
        assert_eq!(queue.start(), None);
        queue.finish(&key());
        reconcile_reading(&queue, service("blue"));
        assert_eq!(queue.start(), None);
    }
}
