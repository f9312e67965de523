//! What is measured, and its limit.

use std::collections::BTreeSet;
use std::time::SystemTime;

use anyhow::{Context, ensure};
use serde_json::json;
use trimtab_simulator_exoscale::Account;
use trimtab_simulator_gcp::{Project, instance_name};
use trimtab_simulator_kit::Weather;
use trimtab_testkit::Controller;

use crate::clouds::{Cloud, OPERATION_TIME};
use crate::env::{self, BenchEnv, LATENCY, SERVICES, cpu_time, passes, wait};
use crate::{Sheet, objects};

pub type Work = fn(&mut Sheet) -> anyhow::Result<()>;

const NODES: u16 = 50;
const BURST: usize = 200;
const MANY: usize = 1000;

pub fn size<C: Cloud>(sheet: &mut Sheet) -> anyhow::Result<()> {
    sheet.note(
        "stripped binary",
        env::binary::<C>()?.metadata()?.len() as f64 / 1e6,
        15.0,
        "MB",
    );
    Ok(())
}

fn timed<C: Cloud>(
    sheet: &mut Sheet,
    count: usize,
    most: f64,
) -> anyhow::Result<(Controller, BenchEnv<C>)> {
    let env = BenchEnv::<C>::new(NODES)?;
    let (controller, limit) = (env.start(&[])?, OPERATION_TIME * C::CHAIN);
    let took = env.time_burst(&controller, count)?;
    sheet.note(
        &format!("{count} new: {took:.1?}, against a limit of {limit:?}"),
        took.div_duration_f64(limit),
        most,
        "×",
    );
    Ok((controller, env))
}

pub fn one<C: Cloud>(sheet: &mut Sheet) -> anyhow::Result<()> {
    timed::<C>(sheet, 1, 1.1).map(drop)
}

pub fn burst_and_calls(sheet: &mut Sheet) -> anyhow::Result<()> {
    let (_controller, env) = timed::<Account>(sheet, BURST, 1.3)?;
    sheet.note(
        "calls for each Service, polls included",
        env.cloud.calls().len() as f64 / BURST as f64,
        6.0,
        "",
    );
    Ok(())
}

pub fn burst_and_node_loss(sheet: &mut Sheet) -> anyhow::Result<()> {
    let (controller, env) = timed::<Project>(sheet, BURST, 1.5)?;
    let holders = || {
        env.cloud.with(|it| {
            BTreeSet::from_iter(
                it.endpoints
                    .keys()
                    .filter(|group| it.members(group).contains(&instance_name(1)))
                    .cloned(),
            )
        })
    };
    let (held, known, passed) = (holders(), env.cloud.calls().len(), passes(&controller));
    ensure!(!held.is_empty(), "no group holds the Node");
    env.cluster.kube.delete("/api/v1/nodes/node-1");
    wait(|| holders().is_empty() && passes(&controller) >= passed + BURST)?;
    let calls = env.cloud.calls_after(known);
    let strays = calls.iter().filter(|call| {
        call.is_write
            && !held
                .iter()
                .any(|group| call.path.contains(&format!("{group}/")))
    });
    sheet.note(
        &format!(
            "a Node leaves {} groups: writes to anything else",
            held.len()
        ),
        strays.count() as f64,
        0.0,
        "",
    );
    Ok(())
}

pub fn throttled<C: Cloud>(sheet: &mut Sheet) -> anyhow::Result<()> {
    let env = BenchEnv::<C>::new(NODES)?;
    env.cloud.set_weather(Weather {
        latency: LATENCY,
        calls_per_second: Some(20),
        ..Weather::default()
    });
    let took = env.time_burst(&env.start(&[])?, BURST)?;
    let calls = env.cloud.calls();
    let refused = calls.iter().filter(|call| call.status == 429).count();
    let what = format!("{BURST} new at 20 calls a second, ready in {took:.0?}: refused");
    sheet.note(&what, 100.0 * refused as f64 / calls.len() as f64, 5.0, "%");
    Ok(())
}

/// Returns the CPU time that it took.
fn provision<C: Cloud>(count: usize) -> anyhow::Result<(BenchEnv<C>, f64)> {
    let env = BenchEnv::<C>::new(NODES)?;
    let mut controller = env.start(&[])?;
    let start_up = cpu_time(&controller)?;
    env.time_burst(&controller, count)?;
    let time = cpu_time(&controller)? - start_up;
    controller.process.terminate();
    controller.await_exit();
    Ok((env, time))
}

pub fn thousand<C: Cloud>(sheet: &mut Sheet) -> anyhow::Result<()> {
    let (_, few) = provision::<C>(MANY / 10)?;
    let (env, many) = provision::<C>(MANY)?;
    sheet.note(
        &format!("CPU time for ten times the Services: {few:.2} s, {many:.2} s"),
        many / few,
        12.0,
        "×",
    );

    let (mut known, versions) = (env.cloud.calls().len(), env.versions());
    ensure!(
        versions.len() > MANY,
        "the controller's events were not found"
    );
    let controller = env.start(&["--resync=30s"])?;
    for (round, occasion) in (1..).zip(["restart", "resync"]) {
        wait(|| passes(&controller) >= round * MANY)?;
        let calls = env.cloud.calls_after(known);
        known += calls.len();
        let changed = env
            .versions()
            .iter()
            .filter(|version| !versions.contains(version))
            .count();
        let writes = calls.iter().filter(|call| call.is_write).count();
        let reads = calls
            .iter()
            .filter(|call| !call.is_write && !C::BACKEND_READS.contains(&&*call.operation))
            .count();
        sheet.note(
            &format!("{occasion}: writes to the cloud and to Kubernetes"),
            (writes + changed) as f64,
            0.0,
            "",
        );
        sheet.note(
            &format!("{occasion}: reads, apart from backends and health"),
            reads as f64,
            100.0,
            "",
        );
    }

    // The edit comes as soon as the next resync is seen to have called the cloud.
    let resting = controller.metric("trimtab_cloud_calls_total");
    wait(|| controller.metric("trimtab_cloud_calls_total") > resting)?;
    let edited = SystemTime::now();
    env.cluster.kube.merge(
        &format!("{SERVICES}/web-{}", MANY - 1),
        &json!({"spec": {"ports": [{"port": 81}]}}),
    );
    wait(|| {
        env.cloud
            .calls_after(known)
            .iter()
            .any(|call| call.is_write)
    })?;
    let first = env
        .cloud
        .calls_after(known)
        .iter()
        .filter(|call| call.is_write)
        .map(|call| call.arrived)
        .min();
    sheet.note(
        "an edit during a resync: first write",
        first
            .context("no write")?
            .duration_since(edited)?
            .as_secs_f64(),
        0.5,
        "s",
    );
    Ok(())
}

pub fn memory<C: Cloud>(sheet: &mut Sheet) -> anyhow::Result<()> {
    let env = BenchEnv::<C>::new(1000)?;
    env.create(SERVICES, (0..5000).map(objects::other_service));
    env.create(
        "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices",
        (0..5000).map(objects::endpoint_slice),
    );
    let controller = env.start(&[])?;
    env.time_burst(&controller, 1)?;
    sheet.note(
        "peak RSS beside 5,000 Services and 1,000 Nodes",
        env::peak_memory(&controller)?,
        20.0,
        "MiB",
    );
    Ok(())
}
