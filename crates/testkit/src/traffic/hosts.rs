//! The machines and pods of a live cluster, and what kube-proxy does with a packet on each Node.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};
use std::time::Instant;

use serde_json::Value;
use trimtab_simulator_kit::{Hop, Host, Probe};

const KUBE_PROXY_PORT: u16 = 10256;

/// What is true on the machines, whatever the API server and the cloud believe.
#[derive(Default)]
pub(super) struct Hosts {
    /// The machines that run, by the names of their Nodes.
    pub(super) machines: BTreeMap<String, Machine>,
    /// The pods that accept connections, each with the name of its Node.
    pub(super) pods: BTreeMap<IpAddr, String>,
    /// The Services as kube-proxy has last seen them.
    pub(super) services: Vec<ProxiedService>,
    /// The Nodes whose kube-proxy fails its own check, since they are about to be removed.
    pub(super) leaving: BTreeSet<String>,
}

pub(super) struct Machine {
    pub(super) provider_id: String,
    pub(super) address: Ipv4Addr,
    /// A new machine forwards nothing before this time.
    pub(super) proxy_up_at: Instant,
}

/// A Service of the type LoadBalancer.
pub(super) struct ProxiedService {
    is_local: bool,
    node_port: Option<u16>,
    health_check_port: Option<u16>,
    endpoints: Vec<Endpoint>,
}

struct Endpoint {
    ip: IpAddr,
    node: String,
    is_ready: bool,
    /// It is going away, but still answers.
    is_draining: bool,
}

fn port(value: &Value) -> Option<u16> {
    value.as_u64()?.try_into().ok()
}

impl ProxiedService {
    pub(super) fn new(service: &Value, slices: &[Value]) -> Self {
        let mut endpoints = Vec::new();
        for slice in slices {
            if slice["metadata"]["labels"]["kubernetes.io/service-name"]
                != service["metadata"]["name"]
            {
                continue;
            }
            for endpoint in slice["endpoints"].as_array().into_iter().flatten() {
                let conditions = &endpoint["conditions"];
                endpoints.push(Endpoint {
                    ip: endpoint["addresses"][0].as_str().unwrap().parse().unwrap(),
                    node: endpoint["nodeName"].as_str().unwrap_or_default().to_owned(),
                    is_ready: conditions["ready"] == true,
                    is_draining: conditions["serving"] == true && conditions["terminating"] == true,
                });
            }
        }
        let spec = &service["spec"];
        Self {
            is_local: spec["externalTrafficPolicy"] == "Local",
            node_port: port(&spec["ports"][0]["nodePort"]),
            health_check_port: port(&spec["healthCheckNodePort"]),
            endpoints,
        }
    }

    /// The pods among which a Node picks. It takes draining ones only if it has no ready one.
    fn destinations(&self, node: &str) -> Vec<IpAddr> {
        let usable = |test: fn(&Endpoint) -> bool| -> Vec<IpAddr> {
            self.endpoints
                .iter()
                .filter(|endpoint| test(endpoint) && (!self.is_local || endpoint.node == node))
                .map(|endpoint| endpoint.ip)
                .collect()
        };
        let ready = usable(|endpoint| endpoint.is_ready);
        if ready.is_empty() {
            usable(|endpoint| endpoint.is_draining)
        } else {
            ready
        }
    }

    fn has_ready_pod_on(&self, node: &str) -> bool {
        self.endpoints
            .iter()
            .any(|endpoint| endpoint.is_ready && endpoint.node == node)
    }
}

impl Hosts {
    /// The name of the Node, if the host is one whose kube-proxy runs.
    fn proxy_on(&self, host: &Host) -> Option<&str> {
        let is_it = |machine: &Machine| match host {
            Host::Instance(id) => machine.provider_id.ends_with(id.as_str()),
            Host::Ip(ip) => *ip == machine.address,
        };
        let (name, machine) = self.machines.iter().find(|(_, machine)| is_it(machine))?;
        (machine.proxy_up_at <= Instant::now()).then_some(name)
    }

    fn is_live_pod(&self, host: &Host) -> bool {
        matches!(host, Host::Ip(ip) if self.pods.contains_key(ip))
    }

    /// Succeeds if every connection that is sent to a backend reaches a live pod.
    pub(super) fn deliver(&self, hop: &Hop) -> Result<(), String> {
        if self.is_live_pod(&hop.host) {
            return Ok(());
        }
        let Some(node) = self.proxy_on(&hop.host) else {
            return Err(format!("nothing answers on {:?}", hop.host));
        };
        let mut services = self.services.iter();
        let Some(service) =
            services.find(|service| hop.port.is_none() || hop.port == service.node_port)
        else {
            return Err(format!("{node} has no port {:?}", hop.port));
        };
        let destinations = service.destinations(node);
        if destinations.is_empty() {
            return Err(format!("{node} has no pod to forward to"));
        }
        match destinations.iter().find(|ip| !self.pods.contains_key(ip)) {
            Some(dead) => Err(format!("{node} forwards to the dead pod {dead}")),
            None => Ok(()),
        }
    }

    pub(super) fn answers(&self, probe: &Probe) -> bool {
        if self.is_live_pod(&probe.host) {
            return true;
        }
        let Some(node) = self.proxy_on(&probe.host) else {
            return false;
        };
        if probe.port == KUBE_PROXY_PORT {
            return !probe.is_http || !self.leaving.contains(node);
        }
        self.services.iter().any(|service| {
            if service.health_check_port == Some(probe.port) {
                return !probe.is_http || service.has_ready_pod_on(node);
            }
            let mut destinations = service.destinations(node).into_iter();
            service.node_port == Some(probe.port)
                && destinations.any(|ip| self.pods.contains_key(&ip))
        })
    }
}
