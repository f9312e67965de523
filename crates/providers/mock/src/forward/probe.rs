//! Health checks.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures::future::join_all;
use futures::{Stream, StreamExt, stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;
use trimtab_core::{Backend, Health};

use super::Route;

const INTERVAL: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(1);
const PROBES_AT_ONCE: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Probe {
    None,
    Connect,
    /// `GET /healthz` on this port must give 200.
    Http(u16),
}

impl Probe {
    async fn run(self, backend: SocketAddr) -> io::Result<bool> {
        match self {
            Self::None => Ok(true),
            Self::Connect => TcpStream::connect(backend).await.map(|_| true),
            Self::Http(port) => {
                let target = SocketAddr::new(backend.ip(), port);
                let mut stream = TcpStream::connect(target).await?;
                let request =
                    format!("GET /healthz HTTP/1.1\r\nHost: {target}\r\nConnection: close\r\n\r\n");
                stream.write_all(request.as_bytes()).await?;
                let mut status_line = [0; b"HTTP/1.1 200".len()];
                stream.read_exact(&mut status_line).await?;
                Ok(status_line.starts_with(b"HTTP/1.") && status_line.ends_with(b" 200"))
            }
        }
    }
}

fn passing(route: Route) -> impl Stream<Item = SocketAddr> {
    let check = move |backend| async move {
        matches!(
            timeout(PATIENCE, route.probe.run(backend)).await,
            Ok(Ok(true))
        )
        .then_some(backend)
    };
    stream::iter(route.backends)
        .map(check)
        .buffer_unordered(PROBES_AT_ONCE)
        .filter_map(std::future::ready)
}

pub(super) async fn keep_checking(
    mut route: watch::Receiver<Route>,
    results: watch::Sender<Option<Vec<SocketAddr>>>,
) {
    loop {
        let current = route.borrow_and_update().clone();
        let mut backends: Vec<_> = passing(current).collect().await;
        backends.sort();
        results.send_replace(Some(backends));
        if let Ok(Err(_closed)) = timeout(INTERVAL, route.changed()).await {
            return;
        }
    }
}

/// Checks now, so that it also works in a process that does not forward.
pub(crate) async fn health(routes: Vec<Route>) -> Health {
    let mut causes: Vec<_> = join_all(routes.into_iter().map(cause))
        .await
        .into_iter()
        .flatten()
        .collect();
    causes.sort();
    causes.dedup();
    if causes.is_empty() {
        Health::Passing
    } else {
        Health::Failing(causes.join("; "))
    }
}

pub(crate) async fn backends(route: Route) -> Vec<Backend> {
    let passing: Vec<_> = passing(route.clone()).collect().await;
    let backend = |address: &SocketAddr| Backend {
        name: address.to_string(),
        healthy: (route.probe != Probe::None).then(|| passing.contains(address)),
    };
    route.backends.iter().map(backend).collect()
}

/// Why no backend passes, if none does.
async fn cause(route: Route) -> Option<String> {
    let (protocol, port) = (route.protocol, route.front.port());
    let cause = match (route.backends.first(), route.probe) {
        (None, _) => "its pool is empty".to_owned(),
        (_, Probe::Http(port)) => {
            format!("no Node answers 200 on port {port}, so probably none has a ready pod")
        }
        (Some(backend), _) => format!(
            "no Node accepts connections on port {}: check the pods, and that this machine reaches the Nodes",
            backend.port()
        ),
    };
    let any_passes = std::pin::pin!(passing(route)).next().await.is_some();
    (!any_passes).then(|| format!("{protocol}/{port}: {cause}"))
}
