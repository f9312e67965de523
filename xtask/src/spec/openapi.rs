//! Reads an OpenAPI 3.0 description.

use anyhow::Context;
use serde_json::Value;

use super::schema::{Api, Endpoint};

pub fn read(description: &Value) -> anyhow::Result<Api> {
    let (paths, server) = (
        description["paths"].as_object(),
        description["servers"][0]["url"].as_str(),
    );
    let (paths, server) = paths
        .zip(server)
        .context("the file is no OpenAPI description: it lacks paths or servers")?;
    let mut endpoints = Vec::new();
    for (path, methods) in paths {
        for (method, operation) in methods.as_object().into_iter().flatten() {
            let schema = |body: &Value| body["content"]["application/json"].get("schema").cloned();
            let parameters = operation["parameters"].as_array().into_iter().flatten();
            endpoints.push(Endpoint {
                name: format!("{method} {path}"),
                method: method.to_uppercase(),
                path: path.clone(),
                parameters: parameters
                    .filter_map(|it| Some((it["name"].as_str()?.into(), it["schema"].clone())))
                    .collect(),
                request: schema(&operation["requestBody"]),
                reply: schema(&operation["responses"]["200"])
                    .unwrap_or_else(|| serde_json::json!({})),
            });
        }
    }
    let base = format!("/{}", server.splitn(4, '/').nth(3).unwrap_or_default());
    Ok(Api {
        base,
        endpoints,
        schemas: description["components"]["schemas"].clone(),
    })
}
