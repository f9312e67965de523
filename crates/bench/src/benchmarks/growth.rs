//! How CPU time grows with the ports of a Service and with Gateways, on the mock.

use std::fs;
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::ensure;
use serde_json::{Value, json};

use crate::env::{BenchEnv, SERVICES, SLICES, stop, wait_for_rest, wait_until};
use crate::gateway_api::{self, GATEWAYS, ROUTES};
use crate::report::{Limit, Report};
use crate::scale::Scale;
use crate::{objects, usage};

const PORTS: usize = 1000;
const FIRST_PORT: usize = 10_000;
const PLAN_RUNS: usize = 9;
const GATEWAY_COUNT: usize = 200;
const UNRELATED_EDITS: usize = 200;
const EDIT_INTERVAL: Duration = Duration::from_millis(50);
/// What `plan` exits with.
const NO_CHANGES: i32 = 0;
const CHANGES: i32 = 2;

fn add_growth(report: &mut Report, what: &str, [few, many]: [Duration; 2], limit: f64) {
    let what = format!("{what}: {few:.2?}, {many:.2?}");
    report.add(&what, many.div_duration_f64(few), Limit::Ratio(limit));
}

pub fn ports(report: &mut Report, scale: Scale) -> anyhow::Result<()> {
    let few = PortCosts::measure(scale.of(PORTS / 10))?;
    let many = PortCosts::measure(scale.of(PORTS))?;
    let what = "CPU time to create ten times the ports";
    add_growth(report, what, [few.creation, many.creation], 15.0);
    let what = "CPU time to plan their pool swap";
    add_growth(report, what, [few.pool_swap, many.pool_swap], 15.0);
    Ok(())
}

/// CPU times, each without that of the process's start.
struct PortCosts {
    creation: Duration,
    pool_swap: Duration,
}

impl PortCosts {
    fn measure(count: usize) -> anyhow::Result<Self> {
        let env = BenchEnv::with_mock()?;
        let pool = json!({"kind": "pool", "members": [env.cluster.node_address(1)]});
        let spare = json!({"id": "spare-pool", "name": "spare", "spec": pool});
        let state = json!({"version": 1, "resources": [spare]});
        fs::write(env.state_file(), state.to_string())?;
        let empty_plan = time_plan(&env, NO_CHANGES)?;

        let port = |number| json!({"name": format!("port-{number}"), "port": number});
        let mut service = objects::load_balancer(0, "mock");
        service["spec"]["ports"] = Value::from_iter((FIRST_PORT..).take(count).map(port));
        let mut controller = env.start(&[])?;
        let start_up = usage::cpu_time(&controller.process)?;
        env.create(SERVICES, [service]);
        env.await_ready(&controller, 1)?;
        let creation = usage::cpu_time(&controller.process)? - start_up;
        stop(&mut controller);

        let swap = json!({"metadata": {"annotations": {"trimtab.dev/pool": "spare"}}});
        env.cluster.kube.merge(&format!("{SERVICES}/web-0"), &swap);
        Ok(Self {
            creation,
            pool_swap: time_plan(&env, CHANGES)?.saturating_sub(empty_plan),
        })
    }
}

/// Takes the fastest of several runs, since a small plan costs little beside the process's start.
fn time_plan(env: &BenchEnv, expected_code: i32) -> anyhow::Result<Duration> {
    let mut fastest = Duration::MAX;
    for _ in 0..PLAN_RUNS {
        let (status, time) = usage::run_timed(env.command()?.arg("plan").stdout(Stdio::null()))?;
        ensure!(
            status.code() == Some(expected_code),
            "plan has ended with {status}"
        );
        fastest = fastest.min(time);
    }
    Ok(fastest)
}

pub fn gateways(report: &mut Report, scale: Scale) -> anyhow::Result<()> {
    let few = GatewayCosts::measure(scale.of(GATEWAY_COUNT / 10))?;
    let many = GatewayCosts::measure(scale.of(GATEWAY_COUNT))?;
    let what = "CPU time to create ten times the Gateways";
    add_growth(report, what, [few.creation, many.creation], 12.0);
    // An edit that causes no work costs the same beside any number of Gateways, apart from noise.
    let what = "CPU time for an unrelated Service's edits";
    add_growth(report, what, [few.edits, many.edits], 2.0);
    Ok(())
}

struct GatewayCosts {
    creation: Duration,
    /// The CPU time for edits of a Service that no route names.
    edits: Duration,
}

impl GatewayCosts {
    fn measure(count: usize) -> anyhow::Result<Self> {
        let env = BenchEnv::with_mock()?;
        let kube = &env.cluster.kube;
        gateway_api::install(kube, "mock")?;
        let names: Vec<String> = (0..count).map(|number| format!("app-{number}")).collect();
        let names = || names.iter().map(String::as_str);
        let slice = |name| objects::endpoint_slice(name, &[objects::endpoint(1, 1)]);
        let services = names().chain(["unrelated"]);
        env.create(SERVICES, services.map(objects::plain_service));
        env.create(SLICES, names().map(slice));

        let controller = env.start(&["--enable-gateway"])?;
        wait_for_rest(&controller)?;
        let cpu_time = || usage::cpu_time(&controller.process);
        let start_up = cpu_time()?;
        env.create(ROUTES, names().map(gateway_api::route));
        env.create(GATEWAYS, names().map(gateway_api::gateway));
        env.await_ready(&controller, count)?;
        wait_until(|| kube.list(GATEWAYS).iter().all(gateway_api::is_programmed))?;
        let creation = cpu_time()? - start_up;

        // The mock's health checks go on all the time, so their cost is measured and taken off.
        wait_for_rest(&controller)?;
        let before_edits = cpu_time()?;
        let began = Instant::now();
        for number in 0..UNRELATED_EDITS {
            let ports = json!({"spec": {"ports": [{"port": FIRST_PORT + number}]}});
            kube.merge(&format!("{SERVICES}/unrelated"), &ports);
            sleep(EDIT_INTERVAL);
        }
        let after_edits = cpu_time()?;
        sleep(began.elapsed());
        let idle = cpu_time()? - after_edits;
        Ok(Self {
            creation,
            edits: (after_edits - before_edits).saturating_sub(idle),
        })
    }
}
