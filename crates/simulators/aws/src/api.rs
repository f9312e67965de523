//! Which of the layer's rules answers a call.

use serde_json::{Value, json};
use trimtab_simulator_kit::{Answer, Request, World};

use crate::account::Account;
use crate::auth;
use crate::moto::{Service, is_read};
use crate::wire::{Outcome, Refusal, flatten, nest, to_xml};

/// A call in the JSON protocol names its action in this header.
const JSON_TARGET: &str = "x-amz-target";

impl Account {
    /// Makes a call as anyone could. Lists in `input` are JSON arrays; the result holds only text.
    pub fn call(&mut self, service: Service, action: &str, input: &Value) -> Outcome {
        let input = &nest(&flatten("", input, ""));
        match service {
            Service::Elb => self.elb(action, input),
            Service::Ec2 => self.ec2(action, input),
            Service::Acm | Service::Iam => self.moto.call(service, action, input),
        }
    }

    fn elb(&mut self, action: &str, input: &Value) -> Outcome {
        match action {
            "CreateLoadBalancer" => self.create_load_balancer(input),
            "DeleteLoadBalancer" => self.delete_load_balancer(input),
            "SetSubnets" | "SetIpAddressType" => self.set_subnets(input),
            "SetSecurityGroups" => self.set_security_groups(input),
            "DescribeCapacityReservation" | "ModifyCapacityReservation" => self.capacity(input),
            "CreateTargetGroup" => self.create_group(input),
            "ModifyTargetGroup" => self.modify_group(input),
            "DeleteTargetGroup" => self.delete_group(input),
            "RegisterTargets" => self.register(input),
            "DeregisterTargets" => self.deregister(input),
            "DescribeTargetHealth" => self.target_health(input),
            "CreateListener" => self.create_listener(input),
            "ModifyListener" => self.modify_listener(input),
            "AddListenerCertificates" => self.add_certificate(input),
            "RemoveListenerCertificates" => self.remove_certificate(input),
            "DescribeListenerCertificates" => self.certificates(input),
            "DescribeLoadBalancers" | "DescribeTargetGroups" | "DescribeListeners" => {
                self.list(action, input)
            }
            "DescribeTags" | "AddTags" | "RemoveTags" => self.tags(action, input),
            _ if action.ends_with("Attributes") => self.attributes(action, input),
            _ => self.moto.call(Service::Elb, action, input),
        }
    }

    fn respond(&mut self, request: &Request, action: &str) -> Outcome {
        let service = auth::check(request)?;
        let mut form = request.form.clone();
        form.retain(|(name, _)| name != "Action" && name != "Version");
        let input = nest(&form);
        self.authorise(service, action, &input)?;
        if service == Service::Acm {
            let input = serde_json::from_str(&request.body).unwrap_or_default();
            return self.moto.call(service, action, &input);
        }
        let result = self.call(service, action, &input)?;
        let root = format!("{action}Response");
        let xml = match service {
            Service::Ec2 => to_xml(&root, &result, "item"),
            _ => to_xml(&root, &json!({format!("{action}Result"): result}), "member"),
        };
        Ok(json!(xml))
    }
}

impl World for Account {
    const NAME: &str = "aws";

    fn operation(request: &Request) -> (String, bool) {
        let in_form = request.form.iter().find(|(name, _)| name == "Action");
        let in_header = request
            .header(JSON_TARGET)
            .and_then(|target| target.rsplit('.').next());
        let action = in_form.map(|(_, action)| action.as_str()).or(in_header);
        let action = action.unwrap_or("unknown");
        (action.to_owned(), !is_read(action))
    }

    fn advance(&mut self) {}

    /// The API has no operations that could fail later, so such a call fails at once.
    fn answer(&mut self, request: &Request, failure: Option<&str>) -> Answer {
        let outcome = match failure {
            Some(reason) => Err(Refusal::new("InternalFailure", reason)),
            None => self.respond(request, &Self::operation(request).0),
        };
        let refusal = match outcome {
            Ok(reply) => return Answer::Now(200, reply),
            Err(refusal) => refusal,
        };
        let status = match &*refusal.code {
            "AccessDenied" | "InvalidClientTokenId" | "SignatureDoesNotMatch" => 403,
            "InternalFailure" => 500,
            _ => 400,
        };
        let body = match request.header(JSON_TARGET) {
            Some(_) => json!({"__type": refusal.code, "message": refusal.message}),
            None => json!(refusal.xml()),
        };
        Answer::Now(status, body)
    }

    /// A message may start with its code: `Throttling: Rate exceeded`.
    fn refusal(status: u16, message: &str) -> Value {
        let code = match status {
            429 => "Throttling",
            _ => "ServiceUnavailable",
        };
        let (code, message) = message.split_once(": ").unwrap_or((code, message));
        json!(Refusal::new(code, message).xml())
    }
}
