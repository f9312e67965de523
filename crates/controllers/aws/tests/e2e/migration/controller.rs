//! A stand-in for the AWS Load Balancer Controller, for Services with one TCP port on instances.

use std::collections::BTreeMap;
use std::sync::Arc;

use trimtab_simulator_aws::Service::{Ec2, Elb};
use trimtab_simulator_aws::{items, text};
use trimtab_testkit::migration::{StandIn, VendorClient};
use trimtab_testkit::{Service, Value, json};

use super::bindings::Bindings;
use crate::cloud::{Aws, key};
use crate::vendor::VENDOR_FINALIZER;

pub const CLASS: &str = "service.k8s.aws/nlb";
pub const PROTECTION: &str = "deletion_protection.enabled";
const STACK: &str = "service.k8s.aws/stack";

pub struct Controller {
    pub cloud: Arc<Aws>,
    pub client: VendorClient,
    pub namespace: String,
    pub bindings: Bindings,
    /// The tags of every NLB and target group by ARN, as they were when it first saw them.
    pub cached_tags: BTreeMap<String, Value>,
}

fn is_supported(service: &Service) -> bool {
    let is_annotated = service.annotation(&key("type")) == Some("external")
        && service.annotation(&key("nlb-target-type")).is_some();
    !service.is_deleting() && service.class().map_or(is_annotated, |class| class == CLASS)
}

fn has_finalizer(service: &Service) -> bool {
    service.finalizers().contains(&VENDOR_FINALIZER)
}

fn asks_for_protection(service: &Service) -> bool {
    let attributes = service.annotation(&key("attributes")).unwrap_or_default();
    attributes.contains(&format!("{PROTECTION}=true"))
}

fn tag_list(tags: &Value) -> Value {
    let tags = tags.as_object().unwrap().iter();
    tags.map(|(key, value)| json!({"Key": key, "Value": value}))
        .collect()
}

impl Controller {
    /// Each process has an identity of its own.
    pub fn take_lease(&self) {
        let name = "aws-load-balancer-controller-leader";
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": name},
            "spec": {"holderIdentity": format!("{:?}", std::time::Instant::now())},
        });
        let leases = format!(
            "/apis/coordination.k8s.io/v1/namespaces/{}/leases",
            self.namespace
        );
        self.client
            .0
            .apply(&format!("{leases}/{name}"), &lease)
            .unwrap();
    }

    fn stack(&self, service: &Service) -> String {
        format!("{}/{}", self.namespace, service.name())
    }

    fn tags(&self, service: &Service, part: &str) -> Value {
        json!({
            "elbv2.k8s.aws/cluster": "prod",
            STACK: self.stack(service),
            "service.k8s.aws/resource": part,
        })
    }

    /// Only the start is derived as in the real controller, so the name proves nothing.
    fn name(&self, service: &Service) -> String {
        let short = |name: &str| name.replace('-', "").chars().take(8).collect::<String>();
        let namespace = short(&self.namespace);
        let name = short(service.name());
        format!("k8s-{namespace}-{name}-{:.8}", service.uid())
    }

    /// Lists all NLBs and target groups, and returns the one that seems to have these tags.
    fn find(&mut self, wanted: &Value) -> Option<Value> {
        let nlbs = self.cloud.api.with(|account| account.balancers()).unwrap();
        let groups = self.cloud.api.with(|account| account.groups()).unwrap();
        let mut found = None;
        for resource in nlbs.into_iter().chain(groups) {
            let arn = resource
                .get("TargetGroupArn")
                .unwrap_or(&resource["LoadBalancerArn"]);
            if !self.cached_tags.contains_key(text(arn)) {
                let input = json!({"ResourceArns": [arn]});
                let read = self
                    .cloud
                    .api
                    .with(|account| account.call(Elb, "DescribeTags", &input));
                let Ok(read) = read else { continue };
                let tags = items(&read["TagDescriptions"][0]["Tags"]).iter();
                let tags = tags.map(|tag| (text(&tag["Key"]), tag["Value"].clone()));
                self.cached_tags
                    .insert(text(arn).to_owned(), tags.collect());
            }
            let tags = &self.cached_tags[text(arn)];
            let mut wanted = wanted.as_object().into_iter().flatten().peekable();
            if wanted.peek().is_some() && wanted.all(|(key, value)| tags[key] == *value) {
                found = Some(resource);
            }
        }
        found
    }

    fn find_security_group(&self, service: &Service) -> Option<Value> {
        let groups = self.cloud.api.with(|account| account.security_groups());
        let is_of_stack = |tag: &Value| tag["key"] == STACK && tag["value"] == self.stack(service);
        let mut groups = groups.unwrap().into_iter();
        let group = groups.find(|group| items(&group["tagSet"]).iter().any(is_of_stack))?;
        Some(group["groupId"].clone())
    }

    fn group_tags(&self, service: &Service) -> Value {
        self.tags(service, &format!("{}:18080", self.stack(service)))
    }

    fn ensure_security_group(&self, service: &Service) -> Value {
        if let Some(id) = self.find_security_group(service) {
            return id;
        }
        let tags = tag_list(&self.tags(service, "ManagedLBSecurityGroup"));
        let input = json!({
            "VpcId": self.cloud.network.vpc,
            "GroupName": self.name(service),
            "GroupDescription": "managed",
            "TagSpecification": [{"ResourceType": "security-group", "Tag": tags}],
        });
        let id = self.cloud.call(Ec2, "CreateSecurityGroup", input)["groupId"].take();
        let range = service.0["spec"]["loadBalancerSourceRanges"][0].as_str();
        self.cloud
            .add_rule(text(&id), 18080, range.unwrap_or("0.0.0.0/0"));
        id
    }

    fn ensure_target_group(&mut self, service: &Service) -> Value {
        let tags = self.group_tags(service);
        self.find(&tags).unwrap_or_else(|| {
            let input = json!({
                "Name": self.name(service),
                "Protocol": "TCP",
                "Port": service.node_port(0),
                "TargetType": "instance",
                "VpcId": self.cloud.network.vpc,
                "Tags": tag_list(&tags),
            });
            self.cloud.call(Elb, "CreateTargetGroup", input)["TargetGroups"][0].take()
        })
    }

    /// On an NLB that exists, it replaces the security groups with its own.
    fn ensure_nlb(&mut self, service: &Service, group: &Value) -> Value {
        let security_groups = json!([
            self.ensure_security_group(service),
            self.bindings.shared_group
        ]);
        let tags = self.tags(service, "LoadBalancer");
        if let Some(nlb) = self.find(&tags) {
            let arn = &nlb["LoadBalancerArn"];
            let input = json!({"LoadBalancerArn": arn, "SecurityGroups": security_groups});
            self.cloud.call(Elb, "SetSecurityGroups", input);
            return nlb;
        }
        let subnets = self.cloud.network.public.iter();
        let input = json!({
            "Name": self.name(service),
            "Type": "network",
            "Scheme": service.annotation(&key("scheme")).unwrap_or("internal"),
            "SubnetMappings": Value::from_iter(subnets.map(|id| json!({"SubnetId": id}))),
            "SecurityGroups": security_groups,
            "Tags": tag_list(&tags),
        });
        let nlb = self.cloud.call(Elb, "CreateLoadBalancer", input)["LoadBalancers"][0].take();
        let input = json!({
            "LoadBalancerArn": nlb["LoadBalancerArn"],
            "Protocol": "TCP",
            "Port": 18080,
            "DefaultActions": [{"Type": "forward", "TargetGroupArn": group["TargetGroupArn"]}],
            "Tags": tag_list(&self.tags(service, "18080")),
        });
        self.cloud.call(Elb, "CreateListener", input);
        nlb
    }

    fn set_protection(&self, nlb: &Value, is_on: bool) {
        let attribute = json!({"Key": PROTECTION, "Value": is_on.to_string()});
        let input = json!({"LoadBalancerArn": nlb["LoadBalancerArn"], "Attributes": [attribute]});
        self.cloud.call(Elb, "ModifyLoadBalancerAttributes", input);
    }

    fn deploy(&mut self, service: &Service) -> Result<(), String> {
        self.client.add_finalizer(service, VENDOR_FINALIZER)?;
        let group = self.ensure_target_group(service);
        let nlb = self.ensure_nlb(service, &group);
        // An attribute that is not stated is left as it is.
        if asks_for_protection(service) {
            self.set_protection(&nlb, true);
        }
        self.bindings.ensure(service, &group);
        let hostname = text(&nlb["DNSName"]).to_lowercase();
        self.client
            .set_ingress(service, json!([{"hostname": hostname}]))
    }

    /// Protection on the NLB does not stop it.
    fn clean_up(&mut self, service: &Service) -> Result<(), String> {
        if let Some(nlb) = self.find(&self.tags(service, "LoadBalancer")) {
            self.set_protection(&nlb, false);
            let input = json!({"LoadBalancerArn": nlb["LoadBalancerArn"]});
            self.cloud.call(Elb, "DeleteLoadBalancer", input);
        }
        self.bindings.delete(service);
        let mut deletions = Vec::new();
        if let Some(group) = self.find(&self.group_tags(service)) {
            let input = json!({"TargetGroupArn": group["TargetGroupArn"]});
            deletions.push((Elb, "DeleteTargetGroup", input));
        }
        if let Some(id) = self.find_security_group(service) {
            deletions.push((Ec2, "DeleteSecurityGroup", json!({"GroupId": id})));
        }
        for (api, action, input) in deletions {
            let deleted = self
                .cloud
                .api
                .with(|account| account.call(api, action, &input));
            deleted.map_err(|_| format!("{action} has failed"))?;
        }
        self.client.set_ingress(service, Value::Null)?;
        self.client.remove_finalizer(service, VENDOR_FINALIZER)
    }
}

impl StandIn for Controller {
    fn is_woken(&self, old: Option<&Service>, new: &Service) -> bool {
        let has_changed = old.is_none_or(|old| {
            new.asks_otherwise_than(old) || new.is_deleting() != old.is_deleting()
        });
        has_changed && (has_finalizer(new) || is_supported(new))
    }

    fn sync(&mut self, service: &Service) -> Result<(), String> {
        if is_supported(service) {
            self.deploy(service)
        } else if !has_finalizer(service) {
            Ok(())
        } else if asks_for_protection(service) {
            Err("deletion protection is enabled".to_owned())
        } else {
            self.clean_up(service)
        }
    }

    /// Its work on Ingresses keeps the cache of tags filled.
    fn tick(&mut self) {
        self.find(&Value::Null);
        self.bindings.reconcile();
    }

    fn restart(&mut self) {
        self.cached_tags.clear();
        self.take_lease();
    }
}
