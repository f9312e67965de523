//! The faults that a test injects through `--fault-hook`.

use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use trimtab_core::cloud::{CloudError, ErrorKind};

/// A kind of call to the mock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Call {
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
pub(crate) enum Fault {
    /// The call has no effect.
    Refuse(CloudError),
    /// The call takes effect, and the caller is not told.
    LoseReply,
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
