//! Decides when the writes that are under way ask about their operations.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use crate::iam::Action;

pub(super) const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
/// The pause while an operation may end at any moment, and so the most that polling adds to it.
const STEADY_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// Polling may add this fraction to an operation that is too long for the steady pause.
const LATENESS_DIVISOR: u32 = 12;
/// While several writes wait, only one of them asks about a running operation in this time.
const BETWEEN_TURNS: Duration = Duration::from_millis(500);

/// What the writes that wait know of each other.
#[derive(Default)]
pub(super) struct Polling(Mutex<State>);

#[derive(Default)]
struct State {
    waiting: usize,
    last_turn: Option<Instant>,
    /// For how long the last operation of each action was seen to run.
    running_times: HashMap<&'static str, Duration>,
    /// The same for the last operation of all, which is the best guess for a new action.
    last_running_time: Duration,
}

/// The place of one write among those that wait.
pub(super) struct Waiter<'a> {
    polling: &'a Polling,
    action: Action,
    began: Instant,
    expected: Duration,
    seen_running_for: Duration,
}

impl Polling {
    pub(super) fn join(&self, action: Action) -> Waiter<'_> {
        let mut state = self.lock();
        state.waiting += 1;
        let expected = state.running_times.get(action.name).copied();
        Waiter {
            polling: self,
            action,
            began: Instant::now(),
            expected: expected.unwrap_or(state.last_running_time),
            seen_running_for: Duration::ZERO,
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Waiter<'_> {
    pub(super) fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    pub(super) fn next_pause(&self) -> Duration {
        pause(self.elapsed(), self.expected)
    }

    /// Whether this write may ask about its own operation now. A write that is alone always may.
    pub(super) fn take_turn(&self) -> bool {
        let mut state = self.polling.lock();
        let is_due = state
            .last_turn
            .is_none_or(|turn| turn.elapsed() >= BETWEEN_TURNS);
        if state.waiting > 1 && !is_due {
            return false;
        }
        state.last_turn = Some(Instant::now());
        true
    }

    pub(super) fn note_running_after(&mut self, elapsed: Duration) {
        self.seen_running_for = elapsed;
    }

    /// Lets later writes expect the time that this one has taken.
    pub(super) fn note_success(self) {
        let mut state = self.polling.lock();
        state.last_running_time = self.seen_running_for;
        state
            .running_times
            .insert(self.action.name, self.seen_running_for);
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.polling.lock().waiting -= 1;
    }
}

/// Polls are sparse until the operation is expected to end, and close together from then on.
fn pause(elapsed: Duration, expected: Duration) -> Duration {
    let pause = match elapsed.checked_sub(expected) {
        None => (elapsed * 2).min(expected - elapsed),
        Some(overdue) => (overdue * 2).min(STEADY_PAUSE.max(elapsed / LATENESS_DIVISOR)),
    };
    pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The times of the polls for an operation, of which the last finds that it has ended.
    fn polls(takes: Duration, expected: Duration) -> Vec<Duration> {
        let mut polls = Vec::new();
        let mut elapsed = Duration::ZERO;
        while elapsed < takes {
            elapsed += pause(elapsed, expected);
            polls.push(elapsed);
        }
        polls
    }

    #[test]
    fn two_operations_of_about_five_seconds_take_few_polls_and_end_on_time() {
        for takes in (4500..=5200).step_by(10).map(Duration::from_millis) {
            let first = polls(takes, Duration::ZERO);
            let second = polls(takes, first[first.len() - 2]);
            let total = *first.last().unwrap() + *second.last().unwrap();
            assert!(first.len() + second.len() <= 21, "{first:?} {second:?}");
            assert!(total <= (takes * 2).mul_f64(1.08), "{takes:?}: {total:?}");
        }
    }

    #[test]
    fn a_slow_operation_does_not_hold_up_a_quick_one() {
        let polls = polls(Duration::from_millis(250), Duration::from_secs(60));
        assert_eq!(polls.last(), Some(&Duration::from_millis(300)));
    }
}
