//! Keeps one copy of a value that many cached objects repeat.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::{Arc, Mutex, PoisonError};

pub(super) struct Interner<T>(Mutex<HashSet<Arc<T>>>);

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Eq + Hash> Interner<T> {
    pub(super) fn shared(&self, value: T) -> Arc<T> {
        let mut values = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = values.get(&value) {
            return Arc::clone(known);
        }
        // Before the set grows, it drops the values that nothing uses any more.
        if values.len() == values.capacity() {
            values.retain(|value| Arc::strong_count(value) > 1);
        }
        let value = Arc::new(value);
        values.insert(Arc::clone(&value));
        value
    }
}
