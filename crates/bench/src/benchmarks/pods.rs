//! How soon a new pod is sent to the cloud, while many Services are being made under throttling.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use trimtab_simulator_kit::Exchange;

use super::creation::BURST;
use crate::clouds::{Aws, Cloud, Gcp, LATENCY};
use crate::env::{BenchEnv, NODES, SERVICES, SLICES, wait_for_rest, wait_until};
use crate::objects;
use crate::report::{Limit, Report};
use crate::scale::Scale;

/// Pods are added to these Services in turn, so each has 10 s for the cloud's operation.
const POD_SERVICES: usize = 20;
const NEW_PODS: usize = 100;
/// At this pace, the pods alone do not empty AWS's bucket for registrations.
const POD_INTERVAL: Duration = Duration::from_millis(500);

/// A cloud that sends traffic straight to pods.
trait PodCloud: Cloud {
    const FLAGS: &[&str];

    /// Makes a plain Service one whose pods are targets.
    fn target_pods(service: &mut Value);

    /// Whether the call adds the pod with this address to a group.
    fn adds_pod(call: &Exchange, address: &str) -> bool;
}

impl PodCloud for Aws {
    const FLAGS: &[&str] = &[];

    fn target_pods(service: &mut Value) {
        let key = "service.beta.kubernetes.io/aws-load-balancer-nlb-target-type";
        service["metadata"]["annotations"] = json!({key: "ip"});
        service["spec"]["type"] = "LoadBalancer".into();
        service["spec"]["loadBalancerClass"] = "trimtab.dev/aws".into();
        service["spec"]["ports"] = json!([{"name": "http", "port": 80}]);
    }

    fn adds_pod(call: &Exchange, address: &str) -> bool {
        call.operation == "RegisterTargets" && call.form.iter().any(|(_, value)| value == address)
    }
}

impl PodCloud for Gcp {
    const FLAGS: &[&str] = &["--manage-negs"];

    fn target_pods(service: &mut Value) {
        let exposed = json!({"exposed_ports": {"80": {}}}).to_string();
        service["metadata"]["annotations"] = json!({"cloud.google.com/neg": exposed});
    }

    fn adds_pod(call: &Exchange, address: &str) -> bool {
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
    for number in 0..POD_SERVICES {
        let mut service = objects::plain_service(&service_name(number));
        C::target_pods(&mut service);
        add_pod(&env, number);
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

    let mut delays = Vec::new();
    wait_until(|| {
        let calls = cloud.calls();
        let known = added.iter().filter_map(|pod| delay::<C>(pod, &calls));
        delays = known.collect();
        delays.len() == added.len()
    })?;
    delays.sort();
    let percentile = |percent: usize| delays[(delays.len() * percent).div_ceil(100) - 1];
    let median = percentile(50);
    let what = format!("pod to cloud call beside {creates} creates: median {median:.0?}, p99");
    let milliseconds = percentile(99).as_secs_f64() * 1000.0;
    report.add(&what, milliseconds, Limit::Milliseconds(100.0));
    Ok(())
}

fn service_name(pod_number: usize) -> String {
    format!("pods-{}", pod_number % POD_SERVICES)
}

struct NewPod {
    address: String,
    /// When the API server confirmed the slice that has it.
    since: SystemTime,
}

fn add_pod(env: &BenchEnv, number: usize) -> NewPod {
    let nodes = usize::from(NODES);
    let node = (number % nodes + 1) as u16;
    let host = (number / nodes + 1) as u8;
    let slice = objects::endpoint_slice(&service_name(number), &[objects::endpoint(node, host)]);
    env.cluster.kube.create(SLICES, &slice);
    NewPod {
        address: objects::pod_address(node, host).to_string(),
        since: SystemTime::now(),
    }
}

/// Returns the time until the first call for the pod was sent, if there has been one.
///
/// A call that is throttled counts, since its further wait is for its own bucket.
fn delay<C: PodCloud>(pod: &NewPod, calls: &[Exchange]) -> Option<Duration> {
    let for_pod = calls.iter().filter(|call| C::adds_pod(call, &pod.address));
    let sent = for_pod.map(|call| call.arrived).min()? - LATENCY;
    Some(sent.duration_since(pod.since).unwrap_or_default())
}
