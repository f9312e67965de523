use std::time::Instant;

use serde_json::{Value, json};

use crate::moto::Service::Elb;
use crate::reads::{BALANCER, require_name, require_tags};
use crate::wire::{Outcome, Refusal, items, require, text};
use crate::{Account, REGION};

impl Account {
    pub(crate) fn create_balancer(&mut self, input: &Value) -> Outcome {
        let name = text(&input["Name"]);
        require_name(name)?;
        require(
            !name.starts_with("internal-"),
            "ValidationError",
            "The name cannot begin with 'internal-'",
        )?;
        require_tags(&input["Tags"])?;
        if let Some(twin) = self
            .balancers()?
            .into_iter()
            .find(|it| it["LoadBalancerName"] == name)
        {
            require(
                twin["Scheme"] == input["Scheme"],
                "DuplicateLoadBalancerName",
                "A load balancer with the same name exists",
            )?;
            return Ok(json!({"LoadBalancers": [twin]}));
        }
        self.require_groups(&input["SecurityGroups"])?;
        let mut fields = self.footing(
            &json!({"Scheme": input["Scheme"], "IpAddressType": "ipv4"}),
            input,
        )?;
        fields["DNSName"] = json!(format!(
            "{name}-{:016x}.elb.{REGION}.amazonaws.com",
            fastrand::u64(..)
        ));
        fields["SecurityGroups"] = items(&input["SecurityGroups"]).into();
        let arn = self.moto.call(Elb, "CreateLoadBalancer", input)?["LoadBalancers"][0][BALANCER.0]
            .take();
        self.overlay(&arn, fields);
        self.created.insert(text(&arn).to_owned(), Instant::now());
        Ok(json!({"LoadBalancers": [self.get(&arn)?]}))
    }

    pub(crate) fn delete_balancer(&mut self, input: &Value) -> Outcome {
        let attributes = self.attributes.get(text(&input[BALANCER.0]));
        let is_protected = attributes
            .and_then(|all| all.get("deletion_protection.enabled"))
            .is_some_and(|it| it == "true");
        require(
            !is_protected,
            "OperationNotPermitted",
            "The load balancer has deletion protection enabled",
        )?;
        self.moto.call(Elb, "DeleteLoadBalancer", input)
    }

    pub(crate) fn set_footing(&mut self, input: &Value) -> Outcome {
        let balancer = self.get(&input[BALANCER.0])?;
        let fields = self.footing(&balancer, input)?;
        self.overlay(&input[BALANCER.0], fields.clone());
        Ok(json!({"IpAddressType": fields["IpAddressType"]}))
    }

    pub(crate) fn set_security_groups(&mut self, input: &Value) -> Outcome {
        let (balancer, groups) = (self.get(&input[BALANCER.0])?, &input["SecurityGroups"]);
        let is_allowed =
            !items(&balancer["SecurityGroups"]).is_empty() && !items(groups).is_empty();
        require(
            is_allowed,
            "InvalidConfigurationRequest",
            "An NLB cannot get its first security group, or lose its last",
        )?;
        self.require_groups(groups)?;
        self.overlay(&input[BALANCER.0], json!({"SecurityGroups": groups}));
        Ok(json!({"SecurityGroupIds": groups}))
    }

    fn require_groups(&mut self, ids: &Value) -> Outcome<()> {
        let all = self.security_groups()?;
        let exists =
            |id: &Value| self.is_visible(id) && all.iter().any(|group| group["groupId"] == *id);
        require(
            items(ids).iter().all(exists),
            "InvalidSecurityGroup",
            "One or more security groups are invalid",
        )
    }

    /// The zones, addresses and IP settings that `balancer` has after `input`.
    fn footing(&mut self, balancer: &Value, input: &Value) -> Outcome {
        let setting = |name: &str| input.get(name).unwrap_or(&balancer[name]).clone();
        let (address_type, source_nat) = (
            setting("IpAddressType"),
            setting("EnablePrefixForIpv6SourceNat"),
        );
        let refuse_unless = |holds, message| require(holds, "InvalidConfigurationRequest", message);
        refuse_unless(
            source_nat != "on" || address_type == "dualstack",
            "Source NAT needs a dualstack load balancer",
        )?;
        let (subnets, now) = (
            self.ec2_list("DescribeSubnets", "subnetSet")?,
            items(&balancer["AvailabilityZones"]),
        );
        let addresses = self.ec2("DescribeAddresses", &json!({}))?;
        let mut zones: Vec<Value> = if input.get("SubnetMappings").is_some() {
            Vec::new()
        } else {
            now.to_vec()
        };
        for mapping in items(&input["SubnetMappings"]) {
            let subnet = subnets
                .iter()
                .find(|subnet| subnet["subnetId"] == mapping["SubnetId"]);
            let name = &subnet
                .ok_or(Refusal::new("SubnetNotFound", "The subnet does not exist"))?["availabilityZone"];
            refuse_unless(
                zones.iter().all(|zone| zone["ZoneName"] != *name),
                "A load balancer takes one subnet in each zone",
            )?;
            let address = items(&addresses["addressesSet"])
                .iter()
                .find(|it| it["allocationId"] == mapping["AllocationId"]);
            require(
                address.is_some() || mapping["AllocationId"].is_null(),
                "AllocationIdNotFound",
                "The allocation ID does not exist",
            )?;
            let shown = address
                .map(|it| json!({"AllocationId": it["allocationId"], "IpAddress": it["publicIp"]}));
            let zone = json!({"ZoneName": name, "SubnetId": mapping["SubnetId"], "LoadBalancerAddresses": Vec::from_iter(shown)});
            match now.iter().find(|zone| zone["ZoneName"] == *name) {
                Some(before) => refuse_unless(
                    *before == zone,
                    "The subnet and address of an enabled zone cannot be changed",
                )?,
                None => require(
                    address.is_none_or(|it| it["associationId"].is_null()),
                    "ResourceInUse",
                    "The allocation IDs are not available",
                )?,
            }
            refuse_unless(
                address.is_none() || balancer["Scheme"] != "internal",
                "An internal load balancer takes no Elastic IP",
            )?;
            zones.push(zone);
        }
        require(
            !zones.is_empty(),
            "ValidationError",
            "At least one subnet must be specified",
        )?;
        let has_ipv6 = |zone: &Value| {
            subnets.iter().any(|it| {
                it["subnetId"] == zone["SubnetId"]
                    && !items(&it["ipv6CidrBlockAssociationSet"]).is_empty()
            })
        };
        require(
            address_type != "dualstack" || zones.iter().all(has_ipv6),
            "InvalidSubnet",
            "A subnet has no IPv6 CIDR block",
        )?;
        Ok(
            json!({"AvailabilityZones": zones, "IpAddressType": address_type, "EnablePrefixForIpv6SourceNat": source_nat}),
        )
    }
}
