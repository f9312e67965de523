//! Watches a controller's writes, and lets one of them go wrong.

use std::fmt;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::proxy::REPORT;
use crate::traffic::Monitor;
use crate::{Fault as ApiFault, Kube, Tapped, TestContext, Value};

/// Longer than the first retry takes, and shorter than any provider's settling time.
const LAG: Duration = Duration::from_millis(1200);
/// Longer than any operation that may still be under way.
pub(super) const QUIET: Duration = Duration::from_millis(1200);

/// The object that some faults edit or delete, and the flags of the controller that serves it.
#[derive(Clone)]
pub(super) struct Target {
    pub(super) path: String,
    pub(super) edit: Value,
    pub(super) flags: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    DieBefore,
    DieAfter,
    LoseReply,
    Fail,
    StaleRead,
    DeleteObject,
    EditObject,
}

impl Fault {
    pub(super) const ALL: [Self; 7] = [
        Self::DieBefore,
        Self::DieAfter,
        Self::LoseReply,
        Self::Fail,
        Self::StaleRead,
        Self::DeleteObject,
        Self::EditObject,
    ];

    /// The write takes effect, and the object asks for the same as before.
    pub(super) fn only_hides_the_write(self) -> bool {
        matches!(self, Self::DieAfter | Self::LoseReply | Self::StaleRead)
    }
}

/// Steps run at once, so a write is known by its operation and by how many like it came before.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Write {
    pub(super) is_to_kubernetes: bool,
    pub(super) operation: String,
    earlier: usize,
}

impl Write {
    /// How often a write repeats, and whether a report gets a write of its own, depends on timing.
    pub(super) fn comes_in_every_run(&self) -> bool {
        self.earlier == 0 && !self.operation.contains(REPORT)
    }
}

impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} no. {}", self.operation, self.earlier + 1)
    }
}

pub(super) enum Moment {
    At(Write),
    /// When this many more writes have passed.
    After(usize),
}

impl Moment {
    fn has_come(&mut self, write: &Write) -> bool {
        match self {
            Self::At(awaited) => awaited == write,
            Self::After(0) => true,
            Self::After(count) => {
                *count -= 1;
                false
            }
        }
    }
}

#[derive(Default)]
struct State {
    writes: Vec<Write>,
    armed: Option<(Moment, Fault)>,
    /// Only while the process has not been waited for, so that the ID is still its own.
    victim: Option<Pid>,
    /// The mock writes in the controller's process, which has to live until the write has landed.
    dies_when_landed: bool,
    has_killed: bool,
}

#[derive(Clone)]
pub(super) struct FaultInjector {
    state: Arc<Mutex<State>>,
    kube: Kube,
    target: Target,
    /// It is asked before each write to the cloud.
    monitor: Arc<OnceLock<Monitor>>,
}

impl FaultInjector {
    pub(super) fn attach<C: Tapped>(test: &TestContext<C>, target: Target) -> Self {
        let injector = Self {
            state: Arc::default(),
            kube: test.cluster.kube.clone(),
            target,
            monitor: Arc::default(),
        };
        let [cloud, kubernetes] = [false, true].map(|is_to_kubernetes| {
            let injector = injector.clone();
            Arc::new(move |operation: &str| injector.meet::<C>(is_to_kubernetes, operation))
        });
        test.cloud.tap(cloud);
        test.proxy.tap(kubernetes);
        injector
    }

    pub(super) fn report_to(&self, monitor: &Monitor) {
        self.monitor.get_or_init(|| monitor.clone());
    }

    pub(super) fn arm(&self, moment: Moment, fault: Fault) {
        self.state.lock().unwrap().armed = Some((moment, fault));
    }

    pub(super) fn is_armed(&self) -> bool {
        self.state.lock().unwrap().armed.is_some()
    }

    /// Returns whether it was still waiting for its moment.
    pub(super) fn disarm(&self) -> bool {
        self.state.lock().unwrap().armed.take().is_some()
    }

    pub(super) fn writes(&self) -> Vec<Write> {
        self.state.lock().unwrap().writes.clone()
    }

    /// Writes wait until the new process is known.
    pub(super) fn start<C: Tapped>(&self, test: &mut TestContext<C>) {
        let mut state = self.state.lock().unwrap();
        test.start_with(test.command(&["run"]).args(&self.target.flags));
        state.victim = Pid::from_raw(test.controller().process.id() as i32);
        state.has_killed = false;
        state.dies_when_landed = false;
    }

    pub(super) fn revive<C: Tapped>(&self, test: &mut TestContext<C>) {
        if self.state.lock().unwrap().has_killed {
            self.start(test);
        }
    }

    /// An empty operation says that the mock has carried out a write whose reply is to be lost.
    fn meet<C: Tapped>(&self, is_to_kubernetes: bool, operation: &str) -> Option<ApiFault> {
        if !is_to_kubernetes && let Some(monitor) = self.monitor.get() {
            monitor.sample();
        }
        let mut state = self.state.lock().unwrap();
        if operation.is_empty() {
            if std::mem::take(&mut state.dies_when_landed) {
                state.kill();
            }
            return None;
        }
        let earlier = state
            .writes
            .iter()
            .filter(|write| write.operation == operation)
            .count();
        let write = Write {
            is_to_kubernetes,
            operation: operation.to_owned(),
            earlier,
        };
        state.writes.push(write.clone());
        let (_, fault) = state.armed.take_if(|(moment, _)| moment.has_come(&write))?;
        match fault {
            Fault::DieBefore => state.kill(),
            Fault::DieAfter if C::WRITES_IN_PROCESS && !is_to_kubernetes => {
                state.dies_when_landed = true
            }
            Fault::DieAfter => state.kill(),
            Fault::DeleteObject => self.kube.delete(&self.target.path),
            Fault::EditObject => {
                self.kube.merge(&self.target.path, &self.target.edit);
            }
            Fault::LoseReply | Fault::Fail | Fault::StaleRead => {}
        }
        match fault {
            Fault::DieBefore => Some(ApiFault::Refuse(503, "Service unavailable")),
            Fault::DieAfter | Fault::LoseReply => Some(ApiFault::Vanish(LAG)),
            Fault::Fail => Some(ApiFault::FailOperation(C::FAILURE)),
            Fault::StaleRead => Some(ApiFault::StaleReads(LAG)),
            Fault::DeleteObject | Fault::EditObject => None,
        }
    }
}

impl State {
    fn kill(&mut self) {
        if let Some(victim) = self.victim.take() {
            kill_process(victim, Signal::KILL).unwrap();
            self.has_killed = true;
        }
    }
}
