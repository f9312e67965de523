//! Pool swaps, which delete a listener before they add its successor, and their rollbacks.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::Duration;

use trimtab_simulator_exoscale::Fault;
use trimtab_testkit::{Case, Cloud, Outcome, assert_mentions, cases, eventually_eq, json, service};

use crate::cloud::{Exoscale, TestContext};
use crate::names::{ADD, DELETE, EXTERNAL, NAME, POOL_ID, key};

const ABSENT: &str = "99999999-9999-9999-9999-999999999999";
const REFUSAL: Fault = Fault::Refuse(400, "pool has no public IP");

pub fn cases() -> impl Iterator<Item = Case<Exoscale>> {
    cases![Shared:
        a_minute_of_passing_errors_rolls_back_and_the_hold_ends_by_itself,
        a_swap_keeps_the_nlb_whether_own_or_external,
        a_refused_swap_is_rolled_back_once,
        a_swap_whose_operation_is_refused_is_rolled_back,
        a_swap_that_meets_a_passing_error_goes_through,
        a_swap_whose_reply_is_lost_goes_through,
        sigterm_lets_a_swap_end,
        a_refused_swap_is_rolled_back_after_a_kill,
        a_rollback_finds_the_inferred_pool_among_several,
        drift_is_repaired_during_a_hold,
        a_hold_outlasts_a_failed_read_and_a_restart,
        a_service_deleted_during_a_failing_swap_leaks_nothing,
        a_pool_that_vanishes_during_a_swap_brings_the_old_one_back,
        a_rollback_that_cannot_work_goes_forward,
    ]
}

/// The Service `web` on the Nodes' pool, and another pool to move it to.
struct Swap {
    ip: IpAddr,
    old: String,
    new: String,
    /// How many writes came before the swap.
    writes: usize,
}

impl Swap {
    fn prepare(test: &mut TestContext, ports: &[&str]) -> Self {
        Self {
            ip: test.provision(service("web").ports(ports)).ip(),
            old: test.cloud.pool.clone(),
            new: test.cloud.add_spare_pool("new"),
            writes: test.cloud.writes(),
        }
    }

    fn ask(&self, test: &TestContext) {
        test.annotate("web", POOL_ID, &*self.new);
    }

    /// Has the API refuse every listener on the new pool.
    fn refuse_for_good(&self, test: &TestContext) {
        test.cloud.with(|account| {
            let pool = account.pools.iter_mut().find(|pool| pool["id"] == self.new);
            pool.unwrap()["public-ip-assignment"] = json!("none");
        });
    }

    /// Returns once the old listener's slow deletion has begun.
    fn begin_slowly(&self, test: &TestContext) {
        test.cloud.set_operation_time(Duration::from_secs(2));
        self.ask(test);
        eventually_eq(|| test.cloud.api.count(DELETE), 1);
        test.cloud.set_operation_time(Duration::from_millis(50));
    }

    #[track_caller]
    fn await_rollback(&self, test: &TestContext) {
        let ports = test.get("web").0["spec"]["ports"].as_array().unwrap().len();
        test.await_that("web", |web| web.message().contains("rolled back"));
        eventually_eq(|| test.cloud.pools(self.ip), vec![&*self.old; ports]);
    }

    fn writes(&self, test: &TestContext) -> Vec<String> {
        test.cloud.writes_after(self.writes)
    }
}

fn a_swap_keeps_the_nlb_whether_own_or_external(test: &mut TestContext) {
    let old = test.cloud.pool.clone();
    let new = test.cloud.add_spare_pool("new");
    test.cloud.add_nlb("guest");
    for (name, external) in [("own", "false"), ("guest", "true")] {
        let manifest = service(name)
            .annotated(NAME, name)
            .annotated(EXTERNAL, external)
            .annotated(POOL_ID, &old);
        let ip = test.provision(manifest).ip();
        let writes = test.cloud.writes();
        test.annotate(name, POOL_ID, ABSENT);
        let waiting = test.await_reason(name, "DependencyNotReady");
        assert_mentions(waiting.message(), &[ABSENT]);
        assert_eq!(waiting.annotation(POOL_ID), Some(ABSENT));
        assert_eq!(test.cloud.pools(ip), [&*old]);

        test.annotate(name, POOL_ID, &*new);
        assert_eq!(test.await_reason(name, "UpToDate").ips(), [ip]);
        assert_eq!(test.cloud.pools(ip), [&*new]);
        assert_eq!(test.cloud.writes_after(writes), [DELETE, ADD]);
    }
}

/// Returns the writes that the attempt has cost.
fn swap_and_roll_back(test: &mut TestContext, fault: Fault, cause: &str) -> Vec<String> {
    let swap = Swap::prepare(test, &["TCP/80", "TCP/443"]);
    test.cloud.api.inject(ADD, fault);
    swap.ask(test);
    swap.await_rollback(test);
    test.assert_at_rest();
    test.start(&[]);
    test.await_resync();
    let web = test.await_reason("web", "CloudError");
    assert_mentions(web.message(), &[cause, "rolled back"]);
    assert_eq!(web.ips(), [swap.ip]);
    assert_eq!(web.annotation(POOL_ID), Some(&*swap.new));
    assert_eq!(test.cloud.pools(swap.ip), [&*swap.old; 2]);
    let writes = swap.writes(test);

    test.annotate("web", &key("service-strategy"), "source-hash");
    test.await_reason("web", "UpToDate");
    assert_eq!(test.cloud.pools(swap.ip), [&*swap.new; 2]);
    writes
}

fn a_refused_swap_is_rolled_back_once(test: &mut TestContext) {
    let writes = swap_and_roll_back(test, REFUSAL, "pool has no public IP");
    assert_eq!(writes, [DELETE, ADD, ADD], "only one port is cut");
}

fn a_swap_whose_operation_is_refused_is_rolled_back(test: &mut TestContext) {
    let writes = swap_and_roll_back(test, Fault::FailOperation("incorrect"), "incorrect");
    assert_eq!(writes, [DELETE, ADD, DELETE, ADD]);
}

fn swap_despite(test: &mut TestContext, fault: Fault, writes: &[&str]) {
    let swap = Swap::prepare(test, &["TCP/80"]);
    test.cloud.api.inject(ADD, fault);
    swap.ask(test);
    eventually_eq(|| swap.writes(test), writes);
    test.assert_at_rest();
    test.await_reason("web", "UpToDate");
    assert_eq!(test.cloud.pools(swap.ip), [&*swap.new]);
    assert_eq!(swap.writes(test), writes);
}

fn a_swap_that_meets_a_passing_error_goes_through(test: &mut TestContext) {
    let fault = Fault::FailOperation("fault");
    swap_despite(test, fault, &[DELETE, ADD, DELETE, ADD]);
}

fn a_swap_whose_reply_is_lost_goes_through(test: &mut TestContext) {
    swap_despite(test, Fault::LoseReply, &[DELETE, ADD]);
}

fn sigterm_lets_a_swap_end(test: &mut TestContext) {
    let swap = Swap::prepare(test, &["TCP/80", "TCP/443"]);
    swap.begin_slowly(test);
    test.controller().process.terminate();
    assert!(test.controller().await_exit().success());
    assert_eq!(
        test.cloud.pools(swap.ip),
        [swap.old, swap.new],
        "the open gap is closed, and no other is opened"
    );
}

fn kill_after_the_delete(test: &mut TestContext, swap: &Swap) {
    swap.refuse_for_good(test);
    swap.begin_slowly(test);
    test.kill();
    eventually_eq(|| test.cloud.ports(swap.ip), [""; 0]);
    test.start(&[]);
}

fn a_refused_swap_is_rolled_back_after_a_kill(test: &mut TestContext) {
    let swap = Swap::prepare(test, &["TCP/80"]);
    kill_after_the_delete(test, &swap);
    swap.await_rollback(test);
    assert_eq!(swap.writes(test), [DELETE, ADD, ADD]);
}

fn a_rollback_finds_the_inferred_pool_among_several(test: &mut TestContext) {
    let mut swap = Swap::prepare(test, &["TCP/80"]);
    swap.new = test.cloud.add_node_pool("second", [2]);
    kill_after_the_delete(test, &swap);
    swap.await_rollback(test);
}

fn hold(test: &mut TestContext) -> Swap {
    let swap = Swap::prepare(test, &["TCP/80"]);
    swap.refuse_for_good(test);
    swap.ask(test);
    swap.await_rollback(test);
    test.assert_at_rest();
    swap
}

fn drift_is_repaired_during_a_hold(test: &mut TestContext) {
    let swap = hold(test);
    test.cloud.delete_listeners(swap.ip);
    test.await_resync();
    swap.await_rollback(test);
}

fn a_hold_outlasts_a_failed_read_and_a_restart(test: &mut TestContext) {
    let swap = hold(test);
    test.cloud.set_outage(true);
    test.await_resync();
    test.await_that("web", |web| web.message().contains("cannot read the cloud"));
    test.kill();
    test.cloud.set_outage(false);

    let plan = Outcome::of(&mut test.command(&["plan"])).text;
    assert_mentions(&plan, &["rolled back"]);
    assert!(!plan.contains("replace listener TCP/80 "), "{plan}");
    test.start(&[]);
    test.assert_at_rest();
    swap.await_rollback(test);
    assert_eq!(swap.writes(test), [DELETE, ADD, ADD]);
}

fn a_service_deleted_during_a_failing_swap_leaks_nothing(test: &mut TestContext) {
    let swap = Swap::prepare(test, &["TCP/80"]);
    test.cloud.api.inject(ADD, REFUSAL);
    swap.begin_slowly(test);
    test.remove("web");
    test.assert_nothing_left();
}

fn a_pool_that_vanishes_during_a_swap_brings_the_old_one_back(test: &mut TestContext) {
    let swap = Swap::prepare(test, &["TCP/80"]);
    test.cloud.api.inject(ADD, Fault::Refuse(503, "later"));
    swap.begin_slowly(test);
    test.cloud.with(|account| account.pools.pop());
    test.await_reason("web", "DependencyNotReady");
    eventually_eq(|| test.cloud.pools(swap.ip), [&*swap.old]);
}

fn a_rollback_that_cannot_work_goes_forward(test: &mut TestContext) {
    let swap = Swap::prepare(test, &["TCP/80"]);
    test.cloud.api.inject(ADD, REFUSAL);
    swap.begin_slowly(test);
    test.cloud.with(|account| account.pools.remove(0));
    eventually_eq(|| test.cloud.pools(swap.ip), [&*swap.new]);
    test.await_reason("web", "UpToDate");
}

fn a_minute_of_passing_errors_rolls_back_and_the_hold_ends_by_itself(test: &mut TestContext) {
    const MOST_OF_A_MINUTE: Duration = Duration::from_secs(45);
    let swap = Swap::prepare(test, &["TCP/80"]);
    let is_failing = Arc::new(AtomicBool::new(true));
    let fails = Arc::clone(&is_failing);
    test.cloud.api.tap(Arc::new(move |operation| {
        let is_hit = operation == ADD && fails.load(Ordering::Relaxed);
        is_hit.then_some(Fault::Refuse(503, "Service unavailable"))
    }));
    swap.ask(test);
    sleep(MOST_OF_A_MINUTE);
    assert!(!test.get("web").message().contains("rolled back"));

    test.await_that("web", |web| web.message().contains("rolled back"));
    is_failing.store(false, Ordering::Relaxed);
    eventually_eq(|| test.cloud.pools(swap.ip), [swap.old.as_str()]);

    sleep(MOST_OF_A_MINUTE);
    eventually_eq(|| test.cloud.pools(swap.ip), [swap.new.as_str()]);
    test.await_reason("web", "UpToDate");
}
