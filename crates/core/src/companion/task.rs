//! One object's task: when its passes run.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::pass::Pass;
use super::{Companion, Object, Runner};
use crate::cloud::Priority;
use crate::cluster::writer::KubeError;
use crate::identity::{Digest, ObjectName};

const FIRST_RETRY: Duration = Duration::from_millis(250);
/// Bounds the wait for something that gives no event, such as a pod's health.
const LOOK_AGAIN: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
pub(super) enum Cue {
    /// The watch has delivered the object with this fingerprint.
    Seen(Digest),
    Change,
    Resync(Instant),
}

pub(super) enum Next {
    End,
    Rest,
    Retry,
    LookAgain,
}

pub(super) fn concerns<C: Companion>(companion: &C, object: &Object) -> bool {
    let charter = C::CHARTER;
    let is_held = object
        .finalizers()
        .iter()
        .any(|name| name == charter.finalizer || charter.inherited_finalizers.contains(&&**name));
    let has_work = companion.is_asked_by(object) || object.condition(charter.condition).is_some();
    companion.is_in_scope(object) && (is_held || (has_work && !object.is_deleting()))
}

/// Hands the receiver back, so that no cue is lost as it ends.
pub(super) async fn run<C: Companion>(
    companion: Arc<C>,
    runner: Runner,
    name: ObjectName,
    mut cues: mpsc::UnboundedReceiver<Cue>,
) -> (ObjectName, mpsc::UnboundedReceiver<Cue>) {
    let (mut failures, mut has_failed, mut cue, mut last_ended) =
        (0, false, Cue::Change, Instant::now());
    loop {
        while let Ok(queued) = cues.try_recv() {
            cue = if matches!(queued, Cue::Resync(_)) {
                cue
            } else {
                Cue::Change
            };
        }
        let (priority, as_of) = match cue {
            Cue::Resync(began) => (Priority::Routine, began.max(last_ended)),
            Cue::Seen(_) | Cue::Change => (Priority::Change, Instant::now()),
        };
        let mut pass = Pass {
            companion: &*companion,
            runner: &runner,
            known: Vec::new(),
            has_failed,
        };
        let next = priority
            .scope(Box::pin(pass.run(&name, as_of)))
            .await
            .unwrap_or_else(|error| {
                if !matches!(error, KubeError::Stale | KubeError::Gone) {
                    tracing::warn!(object = %name, "{error}");
                }
                Next::Retry
            });
        (last_ended, has_failed) = (Instant::now(), pass.has_failed);
        failures = if matches!(next, Next::Retry) {
            failures + 1
        } else {
            0
        };
        let delay = match next {
            Next::End => return (name, cues),
            Next::Rest => Duration::MAX,
            Next::LookAgain => LOOK_AGAIN,
            Next::Retry => {
                (FIRST_RETRY * 2u32.pow(failures.min(12) - 1)).mul_f64(0.75 + fastrand::f64() / 2.0)
            }
        };
        let news = async {
            loop {
                match cues.recv().await {
                    Some(Cue::Seen(fingerprint))
                        if pass.known.contains(&fingerprint)
                            && pass.known.last() != Some(&fingerprint) =>
                    {
                        // The watch is catching up with our own writes, each of which it shows once.
                        pass.known.retain(|known| *known != fingerprint);
                    }
                    Some(Cue::Seen(fingerprint)) if pass.known.last() == Some(&fingerprint) => {
                        drop(pass.known.drain(..pass.known.len() - 1))
                    }
                    other => return other.unwrap_or(Cue::Change),
                }
            }
        };
        cue = tokio::select! {
            () = runner.stop.cancelled() => return (name, cues),
            () = sleep(delay) => Cue::Change,
            cue = news => cue,
        };
    }
}
