//! Latency and faults, set by a test that links the mock, or asked of the `--fault-hook`.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use trimtab_core::cloud::{CloudError, ErrorKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Read,
    Create,
    Update,
    Delete,
}

#[derive(Clone, Debug)]
pub enum Fault {
    /// The call has no effect.
    Refuse(CloudError),
    /// The call takes effect, and the caller is not told.
    LoseReply,
}

/// A handle: its clones steer the same mock.
#[derive(Clone, Debug, Default)]
pub struct Faults(Arc<Mutex<Script>>);

#[derive(Debug, Default)]
struct Script {
    latency: Duration,
    pending: Vec<(Call, Fault)>,
    calls: Vec<Call>,
    is_recording: bool,
}

impl Faults {
    /// A handle that also remembers every call, for [`calls`](Self::calls).
    pub fn recording() -> Self {
        Self(Arc::new(Mutex::new(Script {
            is_recording: true,
            ..Script::default()
        })))
    }

    pub fn set_latency(&self, latency: Duration) {
        self.script().latency = latency;
    }

    /// Lets the next call of this kind fail. Faults for one kind queue up.
    pub fn inject(&self, call: Call, fault: Fault) {
        self.script().pending.push((call, fault));
    }

    pub fn calls(&self) -> Vec<Call> {
        self.script().calls.clone()
    }

    pub(crate) fn meet(&self, call: Call) -> (Duration, Option<Fault>) {
        let mut script = self.script();
        if script.is_recording {
            script.calls.push(call);
        }
        let next = script.pending.iter().position(|(kind, _)| *kind == call);
        (
            script.latency,
            next.map(|index| script.pending.remove(index).1),
        )
    }

    fn script(&self) -> MutexGuard<'_, Script> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Sends the operation as a line. The hook answers `refuse`, `lose` or nothing, and closes.
pub(crate) async fn ask(hook: SocketAddr, operation: &str) -> Option<Fault> {
    let (mut stream, mut answer) = (TcpStream::connect(hook).await.ok()?, String::new());
    stream
        .write_all(format!("{operation}\n").as_bytes())
        .await
        .ok()?;
    stream.read_to_string(&mut answer).await.ok()?;
    match answer.as_str() {
        "refuse" => Some(Fault::Refuse(CloudError::new(
            ErrorKind::Rejected,
            "the hook refuses it",
        ))),
        "lose" => Some(Fault::LoseReply),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU16;

    use tokio::time::Instant;
    use trimtab_core::cloud::{ErrorKind, RateLimiter};
    use trimtab_core::{Fence, Metrics};

    use super::*;
    use crate::Options;
    use crate::cloud::Cloud;

    #[tokio::test(start_paused = true)]
    async fn calls_are_slowed_refused_and_left_unanswered() {
        let faults = Faults::recording();
        let options = Options {
            state_file: None,
            address_pool: Vec::new(),
            fault_hook: None,
            faults: faults.clone(),
        };
        let cloud = Cloud::open(
            options,
            RateLimiter::new(NonZeroU16::MIN, Fence::open(), Metrics::default()),
        )
        .unwrap();
        faults.set_latency(Duration::from_secs(5));
        faults.inject(
            Call::Create,
            Fault::Refuse(CloudError::new(ErrorKind::Quota, "full")),
        );
        faults.inject(Call::Create, Fault::LoseReply);

        let began = Instant::now();
        for (kind, stored) in [(ErrorKind::Quota, 0), (ErrorKind::Uncertain, 1)] {
            let pool =
                serde_json::from_str(r#"{"id": "", "spec": {"kind": "pool", "members": []}}"#)
                    .unwrap();
            assert_eq!(cloud.create(pool).await.unwrap_err().kind(), kind);
            assert_eq!(cloud.read().await.unwrap().resources.len(), stored);
        }
        assert_eq!(
            faults.calls(),
            [Call::Create, Call::Read, Call::Create, Call::Read]
        );
        assert_eq!(began.elapsed(), Duration::from_secs(20));
    }
}
