//! Decides when an object is reconciled next. It is pure: outcomes go in, and delays come out.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// The first delay after a failed read, or after a write that may work next time.
const AFTER_FAILURE: Duration = Duration::from_millis(500);
/// The first delay after a write that the cloud has refused, which only a person is likely to fix.
const AFTER_REFUSAL: Duration = Duration::from_secs(5);
/// The first delay while something is missing, in conflict or unhealthy.
const BETWEEN_POLLS: Duration = Duration::from_secs(2);
/// The delay before the second of several plans in a row that were outdated before they began.
const BETWEEN_REPLANS: Duration = Duration::from_millis(20);
const LONGEST_BETWEEN_REPLANS: Duration = Duration::from_secs(2);
/// Delays stop growing here. With the usual flags, the resync takes over long before.
const LONGEST_DELAY: Duration = Duration::from_hours(1);

/// When a reconcile wants the next one, unless a trigger comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Requeue {
    /// There is nothing to do before the next resync.
    AtResync,
    /// The plan is outdated, so another is made at once, but less promptly if that goes on.
    Replan,
    /// The same attempt goes on after this time, so it counts as neither a failure nor a success.
    Resume(Duration),
    /// A call has failed, and may work next time.
    Retry,
    /// The cloud has refused a write.
    RetryRefused,
    /// Something is missing or unhealthy, and is looked at ever less often.
    Poll,
    /// Something else is desired after this time.
    After(Duration),
}

/// Counts each kind of repeat apart, so that a long wait for health does not slow a later retry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Scheduler {
    failures: usize,
    polls: usize,
    replans: usize,
}

impl Scheduler {
    /// New work starts with the shortest delays.
    pub(super) fn reset(&mut self) {
        *self = Self::default();
    }

    /// Whether the last attempt has failed.
    pub(super) fn is_retrying(&self) -> bool {
        self.failures > 0
    }

    /// Returns the delay before the next reconcile, or `None` to wait for a trigger.
    pub(super) fn next_delay(&mut self, requeue: Requeue) -> Option<Duration> {
        let before = *self;
        match requeue {
            Requeue::AtResync => {
                self.reset();
                None
            }
            Requeue::After(delay) => {
                self.reset();
                Some(delay)
            }
            Requeue::Resume(delay) => Some(delay),
            Requeue::Replan => {
                self.replans += 1;
                let Some(repeats) = before.replans.checked_sub(1) else {
                    return Some(Duration::ZERO);
                };
                Some(doubled(BETWEEN_REPLANS, repeats).min(LONGEST_BETWEEN_REPLANS))
            }
            Requeue::Retry | Requeue::RetryRefused => {
                self.reset();
                self.failures = before.failures + 1;
                let first = if requeue == Requeue::Retry {
                    AFTER_FAILURE
                } else {
                    AFTER_REFUSAL
                };
                Some(doubled(first, before.failures))
            }
            Requeue::Poll => {
                self.reset();
                self.polls = before.polls + 1;
                Some(doubled(BETWEEN_POLLS, before.polls))
            }
        }
    }
}

fn doubled(first: Duration, times: usize) -> Duration {
    let mut delays = ExponentialBuilder::new()
        .with_min_delay(first)
        .with_max_delay(LONGEST_DELAY)
        .without_max_times()
        .build();
    delays.nth(times).unwrap_or(LONGEST_DELAY)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn millis(scheduler: &mut Scheduler, requeues: &[Requeue]) -> Vec<u128> {
        let delays = requeues
            .iter()
            .filter_map(|requeue| scheduler.next_delay(*requeue));
        // backon multiplies in floating point, so a delay can be a nanosecond short.
        delays
            .map(|delay| delay.as_micros().div_ceil(1000))
            .collect()
    }

    #[test]
    fn delays_double_although_each_retry_reads_the_cloud_again() {
        let retry = [Requeue::Retry, Requeue::Resume(Duration::ZERO)];
        assert_eq!(
            millis(&mut Scheduler::default(), &retry.repeat(4)),
            [500, 0, 1000, 0, 2000, 0, 4000, 0]
        );
    }

    #[test]
    fn a_refusal_is_retried_later_than_a_failure() {
        let requeues = [Requeue::RetryRefused; 2];
        assert_eq!(millis(&mut Scheduler::default(), &requeues), [5000, 10_000]);
    }

    #[test]
    fn a_long_wait_for_health_does_not_slow_a_retry() {
        let mut scheduler = Scheduler::default();
        let polls = millis(&mut scheduler, &[Requeue::Poll; 20]);
        assert_eq!(polls[..3], [2000, 4000, 8000]);
        assert_eq!(polls[19], LONGEST_DELAY.as_millis());
        assert_eq!(millis(&mut scheduler, &[Requeue::Retry]), [500]);
    }

    #[test]
    fn new_work_starts_with_the_shortest_delays() {
        for (requeue, first) in [(Requeue::Retry, 500), (Requeue::Poll, 2000)] {
            let mut scheduler = Scheduler::default();
            millis(&mut scheduler, &[requeue; 5]);
            scheduler.reset();
            assert_eq!(millis(&mut scheduler, &[requeue]), [first]);
        }
    }

    #[test]
    fn replanning_is_immediate_only_once() {
        let mut scheduler = Scheduler::default();
        assert_eq!(
            millis(&mut scheduler, &[Requeue::Replan; 4]),
            [0, 20, 40, 80]
        );
        assert_eq!(scheduler.next_delay(Requeue::AtResync), None);
        assert_eq!(millis(&mut scheduler, &[Requeue::Replan]), [0]);
    }
}
