//! Runs one scenario once for each chosen pair of a write and a fault.

use std::sync::Mutex;
use std::thread;

use super::injector::{Fault, Write};
use crate::Tapped;

const RUNS_AT_ONCE: usize = 3;
/// It shares no factor with the number of faults, so that a slice meets them all.
const STRIDE: usize = 17;

pub(crate) fn is_full() -> bool {
    std::env::var("SWEEP").is_ok_and(|value| value == "all")
}

pub(super) struct Sweep<'a> {
    pub(super) name: String,
    /// The writes of a clean run.
    pub(super) writes: &'a [Write],
    /// Where a slice starts, so that the scenarios' slices differ.
    pub(super) offset: usize,
    pub(super) is_parallel: bool,
}

#[derive(Default)]
struct Tally {
    reached: usize,
    failures: Vec<String>,
}

impl Sweep<'_> {
    /// `run` returns whether it came to its write.
    /// It panics if it ends badly, or misses a write that comes in every run.
    pub(super) fn run<C: Tapped>(&self, run: impl Fn(&Write, Fault) -> bool + Sync) {
        let chosen = self.choose::<C>();
        let queue = Mutex::new(chosen.iter());
        let next = || queue.lock().unwrap().next();
        let tally = Mutex::new(Tally::default());
        let work = || {
            while let Some((write, fault)) = next() {
                let name = format!("{}: {fault:?} at {write}", self.name);
                let outcome = in_thread(&name, || run(write, *fault));
                let mut tally = tally.lock().unwrap();
                match outcome {
                    Ok(true) => tally.reached += 1,
                    Ok(false) => {}
                    Err(_) => tally.failures.push(name),
                }
            }
        };
        let threads = if self.is_parallel { RUNS_AT_ONCE } else { 1 };
        thread::scope(|scope| {
            for _ in 0..threads {
                scope.spawn(work);
            }
        });

        let Tally { reached, failures } = tally.into_inner().unwrap();
        println!(
            "swept {} {}: {} writes, {} runs, {reached} met their fault and passed",
            C::NAME,
            self.name,
            self.writes.len(),
            chosen.len()
        );
        assert_eq!(failures, [""; 0]);
        assert!(reached > 0, "no run met its fault");
    }

    fn choose<C: Tapped>(&self) -> Vec<(&Write, Fault)> {
        let mut all = Vec::new();
        for write in self.writes {
            let can_lag = write.is_to_kubernetes || !C::WRITES_IN_PROCESS;
            for fault in Fault::ALL {
                if can_lag || fault != Fault::StaleRead {
                    all.push((write, fault));
                }
            }
        }
        if is_full() {
            return all;
        }
        if std::env::var("SWEEP").is_ok_and(|value| value == "crashes") {
            all.retain(|(_, fault)| matches!(fault, Fault::DieBefore | Fault::DieAfter));
            return all;
        }
        let mut slice: Vec<_> = all.iter().skip(self.offset).step_by(STRIDE).collect();
        // Otherwise every run of the slice might miss its fault.
        if !slice.iter().any(|(write, _)| write.comes_in_every_run()) {
            slice.extend(all.iter().find(|(write, _)| write.comes_in_every_run()));
        }
        slice.into_iter().copied().collect()
    }
}

/// A panic's message then says which run it is from.
fn in_thread<T: Send>(name: &str, work: impl FnOnce() -> T + Send) -> thread::Result<T> {
    let builder = thread::Builder::new().name(name.to_owned());
    thread::scope(|scope| builder.spawn_scoped(scope, work).unwrap().join())
}
