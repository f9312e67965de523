//! Target groups. The layer keeps their targets, since moto knows neither ports nor states.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::Account;
use crate::moto::Service::Elb;
use crate::reads::{GROUP, require_name, require_tags};
use crate::wire::{Outcome, items, require, text};

const FIRST_CHECK: Duration = Duration::from_millis(200);
const DRAINING: Duration = Duration::from_secs(2);

pub(crate) struct Registration {
    /// Its ID and port.
    target: Value,
    since: Instant,
    is_draining: bool,
}

/// The health check that `group` has after `input`.
fn check(group: &Value, input: &Value) -> Outcome {
    let setting = |name: &str| input.get(name).unwrap_or(&group[name]).clone();
    let number = |name: &str| text(&setting(name)).parse::<u32>().unwrap_or_default();
    let valid = |holds, what| {
        require(
            holds,
            "ValidationError",
            format!("The health check's {what} is not valid"),
        )
    };
    let protocol = setting("HealthCheckProtocol");
    valid(
        ["TCP", "HTTP", "HTTPS"].contains(&text(&protocol)),
        "protocol",
    )?;
    valid(
        protocol != "TCP" || (input["HealthCheckPath"].is_null() && input["Matcher"].is_null()),
        "path",
    )?;
    valid(
        setting("HealthCheckPort") == "traffic-port"
            || (1..=65535).contains(&number("HealthCheckPort")),
        "port",
    )?;
    let interval = number("HealthCheckIntervalSeconds");
    valid((5..=300).contains(&interval), "interval")?;
    valid(
        (2..=interval.min(120)).contains(&number("HealthCheckTimeoutSeconds")),
        "timeout",
    )?;
    let thresholds = ["HealthyThresholdCount", "UnhealthyThresholdCount"];
    valid(
        thresholds
            .iter()
            .all(|name| (2..=10).contains(&number(name))),
        "threshold",
    )?;

    let mut check = json!({"HealthCheckPath": null, "Matcher": null});
    let always = [
        "HealthCheckProtocol",
        "HealthCheckPort",
        "HealthCheckIntervalSeconds",
        "HealthCheckTimeoutSeconds",
    ];
    let for_http = ["HealthCheckPath", "Matcher"]
        .into_iter()
        .filter(|_| protocol != "TCP");
    always
        .into_iter()
        .chain(thresholds)
        .chain(for_http)
        .for_each(|name| check[name] = setting(name));
    Ok(check)
}

impl Account {
    pub(crate) fn create_group(&mut self, input: &Value) -> Outcome {
        require_name(text(&input["Name"]))?;
        require_tags(&input["Tags"])?;
        let defaults = json!({
            "HealthCheckProtocol": "TCP", "HealthCheckPort": "traffic-port", "HealthCheckIntervalSeconds": "30",
            "HealthCheckTimeoutSeconds": "10", "HealthyThresholdCount": "5", "UnhealthyThresholdCount": "2",
        });
        let check = check(&defaults, input)?;
        if let Some(twin) = self
            .groups()?
            .into_iter()
            .find(|it| it["TargetGroupName"] == input["Name"])
        {
            let is_same = ["Protocol", "Port", "TargetType"]
                .iter()
                .all(|name| twin[name] == input[name]);
            require(
                is_same,
                "DuplicateTargetGroupName",
                "A target group with the same name exists, with other settings",
            )?;
            return Ok(json!({"TargetGroups": [twin]}));
        }
        let arn =
            self.moto.call(Elb, "CreateTargetGroup", input)?["TargetGroups"][0][GROUP.0].take();
        self.overlay(&arn, check);
        self.created.insert(text(&arn).to_owned(), Instant::now());
        Ok(json!({"TargetGroups": [self.get(&arn)?]}))
    }

    pub(crate) fn modify_group(&mut self, input: &Value) -> Outcome {
        let check = check(&self.get(&input[GROUP.0])?, input)?;
        self.overlay(&input[GROUP.0], check);
        Ok(json!({"TargetGroups": [self.get(&input[GROUP.0])?]}))
    }

    pub(crate) fn delete_group(&mut self, input: &Value) -> Outcome {
        let Ok(group) = self.get(&input[GROUP.0]) else {
            return Ok(json!({}));
        };
        require(
            items(&group["LoadBalancerArns"]).is_empty(),
            "ResourceInUse",
            "The target group is in use by a listener",
        )?;
        self.moto.call(Elb, "DeleteTargetGroup", input)
    }

    fn registrations(&mut self, input: &Value) -> &mut Vec<Registration> {
        let all = self
            .targets
            .entry(text(&input[GROUP.0]).to_owned())
            .or_default();
        all.retain(|it| !it.is_draining || it.since.elapsed() < DRAINING);
        all
    }

    pub(crate) fn register(&mut self, input: &Value) -> Outcome {
        let group = self.get(&input[GROUP.0])?;
        let reservations = self.ec2_list("DescribeInstances", "reservationSet")?;
        let instances = || {
            reservations
                .iter()
                .flat_map(|it| items(&it["instancesSet"]))
        };
        for id in items(&input["Targets"])
            .iter()
            .map(|target| text(&target["Id"]))
        {
            let is_valid = match (text(&group["TargetType"]), id.parse::<IpAddr>()) {
                ("ip", Ok(IpAddr::V4(ip))) => ip.is_private() && group["IpAddressType"] != "ipv6",
                ("ip", ip) => ip.is_ok() && group["IpAddressType"] == "ipv6",
                _ => instances()
                    .any(|it| it["instanceId"] == id && it["instanceState"]["name"] == "running"),
            };
            require(
                is_valid && !self.refused.contains(id),
                "InvalidTarget",
                format!("The following targets are not valid: '{id}'"),
            )?;
        }
        let all = self.registrations(input);
        for target in items(&input["Targets"]) {
            all.retain(|it| it.target != *target || !it.is_draining);
            if all.iter().all(|it| it.target != *target) {
                all.push(Registration {
                    target: target.clone(),
                    since: Instant::now(),
                    is_draining: false,
                });
            }
        }
        Ok(json!({}))
    }

    pub(crate) fn deregister(&mut self, input: &Value) -> Outcome {
        self.get(&input[GROUP.0])?;
        for leaving in self
            .registrations(input)
            .iter_mut()
            .filter(|it| items(&input["Targets"]).contains(&it.target))
        {
            (leaving.is_draining, leaving.since) = (true, Instant::now());
        }
        Ok(json!({}))
    }

    pub(crate) fn target_health(&mut self, input: &Value) -> Outcome {
        let (is_idle, failing) = (
            items(&self.get(&input[GROUP.0])?["LoadBalancerArns"]).is_empty(),
            self.failing.clone(),
        );
        let described = |it: &Registration| {
            let state = match it {
                Registration {
                    is_draining: true, ..
                } => "draining",
                _ if is_idle => "unused",
                _ if it.since.elapsed() < FIRST_CHECK => "initial",
                _ if failing.contains(text(&it.target["Id"])) => "unhealthy",
                _ => "healthy",
            };
            json!({"Target": it.target, "TargetHealth": {"State": state}})
        };
        Ok(
            json!({"TargetHealthDescriptions": Vec::from_iter(self.registrations(input).iter().map(described))}),
        )
    }
}
