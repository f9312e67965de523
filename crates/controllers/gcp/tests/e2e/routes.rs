//! Where the simulator would send a packet.

use std::net::IpAddr;
use std::time::Duration;

use trimtab_simulator_gcp::instance_path;
use trimtab_testkit::traffic::{Network, Packet, Route, Routed, scaled};

use crate::cloud::{Gcp, list, path};

impl Routed for Gcp {
    /// The shared check fails a Node after three probes, 8 s apart.
    const CHECK_TIME: Duration = scaled(24);

    fn connect(&self, network: Network) {
        self.api.with(|project| project.connect(network));
    }

    fn route(&self, address: IpAddr, packet: &Packet) -> Route {
        self.api.with(|project| project.route(address, packet))
    }

    fn remove_backends(&self, address: IpAddr) {
        for backend in list(&self.backend_service(address)["backends"]) {
            let group = path(&backend["group"]);
            self.api.with(|project| project.endpoints.remove(&group));
        }
    }

    fn set_machine(&self, node: u8, runs: bool) {
        let path = instance_path(node.into());
        if !runs {
            self.api.with(|project| project.resources.remove(&path));
        } else if self.get(&path.into()).is_null() {
            self.add_instance(node, "nodes");
        }
    }
}
