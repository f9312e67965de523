//! The HTTP server in front of a simulated cloud.

use std::io;
use std::net::TcpListener;
use std::time::SystemTime;

use axum::Router;
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::Value;
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, sleep_until};

use crate::exchange::Exchange;
use crate::fault::Fault;
use crate::state::{SharedState, lock};
use crate::world::{Answer, Request, World};

const FORM: &[u8] = b"application/x-www-form-urlencoded";

/// Serves on a thread of its own until the result is dropped.
pub(crate) fn spawn<W: World>(
    listener: TcpListener,
    state: SharedState<W>,
) -> io::Result<oneshot::Sender<()>> {
    listener.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let handler = move |method: Method, uri: Uri, headers: HeaderMap, body: String| {
        let request = parse_request(&method, &uri, headers, body);
        // On a task of its own, a write takes effect even if its sender has died meanwhile.
        let served = tokio::spawn(serve(state.clone(), request));
        async { served.await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR) }
    };
    let routes = Router::new().fallback(handler);
    let (stop, stopped) = oneshot::channel();
    std::thread::spawn(move || {
        runtime.block_on(async {
            let listener = tokio::net::TcpListener::from_std(listener)?;
            tokio::select! {
                served = axum::serve(listener, routes) => served,
                _ = stopped => Ok(()),
            }
        })
    });
    Ok(stop)
}

fn parse_request(method: &Method, uri: &Uri, headers: HeaderMap, body: String) -> Request {
    let content_type = headers.get(CONTENT_TYPE);
    let is_form = content_type.is_some_and(|value| value.as_bytes().starts_with(FORM));
    Request {
        method: method.to_string(),
        path: uri.path().to_owned(),
        query: decode(uri.query().unwrap_or_default()),
        form: if is_form { decode(&body) } else { Vec::new() },
        headers,
        body,
    }
}

fn decode(encoded: &str) -> Vec<(String, String)> {
    let pairs = form_urlencoded::parse(encoded.as_bytes());
    pairs.into_owned().collect()
}

async fn serve<W: World>(state: SharedState<W>, request: Request) -> Response {
    let (operation, is_write) = W::operation(&request);
    let latency = lock(&state).weather.latency;
    if !latency.is_zero() {
        sleep(latency).await;
    }
    let arrived = SystemTime::now();

    let fault = if is_write {
        ask_tap(&state, operation.clone()).await
    } else {
        None
    };
    let fault = fault.or_else(|| lock(&state).take_fault(&operation));
    let (status, reply) = loop {
        let answer = lock(&state).answer(&request, fault.as_ref());
        match answer {
            Answer::Now(status, reply) => break (status, reply),
            Answer::At(later) => sleep_until(later.into()).await,
        }
    };

    let response = response(status, &reply);
    let exchange = Exchange {
        arrived,
        operation,
        is_write,
        request: request.json_body(),
        method: request.method,
        path: request.path,
        query: request.query,
        form: request.form,
        status,
        reply,
    };
    if let Err(error) = exchange.record(W::NAME) {
        let message = format!("cannot record traffic: {error}");
        return (StatusCode::INTERNAL_SERVER_ERROR, message).into_response();
    }
    lock(&state).add_to_log(exchange);
    response
}

async fn ask_tap<W: World>(state: &SharedState<W>, operation: String) -> Option<Fault> {
    let tap = lock(state).tap.clone()?;
    spawn_blocking(move || tap(&operation)).await.ok()?
}

fn response(status: u16, reply: &Value) -> Response {
    let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let body = match reply {
        Value::String(text) => text.clone(),
        json => json.to_string(),
    };
    let mut response = (status, [(CONTENT_TYPE, "application/json")], body).into_response();
    if status == StatusCode::TOO_MANY_REQUESTS {
        let one_second = HeaderValue::from_static("1");
        response.headers_mut().insert(RETRY_AFTER, one_second);
    }
    response
}
