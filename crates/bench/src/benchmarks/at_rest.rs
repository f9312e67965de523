//! What a thousand load balancers cost: to make, to keep, and to edit one of.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use serde_json::json;
use trimtab_simulator_gcp::KINDS;
use trimtab_simulator_kit::{Exchange, Simulator};
use trimtab_testkit::Controller;

use crate::aws::{self, FOREIGN_PREFIX, PAGE_SIZE};
use crate::clouds::{Aws, Cloud, Exoscale, Gcp};
use crate::env::{
    BenchEnv, NODES, SERVICES, cloud_calls, reconciles, stop, wait_for_rest, wait_until,
};
use crate::report::{Limit, Report};
use crate::scale::Scale;
use crate::usage;

const MANY: usize = 1000;
const FOREIGN_GROUPS: usize = 5000;
const DEFAULT_RESYNC: Duration = Duration::from_secs(300);
/// GCP answers these for one resource at a time, so their count must grow with the Services.
const GCP_BACKEND_READS: [&str; 2] = [
    "networkEndpointGroups.listNetworkEndpoints",
    "backendServices.getHealth",
];

pub fn on_aws(report: &mut Report, scale: Scale) -> anyhow::Result<()> {
    let (_, mut many) = small_and_large::<Aws>(report, scale)?;
    let foreign_groups = scale.of(FOREIGN_GROUPS);
    many.cloud
        .with(|aws| aws.add_foreign_groups(foreign_groups));

    let pages = (foreign_groups + many.count).div_ceil(PAGE_SIZE);
    let names_foreign = |call: &&Exchange| {
        let mut values = call.form.iter().map(|(_, value)| value);
        values.any(|value| value.contains(FOREIGN_PREFIX))
    };
    let lists_groups = |call: &&Exchange| {
        let is_paged = call.form.iter().any(|(name, _)| name == "PageSize");
        call.operation == "DescribeTargetGroups" && is_paged
    };
    // After a restart, the listeners of each NLB take a call, as the targets of each group always
    // do.
    let shares = [("all", 1), ("half", 2)];
    let rounds = many.restart_and_resync(report)?;
    for ((trigger, reads), (share, divisor)) in rounds.into_iter().zip(shares) {
        for operation in ["DescribeListeners", "DescribeTargetHealth"] {
            let seen = arns_read(&reads, operation);
            ensure!(seen >= many.count, "{trigger}: {operation} covers {seen}");
        }
        // A timed resync also lists the groups, which one that follows a restart this soon need
        // not.
        let listed = reads.iter().filter(lists_groups).count();
        let count = reads.len() + pages.saturating_sub(listed);
        let refill = aws::READS.tokens_per_second * DEFAULT_RESYNC.as_secs_f64();
        let limit = scale.of(refill as usize / divisor);
        let what = format!("{trigger}: reads, against {share} of AWS's bucket for a period");
        report.add(&what, count as f64, Limit::Count(limit as f64));

        let count = listed + reads.iter().filter(names_foreign).count();
        let what = format!("{trigger}: reads that cover {foreign_groups} foreign groups");
        report.add(&what, count as f64, Limit::Count(pages as f64));
    }
    Ok(())
}

/// Returns the number of different resources that the calls of one operation name.
fn arns_read(reads: &[Exchange], operation: &str) -> usize {
    let calls = reads.iter().filter(|call| call.operation == operation);
    let values = calls.flat_map(|call| &call.form).map(|(_, value)| value);
    let arns: BTreeSet<&String> = values.filter(|value| value.starts_with("arn:")).collect();
    arns.len()
}

pub fn on_exoscale(report: &mut Report, scale: Scale) -> anyhow::Result<()> {
    let (_, mut many) = small_and_large::<Exoscale>(report, scale)?;
    for (trigger, reads) in many.restart_and_resync(report)? {
        let what = format!("{trigger}: reads");
        report.add(&what, reads.len() as f64, Limit::Count(100.0));
    }
    many.edit_during_resync(report)
}

pub fn on_gcp(report: &mut Report, scale: Scale) -> anyhow::Result<()> {
    let (mut few, mut many) = small_and_large::<Gcp>(report, scale)?;
    let among_few = few.reads_for_an_edit()?.len();
    drop(few);
    let reads = many.reads_for_an_edit()?;
    let what = "one edit: reads, against those among a tenth of the Services";
    report.add(what, reads.len() as f64, Limit::Count(among_few as f64));
    let whole_lists = reads.iter().filter(|call| lists_a_whole_kind(call)).count();
    let what = "one edit: lists of all Services' resources";
    report.add(what, whole_lists as f64, Limit::Count(0.0));

    for (trigger, mut reads) in many.restart_and_resync(report)? {
        reads.retain(|call| !GCP_BACKEND_READS.contains(&call.operation.as_str()));
        let what = format!("{trigger}: reads, apart from backends and health");
        report.add(&what, reads.len() as f64, Limit::Count(100.0));
    }
    many.edit_during_resync(report)
}

fn lists_a_whole_kind(call: &Exchange) -> bool {
    let is_list = KINDS.iter().any(|kind| call.path.ends_with(kind));
    is_list && call.query.iter().all(|(name, _)| name != "filter")
}

/// Makes a hundred load balancers and a thousand, and reports how the CPU time grows.
fn small_and_large<C: Cloud>(
    report: &mut Report,
    scale: Scale,
) -> anyhow::Result<(Fleet<C>, Fleet<C>)> {
    let few = Fleet::provision(scale.of(MANY / 10))?;
    let many = Fleet::provision(scale.of(MANY))?;
    let times = format!("{:.2?}, {:.2?}", few.cpu_time, many.cpu_time);
    let what = format!("CPU time for ten times the Services: {times}");
    let growth = many.cpu_time.div_duration_f64(few.cpu_time);
    report.add(&what, growth, Limit::Ratio(12.0));
    Ok((few, many))
}

/// Load balancers that are ready, with a controller at rest.
struct Fleet<C> {
    controller: Controller,
    env: BenchEnv,
    cloud: Simulator<C>,
    count: usize,
    /// What it took to make them, without the controller's start.
    cpu_time: Duration,
}

impl<C: Cloud> Fleet<C> {
    /// Only SIGHUP starts a resync, so that none falls into another measurement.
    const FLAGS: [&str; 1] = ["--resync=24h"];

    fn provision(count: usize) -> anyhow::Result<Self> {
        let (env, cloud) = BenchEnv::with_cloud::<C>(NODES)?;
        let controller = env.start(&Self::FLAGS)?;
        let start_up = usage::cpu_time(&controller.process)?;
        env.provision(&controller, count)?;
        let cpu_time = usage::cpu_time(&controller.process)? - start_up;
        wait_for_rest(&controller)?;
        Ok(Self {
            controller,
            env,
            cloud,
            count,
            cpu_time,
        })
    }

    /// Reports the writes of a restart and of a resync, and returns the reads of each.
    fn restart_and_resync(
        &mut self,
        report: &mut Report,
    ) -> anyhow::Result<[(&'static str, Vec<Exchange>); 2]> {
        let restart = self.reads_of_a_round(report, "restart", |fleet| {
            stop(&mut fleet.controller);
            fleet.controller = fleet.env.start(&Self::FLAGS)?;
            wait_until(|| reconciles(&fleet.controller) >= fleet.count)
        })?;
        let resync = self.reads_of_a_round(report, "resync", Self::resync)?;
        Ok([("restart", restart), ("resync", resync)])
    }

    fn resync(&mut self) -> anyhow::Result<()> {
        let before = reconciles(&self.controller);
        self.controller.process.hang_up();
        wait_until(|| reconciles(&self.controller) >= before + self.count)
    }

    fn reads_of_a_round(
        &mut self,
        report: &mut Report,
        trigger: &str,
        reconcile_all: impl FnOnce(&mut Self) -> anyhow::Result<()>,
    ) -> anyhow::Result<Vec<Exchange>> {
        let known_calls = self.cloud.calls().len();
        let known_versions = self.env.resource_versions();
        let has_events = known_versions.len() > self.count + 1;
        ensure!(has_events, "the controller's events were not found");
        reconcile_all(self)?;
        wait_for_rest(&self.controller)?;

        let calls = self.cloud.calls_after(known_calls).into_iter();
        let (writes, reads): (Vec<_>, Vec<_>) = calls.partition(|call| call.is_write);
        let mut new_versions = self.env.resource_versions();
        new_versions.retain(|version| !known_versions.contains(version));
        let all_writes = writes.len() + new_versions.len();
        let what = format!("{trigger}: writes to the cloud and to Kubernetes");
        report.add(&what, all_writes as f64, Limit::Count(0.0));
        Ok(reads)
    }

    fn change_port(&self, number: usize) {
        let new_port = json!({"spec": {"ports": [{"port": 81}]}});
        let path = format!("{SERVICES}/web-{number}");
        self.env.cluster.kube.merge(&path, &new_port);
    }

    fn reads_for_an_edit(&mut self) -> anyhow::Result<Vec<Exchange>> {
        // An edit lists the region if the controller's last list is older than the load balancers.
        self.resync()?;
        wait_for_rest(&self.controller)?;
        let known_calls = self.cloud.calls().len();
        let before = reconciles(&self.controller);
        self.change_port(0);
        wait_until(|| reconciles(&self.controller) > before)?;
        self.env.await_ready(&self.controller, self.count)?;
        wait_for_rest(&self.controller)?;
        let mut reads = self.cloud.calls_after(known_calls);
        reads.retain(|call| !call.is_write);
        Ok(reads)
    }

    fn edit_during_resync(&mut self, report: &mut Report) -> anyhow::Result<()> {
        let known_calls = self.cloud.calls().len();
        let calls_at_rest = cloud_calls(&self.controller);
        self.controller.process.hang_up();
        wait_until(|| cloud_calls(&self.controller) > calls_at_rest)?;
        let edited = SystemTime::now();
        self.change_port(self.count - 1);

        let first_write = || {
            let calls = self.cloud.calls_after(known_calls).into_iter();
            let writes = calls.filter(|call| call.is_write);
            writes.map(|call| call.arrived).min()
        };
        wait_until(|| first_write().is_some())?;
        let delay = first_write().context("no write")?.duration_since(edited)?;
        let what = "an edit during a resync: first write";
        report.add(what, delay.as_secs_f64(), Limit::Seconds(0.5));
        Ok(())
    }
}
