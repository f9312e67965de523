//! The VPC that every account starts with, and the rules of EC2 that moto lacks.

use std::time::Instant;

use serde_json::{Value, json};

use crate::moto::Moto;
use crate::moto::Service::Ec2;
use crate::wire::{Outcome, items, require, text};
use crate::{Account, REGION};

/// The instances 1 to 9 exist, with the same IDs in every account.
pub fn instance_id(number: u8) -> String {
    format!("i-{number:017}")
}

/// The subnets are named `public-a`, `private-b` and so on, and tagged for discovery.
#[derive(Clone, Debug)]
pub struct Network {
    pub vpc: String,
    pub public: Vec<String>,
    pub private: Vec<String>,
    /// The instances' only security group.
    pub node_group: String,
}

impl Network {
    pub(crate) fn build(moto: &mut Moto) -> Outcome<Self> {
        let mut make = |action, input: Value, id: &str| {
            Ok(text(
                moto.call(Ec2, action, &input)?
                    .pointer(id)
                    .unwrap_or(&Value::Null),
            )
            .to_owned())
        };
        let vpc = make(
            "CreateVpc",
            json!({"CidrBlock": "10.0.0.0/16"}),
            "/vpc/vpcId",
        )?;
        let mut subnets = Vec::new();
        for (index, (kind, zone)) in [
            ("public", 'a'),
            ("public", 'b'),
            ("private", 'a'),
            ("private", 'b'),
        ]
        .into_iter()
        .enumerate()
        {
            let role = if kind == "public" {
                "kubernetes.io/role/elb"
            } else {
                "kubernetes.io/role/internal-elb"
            };
            let tags = json!([{"Key": "Name", "Value": format!("{kind}-{zone}")}, {"Key": role, "Value": "1"}]);
            let subnet = json!({
                "VpcId": vpc, "AvailabilityZone": format!("{REGION}{zone}"),
                "CidrBlock": format!("10.0.{index}.0/24"), "Ipv6CidrBlock": format!("2001:db8:0:{index}::/64"),
                "TagSpecification": [{"ResourceType": "subnet", "Tag": tags}],
            });
            subnets.push(make("CreateSubnet", subnet, "/subnet/subnetId")?);
        }
        let group = json!({"VpcId": vpc, "GroupName": "nodes", "GroupDescription": "nodes"});
        let (node_group, private) = (
            make("CreateSecurityGroup", group, "/groupId")?,
            subnets.split_off(2),
        );
        let launch = json!({"ImageId": "ami-12345678", "MinCount": 9, "MaxCount": 9, "SubnetId": private[0], "SecurityGroupId": [node_group]});
        let instances = moto.call(Ec2, "RunInstances", &launch)?;
        let ids = items(&instances["instancesSet"])
            .iter()
            .map(|it| text(&it["instanceId"]).to_owned());
        moto.aliases.extend((1..).map(instance_id).zip(ids));
        Ok(Self {
            vpc,
            public: subnets,
            private,
            node_group,
        })
    }
}

impl Account {
    pub(crate) fn ec2_list(&mut self, action: &str, list: &str) -> Outcome<Vec<Value>> {
        Ok(items(&self.moto.call(Ec2, action, &json!({}))?[list]).to_vec())
    }

    /// Those of the account's VPC.
    pub fn security_groups(&mut self) -> Outcome<Vec<Value>> {
        let mut all = self.ec2_list("DescribeSecurityGroups", "securityGroupInfo")?;
        all.retain(|group| group["vpcId"] == self.network.vpc);
        Ok(all)
    }

    pub(crate) fn ec2(&mut self, action: &str, input: &Value) -> Outcome {
        if action == "DeleteSecurityGroup" {
            self.require_unused(&input["GroupId"])?;
        }
        let input = match action {
            "RevokeSecurityGroupIngress" => self.with_descriptions(input)?,
            _ => input.clone(),
        };
        let mut reply = self.moto.call(Ec2, action, &input)?;
        match action {
            "CreateSecurityGroup" => {
                self.created
                    .insert(text(&reply["groupId"]).to_owned(), Instant::now());
            }
            "DescribeSecurityGroups" => {
                let visible = items(&reply["securityGroupInfo"])
                    .iter()
                    .filter(|it| self.is_visible(&it["groupId"]));
                reply["securityGroupInfo"] = visible.cloned().collect();
            }
            "DescribeAddresses" => {
                let in_use = json!(self.balancers()?).to_string();
                for address in reply["addressesSet"].as_array_mut().into_iter().flatten() {
                    if in_use.contains(text(&address["allocationId"])) {
                        address["associationId"] = json!("eipassoc-0123456789abcdef0");
                    }
                }
            }
            _ => {}
        }
        Ok(reply)
    }

    /// AWS finds a rule for a group whatever its description. moto needs to be told it.
    fn with_descriptions(&mut self, input: &Value) -> Outcome {
        let (mut input, all) = (input.clone(), self.security_groups()?);
        let group = all
            .into_iter()
            .find(|it| it["groupId"] == input["GroupId"])
            .unwrap_or_default();
        let peers = || {
            items(&group["ipPermissions"])
                .iter()
                .flat_map(|it| items(&it["groups"]))
        };
        for permission in input["IpPermissions"].as_array_mut().into_iter().flatten() {
            if let Some(peer) =
                peers().find(|it| it["groupId"] == permission["Groups"][0]["GroupId"])
            {
                permission["Groups"][0]["Description"] = peer["description"].clone();
            }
        }
        Ok(input)
    }

    fn require_unused(&mut self, id: &Value) -> Outcome<()> {
        let is_worn = self
            .balancers()?
            .iter()
            .any(|it| items(&it["SecurityGroups"]).contains(id));
        let names_it = |group: &Value| {
            group["groupId"] != *id && group["ipPermissions"].to_string().contains(text(id))
        };
        let is_used = is_worn || self.security_groups()?.iter().any(names_it);
        require(
            !is_used,
            "DependencyViolation",
            format!("resource {} has a dependent object", text(id)),
        )
    }
}
