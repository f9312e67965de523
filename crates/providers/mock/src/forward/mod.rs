//! The data plane: one socket for each listener in the state.

mod balancer;
mod descriptors;
mod probe;
mod route;
mod tcp;
mod udp;

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::net::{TcpListener, UdpSocket};
use tokio::sync::watch;
use tokio::task::JoinSet;
use trimtab_core::Protocol;

use self::balancer::Checker;
use self::descriptors::{Budget, Share};
pub(crate) use self::probe::{LISTENERS_AT_ONCE, Probe, Verdict};
pub(crate) use self::route::Route;
use crate::state::State;

pub(crate) struct Forwarder {
    followed: Option<Arc<State>>,
    sockets: BTreeMap<(Protocol, SocketAddr), Socket>,
    bind_errors: BTreeMap<String, String>,
    budget: Budget,
}

/// A bound port, with the tasks that serve it.
struct Socket {
    route: watch::Sender<Route>,
    tasks: JoinSet<()>,
}

impl Forwarder {
    pub(crate) fn new() -> Self {
        Self {
            followed: None,
            sockets: BTreeMap::new(),
            bind_errors: BTreeMap::new(),
            budget: Budget::of_this_process(),
        }
    }

    /// For each listener that is not bound, by its ID, the reason.
    pub(crate) fn bind_errors(&self) -> &BTreeMap<String, String> {
        &self.bind_errors
    }

    /// Opens, changes and closes sockets to match `state`, and tries failed ones again.
    pub(crate) async fn follow(&mut self, state: &Arc<State>) {
        // The caller may be dropped halfway, so a state counts as followed only at the end.
        let last = self.followed.take();
        let is_same = last.is_some_and(|last| Arc::ptr_eq(&last, state));
        if !is_same || !self.bind_errors.is_empty() {
            self.set_sockets(state).await;
        }
        self.followed = Some(Arc::clone(state));
    }

    async fn set_sockets(&mut self, state: &State) {
        let mut routes = BTreeMap::new();
        for entry in state.entries() {
            if let Some(route) = Route::of(state, entry) {
                routes.insert((route.protocol, route.address), (&entry.id, route));
            }
        }

        let unwanted = self
            .sockets
            .extract_if(.., |key, _| !routes.contains_key(key));
        for (_, mut socket) in Vec::from_iter(unwanted) {
            // Waiting for the tasks frees the port for a successor.
            socket.tasks.shutdown().await;
        }

        self.bind_errors.clear();
        for (key, (id, route)) in routes {
            if let Some(socket) = self.sockets.get(&key) {
                socket.set_route(route);
                continue;
            }
            match Socket::open(&route, self.budget.share()).await {
                Ok(socket) => {
                    self.sockets.insert(key, socket);
                }
                Err(error) => {
                    self.bind_errors.insert(id.clone(), explain(&route, &error));
                }
            }
        }
    }
}

fn explain(route: &Route, error: &io::Error) -> String {
    let advice = match error.kind() {
        io::ErrorKind::PermissionDenied => "use a port above 1023, or grant CAP_NET_BIND_SERVICE",
        io::ErrorKind::AddrNotAvailable => "give --address-pool addresses that this machine has",
        _ => "free the port, or use another",
    };
    format!(
        "cannot listen on {} {}: {error}: {advice}",
        route.protocol, route.address
    )
}

impl Socket {
    async fn open(route: &Route, share: Share) -> io::Result<Self> {
        let routes = watch::Sender::new(route.clone());
        let checker = Checker::new(routes.subscribe());
        let mut tasks = JoinSet::new();
        match route.protocol {
            Protocol::Tcp => {
                let listener = TcpListener::bind(route.address).await?;
                tasks.spawn(tcp::serve(listener, checker.balancer(), share));
            }
            Protocol::Udp => {
                let socket = UdpSocket::bind(route.address).await?;
                tasks.spawn(udp::serve(socket, checker.balancer(), share));
            }
            Protocol::Sctp => return Err(io::ErrorKind::Unsupported.into()),
        }
        tasks.spawn(checker.run());
        Ok(Self {
            route: routes,
            tasks,
        })
    }

    fn set_route(&self, route: Route) {
        if *self.route.borrow() != route {
            self.route.send_replace(route);
        }
    }
}
