//! Opens the readiness gates of pods once every group that should hold them finds them healthy.
//!
//! One pod can be behind several Services and reconcilers, so no single worker can decide. The
//! keeper asks the workers of the Services that select a waiting pod for fresh evidence.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::Patch;
use serde_json::json;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::reconciler::GateRules;
use super::triggers::{Message, Trigger, Triggers};
use crate::k8s::client::{KubeError, Subresource};
use crate::k8s::cluster::Cluster;
use crate::k8s::condition::{ConditionStatus, condition};
use crate::k8s::endpoints::PodTarget;
use crate::k8s::pod::{ClosedGate, GatedPod};
use crate::k8s::service::Service;
use crate::model::annotation::common::PREFIX;
use crate::model::health::BackendGroup;
use crate::model::identity::ObjectName;
use crate::model::network::IpFamily;

/// The gate that waits for every target group and endpoint group of trimtab's.
pub const IN_LOAD_BALANCER: &str = "trimtab.dev/in-load-balancer";
/// How often the cloud is asked while a pod waits, since a health check sends no event.
const POLL: Duration = Duration::from_secs(2);
/// Longer than any cloud takes to register a pod and find it healthy.
const LONGEST_HOLD_FROM_OUTSIDE: Duration = Duration::from_mins(10);

/// What a served Service sends its traffic to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Backends {
    Nodes,
    Pods,
}

type BackendsOf = Box<dyn Fn(&ObjectName) -> Option<Backends> + Send + Sync>;
/// Whether one of this controller's reconcilers serves a Service.
pub(super) type IsServed = Box<dyn Fn(&ObjectName) -> bool + Send + Sync>;
type HasGate = Box<dyn Fn(&ObjectName, &str) -> bool + Send + Sync>;

/// A reconciler whose backends can be pods.
pub(super) struct GateSource {
    pub(super) name: &'static str,
    pub(super) rules: &'static GateRules,
    pub(super) triggers: Triggers,
    /// Returns `None` for a Service that the reconciler does not serve.
    pub(super) backends: BackendsOf,
    /// Whether a gate of the reconciler's own waits for a Service.
    pub(super) has_gate: HasGate,
}

/// What one reconcile has seen of a Service's groups.
pub(super) struct Evidence {
    /// When the read began.
    pub(super) as_of: Instant,
    pub(super) groups: Vec<BackendGroup>,
    /// False while groups may still be on their way.
    pub(super) has_all_groups: bool,
}

/// A Service under one reconciler, which is known by its name.
type Witness = (&'static str, ObjectName);

/// The evidence for the Services that pods wait for. No other evidence is kept.
#[derive(Default)]
pub(super) struct Gates {
    evidence: Mutex<BTreeMap<Witness, Option<Arc<Evidence>>>>,
    changed: Arc<Notify>,
}

/// What is to become of one closed gate.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Decision {
    /// With this reason.
    Open(&'static str),
    /// For this.
    Wait(String),
}

/// How a pod stands in the groups of one Service.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    /// No group needs it, or nothing checks those that hold it.
    Unchecked,
    Healthy,
    Waiting(String),
}

impl Gates {
    pub(super) fn report(&self, source: &'static str, service: &ObjectName, evidence: Evidence) {
        if let Some(awaited) = self.lock().get_mut(&(source, service.clone())) {
            *awaited = Some(Arc::new(evidence));
            self.changed.notify_one();
        }
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<Witness, Option<Arc<Evidence>>>> {
        self.evidence.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs until it is dropped.
    pub(super) async fn run(
        &self,
        cluster: &Cluster,
        sources: &[GateSource],
        servers: &[IsServed],
    ) {
        let on_pod = Arc::clone(&self.changed);
        cluster.caches.pods.subscribe(move |_| on_pod.notify_one());

        let mut first_seen: HashMap<String, Instant> = HashMap::new();
        let mut next_poll = Instant::now();
        loop {
            let pods = cluster.caches.pods.all();
            first_seen = pods
                .iter()
                .map(|pod| {
                    let seen = first_seen.get(&pod.uid).copied();
                    (pod.uid.clone(), seen.unwrap_or_else(Instant::now))
                })
                .collect();

            let mut round = Round {
                cluster,
                sources,
                servers,
                services: cluster.caches.services.all(),
                known: self.lock().clone(),
                awaited: BTreeMap::new(),
            };
            let mut writes = Vec::new();
            for pod in &pods {
                let seen = first_seen
                    .get(&pod.uid)
                    .copied()
                    .unwrap_or_else(Instant::now);
                for gate in &pod.closed_gates {
                    let decision = round.decide(pod, gate, seen);
                    writes
                        .extend(decision.map(|decision| write_gate(cluster, pod, gate, decision)));
                }
            }

            let is_poll_due = Instant::now() >= next_poll;
            if is_poll_due {
                next_poll = Instant::now() + POLL;
            }
            self.ask_for_evidence(round.awaited, is_poll_due);
            join_all(writes).await;

            tokio::select! {
                () = self.changed.notified() => {}
                () = sleep_until(next_poll), if !pods.is_empty() => {}
            }
        }
    }

    fn ask_for_evidence(&self, awaited: BTreeMap<Witness, &Triggers>, is_poll_due: bool) {
        let mut evidence = self.lock();
        evidence.retain(|witness, _| awaited.contains_key(witness));
        for (witness, triggers) in awaited {
            let is_new = !evidence.contains_key(&witness);
            if is_new || is_poll_due {
                triggers.send(Message::Wake(witness.1.clone(), Trigger::Poll));
            }
            evidence.entry(witness).or_default();
        }
    }
}

/// One look at all waiting pods.
struct Round<'a> {
    cluster: &'a Cluster,
    sources: &'a [GateSource],
    servers: &'a [IsServed],
    services: Vec<Arc<Service>>,
    known: BTreeMap<Witness, Option<Arc<Evidence>>>,
    /// The Services whose evidence some pod waits for.
    awaited: BTreeMap<Witness, &'a Triggers>,
}

impl Round<'_> {
    /// Whether another of trimtab's controllers serves a Service that selects the pod.
    ///
    /// That one knows its groups, so it is the one to open the gate.
    fn is_behind_another_controller(&self, pod: &GatedPod) -> bool {
        self.services.iter().any(|service| {
            service.name().namespace == pod.name.namespace
                && service.spec.selector.selects(&pod.labels)
                && service
                    .metadata
                    .finalizers
                    .iter()
                    .any(|name| name.starts_with(PREFIX))
                && !self.servers.iter().any(|serves| serves(service.name()))
        })
    }

    /// Returns `None` for a gate that is not trimtab's to open.
    fn decide(
        &mut self,
        pod: &GatedPod,
        gate: &ClosedGate,
        first_seen: Instant,
    ) -> Option<Decision> {
        let is_generic = gate.name == IN_LOAD_BALANCER;
        let mut rules = None;

        let mut standing = Standing::Unchecked;
        for source in self.sources {
            for service in self.services.clone() {
                let name = service.name();
                if !is_generic && !(source.has_gate)(name, &gate.name) {
                    continue;
                }
                // Only a Service without a selector can have pods of another namespace.
                if name.namespace != pod.name.namespace && !service.spec.selector.is_empty() {
                    continue;
                }
                let mut targets = self.cluster.caches.endpoints(name).targets;
                targets.retain(|target| target.pod.as_ref() == Some(&pod.name));
                if targets.is_empty() && !service.spec.selector.selects(&pod.labels) {
                    continue;
                }
                let listed_as = targets.iter().map(|target| target.ip);
                if name.namespace != pod.name.namespace && !may_be_held_from_outside(pod, listed_as)
                {
                    continue;
                }
                let Some(backends) = (source.backends)(name) else {
                    continue;
                };
                rules = Some(source.rules);
                if backends == Backends::Pods {
                    let witness = (source.name, name.clone());
                    // An older read may show an earlier pod that had the same address.
                    let evidence = self.known.get(&witness).cloned().flatten();
                    let evidence = evidence.filter(|evidence| evidence.as_of >= first_seen);
                    standing =
                        standing.max(standing_in(&service, pod, &targets, evidence.as_deref()));
                    self.awaited.insert(witness, &source.triggers);
                }
            }
        }

        if is_generic && rules.is_none() && self.is_behind_another_controller(pod) {
            return None;
        }
        if is_generic {
            return Some(match standing {
                Standing::Unchecked => Decision::Open("NothingToWaitFor"),
                Standing::Healthy => Decision::Open("Healthy"),
                Standing::Waiting(what) => Decision::Wait(what),
            });
        }
        let rules = rules?;
        Some(match standing {
            Standing::Unchecked => Decision::Open(rules.unchecked_reason),
            Standing::Healthy => Decision::Open(rules.healthy_reason),
            Standing::Waiting(what) => match rules.timeout {
                Some((patience, reason)) if is_older_than(pod, patience) => Decision::Open(reason),
                _ => Decision::Wait(what),
            },
        })
    }
}

/// Whoever may write an EndpointSlice can name any pod in it. So a Service of another namespace
/// holds a pod back only under the pod's own address, and not for ever.
fn may_be_held_from_outside(pod: &GatedPod, mut listed_as: impl Iterator<Item = IpAddr>) -> bool {
    // The cache of pods may not show the address yet.
    let may_be_it = listed_as.any(|ip| pod.ips.is_empty() || pod.ips.contains(&ip));
    may_be_it && !is_older_than(pod, LONGEST_HOLD_FROM_OUTSIDE)
}

fn is_older_than(pod: &GatedPod, age: Duration) -> bool {
    let deadline = pod
        .created
        .and_then(|created| created.checked_add(age).ok());
    deadline.is_some_and(|deadline| deadline < Timestamp::now())
}

/// `targets` are the pod's entries in the Service's slices.
fn standing_in(
    service: &Service,
    pod: &GatedPod,
    targets: &[PodTarget],
    evidence: Option<&Evidence>,
) -> Standing {
    // A Gateway's Service can be in another namespace, whose names the pod's users must not learn.
    let name = if service.name().namespace == pod.name.namespace {
        format!("the Service {}", service.name().name)
    } else {
        "a Gateway".to_owned()
    };
    let mut needed_ips = pod
        .ips
        .iter()
        .filter(|ip| service.spec.families.contains(&IpFamily::of(**ip)));
    if targets.is_empty() || needed_ips.any(|ip| targets.iter().all(|target| target.ip != *ip)) {
        return Standing::Waiting(format!("waiting to be an endpoint of {name}"));
    }
    let Some(evidence) = evidence.filter(|evidence| evidence.has_all_groups) else {
        return Standing::Waiting(format!("waiting for the load balancer of {name}"));
    };

    let mut standing = Standing::Unchecked;
    for group in &evidence.groups {
        let Some(pods) = group.pods else { continue };
        let port = pods.port;
        let ports = service.ports().iter().filter(|known| known.number == port);
        let has_port = |target: &&PodTarget| {
            let mut ports = ports.clone();
            ports.any(|port| target.port(service.port_name(port)).is_some())
        };
        let mut in_family = targets
            .iter()
            .filter(|target| IpFamily::of(target.ip) == pods.family);
        let Some(target) = in_family.find(has_port) else {
            continue;
        };

        let mut members = group
            .backends
            .iter()
            .filter(|backend| backend.pod_ip == Some(target.ip))
            .peekable();
        standing = standing.max(if members.peek().is_none() {
            Standing::Waiting(format!(
                "waiting to be registered for port {port} of {name}"
            ))
        } else if !pods.is_checked {
            Standing::Unchecked
        } else if members.all(|backend| backend.healthy == Some(true)) {
            Standing::Healthy
        } else {
            Standing::Waiting(format!(
                "waiting to pass the health check for port {port} of {name}"
            ))
        });
    }
    standing
}

/// A pod that has gone, or has been replaced under its name, is passed over.
async fn write_gate(cluster: &Cluster, pod: &GatedPod, gate: &ClosedGate, decision: Decision) {
    let condition = match decision {
        Decision::Open(reason) => condition(&gate.name, ConditionStatus::True, reason, ""),
        Decision::Wait(what) if what == gate.message => return,
        Decision::Wait(what) => condition(&gate.name, ConditionStatus::False, "Waiting", &what),
    };
    let patch = json!({"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}});
    let patch = Patch::Strategic(patch);
    match cluster
        .client
        .patch::<Pod>(&pod.name, Subresource::Status, &patch)
        .await
    {
        Ok(patched) => {
            // The next round must not write the same again while the watch catches up.
            let pods = &cluster.caches.pods;
            if pods.get(&pod.name).is_some_and(|known| *known == *pod) {
                pods.put(&pod.name, pods.trim(patched).map(Arc::new));
            }
        }
        Err(KubeError::Gone | KubeError::Stale) => {}
        Err(error) => tracing::warn!(pod = %pod.name, "cannot write the readiness gate: {error}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::labels::Labels;

    #[test]
    fn another_namespace_holds_a_pod_only_by_its_address_and_not_for_ever() {
        let own = IpAddr::from([10, 0, 0, 1]);
        let is_held = |minutes, listed_as| {
            let pod = GatedPod {
                name: ObjectName::new("shop", "web-0"),
                uid: "uid".to_owned(),
                labels: Labels::default(),
                ips: vec![own],
                created: Some(Timestamp::now() - Duration::from_mins(minutes)),
                are_containers_ready: true,
                closed_gates: Vec::new(),
            };
            may_be_held_from_outside(&pod, [listed_as].into_iter())
        };
        assert!(is_held(9, own));
        assert!(!is_held(11, own));
        assert!(!is_held(0, IpAddr::from([10, 0, 0, 2])));
    }
}
