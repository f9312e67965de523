//! IAM roles, as far as they allow and deny whole operations.

use std::collections::BTreeMap;

use serde_json::Value;

/// The operations that the vendor's controller needs.
const VENDOR_OPERATIONS: [&str; 12] = [
    "list-zones",
    "get-operation",
    "get-instance",
    "list-sks-clusters",
    "list-load-balancers",
    "get-load-balancer",
    "create-load-balancer",
    "update-load-balancer",
    "delete-load-balancer",
    "add-service-to-load-balancer",
    "update-load-balancer-service",
    "delete-load-balancer-service",
];

/// Says for each operation whether it is allowed. One that it does not name is denied.
#[derive(Clone, Debug)]
pub struct Role(BTreeMap<String, bool>);

impl Role {
    /// The least role that the vendor's controller works with.
    pub fn of_vendor() -> Self {
        let allowed = VENDOR_OPERATIONS.map(|operation| (operation.to_owned(), true));
        Self(allowed.into())
    }

    /// Reads a policy whose rules have the form `operation == 'NAME'`. The first that fits decides.
    pub fn from_policy(json: &str) -> Option<Self> {
        let policy: Value = serde_json::from_str(json).ok()?;
        let compute = &policy["services"]["compute"];
        if policy["default-service-strategy"] != "deny" || compute["type"] != "rules" {
            return None;
        }
        let mut verdicts = BTreeMap::new();
        for rule in compute["rules"].as_array()? {
            let quoted = rule["expression"].as_str()?.strip_prefix("operation == ")?;
            let operation = quoted.strip_prefix('\'')?.strip_suffix('\'')?;
            verdicts
                .entry(operation.to_owned())
                .or_insert(rule["action"] == "allow");
        }
        Some(Self(verdicts))
    }

    /// The same role, but for one operation.
    pub fn without(mut self, operation: &str) -> Self {
        self.0.remove(operation);
        self
    }

    pub(crate) fn allows(&self, operation: &str) -> bool {
        self.0.get(operation) == Some(&true)
    }
}
