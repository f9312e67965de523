//! An API as endpoints with JSON Schemas, whatever form its description had.

use std::collections::BTreeMap;

use anyhow::anyhow;
use jsonschema::Validator;
use serde_json::{Value, json};
use trimtab_simulator_kit::Exchange;

pub struct Api {
    /// What comes before an endpoint's path, such as `/v2`.
    pub base: String,
    pub endpoints: Vec<Endpoint>,
    /// What `#/components/schemas/<name>` refers to.
    pub schemas: Value,
}

pub struct Endpoint {
    pub name: String,
    pub method: String,
    /// With `{parameter}` segments.
    pub path: String,
    /// Of the path and the query.
    pub parameters: BTreeMap<String, Value>,
    pub request: Option<Value>,
    pub reply: Value,
}

pub struct Checker<'a> {
    api: &'a Api,
    endpoint: &'a Endpoint,
    parameters: BTreeMap<&'a str, Validator>,
    request: Validator,
    reply: Validator,
}

impl Api {
    pub fn is_under_base(&self, exchange: &Exchange) -> bool {
        exchange.path.contains(&self.base)
    }

    /// Of several that fit, the one with the fewest parameters.
    pub fn endpoint(&self, exchange: &Exchange) -> Option<&Endpoint> {
        let fitting = self
            .endpoints
            .iter()
            .filter_map(|it| Some((self.arguments(it, exchange)?.len(), it)));
        fitting
            .min_by_key(|(count, _)| *count)
            .map(|(_, endpoint)| endpoint)
    }

    /// The values in the path, if the exchange fits the endpoint.
    fn arguments<'a>(
        &self,
        endpoint: &'a Endpoint,
        exchange: &'a Exchange,
    ) -> Option<Vec<(&'a str, &'a str)>> {
        let (_, path) = exchange
            .path
            .split_once(&self.base)
            .filter(|_| endpoint.method == exchange.method)?;
        let (mut given, mut arguments) = (path.split('/'), Vec::new());
        for expected in endpoint.path.split('/') {
            match (
                expected
                    .strip_prefix('{')
                    .and_then(|name| name.strip_suffix('}')),
                given.next()?,
            ) {
                (Some(name), value) => arguments.push((name, value)),
                (None, word) if word == expected => {}
                (None, _) => return None,
            }
        }
        given.next().is_none().then_some(arguments)
    }

    pub fn checker<'a>(&'a self, endpoint: &'a Endpoint) -> anyhow::Result<Checker<'a>> {
        let parameters = endpoint
            .parameters
            .iter()
            .map(|(name, schema)| Ok((name.as_str(), self.validator(schema)?)));
        Ok(Checker {
            api: self,
            endpoint,
            parameters: parameters.collect::<anyhow::Result<_>>()?,
            request: self.validator(
                endpoint
                    .request
                    .as_ref()
                    .unwrap_or(&json!({"type": "null"})),
            )?,
            reply: self.validator(&endpoint.reply)?,
        })
    }

    /// Draft 4 is the dialect of OpenAPI 3.0.
    fn validator(&self, schema: &Value) -> anyhow::Result<Validator> {
        let mut root = json!({"allOf": [schema], "components": {"schemas": self.schemas}});
        close(&mut root);
        let is_uuid = |text: &str| text.split('-').map(str::len).eq([8, 4, 4, 4, 12]);
        let options = jsonschema::draft4::options()
            .should_validate_formats(true)
            .with_format("uuid", is_uuid);
        options
            .build(&root)
            .map_err(|error| anyhow!("the description has a bad schema: {error}"))
    }
}

/// Forbids unknown fields everywhere, since a misspelt one would otherwise pass.
fn close(schema: &mut Value) {
    match schema {
        Value::Array(items) => items.iter_mut().for_each(close),
        Value::Object(fields) => {
            fields.values_mut().for_each(close);
            if fields.contains_key("properties") && fields.get("type") == Some(&json!("object")) {
                fields.entry("additionalProperties").or_insert(json!(false));
            }
        }
        _ => {}
    }
}

impl Checker<'_> {
    pub fn faults(&self, exchange: &Exchange) -> Vec<String> {
        let check = |what: &str, validator: &Validator, value: &Value| {
            // In a merge patch, null clears a field.
            let may_clear = what == "request" && exchange.method == "PATCH";
            let errors = validator
                .iter_errors(value)
                .filter(|error| !(may_clear && error.instance().is_null()));
            Vec::from_iter(errors.map(|error| format!("{what}{}: {error}", error.instance_path())))
        };
        let mut faults = check("request", &self.request, &exchange.request);
        // Refusals are not described.
        if exchange.status == 200 {
            faults.extend(check("reply", &self.reply, &exchange.reply));
        }
        let query = exchange
            .query
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()));
        for (name, text) in self
            .api
            .arguments(self.endpoint, exchange)
            .into_iter()
            .flatten()
            .chain(query)
        {
            let as_json = serde_json::from_str(text).unwrap_or(Value::Null);
            match self.parameters.get(name) {
                Some(validator) if validator.is_valid(&as_json) => {}
                Some(validator) => {
                    faults.extend(check(&format!("parameter {name}"), validator, &json!(text)))
                }
                None => faults.push(format!("parameter {name} is not described")),
            }
        }
        faults
    }
}
