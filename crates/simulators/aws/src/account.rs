//! What the layer keeps, and which of its rules answers a call.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use trimtab_simulator_kit::{Answer, Request, World};

use crate::auth;
use crate::groups::Registration;
use crate::moto::{Moto, Service, is_read};
use crate::network::Network;
use crate::wire::{Outcome, Refusal, nest, require, text, to_xml};

pub struct Account {
    pub network: Network,
    /// How long a new NLB is `provisioning`.
    pub operation_time: Duration,
    /// How long a new resource is missing from reads.
    pub lag: Duration,
    pub page_size: usize,
    /// Target groups of other clusters, which only the full list shows.
    pub strangers: usize,
    /// The IDs of targets that fail their checks, and of those that cannot be registered.
    pub failing: BTreeSet<String>,
    pub refused: BTreeSet<String>,
    /// The IAM actions that are allowed, if not all are.
    pub allowed: Option<BTreeSet<String>>,
    pub(crate) moto: Moto,
    /// By ARN: the fields that AWS would show in place of moto's.
    pub(crate) overlays: BTreeMap<String, Value>,
    pub(crate) attributes: BTreeMap<String, BTreeMap<String, String>>,
    pub(crate) sni_certificates: BTreeMap<String, BTreeSet<String>>,
    pub(crate) targets: BTreeMap<String, Vec<Registration>>,
    pub(crate) created: BTreeMap<String, Instant>,
}

impl Account {
    pub(crate) fn new(moto: &str) -> Outcome<Self> {
        let mut moto = Moto::new(moto);
        Ok(Self {
            network: Network::build(&mut moto)?,
            operation_time: Duration::from_millis(100),
            lag: Duration::ZERO,
            page_size: 400,
            strangers: 0,
            failing: BTreeSet::new(),
            refused: BTreeSet::new(),
            allowed: None,
            moto,
            overlays: BTreeMap::new(),
            attributes: BTreeMap::new(),
            sni_certificates: BTreeMap::new(),
            targets: BTreeMap::new(),
            created: BTreeMap::new(),
        })
    }

    /// Makes a call as anyone could. Lists in `input` are JSON arrays; the result holds only text.
    pub fn call(&mut self, service: Service, action: &str, input: &Value) -> Outcome {
        let input = &nest(&crate::wire::flatten("", input, ""));
        match (service, action) {
            (Service::Elb, "CreateLoadBalancer") => self.create_balancer(input),
            (Service::Elb, "DeleteLoadBalancer") => self.delete_balancer(input),
            (Service::Elb, "SetSubnets" | "SetIpAddressType") => self.set_footing(input),
            (Service::Elb, "SetSecurityGroups") => self.set_security_groups(input),
            (Service::Elb, "CreateTargetGroup") => self.create_group(input),
            (Service::Elb, "ModifyTargetGroup") => self.modify_group(input),
            (Service::Elb, "DeleteTargetGroup") => self.delete_group(input),
            (Service::Elb, "RegisterTargets") => self.register(input),
            (Service::Elb, "DeregisterTargets") => self.deregister(input),
            (Service::Elb, "DescribeTargetHealth") => self.target_health(input),
            (Service::Elb, "CreateListener") => self.create_listener(input),
            (Service::Elb, "ModifyListener") => self.modify_listener(input),
            (Service::Elb, _) if action.ends_with("ListenerCertificates") => {
                self.certificates(action, input)
            }
            (Service::Elb, _) if action.ends_with("Attributes") => self.attributes(action, input),
            (
                Service::Elb,
                "DescribeLoadBalancers" | "DescribeTargetGroups" | "DescribeListeners",
            ) => self.list(action, input),
            (Service::Elb, "DescribeTags" | "AddTags" | "RemoveTags") => self.tags(action, input),
            (Service::Ec2, _) => self.ec2(action, input),
            _ => self.moto.call(service, action, input),
        }
    }

    pub(crate) fn is_visible(&self, id: &Value) -> bool {
        self.created
            .get(text(id))
            .is_none_or(|at| at.elapsed() >= self.lag)
    }

    pub(crate) fn overlay(&mut self, arn: &Value, fields: Value) {
        let overlay = self
            .overlays
            .entry(text(arn).to_owned())
            .or_insert(json!({}));
        for (name, value) in fields.as_object().into_iter().flatten() {
            overlay[name] = value.clone();
        }
    }

    fn respond(&mut self, request: &Request, action: &str) -> Outcome {
        let service = auth::check(request)?;
        let permission = format!("{}:{action}", service.name());
        let is_allowed = self
            .allowed
            .as_ref()
            .is_none_or(|allowed| allowed.contains(&permission));
        require(
            is_allowed,
            "AccessDenied",
            format!("User is not authorized to perform: {permission}"),
        )?;
        if service == Service::Acm {
            return self.moto.call(
                service,
                action,
                &serde_json::from_str(&request.body).unwrap_or_default(),
            );
        }
        let mut form = request.form.clone();
        form.retain(|(name, _)| name != "Action" && name != "Version");
        let result = self.call(service, action, &nest(&form))?;
        let root = format!("{action}Response");
        Ok(json!(match service {
            Service::Ec2 => to_xml(&root, &result, "item"),
            _ => to_xml(&root, &json!({format!("{action}Result"): result}), "member"),
        }))
    }
}

impl World for Account {
    const NAME: &str = "aws";

    fn operation(request: &Request) -> (String, bool) {
        let in_form = request
            .form
            .iter()
            .find(|(name, _)| name == "Action")
            .map(|(_, action)| action.as_str());
        let action = in_form
            .or_else(|| request.header("x-amz-target")?.rsplit('.').next())
            .unwrap_or("unknown");
        (action.to_owned(), !is_read(action))
    }

    fn advance(&mut self) {}

    /// The API has no operations to fail later, so a doomed call fails at once.
    fn answer(&mut self, request: &Request, doom: Option<&str>) -> Answer {
        let outcome = match doom {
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
        let as_json = || json!({"__type": refusal.code, "message": refusal.message});
        Answer::Now(
            status,
            request
                .header("x-amz-target")
                .map_or_else(|| json!(refusal.xml()), |_| as_json()),
        )
    }

    /// A message may start with its code: `Throttling: Rate exceeded`.
    fn refusal(status: u16, message: &str) -> Value {
        let code = if status == 429 {
            "Throttling"
        } else {
            "ServiceUnavailable"
        };
        let (code, message) = message.split_once(": ").unwrap_or((code, message));
        json!(Refusal::new(code, message).xml())
    }
}
