//! Reads what a controller has used, from Linux's `/proc`.

use std::fs;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use anyhow::Context;
use trimtab_testkit::Process;

/// Returns the CPU time of all its threads together.
pub fn cpu_time(process: &Process) -> anyhow::Result<Duration> {
    cpu_time_of(process.id())
}

/// Runs a command to its end, and returns the CPU time of its main thread.
pub fn run_timed(command: &mut Command) -> anyhow::Result<(ExitStatus, Duration)> {
    let mut child = command.spawn()?;
    // The figures of a process that has ended can be read until it is waited for.
    let status_file = format!("/proc/{}/status", child.id());
    while !fs::read_to_string(&status_file)?.contains("State:\tZ") {
        std::thread::sleep(Duration::from_millis(10));
    }
    let time = cpu_time_of(child.id())?;
    Ok((child.wait()?, time))
}

fn cpu_time_of(id: u32) -> anyhow::Result<Duration> {
    let mut total = Duration::ZERO;
    for thread in fs::read_dir(format!("/proc/{id}/task"))? {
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
