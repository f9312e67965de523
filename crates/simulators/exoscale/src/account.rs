//! The state of one organisation in one zone, and ways to set it by hand.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use trimtab_simulator_kit::HealthChecks;
use uuid::Uuid;

use crate::role::Role;

pub const KEY: &str = "EXO0123456789abcdef01234567";
pub const SECRET: &str = "made-up-secret-for-tests";
pub const ZONE: &str = "de-fra-1";

/// Addresses come from the range that is reserved for benchmarks.
const FIRST_NLB_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 0);
const FIRST_INSTANCE_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 0);

/// The ID of the instance with this number, for a Node's `providerID`.
pub fn instance_id(number: u16) -> String {
    format!("00000000-0000-0000-0000-{number:012}")
}

pub struct Account {
    /// Each as the API shows it, the oldest first.
    pub nlbs: Vec<Value>,
    pub pools: Vec<Value>,
    pub instances: Vec<Value>,
    pub clusters: Vec<Value>,
    /// The secret of each key.
    pub keys: BTreeMap<String, String>,
    /// What the keys may call. Without a role, they may call everything.
    pub role: Option<Role>,
    pub operation_time: Duration,
    /// How long before an operation's end its effect shows. The NLB stays locked until the end.
    pub early_effect: Duration,
    /// How long a new NLB is missing from lists.
    pub listing_delay: Duration,
    pub nlb_quota: usize,
    /// Whether the security group lets health checks through.
    pub admits_checks: bool,
    /// Whether anything answers on kube-proxy's port. On SKS with Cilium, nothing does.
    pub has_kube_proxy: bool,
    pub(crate) url: String,
    pub(crate) operations: BTreeMap<String, Value>,
    pub(crate) pending: Vec<Pending>,
    pub(crate) unlisted_until: BTreeMap<String, Instant>,
    /// They run once the account is connected to a network.
    pub(crate) checks: Option<HealthChecks>,
    /// Whether each member of each service is healthy, once that is known.
    pub(crate) verdicts: BTreeMap<String, Option<bool>>,
    addresses_given: u32,
}

/// An operation that has not ended yet.
pub(crate) struct Pending {
    pub(crate) id: String,
    pub(crate) nlb: String,
    /// It is taken out when it takes effect.
    pub(crate) change: Option<Change>,
    pub(crate) shows_at: Instant,
    pub(crate) ends_at: Instant,
    /// The reason for which the operation is going to fail.
    pub(crate) failure: Option<String>,
}

/// What an operation does to an NLB, or to one of its services.
pub(crate) struct Change {
    pub(crate) service: Option<String>,
    pub(crate) effect: Effect,
}

pub(crate) enum Effect {
    Create,
    Update(Value),
    Reset(String),
    Delete,
}

pub(crate) fn new_id() -> String {
    Uuid::new_v4().to_string()
}

pub(crate) fn id_of(value: &Value) -> &str {
    value["id"].as_str().unwrap_or_default()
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
            early_effect: Duration::from_millis(20),
            listing_delay: Duration::from_millis(20),
            nlb_quota: 5,
            admits_checks: true,
            has_kube_proxy: true,
            url: url.to_owned(),
            operations: BTreeMap::new(),
            pending: Vec::new(),
            unlisted_until: BTreeMap::new(),
            checks: None,
            verdicts: BTreeMap::new(),
            addresses_given: 0,
        }
    }

    /// Adds an instance pool with the instances of these numbers, and returns its ID.
    pub fn add_pool(&mut self, name: &str, numbers: impl IntoIterator<Item = u16>) -> String {
        let id = new_id();
        let pool = json!({"id": id, "name": name, "state": "running", "instances": []});
        self.pools.push(pool);
        for number in numbers {
            self.start_instance(number, &id);
        }
        id
    }

    /// Starts the instance of this number in a pool, in place of any that has the number.
    pub fn start_instance(&mut self, number: u16, pool: &str) {
        self.terminate_instance(number);
        let id = instance_id(number);
        self.instances.push(json!({
            "id": id,
            "name": format!("instance-{number}"),
            "state": "running",
            "public-ip": offset(FIRST_INSTANCE_ADDRESS, number.into()),
            "manager": {"id": pool, "type": "instance-pool"},
        }));
        let pool = self.pools.iter_mut().find(|other| other["id"] == pool);
        if let Some(members) = pool.and_then(|pool| pool["instances"].as_array_mut()) {
            members.push(json!({"id": id}));
        }
    }

    pub fn terminate_instance(&mut self, number: u16) {
        let id = instance_id(number);
        self.instances.retain(|instance| instance["id"] != id);
        for pool in &mut self.pools {
            if let Some(members) = pool["instances"].as_array_mut() {
                members.retain(|member| member["id"] != id);
            }
        }
    }

    /// Adds a nodepool on an instance pool, and its cluster if need be. Returns the nodepool's ID.
    pub fn add_nodepool(&mut self, cluster: &str, name: &str, pool: &str) -> String {
        let id = new_id();
        let nodepool = json!({
            "id": id,
            "name": name,
            "state": "running",
            "instance-pool": {"id": pool},
        });
        let mut clusters = self.clusters.iter_mut();
        let existing = clusters.find(|other| other["name"] == cluster);
        match existing.and_then(|cluster| cluster["nodepools"].as_array_mut()) {
            Some(nodepools) => nodepools.push(nodepool),
            None => {
                let cluster = json!({"id": new_id(), "name": cluster, "nodepools": [nodepool]});
                self.clusters.push(cluster);
            }
        }
        id
    }

    /// Adds a running NLB without marks, and returns its ID.
    pub fn add_nlb(&mut self, name: &str) -> String {
        let mut nlb = blank_nlb(json!({"name": name}));
        nlb["state"] = json!("running");
        nlb["ip"] = json!(self.next_address());
        let id = id_of(&nlb).to_owned();
        self.nlbs.push(nlb);
        id
    }

    /// Adds a running TCP service, as the vendor's controller makes it, and returns its ID.
    pub fn add_service(
        &mut self,
        nlb: &str,
        name: &str,
        port: u16,
        target_port: u16,
        pool: &str,
    ) -> String {
        let id = new_id();
        let service = json!({
            "id": id,
            "name": name,
            "state": "running",
            "protocol": "tcp",
            "strategy": "round-robin",
            "port": port,
            "target-port": target_port,
            "instance-pool": {"id": pool},
            "healthcheck": {
                "mode": "tcp",
                "port": target_port,
                "interval": 10,
                "timeout": 5,
                "retries": 1,
            },
        });
        if let Some(services) = self.services_mut(nlb) {
            services.push(service);
        }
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

    /// An address is never given twice, so that a test notices a lost one.
    pub(crate) fn next_address(&mut self) -> Ipv4Addr {
        self.addresses_given += 1;
        offset(FIRST_NLB_ADDRESS, self.addresses_given)
    }
}

fn offset(first: Ipv4Addr, steps: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(first.to_bits() + steps)
}

pub(crate) fn blank_nlb(mut fields: Value) -> Value {
    fields["id"] = json!(new_id());
    fields["state"] = json!("creating");
    fields["created-at"] = json!(format!("{:.6}", jiff::Timestamp::now()));
    fields["services"] = json!([]);
    fields
}
