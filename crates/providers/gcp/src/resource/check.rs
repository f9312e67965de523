use serde_json::{Value, json};
use trimtab_core::request::Scheme;
use trimtab_core::{Change, Field, KUBE_PROXY_PORT, Key};

use crate::api::json::{number, text};
use crate::names::Path;

const REQUEST_PATH: &str = "/healthz";

#[derive(Clone, Debug)]
pub(crate) struct Check {
    pub(crate) port: u16,
    request_path: String,
    interval: u32,
    timeout: u32,
    unhealthy_threshold: u32,
    healthy_threshold: u32,
}

/// An internal load balancer's check is global, and an external one's is regional.
pub(crate) fn key(path: &Path, is_shared: bool) -> Key {
    let scheme = if path.part("regions").is_some() {
        Scheme::External
    } else {
        Scheme::Internal
    };
    Key::new(format!(
        "{}{scheme} health check",
        if is_shared { "shared " } else { "" }
    ))
}

impl Check {
    /// Under `Local` it is quick, since a Node fails it whenever its last pod leaves.
    pub(crate) fn new(health_check_node_port: Option<u16>) -> Self {
        let (port, interval, unhealthy_threshold) =
            health_check_node_port.map_or((KUBE_PROXY_PORT, 8, 3), |port| (port, 3, 2));
        Self {
            port,
            request_path: REQUEST_PATH.to_owned(),
            interval,
            timeout: 1,
            unhealthy_threshold,
            healthy_threshold: 1,
        }
    }

    /// Timings that someone has raised by hand are kept.
    pub(crate) fn no_quicker_than(self, old: &Self) -> Self {
        Self {
            interval: self.interval.max(old.interval),
            timeout: self.timeout.max(old.timeout),
            unhealthy_threshold: self.unhealthy_threshold.max(old.unhealthy_threshold),
            healthy_threshold: self.healthy_threshold.max(old.healthy_threshold),
            ..self
        }
    }

    pub(crate) fn read(json: &Value) -> Self {
        Self {
            port: number(&json["httpHealthCheck"]["port"]),
            request_path: text(&json["httpHealthCheck"]["requestPath"]).to_owned(),
            interval: number(&json["checkIntervalSec"]),
            timeout: number(&json["timeoutSec"]),
            unhealthy_threshold: number(&json["unhealthyThreshold"]),
            healthy_threshold: number(&json["healthyThreshold"]),
        }
    }

    pub(crate) fn fields(&self) -> Vec<Field> {
        vec![
            Field::new("port", self.port, Change::InPlace),
            Field::new("requestPath", &self.request_path, Change::InPlace),
            Field::new("checkIntervalSec", self.interval, Change::InPlace),
            Field::new("timeoutSec", self.timeout, Change::InPlace),
            Field::new(
                "unhealthyThreshold",
                self.unhealthy_threshold,
                Change::InPlace,
            ),
            Field::new("healthyThreshold", self.healthy_threshold, Change::InPlace),
        ]
    }

    /// `live` is the resource that a patch is for, whose settings for another type must go.
    pub(crate) fn body(&self, live: &Value) -> Value {
        let mut body = json!({
            "type": "HTTP",
            "httpHealthCheck": {"port": self.port, "requestPath": self.request_path},
            "checkIntervalSec": self.interval,
            "timeoutSec": self.timeout,
            "unhealthyThreshold": self.unhealthy_threshold,
            "healthyThreshold": self.healthy_threshold,
        });
        for key in live
            .as_object()
            .into_iter()
            .flat_map(|fields| fields.keys())
        {
            if key.ends_with("HealthCheck") && key != "httpHealthCheck" {
                body[key] = Value::Null;
            }
        }
        body
    }
}
