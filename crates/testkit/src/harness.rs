//! Runs cases on shared API servers.

use std::process::ExitCode;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, TryLockError};
use std::thread::sleep;
use std::time::Duration;

use libtest_mimic::{Arguments, Completion, Trial};
use serde_json::json;

use crate::context::TestCluster;
use crate::{Cloud, TestContext};

/// Cases mostly wait, so more run at once than there are cores.
const CASES_AT_ONCE: usize = 9;
/// The cases that run alone take turns on this many clusters.
const PRIVATE_CLUSTERS: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Isolation {
    /// Beside other cases, each with its own namespace, class and cloud.
    Shared,
    /// For a case that changes Nodes or serves Services without a class.
    Alone,
}

type Steps<C> = Box<dyn Fn(&mut TestContext<C>) + Send>;

pub struct Case<C: Cloud> {
    pub name: String,
    pub isolation: Isolation,
    pub run: Steps<C>,
}

/// Lists functions as cases: `cases![Shared: first, second]`.
#[macro_export]
macro_rules! cases {
    ($isolation:ident: $($case:ident),+ $(,)?) => {
        [$($crate::Case {
            name: concat!(module_path!(), "::", stringify!($case)).to_owned(),
            isolation: $crate::Isolation::$isolation,
            run: Box::new($case),
        }),+].into_iter()
    };
}

#[derive(Default)]
struct TestClusters {
    shared: OnceLock<Arc<TestCluster>>,
    private: [Mutex<Option<Arc<TestCluster>>>; PRIVATE_CLUSTERS],
}

/// The `main` of a test binary.
pub fn run<C: Cloud>(cases: impl Iterator<Item = Case<C>>) -> ExitCode {
    let clusters = Arc::new(TestClusters::default());
    let trial = |case: Case<C>| {
        let clusters = Arc::clone(&clusters);
        let (_crate, name) = case.name.split_once("::").unwrap();
        let name = name.to_owned();
        Trial::ignorable_test(name, move || Ok(clusters.run(&case)))
    };
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(CASES_AT_ONCE);
    libtest_mimic::run(
        &arguments,
        spread(cases.collect()).into_iter().map(trial).collect(),
    )
    .exit_code()
}

/// Spaces out the cases that run alone, so that they do not all hold a thread to wait for each
/// other.
fn spread<C: Cloud>(cases: Vec<Case<C>>) -> Vec<Case<C>> {
    let (alone, mut all): (Vec<_>, Vec<_>) = cases
        .into_iter()
        .partition(|case| case.isolation == Isolation::Alone);
    let gap = all.len() / alone.len().max(1) + 1;
    for (index, case) in alone.into_iter().enumerate() {
        all.insert((index * gap).min(all.len()), case);
    }
    all
}

impl TestClusters {
    /// Waits for a private cluster. One on which a case has failed is used again.
    fn take_private(&self) -> MutexGuard<'_, Option<Arc<TestCluster>>> {
        loop {
            for slot in &self.private {
                match slot.try_lock() {
                    Ok(free) => return free,
                    Err(TryLockError::Poisoned(free)) => return free.into_inner(),
                    Err(TryLockError::WouldBlock) => {}
                }
            }
            sleep(Duration::from_millis(100));
        }
    }

    fn run<C: Cloud>(&self, case: &Case<C>) -> Completion {
        let start = || Arc::new(TestCluster::set(C::CHART_VALUES));
        match case.isolation {
            Isolation::Shared => {
                let cluster = self.shared.get_or_init(|| reset::<C>(start()));
                let nodes = || cluster.cluster.kube.list("/api/v1/nodes");
                let before = nodes();
                let completion = run_on(Arc::clone(cluster), case);
                assert!(
                    nodes() == before,
                    "this case or one beside it has changed the Nodes, and so must run alone"
                );
                completion
            }
            Isolation::Alone => {
                let mut private = self.take_private();
                let cluster = Arc::clone(private.get_or_insert_with(start));
                run_on(reset::<C>(cluster), case)
            }
        }
    }
}

fn run_on<C: Cloud>(cluster: Arc<TestCluster>, case: &Case<C>) -> Completion {
    let mut test = TestContext::new(cluster);
    (case.run)(&mut test);
    test.skipped
        .map_or(Completion::Completed, Completion::ignored_with)
}

/// Leaves two Nodes, and no Service of an earlier case.
fn reset<C: Cloud>(test_cluster: Arc<TestCluster>) -> Arc<TestCluster> {
    let cluster = &test_cluster.cluster;
    for service in cluster
        .kube
        .list("/api/v1/services?fieldSelector=metadata.namespace!=default")
    {
        let name = |field: &str| service["metadata"][field].as_str().unwrap().to_owned();
        let path = format!(
            "/api/v1/namespaces/{}/services/{}",
            name("namespace"),
            name("name")
        );
        cluster
            .kube
            .merge(&path, &json!({"metadata": {"finalizers": null}}));
        cluster.kube.delete(&path);
    }
    cluster.kube.delete("/api/v1/nodes");
    for number in [1, 2] {
        cluster.add_node(number, &C::provider_id(number));
    }
    test_cluster
}
