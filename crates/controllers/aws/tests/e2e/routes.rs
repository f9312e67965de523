//! Where an NLB would send a packet, for the scenarios that watch traffic.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use trimtab_simulator_aws::Service::Elb;
use trimtab_simulator_aws::instance_id;
use trimtab_testkit::json;
use trimtab_testkit::traffic::{HealthChecks, Network, Packet, Route, Routed, Targets, scaled};

use crate::cloud::{Aws, find_nlb, key};

pub fn pod_targets() -> Targets<Aws> {
    Targets {
        name: "pods",
        serve: |test, manifest| {
            test.provision(manifest.annotated(&key("nlb-target-type"), "ip"))
                .ip()
        },
        are_pods: true,
    }
}

impl Routed for Aws {
    /// A registration takes 30 s, and then three probes are 10 s apart.
    const CHECK_TIME: Duration = scaled(60);

    fn connect(&self, network: Network) {
        self.api
            .with(|account| account.checks = Some(HealthChecks::new(network)));
    }

    fn route(&self, ip: IpAddr, packet: &Packet) -> Route {
        self.api.with(|account| {
            let nlb = find_nlb(account, ip);
            account.route(&nlb, packet).unwrap()
        })
    }

    fn remove_backends(&self, ip: IpAddr) {
        for group in self.groups(ip) {
            for member in self.members(&group) {
                let (id, port) = member.rsplit_once(':').unwrap();
                let input = json!({
                    "TargetGroupArn": group["TargetGroupArn"],
                    "Targets": [{"Id": id, "Port": port}],
                });
                self.call(Elb, "DeregisterTargets", input);
            }
        }
    }

    fn set_machine(&self, node: u8, runs: bool) {
        self.api.with(|account| {
            account
                .machines
                .get_mut(&instance_id(node))
                .unwrap()
                .is_running = runs;
        });
    }

    fn pod_address(_: u8, number: u8) -> Ipv4Addr {
        Ipv4Addr::new(10, 0, 2, number)
    }
}
