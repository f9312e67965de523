//! Keeps the deletion of a shared resource from racing a new user.
//!
//! The cloud shows who uses a resource, but not who is about to. Every pass of the one writing
//! process declares that here before it applies.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::time::Instant;

use crate::model::resource::Key;

#[derive(Debug, Default)]
pub(super) struct SharedUse(Mutex<BTreeMap<Key, Activity>>);

#[derive(Debug, Default)]
struct Activity {
    users: Passes,
    deleters: Passes,
}

#[derive(Debug, Default)]
struct Passes {
    running: usize,
    last_ended: Option<Instant>,
}

impl Passes {
    /// Whether a read that began at `as_of` may have missed their work.
    fn active_since(&self, as_of: Instant) -> bool {
        self.running > 0 || self.last_ended.is_some_and(|ended| ended > as_of)
    }

    fn end_one(&mut self) {
        self.running -= 1;
        self.last_ended = Some(Instant::now());
    }
}

/// Ends the declaration when dropped.
pub(super) struct Declaration<'a> {
    all: &'a SharedUse,
    used: Vec<Key>,
    deleted: Vec<Key>,
}

impl SharedUse {
    pub(super) fn is_contested(&self, key: &Key) -> bool {
        self.lock()
            .get(key)
            .is_some_and(|it| it.users.running + it.deleters.running > 0)
    }

    /// `None` if the plan, made from a read at `as_of`, is out of date and must be made again.
    pub(super) fn declare(
        &self,
        (used, deleted): (Vec<Key>, Vec<Key>),
        as_of: Instant,
    ) -> Option<Declaration<'_>> {
        let mut all = self.lock();
        if used
            .iter()
            .filter_map(|key| all.get(key))
            .any(|it| it.deleters.active_since(as_of))
            || deleted
                .iter()
                .filter_map(|key| all.get(key))
                .any(|it| it.users.active_since(as_of))
        {
            return None;
        }
        used.iter()
            .for_each(|key| all.entry(key.clone()).or_default().users.running += 1);
        deleted
            .iter()
            .for_each(|key| all.entry(key.clone()).or_default().deleters.running += 1);
        Some(Declaration {
            all: self,
            used,
            deleted,
        })
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<Key, Activity>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Declaration<'_> {
    fn drop(&mut self) {
        let mut all = self.all.lock();
        self.used
            .drain(..)
            .for_each(|key| all.entry(key).or_default().users.end_one());
        self.deleted
            .drain(..)
            .for_each(|key| all.entry(key).or_default().deleters.end_one());
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn use_and_deletion_exclude_each_other_until_a_fresh_read() {
        let uses = || (vec![Key::new("check")], vec![]);
        let deletes = || (vec![], vec![Key::new("check")]);
        for (first, second) in [(uses(), deletes()), (deletes(), uses())] {
            let (shared, before) = (SharedUse::default(), Instant::now());
            let running = shared.declare(first, before).unwrap();
            assert!(shared.declare(second.clone(), Instant::now()).is_none());
            tokio::time::advance(Duration::from_secs(1)).await;
            drop(running);
            assert!(shared.declare(second.clone(), before).is_none());
            assert!(shared.declare(second, Instant::now()).is_some());
        }
    }
}
