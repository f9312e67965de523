//! A Service's listeners, and their health check.

use std::collections::BTreeMap;

use trimtab_core::{Desired, Key, Port, Problem, Problems, Protocol, TrafficPolicy};

use super::builder::{Builder, new_item};
use crate::format::{Entry, Listener, Spec, Target};
use crate::resource::Item;

impl Builder<'_> {
    /// Under `Cluster`, UDP ports need none, since the forwarder asks kube-proxy about those.
    pub(super) fn health_check(&mut self) -> Option<Key> {
        let context = self.view.context;
        if let TrafficPolicy::Local {
            health_check_node_port,
        } = self.request.traffic_policy
        {
            let spec = Spec::HealthCheck {
                http_port: Some(health_check_node_port),
            };
            let check = new_item(context, "-pods", spec, None, Vec::new());
            return Some(self.own(check).key);
        }
        if !self.request.ports.iter().any(|port| self.uses_check(port)) {
            return None;
        }
        let mut entry = Entry::new("connect".to_owned(), Spec::HealthCheck { http_port: None });
        entry.shared_by = Some(context.owner.cluster.clone());
        let check = Item::new(entry, None, Vec::new());
        let key = check.key.clone();
        self.desired.resources.push(Desired::shared(check));
        Some(key)
    }

    fn uses_check(&self, port: &Port) -> bool {
        port.protocol == Protocol::Tcp || self.request.traffic_policy != TrafficPolicy::Cluster
    }

    pub(super) fn listeners(&mut self, load_balancer: &Item, pool: &Key, check: Option<&Key>) {
        for port in &self.request.ports {
            // The planner fills in the IDs.
            let spec = Spec::Listener(Listener {
                load_balancer: String::new(),
                protocol: port.protocol,
                port: port.number,
                target_port: port.node_port.unwrap_or_default(),
                weights: self.weights(port),
                pool: String::new(),
                health_check: None,
                sources: self.request.sources.clone(),
                client_affinity: self.request.client_affinity,
            });
            let mut links = vec![load_balancer.key.clone(), pool.clone()];
            if self.uses_check(port) {
                links.extend(check.cloned());
            }
            let suffix = format!("-{}-{}", port.protocol, port.number).to_lowercase();
            let listener = new_item(self.view.context, &suffix, spec, load_balancer.ip, links);
            self.own(listener);
        }
    }

    fn weights(&self, port: &Port) -> Vec<Target> {
        let splits = self.request.splits.iter();
        splits
            .filter(|split| split.port == *port)
            .flat_map(|split| &split.shares)
            .map(|share| Target {
                target_port: share.target.node_port.unwrap_or_default(),
                weight: share.weight,
            })
            .collect()
    }

    /// Names each port of the Service that another's listener holds on this load balancer.
    pub(super) fn port_conflicts(&self, load_balancer: &Item) -> Problems {
        let mut existing = self.existing.iter().map(|found| &found.resource);
        let stored = existing.find(|item| item.key == load_balancer.key);
        let mut holders = BTreeMap::new();
        for user in self.view.state.users(stored.unwrap_or(load_balancer).id()) {
            if let Spec::Listener(listener) = &user.spec
                && !self.view.owns(user)
            {
                holders.insert((listener.protocol, listener.port), user);
            }
        }

        let mut problems = Problems::default();
        for port in &self.request.ports {
            if let Some(holder) = holders.get(&(port.protocol, port.number)) {
                let holder = self.view.describe(holder);
                let message = format!("{port} is held by {holder}: use another port");
                problems.push(Problem::conflict(message));
            }
        }
        problems
    }
}
