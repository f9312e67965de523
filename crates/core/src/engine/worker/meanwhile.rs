//! Keeps backends following while a plan is applied, which can take the cloud minutes.

use std::collections::BTreeSet;
use std::pin::pin;

use tokio::time::Instant;

use super::Signals;
use crate::apply::Applier;
use crate::cloud::Priority;
use crate::engine::context::Context;
use crate::engine::evaluation::Evaluator;
use crate::engine::reconciler::Reconciler;
use crate::engine::triggers::Trigger;
use crate::model::resource::Key;

pub(super) struct Meanwhile<'a, R: Reconciler> {
    pub(super) evaluator: Evaluator<'a, R>,
    pub(super) applier: &'a Applier<'a, R>,
    pub(super) context: &'a Context<'a, R::Object>,
    pub(super) signals: &'a Signals,
    /// The resources that the plan writes, and that must therefore be left to it.
    pub(super) taken: BTreeSet<Key>,
}

impl<R: Reconciler> Meanwhile<'_, R> {
    /// Follows each change of backends until `end`. A write that has begun is finished.
    pub(super) async fn until(&self, end: impl Future) {
        let mut end = pin!(end);
        let mut was_woken = false;
        loop {
            tokio::select! {
                biased;
                _ = &mut end => break,
                () = self.signals.dependency.notified() => was_woken = true,
            }
            Priority::Backends.scope(Box::pin(self.follow())).await;
        }
        // A whole reconcile follows, for what the plan has kept from this and what has failed.
        if was_woken {
            self.signals.raise(Trigger::Dependency);
        }
    }

    async fn follow(&self) {
        let context = Context {
            as_of: Instant::now(),
            ..self.context.with_object(self.context.object)
        };
        if let Some(plan) = self.evaluator.plan_backends(&context, &self.taken).await {
            self.applier.apply(&plan).await;
        }
    }
}
