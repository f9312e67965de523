//! Keeps trimtab from looping with another controller that undoes what it writes.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use crate::k8s::metadata::{Author, Metadata};
use crate::model::problem::Problem;
use crate::model::state::Annotations;

/// This many rewrites of the status by someone else, within the window, are a fight.
const REWRITES_IN_A_FIGHT: usize = 3;
const FIGHT_WINDOW: Duration = Duration::from_mins(10);

/// What others have done to one object.
#[derive(Debug, Default)]
pub(super) struct Interference {
    /// The latest rewrites of the status, the newest first.
    rewrites: VecDeque<(Instant, Problem)>,
    /// The keys and values that trimtab has written, and someone else has removed or changed.
    undone: BTreeSet<(String, String)>,
    has_restored_since_resync: bool,
}

impl Interference {
    pub(super) fn note_rewrite(&mut self, conflict: Problem) {
        self.rewrites.push_front((Instant::now(), conflict));
        self.rewrites.truncate(REWRITES_IN_A_FIGHT);
    }

    /// The conflict to report while there is a fight over the status.
    pub(super) fn fight(&self) -> Option<&Problem> {
        let (began, conflict) = self.rewrites.get(REWRITES_IN_A_FIGHT - 1)?;
        (began.elapsed() < FIGHT_WINDOW).then_some(conflict)
    }

    pub(super) fn note_annotations(&mut self, old: &Metadata, new: &Metadata) {
        self.undone
            .retain(|(key, value)| new.value(key) != Some(value));
        for (key, annotated) in &old.annotations {
            if annotated.author == Author::Trimtab && new.value(key) != Some(&annotated.value) {
                self.undone.retain(|(known, _)| known != key);
                self.undone.insert((key.clone(), annotated.value.clone()));
            }
        }
    }

    pub(super) fn note_resync(&mut self) {
        self.has_restored_since_resync = false;
    }

    /// Puts back what someone else has undone at most once between two resyncs.
    pub(super) fn limit_restores(&mut self, annotations: &mut Annotations) {
        let restores = |key: &str, value: &Option<String>| {
            let mut undone = self.undone.iter();
            undone.any(|(known, old)| known == key && Some(old) == value.as_ref())
        };
        if self.has_restored_since_resync {
            annotations.retain(|key, value| !restores(key, value));
        } else if annotations.iter().any(|(key, value)| restores(key, value)) {
            self.has_restored_since_resync = true;
            self.undone.clear();
        }
    }
}
