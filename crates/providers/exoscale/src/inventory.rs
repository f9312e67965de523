//! The zone's NLBs with their marks read, indexed so that a pass costs the same however many there are.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use trimtab_core::{Address, Candidate, ClusterId, Digest, Mark, Owner};
use uuid::Uuid;

use crate::api::model::{Nlb, NlbService};
use crate::marks::{self, ListenerMark, Marking};

#[derive(Debug)]
pub(crate) struct MarkedNlb {
    pub(crate) nlb: Nlb,
    pub(crate) marking: Marking<Mark>,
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

    pub(crate) fn listeners(&self) -> impl Iterator<Item = (&NlbService, Marking<ListenerMark>)> {
        self.nlb
            .services
            .iter()
            .map(|service| (service, marks::split_description(&service.description).1))
    }

    pub(crate) fn has_listener_of(&self, owner: Digest) -> bool {
        self.listeners()
            .any(|(_, marking)| marking.mark().is_some_and(|mark| mark.owner == owner))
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

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) enum Lead {
    Id(Uuid),
    Name(String),
    Address(Address),
    /// The owner of the NLB, or of one of its listeners.
    Owner(Digest),
}

#[derive(Debug)]
pub(crate) struct Inventory {
    /// Oldest first.
    all: Vec<Arc<MarkedNlb>>,
    index: HashMap<Lead, Vec<usize>>,
}

impl Inventory {
    pub(crate) fn new(mut nlbs: Vec<Nlb>) -> Self {
        nlbs.sort_by(|a, b| (&a.created_at, a.id).cmp(&(&b.created_at, b.id)));
        let all: Vec<_> = nlbs
            .into_iter()
            .map(|nlb| Arc::new(MarkedNlb::new(nlb)))
            .collect();
        let mut index: HashMap<Lead, Vec<usize>> = HashMap::new();
        for (position, marked) in all.iter().enumerate() {
            let listeners = marked
                .listeners()
                .filter_map(|(_, marking)| Some(marking.mark()?.owner));
            let owners = listeners.chain(marked.marking.mark().map(|mark| mark.owner.digest()));
            for lead in owners
                .map(Lead::Owner)
                .chain([Lead::Id(marked.nlb.id), Lead::Name(marked.nlb.name.clone())])
                .chain(marked.address().map(Lead::Address))
            {
                index.entry(lead).or_default().push(position);
            }
        }
        Self { all, index }
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &MarkedNlb> {
        self.all.iter().map(Arc::as_ref)
    }

    pub(crate) fn owners(&self, cluster: &ClusterId) -> impl Iterator<Item = Owner> {
        let listeners = self
            .all()
            .flat_map(|it| &it.nlb.services)
            .filter_map(|it| marks::signer(&it.description, cluster));
        self.all()
            .filter_map(|it| Some(it.marking.mark()?.owner.clone()))
            .chain(listeners)
    }

    /// The NLBs that any of the leads points at, oldest first.
    pub(crate) fn follow(&self, leads: impl IntoIterator<Item = Lead>) -> Vec<&Arc<MarkedNlb>> {
        let positions = leads
            .into_iter()
            .filter_map(|lead| self.index.get(&lead))
            .flatten();
        positions
            .collect::<BTreeSet<_>>()
            .into_iter()
            .map(|position| &self.all[*position])
            .collect()
    }

    pub(crate) fn get(&self, id: Uuid) -> Option<&Arc<MarkedNlb>> {
        self.follow([Lead::Id(id)]).pop()
    }
}
