//! What writes have taught, and reads cannot show.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use crate::names::Path;

/// After this a refused write is tried again, in case things have changed.
const REFUSALS_LAST: Duration = Duration::from_secs(600);
/// Long enough for the passes that were waiting for the same shared resource.
const CREATIONS_LAST: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) enum Lesson {
    /// With Shared VPC, we may not write firewall rules.
    FirewallsOutOfReach,
    /// Something outside our lists uses this shared resource.
    InUse(Path),
    JustMade(Path),
}

#[derive(Debug, Default)]
pub(crate) struct Lessons(Mutex<HashMap<Lesson, Instant>>);

impl Lessons {
    pub(crate) fn firewalls_are_out_of_reach(&self) -> bool {
        self.knows(&Lesson::FirewallsOutOfReach)
    }

    pub(crate) fn is_in_use(&self, path: &Path) -> bool {
        self.knows(&Lesson::InUse(path.clone()))
    }

    pub(super) fn knows(&self, lesson: &Lesson) -> bool {
        self.with(|all| all.get(lesson).is_some_and(|until| Instant::now() < *until))
    }

    pub(super) fn learn(&self, lesson: Lesson) {
        let life =
            if matches!(lesson, Lesson::JustMade(_)) { CREATIONS_LAST } else { REFUSALS_LAST };
        self.with(|all| all.insert(lesson, Instant::now() + life));
    }

    pub(super) fn forget(&self, lesson: &Lesson) {
        self.with(|all| all.remove(lesson));
    }

    fn with<T>(&self, action: impl FnOnce(&mut HashMap<Lesson, Instant>) -> T) -> T {
        action(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
