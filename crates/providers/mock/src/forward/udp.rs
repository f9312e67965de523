use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::UdpSocket;
use tokio::sync::mpsc;
use tokio::time::{Instant, interval};

use super::Balancer;

const LARGEST_DATAGRAM: usize = 65_535;
const IDLE: Duration = Duration::from_secs(30);
/// Past this many clients, the one that has been silent longest is forgotten.
const MOST_FLOWS: usize = 512;

/// One client's socket towards its backend.
struct Flow {
    backend: SocketAddr,
    socket: Arc<UdpSocket>,
    last_used: Instant,
    _reader: tokio_util::task::AbortOnDropHandle<io::Result<()>>,
}

type Reply = (SocketAddr, Vec<u8>);

/// Datagrams may be lost, so a failure to pass one on is not reported.
pub(super) async fn serve(front: UdpSocket, mut balancer: Balancer) {
    let mut flows: HashMap<SocketAddr, Flow> = HashMap::new();
    let (replier, mut replies) = mpsc::channel::<Reply>(64);
    let (mut datagram, mut sweep) = (vec![0; LARGEST_DATAGRAM], interval(IDLE));
    loop {
        tokio::select! {
            received = front.recv_from(&mut datagram) => {
                let Ok((length, client)) = received else { continue };
                let backends = balancer.backends_for(client.ip()).await;
                if let Some(flow) = flow_for(client, &backends, &mut flows, &replier).await {
                    flow.last_used = Instant::now();
                    let _ = flow.socket.send(&datagram[..length]).await;
                }
            }
            Some((client, reply)) = replies.recv() => {
                if let Some(flow) = flows.get_mut(&client) {
                    flow.last_used = Instant::now();
                    let _ = front.send_to(&reply, client).await;
                }
            }
            _ = sweep.tick() => flows.retain(|_, flow| flow.last_used.elapsed() < IDLE),
        }
    }
}

async fn flow_for<'a>(
    client: SocketAddr,
    backends: &[SocketAddr],
    flows: &'a mut HashMap<SocketAddr, Flow>,
    replier: &mpsc::Sender<Reply>,
) -> Option<&'a mut Flow> {
    if !flows
        .get(&client)
        .is_some_and(|flow| backends.contains(&flow.backend))
    {
        flows.remove(&client);
        let flow = open(client, *backends.first()?, replier.clone())
            .await
            .ok()?;
        if flows.len() >= MOST_FLOWS {
            let (&stalest, _) = flows.iter().min_by_key(|(_, flow)| flow.last_used)?;
            flows.remove(&stalest);
        }
        flows.insert(client, flow);
    }
    flows.get_mut(&client)
}

async fn open(
    client: SocketAddr,
    backend: SocketAddr,
    replier: mpsc::Sender<Reply>,
) -> io::Result<Flow> {
    let any = if backend.is_ipv4() {
        Ipv4Addr::UNSPECIFIED.into()
    } else {
        Ipv6Addr::UNSPECIFIED.into()
    };
    let socket = Arc::new(UdpSocket::bind(SocketAddr::new(any, 0)).await?);
    socket.connect(backend).await?;
    let from_backend = Arc::clone(&socket);
    let reader = tokio::spawn(async move {
        let mut datagram = vec![0; LARGEST_DATAGRAM];
        loop {
            match from_backend.recv(&mut datagram).await {
                Ok(length) => drop(replier.send((client, datagram[..length].to_vec())).await),
                // The backend was not listening at the time, and may be later.
                Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {}
                Err(error) => return Err(error),
            }
        }
    });
    let _reader = tokio_util::task::AbortOnDropHandle::new(reader);
    Ok(Flow {
        backend,
        socket,
        last_used: Instant::now(),
        _reader,
    })
}
