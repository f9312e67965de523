//! How soon a change of pods reaches the cloud, while many Services are being made under
//! throttling.

use std::time::{Duration, SystemTime};

use anyhow::ensure;
use serde_json::{Value, json};
use trimtab_simulator_kit::{Exchange, Simulator};

use super::creation::BURST;
use crate::clouds::{Aws, Cloud, Gcp, LATENCY, OPERATION_TIME};
use crate::env::{BenchEnv, NODES, SERVICES, SLICES, wait_for_rest, wait_until};
use crate::objects;
use crate::report::{Limit, Report};
use crate::scale::Scale;

/// Pods are added to these Services in turn, so each has 10 s for the cloud's operation.
const POD_SERVICES: usize = 20;
const NEW_PODS: usize = 100;
/// These then all come to one Service, as when it scales up.
const PODS_IN_A_ROW: usize = 10;
/// At this pace, the pods alone do not empty AWS's bucket for registrations.
const POD_INTERVAL: Duration = Duration::from_millis(500);
const TARGET: Duration = Duration::from_millis(100);
/// For this long after one pod's call is refused, the others may be waiting for their own bucket.
const RECOVERY: Duration = Duration::from_millis(1500);
/// A pod leaves only after a read, unless another one was found healthy a moment ago.
const LONGEST_REMOVAL: Limit = Limit::Seconds(5.0);

/// A cloud that sends traffic straight to pods.
trait PodCloud: Cloud {
    const FLAGS: &[&str];
    /// The number of load balancers among the Services with pods.
    const POD_LOAD_BALANCERS: usize;
    /// The operation that adds pods to a group.
    const ADD: &str;
    /// The operation that takes pods out of a group.
    const REMOVE: &str;
    /// How long a group takes no other call after one.
    const BUSY_TIME: Duration;

    /// Makes a plain Service one whose pods are targets.
    fn target_pods(service: &mut Value);

    /// Whether the call's request has the pod with this address.
    fn names_pod(call: &Exchange, address: &str) -> bool;
}

impl PodCloud for Aws {
    const FLAGS: &[&str] = &[];
    const POD_LOAD_BALANCERS: usize = POD_SERVICES;
    const ADD: &str = "RegisterTargets";
    const REMOVE: &str = "DeregisterTargets";
    const BUSY_TIME: Duration = Duration::ZERO;

    fn target_pods(service: &mut Value) {
        let key = "service.beta.kubernetes.io/aws-load-balancer-nlb-target-type";
        service["metadata"]["annotations"] = json!({key: "ip"});
        service["spec"]["type"] = "LoadBalancer".into();
        service["spec"]["loadBalancerClass"] = "trimtab.dev/aws".into();
        service["spec"]["ports"] = json!([{"name": "http", "port": 80}]);
    }

    fn names_pod(call: &Exchange, address: &str) -> bool {
        call.form.iter().any(|(_, value)| value == address)
    }
}

impl PodCloud for Gcp {
    const FLAGS: &[&str] = &["--manage-negs"];
    const POD_LOAD_BALANCERS: usize = 0;
    const ADD: &str = "networkEndpointGroups.attachNetworkEndpoints";
    const REMOVE: &str = "networkEndpointGroups.detachNetworkEndpoints";
    const BUSY_TIME: Duration = OPERATION_TIME;

    fn target_pods(service: &mut Value) {
        let exposed = json!({"exposed_ports": {"80": {}}}).to_string();
        service["metadata"]["annotations"] = json!({"cloud.google.com/neg": exposed});
    }

    fn names_pod(call: &Exchange, address: &str) -> bool {
        let endpoints = call.request["networkEndpoints"].as_array();
        let mut endpoints = endpoints.into_iter().flatten();
        endpoints.any(|endpoint| endpoint["ipAddress"] == address)
    }
}

pub fn on_aws(report: &mut Report, scale: Scale) -> anyhow::Result<()> {
    measure::<Aws>(report, scale)
}

pub fn on_gcp(report: &mut Report, scale: Scale) -> anyhow::Result<()> {
    measure::<Gcp>(report, scale)
}

fn measure<C: PodCloud>(report: &mut Report, scale: Scale) -> anyhow::Result<()> {
    let (env, cloud) = BenchEnv::with_cloud_logging_bodies::<C>(NODES)?;
    let controller = env.start(C::FLAGS)?;
    let mut first_pods = Vec::new();
    for number in 0..POD_SERVICES {
        let mut service = objects::plain_service(&service_name(number));
        C::target_pods(&mut service);
        first_pods.push(add_pod(&env, number));
        env.create(SERVICES, [service]);
    }
    wait_until(|| controller.metric("trimtab_objects{") as usize == POD_SERVICES)?;
    wait_until(|| controller.metric("trimtab_object_not_ready") == 0.0)?;
    wait_for_rest(&controller)?;

    C::throttle(&cloud);
    let creates = scale.of(BURST);
    env.create_load_balancers(creates);
    let mut added = Vec::new();
    for number in (POD_SERVICES..).take(scale.of(NEW_PODS)) {
        std::thread::sleep(POD_INTERVAL);
        added.push(add_pod(&env, number));
    }
    let mut in_a_row = Vec::new();
    for number in (0..PODS_IN_A_ROW).map(|turn| POD_SERVICES * (turn + 1) + NEW_PODS) {
        std::thread::sleep(POD_INTERVAL);
        in_a_row.push(add_pod(&env, number));
    }
    let mut removed = Vec::new();
    for pod in first_pods.into_iter().rev().take(scale.of(POD_SERVICES)) {
        std::thread::sleep(POD_INTERVAL);
        env.cluster.kube.delete(&pod.slice);
        let since = SystemTime::now();
        removed.push(PodChange { since, ..pod });
    }
    let ready = controller.metric(r#"trimtab_services{reason="UpToDate"}"#) as usize;
    ensure!(
        ready < C::POD_LOAD_BALANCERS + creates,
        "the creates ended before the pods did"
    );
    ensure!(C::throttled_calls(&cloud) > 0, "no call was throttled");

    let additions = await_calls(&cloud, C::ADD, &added)?;
    report_additions(report, &additions, creates);
    let in_a_row = await_calls(&cloud, C::ADD, &in_a_row)?;
    let delays = sorted(in_a_row.iter().map(Calls::until_sent));
    let median = percentile(&delays, 50);
    let what = format!("{PODS_IN_A_ROW} new pods of one Service: median {median:.0?}, longest");
    let longest = percentile(&delays, 100).as_secs_f64();
    let limit = C::BUSY_TIME + TARGET;
    report.add(&what, longest, Limit::Seconds(limit.as_secs_f64()));

    let removals = await_calls(&cloud, C::REMOVE, &removed)?;
    let delays = sorted(removals.iter().map(Calls::until_sent));
    let median = percentile(&delays, 50);
    let what = format!("pod that goes to cloud call: median {median:.0?}, longest");
    let longest = percentile(&delays, 100).as_secs_f64();
    report.add(&what, longest, LONGEST_REMOVAL);
    Ok(())
}

fn report_additions(report: &mut Report, additions: &[Calls], creates: usize) {
    let refusals = Vec::from_iter(additions.iter().flat_map(|calls| calls.refused.clone()));
    let has_open_bucket = |calls: &&Calls| {
        let due = calls.first.min(calls.since + TARGET);
        let mut earlier = refusals.iter().filter(|at| **at < due);
        earlier.all(|at| *at + RECOVERY < calls.since)
    };
    let with_open_bucket = additions.iter().filter(has_open_bucket);
    let delays = sorted(with_open_bucket.map(Calls::until_sent));
    let left_out = 100.0 * (1.0 - delays.len() as f64 / additions.len() as f64);
    let what = "new pods that wait for their own bucket";
    report.add(what, left_out, Limit::Percent(25.0));
    let median = percentile(&delays, 50);
    let what = format!("new pod to cloud call beside {creates} creates: median {median:.0?}, p99");
    let milliseconds = percentile(&delays, 99).as_secs_f64() * 1000.0;
    report.add(&what, milliseconds, Limit::Milliseconds(100.0));

    // Calls that went at once only to be refused would meet the limit above, and help nobody.
    let delays = sorted(additions.iter().map(Calls::until_accepted));
    let refused = refusals.len();
    let what = format!("the same until accepted, with {refused} refusals: p75");
    let milliseconds = percentile(&delays, 75).as_secs_f64() * 1000.0;
    report.add(&what, milliseconds, Limit::Milliseconds(100.0));
}

fn sorted(delays: impl Iterator<Item = Duration>) -> Vec<Duration> {
    let mut delays = Vec::from_iter(delays);
    delays.sort();
    delays
}

fn percentile(sorted: &[Duration], percent: usize) -> Duration {
    sorted[(sorted.len() * percent).div_ceil(100) - 1]
}

fn service_name(pod_number: usize) -> String {
    format!("pods-{}", pod_number % POD_SERVICES)
}

struct PodChange {
    address: String,
    /// The path of the slice that has only this pod.
    slice: String,
    /// When the API server confirmed the change.
    since: SystemTime,
}

fn add_pod(env: &BenchEnv, number: usize) -> PodChange {
    let nodes = usize::from(NODES);
    let node = (number % nodes + 1) as u16;
    let host = (number / nodes + 1) as u8;
    let name = format!("pod-{number}");
    let mut slice =
        objects::endpoint_slice(&service_name(number), &[objects::endpoint(node, host)]);
    slice["metadata"]["name"] = name.as_str().into();
    env.cluster.kube.create(SLICES, &slice);
    PodChange {
        slice: format!("{SLICES}/{name}"),
        address: objects::pod_address(node, host).to_string(),
        since: SystemTime::now(),
    }
}

/// When the calls for one change of a pod were sent.
struct Calls {
    since: SystemTime,
    first: SystemTime,
    refused: Vec<SystemTime>,
    accepted: SystemTime,
}

impl Calls {
    /// Returns `None` until a call has been accepted.
    fn of<C: PodCloud>(pod: &PodChange, all: &[Exchange]) -> Option<Self> {
        let for_pod = all.iter().filter(|call| C::names_pod(call, &pod.address));
        let (accepted, refused): (Vec<_>, Vec<_>) = for_pod.partition(|call| call.status == 200);
        let sent = |call: &&Exchange| call.arrived - LATENCY;
        Some(Self {
            since: pod.since,
            first: accepted.iter().chain(&refused).map(sent).min()?,
            refused: refused.iter().map(sent).collect(),
            accepted: accepted.iter().map(sent).min()?,
        })
    }

    fn until_sent(&self) -> Duration {
        time_between(self.since, self.first)
    }

    fn until_accepted(&self) -> Duration {
        time_between(self.since, self.accepted)
    }
}

/// The controller's watch can be quicker than the API server's reply, which counts as no time.
fn time_between(start: SystemTime, end: SystemTime) -> Duration {
    end.duration_since(start).unwrap_or_default()
}

/// Waits until the cloud has accepted a call of this operation for each pod.
fn await_calls<C: PodCloud>(
    cloud: &Simulator<C>,
    operation: &str,
    pods: &[PodChange],
) -> anyhow::Result<Vec<Calls>> {
    let mut known = 0;
    let mut all = Vec::new();
    let mut of_pods = Vec::new();
    wait_until(|| {
        let mut new_calls = cloud.calls_after(known);
        known += new_calls.len();
        new_calls.retain(|call| call.operation == operation);
        all.extend(new_calls);
        of_pods = Vec::from_iter(pods.iter().filter_map(|pod| Calls::of::<C>(pod, &all)));
        of_pods.len() == pods.len()
    })?;
    Ok(of_pods)
}
