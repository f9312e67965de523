//! A cloud together with its faults and its call log.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::exchange::Exchange;
use crate::fault::{Fault, Tap, Weather};
use crate::world::{Answer, Request, World};

pub(crate) type SharedState<W> = Arc<Mutex<State<W>>>;

/// A test that has panicked must not take the server down with it, so poison is ignored.
pub(crate) fn lock<W>(state: &SharedState<W>) -> MutexGuard<'_, State<W>> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) struct State<W> {
    pub(crate) world: W,
    pub(crate) weather: Weather,
    /// The faults that wait for the next call of their operation.
    pub(crate) queued_faults: Vec<(String, Fault)>,
    pub(crate) tap: Option<Tap>,
    pub(crate) log: Vec<Exchange>,
    pub(crate) logs_bodies: bool,
    staleness: Option<Staleness>,
    second_began: Instant,
    calls_this_second: usize,
}

/// A time in which reads are answered from the log.
#[derive(Clone, Copy)]
struct Staleness {
    until: Instant,
    /// The length of the log when it began.
    calls_before: usize,
}

impl<W: World> State<W> {
    pub(crate) fn new(world: W) -> Self {
        Self {
            world,
            weather: Weather::default(),
            queued_faults: Vec::new(),
            tap: None,
            log: Vec::new(),
            logs_bodies: true,
            staleness: None,
            second_began: Instant::now(),
            calls_this_second: 0,
        }
    }

    /// Counts a call, and returns what goes wrong with it.
    pub(crate) fn take_fault(&mut self, operation: &str) -> Option<Fault> {
        if self.second_began.elapsed() >= Duration::from_secs(1) {
            self.second_began = Instant::now();
            self.calls_this_second = 0;
        }
        self.calls_this_second += 1;

        if self.weather.outage {
            return Some(Fault::Refuse(503, "Service unavailable"));
        }
        if let Some(limit) = self.weather.calls_per_second
            && self.calls_this_second > limit
        {
            return Some(Fault::Refuse(429, "Rate limit exceeded"));
        }
        let queued = &mut self.queued_faults;
        let next = queued.iter().position(|(name, _)| name == operation)?;
        let (_, fault) = queued.remove(next);
        Some(fault)
    }

    pub(crate) fn answer(&mut self, request: &Request, fault: Option<&Fault>) -> Answer {
        self.world.advance();
        if let Some(Fault::StaleReads(duration) | Fault::Vanish(duration)) = fault {
            self.staleness = Some(Staleness {
                until: Instant::now() + *duration,
                calls_before: self.log.len(),
            });
        }
        match fault {
            None => match self.stale_answer(request) {
                Some(answer) => answer,
                None => self.world.answer(request, None),
            },
            Some(Fault::StaleReads(_)) => self.world.answer(request, None),
            Some(Fault::Refuse(status, message)) => {
                Answer::Now(*status, W::refusal(*status, message))
            }
            Some(Fault::FailOperation(reason)) => self.world.answer(request, Some(reason)),
            Some(Fault::LoseReply | Fault::Vanish(_)) => {
                self.world.answer(request, None);
                Answer::Now(504, W::refusal(504, "Gateway timeout"))
            }
        }
    }

    fn stale_answer(&self, request: &Request) -> Option<Answer> {
        let staleness = self.staleness?;
        if Instant::now() >= staleness.until {
            return None;
        }
        let earlier_calls = &self.log[..staleness.calls_before];
        let same_read = earlier_calls
            .iter()
            .rfind(|call| call.is_read_of(request))?;
        Some(Answer::Now(same_read.status, same_read.reply.clone()))
    }

    pub(crate) fn add_to_log(&mut self, mut exchange: Exchange) {
        if !self.logs_bodies {
            exchange.request = Value::Null;
            exchange.reply = Value::Null;
        }
        self.log.push(exchange);
    }
}
