use std::io;
use std::net::TcpListener;
use std::time::{Duration, Instant, SystemTime};

use axum::Router;
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::Value;
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, sleep_until};

use crate::{Answer, Exchange, Fault, Request, Shared, State, World, lock};

const FORM: &[u8] = b"application/x-www-form-urlencoded";

/// Serves on a thread of its own until the result is dropped.
pub(crate) fn spawn<W: World>(
    listener: TcpListener,
    state: Shared<W>,
) -> io::Result<oneshot::Sender<()>> {
    listener.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let (stop, stopped) = oneshot::channel();
    let routes = Router::new().fallback(
        move |method: Method, uri: Uri, headers: HeaderMap, body: String| {
            let decode = |text: &str| {
                form_urlencoded::parse(text.as_bytes())
                    .into_owned()
                    .collect()
            };
            let is_form = headers
                .get(CONTENT_TYPE)
                .is_some_and(|it| it.as_bytes().starts_with(FORM));
            let request = Request {
                method: method.to_string(),
                path: uri.path().to_owned(),
                query: decode(uri.query().unwrap_or_default()),
                form: if is_form { decode(&body) } else { Vec::new() },
                headers,
                body,
            };
            // A write takes effect even if its sender has died meanwhile.
            let served = tokio::spawn(serve(state.clone(), request));
            async { served.await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR) }
        },
    );
    std::thread::spawn(move || {
        runtime.block_on(async {
            tokio::select! {
                served = axum::serve(tokio::net::TcpListener::from_std(listener)?, routes) => served,
                _ = stopped => Ok(()),
            }
        })
    });
    Ok(stop)
}

async fn serve<W: World>(state: Shared<W>, request: Request) -> Response {
    let (operation, is_write) = W::operation(&request);
    let latency = lock(&state).weather.latency;
    if !latency.is_zero() {
        sleep(latency).await;
    }
    let tap = lock(&state).tap.clone().filter(|_| is_write);
    let (name, arrived) = (operation.clone(), SystemTime::now());
    let tapped = match tap {
        Some(tap) => spawn_blocking(move || tap(&name)).await.ok().flatten(),
        None => None,
    };
    let fault = tapped.or_else(|| lock(&state).fault(&operation));
    let (status, reply) = loop {
        let answer = lock(&state).answer(&request, fault.as_ref());
        match answer {
            Answer::Now(status, reply) => break (status, reply),
            Answer::At(later) => sleep_until(later.into()).await,
        }
    };

    let code = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let text = reply
        .as_str()
        .map_or_else(|| reply.to_string(), str::to_owned);
    let mut response = (code, [(CONTENT_TYPE, "application/json")], text).into_response();
    if code == StatusCode::TOO_MANY_REQUESTS {
        response
            .headers_mut()
            .insert(RETRY_AFTER, HeaderValue::from_static("1"));
    }
    let Request {
        method,
        path,
        query,
        body,
        form,
        ..
    } = request;
    let request = serde_json::from_str(&body).unwrap_or(Value::Null);
    let mut exchange = Exchange {
        arrived,
        operation,
        is_write,
        method,
        path,
        query,
        form,
        request,
        status,
        reply,
    };
    if let Err(error) = exchange.record(W::NAME) {
        return (
            StatusCode::INTERNAL_SERVER_ERROR,
            format!("cannot record traffic: {error}"),
        )
            .into_response();
    }
    let mut state = lock(&state);
    if !state.keeps_replies {
        (exchange.request, exchange.reply) = (Value::Null, Value::Null);
    }
    state.log.push(exchange);
    response
}

impl<W: World> State<W> {
    fn fault(&mut self, operation: &str) -> Option<Fault> {
        if self.window.0.elapsed() >= Duration::from_secs(1) {
            self.window = (Instant::now(), 0);
        }
        self.window.1 += 1;
        if self.weather.outage {
            return Some(Fault::Refuse(503, "Service unavailable"));
        }
        if self
            .weather
            .calls_per_second
            .is_some_and(|limit| self.window.1 > limit)
        {
            return Some(Fault::Refuse(429, "Rate limit exceeded"));
        }
        let next = self.faults.iter().position(|(name, _)| name == operation)?;
        Some(self.faults.remove(next).1)
    }

    fn stale_answer(&self, request: &Request) -> Option<Answer> {
        let (_, known) = self.stale.filter(|(until, _)| Instant::now() < *until)?;
        let body = serde_json::from_str(&request.body).unwrap_or(Value::Null);
        let asked = (
            &request.method,
            &request.path,
            &request.query,
            &request.form,
            &body,
        );
        let earlier = self.log[..known].iter().rfind(|it| {
            !it.is_write && (&it.method, &it.path, &it.query, &it.form, &it.request) == asked
        })?;
        Some(Answer::Now(earlier.status, earlier.reply.clone()))
    }

    fn answer(&mut self, request: &Request, fault: Option<&Fault>) -> Answer {
        self.world.advance();
        if let Some(Fault::StaleReads(time) | Fault::Vanish(time)) = fault {
            self.stale = Some((Instant::now() + *time, self.log.len()));
        }
        match fault {
            None => self
                .stale_answer(request)
                .unwrap_or_else(|| self.world.answer(request, None)),
            Some(Fault::StaleReads(_)) => self.world.answer(request, None),
            Some(Fault::Refuse(status, message)) => {
                Answer::Now(*status, W::refusal(*status, message))
            }
            Some(Fault::FailOperation(reason)) => self.world.answer(request, Some(reason)),
            Some(Fault::LoseReply | Fault::Vanish(_)) => {
                self.world.answer(request, None);
                Answer::Now(504, W::refusal(504, "Gateway timeout"))
            }
        }
    }
}
