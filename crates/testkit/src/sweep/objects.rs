//! The sweep for what a provider serves beside load balancers.

use std::sync::Arc;
use std::thread::sleep;
use std::time::Instant;

use super::driver::Sweep;
use super::injector::{Fault, FaultInjector, Moment, QUIET, Target, Write};
use crate::context::TestCluster;
use crate::{Service, Tapped, TestContext, Value, eventually};

/// One change to one object, which must end the same whatever goes wrong on the way.
pub struct ObjectScenario<C> {
    pub name: &'static str,
    /// The controller's flags.
    pub flags: fn(&TestContext<C>) -> Vec<String>,
    /// Leaves the controller stopped, and the object asking for the change.
    pub prepare: fn(&mut TestContext<C>),
    /// The object's path in the Kubernetes API.
    pub path: fn(&TestContext<C>) -> String,
    /// The type of the condition that says whether the cloud matches the object.
    pub condition: &'static str,
    /// A merge patch, which some runs apply in the middle of the change.
    pub edit: Value,
    /// What the cloud holds, in terms that do not differ between tests.
    pub cloud_state: fn(&TestContext<C>) -> Vec<String>,
    /// That state after the change.
    pub changed: &'static [&'static str],
    /// That state after the edit.
    pub edited: &'static [&'static str],
    /// That state once the object is gone.
    pub deleted: &'static [&'static str],
    /// Every controller serves objects of its kind, so runs must take turns.
    pub is_exclusive: bool,
}

/// What an object that is up to date carries.
#[derive(Clone, Debug, PartialEq)]
struct Traces {
    finalizers: Vec<String>,
    annotations: Vec<String>,
}

impl<C: Tapped> ObjectScenario<C> {
    pub fn sweep(&self, host: &TestContext<C>) {
        let cluster = host.test_cluster();
        let mut clean = Run::prepare(self, &cluster);
        clean.injector.start(&mut clean.test);
        let traces = clean.arrive_at(self.changed);
        let writes = clean.injector.writes();
        clean.edit();
        let edited = if traces.is_some() {
            self.edited
        } else {
            self.deleted
        };
        clean.arrive_at(edited);
        clean.finish();

        let sweep = Sweep {
            name: self.name.to_owned(),
            writes: &writes,
            offset: self.name.len() % Fault::ALL.len(),
            is_parallel: !self.is_exclusive,
        };
        sweep.run::<C>(|write, fault| {
            let mut run = Run::prepare(self, &cluster);
            let was_reached = run.meet(write, fault);
            match fault {
                Fault::DeleteObject if was_reached => {}
                Fault::EditObject if was_reached => assert_eq!(run.arrive_at(edited), traces),
                _ => assert_eq!(run.arrive_at(self.changed), traces),
            }
            run.finish();
            was_reached
        });
    }
}

struct Run<'a, C> {
    scenario: &'a ObjectScenario<C>,
    test: TestContext<C>,
    injector: FaultInjector,
    path: String,
}

impl<'a, C: Tapped> Run<'a, C> {
    fn prepare(scenario: &'a ObjectScenario<C>, cluster: &Arc<TestCluster>) -> Self {
        let mut test = TestContext::new(Arc::clone(cluster));
        (scenario.prepare)(&mut test);
        let path = (scenario.path)(&test);
        let target = Target {
            path: path.clone(),
            edit: scenario.edit.clone(),
            flags: (scenario.flags)(&test),
        };
        Self {
            injector: FaultInjector::attach(&test, target),
            scenario,
            test,
            path,
        }
    }

    fn edit(&self) {
        let kube = &self.test.cluster.kube;
        kube.merge(&self.path, &self.scenario.edit);
    }

    /// Starts the controller, and returns whether it came to the write.
    fn meet(&mut self, write: &Write, fault: Fault) -> bool {
        self.injector.arm(Moment::At(write.clone()), fault);
        self.injector.start(&mut self.test);
        let mut done_since = None;
        eventually(|| {
            if !self.injector.is_armed() {
                return Ok(());
            }
            self.check(self.scenario.changed)?;
            let done_for = done_since.get_or_insert_with(Instant::now).elapsed();
            if write.comes_in_every_run() || done_for < QUIET {
                return Err("the write may yet come".to_owned());
            }
            Ok(())
        });
        !self.injector.disarm()
    }

    /// Fails unless the cloud is as expected, and the object is up to date or gone.
    fn check(&self, expected: &[&str]) -> Result<Option<Traces>, String> {
        let object = self.test.cluster.kube.get(&self.path).map(Service);
        if let Some(object) = &object {
            let is_deleting = !object.0["metadata"]["deletionTimestamp"].is_null();
            if is_deleting || object.condition(self.scenario.condition, "status") != "True" {
                return Err(format!("the object has {}", object.0["status"]));
            }
        }
        let state = (self.scenario.cloud_state)(&self.test);
        if state != expected {
            return Err(format!("expected {expected:?}, have {state:?}"));
        }
        Ok(object.as_ref().map(Traces::of))
    }

    /// Waits until the run is at rest in this state. Returns `None` if the object is gone.
    #[track_caller]
    fn arrive_at(&mut self, expected: &[&str]) -> Option<Traces> {
        eventually(|| {
            self.injector.revive(&mut self.test);
            self.check(expected)?;
            let writes = self.injector.writes().len();
            sleep(QUIET);
            if self.injector.writes().len() > writes {
                return Err("the controller still writes".to_owned());
            }
            self.check(expected)
        })
    }

    fn finish(mut self) {
        self.test.cluster.kube.delete(&self.path);
        assert_eq!(self.arrive_at(self.scenario.deleted), None);
    }
}

impl Traces {
    fn of(object: &Service) -> Self {
        let mut finalizers = Vec::from_iter(object.finalizers().into_iter().map(str::to_owned));
        finalizers.sort();
        let annotations = object.0["metadata"]["annotations"].as_object();
        let keys = annotations.into_iter().flat_map(|all| all.keys().cloned());
        Self {
            finalizers,
            annotations: keys.collect(),
        }
    }
}
