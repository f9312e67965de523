//! What a Service's task remembers between passes. It only paces work: losing it loses nothing.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use crate::cluster::service::Service;
use crate::identity::Digest;
use crate::ownership::{Desired, Observed};
use crate::pass::classes;
use crate::pass::report::{READY, Verdict};
use crate::problem::{Problem, Reason};
use crate::resource::Resource;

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
    pub(super) displaced: Vec<Desired<R>>,
    /// Passes in a row that asked for another one.
    pub(super) retries: u32,
    pub(super) annotations: AnnotationWrites,
    hold: Option<Hold>,
    rewrites: VecDeque<Instant>,
}

/// Keeps a replacement that was rolled back from cutting traffic again and again.
#[derive(Debug)]
struct Hold {
    cause: Problem,
    /// It holds only while the Service asks for this.
    request: Digest,
    until: Instant,
}

impl Hold {
    fn new(message: String, service: &Service) -> Self {
        Self {
            cause: Problem::cloud(message),
            request: service.request_digest(),
            until: Instant::now() + HOLD,
        }
    }

    /// Ends the message, so that the next process finds the hold on the Service.
    fn seal(service: &Service) -> String {
        format!("(attempt {})", service.request_digest())
    }
}

impl<R: Resource> Memory<R> {
    /// Starts from what the Service says, so that a restart repeats no event.
    pub(super) fn new(service: &Service) -> Self {
        let verdict = service.condition(READY).and_then(|ready| {
            let reason = Reason::ALL
                .into_iter()
                .find(|reason| reason.as_str() == ready.reason)?;
            let message = ready
                .message
                .strip_suffix(classes::recorded(service).unwrap_or_default())?;
            Some(Verdict {
                reason,
                message: message.to_owned(),
            })
        });
        let sealed = verdict
            .as_ref()
            .filter(|verdict| verdict.message.ends_with(&Hold::seal(service)));
        Self {
            hold: sealed.map(|verdict| Hold::new(verdict.message.clone(), service)),
            verdict,
            working_since: None,
            displaced: Vec::new(),
            retries: 0,
            annotations: AnnotationWrites::default(),
            rewrites: VecDeque::new(),
        }
    }

    pub(super) fn reason(&self) -> Option<Reason> {
        self.verdict.as_ref().map(|verdict| verdict.reason)
    }

    pub(super) fn hold(&mut self, failure: &str, attempted: &Service) {
        let message = format!(
            "{failure}; the change is rolled back, and is tried again after the next edit of the \
             Service or in an hour {}",
            Hold::seal(attempted)
        );
        self.hold = Some(Hold::new(message, attempted));
    }

    pub(super) fn held_by(&self, service: &Service) -> Option<&Problem> {
        let holds =
            |hold: &&Hold| Instant::now() < hold.until && hold.request == service.request_digest();
        self.hold.as_ref().filter(holds).map(|hold| &hold.cause)
    }

    /// An edit earns a fresh attempt.
    pub(super) fn edited(&mut self) {
        self.hold = None;
        self.retries = 0;
    }

    /// Takes note of a failed apply. A step whose reply was lost may have worked, so it gets one
    /// more pass before a rollback.
    pub(super) fn must_roll_back(
        &mut self,
        displaced: Vec<Desired<R>>,
        existing: &[Observed<R>],
        is_uncertain: bool,
    ) -> bool {
        let is_missing = |old: &Desired<R>| {
            let stands_in = |found: &Observed<R>| {
                found.resource.key() == old.resource.key() && found.resource.traffic().listens()
            };
            old.resource.traffic().listens() && !existing.iter().any(stands_in)
        };
        let is_second_failure = self.displaced.iter().any(is_missing);
        if !is_second_failure {
            self.displaced.clear();
        }
        for lost in displaced {
            if self
                .displaced
                .iter()
                .all(|known| known.resource.key() != lost.resource.key())
            {
                self.displaced.push(lost);
            }
        }
        !self.displaced.is_empty() && (is_second_failure || !is_uncertain)
    }

    pub(super) fn give_up_rollback(&mut self) {
        self.hold = None;
        self.displaced.clear();
    }

    pub(super) fn status_was_rewritten(&mut self) {
        self.rewrites.push_front(Instant::now());
        self.rewrites.truncate(REWRITES_IN_A_FIGHT);
    }

    pub(super) fn is_in_a_fight(&self) -> bool {
        self.rewrites
            .get(REWRITES_IN_A_FIGHT - 1)
            .is_some_and(|at| at.elapsed() < FIGHT_WINDOW)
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
        *self = Self {
            undone: false,
            restored_at: Some(Instant::now()),
        };
        true
    }
}
