//! Relays UDP datagrams. They may be lost anywhere, so a failure to pass one on is not reported.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::UdpSocket;
use tokio::sync::mpsc;
use tokio::time::{Instant, interval};
use tokio_util::task::AbortOnDropHandle;

use super::balancer::Balancer;
use super::descriptors::{Permit, Share};

const LARGEST_DATAGRAM: usize = 65_535;
/// A flow that has been silent for this long ends at the next sweep.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// Each flow takes one of the machine's ephemeral ports, which all listeners need.
const MOST_FLOWS: usize = 4096;
const REPLIES_QUEUED: usize = 64;

/// One client's socket towards its backend.
struct Flow {
    backend: SocketAddr,
    socket: Arc<UdpSocket>,
    last_used: Instant,
    permit: Permit,
    _reader: AbortOnDropHandle<()>,
}

struct Reply {
    client: SocketAddr,
    datagram: Vec<u8>,
}

/// The flows of one listener.
struct Flows {
    by_client: HashMap<SocketAddr, Flow>,
    share: Share,
    replies: mpsc::Sender<Reply>,
}

pub(super) async fn serve(socket: UdpSocket, mut balancer: Balancer, share: Share) {
    let (sender, mut replies) = mpsc::channel(REPLIES_QUEUED);
    let mut flows = Flows {
        by_client: HashMap::new(),
        share,
        replies: sender,
    };
    let mut buffer = vec![0; LARGEST_DATAGRAM];
    let mut sweeps = interval(IDLE_TIMEOUT);
    loop {
        tokio::select! {
            received = socket.recv_from(&mut buffer) => {
                if let Ok((length, client)) = received {
                    let choice = balancer.choose(client.ip()).await;
                    flows.send(client, &choice.best, &buffer[..length]).await;
                }
            }
            Some(reply) = replies.recv() => {
                if flows.touch(reply.client).is_some() {
                    let _ = socket.send_to(&reply.datagram, reply.client).await;
                }
            }
            _ = sweeps.tick() => flows.end_idle(),
        }
    }
}

impl Flows {
    /// A client keeps its backend for as long as that is among `backends`.
    async fn send(&mut self, client: SocketAddr, backends: &[SocketAddr], datagram: &[u8]) {
        let current = self.by_client.get(&client);
        if !current.is_some_and(|flow| backends.contains(&flow.backend)) {
            self.by_client.remove(&client);
            if let Some(&backend) = backends.first()
                && let Some(permit) = self.make_room()
                && let Ok(flow) = Flow::open(client, backend, permit, self.replies.clone()).await
            {
                self.by_client.insert(client, flow);
            }
        }
        if let Some(flow) = self.touch(client) {
            let _ = flow.socket.send(datagram).await;
        }
    }

    fn touch(&mut self, client: SocketAddr) -> Option<&mut Flow> {
        let flow = self.by_client.get_mut(&client)?;
        flow.last_used = Instant::now();
        Some(flow)
    }

    /// If the listener may have no more flows, the one that has been silent longest gives way.
    fn make_room(&mut self) -> Option<Permit> {
        if self.by_client.len() < MOST_FLOWS
            && let Some(permit) = self.share.take()
        {
            return Some(permit);
        }
        let flows = self.by_client.iter();
        let (&stalest, _) = flows.min_by_key(|(_, flow)| flow.last_used)?;
        self.by_client.remove(&stalest).map(|flow| flow.permit)
    }

    fn end_idle(&mut self) {
        self.by_client
            .retain(|_, flow| flow.last_used.elapsed() < IDLE_TIMEOUT);
    }
}

impl Flow {
    async fn open(
        client: SocketAddr,
        backend: SocketAddr,
        permit: Permit,
        replies: mpsc::Sender<Reply>,
    ) -> io::Result<Self> {
        let any_ip: IpAddr = match backend {
            SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        let socket = Arc::new(UdpSocket::bind((any_ip, 0)).await?);
        socket.connect(backend).await?;
        let reader = tokio::spawn(read_replies(Arc::clone(&socket), client, replies));
        Ok(Self {
            backend,
            socket,
            last_used: Instant::now(),
            permit,
            _reader: AbortOnDropHandle::new(reader),
        })
    }
}

async fn read_replies(socket: Arc<UdpSocket>, client: SocketAddr, replies: mpsc::Sender<Reply>) {
    let mut buffer = Vec::with_capacity(LARGEST_DATAGRAM);
    loop {
        buffer.clear();
        // An error reports that an earlier datagram did not arrive. A later one may.
        if socket.recv_buf(&mut buffer).await.is_ok() {
            let datagram = buffer.clone();
            let _ = replies.send(Reply { client, datagram }).await;
        }
    }
}
