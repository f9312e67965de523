//! Keeps checking one listener's backends, and chooses among them.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::probe::{Probe, Verdict};
use super::route::Route;

/// The pause between two rounds of checks.
const INTERVAL: Duration = Duration::from_secs(1);
/// The first pause after a route has changed, which then doubles.
///
/// kube-proxy is applying the same change just then, so the first verdicts are soon out of date.
const FIRST_INTERVAL: Duration = Duration::from_millis(25);

/// How long a Node whose kube-proxy has just begun to pass is the second choice.
///
/// kube-proxy says that it is healthy from its start, before it has set up any port.
const WARM_UP: Duration = Duration::from_secs(5);
/// 2^64 divided by the golden ratio. Steps of this size spread evenly over the range of `u64`.
const GOLDEN_STEP: u64 = 0x9E37_79B9_7F4A_7C15;

/// A route, and the latest verdicts on its backends.
#[derive(Debug)]
struct Checked {
    route: Route,
    verdicts: BTreeMap<SocketAddr, Verdict>,
    /// When the warm-up of each backend ends.
    warm_at: BTreeMap<SocketAddr, Instant>,
    /// What passes in the very first round has probably been up for long.
    has_had_a_round: bool,
}

impl Checked {
    fn set_route(&mut self, route: Route) {
        if route.probe == self.route.probe {
            self.verdicts
                .retain(|backend, _| route.backends.contains(backend));
        } else {
            self.verdicts.clear();
        }
        self.route = route;
    }

    /// Whether no verdict that is still to come could be better than the best one so far.
    fn is_conclusive(&self) -> bool {
        let mut verdicts = self.verdicts.values();
        let mut backends = self.route.backends.iter();
        verdicts.any(|verdict| *verdict == Verdict::Passing)
            || backends.all(|backend| self.verdicts.contains_key(backend))
    }

    /// Returns whether the verdict is new.
    fn record(&mut self, backend: SocketAddr, verdict: Verdict) -> bool {
        let is_new = self.verdicts.insert(backend, verdict) != Some(verdict);
        let has_come_up = is_new && verdict == Verdict::Passing && self.has_had_a_round;
        if has_come_up && self.route.probe == Probe::KubeProxy {
            let now = Instant::now();
            self.warm_at.retain(|_, time| *time > now);
            self.warm_at.insert(backend, now + WARM_UP);
        }
        is_new
    }

    /// The better backends have the lower ranks. Of those that warm up, the first to begin is best.
    fn rank(&self, backend: &SocketAddr, now: Instant) -> (Verdict, Option<Instant>) {
        let verdict = self.verdicts.get(backend).copied();
        let warm_at = self
            .warm_at
            .get(backend)
            .copied()
            .filter(|time| *time > now);
        (verdict.unwrap_or(Verdict::Unreachable), warm_at)
    }
}

/// Runs the health checks of one listener.
pub(super) struct Checker {
    routes: watch::Receiver<Route>,
    checked: watch::Sender<Checked>,
}

impl Checker {
    pub(super) fn new(routes: watch::Receiver<Route>) -> Self {
        let checked = watch::Sender::new(Checked {
            route: routes.borrow().clone(),
            verdicts: BTreeMap::new(),
            warm_at: BTreeMap::new(),
            has_had_a_round: false,
        });
        Self { routes, checked }
    }

    pub(super) fn balancer(&self) -> Balancer {
        Balancer {
            checked: self.checked.subscribe(),
            turn: 0,
            point: 0,
        }
    }

    pub(super) async fn run(mut self) {
        loop {
            let route = self.routes.borrow_and_update().clone();
            self.checked
                .send_modify(|checked| checked.set_route(route.clone()));
            tokio::select! {
                () = keep_checking(&route, &self.checked) => {}
                changed = self.routes.changed() => {
                    if changed.is_err() {
                        return;
                    }
                }
            }
        }
    }
}

async fn keep_checking(route: &Route, checked: &watch::Sender<Checked>) {
    let mut interval = FIRST_INTERVAL;
    loop {
        // Each verdict counts at once, so that a silent backend holds up no other.
        let mut verdicts = pin!(route.probe.check_all(route.backends.clone()));
        while let Some((backend, verdict)) = verdicts.next().await {
            checked.send_if_modified(|checked| checked.record(backend, verdict));
        }
        checked.send_modify(|checked| checked.has_had_a_round = true);
        sleep(interval).await;
        interval = INTERVAL.min(interval * 2);
    }
}

/// The backends for one client, in the order in which to try them.
#[derive(Debug, Default)]
pub(super) struct Choice {
    /// Those with the best verdict. If none passes its check, these are still the best bet.
    pub(super) best: Vec<SocketAddr>,
    /// All others, since a verdict can be out of date.
    pub(super) fallbacks: Vec<SocketAddr>,
}

/// Chooses backends for one listener.
pub(super) struct Balancer {
    checked: watch::Receiver<Checked>,
    turn: usize,
    /// Decides the target of the next client.
    point: u64,
}

impl Balancer {
    /// Picks a target by weight, unless the client is on one already, and then orders its backends.
    ///
    /// A client that is not admitted gets no backend.
    pub(super) async fn choose(&mut self, client: IpAddr, current_port: Option<u16>) -> Choice {
        let Ok(checked) = self.checked.wait_for(Checked::is_conclusive).await else {
            return Choice::default();
        };
        let route = &checked.route;
        let port = match current_port {
            Some(port) if route.has_target(port) => Some(port),
            _ if route.client_affinity => route.target_at(hash_of(client)),
            _ => {
                self.point = self.point.wrapping_add(GOLDEN_STEP);
                route.target_at(self.point)
            }
        };
        let mut best = route.backends.clone();
        best.retain(|backend| Some(backend.port()) == port);
        if best.is_empty() || !route.admits(client) {
            return Choice::default();
        }
        let now = Instant::now();
        best.sort_by_key(|backend| checked.rank(backend, now));
        let best_rank = checked.rank(&best[0], now);
        let count = best.partition_point(|backend| checked.rank(backend, now) == best_rank);
        let fallbacks = best.split_off(count);

        if route.client_affinity {
            // This is rendezvous hashing, so a client moves only when its own backend goes.
            best.sort_by_cached_key(|backend| hash_of((client, backend.ip())));
        } else {
            self.turn = (self.turn + 1) % count;
            best.rotate_left(self.turn);
        }
        Choice { best, fallbacks }
    }
}

fn hash_of(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
