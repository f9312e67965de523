//! One run of a scenario, and how it must end.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::thread::sleep;
use std::time::Instant;

use super::injector::{Fault, FaultInjector, Moment, QUIET, Write};
use super::scenario::{self, FOREIGN, SERVICE, Scenario};
use crate::context::TestCluster;
use crate::traffic::{Monitor, Routed};
use crate::{Service, Tapped, TestContext, Value, eventually, json};

const NUDGE: &str = "trimtab.dev/ignore";

/// All that a run leaves behind, in terms that do not differ between tests.
#[derive(Clone, Debug, Default, PartialEq)]
struct Ending {
    service: Option<Served>,
    resources: usize,
    /// How many of the resources from before the scenario are still there.
    survivors: usize,
    /// The ports of someone else's load balancer.
    foreign_ports: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq)]
struct Served {
    reason: String,
    /// Each type, and whether it is true. Backends' health is left out: no pod answers.
    conditions: Vec<(String, bool)>,
    finalizers: BTreeSet<String>,
    annotations: Vec<String>,
    keeps_address: bool,
    /// For each address: its ports, its backends, and a label that someone else has set.
    addresses: Vec<(Vec<String>, Option<Vec<u8>>, Value)>,
}

/// What clean runs of a scenario have shown.
pub(super) struct Reference {
    scenario: Scenario,
    pub(super) writes: Vec<Write>,
    twinning_creates: usize,
    plain: Ending,
    edited: Ending,
    deleted: Ending,
}

struct Run<C> {
    test: TestContext<C>,
    injector: FaultInjector,
    monitor: Monitor,
    /// The first that the Service has shown.
    addresses: OnceCell<Vec<IpAddr>>,
    /// Only a step that fails may be rolled back.
    may_roll_back: bool,
    resources: Vec<String>,
    foreign: Option<IpAddr>,
}

impl Ending {
    #[track_caller]
    fn assert_serves(&self, ports: &[&str], keeps_address: bool) {
        let Some(served) = &self.service else { return };
        assert_eq!(
            Vec::from_iter(
                served
                    .addresses
                    .iter()
                    .flat_map(|(ports, ..)| ports.clone())
            ),
            ports
        );
        assert!(served.keeps_address || !keeps_address, "{self:?}");
        assert!(
            served.conditions.iter().all(|(_, is_true)| *is_true),
            "{self:?}"
        );
        assert!(served.annotations.contains(&FOREIGN.to_owned()), "{self:?}");
    }
}

impl Reference {
    pub(super) fn record<C: Routed + Tapped>(
        test_cluster: &Arc<TestCluster>,
        scenario: Scenario,
    ) -> Self {
        let mut run = Run::<C>::prepare(test_cluster, scenario);
        run.injector.start(&mut run.test);
        let plain = run.settle();
        let writes = run.injector.writes();
        let twinning_creates = run.twinning_creates();
        assert_eq!(plain.service.is_none(), scenario == Scenario::Delete);
        let keeps_address = scenario != Scenario::Swap
            || run.test.get(SERVICE).0["metadata"]["annotations"]["trimtab.dev/scheme"].is_null();
        plain.assert_serves(scenario.ports(), keeps_address);
        run.test
            .cluster
            .kube
            .merge(&run.test.path(SERVICE), &scenario::edit());
        let edited = run.settle();
        edited.assert_serves(&[scenario::EDITED_PORT], keeps_address);
        run.test.delete(SERVICE);
        let deleted = run.settle();
        run.monitor.assert_no_gap();
        assert_eq!(
            deleted,
            Ending {
                foreign_ports: run.foreign.map(|_| vec!["TCP/16443".to_owned()]),
                ..Ending::default()
            }
        );
        Self {
            scenario,
            writes,
            twinning_creates,
            plain,
            edited,
            deleted,
        }
    }

    /// Panics unless the run ends as a clean one. Returns whether it came to the write.
    pub(super) fn run<C: Routed + Tapped>(
        &self,
        test_cluster: &Arc<TestCluster>,
        write: &Write,
        fault: Fault,
    ) -> bool {
        let mut run = Run::<C>::prepare(test_cluster, self.scenario);
        run.may_roll_back = fault == Fault::Fail;
        run.injector.arm(Moment::At(write.clone()), fault);
        run.injector.start(&mut run.test);
        let mut done_since = None;
        eventually(|| {
            if !run.injector.is_armed() {
                return Ok(());
            }
            // This also notes the first addresses.
            let ending = run.ending();
            if write.comes_in_every_run() {
                return Err(format!("the write has not come: {ending:?}"));
            }
            let is_over = ending == self.plain
                && done_since.get_or_insert_with(Instant::now).elapsed() > QUIET;
            is_over.then_some(()).ok_or(format!("{ending:?}"))
        });
        let was_reached = !run.injector.disarm();
        run.arrive_at(match fault {
            Fault::DeleteObject if was_reached => &self.deleted,
            Fault::EditObject if was_reached => &self.edited,
            _ => &self.plain,
        });
        // Writes in the process die with it, although they were counted.
        let has_lost_writes = C::WRITES_IN_PROCESS && fault == Fault::DieAfter;
        if fault.only_hides_the_write() && !has_lost_writes {
            assert_eq!(
                run.twinning_creates(),
                self.twinning_creates,
                "a create was repeated"
            );
        }
        if run.service().is_some() {
            run.test.delete(SERVICE);
            run.arrive_at(&self.deleted);
        }
        run.monitor.assert_no_gap();
        was_reached
    }
}

impl<C: Routed + Tapped> Run<C> {
    fn prepare(test_cluster: &Arc<TestCluster>, scenario: Scenario) -> Self {
        let mut test = TestContext::<C>::new(Arc::clone(test_cluster));
        let foreign = test.cloud.add_load_balancer("theirs");
        scenario.prepare(&mut test);
        let run = Self {
            injector: FaultInjector::attach(&test, scenario::target(&test)),
            monitor: Monitor::of_services(&test),
            addresses: OnceCell::new(),
            may_roll_back: false,
            resources: test.cloud.resources(),
            foreign,
            test,
        };
        run.injector.report_to(&run.monitor);
        run.service();
        run
    }

    /// Also takes note of its first addresses.
    fn service(&self) -> Option<Service> {
        let web = Service(self.test.cluster.kube.get(&self.test.path(SERVICE))?);
        if !web.ips().is_empty() {
            self.addresses.get_or_init(|| web.ips());
        }
        Some(web)
    }

    fn twinning_creates(&self) -> usize {
        let writes = self.injector.writes();
        writes
            .iter()
            .filter(|write| C::TWINNING_CREATE == Some(&write.operation))
            .count()
    }

    fn ending(&self) -> Ending {
        let cloud = &self.test.cloud;
        let served = |web: Service| {
            let annotations = web.0["metadata"]["annotations"]
                .as_object()
                .into_iter()
                .flat_map(|all| all.keys().cloned());
            let behind = |ip| {
                let ports = cloud.ports(ip);
                let label = if ports.is_empty() {
                    Value::Null
                } else {
                    cloud.labels(ip)["billing"].clone()
                };
                (ports, cloud.backends(ip), label)
            };
            Served {
                reason: web.condition("Ready", "reason").to_owned(),
                conditions: conditions(&web),
                finalizers: web.finalizers().into_iter().map(str::to_owned).collect(),
                annotations: annotations.filter(|key| key != NUDGE).collect(),
                keeps_address: Some(&web.ips()) == self.addresses.get(),
                // Only a ready Service's resources hold still for long enough to be read.
                addresses: web
                    .ips()
                    .into_iter()
                    .filter(|_| web.condition("Ready", "status") == "True")
                    .map(behind)
                    .collect(),
            }
        };
        let service = self.service().map(served);
        let resources = cloud.resources();
        Ending {
            service,
            survivors: resources
                .iter()
                .filter(|resource| self.resources.contains(resource))
                .count(),
            resources: resources.len(),
            foreign_ports: self.foreign.map(|ip| cloud.ports(ip)),
        }
    }

    /// Whether the controller writes nothing for a while, although it looks at any Service.
    fn is_quiet(&mut self) -> bool {
        let writes = self.injector.writes().len();
        if self
            .service()
            .is_some_and(|web| web.0["metadata"]["deletionTimestamp"].is_null())
        {
            self.test.await_resync();
        } else {
            sleep(QUIET);
        }
        self.injector.writes().len() == writes
    }

    /// How a clean run ends.
    fn settle(&mut self) -> Ending {
        eventually(|| {
            let is_done = |run: &Self| {
                run.service().is_none_or(|web| {
                    web.condition("Ready", "status") == "True"
                        && web.0["metadata"]["deletionTimestamp"].is_null()
                })
            };
            let is_settled = is_done(self) && self.is_quiet() && self.is_quiet() && is_done(self);
            is_settled
                .then(|| self.ending())
                .ok_or_else(|| format!("{:?}", self.service()))
        })
    }

    #[track_caller]
    fn arrive_at(&mut self, expected: &Ending) {
        eventually(|| {
            self.injector.revive(&mut self.test);
            let web = self.service();
            if let Some(web) = web.as_ref().filter(|_| self.may_roll_back) {
                nudge(&self.test, web);
            }
            let is_likely = web.as_ref().map(|web| web.condition("Ready", "reason"))
                == expected
                    .service
                    .as_ref()
                    .map(|served| served.reason.as_str());
            if !is_likely {
                return Err(format!(
                    "the Service is {:?}",
                    web.map(|web| web.0["status"].to_string())
                ));
            }
            let ending = self.ending();
            self.injector.revive(&mut self.test);
            let has_arrived = ending == *expected && self.is_quiet() && self.ending() == *expected;
            has_arrived.then_some(()).ok_or(format!(
                "expected, and at rest:\n{expected:?}\nhave:\n{ending:?}"
            ))
        });
    }
}

fn conditions(service: &Service) -> Vec<(String, bool)> {
    let types = service
        .condition_types()
        .into_iter()
        .filter(|kind| kind != "BackendsHealthy");
    types
        .map(|kind| (kind.clone(), service.condition(&kind, "status") == "True"))
        .collect()
}

/// A replacement that has failed is rolled back, and by design waits for the next edit.
pub(super) fn nudge<C: Tapped>(test: &TestContext<C>, service: &Service) {
    if service.message().contains("rolled back") {
        let edit =
            json!({"metadata": {"annotations": {NUDGE: format!("{:x}", fastrand::u32(..))}}});
        test.cluster.kube.merge(
            &test.path(service.0["metadata"]["name"].as_str().unwrap()),
            &edit,
        );
    }
}
