//! Health checks, and where an NLB would send a packet.
//!
//! A member gets traffic from its first good probe until `retries` probes in a row have failed. If
//! all members fail, none gets any.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde_json::{Value, json};
use trimtab_simulator_kit::{CheckTiming, HealthChecks, Hop, Host, Network, Packet, Probe, Route};

use crate::account::{Account, id_of};

const KUBE_PROXY_PORT: u16 = 10256;

impl Account {
    /// Has the health checks probe these machines. Until then, every probe that is admitted passes.
    pub fn connect(&mut self, network: Network) {
        self.checks = Some(HealthChecks::new(network));
    }

    pub fn route(&self, address: IpAddr, packet: &Packet) -> Route {
        let Some(nlb) = self.nlbs.iter().find(|nlb| nlb["ip"] == json!(address)) else {
            return Route::Dropped("no NLB has the address".to_owned());
        };
        let listens = |service: &&Value| {
            service["port"] == packet.port
                && service["protocol"] == packet.protocol.to_lowercase()
                && (service["state"] == "running" || service["state"] == "updating")
        };
        let Some(service) = services(nlb).find(listens) else {
            return Route::Dropped("no service of the NLB runs on the port".to_owned());
        };
        let hops: Vec<Hop> = self
            .members(service)
            .filter(|member| self.is_healthy(service, member) == Some(true))
            .map(|member| Hop {
                host: Host::Instance(id_of(member).to_owned()),
                port: Some(number(&service["target-port"])),
            })
            .collect();
        if hops.is_empty() {
            return Route::Dropped("no member of the pool passes its check".to_owned());
        }
        Route::Forwarded(hops)
    }

    /// A service's `healthcheck-status`. It leaves out the members that have no verdict yet.
    pub(crate) fn check_results(&self, service: &Value) -> Value {
        let mut results = Vec::new();
        for member in self.members(service) {
            if let Some(is_healthy) = self.is_healthy(service, member) {
                let status = if is_healthy { "success" } else { "failure" };
                results.push(json!({"public-ip": member["public-ip"], "status": status}));
            }
        }
        results.into()
    }

    /// Makes the probes that are due, and notes the verdicts.
    pub(crate) fn advance_checks(&mut self) {
        let Some(mut checks) = self.checks.take() else {
            return;
        };
        let mut verdicts = BTreeMap::new();
        for service in self.nlbs.iter().flat_map(services) {
            let check = &service["healthcheck"];
            for member in self.members(service) {
                let key = member_key(service, member);
                let verdict = checks.health(&key, &probe(check, member), timing(check));
                verdicts.insert(key, verdict);
            }
        }
        checks.retain(|key| verdicts.contains_key(key));
        self.verdicts = verdicts;
        self.checks = Some(checks);
    }

    fn is_healthy(&self, service: &Value, member: &Value) -> Option<bool> {
        let needs_kube_proxy = service["healthcheck"]["port"] == KUBE_PROXY_PORT;
        if !self.admits_checks || (needs_kube_proxy && !self.has_kube_proxy) {
            return Some(false);
        }
        match self.checks {
            Some(_) => *self.verdicts.get(&member_key(service, member))?,
            None => Some(true),
        }
    }

    fn members(&self, service: &Value) -> impl Iterator<Item = &Value> {
        let pool = &service["instance-pool"]["id"];
        let instances = self.instances.iter();
        instances.filter(move |instance| instance["manager"]["id"] == *pool)
    }
}

fn services(nlb: &Value) -> impl Iterator<Item = &Value> {
    nlb["services"].as_array().into_iter().flatten()
}

fn member_key(service: &Value, member: &Value) -> String {
    format!("{}/{}", id_of(service), id_of(member))
}

fn probe(check: &Value, member: &Value) -> Probe {
    Probe {
        host: Host::Instance(id_of(member).to_owned()),
        port: number(&check["port"]),
        is_http: check["mode"] != "tcp",
    }
}

/// When the first probe comes is not documented, so a new member waits for a whole interval.
fn timing(check: &Value) -> CheckTiming {
    let interval = number(&check["interval"]).into();
    CheckTiming {
        delay: interval,
        interval,
        healthy_after: 1,
        unhealthy_after: number(&check["retries"]).into(),
    }
}

/// Requests are validated, so every port and timing fits.
fn number(value: &Value) -> u16 {
    serde_json::from_value(value.clone()).unwrap_or_default()
}
