//! Prometheus metrics. Their names and labels are public interface.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::problem::Reason;

type Labels<const N: usize> = [(&'static str, &'static str); N];

#[derive(Clone, Debug)]
pub struct Metrics {
    passes: Family<Labels<1>, Counter>,
    pass_duration: Histogram,
    time_to_ready: Histogram,
    services: Family<Labels<1>, Gauge>,
    unhealthy: Gauge,
    cloud_calls: Family<Labels<2>, Counter>,
    throttled: Counter,
    leader: Gauge,
}

impl Default for Metrics {
    fn default() -> Self {
        let metrics = Self {
            passes: Family::default(),
            pass_duration: Histogram::new(exponential_buckets(0.005, 4.0, 9)),
            time_to_ready: Histogram::new(exponential_buckets(0.25, 2.0, 12)),
            services: Family::default(),
            unhealthy: Gauge::default(),
            cloud_calls: Family::default(),
            throttled: Counter::default(),
            leader: Gauge::default(),
        };
        // Alerts need the zeros too.
        for reason in Reason::ALL {
            metrics.services.get_or_create(&by(reason)).set(0);
        }
        metrics
    }
}

/// What one Service is counted as.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Standing {
    pub(crate) reason: Reason,
    pub(crate) is_unhealthy: bool,
}

fn by(reason: Reason) -> Labels<1> {
    [("reason", reason.as_str())]
}

impl Metrics {
    /// The metrics in the OpenMetrics text format.
    pub fn render(&self) -> String {
        let all = self.clone();
        let mut registry = Registry::with_prefix("trimtab");
        registry.register(
            "passes",
            "Passes, by the reason they ended with",
            all.passes,
        );
        registry.register(
            "pass_duration_seconds",
            "Length of a pass",
            all.pass_duration,
        );
        registry.register(
            "time_to_ready_seconds",
            "Time from seeing work for a Service until it is ready",
            all.time_to_ready,
        );
        registry.register("services", "Served Services, by reason", all.services);
        registry.register(
            "services_without_healthy_backend",
            "Served Services with a port on which no backend passes its check",
            all.unhealthy,
        );
        registry.register(
            "cloud_calls",
            "Cloud calls, by operation and outcome",
            all.cloud_calls,
        );
        registry.register(
            "cloud_throttled",
            "Calls refused for their rate",
            all.throttled,
        );
        registry.register(
            "leader",
            "1 while this process is the one that writes",
            all.leader,
        );
        let mut text = String::new();
        // Writing to a String cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
        text
    }

    pub(crate) fn leading(&self) {
        self.leader.set(1);
    }

    pub(crate) fn pass_ended(&self, reason: Reason, took: Duration) {
        self.passes.get_or_create(&by(reason)).inc();
        self.pass_duration.observe(took.as_secs_f64());
    }

    pub(crate) fn became_ready(&self, after: Duration) {
        self.time_to_ready.observe(after.as_secs_f64());
    }

    pub(crate) fn service_moved(&self, from: Option<Standing>, to: Option<Standing>) {
        for (standing, step) in [(from, -1), (to, 1)] {
            if let Some(Standing {
                reason,
                is_unhealthy,
            }) = standing
            {
                self.services.get_or_create(&by(reason)).inc_by(step);
                self.unhealthy.inc_by(step * i64::from(is_unhealthy));
            }
        }
    }

    pub(crate) fn cloud_call(&self, operation: &'static str, outcome: &'static str) {
        self.cloud_calls
            .get_or_create(&[("operation", operation), ("outcome", outcome)])
            .inc();
    }

    pub(crate) fn throttled(&self) {
        self.throttled.inc();
    }
}
