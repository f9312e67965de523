//! Health checks of backends.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use trimtab_core::KUBE_PROXY_PORT;

const TIMEOUT: Duration = Duration::from_secs(1);
const PROBES_AT_ONCE: usize = 64;
/// Bounds the descriptors that a one-off check of a Service with many ports takes.
pub(crate) const LISTENERS_AT_ONCE: usize = 16;

/// How a listener's backends are checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Probe {
    /// Every backend passes.
    None,
    /// The backend must accept a TCP connection.
    Connect,
    /// `GET /healthz` on this port must give 200.
    Http(u16),
    /// kube-proxy must say that it is healthy. This stands in where a UDP port cannot be asked.
    KubeProxy,
}

/// The result of one check. The better ones sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verdict {
    Passing,
    /// The machine is up, but nothing listens on the checked port. It may have no kube-proxy.
    Refused,
    /// The backend says that it is unhealthy.
    Failing,
    Unreachable,
}

impl Probe {
    /// Checks all backends now, and yields each verdict as it arrives.
    pub(crate) fn check_all(
        self,
        backends: Vec<SocketAddr>,
    ) -> impl Stream<Item = (SocketAddr, Verdict)> {
        stream::iter(backends)
            .map(move |backend| async move { (backend, self.check(backend).await) })
            .buffer_unordered(PROBES_AT_ONCE)
    }

    async fn check(self, backend: SocketAddr) -> Verdict {
        match timeout(TIMEOUT, self.passes(backend)).await {
            Ok(Ok(true)) => Verdict::Passing,
            Ok(Ok(false)) => Verdict::Failing,
            Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => Verdict::Refused,
            Ok(Err(_)) | Err(_) => Verdict::Unreachable,
        }
    }

    async fn passes(self, backend: SocketAddr) -> io::Result<bool> {
        match self {
            Self::None => Ok(true),
            Self::Connect => TcpStream::connect(backend).await.map(|_| true),
            Self::Http(port) => answers_ok(SocketAddr::new(backend.ip(), port)).await,
            Self::KubeProxy => answers_ok(SocketAddr::new(backend.ip(), KUBE_PROXY_PORT)).await,
        }
    }
}

async fn answers_ok(target: SocketAddr) -> io::Result<bool> {
    let mut stream = TcpStream::connect(target).await?;
    let request = format!("GET /healthz HTTP/1.1\r\nHost: {target}\r\nConnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).await?;
    let mut status_line = [0; b"HTTP/1.1 200".len()];
    stream.read_exact(&mut status_line).await?;
    Ok(status_line.starts_with(b"HTTP/1.") && status_line.ends_with(b" 200"))
}
