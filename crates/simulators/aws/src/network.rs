//! The VPC that every account starts with.

use serde_json::{Value, json};

use crate::moto::Moto;
use crate::moto::Service::Ec2;
use crate::settings::REGION;
use crate::wire::{Outcome, items, text};

pub(crate) const MACHINES: u8 = 9;

/// The instances 1 to 9 exist, with the same IDs in every account.
pub fn instance_id(number: u8) -> String {
    format!("i-{number:017}")
}

/// The subnets are named `public-a`, `private-b` and so on, and tagged for discovery.
///
/// They are `10.0.0.0/24` to `10.0.3.0/24`, the public ones first.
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
        let reply = moto.call(Ec2, "CreateVpc", &json!({"CidrBlock": "10.0.0.0/16"}))?;
        let vpc = text(&reply["vpc"]["vpcId"]).to_owned();
        let mut subnet = |index, kind, zone| -> Outcome<String> {
            let reply = moto.call(Ec2, "CreateSubnet", &subnet_input(&vpc, index, kind, zone))?;
            Ok(text(&reply["subnet"]["subnetId"]).to_owned())
        };
        let public = vec![subnet(0, "public", 'a')?, subnet(1, "public", 'b')?];
        let private = vec![subnet(2, "private", 'a')?, subnet(3, "private", 'b')?];

        let group = json!({"VpcId": vpc, "GroupName": "nodes", "GroupDescription": "nodes"});
        let node_group =
            text(&moto.call(Ec2, "CreateSecurityGroup", &group)?["groupId"]).to_owned();
        let launch = json!({
            "ImageId": "ami-12345678",
            "MinCount": MACHINES,
            "MaxCount": MACHINES,
            "SubnetId": private[0],
            "SecurityGroupId": [node_group],
        });
        let instances = moto.call(Ec2, "RunInstances", &launch)?;
        for (number, instance) in (1..).zip(items(&instances["instancesSet"])) {
            moto.aliases.push((
                instance_id(number),
                text(&instance["instanceId"]).to_owned(),
            ));
        }
        Ok(Self {
            vpc,
            public,
            private,
            node_group,
        })
    }

    /// The input of `CreateSubnet` for a tagged subnet. `kind` is `public` or `private`.
    pub fn subnet_input(&self, index: u8, kind: &str, zone: char) -> Value {
        subnet_input(&self.vpc, index, kind, zone)
    }
}

fn subnet_input(vpc: &str, index: u8, kind: &str, zone: char) -> Value {
    let role = match kind {
        "public" => "kubernetes.io/role/elb",
        _ => "kubernetes.io/role/internal-elb",
    };
    let tags = json!([
        {"Key": "Name", "Value": format!("{kind}-{zone}")},
        {"Key": role, "Value": "1"},
    ]);
    json!({
        "VpcId": vpc,
        "AvailabilityZone": format!("{REGION}{zone}"),
        "CidrBlock": format!("10.0.{index}.0/24"),
        "Ipv6CidrBlock": format!("2001:db8:0:{index}::/64"),
        "TagSpecification": [{"ResourceType": "subnet", "Tag": tags}],
    })
}
