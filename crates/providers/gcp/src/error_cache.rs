//! What refused writes have shown, and reads cannot.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use crate::names::Path;
use crate::resource::group::Group;

/// An instance that is refused although it exists is tried again after this long.
const REFUSAL_LIFE: Duration = Duration::from_mins(10);

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) enum Fact {
    /// The host project of a Shared VPC does not let us write firewall rules.
    FirewallsForbidden,
    /// Something outside our lists uses this shared resource.
    InUse(Path),
    /// This shared resource exists, although a list may not show it yet.
    JustCreated(Path),
    /// The deletion of this firewall rule has been handed to the network's administrators.
    Undeletable(Path),
}

impl Fact {
    /// After this long the write is tried again, in case things have changed.
    fn life(&self) -> Duration {
        match self {
            Self::FirewallsForbidden | Self::InUse(_) => Duration::from_mins(10),
            // Each attempt makes a Service that works unready for a moment.
            Self::Undeletable(_) => Duration::from_hours(24),
            // This covers the reconciles that were waiting for the same resource.
            Self::JustCreated(_) => Duration::from_secs(5),
        }
    }
}

/// An instance, by its name, in the zone and subnet of a group.
pub(crate) type Member = (Group, String);

#[derive(Debug)]
struct Refusal {
    /// The ID of the instance that was refused, or `None` if there was no instance of that name.
    instance_id: Option<String>,
    until: Instant,
}

#[derive(Debug, Default)]
pub(crate) struct ErrorCache {
    facts: Mutex<HashMap<Fact, Instant>>,
    refusals: Mutex<BTreeMap<Member, Refusal>>,
}

impl ErrorCache {
    pub(crate) fn knows(&self, fact: &Fact) -> bool {
        let until = lock(&self.facts).get(fact).copied();
        until.is_some_and(|until| Instant::now() < until)
    }

    pub(crate) fn learn(&self, fact: Fact) {
        let now = Instant::now();
        let until = now + fact.life();
        let mut facts = lock(&self.facts);
        facts.retain(|_, until| now < *until);
        facts.insert(fact, until);
    }

    pub(crate) fn forget(&self, fact: &Fact) {
        lock(&self.facts).remove(fact);
    }

    /// The instances that the API would not attach, and that plans therefore leave out.
    pub(crate) fn refused(&self) -> BTreeSet<Member> {
        let mut refusals = lock(&self.refusals);
        refusals.retain(|_, refusal| Instant::now() < refusal.until);
        refusals.keys().cloned().collect()
    }

    pub(crate) fn refuse(&self, member: Member, instance_id: Option<String>) {
        let until = Instant::now() + REFUSAL_LIFE;
        lock(&self.refusals).insert(member, Refusal { instance_id, until });
    }

    /// Ends a refusal if another instance has the name by now, as after a preemption.
    pub(crate) fn see_instance(&self, member: &Member, instance_id: Option<String>) {
        let mut refusals = lock(&self.refusals);
        refusals.retain(|other, refusal| other != member || refusal.instance_id == instance_id);
    }

    /// The API also refuses an instance that is attached already, as it may be after a lost reply.
    pub(crate) fn see_attached(&self, group: &Group, attached: &BTreeSet<String>) {
        lock(&self.refusals).retain(|(other, name), _| other != group || !attached.contains(name));
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
