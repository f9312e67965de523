//! Lets the tasks that work on the same thing find each other.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use tokio::sync::Mutex;

/// One value for each key, which lives only as long as someone holds it.
#[derive(Debug)]
pub struct InUse<K, V>(Mutex<BTreeMap<K, Weak<V>>>);

impl<K, V> Default for InUse<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Ord, V: Default> InUse<K, V> {
    /// The value that others hold for the key, or else a new one.
    pub async fn join(&self, key: K) -> Arc<V> {
        let mut values = self.0.lock().await;
        values.retain(|_, value| value.strong_count() > 0);
        let value = values.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        values.insert(key, Arc::downgrade(&value));
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_value_is_shared_while_it_is_held_and_then_forgotten() {
        let values = InUse::<&str, u8>::default();
        let first = values.join("web").await;
        assert!(Arc::ptr_eq(&first, &values.join("web").await));
        assert!(!Arc::ptr_eq(&first, &values.join("api").await));

        drop(first);
        let _held = values.join("dns").await;
        assert_eq!(Vec::from_iter(values.0.lock().await.keys()), [&"dns"]);
    }
}
