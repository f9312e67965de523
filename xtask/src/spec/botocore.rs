//! Checks calls in AWS's query protocol against one of botocore's service models.

use anyhow::Context;
use roxmltree::{Document, Node};
use serde_json::Value;
use trimtab_simulator_kit::Exchange;

use super::json::{entries, items, text};

pub struct Model<'a> {
    document: &'a Value,
    version: &'a str,
    /// EC2 has a dialect of its own.
    is_ec2: bool,
}

impl<'a> Model<'a> {
    pub fn new(document: &'a Value) -> anyhow::Result<Self> {
        let version = document["metadata"]["apiVersion"]
            .as_str()
            .context("the file is no botocore model: it lacks metadata.apiVersion")?;
        Ok(Self {
            document,
            version,
            is_ec2: document["metadata"]["protocol"] == "ec2",
        })
    }

    /// Whether the call is to this model's service.
    pub fn covers(&self, exchange: &Exchange) -> bool {
        let mut form = exchange.form.iter();
        form.any(|(name, value)| name == "Version" && value == self.version)
    }

    pub fn mismatches(&self, exchange: &Exchange) -> Vec<String> {
        let Some(operation) = self.document["operations"].get(&exchange.operation) else {
            return vec!["it is not described".to_owned()];
        };
        let mut mismatches = Vec::new();
        let input = self.shape(&operation["input"]);
        self.check_form(&exchange.form, input, &mut mismatches);
        // The SDK reads the other services' replies, and is generated from the same model.
        if self.is_ec2
            && exchange.status == 200
            && let Some(output) = operation.get("output")
        {
            match Document::parse(text(&exchange.reply)) {
                Ok(reply) => {
                    self.check_element(reply.root_element(), self.shape(output), &mut mismatches);
                }
                Err(error) => mismatches.push(format!("reply: {error}")),
            }
        }
        mismatches
    }

    fn check_form(&self, form: &[(String, String)], input: &'a Value, found: &mut Vec<String>) {
        for (name, value) in form {
            if name == "Action" || name == "Version" {
                continue;
            }
            match self.parameter_shape(input, name) {
                None => found.push(format!("parameter {name} is not described")),
                Some(shape) if fits(shape, value) => {}
                Some(_) => found.push(format!("parameter {name}: {value:?} is not allowed")),
            }
        }
        for required in items(&input["required"]).map(text) {
            let name = self.parameter_name(required, &input["members"][required]);
            let mut given = form.iter().filter_map(|(name, _)| name.split('.').next());
            if !given.any(|given| given == name) {
                found.push(format!("parameter {name} is missing"));
            }
        }
    }

    fn check_element(&self, element: Node, shape: &Value, found: &mut Vec<String>) {
        let parent = element.tag_name().name();
        for child in element.children().filter(Node::is_element) {
            let name = child.tag_name().name();
            let of_structure = entries(&shape["members"]).map(|(_, member)| member);
            let mut members = of_structure.chain(shape.get("member"));
            match members.find(|member| member["locationName"] == name) {
                Some(member) => self.check_element(child, self.shape(member), found),
                None if name == "requestId" => {}
                None => found.push(format!("reply: {parent}/{name} is not described")),
            }
        }
    }

    fn shape(&self, member: &Value) -> &'a Value {
        &self.document["shapes"][text(&member["shape"])]
    }

    /// Returns what a member of a structure is called in a request.
    fn parameter_name(&self, name: &str, member: &Value) -> String {
        let renamed = member.get("queryName").or(member.get("locationName"));
        let mut name = match renamed {
            Some(renamed) if self.is_ec2 => text(renamed).to_owned(),
            _ => name.to_owned(),
        };
        if let Some(initial) = name.get_mut(..1) {
            initial.make_ascii_uppercase();
        }
        name
    }

    /// Returns the shape of a parameter such as `Filter.1.Value.2`.
    fn parameter_shape(&self, input: &'a Value, name: &str) -> Option<&'a Value> {
        let mut shape = input;
        for part in name.split('.') {
            // Outside EC2, this word stands before the index of a list.
            if part == "member" && !self.is_ec2 {
                continue;
            }
            let member = if shape["members"].is_object() {
                let (_, member) = entries(&shape["members"])
                    .find(|(name, member)| self.parameter_name(name, member) == part)?;
                member
            } else if part.parse::<u16>().is_ok() {
                shape.get("member")?
            } else {
                return None;
            };
            shape = self.shape(member);
        }
        Some(shape)
    }
}

fn fits(shape: &Value, value: &str) -> bool {
    if shape["enum"].is_array() {
        return items(&shape["enum"]).any(|word| word == value);
    }
    let min = shape["min"].as_i64().unwrap_or(i64::MIN);
    let max = shape["max"].as_i64().unwrap_or(i64::MAX);
    let is_in_range = |number: i64| (min..=max).contains(&number);
    match text(&shape["type"]) {
        "string" => is_in_range(value.chars().count() as i64),
        "integer" | "long" => value.parse().is_ok_and(is_in_range),
        "boolean" => value.parse::<bool>().is_ok(),
        "list" => value.is_empty(),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::spec::testing::exchange;

    #[test]
    fn misspelt_missing_and_out_of_range_parameters_and_unknown_elements_are_found() {
        let document = json!({
            "metadata": {"apiVersion": "1", "protocol": "ec2"},
            "operations": {"Feed": {"input": {"shape": "In"}, "output": {"shape": "Out"}}},
            "shapes": {
                "In": {
                    "required": ["Counts"],
                    "members": {"Counts": {"shape": "List", "locationName": "count"}},
                },
                "Out": {"members": {"Fed": {"shape": "Count", "locationName": "fed"}}},
                "List": {"type": "list", "member": {"shape": "Count"}},
                "Count": {"type": "integer", "max": 9},
            },
        });
        let model = Model::new(&document).unwrap();
        for (name, value, element, count) in [
            ("Count.1", "9", "fed", 0),
            ("Count.1", "10", "fed", 1),
            ("Counts.1", "9", "fed", 2),
            ("Count.1", "9", "Fed", 1),
        ] {
            let reply = format!("<r><{element}/></r>");
            let mut call = exchange("POST", "/", Value::Null, reply.into());
            call.form.push((name.to_owned(), value.to_owned()));
            let mismatches = model.mismatches(&call);
            assert_eq!(mismatches.len(), count, "{mismatches:?}");
        }
    }
}
