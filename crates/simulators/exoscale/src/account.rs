//! The state of one organisation in one zone, and ways to set it by hand.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use uuid::Uuid;

use crate::writes::Pending;
use crate::{KEY, SECRET};

/// The IAM operations that the vendor's controller needs.
pub const VENDOR_ROLE: &[&str] = &[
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

/// The ID of the instance with this number, for a Node's `providerID`.
pub fn instance_id(number: u16) -> String {
    format!("00000000-0000-0000-0000-{number:012}")
}

pub struct Account {
    /// Each as the API shows it, oldest first.
    pub nlbs: Vec<Value>,
    pub pools: Vec<Value>,
    pub instances: Vec<Value>,
    pub clusters: Vec<Value>,
    /// Secrets by key.
    pub keys: BTreeMap<String, String>,
    /// The operations that the keys may call; `None` for all.
    pub role: Option<&'static [&'static str]>,
    pub operation_time: Duration,
    /// How long a new NLB is missing from lists.
    pub listing_delay: Duration,
    pub nlb_quota: usize,
    pub services_per_nlb: usize,
    /// Whether members pass their health checks.
    pub members_pass: bool,
    pub(crate) url: String,
    pub(crate) operations: BTreeMap<String, Value>,
    pub(crate) pending: Vec<Pending>,
    pub(crate) unlisted_until: BTreeMap<String, Instant>,
    addresses_given: u32,
}

pub(crate) fn new_id() -> String {
    Uuid::new_v4().to_string()
}

pub(crate) fn id_of(value: &Value) -> String {
    value["id"].as_str().unwrap_or_default().to_owned()
}

impl Account {
    pub(crate) fn new(url: &str) -> Self {
        Self {
            nlbs: Vec::new(),
            pools: Vec::new(),
            instances: Vec::new(),
            clusters: Vec::new(),
            keys: [(KEY.to_owned(), SECRET.to_owned())].into(),
            role: None,
            operation_time: Duration::from_millis(60),
            listing_delay: Duration::from_millis(20),
            nlb_quota: 5,
            services_per_nlb: 10,
            members_pass: true,
            url: url.to_owned(),
            operations: BTreeMap::new(),
            pending: Vec::new(),
            unlisted_until: BTreeMap::new(),
            addresses_given: 0,
        }
    }

    /// Adds an instance pool with the instances of these numbers, and returns its ID.
    pub fn add_pool(&mut self, name: &str, numbers: impl IntoIterator<Item = u16>) -> String {
        let (id, mut members) = (new_id(), Vec::new());
        for number in numbers {
            let instance = instance_id(number);
            members.push(json!({"id": instance}));
            self.instances.retain(|other| other["id"] != instance);
            self.instances.push(json!({
                "id": instance,
                "name": format!("{name}-{number}"),
                "state": "running",
                "public-ip": Ipv4Addr::from_bits(0xc613_0000 + u32::from(number)),
                "manager": {"id": id, "type": "instance-pool"},
            }));
        }
        self.pools
            .push(json!({"id": id, "name": name, "state": "running", "instances": members}));
        id
    }

    /// Adds a nodepool on an instance pool, and its cluster if need be. Returns the nodepool's ID.
    pub fn add_nodepool(&mut self, cluster: &str, name: &str, pool: &str) -> String {
        let id = new_id();
        if self.clusters.iter().all(|other| other["name"] != cluster) {
            self.clusters
                .push(json!({"id": new_id(), "name": cluster, "nodepools": []}));
        }
        let cluster = self
            .clusters
            .iter_mut()
            .find(|other| other["name"] == cluster);
        if let Some(nodepools) = cluster.and_then(|cluster| cluster["nodepools"].as_array_mut()) {
            nodepools.push(
                json!({"id": id, "name": name, "state": "running", "instance-pool": {"id": pool}}),
            );
        }
        id
    }

    /// Adds a running NLB without marks, and returns its ID.
    pub fn add_nlb(&mut self, name: &str) -> String {
        let mut nlb = blank_nlb(json!({"name": name}));
        nlb["state"] = json!("running");
        nlb["ip"] = self.next_address();
        self.nlbs.push(nlb.clone());
        id_of(&nlb)
    }

    /// Adds a running TCP service, as the vendor's controller makes it, and returns its ID.
    pub fn add_service(
        &mut self,
        nlb: &str,
        name: &str,
        (port, target_port): (u16, u16),
        pool: &str,
    ) -> String {
        let id = new_id();
        let service = json!({
            "id": id, "name": name, "state": "running", "protocol": "tcp", "strategy": "round-robin",
            "port": port, "target-port": target_port, "instance-pool": {"id": pool},
            "healthcheck": {"mode": "tcp", "port": target_port, "interval": 10, "timeout": 5, "retries": 1},
        });
        self.services_mut(nlb)
            .into_iter()
            .for_each(|services| services.push(service.clone()));
        id
    }

    /// Leaves an NLB out of lists for a while, as a replica that lags would.
    pub fn unlist(&mut self, id: &str, time: Duration) {
        self.unlisted_until
            .insert(id.to_owned(), Instant::now() + time);
    }

    pub fn nlb_mut(&mut self, id: &str) -> Option<&mut Value> {
        self.nlbs.iter_mut().find(|nlb| nlb["id"] == id)
    }

    pub fn services_mut(&mut self, nlb: &str) -> Option<&mut Vec<Value>> {
        self.nlb_mut(nlb)?["services"].as_array_mut()
    }

    /// An address is never given twice, so a lost one shows.
    pub(crate) fn next_address(&mut self) -> Value {
        self.addresses_given += 1;
        json!(Ipv4Addr::from_bits(0xc612_0000 + self.addresses_given))
    }

    /// An NLB with the results of its health checks.
    pub(crate) fn shown(&self, nlb: &Value) -> Value {
        let mut nlb = nlb.clone();
        let status = if self.members_pass {
            "success"
        } else {
            "failure"
        };
        for service in nlb
            .get_mut("services")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
        {
            let members = self
                .instances
                .iter()
                .filter(|it| it["manager"]["id"] == service["instance-pool"]["id"]);
            let results =
                members.map(|member| json!({"public-ip": member["public-ip"], "status": status}));
            service["healthcheck-status"] = results.collect();
        }
        nlb
    }
}

pub(crate) fn blank_nlb(mut fields: Value) -> Value {
    fields["id"] = json!(new_id());
    fields["state"] = json!("creating");
    fields["created-at"] = json!(format!("{:.6}", jiff::Timestamp::now()));
    fields["services"] = json!([]);
    fields
}
