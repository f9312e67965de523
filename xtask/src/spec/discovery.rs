//! Reads a Google discovery document.

use std::collections::BTreeMap;

use anyhow::ensure;
use serde_json::{Map, Value, json};

use super::json::{entries, text};
use super::rest::{Api, Endpoint, parameter_name};

pub fn read(document: &Value) -> anyhow::Result<Api<'_>> {
    ensure!(
        document["resources"].is_object() && document["basePath"].is_string(),
        "the file is no discovery document: it lacks resources or basePath"
    );
    let base = match text(&document["basePath"]) {
        "" => "/",
        base => base,
    };
    let endpoints = methods(document)
        .into_iter()
        .map(|method| endpoint(method, &document["parameters"]));
    Ok(Api {
        name: text(&document["name"]),
        base: base.to_owned(),
        endpoints: endpoints.collect(),
        schemas: json_schemas(&document["schemas"]),
    })
}

/// Returns the methods of a resource and of all resources below it.
fn methods(resource: &Value) -> Vec<&Value> {
    let own = entries(&resource["methods"]).map(|(_, method)| method);
    let nested = entries(&resource["resources"]).flat_map(|(_, nested)| methods(nested));
    own.chain(nested).collect()
}

fn endpoint(method: &Value, common_parameters: &Value) -> Endpoint {
    // `{+name}` stands for several segments, which the flat path spells out.
    let path = match text(&method["path"]) {
        path if path.contains("{+") => text(&method["flatPath"]),
        path => path,
    };
    let mut parameters = BTreeMap::new();
    // The parameters of a flat path are not described, so they take any value.
    for name in path.split('/').filter_map(parameter_name) {
        parameters.insert(name.to_owned(), json!({}));
    }
    for (name, parameter) in entries(common_parameters).chain(entries(&method["parameters"])) {
        parameters.insert(name.clone(), json_schema(parameter));
    }
    Endpoint {
        method: text(&method["httpMethod"]).to_owned(),
        path: path.to_owned(),
        parameters,
        request: method.get("request").map(json_schema),
        reply: json_schema(&method["response"]),
    }
}

/// Keeps the keywords that mean the same in JSON Schema.
fn json_schema(described: &Value) -> Value {
    let mut schema = Map::new();
    for (keyword, value) in entries(described) {
        let converted = match keyword.as_str() {
            "$ref" => format!("#/components/schemas/{}", text(value)).into(),
            "type" if value != "any" => value.clone(),
            "enum" => value.clone(),
            "pattern" => format!("^(?:{})$", text(value)).into(),
            "items" | "additionalProperties" => json_schema(value),
            "properties" => json_schemas(value),
            _ => continue,
        };
        schema.insert(keyword.clone(), converted);
    }
    schema.into()
}

fn json_schemas(by_name: &Value) -> Value {
    entries(by_name)
        .map(|(name, described)| (name.clone(), json_schema(described)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::testing::exchange;

    #[test]
    fn a_patch_may_clear_a_known_field_but_not_a_misspelt_one() {
        let method = json!({
            "httpMethod": "PATCH",
            "path": "pets",
            "request": {"$ref": "Pet"},
            "response": {"$ref": "Pet"},
        });
        let kind = json!({"type": "string", "enum": ["CAT"]});
        let document = json!({
            "basePath": "/v1/",
            "resources": {"pets": {"methods": {"patch": method}}},
            "schemas": {"Pet": {"id": "Pet", "type": "object", "properties": {"kind": kind}}},
        });
        let api = read(&document).unwrap();
        for (request, count) in [
            (json!({"kind": null}), 0),
            (json!({"knid": null}), 1),
            (json!({"kind": "DOG"}), 1),
        ] {
            let call = exchange("PATCH", "/v1/pets", request, json!({}));
            assert_eq!(api.mismatches(&[call]).unwrap().concat().len(), count);
        }
    }
}
