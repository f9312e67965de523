//! Checks a simulator's traffic against the vendor's description of the API.
//!
//! A provider and a simulator by the same authors can share a misreading. The description cannot.

mod botocore;
mod discovery;
mod json;
mod openapi;
mod rest;
#[cfg(test)]
mod testing;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{BufReader, Write, stdout};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};
use clap::ValueEnum;
use flate2::read::GzDecoder;
use serde_json::Value;
use trimtab_simulator_kit::{Exchange, TRAFFIC_VARIABLE};

use crate::cloud::Cloud;
use crate::{cargo, install};

/// The clouds whose vendors publish a description.
#[derive(Clone, Copy, ValueEnum)]
pub enum SimulatedCloud {
    Aws,
    Exoscale,
    Gcp,
}

impl From<SimulatedCloud> for Cloud {
    fn from(cloud: SimulatedCloud) -> Self {
        match cloud {
            SimulatedCloud::Aws => Self::Aws,
            SimulatedCloud::Exoscale => Self::Exoscale,
            SimulatedCloud::Gcp => Self::Gcp,
        }
    }
}

enum Description<'a> {
    Rest(rest::Api<'a>),
    Query(botocore::Model<'a>),
}

impl<'a> Description<'a> {
    fn read(cloud: SimulatedCloud, document: &'a Value) -> anyhow::Result<Self> {
        Ok(match cloud {
            SimulatedCloud::Aws => Self::Query(botocore::Model::new(document)?),
            SimulatedCloud::Exoscale => Self::Rest(openapi::read(document)?),
            SimulatedCloud::Gcp => Self::Rest(discovery::read(document)?),
        })
    }

    /// A suite may call several APIs, each with a description of its own.
    fn covers(&self, exchange: &Exchange) -> bool {
        match self {
            Self::Query(model) => model.covers(exchange),
            Self::Rest(api) => {
                let is_security_call = exchange.operation.starts_with("networksecurity.");
                is_security_call == (api.name == "networksecurity")
            }
        }
    }

    /// Returns the mismatches of each exchange.
    fn mismatches(&self, exchanges: &[Exchange]) -> anyhow::Result<Vec<Vec<String>>> {
        match self {
            Self::Query(model) => {
                let mismatches = exchanges.iter().map(|exchange| model.mismatches(exchange));
                Ok(mismatches.collect())
            }
            Self::Rest(api) => api.mismatches(exchanges),
        }
    }
}

pub fn check(cloud: SimulatedCloud, file: &Path, traffic: Option<PathBuf>) -> anyhow::Result<()> {
    let document = read_json(file)?;
    let description = Description::read(cloud, &document)?;
    let traffic = match traffic {
        Some(path) => path,
        None => record_suite(cloud.into())?,
    };
    let mut exchanges = read_traffic(&traffic)?;
    exchanges.retain(|exchange| description.covers(exchange));
    let traffic = traffic.display();
    ensure!(!exchanges.is_empty(), "{traffic} holds no traffic");

    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    let mut operations = BTreeSet::new();
    for (exchange, mismatches) in exchanges.iter().zip(description.mismatches(&exchanges)?) {
        operations.insert(&exchange.operation);
        for mismatch in mismatches {
            let line = format!("{}: {mismatch}", exchange.operation);
            *counts.entry(line).or_default() += 1;
        }
    }
    for (line, count) in &counts {
        writeln!(stdout(), "{count} × {line}")?;
    }
    writeln!(
        stdout(),
        "{} exchanges of {} operations in {traffic}: {} mismatches",
        exchanges.len(),
        operations.len(),
        counts.len()
    )?;
    ensure!(
        counts.is_empty(),
        "the traffic does not match the description"
    );
    Ok(())
}

/// Also reads a compressed file, as botocore ships its models.
fn read_json(file: &Path) -> anyhow::Result<Value> {
    let bytes = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    let parsed = if file.extension().is_some_and(|extension| extension == "gz") {
        serde_json::from_reader(BufReader::new(GzDecoder::new(bytes.as_slice())))
    } else {
        serde_json::from_slice(&bytes)
    };
    parsed.with_context(|| format!("{} is not JSON", file.display()))
}

fn read_traffic(file: &Path) -> anyhow::Result<Vec<Exchange>> {
    let context = || format!("cannot read {}", file.display());
    let text = fs::read_to_string(file).with_context(context)?;
    let exchanges: Result<_, _> = text.lines().map(serde_json::from_str).collect();
    exchanges.with_context(context)
}

/// Runs a cloud's suite, and returns the path of its recorded traffic.
fn record_suite(cloud: Cloud) -> anyhow::Result<PathBuf> {
    install::all()?;
    let suite = cargo::build_suite(&cloud.package())?;
    let directory = suite.with_file_name("traffic");
    let file = directory.join(format!("{}.jsonl", cloud.name()));
    fs::create_dir_all(&directory)?;
    fs::write(&file, "")?;
    let mut suite = Command::new(suite);
    cargo::run(suite.arg("--quiet").env(TRAFFIC_VARIABLE, &directory))?;
    Ok(file)
}
