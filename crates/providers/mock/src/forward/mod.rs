//! The data plane: one socket for each listener in the state.

mod probe;
mod tcp;
mod udp;

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use tokio::net::{TcpListener, UdpSocket};
use tokio::sync::watch;
use tokio::task::JoinSet;
use trimtab_core::Protocol;
use trimtab_core::request::{Scheme, Sources};

pub(crate) use self::probe::{Probe, backends, health};
use crate::cloud::state::State;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Route {
    pub(crate) protocol: Protocol,
    pub(crate) front: SocketAddr,
    pub(crate) scheme: Scheme,
    pub(crate) backends: Vec<SocketAddr>,
    pub(crate) probe: Probe,
    pub(crate) sources: Sources,
    pub(crate) client_affinity: bool,
}

impl Route {
    fn admits(&self, client: IpAddr) -> bool {
        let is_private = match client.to_canonical() {
            IpAddr::V4(ip) => ip.is_loopback() || ip.is_private() || ip.is_link_local(),
            IpAddr::V6(ip) => {
                ip.is_loopback() || ip.is_unique_local() || ip.is_unicast_link_local()
            }
        };
        self.sources.admit(client) && (is_private || self.scheme == Scheme::External)
    }
}

#[derive(Default)]
pub(crate) struct Forwarder {
    followed: Option<Arc<State>>,
    fronts: BTreeMap<(Protocol, SocketAddr), Front>,
    /// Why a listener, by ID, is not bound.
    faults: BTreeMap<String, String>,
}

struct Front {
    route: watch::Sender<Route>,
    tasks: JoinSet<()>,
}

impl Forwarder {
    pub(crate) fn faults(&self) -> &BTreeMap<String, String> {
        &self.faults
    }

    /// Opens, changes and closes sockets to match `state`, and tries failed ones again.
    pub(crate) async fn follow(&mut self, state: &Arc<State>) {
        let last = self.followed.replace(Arc::clone(state));
        if last.is_some_and(|last| Arc::ptr_eq(&last, state)) && self.faults.is_empty() {
            return;
        }
        let routes = state
            .resources
            .iter()
            .filter_map(|entry| Some((&entry.id, state.route(entry)?)));
        let routes: BTreeMap<_, _> = routes.map(|it| ((it.1.protocol, it.1.front), it)).collect();
        let closed: Vec<_> = self
            .fronts
            .extract_if(.., |key, _| !routes.contains_key(key))
            .collect();
        for (_, mut front) in closed {
            // Waiting frees the port for a replacement.
            front.tasks.shutdown().await;
        }
        self.faults.clear();
        for (key @ (protocol, address), (id, route)) in routes {
            if let Some(front) = self.fronts.get(&key) {
                front
                    .route
                    .send_if_modified(|old| std::mem::replace(old, route) != *old);
                continue;
            }
            match Front::open(route).await {
                Ok(front) => drop(self.fronts.insert(key, front)),
                Err(error) => {
                    let fault = format!(
                        "cannot listen on {protocol} {address}: {error}: {}",
                        advice(&error)
                    );
                    self.faults.insert(id.clone(), fault);
                }
            }
        }
    }
}

fn advice(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::PermissionDenied => "use a port above 1023, or grant CAP_NET_BIND_SERVICE",
        io::ErrorKind::AddrNotAvailable => "give --address-pool addresses that this machine has",
        _ => "free the port, or use another",
    }
}

impl Front {
    async fn open(route: Route) -> io::Result<Self> {
        let (protocol, address) = (route.protocol, route.front);
        let (route, routes) = watch::channel(route);
        let (passing, results) = watch::channel(None);
        let balancer = Balancer {
            route: routes.clone(),
            passing: results,
            turn: 0,
        };
        let mut tasks = JoinSet::new();
        match protocol {
            Protocol::Tcp => tasks.spawn(tcp::serve(TcpListener::bind(address).await?, balancer)),
            Protocol::Udp => tasks.spawn(udp::serve(UdpSocket::bind(address).await?, balancer)),
            Protocol::Sctp => return Err(io::ErrorKind::Unsupported.into()),
        };
        tasks.spawn(probe::keep_checking(routes, passing));
        Ok(Self { route, tasks })
    }
}

/// Chooses backends for one listener.
struct Balancer {
    route: watch::Receiver<Route>,
    /// `None` until the first round of checks has ended.
    passing: watch::Receiver<Option<Vec<SocketAddr>>>,
    turn: usize,
}

impl Balancer {
    /// The backends that pass, the one whose turn it is first. None for a client that is not admitted.
    async fn backends_for(&mut self, client: IpAddr) -> Vec<SocketAddr> {
        let passing = self.passing.wait_for(Option::is_some).await;
        let mut backends = passing
            .ok()
            .and_then(|passing| passing.clone())
            .unwrap_or_default();
        let route = self.route.borrow();
        backends.retain(|backend| route.backends.contains(backend));
        if backends.is_empty() || !route.admits(client) {
            return Vec::new();
        }
        if route.client_affinity {
            // Rendezvous hashing: a client moves only when its own backend goes.
            backends.sort_by_cached_key(|backend| {
                let mut hasher = DefaultHasher::new();
                (client, backend.ip()).hash(&mut hasher);
                hasher.finish()
            });
        } else {
            self.turn = (self.turn + 1) % backends.len();
            backends.rotate_left(self.turn);
        }
        backends
    }
}
