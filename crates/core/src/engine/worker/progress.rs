//! Shows on an object how far a plan has got.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;

use super::Worker;
use super::publish::Outcome;
use crate::apply::Inventory;
use crate::engine::reconciler::Reconciler;
use crate::engine::status::Summary;
use crate::model::problem::Reason;
use crate::plan::Plan;

/// Progress is shown this much later, so that quick steps share one write or need none.
const PROGRESS_DELAY: Duration = Duration::from_secs(1);

impl<R: Reconciler> Worker<R> {
    /// Returns once the plan has ended, or a report cannot be written.
    pub(super) async fn show_progress(
        &mut self,
        outcome: &Outcome<'_, R>,
        plan: &Plan<R::Resource>,
        mut view: watch::Receiver<Inventory<R::Resource>>,
    ) {
        // A retry keeps its error in view, and does not flicker through `Updating`.
        let is_retry =
            self.memory.scheduler.is_retrying() && self.memory.reason() == Some(Reason::CloudError);
        if is_retry || !outcome.is_unhindered() {
            return;
        }
        let message = format!("under way: {}", plan.headlines());
        let summary = Summary::under_way(outcome.context.goal, message);
        // An earlier verdict would mislead, so it is replaced at once.
        if self.memory.reason().is_some() {
            if !self.report_progress(outcome, &summary, &mut view).await {
                return;
            }
        } else {
            view.mark_changed();
        }
        let shared = Arc::clone(&self.shared);
        while view.changed().await.is_ok() {
            let turn = async {
                sleep(PROGRESS_DELAY).await;
                shared.progress_turns.acquire().await
            };
            let _turn = tokio::select! {
                biased;
                () = closed(view.clone()) => return,
                turn = turn => turn,
            };
            if !self.report_progress(outcome, &summary, &mut view).await {
                return;
            }
        }
    }

    /// Returns whether the report could be written.
    async fn report_progress(
        &mut self,
        outcome: &Outcome<'_, R>,
        summary: &Summary,
        view: &mut watch::Receiver<Inventory<R::Resource>>,
    ) -> bool {
        let observed = view.borrow_and_update().existing();
        let publish = self.publish(outcome, summary, Some(&observed), None);
        Box::pin(publish).await.is_ok()
    }
}

/// Waits until the sender is dropped.
pub(super) async fn closed<T>(mut receiver: watch::Receiver<T>) {
    while receiver.changed().await.is_ok() {}
}
