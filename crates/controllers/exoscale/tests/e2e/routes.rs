//! Where the simulator would send a packet.

use std::net::IpAddr;
use std::time::Duration;

use trimtab_testkit::Cloud;
use trimtab_testkit::traffic::{Network, Packet, Route, Routed, scaled};

use crate::cloud::Exoscale;

impl Routed for Exoscale {
    /// Probes are 10 s apart, and one that takes its 5 s and fails is enough.
    const CHECK_TIME: Duration = scaled(15);

    fn connect(&self, network: Network) {
        self.with(|account| account.connect(network));
    }

    fn route(&self, address: IpAddr, packet: &Packet) -> Route {
        self.with(|account| account.route(address, packet))
    }

    /// A listener always has a whole pool, so its backends go only with it.
    fn remove_backends(&self, address: IpAddr) {
        self.delete_listeners(address);
    }

    fn set_machine(&self, node: u8, runs: bool) {
        self.with(|account| {
            if runs {
                account.start_instance(node.into(), &self.pool);
            } else {
                account.terminate_instance(node.into());
            }
        });
    }
}
