//! Runs every live scenario with real packets, and prints how many attempts have failed.

use std::process::ExitCode;
use std::sync::{Arc, Mutex};

use super::live::{Run, scenarios};
use super::packets::{Tally, set_up_root};
use super::routed::{Routed, Targets};
use crate::{Case, Isolation};

/// `cargo xtask traffic` sets this variable, once it has made the namespaces.
pub const REAL_PACKETS: &str = "TRIMTAB_TEST_REAL_PACKETS";

struct Row {
    scenario: &'static str,
    policy: &'static str,
    tally: Tally,
}

/// The `main` of a test binary whose cloud forwards traffic on this machine.
pub fn run_with_real_packets<C: Routed>() -> ExitCode {
    set_up_root();
    let rows = Arc::<Mutex<Vec<Row>>>::default();
    let mut cases = Vec::new();
    for targets in Targets::<C>::nodes() {
        for (name, scenario) in scenarios::<C>() {
            let rows = Arc::clone(&rows);
            cases.push(Case {
                name: format!("{}::{}::{name}", module_path!(), targets.name),
                isolation: Isolation::Alone,
                run: Box::new(move |test| {
                    let mut run = Run::with_real_packets(test, targets.serve);
                    run.play(scenario);
                    if let Some(tally) = run.tally() {
                        rows.lock().unwrap().push(Row {
                            scenario: name,
                            policy: targets.name,
                            tally,
                        });
                    }
                    run.assert_no_gap();
                }),
            });
        }
    }
    let code = crate::run(cases.into_iter());
    print_table(&mut rows.lock().unwrap());
    code
}

fn print_table(rows: &mut [Row]) {
    rows.sort_by_key(|row| (row.scenario, row.policy));
    println!(
        "{:<28}{:<10}{:<14}{:<14}FAILING FOR",
        "SCENARIO", "POLICY", "TCP FAILED", "UDP FAILED"
    );
    for row in rows {
        let Tally { tcp, udp, .. } = row.tally;
        let seconds = row.tally.failing_for.as_secs_f64();
        let scenario = row.scenario.replace('_', " ");
        println!(
            "{scenario:<28}{:<10}{tcp:<14}{udp:<14}{seconds:.1} s",
            row.policy
        );
    }
}
