//! The simulator as the suite sees it.

use std::net::IpAddr;
use std::path::Path;
use std::process::Command;

use trimtab_simulator_gcp::{KINDS, Simulator, Weather, environment, in_region, link, provider_id};
use trimtab_testkit::sweep::Tapped;
use trimtab_testkit::{Cloud, Cluster, Manifest, Shape, Tap, Value, json, service};

pub type TestContext = trimtab_testkit::TestContext<Gcp>;

pub const TYPE: &str = "networking.gke.io/load-balancer-type";
pub const SUBNET: &str = "networking.gke.io/load-balancer-subnet";
/// The names of what tests add start with this.
pub const BY_HAND: &str = "hand-";

pub fn internal(name: &str) -> Manifest {
    service(name).annotated(TYPE, "Internal")
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

pub fn list(value: &Value) -> Vec<Value> {
    value.as_array().cloned().unwrap_or_default()
}

pub fn path(url: &Value) -> String {
    text(url).replace(&link(""), "")
}

pub fn apply_slice(test: &TestContext, service: &str, endpoints: Value) {
    let ports = json!([{"name": "http", "port": 80}, {"name": "grpc", "port": 9000}]);
    test.apply_slice(service, ports, endpoints);
}

fn is_ip(value: &Value, ip: IpAddr) -> bool {
    text(value)
        .split('/')
        .next()
        .and_then(|text| text.parse().ok())
        == Some(ip)
}

pub struct Gcp {
    pub api: Simulator,
    environment: Vec<(String, String)>,
}

impl Gcp {
    pub fn all(&self, kind: &str) -> Vec<Value> {
        self.api.with(|project| project.all(kind))
    }

    pub fn rules(&self, ip: IpAddr) -> Vec<Value> {
        self.all("forwardingRules")
            .into_iter()
            .filter(|rule| is_ip(&rule["IPAddress"], ip))
            .collect()
    }

    /// `null` if there is none.
    pub fn get(&self, url: &Value) -> Value {
        self.api
            .with(|project| project.resources.get(&path(url)).cloned())
            .unwrap_or_default()
    }

    pub fn backend_service(&self, ip: IpAddr) -> Value {
        self.rules(ip)
            .first()
            .map(|rule| self.get(&rule["backendService"]))
            .unwrap_or_default()
    }

    /// The rule for clients, or `null`.
    pub fn firewall(&self, ip: IpAddr) -> Value {
        self.all("firewalls")
            .into_iter()
            .find(|rule| is_ip(&rule["destinationRanges"][0], ip))
            .unwrap_or_default()
    }

    pub fn change(&self, resource: &Value, change: impl FnOnce(&mut Value)) {
        let path = path(&resource["selfLink"]);
        self.api.with(|project| {
            change(project.resources.get_mut(&path).unwrap());
            project.touch(&path);
        });
    }

    pub fn delete(&self, resource: &Value) {
        self.api
            .with(|project| project.resources.remove(&path(&resource["selfLink"])));
    }

    /// Reserves `hand-<name>`. An IP in 10.0.0.0/16 is internal.
    pub fn reserve(&self, name: &str, ip: &str) -> IpAddr {
        let mut address =
            json!({"address": ip, "addressType": "EXTERNAL", "networkTier": "PREMIUM"});
        if ip.starts_with("10.0.") {
            (address["addressType"], address["subnetwork"]) = (
                json!("INTERNAL"),
                json!(link(&in_region("subnetworks/nodes"))),
            );
        }
        self.api.with(|project| {
            project.put(&in_region(&format!("addresses/{BY_HAND}{name}")), address)
        });
        ip.parse().unwrap()
    }
}

fn ports_in(text: &str) -> std::ops::RangeInclusive<u16> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    first.parse().unwrap()..=last.parse().unwrap()
}

impl Cloud for Gcp {
    const NAME: &str = "gcp";
    const BINARY: &str = env!("CARGO_BIN_EXE_trimtab-gcp");
    const CHART_VALUES: &str = "provider=gcp,gcp.manageNegs=true,crds.install=false";
    const SERVE_AS_VENDOR: Option<fn(&TestContext)> = Some(crate::take_over::serve_web);
    const HAS_IPV6: bool = true;
    const HAS_INTERNAL: bool = true;
    const FILTERS_SOURCES: bool = true;

    fn start(_: &Cluster, subnet: u8, directory: &Path) -> Self {
        let api = trimtab_simulator_gcp::start().unwrap();
        // Refusals arrive late for half of the cases, and at once for the others.
        api.with(|project| project.refuses_late = subnet.is_multiple_of(2));
        Self {
            environment: environment(&api, directory).unwrap(),
            api,
        }
    }

    fn provider_id(number: u8) -> String {
        provider_id(number.into())
    }

    fn roles(
        Shape {
            tcp,
            udp,
            ipv4,
            ipv6,
            internal,
        }: Shape,
    ) -> Vec<&'static str> {
        let (is_mixed, has_one_rule) = (tcp && udp, tcp && udp && internal);
        let roles = [
            ("NetworkEndpointGroups", true),
            ("ServiceLoadBalancerBackendService", true),
            ("ServiceLoadBalancerHealthCheck", true),
            ("Address", ipv4),
            ("ServiceLoadBalancerFirewallRule", ipv4),
            ("ServiceLoadBalancerFirewallRuleForHealthCheck", ipv4),
            (
                "ServiceLoadBalancerTCPForwardingRule",
                ipv4 && tcp && !has_one_rule,
            ),
            (
                "ServiceLoadBalancerUDPForwardingRule",
                ipv4 && udp && !has_one_rule,
            ),
            ("ServiceLoadBalancerL3ForwardingRule", ipv4 && has_one_rule),
            ("IPv6Address", ipv6),
            ("ServiceLoadBalancerIPv6FirewallRule", ipv6),
            ("ServiceLoadBalancerFirewallRuleForHealthCheckIPv6", ipv6),
            (
                "ServiceLoadBalancerTCPIPv6ForwardingRule",
                ipv6 && tcp && !is_mixed,
            ),
            (
                "ServiceLoadBalancerUDPIPv6ForwardingRule",
                ipv6 && udp && !is_mixed,
            ),
            ("ServiceLoadBalancerL3IPv6ForwardingRule", ipv6 && is_mixed),
        ];
        roles
            .into_iter()
            .filter_map(|(role, applies)| applies.then_some(role))
            .collect()
    }

    fn configure(&self, command: &mut Command) {
        command.envs(self.environment.clone());
    }

    fn writes(&self) -> usize {
        self.api.writes().len()
    }

    fn resources(&self) -> Vec<String> {
        let all = KINDS
            .iter()
            .flat_map(|kind| self.all(kind))
            .filter(|it| !text(&it["name"]).starts_with(BY_HAND));
        all.map(|resource| format!("{} {}", path(&resource["selfLink"]), text(&resource["id"])))
            .collect()
    }

    /// What both a firewall rule and a forwarding rule let through.
    fn ports(&self, ip: IpAddr) -> Vec<String> {
        let (rules, mut open) = (self.rules(ip), Vec::new());
        let firewalls = self
            .all("firewalls")
            .into_iter()
            .filter(|rule| is_ip(&rule["destinationRanges"][0], ip));
        for allowed in firewalls.flat_map(|firewall| list(&firewall["allowed"])) {
            let protocol = text(&allowed["IPProtocol"]).to_uppercase();
            let forwards = |rule: &Value, port| {
                let mut ranges = list(&rule["ports"])
                    .into_iter()
                    .chain(rule.get("portRange").cloned());
                (rule["IPProtocol"] == protocol || rule["IPProtocol"] == "L3_DEFAULT")
                    && (rule["allPorts"] == true
                        || ranges.any(|range| ports_in(&text(&range)).contains(&port)))
            };
            let ports = list(&allowed["ports"])
                .into_iter()
                .flat_map(|range| ports_in(&text(&range)));
            open.extend(
                ports
                    .filter(|port| rules.iter().any(|rule| forwards(rule, *port)))
                    .map(|port| format!("{protocol}/{port}")),
            );
        }
        open.sort();
        open
    }

    fn backends(&self, ip: IpAddr) -> Option<Vec<u8>> {
        let groups = list(&self.backend_service(ip)["backends"]);
        let members = groups.iter().flat_map(|it| {
            self.api
                .with(|project| project.members(&path(&it["group"])))
        });
        let mut numbers: Vec<u8> = members
            .map(|name| name.trim_start_matches("node-").parse().unwrap())
            .collect();
        numbers.sort_unstable();
        Some(numbers)
    }

    fn labels(&self, ip: IpAddr) -> Value {
        self.rules(ip)
            .first()
            .map(|rule| rule["labels"].clone())
            .unwrap_or_default()
    }

    fn add_label(&self, ip: IpAddr, key: &str, value: &str) {
        self.change(&self.rules(ip)[0], |rule| {
            rule["labels"][key] = json!(value)
        });
    }

    fn add_address(&self) -> Option<IpAddr> {
        Some(self.reserve("lent", "203.0.113.9"))
    }

    fn set_outage(&self, outage: bool) {
        self.api.set_weather(Weather {
            outage,
            ..Weather::default()
        });
    }

    fn delete_listeners(&self, ip: IpAddr) {
        self.rules(ip).iter().for_each(|rule| self.delete(rule));
    }

    fn delete_load_balancer(&self, ip: IpAddr) {
        self.api.with(|project| {
            project
                .resources
                .retain(|_, it| !is_ip(&it["IPAddress"], ip) && !is_ip(&it["address"], ip))
        });
    }
}

impl Tapped for Gcp {
    const FAILURE: &str = "Internal error";

    fn tap(&self, tap: Tap) {
        self.api.tap(tap);
    }
}
