//! Paces the changes of a group's members, so that none cuts traffic.
//!
//! The clocks are kept in memory. Losing them only starts them anew.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;
use trimtab_core::IpFamily;
use trimtab_core::text::listed;

use super::candidates::Candidates;
use crate::resource::{Members, Target, TargetGroup, TargetState, TargetType};

/// A target that turns healthy sends no event.
const HANDOVER_POLL: Duration = Duration::from_secs(3);
/// How long a target that AWS has refused is left out before it is tried again.
const REFUSAL_PAUSE: Duration = Duration::from_secs(10);
/// For this long, another refusal of the same target is no failure, and only keeps its warning.
const REFUSAL_MEMORY: Duration = Duration::from_mins(10);
/// How long a pod may take from the opening of its gate to being ready in its slice.
const READINESS_LAG: Duration = Duration::from_secs(30);

pub(crate) struct Membership {
    longest_handover: Duration,
    /// By the name of the group.
    clocks: Mutex<HashMap<String, Clocks>>,
}

#[derive(Default)]
struct Clocks {
    /// Since when old targets have been standing in for new ones.
    handover: Option<Instant>,
    /// The pods that have been ready, so that being unready means that they have failed.
    were_ready: BTreeSet<Target>,
    /// Since when each of the other members has been unready without waiting for a gate.
    lagging: BTreeMap<Target, Instant>,
    /// What one group refuses, another may take.
    refusals: BTreeMap<Target, Refusal>,
}

struct Refusal {
    at: Instant,
    why: String,
}

/// What a group's members should be now.
pub(crate) struct NextMembers {
    pub(crate) members: Members,
    /// Some stay only for a while, with no event to say when that ends.
    is_provisional: bool,
    /// Why AWS has refused each of the targets that are missing.
    refusals: BTreeSet<String>,
}

impl NextMembers {
    /// The time after which other members are due, with no event to say so.
    pub(crate) fn look_again(&self) -> Option<Duration> {
        if self.is_provisional {
            Some(HANDOVER_POLL)
        } else {
            (!self.refusals.is_empty()).then_some(REFUSAL_PAUSE)
        }
    }

    /// Names the targets that AWS has refused for `group`.
    pub(crate) fn warning(&self, group: &TargetGroup) -> Option<String> {
        if self.refusals.is_empty() {
            return None;
        }
        let advice = match (group.target_type, group.family) {
            (TargetType::Instance, IpFamily::IPv6) => {
                "; IPv6 instance targets need a primary IPv6 address: give the instances one, or \
                 make the pods the targets"
            }
            _ => "",
        };
        let refusals = listed(&self.refusals);
        Some(format!(
            "AWS refuses some targets, which are tried again: {refusals}{advice}"
        ))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Membership {
    pub(crate) fn new(longest_handover: Duration) -> Self {
        Self {
            longest_handover,
            clocks: Mutex::default(),
        }
    }

    /// Notes that AWS has refused a target for a group, and returns whether that is news.
    pub(crate) fn refuse(&self, group: &str, target: &Target, why: String) -> bool {
        let mut clocks = lock(&self.clocks);
        let refusals = &mut clocks.entry(group.to_owned()).or_default().refusals;
        refusals.retain(|_, refusal| refusal.at.elapsed() < REFUSAL_MEMORY);
        let at = Instant::now();
        refusals
            .insert(target.clone(), Refusal { at, why })
            .is_none()
    }

    pub(crate) fn forget(&self, group: &str) {
        lock(&self.clocks).remove(group);
    }

    pub(crate) fn next(&self, group: &str, now: &Members, candidates: &Candidates) -> NextMembers {
        let wanted = candidates.wanted();
        let healthy: BTreeSet<Target> = now
            .iter()
            .filter(|(_, state)| **state == TargetState::Healthy)
            .map(|(target, _)| target.clone())
            .collect();
        let mut clocks = lock(&self.clocks);
        let clocks = clocks.entry(group.to_owned()).or_default();
        let mut next = clocks.without_refused(now, &wanted);
        let mut stand_ins = clocks.lagging_pods(now, candidates);
        stand_ins.extend(clocks.predecessors(&healthy, &wanted, self.longest_handover));
        next.is_provisional = !stand_ins.is_empty();

        // If all pods are unready at once, that is more likely a lost control plane than lost pods.
        if wanted.is_empty() {
            stand_ins.clone_from(&candidates.unready);
        }
        // A terminating pod serves through its `preStop` hook, and its slice says when that ends.
        if healthy.is_disjoint(&wanted) {
            let serving = &candidates.terminating & &healthy;
            next.is_provisional |= !serving.is_empty() && !wanted.is_empty();
            stand_ins.extend(serving);
        }
        for target in stand_ins {
            // One whose address has gone to a pod with another server ID has to make way.
            let is_succeeded = target.server_id.is_some()
                && wanted
                    .iter()
                    .any(|new| new.is_at(&target) && *new != target);
            if let Some(state) = now.get(&target).filter(|_| !is_succeeded) {
                next.members.insert(target, *state);
            }
        }
        next
    }
}

impl Clocks {
    fn without_refused(&self, now: &Members, wanted: &BTreeSet<Target>) -> NextMembers {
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
            let refusal = self.refusals.get(target);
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

    /// The members whose gate may have opened before their slice says that they are ready.
    fn lagging_pods(&mut self, now: &Members, candidates: &Candidates) -> BTreeSet<Target> {
        self.were_ready
            .retain(|target| now.contains_key(target) && !candidates.gated.contains(target));
        let pods = candidates
            .ready
            .iter()
            .filter(|target| target.ip().is_some());
        self.were_ready.extend(pods.cloned());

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
        healthy: &BTreeSet<Target>,
        wanted: &BTreeSet<Target>,
        longest: Duration,
    ) -> BTreeSet<Target> {
        if wanted.is_empty() || healthy.is_empty() || !healthy.is_disjoint(wanted) {
            self.handover = None;
            return BTreeSet::new();
        }
        if self.handover.get_or_insert_with(Instant::now).elapsed() < longest {
            healthy.clone()
        } else {
            BTreeSet::new()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn targets(ids: &str) -> BTreeSet<Target> {
        let pod = |id| Target::new(format!("2001:db8::{id}"), 80);
        ids.chars().map(pod).collect()
    }

    /// Each target is one letter, and the members `a` and `b` are healthy.
    fn next(membership: &Membership, ready: &str, unready: &str) -> String {
        let now = targets("ab")
            .into_iter()
            .map(|target| (target, TargetState::Healthy));
        let candidates = Candidates {
            ready: targets(ready),
            unready: targets(unready),
            ..Candidates::default()
        };
        let next = membership.next("group", &now.collect(), &candidates);
        let targets = next.members.into_keys();
        targets.filter_map(|mut target| target.id.pop()).collect()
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
