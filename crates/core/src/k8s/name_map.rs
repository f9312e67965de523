//! A map from the names of objects, which stores each namespace once.

use std::collections::BTreeMap;

use crate::model::identity::ObjectName;

/// It is in the order of namespaces and names.
pub(super) struct NameMap<T>(BTreeMap<Box<str>, BTreeMap<Box<str>, T>>);

impl<T> Default for NameMap<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> NameMap<T> {
    pub(super) fn get(&self, name: &ObjectName) -> Option<&T> {
        self.0.get(&*name.namespace)?.get(&*name.name)
    }

    /// Returns the value that it replaces.
    pub(super) fn insert(&mut self, name: &ObjectName, value: T) -> Option<T> {
        let namespace = self.0.entry(name.namespace.as_str().into()).or_default();
        namespace.insert(name.name.as_str().into(), value)
    }

    pub(super) fn remove(&mut self, name: &ObjectName) -> Option<T> {
        let namespace = self.0.get_mut(&*name.namespace)?;
        let removed = namespace.remove(&*name.name);
        if namespace.is_empty() {
            self.0.remove(&*name.namespace);
        }
        removed
    }

    /// Each value, after its namespace and name.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &str, &T)> {
        self.0.iter().flat_map(|(namespace, values)| {
            let values = values.iter();
            values.map(move |(name, value)| (&**namespace, &**name, value))
        })
    }

    /// Each value of one namespace, after its name.
    pub(super) fn in_namespace(&self, namespace: &str) -> impl Iterator<Item = (&str, &T)> {
        let values = self.0.get(namespace).into_iter().flatten();
        values.map(|(name, value)| (&**name, value))
    }
}
