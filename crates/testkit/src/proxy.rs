//! Stands between a controller and the API server, to see its writes and to make its view stale.

use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::{Body, Bytes};
use axum::http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::{Fault, Kube, RUNTIME, Tap};

pub struct Proxy {
    pub(crate) url: String,
    state: Arc<State>,
    server: JoinHandle<std::io::Result<()>>,
}

struct State {
    kube: Kube,
    writes: Mutex<Vec<String>>,
    /// Watches whose path holds this text deliver nothing for now.
    frozen: watch::Sender<Option<&'static str>>,
    /// Calls whose path holds this text get 503.
    refused: Mutex<Option<&'static str>>,
    tap: Mutex<Option<Tap>>,
}

impl Proxy {
    pub(crate) fn start(kube: Kube) -> Self {
        let state = Arc::new(State {
            kube,
            writes: Mutex::default(),
            frozen: Default::default(),
            refused: Mutex::default(),
            tap: Mutex::default(),
        });
        let listener = RUNTIME
            .block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))
            .unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let shared = Arc::clone(&state);
        let routes = Router::new().fallback(move |method, uri, headers, body| {
            // A write takes effect even if its sender has died meanwhile.
            let relayed = tokio::spawn(relay(Arc::clone(&shared), method, uri, headers, body));
            async { relayed.await.map_err(|_| StatusCode::BAD_GATEWAY) }
        });
        Self {
            url,
            state,
            server: RUNTIME.spawn(axum::serve(listener, routes).into_future()),
        }
    }

    /// All but dry runs, questions about rights, and those to Leases.
    pub fn writes(&self) -> Vec<String> {
        self.state.writes.lock().unwrap().clone()
    }

    pub fn freeze_watches(&self, of: Option<&'static str>) {
        self.state.frozen.send_replace(of);
    }

    pub(crate) fn tap(&self, tap: Tap) {
        *self.state.tap.lock().unwrap() = Some(tap);
    }

    pub fn refuse(&self, calls_to: Option<&'static str>) {
        *self.state.refused.lock().unwrap() = calls_to;
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.server.abort();
    }
}

/// Stands in the name of a write to a status that changes no finalizer and does not make the object
/// ready. It reports progress or health, which may just as well go out with another write.
pub(crate) const REPORT: &str = "report";

/// Names a write by its method, the end of its path, and what it is about.
fn operation(method: &Method, path: &str, body: &str) -> String {
    let target = path.rsplit('/').next().unwrap();
    let topic = ["finalizers", "UpToDate"]
        .into_iter()
        .find(|word| body.contains(word));
    match topic.or((target == "status").then_some(REPORT)) {
        Some(topic) => format!("{method} {target} ({topic})"),
        None => format!("{method} {target}"),
    }
}

async fn relay(
    state: Arc<State>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let path = uri.path().to_owned();
    if state
        .refused
        .lock()
        .unwrap()
        .is_some_and(|part| path.contains(part))
    {
        return StatusCode::SERVICE_UNAVAILABLE.into_response();
    }
    let is_harmless = ["/leases", "/selfsubjectaccessreviews", "dryRun=All"]
        .iter()
        .any(|part| uri.to_string().contains(part));
    let mut fault = None;
    if method != Method::GET && !is_harmless {
        let body = String::from_utf8_lossy(&body);
        state
            .writes
            .lock()
            .unwrap()
            .push(format!("{method} {path} {body}"));
        let tap = state.tap.lock().unwrap().clone();
        let operation = operation(&method, &path, &body);
        fault = spawn_blocking(move || tap?(&operation))
            .await
            .ok()
            .flatten();
    }
    match fault {
        Some(Fault::Refuse(..) | Fault::FailOperation(_)) => {
            return StatusCode::INTERNAL_SERVER_ERROR.into_response();
        }
        Some(Fault::StaleReads(time) | Fault::Vanish(time)) => {
            let frozen = state.frozen.clone();
            frozen.send_replace(Some("/"));
            tokio::spawn(async move {
                tokio::time::sleep(time).await;
                frozen.send_replace(None)
            });
        }
        Some(Fault::LoseReply) | None => {}
    }
    let headers = headers
        .iter()
        .filter(|(name, _)| [ACCEPT, AUTHORIZATION, CONTENT_TYPE].contains(name));
    let request = state
        .kube
        .http
        .request(method, format!("{}{uri}", state.kube.url));
    let request = request.headers(
        headers
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect(),
    );
    let Ok(response) = request.body(body).send().await else {
        return StatusCode::BAD_GATEWAY.into_response();
    };
    if matches!(fault, Some(Fault::LoseReply | Fault::Vanish(_))) {
        return StatusCode::GATEWAY_TIMEOUT.into_response();
    }
    let status = response.status();
    let is_watch = uri
        .query()
        .is_some_and(|query| query.contains("watch=true"));
    let chunks = futures::stream::unfold(response, move |mut response| {
        let mut frozen = state.frozen.subscribe();
        let path = path.clone();
        async move {
            let chunk = response.chunk().await.transpose()?;
            frozen
                .wait_for(|of| !is_watch || of.is_none_or(|part| !path.contains(part)))
                .await
                .ok()?;
            Some((chunk, response))
        }
    });
    (status, Body::from_stream(chunks)).into_response()
}
