//! The simulator as the suite sees it.

use std::net::IpAddr;
use std::path::Path;
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use trimtab_simulator_aws::Service::{Ec2, Elb};
use trimtab_simulator_aws::{Network, Service, Simulator, Weather, environment, items, text};
use trimtab_testkit::sweep::Tapped;
use trimtab_testkit::{Cloud, Cluster, Moto, Shape, Tap, Value, json, stand_in};

pub type TestContext = trimtab_testkit::TestContext<Aws>;

const POLICY: &str = include_str!("../../../../../deploy/iam/aws.json");

/// A vendor annotation's key.
pub fn key(suffix: &str) -> String {
    format!("service.beta.kubernetes.io/aws-load-balancer-{suffix}")
}

/// From a list of `Key` and `Value` to an object.
pub fn object(pairs: &Value) -> Value {
    items(pairs)
        .iter()
        .map(|it| (text(&it["Key"]), it["Value"].clone()))
        .collect()
}

pub struct Aws {
    pub api: Simulator,
    pub network: Network,
    by_hand: Mutex<Vec<String>>,
}

impl Aws {
    #[track_caller]
    pub fn call(&self, service: Service, action: &str, input: Value) -> Value {
        self.api
            .with(|account| account.call(service, action, &input))
            .unwrap()
    }

    /// `null` if there is none.
    pub fn nlb(&self, ip: IpAddr) -> Value {
        let all = self.api.with(|account| account.balancers()).unwrap();
        all.into_iter()
            .find(|nlb| stand_in(text(&nlb["DNSName"])) == ip)
            .unwrap_or_default()
    }

    /// In the order of their ports.
    pub fn listeners(&self, ip: IpAddr) -> Vec<Value> {
        let (nlb, mut all) = (
            self.nlb(ip),
            self.api.with(|account| account.listeners()).unwrap(),
        );
        all.retain(|listener| listener["LoadBalancerArn"] == nlb["LoadBalancerArn"]);
        all.sort_by_key(|listener| text(&listener["Port"]).parse::<u16>().unwrap());
        all
    }

    /// The target group of each listener.
    pub fn groups(&self, ip: IpAddr) -> Vec<Value> {
        let (listeners, all) = (self.listeners(ip), self.api.with(|it| it.groups()).unwrap());
        let group = |listener: &Value| {
            all.iter()
                .find(|it| it["TargetGroupArn"] == listener["DefaultActions"][0]["TargetGroupArn"])
        };
        listeners.iter().filter_map(group).cloned().collect()
    }

    /// The first listener's targets that are not draining, as `id:port`.
    pub fn targets(&self, ip: IpAddr) -> Vec<String> {
        let Some(group) = self.groups(ip).into_iter().next() else {
            return Vec::new();
        };
        let input = json!({"TargetGroupArn": group["TargetGroupArn"]});
        let health = self
            .api
            .with(|it| it.call(Elb, "DescribeTargetHealth", &input))
            .unwrap_or_default();
        let mut targets: Vec<_> = items(&health["TargetHealthDescriptions"])
            .iter()
            .filter(|it| it["TargetHealth"]["State"] != "draining")
            .map(|it| {
                format!(
                    "{}:{}",
                    text(&it["Target"]["Id"]),
                    text(&it["Target"]["Port"])
                )
            })
            .collect();
        targets.sort();
        targets
    }

    /// `kind` is `LoadBalancer`, `TargetGroup` or `Listener`.
    pub fn attributes(&self, kind: &str, resource: &Value) -> Value {
        let arn = format!("{kind}Arn");
        let input = json!({&arn: resource[&arn]});
        object(&self.call(Elb, &format!("Describe{kind}Attributes"), input)["Attributes"])
    }

    /// A security group's rules, as `tcp/80 from 0.0.0.0/0`.
    pub fn rules(&self, id: &str) -> Vec<String> {
        let all = self.api.with(|account| account.security_groups()).unwrap();
        let permissions = all
            .iter()
            .filter(|it| it["groupId"] == id)
            .flat_map(|it| items(&it["ipPermissions"]));
        let mut rules = Vec::new();
        for it in permissions {
            for (list, field) in [
                ("ipRanges", "cidrIp"),
                ("ipv6Ranges", "cidrIpv6"),
                ("groups", "groupId"),
            ] {
                let (protocol, port) = (text(&it["ipProtocol"]), text(&it["fromPort"]));
                rules.extend(
                    items(&it[list])
                        .iter()
                        .map(|peer| format!("{protocol}/{port} from {}", text(&peer[field]))),
                );
            }
        }
        rules.sort();
        rules
    }

    /// The rules of all groups that an NLB wears.
    pub fn admitted(&self, ip: IpAddr) -> Vec<String> {
        items(&self.nlb(ip)["SecurityGroups"])
            .iter()
            .flat_map(|id| self.rules(text(id)))
            .collect()
    }

    fn note(&self, id: &Value) -> String {
        self.by_hand.lock().unwrap().push(text(id).to_owned());
        text(id).to_owned()
    }

    pub fn add_security_group(&self, name: &str, tags: Value) -> String {
        let mut input =
            json!({"VpcId": self.network.vpc, "GroupName": name, "GroupDescription": name});
        if !items(&tags).is_empty() {
            input["TagSpecification"] = json!([{"ResourceType": "security-group", "Tag": tags}]);
        }
        self.note(&self.call(Ec2, "CreateSecurityGroup", input)["groupId"])
    }

    /// An internet-facing NLB with one TCP listener, and a target group of the name `group`.
    pub fn add_nlb(
        &self,
        (name, group): (&str, &str),
        port: u16,
        groups: &[&str],
        tags: &Value,
    ) -> Value {
        let subnets: Value = self
            .network
            .public
            .iter()
            .map(|id| json!({"SubnetId": id}))
            .collect();
        let input = json!({"Name": name, "Type": "network", "Scheme": "internet-facing", "SubnetMappings": subnets, "SecurityGroups": groups, "Tags": tags});
        let nlb = self.call(Elb, "CreateLoadBalancer", input)["LoadBalancers"][0].take();
        let input = json!({"Name": group, "Protocol": "TCP", "Port": 30000, "TargetType": "instance", "VpcId": self.network.vpc, "Tags": tags});
        let group =
            self.call(Elb, "CreateTargetGroup", input)["TargetGroups"][0]["TargetGroupArn"].take();
        let input = json!({
            "LoadBalancerArn": nlb["LoadBalancerArn"], "Protocol": "TCP", "Port": port, "Tags": tags,
            "DefaultActions": [{"Type": "forward", "TargetGroupArn": group}],
        });
        let listener = self.call(Elb, "CreateListener", input);
        for id in [
            &nlb["LoadBalancerArn"],
            &group,
            &listener["Listeners"][0]["ListenerArn"],
        ] {
            self.note(id);
        }
        nlb
    }
}

impl Cloud for Aws {
    const NAME: &str = "aws";
    const BINARY: &str = env!("CARGO_BIN_EXE_trimtab-aws");
    const CHART_VALUES: &str = "provider=aws";
    const SERVE_AS_VENDOR: Option<fn(&TestContext)> = Some(crate::take_over::serve_web);
    const HAS_IPV6: bool = true;
    const HAS_HOSTNAMES: bool = true;
    const HAS_INTERNAL: bool = true;
    const FILTERS_SOURCES: bool = true;

    fn start(_: &Cluster, _: u8, _: &Path) -> Self {
        static MOTO: LazyLock<Moto> = LazyLock::new(|| Moto::start().unwrap());
        let api = trimtab_simulator_aws::start(&MOTO.url).unwrap();
        let policy: Value = POLICY.parse().unwrap();
        let actions = items(&policy["Statement"])
            .iter()
            .flat_map(|it| items(&it["Action"]));
        let network = api.with(|account| {
            account.allowed = Some(actions.map(|action| text(action).to_owned()).collect());
            account.network.clone()
        });
        Self {
            api,
            network,
            by_hand: Mutex::default(),
        }
    }

    fn provider_id(number: u8) -> String {
        trimtab_simulator_aws::provider_id(number)
    }

    /// The suite puts TCP and UDP on one port.
    fn roles(shape: Shape) -> Vec<&'static str> {
        let listeners = match (shape.tcp, shape.udp) {
            (true, true) => "TCPUDPListeners",
            (true, false) => "TCPListeners",
            (false, _) => "UDPListeners",
        };
        vec![
            "LoadBalancer",
            "TargetGroups",
            "SecurityGroups",
            "NodeRules",
            listeners,
        ]
    }

    fn configure(&self, command: &mut Command) {
        command.envs(environment(&self.api));
        command.envs([
            ("TRIMTAB_DEFAULT_SCHEME", "external"),
            ("TRIMTAB_REPLACED_NLB_GRACE", "0s"),
        ]);
    }

    fn writes(&self) -> usize {
        self.api.writes().len()
    }

    fn resources(&self) -> Vec<String> {
        let kinds = self.api.with(|it| {
            [
                (it.balancers(), "LoadBalancerArn"),
                (it.listeners(), "ListenerArn"),
                (it.groups(), "TargetGroupArn"),
                (it.security_groups(), "groupId"),
            ]
        });
        let mut ids = self.rules(&self.network.node_group);
        for (all, id) in kinds {
            let is_given = |it: &Value| ["default", "nodes"].contains(&text(&it["groupName"]));
            ids.extend(
                all.unwrap()
                    .iter()
                    .filter(|it| !is_given(it))
                    .map(|it| text(&it[id]).to_owned()),
            );
        }
        ids.retain(|id| !self.by_hand.lock().unwrap().contains(id));
        ids
    }

    fn ports(&self, ip: IpAddr) -> Vec<String> {
        let mut ports = Vec::new();
        for it in self.listeners(ip) {
            ports.extend(
                text(&it["Protocol"])
                    .split('_')
                    .map(|protocol| format!("{protocol}/{}", text(&it["Port"]))),
            );
        }
        ports.sort();
        ports
    }

    fn backends(&self, ip: IpAddr) -> Option<Vec<u8>> {
        self.targets(ip)
            .iter()
            .map(|it| it.strip_prefix("i-")?.split(':').next()?.parse().ok())
            .collect()
    }

    fn labels(&self, ip: IpAddr) -> Value {
        let tags = self.call(
            Elb,
            "DescribeTags",
            json!({"ResourceArns": [self.nlb(ip)["LoadBalancerArn"]]}),
        );
        object(&tags["TagDescriptions"][0]["Tags"])
    }

    fn add_label(&self, ip: IpAddr, key: &str, value: &str) {
        let arn = &self.nlb(ip)["LoadBalancerArn"];
        self.call(
            Elb,
            "AddTags",
            json!({"ResourceArns": [arn], "Tags": [{"Key": key, "Value": value}]}),
        );
    }

    fn set_outage(&self, outage: bool) {
        self.api.set_weather(Weather {
            outage,
            ..Weather::default()
        });
    }

    fn delete_listeners(&self, ip: IpAddr) {
        for listener in self.listeners(ip) {
            self.call(
                Elb,
                "DeleteListener",
                json!({"ListenerArn": listener["ListenerArn"]}),
            );
        }
    }

    fn delete_load_balancer(&self, ip: IpAddr) {
        self.call(
            Elb,
            "DeleteLoadBalancer",
            json!({"LoadBalancerArn": self.nlb(ip)["LoadBalancerArn"]}),
        );
    }

    fn add_load_balancer(&self, name: &str) -> Option<IpAddr> {
        Some(stand_in(text(
            &self.add_nlb((name, "theirs"), 16443, &[], &Value::Null)["DNSName"],
        )))
    }
}

impl Tapped for Aws {
    const FAILURE: &str = "Internal error";

    fn tap(&self, tap: Tap) {
        self.api.tap(tap);
    }
}
