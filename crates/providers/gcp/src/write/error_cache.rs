//! What writes have taught, and reads cannot show.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::time::Instant;
use trimtab_core::Key;

use crate::names::Path;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) enum Lesson {
    /// With Shared VPC, we may not write firewall rules.
    FirewallsOutOfReach,
    /// Something outside our lists uses this shared resource.
    InUse(Path),
    JustMade(Path),
    /// A host project's firewall rule whose deletion has been handed to its admins.
    Undeletable(Path),
    /// An instance that could not be attached to the endpoints of this key, probably because it is gone.
    Refused(Key, String),
}

impl Lesson {
    /// After this the write is tried again, in case things have changed.
    fn life(&self) -> Duration {
        match self {
            // Trying again would turn `Ready` false each time, so this waits for a restart.
            Self::FirewallsOutOfReach => Duration::from_hours(24 * 365),
            Self::InUse(_) | Self::Undeletable(_) | Self::Refused(..) => Duration::from_mins(10),
            // Long enough for the passes that were waiting for the same shared resource.
            Self::JustMade(_) => Duration::from_secs(5),
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct ErrorCache(Mutex<HashMap<Lesson, Instant>>);

impl ErrorCache {
    pub(crate) fn firewalls_are_out_of_reach(&self) -> bool {
        self.knows(&Lesson::FirewallsOutOfReach)
    }

    pub(crate) fn is_in_use(&self, path: &Path) -> bool {
        self.knows(&Lesson::InUse(path.clone()))
    }

    pub(crate) fn is_undeletable(&self, path: &Path) -> bool {
        self.knows(&Lesson::Undeletable(path.clone()))
    }

    pub(crate) fn is_refused(&self, endpoints: Key, instance: &str) -> bool {
        self.knows(&Lesson::Refused(endpoints, instance.to_owned()))
    }

    /// The API also refuses an instance that is attached already, as it may be after a lost reply.
    pub(crate) fn acquit(&self, endpoints: &Key, attached: &BTreeSet<String>) {
        let is_disproved = |lesson: &Lesson| matches!(lesson, Lesson::Refused(key, name) if key == endpoints && attached.contains(name));
        self.with(|all| all.retain(|lesson, _| !is_disproved(lesson)));
    }

    pub(super) fn knows(&self, lesson: &Lesson) -> bool {
        self.with(|all| all.get(lesson).is_some_and(|until| Instant::now() < *until))
    }

    pub(super) fn learn(&self, lesson: Lesson) {
        let (now, life) = (Instant::now(), lesson.life());
        self.with(|all| {
            all.retain(|_, until| now < *until);
            all.insert(lesson, now + life)
        });
    }

    pub(super) fn forget(&self, lesson: &Lesson) {
        self.with(|all| all.remove(lesson));
    }

    fn with<T>(&self, action: impl FnOnce(&mut HashMap<Lesson, Instant>) -> T) -> T {
        action(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
