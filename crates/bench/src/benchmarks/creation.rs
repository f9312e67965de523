//! The time and the calls that new Services take.

use std::time::{Duration, Instant};

use anyhow::ensure;
use serde_json::json;
use trimtab_simulator_gcp::instance_name;
use trimtab_simulator_kit::{Exchange, Simulator};
use trimtab_testkit::Controller;

use crate::aws::COSTLY_WRITES;
use crate::clouds::{Aws, Cloud, Exoscale, Gcp, OPERATION_TIME};
use crate::env::{BenchEnv, NODES, wait_for_rest, wait_until};
use crate::report::{Limit, Report};
use crate::scale::Scale;
use crate::usage;

pub const BURST: usize = 200;
const PEAK_RSS: Limit = Limit::Mebibytes(35.0);
const FIRST_NODE: &str = "/api/v1/nodes/node-1";

/// A controller that has just made load balancers.
struct Provisioned<C> {
    controller: Controller,
    env: BenchEnv,
    cloud: Simulator<C>,
}

/// Reports the time for new Services against the time that the cloud itself needs.
fn provision<C: Cloud>(
    report: &mut Report,
    count: usize,
    limit: Limit,
) -> anyhow::Result<Provisioned<C>> {
    let (env, cloud) = BenchEnv::with_cloud::<C>(NODES)?;
    let controller = env.start(&[])?;
    let began = Instant::now();
    env.create_load_balancers(count);
    let created = began.elapsed();
    let took = env.await_ready(&controller, count)? - began;
    let floor = OPERATION_TIME * C::LONGEST_CHAIN;
    let what =
        format!("{count} new in {created:.1?}, ready in {took:.1?}, against a floor of {floor:?}");
    report.add(&what, took.div_duration_f64(floor), limit);
    Ok(Provisioned {
        controller,
        env,
        cloud,
    })
}

pub fn one<C: Cloud>(report: &mut Report, _: Scale) -> anyhow::Result<()> {
    provision::<C>(report, 1, Limit::Ratio(1.1))?;
    Ok(())
}

pub fn one_on_exoscale(report: &mut Report, _: Scale) -> anyhow::Result<()> {
    let provisioned = provision::<Exoscale>(report, 1, Limit::Ratio(1.1))?;
    let calls = provisioned.cloud.calls().len();
    report.add("calls, polls included", calls as f64, Limit::Count(30.0));
    Ok(())
}

pub fn burst_on_aws(report: &mut Report, scale: Scale) -> anyhow::Result<()> {
    let provisioned = provision::<Aws>(report, scale.of(BURST), Limit::Ratio(1.3))?;
    after_burst(report, &provisioned)
}

pub fn burst_on_exoscale(report: &mut Report, scale: Scale) -> anyhow::Result<()> {
    let count = scale.of(BURST);
    let provisioned = provision::<Exoscale>(report, count, Limit::Ratio(1.3))?;
    let calls = provisioned.cloud.calls().len() as f64 / count as f64;
    let what = "calls for each Service, polls included";
    report.add(what, calls, Limit::Count(6.0));
    after_burst(report, &provisioned)
}

pub fn burst_on_gcp(report: &mut Report, scale: Scale) -> anyhow::Result<()> {
    let provisioned = provision::<Gcp>(report, scale.of(BURST), Limit::Ratio(1.5))?;
    after_burst(report, &provisioned)?;
    node_loss(report, &provisioned)
}

fn after_burst<C: Cloud>(report: &mut Report, provisioned: &Provisioned<C>) -> anyhow::Result<()> {
    let Provisioned {
        controller,
        env,
        cloud,
    } = provisioned;
    let peak = usage::peak_mebibytes(&controller.process)?;
    report.add("peak RSS", peak, PEAK_RSS);

    wait_for_rest(controller)?;
    let known_calls = cloud.calls().len();
    let label = json!({"metadata": {"labels": {"example.com/unselected": "new"}}});
    env.cluster.kube.merge(FIRST_NODE, &label);
    wait_for_rest(controller)?;
    let calls = cloud.calls_after(known_calls).len();
    let what = "a Node gets a label that no Service selects: calls";
    report.add(what, calls as f64, Limit::Count(0.0));
    Ok(())
}

fn node_loss(report: &mut Report, provisioned: &Provisioned<Gcp>) -> anyhow::Result<()> {
    let cloud = &provisioned.cloud;
    let groups = cloud.with(groups_with_first_node);
    ensure!(!groups.is_empty(), "no group holds the Node");
    let known_calls = cloud.calls().len();
    provisioned.env.cluster.kube.delete(FIRST_NODE);
    wait_until(|| cloud.with(groups_with_first_node).is_empty())?;
    wait_for_rest(&provisioned.controller)?;

    let is_for_a_group = |call: &Exchange| {
        let mut prefixes = groups.iter().map(|group| format!("{group}/"));
        prefixes.any(|prefix| call.path.contains(&prefix))
    };
    let mut strays = cloud.calls_after(known_calls);
    strays.retain(|call| call.is_write && !is_for_a_group(call));
    let count = groups.len();
    let what = format!("a Node leaves {count} groups: writes to anything else");
    report.add(&what, strays.len() as f64, Limit::Count(0.0));
    let peak = usage::peak_mebibytes(&provisioned.controller.process)?;
    report.add("peak RSS after that", peak, PEAK_RSS);
    Ok(())
}

fn groups_with_first_node(project: &mut Gcp) -> Vec<String> {
    let instance = instance_name(1);
    let groups = project.endpoints.keys();
    groups
        .filter(|group| project.members(group).contains(&instance))
        .cloned()
        .collect()
}

pub fn throttled<C: Cloud>(report: &mut Report, scale: Scale) -> anyhow::Result<()> {
    provision_throttled::<C>(report, scale.of(BURST))?;
    Ok(())
}

pub fn throttled_on_aws(report: &mut Report, scale: Scale) -> anyhow::Result<()> {
    let count = scale.of(BURST);
    let took = provision_throttled::<Aws>(report, count)?;
    // The bucket for new NLBs is by far the slowest.
    let allowed = COSTLY_WRITES.time_for(count) + OPERATION_TIME;
    let what = format!("against the {allowed:.0?} that the buckets allow");
    report.add(&what, took.div_duration_f64(allowed), Limit::Ratio(1.15));
    Ok(())
}

/// Reports the share of calls that are refused, and returns the time until all are ready.
fn provision_throttled<C: Cloud>(report: &mut Report, count: usize) -> anyhow::Result<Duration> {
    let (env, cloud) = BenchEnv::with_cloud::<C>(NODES)?;
    C::throttle(&cloud);
    let took = env.provision(&env.start(&[])?, count)?;
    let calls = cloud.calls().len();
    let percent = 100.0 * C::throttled_calls(&cloud) as f64 / calls as f64;
    let what = format!("{count} new, ready in {took:.0?}: refused of {calls} calls");
    report.add(&what, percent, Limit::Percent(5.0));
    Ok(took)
}
