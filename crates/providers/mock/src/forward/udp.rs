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
const EVENTS_QUEUED: usize = 64;
/// How long new flows avoid a backend that has refused a datagram.
///
/// Linux reports about one refusal a second, so a shorter pause would lose datagrams unnoticed.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(2);
/// A larger datagram is not kept to be sent again, which bounds the memory of a flow.
const LARGEST_KEPT_DATAGRAM: usize = 2048;

/// One client's socket towards its backend.
struct Flow {
    backend: SocketAddr,
    socket: Arc<UdpSocket>,
    last_used: Instant,
    /// The latest datagram, unless the backend has replied since.
    unanswered: Option<Vec<u8>>,
    permit: Permit,
    _reader: AbortOnDropHandle<()>,
}

/// What a flow has heard from its backend.
enum Event {
    Reply(Vec<u8>),
    /// Nothing listens on the backend's port.
    Refusal,
}

/// Carries each event with the client of its flow.
type Events = mpsc::Sender<(SocketAddr, Event)>;

/// The flows of one listener.
struct Flows {
    by_client: HashMap<SocketAddr, Flow>,
    /// When each backend has last refused a datagram.
    refusals: HashMap<SocketAddr, Instant>,
    balancer: Balancer,
    share: Share,
    events: Events,
}

pub(super) async fn serve(socket: UdpSocket, balancer: Balancer, share: Share) {
    let (sender, mut events) = mpsc::channel(EVENTS_QUEUED);
    let mut flows = Flows {
        by_client: HashMap::new(),
        refusals: HashMap::new(),
        balancer,
        share,
        events: sender,
    };
    let mut buffer = vec![0; LARGEST_DATAGRAM];
    let mut sweeps = interval(IDLE_TIMEOUT);
    loop {
        tokio::select! {
            received = socket.recv_from(&mut buffer) => {
                if let Ok((length, client)) = received {
                    flows.forward(client, &buffer[..length]).await;
                }
            }
            Some((client, event)) = events.recv() => match event {
                Event::Reply(datagram) => flows.reply(&socket, client, &datagram).await,
                Event::Refusal => flows.move_away(client).await,
            },
            _ = sweeps.tick() => flows.end_idle(),
        }
    }
}

impl Flows {
    /// A client keeps its backend for as long as that is among the best.
    async fn forward(&mut self, client: SocketAddr, datagram: &[u8]) {
        let current = self.by_client.get(&client).map(|flow| flow.backend);
        let port = current.map(|backend| backend.port());
        let backends = self.balancer.choose(client.ip(), port).await.best;
        if !current.is_some_and(|backend| backends.contains(&backend)) {
            self.by_client.remove(&client);
            if let Some(backend) = self.first_willing(&backends).or(backends.first().copied()) {
                self.open(client, backend).await;
            }
        }
        if let Some(flow) = self.by_client.get_mut(&client) {
            flow.send(datagram).await;
        }
    }

    async fn reply(&mut self, socket: &UdpSocket, client: SocketAddr, datagram: &[u8]) {
        if let Some(flow) = self.by_client.get_mut(&client) {
            flow.last_used = Instant::now();
            flow.unanswered = None;
            let _ = socket.send_to(datagram, client).await;
        }
    }

    /// Ends a flow that its backend has refused, and sends its datagram to another.
    async fn move_away(&mut self, client: SocketAddr) {
        let Some(refused) = self.by_client.remove(&client) else {
            return;
        };
        self.refusals.insert(refused.backend, Instant::now());
        let port = Some(refused.backend.port());
        let backends = self.balancer.choose(client.ip(), port).await.best;
        if let Some(datagram) = refused.unanswered
            && let Some(backend) = self.first_willing(&backends)
            && let Some(flow) = self.open(client, backend).await
        {
            flow.send(&datagram).await;
        }
    }

    /// The first backend that has not refused a datagram of late.
    fn first_willing(&self, backends: &[SocketAddr]) -> Option<SocketAddr> {
        backends.iter().copied().find(|backend| {
            let refusal = self.refusals.get(backend);
            refusal.is_none_or(|time| time.elapsed() >= PAUSE_AFTER_REFUSAL)
        })
    }

    async fn open(&mut self, client: SocketAddr, backend: SocketAddr) -> Option<&mut Flow> {
        let permit = self.make_room()?;
        let flow = Flow::open(client, backend, permit, self.events.clone()).await;
        Some(self.by_client.entry(client).or_insert(flow.ok()?))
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
        self.refusals
            .retain(|_, time| time.elapsed() < PAUSE_AFTER_REFUSAL);
    }
}

impl Flow {
    async fn open(
        client: SocketAddr,
        backend: SocketAddr,
        permit: Permit,
        events: Events,
    ) -> io::Result<Self> {
        let any_ip: IpAddr = match backend {
            SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        let socket = Arc::new(UdpSocket::bind((any_ip, 0)).await?);
        socket.connect(backend).await?;
        let reader = tokio::spawn(listen_to_backend(Arc::clone(&socket), client, events));
        Ok(Self {
            backend,
            socket,
            last_used: Instant::now(),
            unanswered: None,
            permit,
            _reader: AbortOnDropHandle::new(reader),
        })
    }

    async fn send(&mut self, datagram: &[u8]) {
        self.last_used = Instant::now();
        self.unanswered = (datagram.len() <= LARGEST_KEPT_DATAGRAM).then(|| datagram.to_vec());
        let _ = self.socket.send(datagram).await;
    }
}

async fn listen_to_backend(socket: Arc<UdpSocket>, client: SocketAddr, events: Events) {
    let mut buffer = Vec::with_capacity(LARGEST_DATAGRAM);
    loop {
        buffer.clear();
        let event = match socket.recv_buf(&mut buffer).await {
            Ok(_) => Event::Reply(buffer.clone()),
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => Event::Refusal,
            // Any other error reports that one datagram did not arrive. A later one may.
            Err(_) => continue,
        };
        let _ = events.send((client, event)).await;
    }
}
