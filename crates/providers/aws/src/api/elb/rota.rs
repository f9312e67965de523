//! Which NLBs a resync lists the listeners of, when it may not list those of all.

use std::collections::HashMap;
use std::num::NonZeroUsize;

use tokio::time::Instant;
use trimtab_core::cloud::Priority;

/// As a resync begins, the NLBs with the oldest lists get its turns, and the rest are excused.
pub(super) struct Rota {
    turns: NonZeroUsize,
    nlbs: HashMap<String, Place>,
    drawn_at: Option<Instant>,
}

#[derive(Default)]
struct Place {
    /// When its latest list began.
    listed_at: Option<Instant>,
    /// When a resync last came to it.
    resynced_at: Option<Instant>,
    /// A reconcile has asked about it since the last draw, so a turn would not go to waste.
    is_in_use: bool,
    is_excused: bool,
}

impl Rota {
    pub(super) fn new(turns: NonZeroUsize) -> Self {
        Self {
            turns,
            nlbs: HashMap::new(),
            drawn_at: None,
        }
    }

    /// Whether a reconcile that wants reads from `as_of` on needs a new list.
    pub(super) fn is_due(&mut self, nlb: &str, priority: Priority, as_of: Instant) -> bool {
        if priority == Priority::Resync && self.begins_resync(nlb, as_of) {
            self.draw();
        }
        let place = self.place(nlb);
        place.is_in_use = true;
        if priority == Priority::Resync {
            place.resynced_at = Some(Instant::now());
        }
        let is_fresh = place.listed_at.is_some_and(|listed| listed >= as_of);
        !(priority.is_routine() && (place.is_excused || is_fresh))
    }

    pub(super) fn note_list(&mut self, nlb: &str, began: Instant) {
        self.place(nlb).listed_at = Some(began);
    }

    pub(super) fn retain(&mut self, exists: impl Fn(&str) -> bool) {
        self.nlbs.retain(|nlb, _| exists(nlb));
    }

    fn place(&mut self, nlb: &str) -> &mut Place {
        self.nlbs.entry(nlb.to_owned()).or_default()
    }

    /// A new resync shows in that it comes to an NLB which the one of the last draw is done with.
    fn begins_resync(&self, nlb: &str, as_of: Instant) -> bool {
        let Some(drawn_at) = self.drawn_at else {
            return true;
        };
        let resynced_at = self.nlbs.get(nlb).and_then(|place| place.resynced_at);
        resynced_at.is_some_and(|time| (drawn_at..as_of).contains(&time))
    }

    fn draw(&mut self) {
        self.drawn_at = Some(Instant::now());
        self.nlbs.retain(|_, place| place.is_in_use);
        let mut places = Vec::from_iter(self.nlbs.values_mut());
        places.sort_by_key(|place| place.listed_at);
        for (rank, place) in places.into_iter().enumerate() {
            place.is_in_use = false;
            place.is_excused = rank >= self.turns.get();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::advance;

    use super::*;

    /// Returns whether the reconcile has listed the NLB.
    async fn reconcile(rota: &mut Rota, nlb: &str, priority: Priority, as_of: Instant) -> bool {
        advance(Duration::from_secs(1)).await;
        let is_due = rota.is_due(nlb, priority, as_of);
        if is_due {
            rota.note_list(nlb, Instant::now());
        }
        is_due
    }

    /// Returns the NLBs that it has listed. Those in `changing` change as soon as it has begun.
    async fn resync(rota: &mut Rota, nlbs: &[&str], changing: &[&str]) -> Vec<String> {
        advance(Duration::from_secs(1)).await;
        let began = Instant::now();
        for nlb in changing {
            reconcile(rota, nlb, Priority::Change, Instant::now()).await;
        }
        let mut listed = Vec::new();
        for nlb in nlbs {
            if reconcile(rota, nlb, Priority::Resync, began).await {
                listed.push(nlb.to_string());
            }
        }
        listed
    }

    async fn one_turn_among(nlbs: &[&str]) -> Rota {
        let mut rota = Rota::new(NonZeroUsize::MIN);
        assert_eq!(resync(&mut rota, nlbs, &[]).await, nlbs);
        rota
    }

    #[tokio::test(start_paused = true)]
    async fn lists_for_changes_take_no_turn() {
        let nlbs = ["busy", "a", "b"];
        let mut rota = one_turn_among(&nlbs).await;
        for due in ["a", "b", "a"] {
            assert_eq!(resync(&mut rota, &nlbs, &["busy"]).await, [due]);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_nlb_that_no_service_uses_any_more_wastes_one_turn_at_most() {
        let mut rota = one_turn_among(&["left", "a", "b"]).await;
        resync(&mut rota, &["a", "b"], &[]).await;
        for due in ["a", "b", "a"] {
            assert_eq!(resync(&mut rota, &["a", "b"], &[]).await, [due]);
        }
    }
}
