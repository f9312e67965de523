//! A list that many reconciles share, and in which each finds its own few items.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;

/// Items in the order in which they were given. Each has any number of keys, and keys may repeat.
#[derive(Debug)]
pub struct Indexed<T, K> {
    items: Vec<T>,
    positions: HashMap<K, Vec<usize>>,
}

impl<T, K: Eq + Hash> Indexed<T, K> {
    /// Files each item under the keys that `keys_of` gives for it.
    pub fn new(items: Vec<T>, keys_of: impl Fn(&T) -> Vec<K>) -> Self {
        let mut positions: HashMap<K, Vec<usize>> = HashMap::new();
        for (position, item) in items.iter().enumerate() {
            for key in keys_of(item) {
                let known = positions.entry(key).or_default();
                if known.last() != Some(&position) {
                    known.push(position);
                }
            }
        }
        Self { items, positions }
    }

    /// Every item.
    pub fn all(&self) -> &[T] {
        &self.items
    }

    /// The items that have this key.
    pub fn with<'a>(&'a self, key: &K) -> impl Iterator<Item = &'a T> + use<'a, T, K> {
        let positions = self.positions.get(key).into_iter().flatten();
        positions.map(|position| &self.items[*position])
    }

    /// The items that have one of these keys, each of them once.
    pub fn with_any(&self, keys: impl IntoIterator<Item = K>) -> Vec<&T> {
        let lists = keys.into_iter().filter_map(|key| self.positions.get(&key));
        let positions: BTreeSet<&usize> = lists.flatten().collect();
        let items = positions.into_iter();
        items.map(|position| &self.items[*position]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_item_is_found_once_and_in_the_order_of_the_list() {
        let words = Indexed::new(vec!["tree", "oak", "elm"], |word| word.chars().collect());
        assert_eq!(Vec::from_iter(words.with(&'e')), [&"tree", &"elm"]);
        assert_eq!(words.with_any(['m', 'e', 'x']), [&"tree", &"elm"]);
    }
}
