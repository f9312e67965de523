//! Health checks.

use serde_json::Value;
use trimtab_core::{Change, Field, KUBE_PROXY_PORT, Key, Scheme, TrafficPolicy};

use crate::api::compute::{HealthCheck, HttpHealthCheck, OtherFields};
use crate::names::Path;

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
    let scheme = match path.part("regions") {
        Some(_) => Scheme::External,
        None => Scheme::Internal,
    };
    let shared = if is_shared { "shared " } else { "" };
    Key::new(format!("{shared}{scheme} health check"))
}

impl Check {
    /// Under `Local` it is quick, since a Node fails it whenever its last pod leaves.
    pub(crate) fn new(policy: TrafficPolicy) -> Self {
        let of_kube_proxy = Self {
            port: KUBE_PROXY_PORT,
            request_path: "/healthz".to_owned(),
            interval: 8,
            timeout: 1,
            unhealthy_threshold: 3,
            healthy_threshold: 1,
        };
        match policy {
            TrafficPolicy::Cluster => of_kube_proxy,
            TrafficPolicy::Local {
                health_check_node_port,
            } => Self {
                port: health_check_node_port,
                interval: 3,
                unhealthy_threshold: 2,
                ..of_kube_proxy
            },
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

    pub(crate) fn read(check: &HealthCheck) -> Self {
        Self {
            port: check.http_health_check.port,
            request_path: check.http_health_check.request_path.clone(),
            interval: check.check_interval_sec,
            timeout: check.timeout_sec,
            unhealthy_threshold: check.unhealthy_threshold,
            healthy_threshold: check.healthy_threshold,
        }
    }

    pub(crate) fn fields(&self) -> Vec<Field> {
        let number = |name, value: u32| Field::new(name, value, Change::InPlace);
        vec![
            number("port", self.port.into()),
            Field::new("requestPath", &self.request_path, Change::InPlace),
            number("checkIntervalSec", self.interval),
            number("timeoutSec", self.timeout),
            number("unhealthyThreshold", self.unhealthy_threshold),
            number("healthyThreshold", self.healthy_threshold),
        ]
    }

    pub(crate) fn body(&self) -> HealthCheck {
        HealthCheck {
            protocol: "HTTP".to_owned(),
            http_health_check: HttpHealthCheck {
                port: self.port,
                request_path: self.request_path.clone(),
            },
            check_interval_sec: self.interval,
            timeout_sec: self.timeout,
            unhealthy_threshold: self.unhealthy_threshold,
            healthy_threshold: self.healthy_threshold,
            other: OtherFields::new(),
        }
    }

    /// If the check was changed to another protocol, the settings for that one must go.
    pub(crate) fn patch(&self, live: &HealthCheck) -> HealthCheck {
        let mut patch = self.body();
        for key in live.other.keys().filter(|key| key.ends_with("HealthCheck")) {
            patch.other.insert(key.clone(), Value::Null);
        }
        patch
    }
}
