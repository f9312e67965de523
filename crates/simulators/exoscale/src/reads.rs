//! Reads.

use std::time::Instant;

use serde_json::{Value, json};

use crate::account::{Account, ZONE, id_of};

/// It serves only the list of zones, so a client has to follow that list.
pub(crate) const FIRST_ENDPOINT: &str = "/another-zone/v2";

impl Account {
    /// Returns `None` if there is no such resource.
    pub(crate) fn read(&self, operation: &str, id: &str) -> Option<Value> {
        let find = |all: &[Value]| all.iter().find(|resource| resource["id"] == id).cloned();
        match operation {
            "list-zones" => Some(json!({"zones": [
                {"name": "ch-gva-2", "api-endpoint": format!("{}{FIRST_ENDPOINT}", self.url)},
                {"name": ZONE, "api-endpoint": format!("{}/v2", self.url)},
            ]})),
            "list-load-balancers" => Some(json!({"load-balancers": self.listed_nlbs()})),
            "get-load-balancer" => find(&self.nlbs).map(|nlb| self.with_health(nlb)),
            "get-operation" => self.operations.get(id).cloned(),
            "list-instances" => Some(json!({"instances": self.instances})),
            "get-instance" => find(&self.instances),
            "list-instance-pools" => Some(json!({"instance-pools": self.pools})),
            "get-instance-pool" => find(&self.pools),
            "list-sks-clusters" => Some(json!({"sks-clusters": self.clusters})),
            "get-quota" if id == "network-load-balancer" => Some(json!({
                "resource": id,
                "usage": self.nlbs.len(),
                "limit": i64::try_from(self.nlb_quota).unwrap_or(-1),
            })),
            _ => None,
        }
    }

    /// The newest comes first, since the API promises no order.
    fn listed_nlbs(&self) -> Vec<Value> {
        let now = Instant::now();
        let mut listed = Vec::new();
        for nlb in self.nlbs.iter().rev() {
            let unlisted_until = self.unlisted_until.get(id_of(nlb));
            if unlisted_until.is_none_or(|until| *until <= now) {
                listed.push(self.with_health(nlb.clone()));
            }
        }
        listed
    }

    fn with_health(&self, mut nlb: Value) -> Value {
        if let Some(Value::Array(services)) = nlb.get_mut("services") {
            for service in services {
                service["healthcheck-status"] = self.check_results(service);
            }
        }
        nlb
    }
}
