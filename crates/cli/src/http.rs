//! Probes and metrics.

use std::sync::Arc;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use trimtab_core::Metrics;
use trimtab_core::engine::Watches;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A standby is ready too, once its caches are filled: otherwise a rolling update would never end.
pub(crate) fn routes(watches: Arc<Watches>, metrics: Metrics) -> Router {
    let readiness = async move || {
        if watches.is_filled() {
            (StatusCode::OK, "ok\n")
        } else {
            (
                StatusCode::SERVICE_UNAVAILABLE,
                "still listing Services and Nodes\n",
            )
        }
    };
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route(
            "/metrics",
            get(async move || ([(header::CONTENT_TYPE, OPEN_METRICS)], metrics.render())),
        )
}
