//! Reports the health of backends. It checks them itself, since a command forwards no traffic.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use futures::{StreamExt, stream};
use trimtab_core::{Backend, BackendGroup, Health, HealthSummary, Key, Resource};

use crate::forward::{LISTENERS_AT_ONCE, Probe, Route, Verdict};
use crate::resource::Item;
use crate::state::State;

/// One listener, and what its checks say.
struct Checked {
    listener: Key,
    route: Route,
    verdicts: BTreeMap<SocketAddr, Verdict>,
}

pub(crate) async fn check(state: &State, resources: &[&Item]) -> Health {
    let checks = resources.iter().filter_map(|item| {
        let route = Route::of(state, state.get(item.id())?)?;
        Some(Checked::now(item.key(), route.without_idle_targets()))
    });
    let checks = stream::iter(Vec::from_iter(checks)).buffered(LISTENERS_AT_ONCE);
    let listeners: Vec<Checked> = checks.collect().await;
    let causes: BTreeSet<String> = listeners.iter().filter_map(Checked::failure).collect();
    let summary = if causes.is_empty() {
        HealthSummary::Passing
    } else {
        HealthSummary::Failing(Vec::from_iter(causes).join("; "))
    };
    Health {
        summary,
        groups: listeners.iter().map(Checked::group).collect(),
    }
}

impl Checked {
    async fn now(listener: Key, route: Route) -> Self {
        let verdicts = route.probe.check_all(route.backends.clone());
        Self {
            listener,
            verdicts: verdicts.collect().await,
            route,
        }
    }

    fn best_verdict(&self) -> Option<Verdict> {
        self.verdicts.values().min().copied()
    }

    /// Whether the check says nothing, as in a cluster that has no kube-proxy to ask.
    fn is_inconclusive(&self) -> bool {
        match self.route.probe {
            Probe::None => true,
            Probe::KubeProxy => self.best_verdict() == Some(Verdict::Refused),
            Probe::Connect | Probe::Http(_) => false,
        }
    }

    fn group(&self) -> BackendGroup {
        let has_results = !self.is_inconclusive();
        let backends = self.verdicts.iter().map(|(address, verdict)| Backend {
            name: address.to_string(),
            healthy: has_results.then_some(*verdict == Verdict::Passing),
            pod_ip: None,
        });
        BackendGroup {
            resource: self.listener.clone(),
            backends: backends.collect(),
            pods: None,
        }
    }

    /// Why no backend passes, if none does.
    fn failure(&self) -> Option<String> {
        let Route {
            protocol, address, ..
        } = &self.route;
        let cause = match (self.route.backends.first(), self.route.probe) {
            (None, _) => "its pool is empty".to_owned(),
            _ if self.best_verdict() == Some(Verdict::Passing) || self.is_inconclusive() => {
                return None;
            }
            (_, Probe::Http(port)) => {
                format!("no Node answers 200 on port {port}, so probably none has a ready pod")
            }
            (_, Probe::KubeProxy) => {
                "no Node has a healthy kube-proxy that this machine reaches".to_owned()
            }
            (Some(backend), Probe::Connect | Probe::None) => format!(
                "no Node accepts connections on port {}: \
                 check the pods, and that this machine reaches the Nodes",
                backend.port()
            ),
        };
        Some(format!("{protocol}/{}: {cause}", address.port()))
    }
}
