//! The cloud's resources, once they are known to keep its rules.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use trimtab_core::text::quoted;
use trimtab_core::{IpFamily, Scheme};

use crate::format::{Document, Entry, Spec};

/// A document that keeps the rules, with indexes for look-ups.
#[derive(Debug, Default)]
pub(crate) struct State {
    document: Document,
    /// For each ID, the position of its entry.
    positions: HashMap<String, usize>,
    /// For each entry, the positions of the entries that refer to it.
    users: Vec<Vec<usize>>,
}

/// The address that a resource is, or is on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Frontend {
    pub(crate) ip: IpAddr,
    pub(crate) scheme: Scheme,
}

impl Frontend {
    pub(crate) fn family(self) -> IpFamily {
        IpFamily::of(self.ip)
    }
}

impl State {
    /// Fails with the first broken rule. That can reach any Service, so it gives IDs and no names.
    pub(crate) fn new(document: Document) -> Result<Self, String> {
        let entries = &document.resources;
        let mut positions = HashMap::new();
        let mut claims = HashSet::new();
        for (position, Entry { id, spec, .. }) in entries.iter().enumerate() {
            if id.is_empty() || !id.chars().all(|c| c.is_ascii_graphic()) {
                let id = quoted(id);
                return Err(format!(
                    "the ID {id} must be printable ASCII without spaces"
                ));
            }
            if positions.insert(id.clone(), position).is_some() {
                return Err(format!("the ID {id} is used twice"));
            }
            if let Some(claim) = spec.claim().and_then(|claim| claims.replace(claim)) {
                return Err(format!("{claim} is used twice"));
            }
        }

        let mut users = vec![Vec::new(); entries.len()];
        for (position, entry) in entries.iter().enumerate() {
            for (id, kind) in entry.spec.references() {
                match positions.get(id) {
                    Some(&target) if entries[target].kind() == kind => users[target].push(position),
                    _ => return Err(format!("{} needs the {kind} {}", entry.id, quoted(id))),
                }
            }
        }
        Ok(Self {
            document,
            positions,
            users,
        })
    }

    pub(crate) fn document(&self) -> &Document {
        &self.document
    }

    /// Every entry, the oldest first.
    pub(crate) fn entries(&self) -> &[Entry] {
        &self.document.resources
    }

    pub(crate) fn get(&self, id: &str) -> Option<&Entry> {
        self.entries().get(*self.positions.get(id)?)
    }

    /// The entries that this one refers to.
    pub(crate) fn targets<'a>(&'a self, entry: &'a Entry) -> impl Iterator<Item = &'a Entry> {
        let references = entry.spec.references().into_iter();
        references.filter_map(|(id, _)| self.get(id))
    }

    /// The entries that refer to the one with this ID.
    pub(crate) fn users<'a>(&'a self, id: &str) -> impl Iterator<Item = &'a Entry> + use<'a> {
        let users = self.positions.get(id).map(|&entry| &self.users[entry]);
        let positions = users.into_iter().flatten();
        positions.map(|&position| &self.entries()[position])
    }

    /// Returns `None` for a pool or a health check.
    pub(crate) fn frontend(&self, entry: &Entry) -> Option<Frontend> {
        match &entry.spec {
            &Spec::Address { ip, scheme } => Some(Frontend { ip, scheme }),
            Spec::LoadBalancer { address } => self.frontend(self.get(address)?),
            Spec::Listener(listener) => self.frontend(self.get(&listener.load_balancer)?),
            Spec::Pool { .. } | Spec::HealthCheck { .. } => None,
        }
    }
}
