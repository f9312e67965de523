//! Where a proxy load balancer, or a client of a mesh, would send a request.

use trimtab_simulator_kit::{Hop, Host, Route};

use crate::project::{Project, list, path_of};

impl Project {
    /// Unlike a passthrough load balancer, a proxy uses no backend while none is healthy.
    pub fn route_through_proxy(&self, backend_service: &str) -> Route {
        let service = self.get(backend_service);
        let mut hops = Vec::new();
        for backend in list(&service["backends"]) {
            let group = path_of(&backend["group"]);
            for key in self.members(group) {
                let is_healthy = self.verdict(service, group, &key) == Some(true);
                if is_healthy && backend["capacityScaler"] != 0.0 {
                    hops.extend(hop(&key));
                }
            }
        }
        Route::Forwarded(hops)
    }
}

/// `key` is a pod's instance, IP and port.
fn hop(key: &str) -> Option<Hop> {
    let mut parts = key.split(' ').skip(1);
    Some(Hop {
        host: Host::Ip(parts.next()?.parse().ok()?),
        port: parts.next()?.parse().ok(),
    })
}
