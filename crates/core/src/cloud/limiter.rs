//! The one limiter in front of a cloud API.

use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::sync::{AcquireError, Mutex, Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep, sleep_until};

use super::error::{CloudError, ErrorKind};
use super::fence::Fence;
use super::pace::{Pace, Urgency};
use super::priority::Priority;
use crate::metrics::Metrics;

const FIRST_RETRY: Duration = Duration::from_millis(75);
/// The pauses between the attempts at one call.
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(FIRST_RETRY)
    .with_jitter()
    .without_max_times();

/// Whether a call can change anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// It only reads.
    Read,
    /// A read that blocks until an operation ends. It holds no slot.
    Wait,
    /// It may change something, so it must pass the fence.
    Write,
}

/// Bounds the calls in flight, obeys throttling, repeats what is safe to repeat, and counts calls.
#[derive(Clone, Debug)]
pub struct RateLimiter(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    concurrency: NonZeroU16,
    in_flight: Arc<InFlight>,
    slots: Semaphore,
    /// Routine calls queue here first, so that few of them are ever ahead of an urgent one.
    routine_slots: Semaphore,
    queue: Mutex<()>,
    /// All calls but those for backends queue here first, so at most one is ahead of such a call.
    others_queue: Mutex<()>,
    /// Writes of backends queue here alone.
    urgent_queue: Mutex<()>,
    pace: Mutex<Pace>,
    /// The bucket that these calls share with other classes, beside their own.
    outer: Option<RateLimiter>,
    fence: Fence,
    metrics: Metrics,
}

/// Bounds the calls of all buckets together. A call enters only once its turn has come.
#[derive(Debug)]
struct InFlight {
    permits: Semaphore,
    /// All calls but those for backends queue here first, so at most one is ahead of such a call.
    others_queue: Mutex<()>,
}

impl InFlight {
    async fn enter(&self) -> Result<SemaphorePermit<'_>, AcquireError> {
        let _first_of_the_others = Priority::wait_behind_others(&self.others_queue).await;
        self.permits.acquire().await
    }
}

impl RateLimiter {
    /// `concurrency` is the number of calls that may be in flight.
    pub fn new(concurrency: NonZeroU16, fence: Fence, metrics: Metrics) -> Self {
        let in_flight = Arc::new(InFlight {
            permits: Semaphore::new(concurrency.get().into()),
            others_queue: Mutex::default(),
        });
        Self::with_bound(
            concurrency,
            in_flight,
            Pace::default(),
            None,
            fence,
            metrics,
        )
    }

    /// A limiter for a class of calls that the cloud throttles apart from the others.
    ///
    /// It has its own pace and queue, so a throttled class holds up no other.
    pub fn bucket(&self) -> Self {
        self.with_pace(Pace::default(), None)
    }

    /// Like [`bucket`](Self::bucket), where the cloud says how many calls a second it allows.
    ///
    /// An account may have more or less, so that is only the pace after the first refusal.
    /// A resync then takes at most half of it.
    pub fn bucket_refilled_at(&self, calls_per_second: f64) -> Self {
        self.with_pace(Pace::with_usual_rate(calls_per_second), None)
    }

    /// Like [`bucket_refilled_at`](Self::bucket_refilled_at), for a class whose calls also need a
    /// token of this bucket.
    ///
    /// Once any of them is refused, together they leave it a reserve for writes of backends.
    pub fn inner_bucket_refilled_at(&self, calls_per_second: f64) -> Self {
        self.with_pace(Pace::with_usual_rate(calls_per_second), Some(self.clone()))
    }

    fn with_pace(&self, pace: Pace, outer: Option<Self>) -> Self {
        let limiter = &*self.0;
        Self::with_bound(
            limiter.concurrency,
            Arc::clone(&limiter.in_flight),
            pace,
            outer,
            limiter.fence.clone(),
            limiter.metrics.clone(),
        )
    }

    fn with_bound(
        concurrency: NonZeroU16,
        in_flight: Arc<InFlight>,
        pace: Pace,
        outer: Option<Self>,
        fence: Fence,
        metrics: Metrics,
    ) -> Self {
        let slots = usize::from(concurrency.get());
        Self(Arc::new(Inner {
            concurrency,
            in_flight,
            slots: Semaphore::new(slots),
            routine_slots: Semaphore::new(slots.div_ceil(4)),
            queue: Mutex::default(),
            others_queue: Mutex::default(),
            urgent_queue: Mutex::default(),
            pace: Mutex::new(pace),
            outer,
            fence,
            metrics,
        }))
    }

    /// Sends one request. `operation` becomes a metric label.
    pub async fn call<T, F>(
        &self,
        operation: &'static str,
        access: Access,
        send: impl Fn() -> F,
    ) -> Result<T, CloudError>
    where
        F: Future<Output = Result<T, CloudError>>,
    {
        let mut attempt = 0;
        let mut pauses = PAUSES.build();
        loop {
            match self.attempt(operation, access, &send).await {
                Err(error) if attempt < retries(error.kind(), access) => {
                    sleep(pauses.next().unwrap_or(FIRST_RETRY)).await;
                    attempt += 1;
                }
                result => return result,
            }
        }
    }

    async fn attempt<T, F>(
        &self,
        operation: &'static str,
        access: Access,
        send: &impl Fn() -> F,
    ) -> Result<T, CloudError>
    where
        F: Future<Output = Result<T, CloudError>>,
    {
        let limiter = &*self.0;
        if Priority::current().is_resync() {
            self.wait_for_resync_share().await;
        }
        let _routine_slot = if Priority::current().is_routine() && access != Access::Wait {
            Some(limiter.routine_slots.acquire().await)
        } else {
            None
        };
        let _slot = if access == Access::Wait || Priority::current() == Priority::Backends {
            None
        } else {
            Some(limiter.slots.acquire().await)
        };
        let urgency = match (Priority::current(), access) {
            (Priority::Backends, Access::Write) => Urgency::Urgent,
            _ => Urgency::Ordinary,
        };
        self.wait_for_turn(urgency).await;
        if let Some(outer) = &limiter.outer {
            outer.wait_for_turn(urgency).await;
        }
        let _in_flight = match access {
            Access::Wait => None,
            Access::Read | Access::Write => Some(limiter.in_flight.enter().await),
        };
        if access == Access::Write {
            limiter.fence.pass().await;
        }

        let sent = Instant::now();
        let result = send().await;
        let failure = result.as_ref().err().map(CloudError::kind);
        limiter
            .metrics
            .cloud_call(operation, failure.map_or("ok", ErrorKind::outcome));
        let mut pace = limiter.pace.lock().await;
        if let Some(ErrorKind::Throttled { retry_after }) = failure {
            limiter.metrics.throttled();
            pace.throttled(urgency, sent, Instant::now(), retry_after);
            if let Some(outer) = &limiter.outer {
                outer.0.pace.lock().await.keep_reserve(Instant::now());
            }
        } else {
            pace.accepted(Instant::now());
        }
        result
    }

    async fn wait_for_resync_share(&self) {
        let now = Instant::now();
        let due = self.0.pace.lock().await.book_resync_call(now);
        if due > now {
            sleep_until(due).await;
        }
    }

    async fn wait_for_turn(&self, urgency: Urgency) {
        let _first_of_the_others = Priority::wait_behind_others(&self.0.others_queue).await;
        let _first_in_line = match urgency {
            Urgency::Ordinary => self.0.queue.lock().await,
            Urgency::Urgent => self.0.urgent_queue.lock().await,
        };
        loop {
            let turn = self.0.pace.lock().await.take_turn(urgency, Instant::now());
            match turn {
                Ok(()) => return,
                Err(later) => sleep_until(later).await,
            }
        }
    }
}

fn retries(kind: ErrorKind, access: Access) -> u32 {
    match (kind, access) {
        (ErrorKind::Throttled { .. }, _) => 6,
        (ErrorKind::Busy, _) => 5,
        (ErrorKind::Unavailable, _) | (ErrorKind::Uncertain, Access::Read | Access::Wait) => 2,
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

    use futures::future::join_all;
    use tokio::time::timeout;

    use super::*;

    fn limiter(slots: u16, fence: Fence) -> RateLimiter {
        RateLimiter::new(NonZeroU16::new(slots).unwrap(), fence, Metrics::default())
    }

    /// A call to a cloud whose bucket had 40 tokens at `start`, and gains ten a second.
    async fn take_token(start: Instant, used: &AtomicU32) -> Result<(), CloudError> {
        sleep(Duration::from_millis(20)).await;
        let tokens = 40 + start.elapsed().as_millis() / 100;
        if u128::from(used.load(SeqCst)) < tokens {
            used.fetch_add(1, SeqCst);
            return Ok(());
        }
        let retry_after = None;
        Err(CloudError::new(ErrorKind::Throttled { retry_after }, "no"))
    }

    async fn attempts(kind: ErrorKind, access: Access) -> u32 {
        let count = AtomicU32::new(0);
        let send = || async {
            count.fetch_add(1, SeqCst);
            Err::<(), _>(CloudError::new(kind, "no"))
        };
        limiter(1, Fence::open())
            .call("op", access, send)
            .await
            .unwrap_err();
        count.into_inner()
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_that_may_have_landed_is_never_repeated() {
        assert_eq!(attempts(ErrorKind::Uncertain, Access::Write).await, 1);
        assert_eq!(attempts(ErrorKind::Uncertain, Access::Read).await, 3);
    }

    #[tokio::test(start_paused = true)]
    async fn retry_after_is_obeyed() {
        let start = Instant::now();
        let retry_after = Some(Duration::from_secs(30));
        let count = attempts(ErrorKind::Throttled { retry_after }, Access::Write).await;
        assert!(start.elapsed() >= Duration::from_secs(30) * (count - 1));
    }

    #[tokio::test(start_paused = true)]
    async fn a_closed_fence_holds_writes_back() {
        let fence = Fence::open();
        fence.open_until(Instant::now());
        let limiter = limiter(2, fence);
        let call = |access| timeout(FIRST_RETRY, limiter.call("op", access, || async { Ok(()) }));
        assert!(call(Access::Write).await.is_err());
        assert!(call(Access::Read).await.is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn a_change_overtakes_a_resync() {
        let limiter = limiter(4, Fence::open());
        let done = AtomicU32::new(0);
        let send = || async {
            sleep(Duration::from_secs(1)).await;
            Ok(done.fetch_add(1, SeqCst))
        };
        let call = |priority: Priority| priority.scope(limiter.call("op", Access::Read, send));
        let resync = join_all((0..20).map(|_| call(Priority::Routine)));
        let (_, done_before) = tokio::join!(resync, call(Priority::Change));
        assert!(done_before.unwrap() <= 1);
    }

    #[tokio::test(start_paused = true)]
    async fn backends_overtake_changes_that_wait_on_a_throttle() {
        let limiter = limiter(32, Fence::open());
        let retry_after = Some(Duration::from_secs(1));
        let refused =
            || async { Err::<(), _>(CloudError::new(ErrorKind::Throttled { retry_after }, "no")) };
        limiter
            .attempt("op", Access::Write, &refused)
            .await
            .unwrap_err();

        let done = AtomicU32::new(0);
        let send = || async { Ok(done.fetch_add(1, SeqCst)) };
        let call = |priority: Priority| priority.scope(limiter.call("op", Access::Write, send));
        let changes = join_all((0..100).map(|_| call(Priority::Change)));
        let (_, done_before) = tokio::join!(changes, call(Priority::Backends));
        assert_eq!(done_before.unwrap(), 0);
    }

    #[tokio::test(start_paused = true)]
    async fn backends_overtake_the_calls_that_wait_in_other_buckets() {
        let limiter = limiter(4, Fence::open());
        let buckets = [(); 5].map(|()| limiter.bucket());
        let sent = AtomicU32::new(0);
        let send = || async {
            let before = sent.fetch_add(1, SeqCst);
            sleep(Duration::from_secs(1)).await;
            Ok(before)
        };
        let others = buckets.iter().cycle().take(20);
        let others = join_all(others.map(|bucket| bucket.call("op", Access::Read, send)));
        let backends = Priority::Backends.scope(limiter.call("op", Access::Write, send));
        let (_, sent_before) = tokio::join!(others, backends);
        // It is among the second four.
        assert!(sent_before.unwrap() < 8);
    }

    #[tokio::test(start_paused = true)]
    async fn a_resync_leaves_half_of_a_bucket_to_others() {
        let limiter = limiter(32, Fence::open()).bucket_refilled_at(10.0);
        let start = Instant::now();
        let used = AtomicU32::new(0);
        let refused = AtomicU32::new(0);
        let send = || async {
            let outcome = take_token(start, &used).await;
            refused.fetch_add(outcome.is_err().into(), SeqCst);
            outcome
        };
        let worker = async |_| {
            for _ in 0..65 {
                limiter.call("op", Access::Read, send).await.unwrap();
            }
        };
        let resync = Priority::Resync {
            began: Instant::now(),
        }
        .scope(join_all((0..16).map(worker)));
        let poll = async {
            sleep(Duration::from_secs(30)).await;
            limiter.call("op", Access::Read, send).await.unwrap();
            start.elapsed()
        };
        let (_, polled_at) = tokio::join!(resync, Priority::Routine.scope(poll));
        assert!(polled_at < Duration::from_millis(30_500), "{polled_at:?}");
        assert!(refused.load(SeqCst) <= 16, "{refused:?} refused");
        // The first 40 are in the bucket, and the other 1,000 come at five a second.
        let seconds = start.elapsed().as_secs();
        assert!((190..=210).contains(&seconds), "{seconds} s");
    }

    #[tokio::test(start_paused = true)]
    async fn classes_that_share_a_bucket_leave_a_token_for_backends() {
        let account = limiter(32, Fence::open()).bucket_refilled_at(10.0);
        let [reads, writes] = [10.0, 4.0].map(|rate| account.inner_bucket_refilled_at(rate));
        let start = Instant::now();
        let used = AtomicU32::new(0);
        let send = || take_token(start, &used);
        let burst = [&reads, &reads, &reads, &writes]
            .into_iter()
            .cycle()
            .take(800);
        let burst = join_all(burst.map(|class| class.call("op", Access::Write, send)));
        let pods = async {
            sleep(Duration::from_secs(2)).await;
            for _ in 0..100 {
                writes.attempt("op", Access::Write, &send).await.unwrap();
                sleep(Duration::from_millis(480)).await;
            }
            start.elapsed().as_secs()
        };
        let (_, seconds) = tokio::join!(burst, Priority::Backends.scope(pods));
        assert_eq!(seconds, 52);
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_settles_under_the_clouds_limit() {
        let limiter = limiter(32, Fence::open());
        let start = Instant::now();
        let refused = AtomicU32::new(0);
        let used = std::sync::Mutex::new([0; 120]);
        let send = || async {
            sleep(Duration::from_millis(20)).await;
            let this_second = &mut used.lock().unwrap()[start.elapsed().as_secs() as usize];
            *this_second += 1;
            if *this_second <= 20 {
                return Ok(());
            }
            refused.fetch_add(1, SeqCst);
            Err(CloudError::new(
                ErrorKind::Throttled { retry_after: None },
                "slow down",
            ))
        };
        let results = join_all((0..800).map(|_| limiter.call("op", Access::Write, send))).await;
        assert!(results.iter().all(Result::is_ok));
        assert!(refused.load(SeqCst) <= 60, "{refused:?} refused");
    }
}
