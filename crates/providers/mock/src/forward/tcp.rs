//! Relays TCP connections.

use std::net::SocketAddr;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use super::balancer::{Balancer, Choice};
use super::descriptors::Share;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a backend may stay silent before the next one is tried beside it.
///
/// A Node that has lost its power, or under `Local` its last pod, drops packets without a word.
const HEAD_START: Duration = Duration::from_millis(100);
/// Accepting fails when descriptors run out, and a pause lets some of them close.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Connections outlive their listener, so that they drain.
pub(super) async fn serve(listener: TcpListener, mut balancer: Balancer, share: Share) {
    loop {
        let (client, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        // A connection needs a descriptor for each side, and is closed if the listener has none.
        let Some(permits) = share.take().zip(share.take()) else {
            continue;
        };
        let choice = balancer.choose(peer.ip(), None).await;
        tokio::spawn(async move {
            relay(client, choice).await;
            drop(permits);
        });
    }
}

async fn relay(mut client: TcpStream, choice: Choice) {
    // The first is tried again at the end, from another port. A Node may still track the first
    // port as a connection to a dead pod.
    let Choice { best, fallbacks } = choice;
    let backends = best.iter().chain(&fallbacks).chain(best.first()).copied();
    let Some(mut backend) = connect_to_any(backends).await else {
        return;
    };
    // A reset by either side ends the connection, and is nothing to report.
    let _ = client.set_nodelay(true);
    let _ = backend.set_nodelay(true);
    let _ = copy_bidirectional(&mut client, &mut backend).await;
}

/// Tries the backends in order, and returns the first connection that is made.
async fn connect_to_any(mut backends: impl Iterator<Item = SocketAddr>) -> Option<TcpStream> {
    let mut attempts = FuturesUnordered::new();
    loop {
        if let Some(backend) = backends.next() {
            attempts.push(timeout(CONNECT_TIMEOUT, TcpStream::connect(backend)));
        }
        match timeout(HEAD_START, attempts.next()).await {
            Ok(Some(Ok(Ok(connection)))) => return Some(connection),
            Ok(None) => return None,
            Ok(Some(_)) | Err(_) => {}
        }
    }
}
