//! Reads what a running controller has used, from Linux's `/proc`.

use std::fs;
use std::time::Duration;

use anyhow::Context;
use trimtab_testkit::Process;

/// Returns the CPU time of all its threads together.
pub fn cpu_time(process: &Process) -> anyhow::Result<Duration> {
    let mut total = Duration::ZERO;
    for thread in fs::read_dir(format!("/proc/{}/task", process.id()))? {
        let statistics = fs::read_to_string(thread?.path().join("schedstat"))?;
        let nanoseconds = statistics.split(' ').next().unwrap_or_default();
        total += Duration::from_nanos(nanoseconds.parse()?);
    }
    Ok(total)
}

pub fn peak_mebibytes(process: &Process) -> anyhow::Result<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id()))?;
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))
        .context("the kernel gives no peak")?;
    let kibibytes: f64 = peak.trim_end_matches("kB").trim().parse()?;
    Ok(kibibytes / 1024.0)
}
