//! Checks a simulator's traffic against the vendor's description of the API.
//!
//! A provider and a simulator by the same authors can share a misreading. The description cannot.

mod botocore;
mod discovery;
mod openapi;
mod schema;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{BufReader, Write, stdout};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};
use flate2::read::GzDecoder;
use serde_json::Value;
use trimtab_simulator_kit::{Exchange, TRAFFIC_VARIABLE};

use self::schema::Endpoint;
use crate::{Simulated, cargo, install, name_of};

enum Description<'a> {
    Rest(schema::Api),
    Query(botocore::Model<'a>),
}

pub fn check(cloud: Simulated, file: &Path, traffic: Option<PathBuf>) -> anyhow::Result<()> {
    let description = read(file)?;
    let api = match cloud {
        Simulated::Aws => Description::Query(botocore::Model::new(&description)?),
        Simulated::Exoscale => Description::Rest(openapi::read(&description)?),
        Simulated::Gcp => Description::Rest(discovery::read(&description)?),
    };
    let traffic = traffic.map_or_else(|| record(&name_of(cloud)), Ok)?;
    let lines = fs::read_to_string(&traffic)
        .with_context(|| format!("cannot read {}", traffic.display()))?;
    let mut exchanges: Vec<Exchange> = lines
        .lines()
        .map(serde_json::from_str)
        .collect::<Result<_, _>>()?;
    // A suite may call several APIs, each with a description of its own.
    let is_security = description["name"] == "networksecurity";
    exchanges.retain(|exchange| match &api {
        Description::Query(model) => model.describes(exchange),
        Description::Rest(_) => exchange.operation.starts_with("networksecurity.") == is_security,
    });
    ensure!(
        !exchanges.is_empty(),
        "{} holds no traffic",
        traffic.display()
    );

    let faults = match &api {
        Description::Query(model) => exchanges.iter().map(|it| model.faults(it)).collect(),
        Description::Rest(api) => faults(api, &exchanges)?,
    };
    let mut mismatches = BTreeMap::<String, usize>::new();
    for (exchange, faults) in exchanges.iter().zip(faults) {
        for fault in faults {
            *mismatches
                .entry(format!("{}: {fault}", exchange.operation))
                .or_default() += 1;
        }
    }
    for (mismatch, count) in &mismatches {
        writeln!(stdout(), "{count} × {mismatch}")?;
    }
    let operations: BTreeSet<_> = exchanges
        .iter()
        .map(|exchange| &exchange.operation)
        .collect();
    writeln!(
        stdout(),
        "{} exchanges of {} operations in {}: {} mismatches",
        exchanges.len(),
        operations.len(),
        traffic.display(),
        mismatches.len()
    )?;
    ensure!(
        mismatches.is_empty(),
        "the traffic does not match the description"
    );
    Ok(())
}

/// botocore ships its models compressed.
fn read(file: &Path) -> anyhow::Result<Value> {
    let bytes = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    let parsed = match file.extension().is_some_and(|it| it == "gz") {
        true => serde_json::from_reader(BufReader::new(GzDecoder::new(&bytes[..]))),
        false => serde_json::from_slice(&bytes),
    };
    parsed.with_context(|| format!("{} is not JSON", file.display()))
}

fn record(cloud: &str) -> anyhow::Result<PathBuf> {
    install::all()?;
    let suite = cargo::executable(&["--test=e2e"], &format!("trimtab-{cloud}"), "e2e")?;
    let directory = suite.with_file_name("traffic");
    let file = directory.join(format!("{cloud}.jsonl"));
    fs::create_dir_all(&directory)?;
    fs::write(&file, "")?;
    cargo::run(
        Command::new(suite)
            .arg("--quiet")
            .env(TRAFFIC_VARIABLE, &directory),
    )?;
    Ok(file)
}

/// Those of each exchange.
fn faults(api: &schema::Api, exchanges: &[Exchange]) -> anyhow::Result<Vec<Vec<String>>> {
    let (mut all, mut checkers) = (Vec::new(), BTreeMap::new());
    for exchange in exchanges {
        let faults = match api.endpoint(exchange) {
            Some(endpoint @ Endpoint { name, .. }) => {
                if !checkers.contains_key(name) {
                    checkers.insert(name, api.checker(endpoint)?);
                }
                checkers[name].faults(exchange)
            }
            // Not a call to this API: a token, instance metadata, or a test's wrong URL.
            None if exchange.operation == "unknown" && !api.is_under_base(exchange) => Vec::new(),
            None => vec![format!(
                "{} {} is not described",
                exchange.method, exchange.path
            )],
        };
        all.push(faults);
    }
    Ok(all)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn faults(path: &str, request: Value, reply: Value) -> Vec<String> {
        let body = json!({"content": {"application/json": {"schema": {"$ref": "#/components/schemas/pet"}}}});
        let id =
            json!({"in": "path", "name": "id", "schema": {"type": "string", "format": "uuid"}});
        let age = json!({"type": "integer", "minimum": 0, "exclusiveMinimum": true});
        let description = json!({
            "servers": [{"url": "https://example.com/v2"}],
            "paths": {"/pet/{id}": {"put": {
                "operationId": "feed", "parameters": [id], "requestBody": body, "responses": {"200": body},
            }}},
            "components": {"schemas": {"pet": {"type": "object", "required": ["age"], "properties": {"age": age}}}},
        });
        let (operation, method, path) = ("feed".to_owned(), "PUT".to_owned(), path.to_owned());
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
            reply,
        };
        super::faults(&openapi::read(&description).unwrap(), &[exchange])
            .unwrap()
            .concat()
    }

    #[test]
    fn every_kind_of_mismatch_is_found() {
        let (path, good) = (
            "/v2/pet/00000000-0000-0000-0000-000000000001",
            json!({"age": 1}),
        );
        assert_eq!(faults(path, good.clone(), good.clone()), [""; 0]);
        for (path, request, reply, part) in [
            (path, json!({"age": 1, "aeg": 1}), good.clone(), "aeg"),
            (path, json!({}), good.clone(), "required"),
            (path, good.clone(), json!({"age": 0}), "reply"),
            ("/v2/pet/rex", good.clone(), good.clone(), "parameter id"),
            ("/v2/pets", good.clone(), good.clone(), "not described"),
        ] {
            let found = faults(path, request, reply);
            assert!(found.len() == 1 && found[0].contains(part), "{found:?}");
        }
    }
}
