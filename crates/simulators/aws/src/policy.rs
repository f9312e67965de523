//! Evaluates the caller's IAM policy, with its resources and its conditions on tags.

use std::collections::BTreeMap;
use std::slice;

use serde_json::{Value, json};

use crate::account::Account;
use crate::moto::{Service, is_read};
use crate::settings::REGION;
use crate::wire::{Outcome, items, require, text};

/// What IAM is asked about one call.
#[derive(Clone, Default)]
struct Question {
    action: String,
    resource: String,
    /// The values of the condition keys, such as `aws:RequestTag/team`.
    keys: BTreeMap<String, String>,
}

impl Account {
    pub(crate) fn authorise(
        &mut self,
        service: Service,
        action: &str,
        input: &Value,
    ) -> Outcome<()> {
        let prefix = service.name();
        let mut question = Question {
            action: format!("{prefix}:{action}"),
            ..Question::default()
        };
        let request_tags = [
            &input["Tags"],
            &input["Tag"],
            &input["TagSpecification"][0]["Tag"],
        ];
        let request_tags: Vec<&Value> = request_tags.into_iter().flat_map(items).collect();
        for tag in &request_tags {
            let key = format!("aws:RequestTag/{}", text(&tag["Key"]));
            question.keys.insert(key, text(&tag["Value"]).to_owned());
        }

        let is_create = action.starts_with("Create") && action != "CreateTags";
        if !is_create && !is_read(action) && !self.describe_resource(input, &mut question) {
            // The call is about something that does not exist, and gets the error for that.
            return Ok(());
        }
        self.ask(&question)?;
        if is_create && !request_tags.is_empty() {
            let tagging = if service == Service::Ec2 {
                "CreateTags"
            } else {
                "AddTags"
            };
            question.action = format!("{prefix}:{tagging}");
            question
                .keys
                .insert(format!("{prefix}:CreateAction"), action.to_owned());
            self.ask(&question)?;
        }
        Ok(())
    }

    /// Adds the resource that a write acts on, and its tags. Returns whether it exists.
    fn describe_resource(&mut self, input: &Value, question: &mut Question) -> bool {
        let fields = [
            "ListenerArn",
            "TargetGroupArn",
            "LoadBalancerArn",
            "GroupId",
        ];
        let id = fields.into_iter().find_map(|field| input.get(field));
        let id = id
            .or(input["ResourceArns"].get(0))
            .unwrap_or(&input["ResourceId"][0]);
        let mut add = |key: &Value, value: &Value| {
            let key = format!("aws:ResourceTag/{}", text(key));
            question.keys.insert(key, text(value).to_owned());
        };
        if text(id).starts_with("sg-") {
            let all = self.security_groups().unwrap_or_default();
            let Some(group) = all.iter().find(|group| group["groupId"] == *id) else {
                return false;
            };
            for tag in items(&group["tagSet"]) {
                add(&tag["key"], &tag["value"]);
            }
            question.resource = format!("arn:aws:ec2:{REGION}:0:security-group/{}", text(id));
            return true;
        }
        if self.get(id).is_err() {
            return false;
        }
        let reply = self
            .moto
            .call(Service::Elb, "DescribeTags", &json!({"ResourceArns": [id]}));
        for tag in items(&reply.unwrap_or_default()["TagDescriptions"][0]["Tags"]) {
            add(&tag["Key"], &tag["Value"]);
        }
        question.resource = text(id).to_owned();
        true
    }

    fn ask(&self, question: &Question) -> Outcome<()> {
        let is_allowed = self.policy.as_ref().is_none_or(|policy| {
            items(&policy["Statement"])
                .iter()
                .any(|statement| allows(statement, question))
        });
        require(
            is_allowed && !self.denied.contains(&question.action),
            "AccessDenied",
            format!("User is not authorized to perform: {}", question.action),
        )
    }
}

/// A policy may give one value where it could give a list.
fn one_or_many(value: &Value) -> impl Iterator<Item = &str> {
    let all = value
        .as_array()
        .map_or(slice::from_ref(value), Vec::as_slice);
    all.iter().map(text)
}

fn allows(statement: &Value, question: &Question) -> bool {
    let mut resources = one_or_many(&statement["Resource"]);
    let mut conditions = statement["Condition"].as_object().into_iter().flatten();
    statement["Effect"] == "Allow"
        && one_or_many(&statement["Action"]).any(|action| action == question.action)
        && resources.any(|pattern| matches(pattern, &question.resource))
        && conditions.all(|(operator, tests)| holds(operator, tests, question))
}

fn holds(operator: &str, tests: &Value, question: &Question) -> bool {
    tests
        .as_object()
        .into_iter()
        .flatten()
        .all(|(key, expected)| {
            let actual = question.keys.get(key);
            match operator {
                "Null" => actual.is_none() == (expected == "true"),
                "StringEquals" => {
                    one_or_many(expected).any(|value| actual.is_some_and(|actual| actual == value))
                }
                _ => false,
            }
        })
}

/// In the pattern, `*` stands for any text.
fn matches(pattern: &str, name: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('*') else {
        return pattern == name;
    };
    name.strip_prefix(head).is_some_and(|rest| {
        (0..=rest.len())
            .filter_map(|start| rest.get(start..))
            .any(|end| matches(tail, end))
    })
}
