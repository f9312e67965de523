use std::collections::VecDeque;
use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::cluster::kubeconfig;
use crate::proxy::Proxy;
use crate::service::ports_of;
use crate::{
    Cloud, Cluster, Controller, Manifest, Process, Service, Shape, eventually, eventually_eq,
};

/// Gives the watches time to deliver what a test has done just before it asks for a resync.
const WATCH_LAG: Duration = Duration::from_millis(300);

/// What tests share: a cluster with the chart installed.
pub(crate) struct TestCluster {
    pub(crate) cluster: Arc<Cluster>,
    /// Of the chart's ServiceAccount.
    token: String,
    free_subnets: Mutex<VecDeque<u8>>,
}

impl TestCluster {
    pub(crate) fn set(chart_values: &str) -> Self {
        let cluster = Arc::new(Cluster::start().unwrap());
        Self {
            token: cluster.install_chart(chart_values),
            cluster,
            free_subnets: Mutex::new((1..=250).collect()),
        }
    }
}

/// One case's world: a namespace, a class, a cloud and a controller of its own.
pub struct TestContext<C> {
    controller: Option<Controller>,
    /// Those with which the controller was last started.
    flags: Vec<String>,
    pub cloud: Arc<C>,
    pub cluster: Arc<Cluster>,
    pub proxy: Proxy,
    pub namespace: String,
    pub class: String,
    directory: TempDir,
    test_cluster: Arc<TestCluster>,
    subnet: u8,
    /// Why the case does not apply to this cloud.
    pub(crate) skipped: Option<&'static str>,
    /// How often the case itself has cut traffic.
    pub(crate) cuts_by_hand: Arc<AtomicUsize>,
}

/// `TRIMTAB_TEST_BINARY` names another build to test, such as an earlier release.
fn binary<C: Cloud>() -> OsString {
    env::var_os("TRIMTAB_TEST_BINARY").unwrap_or_else(|| C::BINARY.into())
}

impl<C> Drop for TestContext<C> {
    fn drop(&mut self) {
        self.test_cluster
            .free_subnets
            .lock()
            .unwrap()
            .push_back(self.subnet);
    }
}

impl<C: Cloud> TestContext<C> {
    pub(crate) fn new(test_cluster: Arc<TestCluster>) -> Self {
        static NUMBER: AtomicU32 = AtomicU32::new(1);
        Self::named(
            test_cluster,
            format!("case-{}", NUMBER.fetch_add(1, Ordering::Relaxed)),
        )
    }

    pub(crate) fn named(test_cluster: Arc<TestCluster>, namespace: String) -> Self {
        let cluster = Arc::clone(&test_cluster.cluster);
        let directory = TempDir::new().unwrap();
        cluster.kube.create(
            "/api/v1/namespaces",
            &json!({"metadata": {"name": namespace}}),
        );
        cluster.extend_chart_to(&namespace);
        let proxy = Proxy::start(cluster.kube.clone());
        for (file, token) in [
            ("kubeconfig", &test_cluster.token),
            ("admin", &cluster.kube.token),
        ] {
            let config = kubeconfig(json!({"server": proxy.url}), token, &namespace);
            std::fs::write(directory.path().join(file), config.to_string()).unwrap();
        }
        let subnet = test_cluster
            .free_subnets
            .lock()
            .unwrap()
            .pop_front()
            .unwrap();
        let cloud = Arc::new(C::start(&cluster, subnet, directory.path()));
        Self {
            controller: None,
            flags: Vec::new(),
            class: format!("example.com/{namespace}"),
            cloud,
            cluster,
            proxy,
            namespace,
            directory,
            test_cluster,
            subnet,
            skipped: None,
            cuts_by_hand: Arc::default(),
        }
    }

    /// Reports the case as skipped, not passed. The caller returns at once.
    pub fn skip(&mut self, reason: &'static str) {
        self.skipped = Some(reason);
    }

    /// Tells the traffic monitor that the next gap is the case's own doing.
    pub fn announce_cut(&self) {
        self.cuts_by_hand.fetch_add(1, Ordering::SeqCst);
    }

    /// Makes another namespace, whose Services the same controller serves.
    pub fn add_namespace(&self, suffix: &str) -> String {
        let name = format!("{}-{suffix}", self.namespace);
        let namespace = json!({"metadata": {"name": name}});
        self.cluster.kube.create("/api/v1/namespaces", &namespace);
        name
    }

    /// Runs steps in which the names of Services are those of another namespace.
    pub fn in_namespace<T>(&mut self, namespace: &str, steps: impl FnOnce(&mut Self) -> T) -> T {
        let own = std::mem::replace(&mut self.namespace, namespace.to_owned());
        let result = steps(self);
        self.namespace = own;
        result
    }

    /// For more tests in the same cluster.
    pub(crate) fn test_cluster(&self) -> Arc<TestCluster> {
        Arc::clone(&self.test_cluster)
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// The binary, set up through its environment, so that flags can override it.
    ///
    /// It has the chart's rights, unless it does what only a person does.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let is_person = arguments.contains(&"release") || arguments.contains(&"-f");
        let mut command = Command::new(binary::<C>());
        command
            .args(arguments)
            .current_dir(self.directory.path())
            .env_clear();
        command
            .env("HOME", self.directory.path())
            // Parsing all of the machine's roots would be most of the work of a debug build's start.
            .env("SSL_CERT_FILE", self.cluster.unrelated_root())
            .env(
                "KUBECONFIG",
                self.file(if is_person { "admin" } else { "kubeconfig" }),
            )
            .envs([
                ("TRIMTAB_LOAD_BALANCER_CLASS", self.class.as_str()),
                ("TRIMTAB_HTTP_ADDRESS", "127.0.0.1:0"),
                ("TRIMTAB_LEADER_ELECT", "false"),
                ("TRIMTAB_LOG_FORMAT", "json"),
                // A frequent resync would hide a lost wake-up.
                ("TRIMTAB_RESYNC", "1h"),
            ]);
        self.cloud.configure(&mut command);
        command
    }

    pub fn spawn(&self, command: &mut Command) -> Controller {
        let log = self.file(&format!("{:x}.log", fastrand::u64(..)));
        Controller::await_start(Process::spawn(command, &log).unwrap())
    }

    /// Starts the controller, after killing the one before.
    pub fn start(&mut self, flags: &[&str]) {
        self.flags = flags.iter().map(ToString::to_string).collect();
        self.restart();
    }

    /// Starts the controller with the flags that it had last.
    pub fn restart(&mut self) {
        self.start_with(self.command(&["run"]).args(&self.flags));
    }

    pub fn start_with(&mut self, command: &mut Command) {
        self.kill();
        self.controller = Some(self.spawn(command));
    }

    pub fn kill(&mut self) {
        self.controller = None;
    }

    pub fn controller(&mut self) -> &mut Controller {
        self.controller.as_mut().expect("a running controller")
    }

    pub fn path(&self, name: &str) -> String {
        format!("/api/v1/namespaces/{}/services/{name}", self.namespace)
    }

    /// Creates the Service, in the test's class unless it says otherwise.
    #[track_caller]
    pub fn create(&self, Manifest(mut object): Manifest) -> Service {
        object["spec"]
            .as_object_mut()
            .unwrap()
            .entry("loadBalancerClass")
            .or_insert(json!(self.class));
        Service(
            self.cluster
                .kube
                .create(self.path("").trim_end_matches('/'), &object),
        )
    }

    /// Creates a stored Service with its finalizers and status. Those are written under trimtab's
    /// name, as are the annotations whose keys pass `is_output`.
    pub fn restore_service(&self, stored: &Value, is_output: impl Fn(&str) -> bool) -> Service {
        let metadata = &stored["metadata"];
        let name = metadata["name"].as_str().unwrap();
        let mut inputs = json!({});
        let mut outputs = json!({});
        for (key, value) in metadata["annotations"].as_object().unwrap() {
            if is_output(key) {
                outputs[key] = value.clone();
            } else {
                inputs[key] = value.clone();
            }
        }
        let manifest = json!({
            "metadata": {"name": name, "annotations": inputs},
            "spec": stored["spec"],
        });
        let collection = format!("/api/v1/namespaces/{}/services", self.namespace);
        self.cluster.kube.create(&collection, &manifest);

        let trimtab = self.cluster.kube.acting_as("trimtab");
        let path = self.path(name);
        let written = json!({"annotations": outputs, "finalizers": metadata["finalizers"]});
        trimtab.merge(&path, &json!({"metadata": written}));
        let status = json!({"status": stored["status"]});
        trimtab.merge(&format!("{path}/status"), &status);
        self.get(name)
    }

    /// Creates the Service and waits until it is ready. Starts the controller if none runs.
    #[track_caller]
    pub fn provision(&mut self, manifest: Manifest) -> Service {
        if self.controller.is_none() {
            self.start(&[]);
        }
        let created = self.create(manifest);
        self.await_reason(created.0["metadata"]["name"].as_str().unwrap(), "UpToDate")
    }

    #[track_caller]
    pub fn get(&self, name: &str) -> Service {
        Service(
            self.cluster
                .kube
                .get(&self.path(name))
                .expect("the Service"),
        )
    }

    /// A JSON merge patch, as a user.
    #[track_caller]
    pub fn edit(&self, name: &str, patch: Value) {
        self.cluster
            .kube
            .merge(&self.path(name), &patch)
            .expect("the Service");
    }

    /// `None` removes the annotation.
    #[track_caller]
    pub fn annotate<'a>(&self, name: &str, key: &str, value: impl Into<Option<&'a str>>) {
        self.edit(
            name,
            json!({"metadata": {"annotations": {key: value.into()}}}),
        );
    }

    #[track_caller]
    pub fn set_ports(&self, name: &str, ports: &[&str]) {
        self.edit(name, json!({"spec": {"ports": ports_of(ports)}}));
    }

    pub fn delete(&self, name: &str) {
        self.cluster.kube.delete(&self.path(name));
    }

    /// Deletes the Service and waits until it is gone.
    #[track_caller]
    pub fn remove(&self, name: &str) {
        self.delete(name);
        eventually(|| {
            self.cluster
                .kube
                .get(&self.path(name))
                .map_or(Ok(()), |service| Err(service["status"].to_string()))
        });
    }

    #[track_caller]
    pub fn await_that(&self, name: &str, holds: impl Fn(&Service) -> bool) -> Service {
        eventually(|| {
            let service = self.get(name);
            let annotations = &service.0["metadata"]["annotations"];
            let status = &service.0["status"];
            if holds(&service) {
                Ok(service)
            } else {
                Err(format!("{name} has {annotations} {status}"))
            }
        })
    }

    #[track_caller]
    pub fn await_reason(&self, name: &str, reason: &str) -> Service {
        self.await_that(name, |service| {
            service.condition("Ready", "reason") == reason
        })
    }

    /// Waits until the Service is ready, with exactly these ports on each of its addresses.
    #[track_caller]
    pub fn await_ports(&self, name: &str, ports: &[&str]) -> Service {
        self.await_that(name, |service| {
            let ips = service.ips();
            service.condition("Ready", "status") == "True"
                && !ips.is_empty()
                && ips.iter().all(|ip| self.cloud.ports(*ip) == ports)
        })
    }

    pub fn apply_slice(&self, service: &str, ports: Value, endpoints: Value) {
        let slice = json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
            "metadata": {"name": service, "labels": {"kubernetes.io/service-name": service}},
            "ports": ports, "endpoints": endpoints,
        });
        let path = format!(
            "/apis/discovery.k8s.io/v1/namespaces/{}/endpointslices/{service}",
            self.namespace
        );
        self.cluster.kube.apply(&path, &slice).unwrap();
    }

    /// Waits until the Service has exactly the conditions of a ready one of this shape.
    #[track_caller]
    pub fn await_shape(&self, name: &str, shape: Shape) -> Service {
        let mut expected = [C::roles(shape), vec!["BackendsHealthy", "Ready"]].concat();
        expected.sort_unstable();
        eventually_eq(|| self.get(name).condition_types(), expected);
        self.await_reason(name, "UpToDate")
    }

    pub fn events(&self, name: &str) -> Vec<String> {
        self.cluster.kube.events(&self.namespace, name)
    }

    /// Has the controller compare every object with the cloud, and waits until it has.
    #[track_caller]
    pub fn await_resync(&mut self) {
        let controller = self.controller();
        sleep(WATCH_LAG);
        // The first round may count reconciles that were under way before it began.
        for _ in 0..2 {
            let before = controller.metric("trimtab_passes_total");
            eventually(|| {
                let reconciles = controller.metric("trimtab_passes_total") - before;
                if reconciles >= controller.metric("trimtab_objects{").max(1.0) {
                    return Ok(());
                }
                controller.process.hang_up();
                Err(format!("only {reconciles} reconciles have ended"))
            });
        }
    }

    /// Fails unless the controller comes to write nothing, to the cloud or to Kubernetes, for a
    /// whole resync.
    #[track_caller]
    pub fn assert_at_rest(&mut self) {
        self.await_resync();
        eventually(|| {
            let cloud_before = self.cloud.writes();
            let kubernetes_before = self.proxy.writes().len();
            self.await_resync();
            let cloud = self.cloud.writes() - cloud_before;
            let kubernetes = self.proxy.writes().split_off(kubernetes_before);
            if cloud == 0 && kubernetes.is_empty() {
                return Ok(());
            }
            Err(format!(
                "at rest: {cloud} writes to the cloud, and {kubernetes:?}"
            ))
        });
    }

    #[track_caller]
    pub fn assert_nothing_left(&self) {
        assert_eq!(self.cloud.resources(), [""; 0], "left in the cloud");
    }
}
