//! What is measured, and its limits.

use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use serde_json::json;
use trimtab_simulator_exoscale::Account;
use trimtab_simulator_gcp::{Project, instance_name};
use trimtab_simulator_kit::{Exchange, Weather};
use trimtab_testkit::Controller;

use crate::clouds::{Cloud, OPERATION_TIME};
use crate::env::{self, BenchEnv, LATENCY, SERVICES, reconciles, wait_until};
use crate::objects::{self, LARGE_CLUSTER_NODES};
use crate::report::{Limit, Report};
use crate::usage;

const NODES: u16 = 50;
const BURST: usize = 200;
const MANY: usize = 1000;
const OTHER_SERVICES: u32 = 5000;
const THROTTLED_RATE: usize = 20;
const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";

pub fn size<C: Cloud>(report: &mut Report) -> anyhow::Result<()> {
    let megabytes = env::binary::<C>()?.metadata()?.len() as f64 / 1e6;
    report.add("stripped binary", megabytes, Limit::Megabytes(15.0));
    Ok(())
}

pub fn one<C: Cloud>(report: &mut Report) -> anyhow::Result<()> {
    let env = BenchEnv::<C>::new(NODES)?;
    time_to_ready(report, &env, 1, Limit::Ratio(1.1))?;
    Ok(())
}

/// Reports the time for new Services against the cloud's own time. The controller runs on.
fn time_to_ready<C: Cloud>(
    report: &mut Report,
    env: &BenchEnv<C>,
    count: usize,
    limit: Limit,
) -> anyhow::Result<Controller> {
    let controller = env.start(&[])?;
    let took = env.provision(&controller, count)?;
    let floor = OPERATION_TIME * C::LONGEST_CHAIN;
    let what = format!("{count} new: {took:.1?}, against a floor of {floor:?}");
    report.add(&what, took.div_duration_f64(floor), limit);
    Ok(controller)
}

pub fn burst_and_calls(report: &mut Report) -> anyhow::Result<()> {
    let env = BenchEnv::<Account>::new(NODES)?;
    time_to_ready(report, &env, BURST, Limit::Ratio(1.3))?;
    let calls = env.cloud.calls().len() as f64 / BURST as f64;
    let what = "calls for each Service, polls included";
    report.add(what, calls, Limit::Count(6.0));
    Ok(())
}

pub fn burst_and_node_loss(report: &mut Report) -> anyhow::Result<()> {
    let env = BenchEnv::<Project>::new(NODES)?;
    let controller = time_to_ready(report, &env, BURST, Limit::Ratio(1.5))?;

    let groups = env.cloud.with(groups_with_first_node);
    ensure!(!groups.is_empty(), "no group holds the Node");
    let known_calls = env.cloud.calls().len();
    let reconciles_before = reconciles(&controller);
    env.cluster.kube.delete("/api/v1/nodes/node-1");
    wait_until(|| env.cloud.with(groups_with_first_node).is_empty())?;
    wait_until(|| reconciles(&controller) >= reconciles_before + BURST)?;

    let is_for_a_group = |call: &Exchange| {
        let mut prefixes = groups.iter().map(|group| format!("{group}/"));
        prefixes.any(|prefix| call.path.contains(&prefix))
    };
    let mut strays = env.cloud.calls_after(known_calls);
    strays.retain(|call| call.is_write && !is_for_a_group(call));
    let count = groups.len();
    let what = format!("a Node leaves {count} groups: writes to anything else");
    report.add(&what, strays.len() as f64, Limit::Count(0.0));
    Ok(())
}

fn groups_with_first_node(project: &mut Project) -> Vec<String> {
    let instance = instance_name(1);
    let groups = project.endpoints.keys();
    groups
        .filter(|group| project.members(group).contains(&instance))
        .cloned()
        .collect()
}

pub fn throttled<C: Cloud>(report: &mut Report) -> anyhow::Result<()> {
    let env = BenchEnv::<C>::new(NODES)?;
    env.cloud.set_weather(Weather {
        latency: LATENCY,
        calls_per_second: Some(THROTTLED_RATE),
        ..Weather::default()
    });
    let took = env.provision(&env.start(&[])?, BURST)?;
    let calls = env.cloud.calls();
    let refused = calls.iter().filter(|call| call.status == 429).count();
    let percent = 100.0 * refused as f64 / calls.len() as f64;
    let load = format!("{BURST} new at {THROTTLED_RATE} calls a second");
    let what = format!("{load}, ready in {took:.0?}: refused");
    report.add(&what, percent, Limit::Percent(5.0));
    Ok(())
}

pub fn thousand<C: Cloud>(report: &mut Report) -> anyhow::Result<()> {
    let few = cpu_time_to_provision(&BenchEnv::<C>::new(NODES)?, MANY / 10)?;
    let env = BenchEnv::<C>::new(NODES)?;
    let many = cpu_time_to_provision(&env, MANY)?;
    let what = format!("CPU time for ten times the Services: {few:.2?}, {many:.2?}");
    report.add(&what, many.div_duration_f64(few), Limit::Ratio(12.0));

    let controller = cost_at_rest(report, &env)?;
    edit_during_resync(report, &env, &controller)
}

/// Leaves the Services in place, and the controller stopped.
fn cpu_time_to_provision<C: Cloud>(env: &BenchEnv<C>, count: usize) -> anyhow::Result<Duration> {
    let mut controller = env.start(&[])?;
    let start_up = usage::cpu_time(&controller.process)?;
    env.provision(&controller, count)?;
    let total = usage::cpu_time(&controller.process)?;
    controller.process.terminate();
    controller.await_exit();
    Ok(total - start_up)
}

/// Reports the calls of a restart and of the resync after it. The controller runs on.
fn cost_at_rest<C: Cloud>(report: &mut Report, env: &BenchEnv<C>) -> anyhow::Result<Controller> {
    let mut known_calls = env.cloud.calls().len();
    let known_versions = env.resource_versions();
    ensure!(
        known_versions.len() > MANY,
        "the controller's events were not found"
    );
    let controller = env.start(&["--resync=30s"])?;
    for (round, trigger) in (1..).zip(["restart", "resync"]) {
        wait_until(|| reconciles(&controller) >= round * MANY)?;
        let calls = env.cloud.calls_after(known_calls);
        known_calls += calls.len();
        let (writes, mut reads): (Vec<_>, Vec<_>) = calls.iter().partition(|call| call.is_write);

        let mut new_versions = env.resource_versions();
        new_versions.retain(|version| !known_versions.contains(version));
        let all_writes = writes.len() + new_versions.len();
        let what = format!("{trigger}: writes to the cloud and to Kubernetes");
        report.add(&what, all_writes as f64, Limit::Count(0.0));

        reads.retain(|call| !C::BACKEND_READS.contains(&call.operation.as_str()));
        let what = format!("{trigger}: reads, apart from backends and health");
        report.add(&what, reads.len() as f64, Limit::Count(100.0));
    }
    Ok(controller)
}

fn edit_during_resync<C: Cloud>(
    report: &mut Report,
    env: &BenchEnv<C>,
    controller: &Controller,
) -> anyhow::Result<()> {
    // The edit comes as soon as the next resync is seen to have called the cloud.
    let known_calls = env.cloud.calls().len();
    let calls_at_rest = controller.metric("trimtab_cloud_calls_total");
    wait_until(|| controller.metric("trimtab_cloud_calls_total") > calls_at_rest)?;
    let last_service = format!("{SERVICES}/web-{}", MANY - 1);
    let new_port = json!({"spec": {"ports": [{"port": 81}]}});
    let edited = SystemTime::now();
    env.cluster.kube.merge(&last_service, &new_port);

    let first_write = || {
        let calls = env.cloud.calls_after(known_calls).into_iter();
        let writes = calls.filter(|call| call.is_write);
        writes.map(|call| call.arrived).min()
    };
    wait_until(|| first_write().is_some())?;
    let delay = first_write().context("no write")?.duration_since(edited)?;
    let what = "an edit during a resync: first write";
    report.add(what, delay.as_secs_f64(), Limit::Seconds(0.5));
    Ok(())
}

pub fn memory<C: Cloud>(report: &mut Report) -> anyhow::Result<()> {
    let env = BenchEnv::<C>::new(LARGE_CLUSTER_NODES)?;
    env.create(SERVICES, (0..OTHER_SERVICES).map(objects::other_service));
    env.create(SLICES, (0..OTHER_SERVICES).map(objects::endpoint_slice));
    let controller = env.start(&[])?;
    env.provision(&controller, 1)?;
    let peak = usage::peak_mebibytes(&controller.process)?;
    let what = "peak RSS beside 5,000 Services and 1,000 Nodes";
    report.add(what, peak, Limit::Mebibytes(20.0));
    Ok(())
}
