//! The simulator as the suite sees it.

use std::net::IpAddr;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;

use trimtab_simulator_exoscale::{Simulator, Weather, environment, instance_id};
use trimtab_testkit::sweep::Tapped;
use trimtab_testkit::{Cloud, Cluster, Shape, Tap, Value, json};

pub type TestContext = trimtab_testkit::TestContext<Exoscale>;

pub const ID: &str = "service.beta.kubernetes.io/exoscale-loadbalancer-id";
pub const NAME: &str = "service.beta.kubernetes.io/exoscale-loadbalancer-name";
pub const EXTERNAL: &str = "service.beta.kubernetes.io/exoscale-loadbalancer-external";
pub const POOL_ID: &str =
    "service.beta.kubernetes.io/exoscale-loadbalancer-service-instancepool-id";

/// A vendor annotation's key.
pub fn key(suffix: &str) -> String {
    format!("service.beta.kubernetes.io/exoscale-loadbalancer-{suffix}")
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

pub struct Exoscale {
    pub api: Simulator,
    /// The instance pool of the Nodes.
    pub pool: String,
    by_hand: Mutex<Vec<String>>,
}

impl Exoscale {
    /// `null` if there is none.
    pub fn nlb(&self, ip: IpAddr) -> Value {
        self.api
            .with(|account| {
                account
                    .nlbs
                    .iter()
                    .find(|nlb| nlb["ip"] == json!(ip))
                    .cloned()
            })
            .unwrap_or_default()
    }

    pub fn listeners(&self, ip: IpAddr) -> Vec<Value> {
        self.nlb(ip)["services"]
            .as_array()
            .cloned()
            .unwrap_or_default()
    }

    /// Adds an empty NLB, and returns its ID and IP.
    pub fn add_nlb(&self, name: &str) -> (String, IpAddr) {
        let id = self.api.with(|account| account.add_nlb(name));
        self.by_hand.lock().unwrap().push(id.clone());
        let ip = self
            .api
            .with(|account| text(&account.nlb_mut(&id).unwrap()["ip"]));
        (id, ip.parse().unwrap())
    }

    pub fn change_nlb(&self, ip: IpAddr, change: impl FnOnce(&mut Value)) {
        self.api.with(|account| {
            change(
                account
                    .nlbs
                    .iter_mut()
                    .find(|nlb| nlb["ip"] == json!(ip))
                    .unwrap(),
            )
        });
    }
}

impl Cloud for Exoscale {
    const NAME: &str = "exoscale";
    const BINARY: &str = env!("CARGO_BIN_EXE_trimtab-exoscale");
    const CHART_VALUES: &str = "provider=exoscale";
    const SERVE_AS_VENDOR: Option<fn(&TestContext)> = Some(crate::take_over::serve_web);
    const HAS_IPV6: bool = false;
    const HAS_INTERNAL: bool = false;
    const FILTERS_SOURCES: bool = false;

    fn start(_: &Cluster, _: u8, _: &Path) -> Self {
        let api = trimtab_simulator_exoscale::start().unwrap();
        Self {
            pool: api.with(|account| account.add_pool("workers", 1..=9)),
            api,
            by_hand: Mutex::default(),
        }
    }

    fn provider_id(number: u8) -> String {
        format!("exoscale://{}", instance_id(number.into()))
    }

    fn roles(shape: Shape) -> Vec<&'static str> {
        let roles = [
            ("LoadBalancer", true),
            ("TCPListeners", shape.tcp),
            ("UDPListeners", shape.udp),
        ];
        roles
            .into_iter()
            .filter_map(|(role, applies)| applies.then_some(role))
            .collect()
    }

    fn configure(&self, command: &mut Command) {
        command.envs(environment(&self.api));
    }

    fn writes(&self) -> usize {
        self.api.writes().len()
    }

    fn resources(&self) -> Vec<String> {
        let (nlbs, by_hand) = (
            self.api.with(|account| account.nlbs.clone()),
            self.by_hand.lock().unwrap(),
        );
        let all = nlbs
            .iter()
            .flat_map(|nlb| [nlb].into_iter().chain(nlb["services"].as_array().unwrap()));
        all.map(|resource| text(&resource["id"]))
            .filter(|id| !by_hand.contains(id))
            .collect()
    }

    fn ports(&self, ip: IpAddr) -> Vec<String> {
        let port = |it: &Value| format!("{}/{}", text(&it["protocol"]).to_uppercase(), it["port"]);
        let mut ports: Vec<_> = self.listeners(ip).iter().map(port).collect();
        ports.sort();
        ports
    }

    fn backends(&self, _: IpAddr) -> Option<Vec<u8>> {
        None
    }

    fn labels(&self, ip: IpAddr) -> Value {
        self.nlb(ip)["labels"].clone()
    }

    fn add_label(&self, ip: IpAddr, key: &str, value: &str) {
        self.change_nlb(ip, |nlb| nlb["labels"][key] = json!(value));
    }

    fn set_outage(&self, outage: bool) {
        self.api.set_weather(Weather {
            outage,
            ..Weather::default()
        });
    }

    fn delete_listeners(&self, ip: IpAddr) {
        self.change_nlb(ip, |nlb| nlb["services"] = json!([]));
    }

    fn delete_load_balancer(&self, ip: IpAddr) {
        self.api
            .with(|account| account.nlbs.retain(|nlb| nlb["ip"] != json!(ip)));
    }

    fn add_load_balancer(&self, name: &str) -> Option<IpAddr> {
        let (id, ip) = self.add_nlb(name);
        let theirs = self
            .api
            .with(|account| account.add_service(&id, "theirs", (16443, 6443), &self.pool));
        self.by_hand.lock().unwrap().push(theirs);
        Some(ip)
    }

    fn add_pool(&self, name: &str) -> Option<String> {
        Some(
            self.api
                .with(|account| account.add_pool(name, [100 + account.pools.len() as u16])),
        )
    }

    fn pools(&self, ip: IpAddr) -> Vec<String> {
        self.listeners(ip)
            .iter()
            .map(|listener| text(&listener["instance-pool"]["id"]))
            .collect()
    }
}

impl Tapped for Exoscale {
    const FAILURE: &str = "fault";
    const TWINNING_CREATE: Option<&str> = Some("create-load-balancer");

    fn tap(&self, tap: Tap) {
        self.api.tap(tap);
    }
}
