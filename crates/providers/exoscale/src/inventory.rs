//! The zone's NLBs with their marks read, indexed so that a reconcile need not look at all of them.

use std::sync::Arc;

use trimtab_core::cloud::Indexed;
use trimtab_core::text::quoted;
use trimtab_core::{Address, Candidate, ClusterId, Digest, Lendable, Marking, Owner};
use uuid::Uuid;

use crate::marks::{self, Description};
use crate::model::Nlb;

#[derive(Debug)]
pub(crate) struct MarkedNlb {
    pub(crate) nlb: Nlb,
    pub(crate) marking: Marking,
    /// The ID as text, which references are compared with.
    id: String,
}

impl MarkedNlb {
    pub(crate) fn new(nlb: Nlb) -> Self {
        Self {
            marking: marks::of_labels(&nlb.labels),
            id: nlb.id.to_string(),
            nlb,
        }
    }

    pub(crate) fn address(&self) -> Option<Address> {
        self.nlb.ip.map(Address::Ip)
    }

    /// Names the NLB in a message.
    pub(crate) fn title(&self) -> String {
        format!("NLB {} ({})", quoted(&self.nlb.name), self.id)
    }

    pub(crate) fn has_listener_of(&self, owner: &Owner) -> bool {
        let digest = owner.digest();
        self.listener_owners().any(|other| other == digest)
    }

    fn descriptions(&self) -> impl Iterator<Item = Description<'_>> {
        let listeners = self.nlb.services.iter();
        listeners.map(|listener| Description::parse(&listener.description))
    }

    fn listener_owners(&self) -> impl Iterator<Item = Digest> {
        self.descriptions()
            .filter_map(|description| description.marking.digest())
    }

    fn lookups(&self) -> Vec<Lookup> {
        let mut lookups = vec![Lookup::Id(self.nlb.id), Lookup::Name(self.nlb.name.clone())];
        lookups.extend(self.address().map(Lookup::Address));
        lookups.extend(self.marking.digest().map(Lookup::Owner));
        lookups.extend(self.listener_owners().map(Lookup::Owner));
        lookups
    }
}

impl Candidate for MarkedNlb {
    fn id(&self) -> &str {
        &self.id
    }

    fn name(&self) -> &str {
        &self.nlb.name
    }
}

impl Lendable for MarkedNlb {
    fn marking(&self) -> Marking {
        self.marking.clone()
    }
}

/// A way to find NLBs.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) enum Lookup {
    Id(Uuid),
    Name(String),
    Address(Address),
    /// The owner of the NLB, or of one of its listeners.
    Owner(Digest),
}

#[derive(Debug)]
pub(crate) struct Inventory(Indexed<Arc<MarkedNlb>, Lookup>);

impl Inventory {
    pub(crate) fn new(mut nlbs: Vec<Nlb>) -> Self {
        nlbs.sort_by(|a, b| a.created_at.cmp(&b.created_at).then(a.id.cmp(&b.id)));
        let all = nlbs.into_iter().map(MarkedNlb::new).map(Arc::new).collect();
        Self(Indexed::new(all, |marked| marked.lookups()))
    }

    /// The oldest comes first.
    pub(crate) fn all(&self) -> impl Iterator<Item = &MarkedNlb> {
        self.0.all().iter().map(Arc::as_ref)
    }

    /// The owners of all NLBs, and those of the listeners that are marked for `cluster`.
    pub(crate) fn owners(&self, cluster: &ClusterId) -> Vec<Owner> {
        let mut owners = Vec::new();
        for marked in self.all() {
            owners.extend(marked.marking.owner().cloned());
            for description in marked.descriptions() {
                owners.extend(description.marking_in(cluster).owner().cloned());
            }
        }
        owners
    }

    /// The NLBs that any of the lookups finds, the oldest first.
    pub(crate) fn find(&self, lookups: impl IntoIterator<Item = Lookup>) -> Vec<&Arc<MarkedNlb>> {
        self.0.with_any(lookups)
    }

    pub(crate) fn get(&self, id: Uuid) -> Option<&Arc<MarkedNlb>> {
        self.find([Lookup::Id(id)]).pop()
    }
}
