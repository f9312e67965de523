//! What a simulator needs to say where a packet would go.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The clouds' documented timings run this many times as fast in a simulator.
pub const TIME_SCALE: u32 = 20;

/// How long something takes in a simulator that takes this many seconds in its cloud.
pub const fn scaled(seconds: u64) -> Duration {
    Duration::from_millis(seconds * 1000 / TIME_SCALE as u64)
}

/// The first packet of a connection to a load balancer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet {
    /// The client's address.
    pub source: IpAddr,
    /// `TCP` or `UDP`.
    pub protocol: &'static str,
    /// The port on the load balancer.
    pub port: u16,
}

/// A backend, as the cloud knows it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    /// A virtual machine, by the ID or name that ends its Node's `providerID`.
    Instance(String),
    /// A pod or a Node, by its address.
    Ip(IpAddr),
}

/// One place to which a load balancer may send a packet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hop {
    /// The backend.
    pub host: Host,
    /// The port on the backend, or `None` if the packet arrives with the load balancer's address.
    pub port: Option<u16>,
}

/// What a load balancer would do with a packet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Route {
    /// It would send it to any one of these.
    Forwarded(Vec<Hop>),
    /// It would be lost, for this reason.
    Dropped(String),
}

/// One attempt of a health check.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Probe {
    /// The backend.
    pub host: Host,
    /// The port on the backend.
    pub port: u16,
    /// Whether it needs a good HTTP status, and not just a connection.
    pub is_http: bool,
}

/// The machines behind a cloud's load balancers. It says whether a probe would pass now.
pub type Network = Arc<dyn Fn(&Probe) -> bool + Send + Sync>;

/// The timing of a health check, in the cloud's own seconds.
#[derive(Clone, Copy, Debug)]
pub struct CheckTiming {
    /// The time from a backend's registration to its first probe.
    pub delay: u64,
    /// The time between two probes.
    pub interval: u64,
    /// How many probes in a row must pass to make a backend healthy.
    pub healthy_after: u32,
    /// How many probes in a row must fail to make a backend unhealthy.
    pub unhealthy_after: u32,
}

/// The health checks of one cloud. A probe is made when its result is asked for and due.
pub struct HealthChecks {
    network: Network,
    members: HashMap<String, Member>,
}

struct Member {
    next_probe: Instant,
    last_result: bool,
    /// How many probes in a row have had that result.
    streak: u32,
    is_healthy: Option<bool>,
}

impl HealthChecks {
    /// Checks that have no result yet.
    pub fn new(network: Network) -> Self {
        Self {
            network,
            members: HashMap::new(),
        }
    }

    /// Whether a backend is healthy, or `None` before its first verdict.
    ///
    /// `member` names one backend in one group. Its registration counts from the first call.
    pub fn health(&mut self, member: &str, probe: &Probe, timing: CheckTiming) -> Option<bool> {
        let now = Instant::now();
        let member = self.members.entry(member.to_owned()).or_insert(Member {
            next_probe: now + scaled(timing.delay),
            last_result: false,
            streak: 0,
            is_healthy: None,
        });
        while member.next_probe <= now {
            member.next_probe += scaled(timing.interval.max(1));
            member.note((self.network)(probe), timing);
        }
        member.is_healthy
    }

    /// Forgets the members that fail a test, so that one which comes back starts anew.
    pub fn retain(&mut self, is_registered: impl Fn(&str) -> bool) {
        self.members.retain(|member, _| is_registered(member));
    }
}

impl Member {
    fn note(&mut self, has_passed: bool, timing: CheckTiming) {
        if has_passed != self.last_result {
            self.last_result = has_passed;
            self.streak = 0;
        }
        self.streak += 1;
        let needed = if has_passed {
            timing.healthy_after
        } else {
            timing.unhealthy_after
        };
        if self.streak >= needed {
            self.is_healthy = Some(has_passed);
        }
    }
}
