//! Finds the rate that a cloud accepts: unlimited until throttled, then just under the limit.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

/// How far back accepted calls count towards the estimate of the limit.
const WINDOW: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// A limit that has not been hit for this long is forgotten.
const MEMORY: Duration = Duration::from_secs(120);
const SLOWEST: f64 = 1.0;
/// A refusal in a quiet second says little of the limit: someone else may have used it up.
const SLOWEST_FIRST_GUESS: f64 = 5.0;
const BACK_OFF: f64 = 0.85;
/// Calls a second gained with each accepted call, which is 2 % a second.
const PROBE: f64 = 0.02;
/// The same, well past the rate that was refused.
const SPRINT: f64 = 0.25;

#[derive(Debug, Default)]
pub(super) struct Pace {
    limit: Option<Limit>,
    accepted: VecDeque<Instant>,
}

#[derive(Debug)]
struct Limit {
    calls_per_second: f64,
    /// From this rate on, the limit has evidently risen.
    lifted_at: f64,
    next_call: Instant,
    found_at: Instant,
}

impl Pace {
    /// Takes the next turn, or says when to ask again.
    pub(super) fn take_turn(&mut self, now: Instant) -> Result<(), Instant> {
        self.limit
            .take_if(|limit| now > limit.found_at + MEMORY && now >= limit.next_call);
        match &mut self.limit {
            Some(limit) if now < limit.next_call => Err(limit.next_call),
            Some(limit) => {
                limit.next_call = now + Duration::from_secs_f64(1.0 / limit.calls_per_second);
                Ok(())
            }
            None => Ok(()),
        }
    }

    pub(super) fn accepted(&mut self, now: Instant) {
        self.accepted.retain(|at| now - *at < WINDOW);
        self.accepted.push_back(now);
        if let Some(limit) = &mut self.limit {
            limit.calls_per_second += if limit.calls_per_second < limit.lifted_at {
                PROBE
            } else {
                SPRINT
            };
        }
    }

    pub(super) fn throttled(&mut self, sent: Instant, now: Instant, retry_after: Option<Duration>) {
        let resume = now + retry_after.unwrap_or(WINDOW).min(LONGEST_PAUSE);
        let recent = self
            .accepted
            .iter()
            .filter(|at| now - **at < WINDOW)
            .count() as f64;
        let calls_per_second = match &mut self.limit {
            // Calls that were under way when the limit was found say nothing new about it.
            Some(limit) if sent <= limit.found_at => {
                limit.next_call = limit.next_call.max(resume);
                limit.calls_per_second = limit.calls_per_second.max(recent * BACK_OFF);
                limit.lifted_at = limit.calls_per_second / BACK_OFF.powi(2);
                return;
            }
            Some(limit) => limit.calls_per_second * BACK_OFF,
            None => (recent * BACK_OFF).max(SLOWEST_FIRST_GUESS),
        };
        let calls_per_second = calls_per_second.max(SLOWEST);
        let lifted_at = calls_per_second / BACK_OFF.powi(2);
        self.limit = Some(Limit {
            calls_per_second,
            lifted_at,
            next_call: resume,
            found_at: now,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_refusal_in_a_quiet_second_is_soon_got_over() {
        let began = Instant::now();
        let mut pace = Pace::default();
        let mut now = began;
        pace.throttled(now, now, None);
        for _ in 0..1000 {
            while let Err(later) = pace.take_turn(now) {
                now = later;
            }
            pace.accepted(now);
        }
        assert!(now - began < Duration::from_secs(40), "{:?}", now - began);
    }
}
