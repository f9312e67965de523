//! Sends real traffic through the mock's load balancers.

use std::collections::BTreeSet;
use std::io::{Write, stdout};
use std::net::{IpAddr, SocketAddr};

use anyhow::Context;
use k8s_openapi::api::core::v1::ServiceSpec;
use trimtab_testkit::Cluster;
use trimtab_testkit::echo::{Backend, ask_tcp, ask_udp};

use super::simulation::NODES;
use super::wait::wait_for;

/// Starts an echo server on every node port of every Node. They serve until they are dropped.
pub fn start_backends(cluster: &Cluster, spec: &ServiceSpec) -> anyhow::Result<Vec<Backend>> {
    let ports = spec.ports.iter().flatten();
    let node_ports: BTreeSet<i32> = ports.filter_map(|port| port.node_port).collect();
    let mut backends = Vec::new();
    for node in NODES {
        let ip = IpAddr::from(cluster.node_address(node));
        for port in &node_ports {
            backends.push(Backend::echo(&format!("node-{node}"), socket(ip, *port)?)?);
        }
        if let Some(port) = spec.health_check_node_port {
            backends.push(Backend::health(socket(ip, port)?, true)?);
        }
    }
    Ok(backends)
}

/// Sends a message to each port of the load balancer, and prints the replies.
pub fn greet(ip: IpAddr, spec: &ServiceSpec) -> anyhow::Result<()> {
    for port in spec.ports.iter().flatten() {
        let address = socket(ip, port.port)?;
        let protocol = port.protocol.as_deref().unwrap_or("TCP");
        let ask = if protocol == "UDP" { ask_udp } else { ask_tcp };
        let reply = wait_for(|| ask(address, "hello").ok())
            .with_context(|| format!("{protocol} {address} does not answer"))?;
        writeln!(stdout(), "{protocol} {address} answers {reply:?}")?;
    }
    Ok(())
}

fn socket(ip: IpAddr, port: i32) -> anyhow::Result<SocketAddr> {
    Ok(SocketAddr::new(ip, port.try_into()?))
}
