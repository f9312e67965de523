//! What a Service's task remembers between passes. It only paces work: losing it loses nothing.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use crate::cluster::service::Service;
use crate::ownership::Wanted;
use crate::pass::report::{READY, Verdict};
use crate::pass::survey::Rollback;
use crate::problem::{Problem, Reason};

/// How long a replacement that failed and was rolled back is left alone.
const HOLD: Duration = Duration::from_secs(3600);
/// This many foreign rewrites of the status within the window are a fight.
const REWRITES_IN_A_FIGHT: usize = 3;
const FIGHT_WINDOW: Duration = Duration::from_secs(600);

#[derive(Debug)]
pub(super) struct Memory<R> {
    /// How the last pass ended.
    pub(super) verdict: Option<Verdict>,
    /// When the work now under way was first seen.
    pub(super) working_since: Option<Instant>,
    /// Deleted to make way, and neither replaced nor put back yet.
    pub(super) displaced: Vec<Wanted<R>>,
    /// Passes in a row that asked for another one.
    pub(super) retries: u32,
    pub(super) annotations: AnnotationWrites,
    hold: Option<(Problem, Instant)>,
    rewrites: VecDeque<Instant>,
}

impl<R> Memory<R> {
    /// Starts from what the Service says, so that a restart repeats no event.
    pub(super) fn new(service: &Service) -> Self {
        let verdict = service.condition(READY).and_then(|ready| {
            let reason = Reason::ALL.into_iter().find(|reason| reason.as_str() == ready.reason)?;
            Some(Verdict { reason, message: ready.message.clone() })
        });
        Self {
            verdict,
            working_since: None,
            displaced: Vec::new(),
            retries: 0,
            annotations: AnnotationWrites::default(),
            hold: None,
            rewrites: VecDeque::new(),
        }
    }

    pub(super) fn reason(&self) -> Option<Reason> {
        self.verdict.as_ref().map(|verdict| verdict.reason)
    }

    /// An edit earns a fresh attempt.
    pub(super) fn edited(&mut self) {
        self.hold = None;
        self.retries = 0;
    }

    pub(super) fn hold(&mut self, failure: &str) {
        let cause = Problem::cloud(format!(
            "{failure}; the change is rolled back, and is tried again after the next edit of the \
             Service or in an hour"
        ));
        self.hold = Some((cause, Instant::now() + HOLD));
    }

    pub(super) fn rollback(&self) -> Option<Rollback<'_, R>> {
        let (cause, _) = self.hold.as_ref().filter(|(_, until)| Instant::now() < *until)?;
        Some(Rollback { cause, displaced: &self.displaced })
    }

    pub(super) fn status_was_rewritten(&mut self) {
        self.rewrites.push_front(Instant::now());
        self.rewrites.truncate(REWRITES_IN_A_FIGHT);
    }

    pub(super) fn is_in_a_fight(&self) -> bool {
        self.rewrites.get(REWRITES_IN_A_FIGHT - 1).is_some_and(|at| at.elapsed() < FIGHT_WINDOW)
    }
}

/// Keeps trimtab from looping with a controller that rewrites the annotations.
#[derive(Debug, Default)]
pub(super) struct AnnotationWrites {
    pub(super) undone: bool,
    restored_at: Option<Instant>,
}

impl AnnotationWrites {
    /// Whether to write now. What someone else undid is put back at most once in `period`.
    pub(super) fn admit(&mut self, period: Duration) -> bool {
        if !self.undone {
            return true;
        }
        if self.restored_at.is_some_and(|at| at.elapsed() < period) {
            return false;
        }
        *self = Self { undone: false, restored_at: Some(Instant::now()) };
        true
    }
}
