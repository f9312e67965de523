//! Paces the changes of a group's members, so that none cuts traffic.
//!
//! The clocks are kept in memory. Losing them only starts them anew.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use super::candidates::Candidates;
use crate::resource::{Members, Target, TargetState};

/// How long a target that AWS has refused is left out before it is tried again.
pub(crate) const REFUSAL_PAUSE: Duration = Duration::from_secs(10);
/// For this long, another refusal of the same target is no failure, and only keeps its warning.
const REFUSAL_MEMORY: Duration = Duration::from_mins(10);
/// How long a pod may take from the opening of its gate to being ready in its slice.
const READINESS_LAG: Duration = Duration::from_secs(30);

pub(crate) struct Membership {
    longest_handover: Duration,
    /// By the name of the group.
    clocks: Mutex<HashMap<String, Clocks>>,
    /// By the ID of the target.
    refusals: Mutex<HashMap<String, Refusal>>,
}

#[derive(Default)]
struct Clocks {
    /// Since when old targets have been standing in for new ones.
    handover: Option<Instant>,
    /// The members that have been ready, so that being unready means that they have failed.
    were_ready: BTreeSet<Target>,
    /// Since when each of the other members has been unready without waiting for a gate.
    lagging: BTreeMap<Target, Instant>,
}

struct Refusal {
    at: Instant,
    why: String,
}

/// What a group's members should be now.
pub(crate) struct NextMembers {
    pub(crate) members: Members,
    /// Some stay only for a while, with no event to say when that ends.
    pub(crate) is_provisional: bool,
    /// Why AWS has refused each of the targets that are missing.
    pub(crate) refusals: BTreeSet<String>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Membership {
    pub(crate) fn new(longest_handover: Duration) -> Self {
        Self {
            longest_handover,
            clocks: Mutex::default(),
            refusals: Mutex::default(),
        }
    }

    /// Notes that AWS has refused a target, and returns whether that is news.
    pub(crate) fn refuse(&self, target: &Target, why: String) -> bool {
        let mut refusals = lock(&self.refusals);
        refusals.retain(|_, refusal| refusal.at.elapsed() < REFUSAL_MEMORY);
        let at = Instant::now();
        refusals
            .insert(target.id.clone(), Refusal { at, why })
            .is_none()
    }

    pub(crate) fn forget(&self, group: &str) {
        lock(&self.clocks).remove(group);
    }

    pub(crate) fn next(&self, group: &str, now: &Members, candidates: &Candidates) -> NextMembers {
        let wanted = candidates.wanted();
        let mut next = self.without_refused(now, &wanted);
        let mut clocks = lock(&self.clocks);
        let clocks = clocks.entry(group.to_owned()).or_default();
        let mut stand_ins = clocks.lagging_pods(now, candidates);
        stand_ins.extend(clocks.predecessors(now, &wanted, self.longest_handover));
        next.is_provisional = !stand_ins.is_empty();

        // If all pods are unready at once, that is more likely a lost control plane than lost pods.
        if wanted.is_empty() {
            stand_ins.clone_from(&candidates.unready);
        }
        for target in stand_ins {
            if let Some(state) = now.get(&target) {
                next.members.insert(target, *state);
            }
        }
        next
    }

    fn without_refused(&self, now: &Members, wanted: &BTreeSet<Target>) -> NextMembers {
        let refusals = lock(&self.refusals);
        let mut next = NextMembers {
            members: Members::new(),
            is_provisional: false,
            refusals: BTreeSet::new(),
        };
        for target in wanted {
            if let Some(state) = now.get(target) {
                next.members.insert(target.clone(), *state);
                continue;
            }
            let refusal = refusals.get(&target.id);
            let refusal = refusal.filter(|refusal| refusal.at.elapsed() < REFUSAL_MEMORY);
            if let Some(refusal) = refusal {
                next.refusals.insert(refusal.why.clone());
            }
            if refusal.is_none_or(|refusal| refusal.at.elapsed() >= REFUSAL_PAUSE) {
                next.members.insert(target.clone(), TargetState::Unchecked);
            }
        }
        next
    }
}

impl Clocks {
    /// The members whose gate may have opened before their slice says that they are ready.
    fn lagging_pods(&mut self, now: &Members, candidates: &Candidates) -> BTreeSet<Target> {
        self.were_ready
            .retain(|target| now.contains_key(target) && !candidates.gated.contains(target));
        self.were_ready.extend(candidates.ready.iter().cloned());

        let mut lagging = &candidates.unready - &self.were_ready;
        lagging.retain(|target| now.contains_key(target));
        self.lagging.retain(|target, _| lagging.contains(target));
        lagging.retain(|target| {
            let since = self
                .lagging
                .entry(target.clone())
                .or_insert_with(Instant::now);
            since.elapsed() < READINESS_LAG
        });
        lagging
    }

    /// The healthy members, for as long as none of the wanted ones is healthy and time remains.
    fn predecessors(
        &mut self,
        now: &Members,
        wanted: &BTreeSet<Target>,
        longest: Duration,
    ) -> BTreeSet<Target> {
        let healthy: BTreeSet<Target> = now
            .iter()
            .filter(|(_, state)| **state == TargetState::Healthy)
            .map(|(target, _)| target.clone())
            .collect();
        if wanted.is_empty() || healthy.is_empty() || !healthy.is_disjoint(wanted) {
            self.handover = None;
            return BTreeSet::new();
        }
        if self.handover.get_or_insert_with(Instant::now).elapsed() < longest {
            healthy
        } else {
            BTreeSet::new()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn targets(ids: &str) -> BTreeSet<Target> {
        ids.chars().map(|id| Target::new(id, 80)).collect()
    }

    /// Each target is one letter, and the members `a` and `b` are healthy.
    fn next(membership: &Membership, ready: &str, unready: &str) -> String {
        let now = targets("ab")
            .into_iter()
            .map(|target| (target, TargetState::Healthy));
        let candidates = Candidates {
            ready: targets(ready),
            gated: BTreeSet::new(),
            unready: targets(unready),
        };
        let next = membership.next("group", &now.collect(), &candidates);
        next.members.into_keys().map(|target| target.id).collect()
    }

    fn membership() -> Membership {
        Membership::new(Duration::from_mins(5))
    }

    #[test]
    fn a_pod_that_turns_unready_leaves_at_once() {
        let membership = membership();
        assert_eq!(next(&membership, "ab", ""), "ab");
        assert_eq!(next(&membership, "a", "b"), "a");
    }

    #[tokio::test(start_paused = true)]
    async fn a_member_that_was_never_ready_gets_a_while() {
        let membership = membership();
        assert_eq!(next(&membership, "a", "bc"), "ab");
        tokio::time::advance(READINESS_LAG).await;
        assert_eq!(next(&membership, "a", "bc"), "a");
    }

    #[test]
    fn unready_pods_stay_if_none_is_ready_and_deleted_ones_do_not() {
        let membership = membership();
        next(&membership, "ab", "");
        assert_eq!(next(&membership, "", "a"), "a");
        assert_eq!(next(&membership, "", ""), "");
    }
}
