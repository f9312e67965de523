use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use super::Balancer;

const CONNECT_PATIENCE: Duration = Duration::from_secs(2);
/// Accepting fails when descriptors run out; a pause lets some close.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Connections outlive their listener, so that they drain.
pub(super) async fn serve(listener: TcpListener, mut balancer: Balancer) {
    loop {
        match listener.accept().await {
            Ok((client, peer)) => drop(tokio::spawn(relay(
                client,
                balancer.backends_for(peer.ip()).await,
            ))),
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

async fn relay(mut client: TcpStream, backends: Vec<SocketAddr>) {
    for backend in backends {
        if let Ok(Ok(mut backend)) = timeout(CONNECT_PATIENCE, TcpStream::connect(backend)).await {
            // A reset by either side ends the connection, and is no fault of ours.
            let _ = client.set_nodelay(true).and(backend.set_nodelay(true));
            let _ = copy_bidirectional(&mut client, &mut backend).await;
            return;
        }
    }
}
