//! Reads a Google discovery document.

use anyhow::Context;
use serde_json::{Map, Value, json};

use super::schema::{Api, Endpoint};

pub fn read(document: &Value) -> anyhow::Result<Api> {
    let (resources, base) = (
        document["resources"].as_object(),
        document["basePath"].as_str(),
    );
    let (resources, base) = resources
        .zip(base)
        .context("the file is no discovery document: it lacks resources or basePath")?;
    let mut endpoints = Vec::new();
    for method in resources.values().flat_map(methods) {
        let text = |field: &str| method[field].as_str().unwrap_or_default().to_owned();
        let parameters = entries(&document["parameters"]).chain(entries(&method["parameters"]));
        // `{+name}` stands for several segments, which the flat path spells out.
        let path = if text("path").contains("{+") {
            text("flatPath")
        } else {
            text("path")
        };
        let segments = path.split('/').filter_map(|part| {
            Some((
                part.strip_prefix('{')?.strip_suffix('}')?.to_owned(),
                json!({}),
            ))
        });
        endpoints.push(Endpoint {
            name: text("id"),
            method: text("httpMethod"),
            path: path.clone(),
            parameters: segments
                .chain(parameters.map(|(name, parameter)| (name.clone(), schema(parameter))))
                .collect(),
            request: method.get("request").map(schema),
            reply: schema(&method["response"]),
        });
    }
    let schemas = entries(&document["schemas"])
        .map(|(name, it)| (name.clone(), schema(it)))
        .collect::<Map<_, _>>();
    Ok(Api {
        base: if base.is_empty() { "/" } else { base }.to_owned(),
        endpoints,
        schemas: schemas.into(),
    })
}

fn methods(resource: &Value) -> Vec<&Value> {
    let nested = entries(&resource["resources"]).flat_map(|(_, resource)| methods(resource));
    entries(&resource["methods"])
        .map(|(_, method)| method)
        .chain(nested)
        .collect()
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// Keeps the keywords that mean the same in JSON Schema.
fn schema(described: &Value) -> Value {
    let convert = |(keyword, value): (&String, &Value)| {
        let value = match keyword.as_str() {
            "$ref" => json!(format!("#/components/schemas/{}", value.as_str()?)),
            "type" if value != "any" => value.clone(),
            "enum" => value.clone(),
            "pattern" => json!(format!("^(?:{})$", value.as_str()?)),
            "items" | "additionalProperties" => schema(value),
            "properties" => entries(value)
                .map(|(name, it)| (name.clone(), schema(it)))
                .collect::<Map<_, _>>()
                .into(),
            _ => return None,
        };
        Some((keyword.clone(), value))
    };
    entries(described)
        .filter_map(convert)
        .collect::<Map<_, _>>()
        .into()
}

#[cfg(test)]
mod tests {
    use trimtab_simulator_kit::Exchange;

    use super::super::faults;
    use super::*;

    #[test]
    fn a_patch_may_clear_a_known_field_but_not_a_misspelt_one() {
        let method = json!({"id": "pets.patch", "httpMethod": "PATCH", "path": "pets", "request": {"$ref": "Pet"}, "response": {"$ref": "Pet"}});
        let api = read(&json!({
            "basePath": "/v1/",
            "resources": {"pets": {"methods": {"patch": method}}},
            "schemas": {"Pet": {"id": "Pet", "type": "object", "properties": {"kind": {"type": "string", "enum": ["CAT"]}}}},
        }));
        let api = api.unwrap();
        for (request, count) in [
            (json!({"kind": null}), 0),
            (json!({"knid": null}), 1),
            (json!({"kind": "DOG"}), 1),
        ] {
            let (operation, method, path) = (
                "patch".to_owned(),
                "PATCH".to_owned(),
                "/v1/pets".to_owned(),
            );
            let exchange = Exchange {
                arrived: std::time::SystemTime::now(),
                operation,
                is_write: true,
                method,
                path,
                query: Vec::new(),
                form: Vec::new(),
                request,
                status: 200,
                reply: json!({}),
            };
            assert_eq!(faults(&api, &[exchange]).unwrap().concat().len(), count);
        }
    }
}
