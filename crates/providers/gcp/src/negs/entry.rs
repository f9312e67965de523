//! One entry of autoneg's JSON: a backend service, and the settings of our backends in it.

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};
use trimtab_core::Problem;
use trimtab_core::text::one_line;

use crate::api::json::{items, text};

const LONGEST_JSON: usize = 64 << 10;

/// Parses an annotation. A fault is named with its position.
pub(super) fn parse_json<T: DeserializeOwned>(key: &str, text: &str) -> Result<T, Problem> {
    if text.len() > LONGEST_JSON {
        return Err(Problem::invalid(format!(
            "{key} is too long: use at most {LONGEST_JSON} bytes"
        )));
    }
    serde_json::from_str(text).map_err(|error| {
        Problem::invalid(format!(
            "{key} is not valid: {}",
            one_line(&error.to_string(), 400)
        ))
    })
}

pub(super) fn amount(text: &str) -> Result<f64, &'static str> {
    text.trim()
        .parse()
        .ok()
        .filter(|number| (0.0..=f64::from(i32::MAX)).contains(number))
        .ok_or("use a number from 0 to 2147483647")
}

/// autoneg takes every number as a string too, and an empty one as zero.
fn number<'de, D: Deserializer<'de>>(from: D) -> Result<f64, D::Error> {
    match Value::deserialize(from)? {
        Value::Null => Ok(0.0),
        Value::String(text) if text.is_empty() => Ok(0.0),
        value => amount(value.as_str().unwrap_or(&value.to_string()))
            .map_err(|fix| D::Error::custom(format!("{value}: {fix}"))),
    }
}

/// The API takes no scaler between 0 and 0.1.
fn percent<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u8>, D::Error> {
    let value = Value::deserialize(from)?;
    let text = value.as_str().map_or_else(
        || value.to_string(),
        |text| if text.is_empty() { "0" } else { text }.to_owned(),
    );
    match text.trim().parse() {
        Ok(percent @ (0 | 10..=100)) => Ok(Some(percent)),
        _ if value.is_null() => Ok(None),
        _ => Err(D::Error::custom(format!(
            "{value}: use 0, or a whole number from 10 to 100"
        ))),
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Entry {
    #[serde(skip_serializing_if = "is_default")]
    pub(super) name: String,
    /// Empty for a global backend service.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) region: String,
    #[serde(deserialize_with = "number", skip_serializing_if = "is_default")]
    pub(super) max_rate_per_endpoint: f64,
    #[serde(deserialize_with = "number", skip_serializing_if = "is_default")]
    pub(super) max_connections_per_endpoint: f64,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) custom_metrics: Vec<Metric>,
    #[serde(deserialize_with = "percent", skip_serializing_if = "is_default")]
    pub(super) initial_capacity: Option<u8>,
    #[serde(deserialize_with = "percent", skip_serializing_if = "is_default")]
    pub(super) capacity_scaler: Option<u8>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Metric {
    name: String,
    #[serde(deserialize_with = "number", skip_serializing_if = "is_default")]
    max_utilization: f64,
    #[serde(skip_serializing_if = "is_default")]
    dry_run: bool,
}

impl Entry {
    pub(super) fn metrics_fault(&self) -> Option<&'static str> {
        let metrics = &self.custom_metrics;
        if metrics.len() > 3 || (metrics.len() == 3 && metrics.iter().any(|metric| !metric.dry_run))
        {
            return Some("custom_metrics takes two metrics, or three if all are dry runs");
        }
        let is_bad = |metric: &Metric| metric.name.is_empty() || metric.max_utilization > 1.0;
        metrics
            .iter()
            .any(is_bad)
            .then_some("each of custom_metrics needs a name, and a max_utilization from 0 to 1")
    }

    pub(super) fn settings(&self) -> Settings {
        let mut settings = Settings {
            scaler: f32::from(
                self.capacity_scaler
                    .or(self.initial_capacity)
                    .unwrap_or(100),
            ) / 100.0,
            ..Settings::default()
        };
        if !self.custom_metrics.is_empty() {
            settings.mode = "CUSTOM_METRICS".to_owned();
            settings.metrics = self
                .custom_metrics
                .iter()
                .map(|it| (it.name.clone(), it.max_utilization as f32, it.dry_run))
                .collect();
        } else if self.max_rate_per_endpoint > 0.0 {
            (settings.mode, settings.rate) = ("RATE".to_owned(), self.max_rate_per_endpoint as f32);
        } else {
            (settings.mode, settings.connections) = (
                CONNECTION.to_owned(),
                self.max_connections_per_endpoint as u32,
            );
        }
        settings
    }
}

pub(super) const CONNECTION: &str = "CONNECTION";

/// The managed fields of a backend, at the API's precision. Zero stands for absent.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Settings {
    pub(super) mode: String,
    rate: f32,
    connections: u32,
    metrics: Vec<(String, f32, bool)>,
    pub(super) scaler: f32,
}

impl Settings {
    pub(super) fn read(backend: &Value) -> Self {
        let float = |value: &Value, default| value.as_f64().unwrap_or(default) as f32;
        let metric = |it: &Value| {
            (
                text(&it["name"]).to_owned(),
                float(&it["maxUtilization"], 0.0),
                it["dryRun"] == true,
            )
        };
        Self {
            mode: text(&backend["balancingMode"]).to_owned(),
            rate: float(&backend["maxRatePerEndpoint"], 0.0),
            connections: crate::api::json::number(&backend["maxConnectionsPerEndpoint"]),
            metrics: items(&backend["customMetrics"]).map(metric).collect(),
            scaler: float(&backend["capacityScaler"], 1.0),
        }
    }

    /// Sets the managed fields of a backend, and leaves its others.
    pub(super) fn write(&self, backend: &mut Value, with_scaler: bool) {
        let Some(fields) = backend.as_object_mut() else {
            return;
        };
        let metrics = self.metrics.iter().map(|(name, most, dry_run)| json!({"name": name, "maxUtilization": most, "dryRun": dry_run}));
        let managed = [
            ("balancingMode", Some(json!(self.mode))),
            (
                "maxRatePerEndpoint",
                (self.rate > 0.0).then(|| json!(self.rate)),
            ),
            (
                "maxConnectionsPerEndpoint",
                (self.connections > 0).then(|| json!(self.connections)),
            ),
            (
                "customMetrics",
                (!self.metrics.is_empty()).then(|| metrics.collect()),
            ),
        ];
        for (name, value) in managed
            .into_iter()
            .chain(with_scaler.then(|| ("capacityScaler", Some(json!(self.scaler)))))
        {
            fields.remove(name);
            fields.extend(value.map(|value| (name.to_owned(), value)));
        }
    }
}

impl std::fmt::Display for Settings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self {
            mode,
            rate,
            connections,
            metrics,
            scaler,
        } = self;
        match (&metrics[..], *rate > 0.0) {
            ([], true) => write!(f, "{mode} {rate} × {scaler}"),
            ([], false) => write!(f, "{mode} {connections} × {scaler}"),
            _ => write!(f, "{mode} {metrics:?} × {scaler}"),
        }
    }
}
