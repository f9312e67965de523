//! Keeps the deletion of a shared resource from racing a new user.
//!
//! The cloud shows who uses a resource, but not who is about to. Every reconcile of the one writing
//! process declares that here before it applies its plan.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::time::Instant;

use crate::model::resource::Key;
use crate::plan::SharedKeys;

#[derive(Debug, Default)]
pub(super) struct SharedUse(Mutex<BTreeMap<Key, Activity>>);

#[derive(Debug, Default)]
struct Activity {
    users: Reconciles,
    deleters: Reconciles,
}

#[derive(Debug, Default)]
struct Reconciles {
    running: usize,
    last_ended: Option<Instant>,
}

impl Reconciles {
    /// Whether a read that began at `as_of` may have missed their work.
    fn active_since(&self, as_of: Instant) -> bool {
        self.running > 0 || self.last_ended.is_some_and(|ended| ended > as_of)
    }

    fn end_one(&mut self) {
        self.running -= 1;
        self.last_ended = Some(Instant::now());
    }
}

/// The declaration ends when this is dropped.
pub(super) struct Declaration<'a> {
    all: &'a SharedUse,
    keys: SharedKeys,
}

impl SharedUse {
    pub(super) fn is_contested(&self, key: &Key) -> bool {
        self.lock()
            .get(key)
            .is_some_and(|activity| activity.users.running + activity.deleters.running > 0)
    }

    /// Returns `None` if the plan, made from a read at `as_of`, is outdated and must be made again.
    pub(super) fn declare(&self, keys: SharedKeys, as_of: Instant) -> Option<Declaration<'_>> {
        let mut all = self.lock();
        let mut used = keys.used.iter().filter_map(|key| all.get(key));
        let mut deleted = keys.deleted.iter().filter_map(|key| all.get(key));
        if used.any(|activity| activity.deleters.active_since(as_of))
            || deleted.any(|activity| activity.users.active_since(as_of))
        {
            return None;
        }
        for key in &keys.used {
            all.entry(key.clone()).or_default().users.running += 1;
        }
        for key in &keys.deleted {
            all.entry(key.clone()).or_default().deleters.running += 1;
        }
        Some(Declaration { all: self, keys })
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<Key, Activity>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Declaration<'_> {
    fn drop(&mut self) {
        let mut all = self.all.lock();
        for key in self.keys.used.drain(..) {
            all.entry(key).or_default().users.end_one();
        }
        for key in self.keys.deleted.drain(..) {
            all.entry(key).or_default().deleters.end_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn use_and_deletion_exclude_each_other_until_a_fresh_read() {
        let uses = SharedKeys {
            used: vec![Key::new("check")],
            deleted: Vec::new(),
        };
        let deletes = SharedKeys {
            used: Vec::new(),
            deleted: vec![Key::new("check")],
        };
        for (first, second) in [(&uses, &deletes), (&deletes, &uses)] {
            let shared = SharedUse::default();
            let before = Instant::now();
            let running = shared.declare(first.clone(), before).unwrap();
            assert!(shared.declare(second.clone(), Instant::now()).is_none());
            tokio::time::advance(Duration::from_secs(1)).await;
            drop(running);
            assert!(shared.declare(second.clone(), before).is_none());
            assert!(shared.declare(second.clone(), Instant::now()).is_some());
        }
    }
}
