//! Writes, and the wait for their operations.
//!
//! A write is done when its operation has succeeded and the list of NLBs shows its effect. The list
//! alone does not prove that, since the operation may still hold the NLB, or fail.
//!
//! The API has no call that waits. A write that is alone polls its operation. Several writes share
//! their polls of the list, and each asks about its operation once its effect shows. They also take
//! turns at asking earlier, since only the operation tells of a failure.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use trimtab_core::cloud::{CloudError, ErrorKind, optional};
use uuid::Uuid;

use super::call::Call;
use super::client::Api;
use super::errors::{self, if_allowed};
use super::polling::SHORTEST_PAUSE;
use crate::iam;
use crate::inventory::Inventory;
use crate::model::{Operation, OperationState};

const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// How long the list may lag behind an operation that has succeeded.
const LONGEST_LAG: Duration = Duration::from_secs(20);
/// The wait is given up after this many failed polls in a row.
const FAILED_POLLS: u32 = 5;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);
const ATTEMPTS_WHILE_BUSY: u32 = 3;

impl Api {
    /// Sends a write, and waits until it has succeeded and `effect` finds its result in the list.
    ///
    /// `effect` is also given the ID of the NLB that the operation refers to, if there is one.
    pub(crate) async fn write<T>(
        &self,
        call: &Call,
        effect: impl Fn(&Inventory, Option<Uuid>) -> Option<T>,
    ) -> Result<T, CloudError> {
        let mut attempt = 1;
        loop {
            let operation: Operation = self.request(call).await?;
            let wait = Wait {
                api: self,
                call,
                effect: |inventory: &Inventory| effect(inventory, operation.subject()),
                fresh_since: Instant::now(),
                failed_polls: 0,
                result: None,
            };
            match timeout(LONGEST_WAIT, wait.run(&operation)).await {
                Ok(Err(error))
                    if error.kind() == ErrorKind::Busy && attempt < ATTEMPTS_WHILE_BUSY =>
                {
                    sleep(PAUSE_AFTER_FAILURE * attempt).await;
                    attempt += 1;
                }
                Ok(result) => return result,
                Err(_) => return Err(call.uncertain("it has not ended in time")),
            }
        }
    }
}

/// The wait for one write that the API has accepted.
struct Wait<'a, F, T> {
    api: &'a Api,
    call: &'a Call,
    effect: F,
    /// A list that began before this time cannot show the effect.
    fresh_since: Instant,
    failed_polls: u32,
    /// What the last look at the list has found.
    result: Option<T>,
}

/// What one poll has learnt.
enum Progress {
    Running,
    Ended(Operation),
    /// The effect shows, and the operation cannot be read, so nothing more can be learnt.
    Shown,
}

impl<F: Fn(&Inventory) -> Option<T>, T> Wait<'_, F, T> {
    async fn run(mut self, operation: &Operation) -> Result<T, CloudError> {
        errors::check(self.call.action, operation)?;
        if operation.state == OperationState::Pending {
            self.await_end(operation.id).await?;
        }
        self.await_effect().await
    }

    async fn await_end(&mut self, id: Option<Uuid>) -> Result<(), CloudError> {
        let mut waiter = self.api.polling.join(self.call.action);
        loop {
            sleep(waiter.next_pause()).await;
            let asked_after = waiter.elapsed();
            let poll = self.poll(id, waiter.take_turn()).await;
            match self.tolerate(poll).await? {
                Some(Progress::Running) => waiter.note_running_after(asked_after),
                Some(Progress::Ended(operation)) => {
                    errors::check(self.call.action, &operation)?;
                    waiter.note_success();
                    return Ok(());
                }
                Some(Progress::Shown) => return Ok(()),
                None => {}
            }
        }
    }

    async fn poll(&mut self, id: Option<Uuid>, has_turn: bool) -> Result<Progress, CloudError> {
        if !has_turn && !self.shows().await? {
            return Ok(Progress::Running);
        }
        match self.read_operation(id).await? {
            Some(operation) if operation.state == OperationState::Pending => Ok(Progress::Running),
            Some(operation) => Ok(Progress::Ended(operation)),
            None if self.shows().await? => Ok(Progress::Shown),
            None => Ok(Progress::Running),
        }
    }

    /// Returns `None` if the API does not know the operation, or will not show it.
    async fn read_operation(&self, id: Option<Uuid>) -> Result<Option<Operation>, CloudError> {
        let Some(id) = id else {
            return Ok(None);
        };
        let call = Call::get(iam::GET_OPERATION, format!("operation/{id}"));
        let operation = if_allowed(optional(self.api.request(&call).await))?;
        if operation.is_none() {
            let action = self.call.action.name;
            tracing::warn!("a failure of {action} would go unnoticed: allow get-operation");
        }
        Ok(operation.flatten())
    }

    async fn await_effect(mut self) -> Result<T, CloudError> {
        self.fresh_since = Instant::now();
        loop {
            if let Some(result) = self.result.take() {
                return Ok(result);
            }
            let lag = self.fresh_since.elapsed();
            if lag > LONGEST_LAG {
                let why = "it succeeded, but its effect does not show";
                return Err(self.call.uncertain(why));
            }
            let shows = self.shows().await;
            if self.tolerate(shows).await? != Some(true) {
                sleep(SHORTEST_PAUSE.max(lag / 4)).await;
            }
        }
    }

    /// Looks for the effect in a recent list, which other writes may share.
    async fn shows(&mut self) -> Result<bool, CloudError> {
        let age = self.fresh_since.elapsed().saturating_sub(SHORTEST_PAUSE);
        let inventory = self.api.inventory(self.fresh_since + age).await?;
        self.result = (self.effect)(&inventory);
        Ok(self.result.is_some())
    }

    /// Returns `None` for a failed poll, unless too many have failed in a row.
    async fn tolerate<P>(&mut self, poll: Result<P, CloudError>) -> Result<Option<P>, CloudError> {
        let error = match poll {
            Ok(outcome) => {
                self.failed_polls = 0;
                return Ok(Some(outcome));
            }
            Err(error) => error,
        };
        self.failed_polls += 1;
        if self.failed_polls >= FAILED_POLLS {
            return Err(self.call.uncertain(format!("it is under way, but {error}")));
        }
        sleep(PAUSE_AFTER_FAILURE * self.failed_polls).await;
        Ok(None)
    }
}
