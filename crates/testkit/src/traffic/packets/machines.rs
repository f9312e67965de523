//! A network namespace for each Node and pod, with the real kube-proxy on each Node.

use std::collections::BTreeMap;
use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::process::Command;
use std::sync::Mutex;

use serde_json::json;
use tempfile::TempDir;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use super::netns::{BRIDGE, Namespace, ROOT_ADDRESS, run};
use crate::cluster::kubeconfig;
use crate::echo::{Backend, ask_tcp};
use crate::{Kube, Process, RUNTIME, eventually, tools};

const NODE_NUMBERS: std::ops::RangeInclusive<u8> = 1..=9;

pub struct Machines {
    nodes: Mutex<BTreeMap<u8, Node>>,
    /// The port on which every pod answers TCP and UDP.
    pod_port: u16,
    /// It holds kube-proxy's kubeconfig and logs.
    directory: TempDir,
    relay: JoinHandle<()>,
}

/// Its fields are dropped in the order in which they must go.
struct Node {
    _cable: Cable,
    pods: BTreeMap<IpAddr, Pod>,
    kube_proxy: Process,
    namespace: Namespace,
}

struct Pod {
    _server: Backend,
    _namespace: Namespace,
}

/// The link from a Node to the bridge. Without it, packets to the Node vanish.
struct Cable(String);

impl Drop for Cable {
    fn drop(&mut self) {
        // A failure shows when the name is next used.
        let _ = Command::new("ip").args(["link", "del", &self.0]).status();
    }
}

impl Machines {
    pub fn new(kube: &Kube, pod_port: u16) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind((ROOT_ADDRESS, 0)));
        let listener = listener.unwrap();
        let access = json!({
            "server": format!("https://{}", listener.local_addr().unwrap()),
            "insecure-skip-tls-verify": true,
        });
        let directory = TempDir::new().unwrap();
        let config = kubeconfig(access, &kube.token, "default");
        fs::write(directory.path().join("kubeconfig"), config.to_string()).unwrap();

        let api_server = kube.url.trim_start_matches("https://").parse().unwrap();
        Self {
            nodes: Mutex::default(),
            pod_port,
            directory,
            relay: RUNTIME.spawn(relay(listener, api_server)),
        }
    }

    pub fn node_address(number: u8) -> Ipv4Addr {
        Ipv4Addr::new(10, 0, 0, number)
    }

    /// The Node must be registered with its [address](Self::node_address).
    pub fn power_on(&self, number: u8) {
        let name = format!("node-{number}");
        let namespace = Namespace::new(name.clone());
        run(&format!(
            "ip link add {name} type veth peer name eth0 netns {name}"
        ));
        run(&format!("ip link set {name} master {BRIDGE} up"));
        // A Node that comes back keeps its MAC, which its neighbours still remember.
        namespace.ip(&format!(
            "link set eth0 address 02:00:00:00:00:0{number} up"
        ));
        namespace.ip(&format!(
            "address add {}/24 dev eth0",
            Self::node_address(number)
        ));
        namespace.ip(&format!("route add default via {ROOT_ADDRESS}"));
        namespace.ip(&format!(
            "link add pods address 02:00:00:00:01:0{number} up type bridge"
        ));
        namespace.ip(&format!("address add 10.64.{number}.1/24 dev pods"));
        for other in NODE_NUMBERS.filter(|other| *other != number) {
            let gateway = Self::node_address(other);
            namespace.ip(&format!("route add 10.64.{other}.0/24 via {gateway}"));
        }
        namespace.enter(|| fs::write("/proc/sys/net/ipv4/ip_forward", "1").unwrap());

        let node = Node {
            _cable: Cable(name),
            pods: BTreeMap::new(),
            kube_proxy: self.start_kube_proxy(&namespace),
            namespace,
        };
        self.nodes.lock().unwrap().insert(number, node);
    }

    fn start_kube_proxy(&self, node: &Namespace) -> Process {
        let mut command = node.command();
        command
            .current_dir(self.directory.path())
            .arg(tools::find("kube-proxy").expect("kube-proxy"))
            .arg(format!("--hostname-override={}", node.0))
            .args([
                "--kubeconfig=kubeconfig",
                "--proxy-mode=nftables",
                "--cluster-cidr=10.64.0.0/16",
                // These would change settings of the whole machine.
                "--oom-score-adj=0",
                "--conntrack-max-per-core=0",
                "--conntrack-tcp-timeout-established=0",
                "--conntrack-tcp-timeout-close-wait=0",
            ]);
        let log = self.directory.path().join(format!("{}.log", node.0));
        Process::spawn(&mut command, &log).unwrap()
    }

    pub fn power_off(&self, number: u8) {
        let node = self.nodes.lock().unwrap().remove(&number);
        drop(node);
    }

    /// Does nothing on a Node that is off.
    pub fn start_pod(&self, node_number: u8, ip: IpAddr) {
        let mut nodes = self.nodes.lock().unwrap();
        let Some(node) = nodes.get_mut(&node_number) else {
            return;
        };
        let name = ip.to_string();
        let namespace = Namespace::new(name.clone());
        let link = format!("link add {name} type veth peer name eth0 netns {name}");
        node.namespace.ip(&link);
        node.namespace
            .ip(&format!("link set {name} master pods up"));
        namespace.ip("link set eth0 up");
        namespace.ip(&format!("address add {ip}/24 dev eth0"));
        namespace.ip(&format!("route add default via 10.64.{node_number}.1"));
        let pod = Pod {
            _server: namespace.enter(|| Backend::echo(&name, (ip, self.pod_port).into()).unwrap()),
            _namespace: namespace,
        };
        // This is its readiness probe. A new link can take a second to carry packets.
        let probe = || ask_tcp((ip, self.pod_port).into(), "hi").map_err(|error| error.to_string());
        node.namespace.enter(|| eventually(probe));
        node.pods.insert(ip, pod);
    }

    pub fn stop_pod(&self, ip: IpAddr) {
        for node in self.nodes.lock().unwrap().values_mut() {
            node.pods.remove(&ip);
        }
    }
}

impl Drop for Machines {
    fn drop(&mut self) {
        self.relay.abort();
        if std::thread::panicking()
            && let Ok(nodes) = self.nodes.get_mut()
        {
            for (number, node) in nodes {
                let log = node.kube_proxy.log();
                eprintln!("--- log of kube-proxy on node-{number}\n{log}");
            }
        }
    }
}

/// Lets the Nodes reach the API server, which listens only on the loopback address.
async fn relay(listener: TcpListener, api_server: SocketAddr) {
    while let Ok((mut client, _)) = listener.accept().await {
        tokio::spawn(async move {
            let mut server = TcpStream::connect(api_server).await?;
            copy_bidirectional(&mut client, &mut server).await
        });
    }
}
