//! Lists, tags and attributes.

use serde_json::{Value, json};

use crate::Account;
use crate::moto::Service::Elb;
use crate::moto::is_read;
use crate::wire::{Outcome, Refusal, items, require, text};

/// Each kind's ARN field, and its error for one that is missing.
pub(crate) const BALANCER: (&str, &str) = ("LoadBalancerArn", "LoadBalancerNotFound");
pub(crate) const GROUP: (&str, &str) = ("TargetGroupArn", "TargetGroupNotFound");
pub(crate) const LISTENER: (&str, &str) = ("ListenerArn", "ListenerNotFound");

pub(crate) fn require_name(name: &str) -> Outcome<()> {
    let is_valid = (1..=32).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
        && name.trim_matches('-') == name;
    require(
        is_valid,
        "ValidationError",
        format!("'{name}' is not a valid name"),
    )
}

pub(crate) fn require_tags(tags: &Value) -> Outcome<()> {
    let fits = |it: &Value, longest| {
        text(it).len() <= longest
            && text(it)
                .chars()
                .all(|c| c.is_alphanumeric() || " _.:/=+-@".contains(c))
    };
    require(
        items(tags)
            .iter()
            .all(|tag| fits(&tag["Key"], 128) && fits(&tag["Value"], 256)),
        "ValidationError",
        "A tag is not valid",
    )?;
    require(
        items(tags).len() <= 50,
        "TooManyTags",
        "The quota for tags has been reached",
    )
}

impl Account {
    fn overlaid(&mut self, action: &str, input: Value, arn: &str) -> Outcome<Vec<Value>> {
        let reply = self.moto.call(Elb, action, &input)?;
        let mut all = items(&reply[action.trim_start_matches("Describe")]).to_vec();
        for resource in &mut all {
            for (name, value) in self
                .overlays
                .get(text(&resource[arn]))
                .and_then(Value::as_object)
                .into_iter()
                .flatten()
            {
                resource[name] = value.clone();
            }
        }
        Ok(all)
    }

    pub fn balancers(&mut self) -> Outcome<Vec<Value>> {
        let mut all = self.overlaid(
            "DescribeLoadBalancers",
            json!({"PageSize": 400}),
            BALANCER.0,
        )?;
        for balancer in &mut all {
            let is_new = self
                .created
                .get(text(&balancer[BALANCER.0]))
                .is_some_and(|at| at.elapsed() < self.operation_time);
            balancer["State"] = json!({"Code": if is_new { "provisioning" } else { "active" }});
        }
        Ok(all)
    }

    pub fn listeners(&mut self) -> Outcome<Vec<Value>> {
        let mut all = Vec::new();
        for balancer in self.balancers()? {
            all.extend(self.overlaid(
                "DescribeListeners",
                json!({BALANCER.0: balancer[BALANCER.0]}),
                LISTENER.0,
            )?);
        }
        Ok(all)
    }

    pub fn groups(&mut self) -> Outcome<Vec<Value>> {
        let (mut all, listeners) = (
            self.overlaid("DescribeTargetGroups", json!({}), GROUP.0)?,
            self.listeners()?,
        );
        for group in &mut all {
            let users = listeners
                .iter()
                .filter(|it| it["DefaultActions"][0][GROUP.0] == group[GROUP.0]);
            group["LoadBalancerArns"] =
                users.map(|listener| listener[BALANCER.0].clone()).collect();
        }
        Ok(all)
    }

    /// A resource of any kind.
    pub(crate) fn get(&mut self, arn: &Value) -> Outcome {
        let (all, (field, missing)) = match text(arn) {
            arn if arn.contains(":targetgroup/") => (self.groups()?, GROUP),
            arn if arn.contains(":listener/") => (self.listeners()?, LISTENER),
            _ => (self.balancers()?, BALANCER),
        };
        all.into_iter()
            .find(|it| it[field] == *arn)
            .ok_or_else(|| Refusal::new(missing, "One or more resources not found"))
    }

    pub(crate) fn list(&mut self, action: &str, input: &Value) -> Outcome {
        let (mut all, (arn, missing), name) = match action {
            "DescribeLoadBalancers" => (self.balancers()?, BALANCER, "LoadBalancerName"),
            "DescribeTargetGroups" => (self.groups()?, GROUP, "TargetGroupName"),
            _ => (self.listeners()?, LISTENER, ""),
        };
        all.retain(|it| self.is_visible(&it[arn]));
        let names = items(&input["Names"]);
        if action == "DescribeListeners" {
            self.get(&input[BALANCER.0])?;
            all.retain(|listener| listener[BALANCER.0] == input[BALANCER.0]);
        } else if !names.is_empty() {
            require(
                names.len() <= 20,
                "ValidationError",
                "At most 20 names can be given",
            )?;
            require(
                names
                    .iter()
                    .all(|it| all.iter().any(|found| found[name] == *it)),
                missing,
                "One or more not found",
            )?;
            all.retain(|it| names.contains(&it[name]));
        } else if arn == GROUP.0 {
            let stranger = |number| json!({name: format!("k8s-others-app-{number:010}"), arn: format!("arn:aws:elasticloadbalancing:::targetgroup/{number}")});
            all.splice(..0, (0..self.strangers).map(stranger));
        }
        let (start, size) = (
            text(&input["Marker"]).parse().unwrap_or(0),
            text(&input["PageSize"]).parse().unwrap_or(400),
        );
        require(
            (1..=400).contains(&size),
            "ValidationError",
            "PageSize must be from 1 to 400",
        )?;
        let end = start
            + if names.is_empty() {
                size.min(self.page_size)
            } else {
                size
            };
        let next = (end < all.len()).then(|| end.to_string());
        Ok(
            json!({action.trim_start_matches("Describe"): Vec::from_iter(all.into_iter().take(end).skip(start)), "NextMarker": next}),
        )
    }

    pub(crate) fn tags(&mut self, action: &str, input: &Value) -> Outcome {
        let arns = items(&input["ResourceArns"]);
        require(
            (1..=20).contains(&arns.len()),
            "ValidationError",
            "From 1 to 20 resources can be given",
        )?;
        require_tags(&input["Tags"])?;
        for arn in arns {
            self.get(arn)?;
            require(
                self.is_visible(arn),
                BALANCER.1,
                "One or more resources not found",
            )?;
        }
        self.moto.call(Elb, action, input)
    }

    /// moto lacks defaults, refuses valid keys and values, and takes invalid ones.
    pub(crate) fn attributes(&mut self, action: &str, input: &Value) -> Outcome {
        let arn = [BALANCER.0, GROUP.0, LISTENER.0]
            .into_iter()
            .find_map(|field| input.get(field))
            .unwrap_or(&Value::Null);
        let resource = self.get(arn)?;
        let defaults = self.moto.call(Elb, &action.replace("Modify", "Describe"), &json!({action.trim_start_matches("Modify").trim_start_matches("Describe").replace("Attributes", "Arn"): arn}))?;
        let stored = self.attributes.entry(text(arn).to_owned()).or_default();
        for attribute in items(&defaults["Attributes"]) {
            stored
                .entry(text(&attribute["Key"]).to_owned())
                .or_insert(text(&attribute["Value"]).to_owned());
        }
        for attribute in items(&input["Attributes"])
            .iter()
            .filter(|_| !is_read(action))
        {
            let (key, value) = (text(&attribute["Key"]), text(&attribute["Value"]));
            let is_valid = match key {
                "preserve_client_ip.enabled" if text(&resource["Protocol"]).contains("UDP") => {
                    value == "true"
                }
                "load_balancing.cross_zone.enabled"
                    if value == "use_load_balancer_configuration" =>
                {
                    input.get(GROUP.0).is_some()
                }
                _ => !key.ends_with(".enabled") || ["true", "false"].contains(&value),
            };
            require(
                is_valid,
                "ValidationError",
                format!("'{value}' is not valid for '{key}'"),
            )?;
            stored.insert(key.to_owned(), value.to_owned());
        }
        Ok(
            json!({"Attributes": Vec::from_iter(stored.iter().map(|(key, value)| json!({"Key": key, "Value": value})))}),
        )
    }
}
