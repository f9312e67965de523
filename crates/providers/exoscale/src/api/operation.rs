//! Writes, and the wait for their operations.
//!
//! The API has no wait call. All pending writes share one poll of the NLB list, which shows
//! success. Only the operation shows failure, so they also take turns at asking about theirs. The
//! calls thus grow with time, not with the number of writes.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until, timeout};
use trimtab_core::cloud::{CloudError, ErrorKind};
use uuid::Uuid;

use super::model::{Operation, OperationState};
use super::{Api, Call, errors, parse};
use crate::inventory::Inventory;

const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// How long the list may lag behind an operation that has succeeded.
const LONGEST_LAG: Duration = Duration::from_secs(20);
const BETWEEN_OPERATION_POLLS: Duration = Duration::from_millis(500);
const FAILED_POLLS: u32 = 5;
const ATTEMPTS_WHILE_BUSY: u32 = 3;

impl Api {
    /// Sends a write, and waits until `outcome` finds its effect in the list.
    ///
    /// `outcome` is also given the ID that the operation refers to, if any.
    pub(crate) async fn write<T>(
        &self,
        call: &Call,
        outcome: impl Fn(&Inventory, Option<Uuid>) -> Option<T>,
    ) -> Result<T, CloudError> {
        let mut attempt = 1;
        loop {
            let operation = parse(call, &self.send(self.endpoint().await?, call).await?)?;
            match self.wait(call, &operation, &outcome).await {
                Err(error) if error.kind() == ErrorKind::Busy && attempt < ATTEMPTS_WHILE_BUSY => {
                    sleep(BETWEEN_OPERATION_POLLS * attempt).await;
                    attempt += 1;
                }
                result => return result,
            }
        }
    }

    async fn wait<T>(
        &self,
        call: &Call,
        operation: &Operation,
        outcome: &impl Fn(&Inventory, Option<Uuid>) -> Option<T>,
    ) -> Result<T, CloudError> {
        let uncertain =
            |why: &str| CloudError::new(ErrorKind::Uncertain, format!("{}: {why}", call.operation));
        let reference = operation
            .reference
            .as_ref()
            .and_then(|reference| reference.id);
        let ending = async {
            if let Some(failure) = self.failure(call, operation).await {
                return failure;
            }
            sleep(LONGEST_LAG).await;
            uncertain("it succeeded, but its effect does not show")
        };
        let either = async {
            tokio::select! {
                biased;
                failure = ending => Err(failure),
                seen = self.watch_list(|inventory| outcome(inventory, reference)) => {
                    seen.map_err(|error| uncertain(&format!("it is under way, but {error}")))
                }
            }
        };
        timeout(LONGEST_WAIT, either)
            .await
            .unwrap_or_else(|_| Err(uncertain("it has not ended in time")))
    }

    async fn watch_list<T>(
        &self,
        outcome: impl Fn(&Inventory) -> Option<T>,
    ) -> Result<T, CloudError> {
        let (accepted, mut failures) = (Instant::now(), 0);
        loop {
            // The pause grows with the wait, which adds at most a sixteenth to it.
            let pause =
                (accepted.elapsed() / 16).clamp(Duration::from_millis(100), Duration::from_secs(5));
            let as_of = Instant::now();
            sleep(pause * (1 + 4 * failures)).await;
            match self
                .inventory(as_of)
                .await
                .map(|inventory| outcome(&inventory))
            {
                Ok(Some(seen)) => return Ok(seen),
                Ok(None) => failures = 0,
                Err(error) if failures + 1 >= FAILED_POLLS => return Err(error),
                Err(_) => failures += 1,
            }
        }
    }

    /// Returns when the operation has ended: `None` if it succeeded.
    async fn failure(&self, call: &Call, first: &Operation) -> Option<CloudError> {
        let (began, mut latest) = (Instant::now(), None);
        loop {
            let operation = latest.as_ref().unwrap_or(first);
            if operation.state != OperationState::Pending {
                return errors::of_operation(call.operation, operation);
            }
            sleep((began.elapsed() / 4).max(BETWEEN_OPERATION_POLLS / 2)).await;
            let Some(id) = first.id else { continue };
            let mut next_turn = self.operation_turn.lock().await;
            sleep_until(*next_turn).await;
            *next_turn = Instant::now() + BETWEEN_OPERATION_POLLS;
            drop(next_turn);
            // The list decides if the operation cannot be read.
            match self
                .find(&Call::get("get-operation", format!("operation/{id}")))
                .await
            {
                Ok(operation) => latest = operation,
                Err(error) => {
                    tracing::warn!(
                        "a failure of {} would go unnoticed: {error}",
                        call.operation
                    )
                }
            }
        }
    }
}
