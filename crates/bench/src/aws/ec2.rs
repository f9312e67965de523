//! One VPC with a private subnet in each of three zones. Every instance that is asked for exists.

use serde_json::{Value, json};

use super::wire::{Form, Refusal, page};
use crate::objects::pod_address;

pub const REGION: &str = "eu-west-1";
pub const VPC: &str = "vpc-0000000000000000a";
const ZONES: u16 = 3;
const PAGE_SIZE: usize = 1000;
/// The instances' security group is the first one.
const NODE_GROUP: usize = 0;

pub fn instance_id(number: u16) -> String {
    format!("i-{number:017}")
}

/// Instances and subnets take turns over the zones.
pub fn zone(number: u16) -> String {
    let letter = ["a", "b", "c"][usize::from(number % ZONES)];
    format!("{REGION}{letter}")
}

pub fn zone_of_subnet(id: &str) -> String {
    zone(number_in(id))
}

fn group_id(index: usize) -> String {
    format!("sg-{index:017}")
}

fn number_in(id: &str) -> u16 {
    let digits = id.rsplit('-').next().unwrap_or_default();
    digits.parse().unwrap_or_default()
}

struct SecurityGroup {
    name: String,
    tags: Vec<(String, String)>,
    rules: Vec<Value>,
}

pub struct Ec2 {
    /// A group's ID is made of its index.
    security_groups: Vec<SecurityGroup>,
}

impl Ec2 {
    pub fn new() -> Self {
        let nodes = SecurityGroup {
            name: "nodes".to_owned(),
            tags: Vec::new(),
            rules: Vec::new(),
        };
        Self {
            security_groups: vec![nodes],
        }
    }

    pub fn call(&mut self, action: &str, form: Form) -> Result<Value, Refusal> {
        Ok(match action {
            "DescribeAddresses" => json!({"addressesSet": []}),
            "DescribeRouteTables" => json!({"routeTableSet": []}),
            "DescribeSubnets" => json!({"subnetSet": Value::from_iter((0..ZONES).map(subnet))}),
            "DescribeInstances" => {
                let instances: Value = form.list("Filter.1.Value.*").map(instance).collect();
                json!({"reservationSet": [{"instancesSet": instances}]})
            }
            "DescribeSecurityGroups" => self.list_groups(form),
            "CreateSecurityGroup" => {
                let id = group_id(self.security_groups.len());
                self.security_groups.push(SecurityGroup {
                    name: form.get("GroupName").to_owned(),
                    tags: form.pairs("TagSpecification.1.Tag", ["Key", "Value"]),
                    rules: Vec::new(),
                });
                json!({"groupId": id})
            }
            "AuthorizeSecurityGroupIngress" => {
                self.group(form)?.rules.extend(rules(form));
                json!({})
            }
            "RevokeSecurityGroupIngress" => {
                let revoked = rules(form);
                let is_revoked = |rule: &Value| revoked.iter().any(|other| is_same(rule, other));
                self.group(form)?.rules.retain(|rule| !is_revoked(rule));
                json!({})
            }
            _ => return Err(Refusal::UnknownAction),
        })
    }

    fn group(&mut self, form: Form) -> Result<&mut SecurityGroup, Refusal> {
        let index = usize::from(number_in(form.get("GroupId")));
        let group = self.security_groups.get_mut(index);
        group.ok_or(Refusal::NotFound("InvalidGroup.NotFound"))
    }

    fn list_groups(&self, form: Form) -> Value {
        let all = self.security_groups.iter().enumerate();
        let (groups, next) = page(all, form.get("NextToken"), PAGE_SIZE);
        let describe = |(index, group): (usize, &SecurityGroup)| {
            let tags = group.tags.iter();
            let tags = tags.map(|(key, value)| json!({"key": key, "value": value}));
            json!({
                "groupId": group_id(index),
                "groupName": group.name,
                "vpcId": VPC,
                "ipPermissions": group.rules,
                "tagSet": Value::from_iter(tags),
            })
        };
        let groups: Value = groups.into_iter().map(describe).collect();
        json!({"securityGroupInfo": groups, "nextToken": next})
    }
}

fn subnet(number: u16) -> Value {
    json!({
        "subnetId": format!("subnet-{number:017}"),
        "vpcId": VPC,
        "availabilityZone": zone(number),
        "availableIpAddressCount": 10_000,
        "cidrBlock": format!("10.{}.0.0/10", 64 * (number + 1)),
        "tagSet": [{"key": "kubernetes.io/role/internal-elb", "value": "1"}],
    })
}

fn instance(id: &str) -> Value {
    let number = number_in(id);
    let pods = format!("{}/24", pod_address(number, 0));
    json!({
        "instanceId": id,
        "vpcId": VPC,
        "instanceState": {"name": "running"},
        "placement": {"availabilityZone": zone(number)},
        "networkInterfaceSet": [{
            "groupSet": [{"groupId": group_id(NODE_GROUP)}],
            "ipv4PrefixSet": [{"ipv4Prefix": pods}],
        }],
    })
}

/// Returns the rules of a request, in the form in which they are listed.
fn rules(form: Form) -> Vec<Value> {
    let mut rules = Vec::new();
    for (index, protocol) in (1..).zip(form.list("IpPermissions.*.IpProtocol")) {
        let field = |name: &str| form.optional(&format!("IpPermissions.{index}.{name}"));
        let mut rule = json!({
            "ipProtocol": protocol,
            "fromPort": field("FromPort"),
            "toPort": field("ToPort"),
        });
        if let Some(range) = field("IpRanges.1.CidrIp") {
            let description = field("IpRanges.1.Description");
            rule["ipRanges"] = json!([{"cidrIp": range, "description": description}]);
        }
        if let Some(group) = field("Groups.1.GroupId") {
            let description = field("Groups.1.Description");
            rule["groups"] = json!([{"groupId": group, "description": description}]);
        }
        rules.push(rule);
    }
    rules
}

/// A rule's description is no part of its identity.
fn is_same(rule: &Value, other: &Value) -> bool {
    let identity = [
        "/ipProtocol",
        "/fromPort",
        "/toPort",
        "/ipRanges/0/cidrIp",
        "/groups/0/groupId",
    ];
    identity
        .into_iter()
        .all(|field| rule.pointer(field) == other.pointer(field))
}
