//! The rules for NLBs.

use serde_json::{Value, json};

use crate::account::Account;
use crate::lists::{NLB_ARN, require_name};
use crate::moto::Service::Elb;
use crate::settings::REGION;
use crate::tags::require_tags;
use crate::wire::{Outcome, items, require, text};

const PRIVATE_LINK_RULES: &str = "EnforceSecurityGroupInboundRulesOnPrivateLinkTraffic";

impl Account {
    pub(crate) fn create_load_balancer(&mut self, input: &Value) -> Outcome {
        let name = text(&input["Name"]);
        require_name(name)?;
        let message = "The name cannot begin with 'internal-'";
        require(!name.starts_with("internal-"), "ValidationError", message)?;
        require_tags(&input["Tags"])?;
        let all = self.balancers()?;
        if let Some(twin) = all.iter().find(|nlb| nlb["LoadBalancerName"] == name) {
            let message = "A load balancer with the same name exists";
            require(
                twin["Scheme"] == input["Scheme"],
                "DuplicateLoadBalancerName",
                message,
            )?;
            return Ok(json!({"LoadBalancers": [twin]}));
        }
        self.require_groups(&input["SecurityGroups"])?;

        let blank = json!({"Scheme": input["Scheme"], "IpAddressType": "ipv4"});
        let mut fields = self.network_settings(&blank, input)?;
        let id = fastrand::u64(..);
        fields["DNSName"] = json!(format!("{name}-{id:016x}.elb.{REGION}.amazonaws.com"));
        fields["SecurityGroups"] = items(&input["SecurityGroups"]).into();
        let reply = self.moto.call(Elb, "CreateLoadBalancer", input)?;
        let arn = &reply["LoadBalancers"][0][NLB_ARN];
        self.overlay(arn, fields);
        self.note_creation(arn);
        Ok(json!({"LoadBalancers": [self.get(arn)?]}))
    }

    pub(crate) fn delete_load_balancer(&mut self, input: &Value) -> Outcome {
        let attributes = self.attributes.get(text(&input[NLB_ARN]));
        let protection = attributes.and_then(|all| all.get("deletion_protection.enabled"));
        require(
            protection.is_none_or(|value| value != "true"),
            "OperationNotPermitted",
            "The load balancer has deletion protection enabled",
        )?;
        self.moto.call(Elb, "DeleteLoadBalancer", input)
    }

    pub(crate) fn set_subnets(&mut self, input: &Value) -> Outcome {
        let nlb = self.get(&input[NLB_ARN])?;
        let fields = self.network_settings(&nlb, input)?;
        let reply = json!({"IpAddressType": fields["IpAddressType"]});
        self.overlay(&input[NLB_ARN], fields);
        Ok(reply)
    }

    /// A call that leaves out the setting for PrivateLink turns it on: the harsher reading.
    pub(crate) fn set_security_groups(&mut self, input: &Value) -> Outcome {
        let nlb = self.get(&input[NLB_ARN])?;
        let groups = &input["SecurityGroups"];
        require(
            !items(&nlb["SecurityGroups"]).is_empty() && !items(groups).is_empty(),
            "InvalidConfigurationRequest",
            "An NLB cannot get its first security group, or lose its last",
        )?;
        self.require_groups(groups)?;
        let fields =
            json!({"SecurityGroups": groups, PRIVATE_LINK_RULES: input[PRIVATE_LINK_RULES]});
        self.overlay(&input[NLB_ARN], fields);
        Ok(json!({"SecurityGroupIds": groups}))
    }

    /// Answers the calls that describe and modify a capacity reservation.
    pub(crate) fn capacity(&mut self, input: &Value) -> Outcome {
        const MINIMUM: &str = "MinimumLoadBalancerCapacity";
        self.get(&input[NLB_ARN])?;
        let stored = self
            .capacities
            .entry(text(&input[NLB_ARN]).to_owned())
            .or_default();
        if input["ResetCapacityReservation"] == "true" {
            *stored = Value::Null;
        } else if let Some(minimum) = input.get(MINIMUM) {
            *stored = minimum.clone();
        }
        Ok(json!({MINIMUM: stored}))
    }

    fn require_groups(&mut self, ids: &Value) -> Outcome<()> {
        let all = self.security_groups()?;
        let exists =
            |id: &Value| self.is_visible(id) && all.iter().any(|group| group["groupId"] == *id);
        let message = "One or more security groups are invalid";
        require(
            items(ids).iter().all(exists),
            "InvalidSecurityGroup",
            message,
        )
    }
}
