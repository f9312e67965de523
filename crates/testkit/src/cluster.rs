use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use reqwest::Method;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Kube, Process, tools};

const START_PATIENCE: Duration = Duration::from_secs(120);

/// A real etcd and kube-apiserver, with no kubelet and no controller manager.
pub struct Cluster {
    pub kube: Kube,
    /// A random /16 of the loopback range, so that clusters on one machine do not meet.
    network: u8,
    servers: Mutex<Servers>,
    directory: TempDir,
}

/// etcd and the API server, with the commands that start them again.
struct Servers {
    etcd: Command,
    api_server: Command,
    /// etcd comes first.
    running: Vec<Process>,
}

impl Servers {
    fn start(&mut self, kube: &Kube, directory: &Path) -> anyhow::Result<()> {
        self.running = vec![
            Process::spawn(&mut self.etcd, &directory.join("etcd.log"))?,
            Process::spawn(&mut self.api_server, &directory.join("server.log"))?,
        ];
        await_readiness(kube, &mut self.running)
    }
}

impl Cluster {
    pub fn start() -> anyhow::Result<Self> {
        let directory = tempfile::Builder::new().prefix("trimtab-").tempdir()?;
        let file = |name: &str| directory.path().join(name);
        let network = next_network();
        let [client_port, peer_port, api_port] = free_ports()?;
        let token = format!("{:032x}", fastrand::u128(..));
        let serving = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        let stranger = rcgen::generate_simple_self_signed(["example.com".to_owned()])?;
        let accounts = rcgen::KeyPair::generate()?;
        fs::write(file("unrelated.crt"), stranger.cert.pem())?;
        fs::write(file("tls.crt"), serving.cert.pem())?;
        fs::write(file("tls.key"), serving.signing_key.serialize_pem())?;
        fs::write(file("accounts.key"), accounts.serialize_pem())?;
        fs::write(file("accounts.pub"), accounts.public_key_pem())?;
        fs::write(
            file("tokens.csv"),
            format!("{token},admin,admin,system:masters\n"),
        )?;

        let etcd_url = format!("http://127.0.0.1:{client_port}");
        let mut etcd = program("etcd", directory.path())?;
        etcd.args(["--data-dir=etcd", "--unsafe-no-fsync", "--log-level=warn"])
            .args([
                format!("--listen-client-urls={etcd_url}"),
                format!("--advertise-client-urls={etcd_url}"),
                format!("--listen-peer-urls=http://127.0.0.1:{peer_port}"),
            ]);
        let mut server = program("kube-apiserver", directory.path())?;
        server
            .args([
                format!("--etcd-servers={etcd_url}"),
                format!("--secure-port={api_port}"),
            ])
            .args([
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                "--tls-cert-file=tls.crt",
                "--tls-private-key-file=tls.key",
                "--token-auth-file=tokens.csv",
                "--authorization-mode=RBAC",
                "--service-account-issuer=https://kubernetes.default.svc",
                "--service-account-key-file=accounts.pub",
                "--service-account-signing-key-file=accounts.key",
                "--service-cluster-ip-range=10.96.0.0/16,fd00:96::/112",
                "--disable-admission-plugins=ServiceAccount",
                "--enable-priority-and-fairness=false",
                "--feature-gates=MutatingAdmissionPolicy=true",
                "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
            ]);

        let url = format!("https://127.0.0.1:{api_port}");
        let access = json!({"server": url, "certificate-authority": file("tls.crt")});
        fs::write(
            file("kubeconfig"),
            kubeconfig(access, &token, "default").to_string(),
        )?;
        let kube = Kube::new(url, token, &serving.cert.pem())?;
        let mut servers = Servers {
            etcd,
            api_server: server,
            running: Vec::new(),
        };
        servers.start(&kube, directory.path())?;
        Ok(Self {
            kube,
            network,
            servers: Mutex::new(servers),
            directory,
        })
    }

    /// Copies etcd's data. etcd is frozen meanwhile, so that the copy is consistent.
    pub fn snapshot(&self) -> anyhow::Result<TempDir> {
        let snapshot = TempDir::new()?;
        let servers = self.servers.lock().unwrap();
        let etcd = Pid::from_raw(servers.running[0].id().try_into()?).context("no etcd")?;
        kill_process(etcd, Signal::STOP)?;
        let copied = copy_etcd_data(self.directory.path(), snapshot.path());
        kill_process(etcd, Signal::CONT)?;
        copied.map(|()| snapshot)
    }

    /// Stops the servers, and starts them again on the data of a [snapshot](Self::snapshot).
    pub fn restore(&self, snapshot: &TempDir) -> anyhow::Result<()> {
        let directory = self.directory.path();
        let mut servers = self.servers.lock().unwrap();
        servers.running.clear();
        fs::remove_dir_all(directory.join("etcd"))?;
        copy_etcd_data(snapshot.path(), directory)?;
        servers.start(&self.kube, directory)
    }

    /// Starts the real controllers of workloads and endpoints, and the real scheduler.
    pub(crate) fn start_control_plane(&self) -> anyhow::Result<[Process; 2]> {
        let directory = self.directory.path();
        let start = |name: &str, flags: &[&str]| {
            let mut command = program(name, directory)?;
            command.args([
                "--kubeconfig=kubeconfig",
                "--leader-elect=false",
                "--secure-port=0",
            ]);
            Process::spawn(command.args(flags), &directory.join(format!("{name}.log")))
        };
        let manager_flags = [
            "--controllers=deployment,replicaset,endpointslice",
            "--flex-volume-plugin-dir=plugins",
        ];
        Ok([
            start("kube-controller-manager", &manager_flags)?,
            start("kube-scheduler", &[])?,
        ])
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.directory.path().join("kubeconfig")
    }

    /// A root that has signed no server's certificate.
    pub(crate) fn unrelated_root(&self) -> PathBuf {
        self.directory.path().join("unrelated.crt")
    }

    /// A loopback address that is this cluster's alone.
    pub fn address(&self, subnet: u8, host: u8) -> Ipv4Addr {
        Ipv4Addr::new(127, self.network, subnet, host)
    }

    pub fn node_address(&self, number: u8) -> Ipv4Addr {
        self.address(0, number)
    }

    /// Adds the Node `node-<number>`.
    pub fn add_node(&self, number: u8, provider_id: &str) {
        let node = json!({
            "metadata": {"name": format!("node-{number}")},
            "spec": {"providerID": provider_id},
            "status": {"addresses": [{"type": "InternalIP", "address": self.node_address(number)}]},
        });
        self.kube.create("/api/v1/nodes", &node);
    }
}

pub(crate) fn kubeconfig(cluster: Value, token: &str, namespace: &str) -> Value {
    let context = json!({"cluster": "test", "user": "test", "namespace": namespace});
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": context}],
    })
}

fn copy_etcd_data(from: &Path, to: &Path) -> anyhow::Result<()> {
    let mut copy = Command::new("cp");
    let status = copy.arg("-Rp").arg(from.join("etcd")).arg(to).status()?;
    ensure!(status.success(), "cannot copy etcd's data");
    Ok(())
}

/// The clusters of one process get different networks, from a random first one on.
fn next_network() -> u8 {
    static NEXT: LazyLock<AtomicU8> = LazyLock::new(|| AtomicU8::new(fastrand::u8(20..=200)));
    NEXT.fetch_add(1, Ordering::Relaxed)
}

fn program(name: &str, directory: &Path) -> anyhow::Result<Command> {
    let path = tools::find(name)
        .with_context(|| format!("{name} is missing: `cargo xtask test` installs it"))?;
    let mut command = Command::new(std::path::absolute(path)?);
    command.current_dir(directory).env_clear();
    // Go collects less often, which leaves more of a small machine to what is tested.
    command.envs([("GOGC", "300"), ("GOMEMLIMIT", "1500MiB")]);
    Ok(command)
}

/// Below the ephemeral range, where no outgoing connection can take one before its server starts.
pub(crate) fn free_ports() -> anyhow::Result<[u16; 3]> {
    let is_free = |port: &u16| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok();
    let free: Vec<_> = (fastrand::u16(20_000..29_000)..30_000)
        .filter(is_free)
        .take(3)
        .collect();
    free.try_into().ok().context("no free ports")
}

fn await_readiness(kube: &Kube, processes: &mut [Process]) -> anyhow::Result<()> {
    let began = Instant::now();
    let answers = |path| {
        matches!(
            kube.send(Method::GET, path, "application/json", None),
            Ok((200, _))
        )
    };
    while ![
        "/readyz",
        "/api/v1/namespaces/kube-system",
        "/api/v1/namespaces/default",
    ]
    .into_iter()
    .all(answers)
    {
        let has_ended = processes
            .iter_mut()
            .any(|process| process.status().is_some());
        if has_ended || began.elapsed() > START_PATIENCE {
            bail!(
                "the API server did not start:\n{}",
                processes.iter().map(Process::log).collect::<String>()
            );
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}
