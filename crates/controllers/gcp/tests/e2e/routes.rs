//! Where the simulator would send a packet.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use trimtab_simulator_gcp::instance_path;
use trimtab_testkit::json;
use trimtab_testkit::traffic::{Network, Packet, Route, Routed, Targets, scaled};

use crate::mesh::{BACKEND_SERVICE, RATE, SHARED, await_reason, set_up};

use crate::cloud::{Gcp, list, path};

/// The address of a proxy load balancer that someone has put before the backend service `SHARED`.
const PROXY: IpAddr = IpAddr::V4(Ipv4Addr::new(203, 0, 113, 200));

/// Pods in the groups that `--manage-negs` makes.
pub const MANAGED_GROUPS: Targets<Gcp> = Targets {
    name: "managed_negs",
    serve: |test, manifest| {
        set_up(test, &["--manage-negs"]);
        let manifest = manifest.without_class().spec("type", json!("ClusterIP"));
        test.create(
            manifest
                .annotated(RATE, "100")
                .annotated(BACKEND_SERVICE, "hand-be"),
        );
        await_reason(test, "web", "UpToDate");
        PROXY
    },
    are_pods: true,
};

impl Routed for Gcp {
    /// The shared check fails a Node after three probes, 8 s apart.
    const CHECK_TIME: Duration = scaled(24);

    fn connect(&self, network: Network) {
        self.api.with(|project| project.connect(network));
    }

    fn route(&self, address: IpAddr, packet: &Packet) -> Route {
        self.api.with(|project| match address {
            PROXY => project.route_through_proxy(SHARED),
            _ => project.route(address, packet),
        })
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
