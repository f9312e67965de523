//! Proof by exhaustion: every fault at every write of every scenario, and random histories.
//!
//! A test run takes a slice. With `SWEEP=all`, which `cargo xtask soak` sets, it takes everything.

mod history;
mod injector;
mod run;
mod scenario;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use self::injector::Fault;
use self::run::Reference;
use self::scenario::Scenario;
use crate::{Case, Cloud, Tap, TestContext, cases};

const RUNS_AT_ONCE: usize = 3;
/// It shares no factor with the number of faults, so that a slice meets them all.
const STRIDE: usize = 17;

/// A cloud whose writes can be watched, and made to fail.
pub trait Tapped: Cloud {
    /// Why an operation of this cloud's may fail.
    const FAILURE: &'static str;
    /// The controller is its own cloud, so a write dies with it, and no read can lag.
    const WRITES_IN_PROCESS: bool = false;
    /// The operation that makes a second resource when it is repeated, since names need not be unique.
    const TWINNING_CREATE: Option<&'static str> = None;

    fn tap(&self, tap: Tap);
}

pub fn cases<C: Tapped>() -> impl Iterator<Item = Case<C>> {
    let take_over = cases![Shared: take_over].filter(|_| C::SERVE_AS_VENDOR.is_some());
    cases![Shared: create, swap, delete, protocol_change, port_change]
        .chain(take_over)
        .chain(history::cases())
}

macro_rules! sweeps {
    ($($case:ident: $scenario:ident),+) => {$(
        fn $case<C: Tapped>(host: &mut TestContext<C>) {
            sweep(host, Scenario::$scenario);
        }
    )+};
}

sweeps!(create: Create, port_change: PortChange, protocol_change: ProtocolChange, swap: Swap, take_over: TakeOver, delete: Delete);

pub(crate) fn is_full() -> bool {
    std::env::var("SWEEP").is_ok_and(|it| it == "all")
}

fn sweep<C: Tapped>(host: &TestContext<C>, scenario: Scenario) {
    let test_cluster = host.test_cluster();
    let reference = Reference::record::<C>(&test_cluster, scenario);
    let all = reference
        .writes
        .iter()
        .flat_map(|write| Fault::ALL.map(|fault| (write, fault)));
    let all = all.filter(|(write, fault)| {
        *fault != Fault::StaleRead || !C::WRITES_IN_PROCESS || write.is_to_kubernetes
    });
    let chosen: Vec<_> = if is_full() {
        all.collect()
    } else {
        all.skip(scenario as usize).step_by(STRIDE).collect()
    };

    let (next, reached, failures) = (
        AtomicUsize::new(0),
        AtomicUsize::new(0),
        Mutex::new(Vec::new()),
    );
    let work = || {
        while let Some((write, fault)) = chosen.get(next.fetch_add(1, Ordering::Relaxed)) {
            let name = format!("{scenario:?}: {fault:?} at {write}");
            let run = || {
                catch_unwind(AssertUnwindSafe(|| {
                    reference.run::<C>(&test_cluster, write, *fault)
                }))
            };
            let thread = std::thread::Builder::new().name(name.clone());
            match std::thread::scope(|scope| {
                thread.spawn_scoped(scope, run).unwrap().join().unwrap()
            }) {
                Ok(true) => drop(reached.fetch_add(1, Ordering::Relaxed)),
                Ok(false) if write.is_first_of_its_kind() => failures
                    .lock()
                    .unwrap()
                    .push(format!("{name}: never came to it")),
                Ok(false) => {}
                Err(_) => failures.lock().unwrap().push(name),
            }
        }
    };
    std::thread::scope(|scope| (0..RUNS_AT_ONCE).for_each(|_| drop(scope.spawn(work))));

    // How often progress is written depends on timing, so a run may not come to a repeated write.
    let (reached, failures) = (reached.into_inner(), failures.into_inner().unwrap());
    println!(
        "swept {} {scenario:?}: {} writes, {} runs, {reached} met their fault and passed",
        C::NAME,
        reference.writes.len(),
        chosen.len()
    );
    assert_eq!(failures, [""; 0]);
    assert!(reached > 0, "no run met its fault");
}
