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
/// The part of the usual rate that a resync may take. The account's other users need the rest.
const RESYNC_SHARE: f64 = 0.5;
/// The part of a shared bucket's rate that is used, so that it fills up again for urgent calls.
const SHARE_BESIDE_RESERVE: f64 = 0.9;

#[derive(Debug, Default)]
pub(super) struct Pace {
    /// The calls a second that the cloud allows by default, if that is known.
    usual_rate: Option<f64>,
    limit: Option<Limit>,
    /// When urgent calls will have paid for their turns. They may be one [`WINDOW`] ahead.
    urgent_until: Option<Instant>,
    next_resync_call: Option<Instant>,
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

/// How a call gets its turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Urgency {
    /// It waits for all calls before it.
    Ordinary,
    /// It waits only for its like, and the ordinary calls make up for it afterwards.
    Urgent,
}

impl Pace {
    pub(super) fn with_usual_rate(calls_per_second: f64) -> Self {
        Self {
            usual_rate: Some(calls_per_second),
            ..Self::default()
        }
    }

    /// Takes the next turn, or says when to ask again.
    pub(super) fn take_turn(&mut self, urgency: Urgency, now: Instant) -> Result<(), Instant> {
        self.limit
            .take_if(|limit| now > limit.found_at + MEMORY && now >= limit.next_call);
        let Some(limit) = &mut self.limit else {
            return Ok(());
        };
        let interval = Duration::from_secs_f64(1.0 / limit.calls_per_second);
        match urgency {
            Urgency::Ordinary if now < limit.next_call => return Err(limit.next_call),
            Urgency::Ordinary => {}
            Urgency::Urgent => {
                let paid_until = self.urgent_until.unwrap_or(now).max(now);
                if paid_until > now + WINDOW {
                    return Err(paid_until - WINDOW);
                }
                self.urgent_until = Some(paid_until + interval);
            }
        }
        limit.next_call = limit.next_call.max(now) + interval;
        Ok(())
    }

    /// Books the time from which one more call of a resync may ask for its turn.
    pub(super) fn book_resync_call(&mut self, now: Instant) -> Instant {
        // A resync that has met the limit keeps to its share until it ends.
        let is_paced = self.limit.is_some()
            || self
                .next_resync_call
                .is_some_and(|next| now < next + WINDOW);
        let Some(usual_rate) = self.usual_rate.filter(|_| is_paced) else {
            return now;
        };
        let due = self.next_resync_call.unwrap_or(now).max(now);
        self.next_resync_call = Some(due + WINDOW.div_f64(usual_rate * RESYNC_SHARE));
        due
    }

    /// Stays under the usual rate for a while. A refusal does not say which bucket was empty, so
    /// one that several classes share is never probed.
    pub(super) fn keep_reserve(&mut self, now: Instant) {
        let Some(usual_rate) = self.usual_rate else {
            return;
        };
        let limit = self.limit.get_or_insert(Limit {
            calls_per_second: usual_rate * SHARE_BESIDE_RESERVE,
            lifted_at: f64::INFINITY,
            next_call: now + WINDOW,
            found_at: now,
        });
        limit.found_at = now;
    }

    pub(super) fn accepted(&mut self, now: Instant) {
        self.accepted.retain(|at| now - *at < WINDOW);
        self.accepted.push_back(now);
        if let Some(limit) = &mut self.limit {
            let gain = if limit.calls_per_second < limit.lifted_at {
                PROBE
            } else {
                SPRINT
            };
            // Below one call a second, the full gain would overshoot with every call.
            limit.calls_per_second += gain * limit.calls_per_second.min(1.0);
        }
    }

    pub(super) fn throttled(
        &mut self,
        urgency: Urgency,
        sent: Instant,
        now: Instant,
        retry_after: Option<Duration>,
    ) {
        let slowest = self.usual_rate.map_or(SLOWEST, |usual| usual.min(SLOWEST));
        let pause = retry_after.unwrap_or(WINDOW.div_f64(slowest));
        let resume = now + pause.min(LONGEST_PAUSE);
        // Another call's refusal stops the urgent ones only if the cloud asks for a long pause.
        if urgency == Urgency::Urgent || retry_after.is_some_and(|asked| asked > WINDOW) {
            // They need not leave the bucket time to fill, but only wait for its next token.
            let next_token = self.usual_rate.map(|usual| now + WINDOW.div_f64(usual));
            let resume = next_token
                .filter(|_| retry_after.is_none())
                .unwrap_or(resume);
            self.urgent_until = self.urgent_until.max(Some(resume + WINDOW));
        }

        // A bucket that was full lets a burst through, which says nothing of its rate.
        let recent = self.accepted.iter().filter(|at| now - **at < WINDOW);
        let guess = recent.count() as f64 * BACK_OFF;
        let calls_per_second = match &mut self.limit {
            // Calls that were under way when the limit was found say nothing new about it.
            Some(limit) if sent <= limit.found_at => {
                limit.next_call = limit.next_call.max(resume);
                if self.usual_rate.is_none() {
                    limit.calls_per_second = limit.calls_per_second.max(guess);
                }
                limit.lifted_at = limit.calls_per_second / BACK_OFF.powi(2);
                return;
            }
            Some(limit) => limit.calls_per_second * BACK_OFF,
            None => self.usual_rate.unwrap_or(guess.max(SLOWEST_FIRST_GUESS)),
        };
        let calls_per_second = calls_per_second.max(slowest);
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
        pace.throttled(Urgency::Ordinary, now, now, None);
        for _ in 0..1000 {
            while let Err(later) = pace.take_turn(Urgency::Ordinary, now) {
                now = later;
            }
            pace.accepted(now);
        }
        assert!(now - began < Duration::from_secs(40), "{:?}", now - began);
    }

    #[test]
    fn a_slow_bucket_is_used_in_full_and_refuses_little() {
        let began = Instant::now();
        let mut pace = Pace::with_usual_rate(0.2);
        let mut now = began;
        let mut accepted = 0;
        let mut refused = 0;
        while accepted < 200 {
            while let Err(later) = pace.take_turn(Urgency::Ordinary, now) {
                now = later;
            }
            let tokens = 10 + (now - began).as_secs() / 5;
            if accepted < tokens {
                accepted += 1;
                pace.accepted(now);
            } else {
                refused += 1;
                pace.throttled(Urgency::Ordinary, now, now, None);
            }
        }
        assert!(refused <= 25, "{refused} refused");
        assert!(now - began < Duration::from_secs(960), "{:?}", now - began);
    }

    #[test]
    fn a_late_refusal_does_not_undo_the_back_off() {
        let mut now = Instant::now();
        let mut pace = Pace::with_usual_rate(10.0);
        for _ in 0..5 {
            now += WINDOW;
            pace.throttled(Urgency::Ordinary, now, now, None);
        }
        let rate = |pace: &Pace| pace.limit.as_ref().unwrap().calls_per_second;
        let backed_off = rate(&pace);
        assert!(backed_off < 6.0, "{backed_off}");
        pace.throttled(Urgency::Ordinary, now, now + WINDOW, None);
        assert_eq!(rate(&pace), backed_off);
    }

    #[test]
    fn urgent_calls_go_at_once_within_the_rate_and_the_others_make_up_for_them() {
        let now = Instant::now();
        let mut pace = Pace::with_usual_rate(4.0);
        pace.throttled(Urgency::Ordinary, now, now, None);
        let turns = (0..100).filter(|_| pace.take_turn(Urgency::Urgent, now).is_ok());
        assert_eq!(turns.count(), 5);
        let after_all = now + WINDOW + Duration::from_millis(5 * 250);
        assert_eq!(pace.take_turn(Urgency::Ordinary, now), Err(after_all));
    }

    #[test]
    fn a_refused_urgent_call_waits_only_for_the_next_token() {
        let now = Instant::now();
        let mut pace = Pace::with_usual_rate(4.0);
        pace.throttled(Urgency::Urgent, now, now, None);
        let next_token = now + Duration::from_millis(250);
        assert_eq!(pace.take_turn(Urgency::Urgent, now), Err(next_token));
    }

    #[test]
    fn urgent_calls_pause_after_their_own_refusal_and_when_the_cloud_asks() {
        let now = Instant::now();
        let long = Duration::from_secs(30);
        for (refused, asked) in [(Urgency::Urgent, None), (Urgency::Ordinary, Some(long))] {
            let mut pace = Pace::default();
            pace.throttled(refused, now, now, asked);
            let resume = now + asked.unwrap_or(WINDOW);
            assert_eq!(pace.take_turn(Urgency::Urgent, now), Err(resume));
        }
    }
}
