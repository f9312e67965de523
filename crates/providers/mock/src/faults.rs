//! Latency and faults, set by a test that links the mock, or asked of the `--fault-hook`.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use trimtab_core::cloud::{CloudError, ErrorKind};

/// A kind of call to the mock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Read,
    Create,
    Update,
    Delete,
}

impl Call {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Create => "create",
            Self::Update => "update",
            Self::Delete => "delete",
        }
    }
}

/// How a call fails.
#[derive(Clone, Debug)]
pub enum Fault {
    /// The call has no effect.
    Refuse(CloudError),
    /// The call takes effect, and the caller is not told.
    LoseReply,
}

/// A handle on the faults of one mock. Its clones steer the same mock.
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

    /// Delays every call.
    pub fn set_latency(&self, latency: Duration) {
        self.script().latency = latency;
    }

    /// Lets the next call of this kind fail. Faults for one kind queue up.
    pub fn inject(&self, call: Call, fault: Fault) {
        self.script().pending.push((call, fault));
    }

    /// The calls so far, if the handle is recording.
    pub fn calls(&self) -> Vec<Call> {
        self.script().calls.clone()
    }

    /// Records a call, and returns its delay and its fault.
    pub(crate) fn meet(&self, call: Call) -> (Duration, Option<Fault>) {
        let mut script = self.script();
        if script.is_recording {
            script.calls.push(call);
        }
        let next = script.pending.iter().position(|(kind, _)| *kind == call);
        let fault = next.map(|index| script.pending.remove(index).1);
        (script.latency, fault)
    }

    fn script(&self) -> MutexGuard<'_, Script> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Sends the operation as a line. The hook answers `refuse`, `lose` or nothing, and closes.
pub(crate) async fn ask_hook(hook: SocketAddr, operation: &str) -> Option<Fault> {
    let mut stream = TcpStream::connect(hook).await.ok()?;
    let line = format!("{operation}\n");
    stream.write_all(line.as_bytes()).await.ok()?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await.ok()?;
    match answer.as_str() {
        "refuse" => {
            let error = CloudError::new(ErrorKind::Rejected, "the hook refuses it");
            Some(Fault::Refuse(error))
        }
        "lose" => Some(Fault::LoseReply),
        _ => None,
    }
}
