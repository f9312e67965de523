//! Reads an OpenAPI 3.0 description.

use std::collections::BTreeMap;

use anyhow::ensure;
use serde_json::{Value, json};

use super::json::{entries, items, text};
use super::rest::{Api, Endpoint};

pub fn read(document: &Value) -> anyhow::Result<Api<'_>> {
    let server = text(&document["servers"][0]["url"]);
    ensure!(
        document["paths"].is_object() && !server.is_empty(),
        "the file is no OpenAPI description: it lacks paths or servers"
    );
    let mut endpoints = Vec::new();
    for (path, operations) in entries(&document["paths"]) {
        for (method, operation) in entries(operations) {
            endpoints.push(endpoint(method, path, operation));
        }
    }
    // The server's URL can hold variables, which a URL parser would refuse.
    let server_path = server.splitn(4, '/').nth(3).unwrap_or_default();
    Ok(Api {
        name: text(&document["info"]["title"]),
        base: format!("/{server_path}"),
        endpoints,
        schemas: document["components"]["schemas"].clone(),
    })
}

fn endpoint(method: &str, path: &str, operation: &Value) -> Endpoint {
    let mut parameters = BTreeMap::new();
    for parameter in items(&operation["parameters"]) {
        let name = text(&parameter["name"]).to_owned();
        parameters.insert(name, parameter["schema"].clone());
    }
    Endpoint {
        method: method.to_uppercase(),
        path: path.to_owned(),
        parameters,
        request: body_schema(&operation["requestBody"]),
        reply: body_schema(&operation["responses"]["200"]).unwrap_or_else(|| json!({})),
    }
}

fn body_schema(body: &Value) -> Option<Value> {
    body["content"]["application/json"].get("schema").cloned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::testing::exchange;

    const PET: &str = "/v2/pet/00000000-0000-0000-0000-000000000001";

    fn mismatches(path: &str, request: &Value, reply: &Value) -> Vec<String> {
        let age = json!({"type": "integer", "minimum": 0, "exclusiveMinimum": true});
        let pet = json!({"type": "object", "required": ["age"], "properties": {"age": age}});
        let reference = json!({"$ref": "#/components/schemas/pet"});
        let body = json!({"content": {"application/json": {"schema": reference}}});
        let uuid = json!({"type": "string", "format": "uuid"});
        let operation = json!({
            "parameters": [{"in": "path", "name": "id", "schema": uuid}],
            "requestBody": body,
            "responses": {"200": body},
        });
        let document = json!({
            "servers": [{"url": "https://example.com/v2"}],
            "paths": {"/pet/{id}": {"put": operation}},
            "components": {"schemas": {"pet": pet}},
        });
        let call = exchange("PUT", path, request.clone(), reply.clone());
        let api = read(&document).unwrap();
        api.mismatches(&[call]).unwrap().concat()
    }

    #[test]
    fn every_kind_of_mismatch_is_found() {
        let good = &json!({"age": 1});
        assert_eq!(mismatches(PET, good, good), [""; 0]);
        for (path, request, reply, part) in [
            (PET, &json!({"age": 1, "aeg": 1}), good, "aeg"),
            (PET, &json!({}), good, "required"),
            (PET, good, &json!({"age": 0}), "reply"),
            ("/v2/pet/rex", good, good, "parameter id"),
            ("/v2/pets", good, good, "not described"),
        ] {
            let found = mismatches(path, request, reply);
            assert!(found.len() == 1 && found[0].contains(part), "{found:?}");
        }
    }
}
