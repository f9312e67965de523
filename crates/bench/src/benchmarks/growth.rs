//! How CPU time grows with the ports of a Service and with Gateways.

use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use anyhow::ensure;
use serde_json::{Value, json};
use trimtab_simulator_kit::World;

use crate::clouds::Exoscale;
use crate::env::{BenchEnv, NODES, SERVICES, SLICES, stop, wait_for_rest, wait_until};
use crate::gateway_api::{self, GATEWAYS, ROUTES};
use crate::report::{Limit, Report};
use crate::scale::Scale;
use crate::{objects, usage};

const PORTS: usize = 1000;
const FIRST_PORT: usize = 10_000;
const PLAN_RUNS: usize = 30;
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
    let [few, many] = [PORTS / 10, PORTS].map(|count| scale.of(count));
    let times = [time_creation(few)?, time_creation(many)?];
    add_growth(
        report,
        "CPU time to create ten times the ports",
        times,
        15.0,
    );
    // One small plan would be lost in the noise of a process's start.
    let times = [time_pool_swap(10, few)?, time_pool_swap(1, many)?];
    add_growth(report, "CPU time to plan their pool swap", times, 15.0);
    Ok(())
}

/// Returns the CPU time that load balancers with this many ports each take to become ready.
fn provision(env: &BenchEnv, services: usize, ports: usize) -> anyhow::Result<Duration> {
    let port = |number| json!({"name": format!("port-{number}"), "port": number});
    let service = |number| {
        let mut service = objects::load_balancer(number, "mock");
        service["spec"]["ports"] = Value::from_iter((FIRST_PORT..).take(ports).map(port));
        service
    };
    let mut controller = env.start(&[])?;
    let start_up = usage::cpu_time(&controller.process)?;
    env.create(SERVICES, (0..services).map(service));
    env.await_ready(&controller, services)?;
    let time = usage::cpu_time(&controller.process)? - start_up;
    stop(&mut controller);
    Ok(time)
}

/// The mock keeps its cloud in memory, since it would rewrite a whole file for every few calls.
fn time_creation(ports: usize) -> anyhow::Result<Duration> {
    provision(&BenchEnv::with_mock()?, 1, ports)
}

/// Returns the time for each of the Services, which are planned together.
fn time_pool_swap(services: usize, ports: usize) -> anyhow::Result<Duration> {
    let mut env = BenchEnv::with_mock()?;
    let pool = json!({"kind": "pool", "members": [env.cluster.node_address(1)]});
    let spare = json!({"id": "spare-pool", "name": "spare", "spec": pool});
    env.use_state_file(&json!({"version": 1, "resources": [spare]}))?;
    provision(&env, services, ports)?;

    let swap = json!({"metadata": {"annotations": {"trimtab.dev/pool": "spare"}}});
    for number in 0..services {
        let path = format!("{SERVICES}/web-{number}");
        env.cluster.kube.merge(&path, &swap);
    }
    Ok(time_plan(&env)? / u32::try_from(services)?)
}

/// A plan costs little beside the process's start. So it takes turns with a plan for a class
/// that has no Service, and the fastest run of each counts.
fn time_plan(env: &BenchEnv) -> anyhow::Result<Duration> {
    let run = |flags: &[&str], expected_code| {
        let mut command = env.command()?;
        command.arg("plan").args(flags).stdout(Stdio::null());
        let (status, time) = usage::run_timed(&mut command)?;
        let is_expected = status.code() == Some(expected_code);
        ensure!(is_expected, "plan has ended with {status}");
        Ok(time)
    };
    let mut whole = Duration::MAX;
    let mut start_up = Duration::MAX;
    for _ in 0..PLAN_RUNS {
        whole = whole.min(run(&[], CHANGES)?);
        start_up = start_up.min(run(
            &["--load-balancer-class=example.com/other"],
            NO_CHANGES,
        )?);
    }
    Ok(whole.saturating_sub(start_up))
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
        let (env, _cloud) = BenchEnv::with_cloud::<Exoscale>(NODES)?;
        let kube = &env.cluster.kube;
        gateway_api::install(kube, Exoscale::NAME)?;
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

        wait_for_rest(&controller)?;
        let before_edits = cpu_time()?;
        for number in 0..UNRELATED_EDITS {
            let ports = json!({"spec": {"ports": [{"port": FIRST_PORT + number}]}});
            kube.merge(&format!("{SERVICES}/unrelated"), &ports);
            sleep(EDIT_INTERVAL);
        }
        Ok(Self {
            creation,
            edits: cpu_time()? - before_edits,
        })
    }
}
