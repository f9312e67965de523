//! Clients that keep making new TCP connections and UDP flows, and count those that fail.

use std::fmt;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{MissedTickBehavior, interval, timeout};

use crate::traffic::monitor::Monitor;
use crate::{RUNTIME, eventually};

/// Each protocol is tried this often, whether or not the last attempt has been answered.
const INTERVAL: Duration = Duration::from_millis(20);
const TIMEOUT: Duration = Duration::from_secs(1);
/// So many answers in a row show that every backend in use forwards.
const WARM_UP_ATTEMPTS: usize = 20;

#[derive(Clone, Copy, Debug)]
enum Protocol {
    Tcp,
    Udp,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Count {
    failed: usize,
    total: usize,
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{} of {}", self.failed, self.total))
    }
}

/// What became of the attempts that were made while traffic was required.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub tcp: Count,
    pub udp: Count,
    /// The time from the first failed attempt to the last.
    pub failing_for: Duration,
    first_failure: Option<Instant>,
}

impl Tally {
    fn add(&mut self, protocol: Protocol, began: Instant, has_failed: bool) {
        let count = match protocol {
            Protocol::Tcp => &mut self.tcp,
            Protocol::Udp => &mut self.udp,
        };
        count.total += 1;
        if has_failed {
            count.failed += 1;
            let first = *self.first_failure.get_or_insert(began);
            self.failing_for = self.failing_for.max(began - first);
        }
    }
}

/// They run until they are dropped, and report each attempt to the monitor.
pub struct Clients {
    address: SocketAddr,
    monitor: Monitor,
    tally: Arc<Mutex<Tally>>,
    task: Option<JoinHandle<()>>,
}

impl Clients {
    pub fn new(address: SocketAddr, monitor: Monitor) -> Self {
        Self {
            address,
            monitor,
            tally: Arc::default(),
            task: None,
        }
    }

    /// Waits until traffic flows, and from then on keeps it up.
    #[track_caller]
    pub fn start(&mut self) {
        let address = self.address;
        eventually(|| {
            for _ in 0..WARM_UP_ATTEMPTS {
                RUNTIME.block_on(attempt(Protocol::Tcp, address))?;
                RUNTIME.block_on(attempt(Protocol::Udp, address))?;
            }
            Ok(())
        });
        let clients = keep_asking(address, self.monitor.clone(), Arc::clone(&self.tally));
        self.task = Some(RUNTIME.spawn(clients));
    }

    /// The attempts that are still open do not count.
    pub fn stop(&mut self) {
        if let Some(task) = self.task.take() {
            task.abort();
        }
    }

    pub fn tally(&self) -> Tally {
        self.tally.lock().unwrap().clone()
    }
}

impl Drop for Clients {
    fn drop(&mut self) {
        self.stop();
    }
}

async fn keep_asking(address: SocketAddr, monitor: Monitor, tally: Arc<Mutex<Tally>>) {
    let mut attempts = JoinSet::new();
    let mut ticks = interval(INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        ticks.tick().await;
        for protocol in [Protocol::Tcp, Protocol::Udp] {
            let began = Instant::now();
            attempts.spawn(async move { (protocol, began, attempt(protocol, address).await) });
        }
        while let Some(ended) = attempts.try_join_next() {
            let (protocol, began, outcome) = ended.unwrap();
            tally.lock().unwrap().add(protocol, began, outcome.is_err());
            monitor.report(began, outcome);
        }
    }
}

async fn attempt(protocol: Protocol, address: SocketAddr) -> Result<(), String> {
    let answered = match protocol {
        Protocol::Tcp => timeout(TIMEOUT, ask_tcp(address)).await,
        Protocol::Udp => timeout(TIMEOUT, ask_udp(address)).await,
    };
    let answered = answered.unwrap_or_else(|elapsed| Err(elapsed.into()));
    answered.map_err(|error| format!("{protocol:?}: {error}"))
}

async fn ask_tcp(address: SocketAddr) -> io::Result<()> {
    let mut stream = TcpStream::connect(address).await?;
    stream.write_all(b"hi").await?;
    stream.read_u8().await.map(drop)
}

async fn ask_udp(address: SocketAddr) -> io::Result<()> {
    // A port that is used again would continue an old flow, so each has an address of its own.
    static NEXT_ADDRESS: AtomicU32 = AtomicU32::new(Ipv4Addr::new(127, 1, 0, 1).to_bits());
    let own = Ipv4Addr::from_bits(NEXT_ADDRESS.fetch_add(1, Ordering::Relaxed));
    let socket = UdpSocket::bind((own, 0)).await?;
    socket.connect(address).await?;
    socket.send(b"hi").await?;
    socket.recv(&mut [0; 64]).await.map(drop)
}
