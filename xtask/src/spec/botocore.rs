//! Checks calls in AWS's query protocol against one of botocore's service models.

use anyhow::Context;
use serde_json::Value;
use trimtab_simulator_kit::Exchange;

pub struct Model<'a> {
    document: &'a Value,
    version: &'a str,
    /// EC2 has a dialect of its own.
    is_ec2: bool,
}

impl<'a> Model<'a> {
    pub fn new(document: &'a Value) -> anyhow::Result<Self> {
        let version = document["metadata"]["apiVersion"].as_str();
        Ok(Self {
            version: version
                .context("the file is no botocore model: it lacks metadata.apiVersion")?,
            is_ec2: document["metadata"]["protocol"] == "ec2",
            document,
        })
    }

    pub fn describes(&self, exchange: &Exchange) -> bool {
        exchange
            .form
            .iter()
            .any(|(name, value)| name == "Version" && value == self.version)
    }

    pub fn faults(&self, exchange: &Exchange) -> Vec<String> {
        let Some(operation) = self.document["operations"].get(&exchange.operation) else {
            return vec!["it is not described".to_owned()];
        };
        let (input, mut faults) = (self.shape(&operation["input"]), Vec::new());
        for (name, value) in exchange
            .form
            .iter()
            .filter(|(it, _)| it != "Action" && it != "Version")
        {
            match self.parameter(input, name) {
                None => faults.push(format!("parameter {name} is not described")),
                Some(shape) if fits(shape, value) => {}
                Some(_) => faults.push(format!("parameter {name}: {value:?} is not allowed")),
            }
        }
        for required in input["required"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
        {
            let name = self.parameter_name(required, &input["members"][required]);
            if !exchange
                .form
                .iter()
                .any(|(given, _)| given.split('.').next() == Some(&name))
            {
                faults.push(format!("parameter {name} is missing"));
            }
        }
        // The SDK reads the other replies, and is generated from the same model.
        if self.is_ec2 && exchange.status == 200 && operation.get("output").is_some() {
            match roxmltree::Document::parse(exchange.reply.as_str().unwrap_or_default()) {
                Ok(reply) => self.check(
                    reply.root_element(),
                    self.shape(&operation["output"]),
                    &mut faults,
                ),
                Err(error) => faults.push(format!("reply: {error}")),
            }
        }
        faults
    }

    fn shape(&self, member: &Value) -> &'a Value {
        &self.document["shapes"][member["shape"].as_str().unwrap_or_default()]
    }

    fn parameter_name(&self, name: &str, member: &Value) -> String {
        let renamed = member["queryName"]
            .as_str()
            .or(member["locationName"].as_str());
        let mut name = renamed.filter(|_| self.is_ec2).unwrap_or(name).to_owned();
        name.get_mut(..1).map(str::make_ascii_uppercase);
        name
    }

    /// The shape of a parameter such as `Filter.1.Value.2`.
    fn parameter(&self, input: &'a Value, name: &str) -> Option<&'a Value> {
        let mut parts = name
            .split('.')
            .filter(|part| self.is_ec2 || *part != "member");
        parts.try_fold(input, |shape, part| match shape["members"].as_object() {
            Some(members) => {
                let found = members
                    .iter()
                    .find(|(name, it)| self.parameter_name(name, it) == part);
                found.map(|(_, member)| self.shape(member))
            }
            None => part
                .parse::<u16>()
                .ok()
                .and(shape.get("member"))
                .map(|it| self.shape(it)),
        })
    }

    fn check(&self, element: roxmltree::Node, shape: &Value, faults: &mut Vec<String>) {
        for child in element.children().filter(roxmltree::Node::is_element) {
            let (parent, name) = (element.tag_name().name(), child.tag_name().name());
            let mut members = shape["members"]
                .as_object()
                .into_iter()
                .flatten()
                .map(|(_, it)| it)
                .chain(shape.get("member"));
            match members.find(|member| member["locationName"] == name) {
                Some(member) => self.check(child, self.shape(member), faults),
                None if name == "requestId" => {}
                None => faults.push(format!("reply: {parent}/{name} is not described")),
            }
        }
    }
}

fn fits(shape: &Value, value: &str) -> bool {
    let is_within = |size: i64| {
        shape["min"].as_i64().is_none_or(|min| size >= min)
            && shape["max"].as_i64().is_none_or(|max| size <= max)
    };
    match (shape["type"].as_str(), shape["enum"].as_array()) {
        (_, Some(words)) => words.iter().any(|word| word == value),
        (Some("string"), _) => is_within(value.chars().count() as i64),
        (Some("integer" | "long"), _) => value.parse().is_ok_and(is_within),
        (Some("boolean"), _) => value.parse::<bool>().is_ok(),
        (Some("list"), _) => value.is_empty(),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn misspelt_missing_and_out_of_range_parameters_and_unknown_elements_are_found() {
        let document = json!({
            "metadata": {"apiVersion": "1", "protocol": "ec2"},
            "operations": {"Feed": {"input": {"shape": "In"}, "output": {"shape": "Out"}}},
            "shapes": {
                "In": {"required": ["Counts"], "members": {"Counts": {"shape": "List", "locationName": "count"}}},
                "Out": {"members": {"Fed": {"shape": "Count", "locationName": "fed"}}},
                "List": {"type": "list", "member": {"shape": "Count"}},
                "Count": {"type": "integer", "max": 9},
            },
        });
        for (name, value, element, count) in [
            ("Count.1", "9", "fed", 0),
            ("Count.1", "10", "fed", 1),
            ("Counts.1", "9", "fed", 2),
            ("Count.1", "9", "Fed", 1),
        ] {
            let exchange = json!({
                "operation": "Feed", "is_write": true, "method": "POST", "path": "/", "query": [],
                "form": [[name, value]], "request": null, "status": 200, "reply": format!("<r><{element}/></r>"),
            });
            let faults = Model::new(&document)
                .unwrap()
                .faults(&serde_json::from_value(exchange).unwrap());
            assert_eq!(faults.len(), count, "{faults:?}");
        }
    }
}
