//! Which NLBs a resync lists the listeners of, when it may not list those of all.

use std::collections::HashMap;
use std::num::NonZeroUsize;

use tokio::time::Instant;
use trimtab_core::cloud::Priority;

/// As a resync begins, the NLBs with the oldest lists get its turns, and the rest are excused.
pub(super) struct Rota {
    turns: NonZeroUsize,
    nlbs: HashMap<String, Place>,
    /// The start of the resync that the turns were last drawn for.
    drawn_for: Option<Instant>,
}

#[derive(Default)]
struct Place {
    /// When its latest list began.
    listed_at: Option<Instant>,
    /// A reconcile has asked about it since the last draw, so a turn would not go to waste.
    is_in_use: bool,
    is_excused: bool,
}

impl Rota {
    pub(super) fn new(turns: NonZeroUsize) -> Self {
        Self {
            turns,
            nlbs: HashMap::new(),
            drawn_for: None,
        }
    }

    /// Whether a reconcile that wants reads from `as_of` on needs a new list.
    pub(super) fn is_due(&mut self, nlb: &str, priority: Priority, as_of: Instant) -> bool {
        if let Priority::Resync { began } = priority
            && Some(began) > self.drawn_for
        {
            self.draw(began);
        }
        let has_turns_for_all = self.nlbs.len() <= self.turns.get();
        let place = self.place(nlb);
        place.is_in_use = true;
        let is_stale = place.listed_at.is_none_or(|listed| listed < as_of);
        match priority {
            Priority::Backends | Priority::Change => true,
            Priority::Routine => is_stale && has_turns_for_all,
            Priority::Resync { .. } => is_stale && !place.is_excused,
        }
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

    fn draw(&mut self, resync_began: Instant) {
        self.drawn_for = Some(resync_began);
        let mut places = Vec::from_iter(self.nlbs.values_mut());
        // One that the last resync has not come to keeps what it drew then.
        places.retain(|place| place.is_in_use);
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
            if reconcile(rota, nlb, Priority::Resync { began }, began).await {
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
    async fn a_resync_that_is_cut_short_does_not_lift_the_limit_of_the_next() {
        let nlbs = ["a", "b", "c"];
        let mut rota = one_turn_among(&nlbs).await;
        resync(&mut rota, &["a"], &[]).await;
        assert_eq!(resync(&mut rota, &nlbs, &[]).await.len(), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn every_nlb_gets_a_turn_although_each_resync_comes_to_only_half() {
        let mut rota = one_turn_among(&["a", "b", "c", "d"]).await;
        let mut listed = Vec::new();
        for half in [["a", "b"], ["c", "d"]].repeat(3) {
            listed.extend(resync(&mut rota, &half, &[]).await);
        }
        listed.sort();
        listed.dedup();
        assert_eq!(listed, ["a", "b", "c", "d"]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_poll_lists_only_where_there_are_turns_for_all() {
        for (nlbs, lists) in [(&["a"][..], true), (&["a", "b"], false)] {
            let mut rota = one_turn_among(nlbs).await;
            advance(Duration::from_secs(1)).await;
            assert_eq!(rota.is_due("a", Priority::Routine, Instant::now()), lists);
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
