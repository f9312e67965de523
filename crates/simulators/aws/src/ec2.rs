//! The behaviour of EC2 that moto lacks.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Value, json};

use crate::account::Account;
use crate::moto::Service::Ec2;
use crate::wire::{Outcome, items, items_mut, require, text};

impl Account {
    pub(crate) fn ec2(&mut self, action: &str, input: &Value) -> Outcome {
        match action {
            "AuthorizeSecurityGroupIngress" => self.add_rules(input),
            "RevokeSecurityGroupIngress" => self.remove_rules(input),
            "CreateSecurityGroup" => {
                let reply = self.moto.call(Ec2, action, input)?;
                self.note_creation(&reply["groupId"]);
                Ok(reply)
            }
            "DeleteSecurityGroup" => self.delete_security_group(input),
            "DescribeSecurityGroups" => self.describe_security_groups(),
            "DescribeSubnets" => Ok(json!({"subnetSet": self.subnets()?})),
            "DescribeAddresses" => Ok(json!({"addressesSet": self.elastic_ips()?})),
            "DescribeInstances" => self.describe_instances(input),
            "DescribeNetworkInterfaces" => self.describe_interfaces(input),
            _ => self.moto.call(Ec2, action, input),
        }
    }

    fn ec2_list(&mut self, action: &str, list: &str) -> Outcome<Vec<Value>> {
        Ok(items(&self.moto.call(Ec2, action, &json!({}))?[list]).to_vec())
    }

    /// The groups of the account's VPC, without their rules.
    pub fn security_groups(&mut self) -> Outcome<Vec<Value>> {
        let mut all = self.ec2_list("DescribeSecurityGroups", "securityGroupInfo")?;
        all.retain(|group| group["vpcId"] == self.network.vpc);
        Ok(all)
    }

    fn describe_security_groups(&mut self) -> Outcome {
        let mut all = self.security_groups()?;
        all.retain(|group| self.is_visible(&group["groupId"]));
        for group in &mut all {
            group["ipPermissions"] = self.permissions(text(&group["groupId"]));
            if self.is_younger_than(&group["groupId"], self.tag_lag) {
                group["tagSet"] = json!([]);
            }
        }
        Ok(json!({"securityGroupInfo": all}))
    }

    fn delete_security_group(&mut self, input: &Value) -> Outcome {
        let id = &input["GroupId"];
        let nlbs = self.balancers()?;
        let is_attached = nlbs
            .iter()
            .any(|nlb| items(&nlb["SecurityGroups"]).contains(id));
        let is_named = self
            .rules
            .iter()
            .any(|rule| *id == rule.source && *id != rule.group);
        let message = format!("resource {} has a dependent object", text(id));
        require(!is_attached && !is_named, "DependencyViolation", message)?;
        self.rules.retain(|rule| *id != rule.group);
        self.moto.call(Ec2, "DeleteSecurityGroup", input)
    }

    pub(crate) fn subnets(&mut self) -> Outcome<Vec<Value>> {
        let mut all = self.ec2_list("DescribeSubnets", "subnetSet")?;
        all.retain(|subnet| subnet["vpcId"] == self.network.vpc);
        for subnet in &mut all {
            let state = if self.without_ipv6.contains(text(&subnet["subnetId"])) {
                "disassociated"
            } else {
                "associated"
            };
            // moto nests the state one level deeper than EC2 does.
            for block in items_mut(&mut subnet["ipv6CidrBlockAssociationSet"]) {
                block["ipv6CidrBlockState"] = json!({"state": state});
            }
        }
        Ok(all)
    }

    pub(crate) fn elastic_ips(&mut self) -> Outcome<Vec<Value>> {
        let nlbs = json!(self.balancers()?).to_string();
        let mut all = self.ec2_list("DescribeAddresses", "addressesSet")?;
        for address in &mut all {
            if nlbs.contains(text(&address["allocationId"])) {
                address["associationId"] = json!("eipassoc-0123456789abcdef0");
            }
        }
        Ok(all)
    }

    fn describe_instances(&mut self, input: &Value) -> Outcome {
        let ids = items(&input["Filter"][0]["Value"]);
        let shows_managed = input["IncludeManagedResources"] == "true";
        let mut shown = Vec::new();
        for reservation in self.ec2_list("DescribeInstances", "reservationSet")? {
            for mut instance in items(&reservation["instancesSet"]).iter().cloned() {
                let Some(machine) = self.machines.get(text(&instance["instanceId"])) else {
                    continue;
                };
                let is_asked_for = ids.is_empty() || ids.contains(&instance["instanceId"]);
                if !is_asked_for || (machine.is_managed && !shows_managed) {
                    continue;
                }
                let state = if machine.is_running {
                    "running"
                } else {
                    "stopped"
                };
                instance["instanceState"]["name"] = json!(state);
                instance["placement"]["availabilityZone"] = json!(machine.zone);
                instance["networkInterfaceSet"][0]["ipv6AddressesSet"] = json!([{
                    "ipv6Address": "2001:db8:0:2::1:1",
                    "isPrimaryIpv6": machine.has_primary_ipv6,
                }]);
                shown.push(instance);
            }
        }
        Ok(json!({"reservationSet": [{"instancesSet": shown}]}))
    }

    pub(crate) fn interfaces(&mut self) -> Outcome<Vec<Value>> {
        self.ec2_list("DescribeNetworkInterfaces", "networkInterfaceSet")
    }

    /// It takes a filter by address and no other.
    fn describe_interfaces(&mut self, input: &Value) -> Outcome {
        let filter = &input["Filter"][0];
        let known = [
            "addresses.private-ip-address",
            "ipv6-addresses.ipv6-address",
        ];
        let is_known = known.contains(&text(&filter["Name"]));
        require(is_known, "InvalidParameterValue", "The filter is invalid")?;
        let mut all = self.interfaces()?;
        all.retain(|interface| items(&filter["Value"]).contains(&interface["privateIpAddress"]));
        Ok(json!({"networkInterfaceSet": all}))
    }
}

/// The ranges that are associated with a subnet.
pub(crate) fn ranges_of(subnet: &Value) -> Vec<IpNet> {
    items(&subnet["ipv6CidrBlockAssociationSet"])
        .iter()
        .filter(|block| block["ipv6CidrBlockState"]["state"] == "associated")
        .map(|block| &block["ipv6CidrBlock"])
        .chain([&subnet["cidrBlock"]])
        .filter_map(|range| text(range).parse().ok())
        .collect()
}

pub(crate) fn is_in_subnet(ip: IpAddr, subnet: &Value) -> bool {
    ranges_of(subnet).iter().any(|range| range.contains(&ip))
}
